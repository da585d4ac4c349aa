"""Operators that cut, pad or clear the edges of a tensor."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import UndefinedError, axis_in, require
from ..axis_maps import AxisMap, by_entries, from_front, same_axes
from ..call import Call
from ..computation import Computation
from ..contents import moved
from ..defaults import all_axes, length_of
from ..edits import NEGATIVE_AXES, set_argument
from ..inference import Inference, NotKnownError, all_numbers, as_sizes, like_first, numbers
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Elements, Fact, Shape, unknowns
from ..shapes.polynomial import Dim, unknown
from ..sizing import Rebuild, SizeInput, Sizing

# No dimension is larger, so an index from here on lies past the end.
_FAR = 2**31 - 1


def _slice_shape(site: Inference) -> list[Fact]:
    shape = list(site.shape())
    try:
        axes = site.maybe_list("axes")
        listed = range(len(site.maybe_list("starts") or ())) if axes is None else numbers(axes)
    except NotKnownError:
        return [Fact(site.dtype, unknowns(len(shape)))]
    count = len(listed)
    starts, ends = _column(site, "starts", count), _column(site, "ends", count)
    steps = _column(site, "steps", count) if site.has(4) else (1,) * count
    for axis, start, end, step in zip(listed, starts, ends, steps, strict=True):
        require(step != 0)
        size = _sliced(shape[axis_in(axis, len(shape))], start, end, step)
        shape[axis] = unknown() if size is None else size
    return moved(site, [Fact(site.dtype, tuple(shape))])


def _column(site: Inference, name: str, count: int) -> Elements:
    column = site.maybe_list(name, count) or ()
    require(len(column) == count)
    return column


def _sliced(size: Dim, start: Dim | None, end: Dim | None, step: Dim | None) -> Dim | None:
    if start is None or end is None or not isinstance(step, int):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        picked = _sliced_range(size, start, end, step)
        return None if picked is None else len(picked)
    if step < 0:
        from_last = start == -1 or (isinstance(start, int) and start >= _FAR)
        to_first = isinstance(end, int) and end <= -_FAR
        return dims.ceil_divide(size, -step) if from_last and to_first else None
    first, last = _position(start, size), _position(end, size)
    if first is None or last is None:
        return None
    # A start past the end, or an end before the start, needs no clamping: nothing is left.
    if last == end and last != size:
        last = dims.minimum(last, size)
    if last == size and dims.at_least(-start, 1):
        length = dims.minimum(size - first, size)
    elif first == 0 and last == size:
        length = size
    else:
        length = dims.maximum(last - (first if first == start else dims.maximum(first, 0)), 0)
    return dims.ceil_divide(length, step) if step < _FAR else dims.minimum(length, 1)


def _position(index: Dim, size: Dim) -> Dim | None:
    """An index counted from the front; None if it is not known from which side it counts."""
    if isinstance(index, int) and abs(index) >= _FAR:
        return size if index > 0 else 0
    # A size is not negative, so neither is an index that reaches half of it.
    if index == size or dims.at_least(index, 0) or dims.at_least(2 * index - size, -1):
        return index
    return size + index if dims.at_least(-index, 1) else None


def _sliced_range(size: int, start: int, end: int, step: int) -> range | None:
    """The indices that Slice picks along one axis; None where runtimes differ."""
    if step < 0 and end in (2**31 - 1, 2**63 - 1):
        return None  # onnxruntime reads this end as "down to the first".
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice(call: Computation) -> Any:
    x, starts, ends = call[0], call.needed("starts"), call.needed("ends")
    listed, steps = call.integers("axes"), call.integers("steps")
    axes = [axis_in(axis, x.ndim) for axis in (range(len(starts)) if listed is None else listed)]
    require(x.ndim and len(set(axes)) == len(axes))
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        picked = _sliced_range(x.shape[axis], *bounds)
        if picked is None:
            raise UndefinedError
        stop = picked.stop if picked.stop >= 0 else None
        index[axis] = slice(picked.start, stop, picked.step) if picked else slice(0)
    return x[tuple(index)]


def _slice_axes(site: Inference, result: Shape) -> AxisMap:
    axes = site.maybe_list("axes") or range(len(site.maybe_list("starts") or ()))
    return replace(same_axes(site, result), named={"axes": from_front(axes, len(result))})


define(
    "Slice",
    Trait.REARRANGES | Trait.EXACT | Trait.RESIZES | Trait.STEERED,
    shape=_slice_shape,
    sizing=Sizing(Rebuild.SLICE),
    kernel=_slice,
    axis_map=_slice_axes,
    changes={11: NEGATIVE_AXES},
    defaults={
        "axes": lambda call: list(range(length_of(call, "starts"))),
        "steps": lambda call: [1] * length_of(call, "starts"),
    },
)


def _pad_shape(site: Inference) -> Fact:
    shape = list(site.shape())
    listed = site.elements(3) if site.has(3) else range(len(shape))
    if not all_numbers(listed):
        return Fact(site.dtype, unknowns(len(shape)))
    axes = [axis_in(axis, len(shape)) for axis in numbers(listed)]
    pads = site.maybe_list("pads", 2 * len(axes)) or ()
    require(len(pads) == 2 * len(axes))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = unknown() if before is None or after is None else shape[axis] + before + after
    return Fact(site.dtype, as_sizes(tuple(shape)))


def _pad(call: Computation) -> Any:
    x, pads, mode = call[0], call.needed("pads"), call.get("mode")
    listed = call.integers("axes")
    axes = [axis_in(axis, x.ndim) for axis in (range(x.ndim) if listed is None else listed)]
    require(len(pads) == 2 * len(set(axes)) == 2 * len(axes))
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = before, after
    call.reserve([size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    if mode != "constant":
        for size, width in zip(x.shape, widths, strict=True):
            require(size and min(width) >= 0 and (mode == "edge" or max(width) < size))
        return np.pad(x, widths, mode)
    kept = [(max(-a, 0), size - max(-b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
    require(all(start <= stop for start, stop in kept))
    fill = call.get("value", call.optional(2))
    fill = np.asarray(0 if fill is None else fill).astype(x.dtype).reshape(())
    cropped = x[tuple(slice(*span) for span in kept)]
    return np.pad(cropped, np.maximum(widths, 0), constant_values=fill)


def _pad_every_axis(call: Call) -> None:
    if "axes" in call.arguments:
        axes, pads, rank = call.numbers("axes"), call.numbers("pads"), call.rank()
        full = [0] * 2 * rank
        for index, axis in enumerate(axes):
            full[axis % rank], full[axis % rank + rank] = pads[index], pads[index + len(axes)]
        set_argument(call, "pads", full)
        del call.arguments["axes"]


def _pad_widths(site: Inference) -> Iterator[tuple[Dim | None, int]]:
    axes = numbers(site.elements(3)) if site.has(3) else list(range(len(site.shape())))
    return zip(site.maybe_list("pads") or (), axes * 2, strict=False)


def _crop_shape(site: Inference) -> Fact:
    shape, sizes = list(site.shape()), as_sizes(site.elements(1))
    axes = site.get("axes") or range(len(shape))
    require(len(axes) == len(sizes))
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis_in(axis, len(shape))] = size
    return Fact(site.dtype, tuple(shape))


def _cropped_axes(site: Inference) -> SizeInput:
    """Axes that are named are meant to be cropped, so only a full list has others."""
    return SizeInput(1, () if site.get("axes") else range(len(site.shape())))


def _diagonal(site: Inference) -> list[tuple[Dim | None, int]]:
    return [(site.maybe_scalar(1), axis) for axis in (-2, -1)]


def _blank(call: Call) -> ir.Value:
    return call.body.literal("" if call.dtype() == ir.DataType.STRING else 0, call.dtype())


define(
    "Pad",
    Trait.EXACT | Trait.STEERED,
    shape=_pad_shape,
    sizing=Sizing(counts=_pad_widths),
    kernel=_pad,
    axis_map=lambda site, result: by_entries(site, result, "pads"),
    changes={
        11: Change(renamed={"value": "constant_value"}),
        18: Change(down=_pad_every_axis),
        19: Change(earlier_choices={"mode": ("constant", "reflect", "edge")}),
    },
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
    defaults={"axes": all_axes, "constant_value": _blank},
)
define(
    "CenterCropPad",
    Trait.EXACT,
    shape=_crop_shape,
    sizing=Sizing(Rebuild.TARGET, target=_cropped_axes, restates=operator.eq),
    defaults={"axes": all_axes},
)


def _trilu(call: Computation) -> Any:
    x, k = call[0], 0 if call.optional(1) is None else call[1].item()
    call.reserve(x.shape)
    reach = max(x.shape[-2], x.shape[-1])
    triangle = np.triu if call.get("upper") else np.tril
    return triangle(x, min(max(k, -reach), reach)) if x.size else x


define(
    "Trilu",
    Trait.EXACT | Trait.STEERED,
    shape=like_first,
    sizing=Sizing(counts=_diagonal),
    kernel=_trilu,
    defaults={"k": lambda call: 0},
)
