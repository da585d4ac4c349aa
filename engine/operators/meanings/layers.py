"""The meanings of matrix products, convolutions and pools."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..arguments import require
from ..computation import Array
from . import terms
from .operands import TermOperands, each_row, means
from .terms import NoMeaning, Term, equal, is_finite, total, unordered
from .totals import largest, norm


def summed(products: Array, zero: Term) -> Array:
    """Along the last axis."""
    return each_row(lambda parts: unordered(total(parts)) if parts else zero, products)


def matmul(a: Array, b: Array, zero: Term) -> Array:
    require(a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)])
    if b.ndim == 1:
        return summed(a * b, zero)
    columns = np.swapaxes(b, -1, -2)
    return summed(a * columns if a.ndim == 1 else a[..., None, :] * columns[..., None, :, :], zero)


def _zero(call: TermOperands) -> Term:
    return call.pool.constant(0, call.sort())


def _gemm(call: TermOperands) -> Any:
    if not call.sort().is_float:
        raise NoMeaning("Gemm has a meaning for the solver only on floats")
    a = np.swapaxes(call[0], -1, -2) if call.get("transA") else call[0]
    b = call[1].T if call.get("transB") else call[1]
    y = matmul(a, b, _zero(call)) * call.number("alpha", call.sort())
    if call.has(2):
        for bias in call[2].flat:  # a runtime may skip a bias that is scaled by 0
            terms.require(~equal(call.number("beta"), 0) | is_finite(bias))
        y = y + np.broadcast_to(call[2], y.shape) * call.number("beta", call.sort())
    return y


means("MatMul", lambda call: matmul(call[0], call[1], _zero(call)))
means("Gemm", _gemm)


class _Axis(NamedTuple):
    """The windows along one spatial axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded_by(self, amount: int, auto_pad: str) -> _Axis:
        before = amount // 2 if auto_pad == "SAME_UPPER" else amount - amount // 2
        return self._replace(before=before, after=amount - before)

    def window(self, place: int) -> range:
        start = place * self.stride - self.before
        return range(start, start + self.extent, self.dilation)


