"""The versions of standard operators that mean what the one before did.

They differ only in what their schemas show and `graph.translate` carries over: element types,
defaults, attributes that became inputs, and new arguments whose default is the old meaning. Each
was compared with its forerunner by text, arguments and function body. A version that is neither
here, nor among its record's `changes`, nor in `early.py` is never crossed.
"""

_UNCHANGED = {
    6: "Gemm",
    8: "MaxPool",
    9: "BatchNormalization Cast Constant Flatten Gemm Greater Less MatMul PRelu Upsample",
    10: "AveragePool MaxPool Slice Upsample",
    # ConvTranspose: the text swapped the ends that odd padding goes to. Runtimes do as 11 says.
    11: """
        AveragePool Constant Conv ConvTranspose DepthToSpace Equal LpPool MaxPool MaxUnpool
        NonMaxSuppression Scatter TopK
    """,
    12: "ArgMax ArgMin Constant GatherND Max MaxPool Min Pow ReduceMax ReduceMin",
    13: """
        Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf Exp
        Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less
        Log Loop MatMul Max Mean Min Mod Mul Neg NegativeLogLikelihoodLoss
        NonZero Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSumSquare Relu Reshape ScatterElements ScatterND Shape
        Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss SpaceToDepth Split Sqrt Sub Sum Tanh Tile
        Transpose
    """,
    14: "Add CumSum Div GRU Identity LSTM Mul RNN Relu Sub",
    15: "BatchNormalization Pow Shape",
    16: """
        GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND
        Where
    """,
    18: "LpPool",
    19: """
        AveragePool Cast CastLike Constant DequantizeLinear Equal Identity If Loop QuantizeLinear
        Reshape Scan Shape Size
    """,
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: """
        Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad
        QLinearMatMul QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze
    """,
    22: """
        Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det
        Dropout Elu EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid
        HardSwish InstanceNormalization LSTM LpNormalization MaxRoiPool MaxUnpool Mish Multinomial
        NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike
        RoiAlign Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu
    """,
    23: """
        Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size
        Squeeze Transpose Unsqueeze
    """,
    # Cast and CastLike: the text has infinity saturate in the FNUZ types, where it gave NaN.
    # onnxruntime and onnx.reference saturate at every opset.
    24: """
        Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad
        QuantizeLinear Reshape Scan Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze
    """,
    25: """
        Attention Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop
        Pad QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze
    """,
    27: "Range",
    # BitShift: a shift by the whole width is defined as the 0 that runtimes give before.
    28: """
        BitShift Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional
        OptionalGetElement OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp
        ReverseSequence SpaceToDepth Unique
    """,
    29: "CausalConvWithState GatherND LinearAttention",
}


def is_unchanged(operator: str, version: int) -> bool:
    return operator in _UNCHANGED.get(version, "").split()
