"""The meanings of reductions, and of Softmax and the normalizations, which are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..computation import Array
from .elementwise import exp, log
from .operands import TermOperands, computing_sort, converted, each, each_row, means, rows
from .terms import (
    DOUBLE,
    INT64,
    NoMeaning,
    Term,
    cast,
    equal,
    extreme,
    greater,
    is_nan,
    opaque,
    product,
    sort_of,
    sqrt,
    total,
    unordered,
    where,
)

Combine = Callable[[list[Term]], Term]
largest, least = partial(extreme, "max"), partial(extreme, "min")


def mean(xs: list[Term]) -> Term:
    return total(xs) / len(xs)


def norm(p: int, xs: list[Term]) -> Term:
    if p not in (1, 2):
        return opaque(f"root {p}", total(opaque(f"power {p}", abs(x)) for x in xs))
    return total(map(abs, xs)) if p == 1 else sqrt(total(x * x for x in xs))


def _log_sum_exp(xs: list[Term]) -> Term:
    return log(total(map(exp, xs)))


def _by_doubles(combine: Combine) -> Combine:
    """For a formula that has fractions even if it is given integers."""

    def function(xs: list[Term]) -> Term:
        if xs[0].sort.is_float:
            return combine(xs)
        return cast(combine([cast(x, DOUBLE) for x in xs]), xs[0].sort)

    return function


def reduced(combine: Combine, x: Array, axes: Sequence[int]) -> Array:
    """With the axes kept. Runtimes differ on a reduction of nothing."""
    require(x.size)
    return np.expand_dims(each_row(combine, rows(x, axes)), tuple(axes))


def _reduce(combine: Combine, call: TermOperands) -> Any:
    x, listed = call[0], call.integers("axes")
    if not listed and not call.get("noop_with_empty_axes"):
        listed = list(range(x.ndim))
    axes = sorted({axis_in(axis, x.ndim) for axis in listed})
    result = reduced(combine, x, axes)
    return result if call.get("keepdims") else result.squeeze(tuple(axes))


_REDUCTIONS: dict[str, Combine] = {
    "Sum": total,
    "Prod": product,
    "Max": largest,
    "Min": least,
    "Mean": _by_doubles(mean),
    "L1": partial(norm, 1),
    "L2": _by_doubles(lambda xs: unordered(norm(2, xs))),
    "SumSquare": lambda xs: total(x * x for x in xs),
    "LogSum": _by_doubles(lambda xs: unordered(log(total(xs)))),
    "LogSumExp": _by_doubles(lambda xs: unordered(_log_sum_exp(xs))),
}
for _name, _combine in _REDUCTIONS.items():
    means(f"Reduce{_name}", partial(_reduce, _combine), data=(0,))


def _global_pool(combine: Combine, call: TermOperands) -> Any:
    return reduced(combine, call[0], range(2, call[0].ndim))


means("GlobalMaxPool", partial(_global_pool, largest))
means("GlobalAveragePool", partial(_global_pool, mean))
means("GlobalLpPool", lambda call: _global_pool(partial(norm, call.get("p")), call))


def _place_of_extreme(is_max: bool, prefers_last: bool, xs: list[Term]) -> Term:
    """As in NumPy, NaN beats every number."""
    (place, best), *others = [*enumerate(xs)][:: -1 if prefers_last else 1]
    found = best.pool.constant(place, INT64)
    for place, x in others:
        beats = (greater(x, best) if is_max else greater(best, x)) | (is_nan(x) & ~is_nan(best))
        found, best = where(beats, found.like(place), found), where(beats, x, best)
    return found


def _arg_extreme(call: TermOperands) -> Any:
    axis = axis_in(call.get("axis"), call[0].ndim)
    find = partial(
        _place_of_extreme, call.signature.name == "ArgMax", call.get("select_last_index")
    )
    result = reduced(find, call[0], [axis])
    return result if call.get("keepdims") else result.squeeze(axis)


def _top_k(call: TermOperands) -> Any:
    """Of the order only this is known: each row is treated by itself, and all in the same way."""
    axis, (count,) = axis_in(call.get("axis"), call[0].ndim), call.integers("K") or [call.get("k")]
    x, name = (
        rows(call[0], [axis]),
        f"TopK {call.get('largest', 1)} {call.get('sorted', 1)} {count}",
    )
    require(x.size and 0 < count <= x.shape[-1])

    def values(rank: int, xs: list[Term]) -> Term:
        return opaque(f"{name} value {rank}", *xs)

    def places(rank: int, xs: list[Term]) -> Term:
        return opaque(f"{name} place {rank}", call.pool.constant(0, INT64), *xs)

    return tuple(
        np.stack([each_row(partial(part, rank), x) for rank in range(count)], axis)
        for part in (values, places)
    )


def _running(combine: Combine, empty: int, call: TermOperands) -> Any:
    axis = axis_in(call.inputs[1].item(), call[0].ndim)
    order = slice(None, None, -1 if call.get("reverse") else 1)
    x = rows(call[0], [axis])[..., order]
    result = np.full(x.shape, call.pool.constant(empty, call.sort()), object)
    for place in range(x.shape[-1]):
        if count := place + (not call.get("exclusive")):
            result[..., place] = each_row(combine, x[..., :count])
    return np.moveaxis(result[..., order], -1, axis)


means("ArgMax ArgMin", _arg_extreme)
means("TopK", _top_k, data=(0,))
means("CumSum", partial(_running, total, 0), data=(0,))
means("CumProd", partial(_running, product, 1), data=(0,))


def _softmax_axes(call: TermOperands) -> Sequence[int]:
    rank = call[0].ndim
    axis = axis_in(call.get("axis"), rank)
    return [axis] if call.signature.version >= 13 else range(axis, rank)


def softmax(x: Array, axes: Sequence[int]) -> Array:
    powers = each(exp, x - reduced(largest, x, axes))
    return each(unordered, powers / reduced(total, powers, axes))


def _log_softmax(call: TermOperands) -> Any:
    axes = _softmax_axes(call)
    shifted = call[0] - reduced(largest, call[0], axes)
    return each(unordered, shifted - reduced(_log_sum_exp, shifted, axes))


def _hardmax(call: TermOperands) -> Any:
    x, axes = call[0], _softmax_axes(call)
    first = reduced(partial(_place_of_extreme, True, False), x, axes)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    hits = each(equal, first, np.arange(math.prod(sizes)).reshape(sizes))
    return converted(hits, call.sort())


means("Softmax", lambda call: softmax(call[0], _softmax_axes(call)))
means("LogSoftmax", _log_softmax)
means("Hardmax", _hardmax)


def _inverse_root(call: TermOperands, squares: Array) -> Array:
    epsilon = call.number("epsilon", squares.flat[0].sort)
    return each(lambda x: unordered(1 / sqrt(x + epsilon)), squares)


def _standardized(call: TermOperands, x: Array, axes: Sequence[int]) -> tuple[Array, Array, Array]:
    """The result, the mean and the inverse deviation."""
    average = reduced(mean, x, axes)
    centred = x - average
    inverse = _inverse_root(call, reduced(mean, centred * centred, axes))
    return centred * inverse, average, inverse


def _trailing_axes(call: TermOperands) -> range:
    return range(axis_in(call.get("axis"), call[0].ndim), call[0].ndim)


def _layer_normalization(call: TermOperands) -> Any:
    wide = converted(call[0], computing_sort(call.sort()))
    y, *statistics = _standardized(call, wide, _trailing_axes(call))
    y = converted(y, call.sort()) * np.broadcast_to(call[1], y.shape)
    stash = sort_of(np.dtype(ir.DataType(call.get("stash_type")).numpy()))
    y = y + np.broadcast_to(call[2], y.shape) if call.has(2) else y
    return y, *(converted(each(unordered, x), stash) for x in statistics)


def _rms_normalization(call: TermOperands) -> Any:
    x = call[0]
    y = x * _inverse_root(call, reduced(mean, x * x, _trailing_axes(call)))
    return converted(y, call.sort(1)) * np.broadcast_to(call[1], y.shape)


def _by_channel(call: TermOperands, position: int) -> Array:
    """An input with an entry for each channel or each group of them, shaped to broadcast."""
    entries, shape = converted(call[position], call.sort()).ravel(), call[0].shape
    require(len(shape) > 1 and entries.size and shape[1] % entries.size == 0)
    return entries.repeat(shape[1] // entries.size).reshape(-1, *[1] * (len(shape) - 2))


def _group_normalization(call: TermOperands) -> Any:
    x = call[0]
    require(x.size and x.ndim > 1)
    grouped = x.reshape(len(x), call.get("num_groups", x.shape[1]), -1)
    y = _standardized(call, grouped, [2])[0].reshape(x.shape)
    return y * _by_channel(call, 1) + _by_channel(call, 2)


def _batch_normalization(call: TermOperands) -> Any:
    if call.outputs > 1 or call.get("training_mode") or not call.get("spatial", 1):
        raise NoMeaning("BatchNormalization has a meaning for the solver only in inference")
    scale, bias, average, variance = (_by_channel(call, position) for position in range(1, 5))
    return (call[0] - average) * _inverse_root(call, variance) * scale + bias


def _mean_variance_normalization(call: TermOperands) -> Any:
    if "epsilon" not in call.signature.attributes:
        raise NoMeaning("MeanVarianceNormalization has a meaning for the solver from opset 29 on")
    x = call[0]
    axes = sorted({axis_in(axis, x.ndim) for axis in call.get("axes") or range(x.ndim)})
    centred = x - reduced(mean, x, axes)
    deviation = each(sqrt, reduced(mean, centred * centred, axes))
    return each(unordered, centred / (deviation + call.number("epsilon", call.sort())))


def _lp_normalization(call: TermOperands) -> Any:
    x = call[0]
    length = reduced(partial(norm, call.get("p")), x, [axis_in(call.get("axis"), x.ndim)])
    return each(lambda a, n: unordered(where(equal(n, 0), a.like(0), a / n)), x, length)


means("LayerNormalization", _layer_normalization)
means("RMSNormalization", _rms_normalization)
means("InstanceNormalization GroupNormalization", _group_normalization)
means("BatchNormalization", _batch_normalization)
means("MeanVarianceNormalization", _mean_variance_normalization)
means("LpNormalization", _lp_normalization)
