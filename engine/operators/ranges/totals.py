"""The ranges of reductions, running totals and pools."""

from __future__ import annotations

import math
from collections import Counter

import onnx_ir as ir

from ..arguments import axis_in
from .interval import (
    ANYTHING,
    Interval,
    absolute,
    epsilon,
    exactly,
    fitted,
    integers,
    is_discrete,
    largest,
    maximum,
    multiply,
    of_type,
    padded,
    square,
    union,
)
from .operands import Operands, made_by, transfers
from .sizes import LONGEST_AXIS

_ZERO = exactly(0)
_LOG_OF_MOST_TERMS = 44  # no tensor has more than 2^63 elements


def total(term: Interval, count: Interval, dtype: ir.DataType | None) -> Interval:
    """The sum of that many terms, added in any order."""
    found = multiply(term, count)
    if is_discrete(dtype):
        # Some runtimes add integers as doubles.
        return found if found.magnitude <= 2**53 else ANYTHING
    if not (term.whole and found.magnitude <= 2 / epsilon(dtype)):
        error = min(count.high * epsilon(dtype), 1)
        known = max((abs(end) for end in found[:2] if math.isfinite(end)), default=0)
        found = padded(found, 0, error * known)
    if count.low >= 1:  # terms of one sign do not cancel
        low = max(found.low, term.low) if term.low > 0 else found.low
        found = found.between(low, min(found.high, term.high) if term.high < 0 else found.high)
    found = fitted(found, dtype)
    return found._replace(nan=term.nan or (found.minus_inf and found.plus_inf))


def mean(term: Interval, count: Interval, dtype: ir.DataType | None) -> Interval:
    if count.low < 1:
        return ANYTHING
    # Runtimes add narrow floats in float.
    inner = ir.DataType.FLOAT if dtype and not is_discrete(dtype) and dtype.bitwidth < 32 else dtype
    summed = fitted(total(term, count, inner), inner)
    if is_discrete(dtype):
        return term if summed != of_type(dtype) else ANYTHING
    known = max((abs(end) for end in term[:2] if math.isfinite(end)), default=0)
    found = padded(term, 2 * epsilon(dtype), min(count.high * epsilon(inner), 1) * known)
    return summed.between(found.low, found.high)._replace(whole=False, extreme=term.extreme)


def _terms(x: Operands) -> Interval:
    """How many elements go into each result of a reduction."""
    before, after = x.site.inputs[0].shape, x.results[0].shape
    if before is None:
        return x.count(None)
    if after is None or any(size != 1 for size in Counter(after) - Counter(before)):
        every = x.count(before)  # which axes are reduced is not known
        return every.between(min(every.low, 1), max(every.high, 1))
    return x.count((Counter(before) - Counter(after)).elements())


@transfers("ReduceSum")
def _sum(x: Operands) -> Interval:
    found = total(x[0], _terms(x), x.dtype)
    return found.between(max(found.low, _least_of_top_shares(x)), found.high)


def _least_of_top_shares(x: Operands) -> float:
    """The greatest of the n results of a Softmax is about 1 / n or more.

    A mixture of experts divides by a sum that includes it. For any other sum this is -inf.
    """
    value, shape = x.node.inputs[0], x.site.inputs[0].shape
    top = made_by(value, "TopK")
    softmax = top and made_by(top.inputs[0], "Softmax")
    if not (top and softmax and shape and value is top.outputs[0]):
        return -math.inf
    axes = x.site.maybe_list("axes") or ()
    usual = 1 if x.site.constants.version(softmax) < 13 else -1
    is_along_rows = (
        any(_is_last(axis, x) for axis in axes)
        and _is_last(top.attributes.get_int("axis", -1), x)
        and _is_last(softmax.attributes.get_int("axis", usual), x)
    )
    is_largest = top.attributes.get_int("largest", 1) == 1
    is_sure = is_along_rows and is_largest and _terms(x).low >= 1
    is_wide = x.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    return 0.5 / LONGEST_AXIS if is_sure and is_wide else -math.inf


transfers("ReduceMean GlobalAveragePool")(lambda x: mean(x[0], _terms(x), x.dtype))


def _or_unchanged(x: Operands, found: Interval) -> Interval:
    """Runtimes differ on what a reduction over no axes does to each element."""
    return union(found, x[0]) if x.get("noop_with_empty_axes") else found


@transfers("ReduceL1")
def _sum_of_magnitudes(x: Operands) -> Interval:
    return _or_unchanged(x, total(absolute(x[0]), _terms(x), x.dtype))


