"""How operators treat rounding and overflow."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their results jump, so a rounding error in an operand is either lost or becomes a whole step.
STEPS = _names(
    "Floor Ceil Round Sign Less LessOrEqual Greater GreaterOrEqual Equal ArgMax ArgMin Hardmax "
    "IsNaN IsInf NonZero"
)
#: They move or select elements, and round nothing.
EXACT = STEPS | _names(
    "Abs Neg Relu ThresholdedRelu Clip Max Min Where Identity Reshape Flatten Squeeze Unsqueeze "
    "Transpose Expand Tile Concat Split Slice Pad Gather GatherElements GatherND Compress Trilu "
    "DepthToSpace SpaceToDepth ReduceMax ReduceMin MaxPool GlobalMaxPool TopK Shape Size OneHot "
    "ConstantOfShape EyeLike ReverseSequence CenterCropPad Unique BitCast Cast CastLike Dropout"
)
#: Arithmetic on single elements.
ARITHMETIC = _names("Add Sub Mul Div Sum Mean Pow Reciprocal")
PRODUCTS = _names(
    "Mul Div Pow Reciprocal MatMul Gemm Einsum Conv ConvTranspose BatchNormalization PRelu "
    "ReduceProd CumProd ReduceSumSquare ReduceL2 LpPool GlobalLpPool Attention"
)
#: A rule need not keep the point at which these overflow.
SUMS_AND_PRODUCTS = (
    ARITHMETIC
    | PRODUCTS
    | _names("Neg ReduceSum ReduceMean ReduceL1 ReduceLogSum CumSum AveragePool GlobalAveragePool")
)
#: They sum squares or products inside, where an overflow may leave a finite result.
NORMALIZERS = _names(
    "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization LRN "
    "LpNormalization MeanVarianceNormalization BatchNormalization Attention"
)
#: Their kernels take short cuts that fail on ordinary values: a term is left out, or cancels.
SHORT_CUTS = NORMALIZERS - {"Attention"} | {"ReduceLogSumExp"}
#: They weigh their operands by coefficients of their own, whose zeros are not exact. So each result
#: errs relative to the largest term, and an infinite term may give anything.
WEIGHING = _names("DFT STFT AffineGrid")
#: Their error is relative even near zero. Kernels of other operators may err by an absolute amount.
RELATIVE = SUMS_AND_PRODUCTS | _names("Sqrt Exp LeakyRelu Cast CastLike")
#: A zero among their operands gives an infinity that has the zero's sign.
POLES = _names("Div Reciprocal Pow")
