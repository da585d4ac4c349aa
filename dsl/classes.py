"""The classes of operators that a family can name, as in `for Op in unary`.

They hold the operators of `LANGUAGE_OPSET`. Stored rule files depend on their members.
"""

from collections.abc import Mapping
from typing import NamedTuple


class OperatorClass(NamedTuple):
    doc: str
    members: tuple[str, ...]


def _class(doc: str, names: str) -> OperatorClass:
    return OperatorClass(doc, tuple(sorted(names.split())))


_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSigmoid HardSwish LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
"""
_COMMUTATIVE = "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor"
_BROADCASTING = (
    f"{_COMMUTATIVE} BitShift Div Greater GreaterOrEqual Less LessOrEqual Mod Pow Sub Where"
)
# `check` can make no node of five more, so a rule for them could not be checked:
# ConcatFromSequence, DequantizePacked, ImageDecoder, LinearAttention and Unpack.
_CONFIGURABLE = """
    AffineGrid ArgMax ArgMin Attention AveragePool BatchNormalization Bernoulli BlackmanWindow Cast
    CastLike CausalConvWithState Celu CenterCropPad Col2Im ConstantOfShape Conv ConvInteger
    ConvTranspose CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear Elu EyeLike Flatten
    GRU Gather GatherElements GatherND GeGLU Gelu Gemm GlobalLpPool GridSample GroupNormalization
    GroupedMatMul HammingWindow HannWindow HardSigmoid Hardmax InstanceNormalization IsInf LRN LSTM
    LayerNormalization LeakyRelu LogCumSumExp LogSoftmax LpNormalization LpPool MaxPool MaxRoiPool
    MaxUnpool MeanVarianceNormalization MelWeightMatrix Mod Multinomial NegativeLogLikelihoodLoss
    NonMaxSuppression OneHot Pack Pad QLinearConv QuantizeLinear RMSNormalization RNN RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape
    Resize ReverseSequence RoiAlign RotaryEmbedding STFT ScatterElements ScatterND Selu Shape Shrink
    Softmax SoftmaxCrossEntropyLoss SpaceToDepth Split SplitToSequence StringNormalizer SwiGLU Swish
    TensorScatter ThresholdedRelu TopK Transpose Trilu Unique
"""

CLASSES: Mapping[str, OperatorClass] = {
    "elementwise": _class(
        "Each element of the result comes from those in the same place.",
        f"{_UNARY} {_BROADCASTING} Cast CastLike Clip IsInf IsNaN PRelu",
    ),
    "unary": _class("Elementwise, with one input, whose type the result has.", _UNARY),
    "broadcasting": _class("Elementwise, with inputs that broadcast together.", _BROADCASTING),
    "commutative": _class("Broadcasting, with inputs that match in any order.", _COMMUTATIVE),
    "reduction": _class(
        "The `Reduce` operators.",
        """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
        ReduceSum ReduceSumSquare""",
    ),
    "configurable": _class(
        "With an attribute that has a default; all but five rare ones.", _CONFIGURABLE
    ),
}