@transfers("ReduceSumSquare ReduceL2")
def _sum_of_squares(x: Operands) -> Interval:
    found = total(fitted(square(x[0]), x.dtype), _terms(x), x.dtype)
    if x.node.op_type == "ReduceL2" and found.low >= 0:
        root = found.between(0, math.sqrt(found.high))._replace(whole=False)
        found = padded(root, 0 if is_discrete(x.dtype) else 2 * epsilon(x.dtype))
        if x[0].extreme or found.plus_inf:  # a kernel may scale its terms, and not overflow
            found = found.between(0, largest(x.dtype))
    return _or_unchanged(x, found)


@transfers("ReduceMax ReduceMin")
def _extreme(x: Operands) -> Interval:
    """Of no elements, these give an infinity or the limit of the type."""
    if _terms(x).low < 1:
        return ANYTHING._replace(nan=x[0].nan)
    if x.node.op_type == "ReduceMax" and x[0].minus_inf and not x[0].nan:
        axes = x.site.maybe_list("axes") or ()
        if any(_is_last(axis, x) for axis in axes):
            return maximum(x[0], x.first_column())
    return x[0]


def _is_last(axis: object, x: Operands) -> bool:
    shape = x.site.inputs[0].shape
    return axis == -1 or (shape is not None and axis == len(shape) - 1)


@transfers("ReduceProd")
def _product(x: Operands) -> Interval:
    return _power(x[0], _terms(x), x.dtype)


def _power(factor: Interval, count: Interval, dtype: ir.DataType | None) -> Interval:
    """The product of that many factors."""
    size = max(factor.magnitude, 1)
    if not factor.is_finite or count.high * math.log2(size) > 53:
        return ANYTHING
    reach = size ** int(count.high) if size > 1 else 1
    found = Interval(0 if factor.low >= 0 else -reach, reach, whole=factor.whole)
    return found if is_discrete(dtype) or size == 1 else padded(found, count.high * epsilon(dtype))


@transfers("ReduceLogSumExp")
def _log_sum_exp(x: Operands) -> Interval:
    if not x[0].is_finite or _terms(x).low < 1 or is_discrete(x.dtype):
        return ANYTHING
    found = x[0].between(x[0].low - 1, x[0].high + _LOG_OF_MOST_TERMS)
    return padded(found._replace(whole=False), 2 * epsilon(x.dtype))


@transfers("CumSum CumProd")
def _running(x: Operands) -> Interval:
    shape, axis = x.site.inputs[0].shape, x.site.maybe_scalar(1)
    longest = integers(0, LONGEST_AXIS)
    if shape and isinstance(axis, int):
        longest = x.length(shape[axis_in(axis, len(shape))])
    elif shape:
        longest = union(*map(x.length, shape))
    count = integers(0 if x.get("exclusive") else 1, max(longest.high, 1))
    return (total if x.node.op_type == "CumSum" else _power)(x[0], count, x.dtype)


def _window(x: Operands) -> Interval:
    return exactly(math.prod(x.get("kernel_shape")))


@transfers("AveragePool")
def _average_pool(x: Operands) -> Interval:
    found = mean(union(x[0], _ZERO), _window(x), x.dtype)
    return found._replace(nan=True) if _may_see_only_padding(x) else found


@transfers("MaxPool GlobalMaxPool")
def _max_pool(x: Operands) -> Interval:
    """Kernels start from the lowest number, which may stand in for -inf, NaN or padding."""
    if x[0].nan or x[0].minus_inf or (x.node.op_type == "MaxPool" and _may_see_only_padding(x)):
        lowest = of_type(x.dtype).low if is_discrete(x.dtype) else -largest(x.dtype)
        return union(x[0], exactly(lowest))._replace(minus_inf=not is_discrete(x.dtype))
    return x[0]


def _may_see_only_padding(x: Operands) -> bool:
    pads, kernel = x.get("pads") or (), x.get("kernel_shape")
    is_dilated = any(step > 1 for step in x.get("dilations") or ())
    is_padded = any(pads) or x.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")
    return (is_dilated and is_padded) or any(
        pad >= size for pad, size in zip(pads, [*kernel, *kernel], strict=False)
    )


@transfers("Softmax")
def _softmax(x: Operands) -> Interval:
    """A row of -inf alone gives NaN."""
    may_be_masked = x[0].minus_inf and (
        not _is_last(x.get("axis"), x) or x.first_column().minus_inf
    )
    return padded(
        Interval(0, 1, nan=x[0].nan or x[0].plus_inf or may_be_masked), 2 * epsilon(x.dtype)
    )


@transfers("LogSoftmax")
def _log_softmax(x: Operands) -> Interval:
    if not x[0].is_finite:
        return ANYTHING
    spread = x[0].high - x[0].low
    found = Interval(-spread - _LOG_OF_MOST_TERMS, _LOG_OF_MOST_TERMS * epsilon(x.dtype))
    overflows = x[0].extreme and spread == math.inf
    return padded(found._replace(minus_inf=overflows, extreme=x[0].extreme), 2 * epsilon(x.dtype))