def _axes(call: TermOperands, kernel: Sequence[int]) -> list[_Axis]:
    """With the padding that is written out."""
    count, sizes = len(kernel), call.inputs[0].shape[2:]
    require(call.inputs[0].size and count == len(sizes))
    strides, dilations = (call.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = call.get("pads") or [0] * (2 * count)
    require(call.get("auto_pad") == "NOTSET" or not any(pads))
    return list(map(_Axis, sizes, kernel, strides, dilations, pads[:count], pads[count:]))


def _windows(call: TermOperands, kernel: Sequence[int]) -> tuple[list[_Axis], list[int]]:
    """The axes, and the number of windows along each."""
    axes, counts, auto_pad = [], [], call.get("auto_pad")
    for axis in _axes(call, kernel):
        if auto_pad.startswith("SAME"):
            amount = (axis.size - 1) // axis.stride * axis.stride + axis.extent - axis.size
            is_pool = call.signature.name.endswith("Pool")
            # Runtimes differ on these.
            require(
                not is_pool or (amount >= 0 and axis.dilation == 1 and not call.get("ceil_mode"))
            )
            require(amount > -2)
            axis = axis.padded_by(max(amount, 0), auto_pad)
        slack = axis.size + axis.before + axis.after - axis.extent
        require(slack >= 0)
        if call.get("ceil_mode"):  # a window that would start in the padding at the end is dropped
            if call.signature.version < 22:
                raise NoMeaning(
                    "a pool that rounds up has a meaning for the solver from opset 22 on"
                )
            slack = min(slack + axis.stride - 1, axis.size + axis.before - 1)
        axes.append(axis)
        counts.append(slack // axis.stride + 1)
    return axes, counts


def _places(axes: Sequence[_Axis], place: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return product(*(axis.window(at) for axis, at in zip(axes, place, strict=True)))


def _at(place: Sequence[int]) -> Any:
    """The index of one spatial position, in all samples and channels."""
    return ..., *place


def _is_inside(axes: Sequence[_Axis], place: Sequence[int]) -> bool:
    return all(0 <= at < axis.size for axis, at in zip(axes, place, strict=True))


def _plus_bias(call: TermOperands, y: Array) -> Array:
    return y + call[2].reshape(y.shape[1], *[1] * (y.ndim - 2)) if call.has(2) else y


def convolve(call: TermOperands, x: Array, w: Array, zero: Term) -> Array:
    """The padding is zeros, which are multiplied too."""
    group, (axes, counts) = call.get("group"), _windows(call, w.shape[2:])
    require(w.size and x.shape[1] == w.shape[1] * group)
    filters, padding = w.reshape(group, len(w) // group, -1), np.full(x.shape[:2], zero, object)
    y = np.empty((len(x), len(w), *counts), object)
    for place in np.ndindex(*counts):
        taps = [x[_at(at)] if _is_inside(axes, at) else padding for at in _places(axes, place)]
        patch = np.stack(taps, -1).reshape(len(x), group, 1, -1)
        y[_at(place)] = summed(patch * filters, zero).reshape(len(x), -1)
    return y


def _conv_transpose(call: TermOperands) -> Any:
    x, w, group, auto_pad = call[0], call[1], call.get("group"), call.get("auto_pad")
    written = _axes(call, w.shape[2:])
    require(w.size and x.shape[1] == len(w))
    extras, stated = call.get("output_padding") or [0] * len(written), call.get("output_shape")
    axes = []
    for number, (axis, extra) in enumerate(zip(written, extras, strict=True)):
        full = (axis.size - 1) * axis.stride + axis.extent + extra
        if stated or auto_pad.startswith("SAME"):
            amount = full - (stated[number - len(written)] if stated else axis.size * axis.stride)
            require(amount >= 0 and (stated or not extra))  # or runtimes differ
            axis = axis.padded_by(amount, auto_pad)
        axes.append(axis._replace(size=full - axis.before - axis.after))
    # By sample, group, output channel and input channel.
    filters = np.swapaxes(w.reshape(group, len(w) // group, w.shape[1], -1), 1, 2)
    sizes = [axis.size for axis in axes]
    parts: dict[tuple[int, ...], list[Array]] = {place: [] for place in np.ndindex(*sizes)}
    for place in np.ndindex(x.shape[2:]):
        source = x[_at(place)].reshape(len(x), group, 1, -1)
        for tap, at in enumerate(_places(axes, place)):
            if at in parts:
                parts[at].append(source * filters[..., tap])
    y = np.full((len(x), group * w.shape[1], *sizes), _zero(call), object)
    for place, products in parts.items():
        if products:
            y[_at(place)] = summed(np.concatenate(products, -1), _zero(call)).reshape(len(x), -1)
    return _plus_bias(call, y)


means("Conv", lambda call: _plus_bias(call, convolve(call, call[0], call[1], _zero(call))))
means("ConvTranspose", _conv_transpose)


def _pool(call: TermOperands, combine: Callable[[int, list[Term]], Term]) -> Array:
    """`combine` gets the size of a window with its padding, and its elements."""
    x, (axes, counts) = call[0], _windows(call, call.get("kernel_shape"))
    y = np.empty((*x.shape[:2], *counts), object)
    for place in np.ndindex(*counts):
        places = list(_places(axes, place))
        inside = [x[_at(at)] for at in places if _is_inside(axes, at)]
        require(inside)
        padded = sum(
            all(i < a.size + a.after for a, i in zip(axes, at, strict=True)) for at in places
        )
        y[_at(place)] = each_row(partial(combine, padded), np.stack(inside, -1))
    return y


def _average_pool(call: TermOperands) -> Any:
    counts_padding = call.get("count_include_pad")
    return _pool(call, lambda padded, xs: total(xs) / (padded if counts_padding else len(xs)))


def _max_pool(call: TermOperands) -> Any:
    """Without the indices."""
    return _pool(call, lambda padded, xs: largest(xs))


means("AveragePool", _average_pool)
means("MaxPool", _max_pool)
means("LpPool", lambda call: _pool(call, lambda padded, xs: unordered(norm(call.get("p"), xs))))
