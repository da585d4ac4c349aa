"""The ranges of products, convolutions, normalizations and resampling."""

from __future__ import annotations

import math

import onnx_ir as ir

from ..arguments import axis_in
from ..shapes import Dim
from .arithmetic import quotient, sum_of
from .interval import (
    ANYTHING,
    FINITE,
    Interval,
    add,
    epsilon,
    exactly,
    fitted,
    is_discrete,
    largest,
    multiply,
    negative,
    padded,
    union,
)
from .operands import Operands, transfers
from .totals import total

_ZERO, _ONE = exactly(0), exactly(1)
# A constant operand with this many elements, not all of them whole, counts as trained.
_FEWEST_TRAINED = 32


def keeps_finite(x: Operands) -> list[Interval]:
    """A layer of which no more is known than that it keeps finite values finite."""
    floats = [
        x[place]
        for place, fact in enumerate(x.site.inputs)
        if x.site.has(place) and not is_discrete(fact.dtype)
    ]
    # A later operand may be a mask, whose extreme numbers do no harm.
    is_safe = all(f.is_finite for f in floats) and not any(f.extreme for f in floats[:2])
    if is_safe:
        x.read.clear()  # no range of an input would bound the result
    return [FINITE if is_safe else ANYTHING] * len(x.results)


transfers(
    "RNN GRU LSTM DeformConv CausalConvWithState LinearAttention GroupedMatMul RotaryEmbedding "
    "GeGLU SwiGLU LRN LpPool GlobalLpPool GridSample AffineGrid RoiAlign MaxRoiPool Col2Im "
    "STFT DFT DequantizePacked MelWeightMatrix"
)(keeps_finite)


@transfers("Attention")
def _attention(x: Operands) -> list[Interval]:
    """Its mask may hold -inf, since a row that is fully masked gives zeros."""
    mask = x.optional(3, _ZERO)
    others = [x[place] for place in (0, 1, 2, 4, 5) if x.site.has(place)]
    if mask.nan or mask.plus_inf or not all(operand.is_finite for operand in others):
        return [ANYTHING]
    x.read.clear()
    return [FINITE] * 3


def _is_trained(x: Operands) -> bool:
    for place, value in enumerate(x.node.inputs[:2]):
        shape = x.site.inputs[place].shape
        is_constant = value is not None and x.site.constants.contents(value) is not None
        if is_constant and x.count(shape).low >= _FEWEST_TRAINED and not x[place].whole:
            return True
    return False


def _products(x: Operands, terms: list[Dim] | None, factor: Interval, bias: Interval) -> Interval:
    """`factor * (a sum of products of the first two inputs) + bias`."""
    is_float = not is_discrete(x.dtype)
    if is_float and _is_trained(x):
        return keeps_finite(x)[0]
    product = multiply(x[0], x[1])
    if is_float:
        product = fitted(product, x.dtype)
    count = x.count(terms)
    summed = total(union(product, _ZERO), count.between(0, count.high), x.dtype)
    if factor != _ONE:
        summed = padded(multiply(summed, factor), 2 * epsilon(x.dtype) if is_float else 0)
    found = sum_of(summed, bias, x.dtype)
    operands = union(x[0], x[1])
    is_loose = found.magnitude > math.sqrt(largest(x.dtype)) and not operands.whole
    if is_float and is_loose and not (operands.extreme or bias.extreme):
        return keeps_finite(x)[0]  # such a bound says nothing, and would soon look like an overflow
    return found


def _axes(x: Operands, position: int, part: slice) -> list[Dim] | None:
    shape = x.site.inputs[position].shape
    return None if shape is None else list(shape[part])


transfers("MatMul")(lambda x: _products(x, _axes(x, 0, slice(-1, None)), _ONE, _ZERO))
transfers("Conv")(lambda x: _products(x, _axes(x, 1, slice(1, None)), _ONE, x.optional(2, _ZERO)))
transfers("ConvTranspose")(
    lambda x: _products(x, _axes(x, 1, slice(None)), _ONE, x.optional(2, _ZERO))
)


@transfers("Gemm")
def _gemm(x: Operands) -> Interval:
    inner = _axes(x, 1, slice(1, 2) if x.get("transB") else slice(0, 1))
    bias = multiply(x.optional(2, _ZERO), exactly(x.get("beta")))
    return _products(x, inner, exactly(x.get("alpha")), bias)


@transfers("Einsum")
def _einsum(x: Operands) -> Interval:
    if len(x.node.inputs) != 2:
        return ANYTHING if is_discrete(x.dtype) else keeps_finite(x)[0]
    first, second = (_axes(x, position, slice(None)) for position in (0, 1))
    return _products(x, None if first is None or second is None else first + second, _ONE, _ZERO)


@transfers("MatMulInteger ConvInteger")
def _integer_products(x: Operands) -> Interval:
    a, b = (add(x[place], negative(x.optional(place + 2, _ZERO))) for place in (0, 1))
    is_matrix = x.node.op_type == "MatMulInteger"
    terms = _axes(x, 0, slice(-1, None)) if is_matrix else _axes(x, 1, slice(1, None))
    return total(union(multiply(a, b), _ZERO), x.count(terms), x.dtype)


@transfers("BatchNormalization")
def _batch_normalization(x: Operands) -> Interval:
    if len(x.results) > 1 or x.get("training_mode") or x[0].magnitude == math.inf:
        return keeps_finite(x)[0]
    variance = add(x[4], exactly(x.get("epsilon")))
    if variance.low <= 0 or not variance.is_finite:
        return keeps_finite(x)[0]
    root = Interval(math.sqrt(variance.low), math.sqrt(variance.high))
    gain = quotient(x[1], root, x.dtype).magnitude
    reach = (x[0].magnitude + x[3].magnitude) * gain + x[2].magnitude
    if not all(operand.is_finite for operand in x.given()) or reach > math.sqrt(largest(x.dtype)):
        return keeps_finite(x)[0]
    return padded(Interval(-reach, reach), 8 * epsilon(x.dtype))


@transfers("LayerNormalization InstanceNormalization GroupNormalization")
def _standardization(x: Operands) -> list[Interval]:
    """A kernel's variance may cancel to nothing, so the number of terms bounds no result."""
    return keeps_finite(x) if x.get("epsilon") > 0 else [ANYTHING]


@transfers("RMSNormalization")
def _rms_normalization(x: Operands) -> Interval:
    if not x[0].is_finite or x.get("epsilon") <= 0:
        return ANYTHING
    shape = x.site.inputs[0].shape
    count = x.count(shape and shape[axis_in(x.get("axis"), len(shape)) :])
    reach = 2 * math.sqrt(count.high)
    return multiply(Interval(-reach, reach), x[1])


@transfers("LpNormalization")
def _lp_normalization(x: Operands) -> Interval:
    """Where the squares underflow, the norm is too small, or zero."""
    return Interval(-2, 2, nan=not x[0].is_finite or x[0].may_be_zero)


@transfers("Resize Upsample")
def _resize(x: Operands) -> Interval:
    found = x[0]
    if x.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        found = union(found, exactly(x.get("extrapolation_value")))
    if x.get("mode") == "nearest":
        return found
    if is_discrete(x.dtype) or not found.is_finite or found.extreme:
        return ANYTHING
    if x.get("mode") == "cubic":  # it overshoots
        return keeps_finite(x)[0]
    error = 64 * epsilon(x.dtype if x.dtype != ir.DataType.DOUBLE else ir.DataType.FLOAT)
    known = max((abs(end) for end in found[:2] if math.isfinite(end)), default=0)
    return padded(found._replace(whole=False), 0, error * known)
