"""The meanings of the operators that only move elements. Most run their NumPy kernel."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_rules.dsl.signatures import OLDEST_OPSET

from ..arguments import UndefinedError, axis_in, require
from ..computation import Array, evaluate
from . import terms
from .operands import TermOperands, each_row, means
from .terms import INT64, NoMeaning, Term, cast, equal, extreme, less, total, where


def by_kernel(call: TermOperands, inputs: Sequence[Any], **attributes: Any) -> list[Array]:
    operator = call.signature
    version = max(operator.version, OLDEST_OPSET)
    given = {**call.attributes, **attributes}
    results = evaluate(operator.name, version, inputs, given, call.outputs, 2**20)
    if results is None:
        raise UndefinedError
    return results


def _moved(data: Container[int], call: TermOperands, **attributes: Any) -> Any:
    """Each element gets a number from 1 on. A kernel that fills in zeros thus picks the first."""
    table, inputs = (
        [call.pool.constant(0, call.sort(2 if call.signature.name == "OneHot" else 0))],
        [],
    )
    for position, given in enumerate(call.inputs):
        if given is not None and position in data:
            start = len(table)
            table += call[position].flat
            given = np.arange(start, len(table), dtype=np.float32).reshape(given.shape)
        inputs.append(given)
    elements = np.array(table, object)
    results = by_kernel(call, inputs, **attributes)
    return tuple(np.asarray(elements[places.astype(int)], object) for places in results)


def _moves(names: str, *positions: int) -> None:
    means(names, partial(_moved, positions), data=positions)


_moves("Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Split Slice Trilu", 0)
_moves("DepthToSpace SpaceToDepth Compress", 0)
_moves("OneHot", 2)
means("Concat", partial(_moved, range(2**31)))


def _pad(call: TermOperands) -> Any:
    if "value" not in call.signature.attributes:
        return _moved((0, 2), call)
    (padded,) = _moved((0,), call, value=0.0)
    (inside,) = by_kernel(call, [np.ones(call.inputs[0].shape, np.float32)], value=0.0)
    return np.where(inside, padded, np.array(call.number("value", call.sort())))


def _dropout(call: TermOperands) -> Any:
    if call.has(2) and call.inputs[2].any():
        raise NoMeaning("Dropout is random in training")
    x = call.inputs[0]
    return (x, np.ones(x.shape, bool)) if call.signature.version >= 12 else x


def _constant_of_shape(call: TermOperands) -> Any:
    value = call.get("value", np.zeros(1, np.float32))
    require(call.inputs[0].ndim == 1 and (call.inputs[0] >= 0).all())
    return np.broadcast_to(value.reshape(()), call.inputs[0].tolist())


def _measured(call: TermOperands) -> Any:
    """For an operator that reads only its input's shape."""
    return by_kernel(call, [np.zeros(call.inputs[0].shape, call.sort().dtype)])[0]


def _reverse_sequence(call: TermOperands) -> Any:
    axes = call.get("batch_axis"), call.get("time_axis")
    x, lengths = np.moveaxis(call[0], axes, (0, 1)).copy(), call.inputs[1].tolist()
    require(len(lengths) == len(x) and all(0 <= length <= x.shape[1] for length in lengths))
    for row, length in zip(x, lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return np.moveaxis(x, (0, 1), axes)


def _center_crop_pad(call: TermOperands) -> Any:
    x, zero = call[0], call.pool.constant(0, call.sort())
    require(x.size and min(call.integers("shape")) > 0)
    for axis, size in zip(call.get("axes") or range(x.ndim), call.integers("shape"), strict=True):
        old = x.shape[axis]
        start = (old - size) // 2 if size <= old else -((size - old) // 2)
        places = np.arange(start, start + size)
        filler = np.full_like(x.take([0], axis), zero)
        x = np.concatenate([x, filler], axis).take(
            np.where(places < old, places, -1).clip(-1), axis
        )
    return x


means("Pad", _pad, data=(0, 2))
means("Dropout", _dropout, data=(0, 1))
means("ConstantOfShape", _constant_of_shape, data=())
means("Shape Size EyeLike", _measured)
means("Range NonZero", lambda call: by_kernel(call, call.inputs)[0], data=())
means("ReverseSequence", _reverse_sequence, data=(0,))
means("CenterCropPad", _center_crop_pad, data=(0,))


def _position(index: Term, size: int) -> Term:
    """An index from the front. It must be in range."""
    index = cast(index, INT64)
    terms.require(~less(index, -size) & less(index, size))
    return where(less(index, 0), index + size, index)


def _picked(index: Term, options: Sequence[Term]) -> Term:
    require(options)
    position, found = _position(index, len(options)), options[0]
    for place, option in enumerate(options[1:], 1):
        found = where(equal(position, place), option, found)
    return found


def picked_along(x: Array, index: Term) -> Array:
    """`x[index]`"""
    return each_row(partial(_picked, index), np.moveaxis(x, 0, -1))


def _gather(call: TermOperands) -> Any:
    if call.inputs[1].dtype != object:
        return _moved((0,), call)
    x, indices = call[0], call[1]
    axis = axis_in(call.get("axis"), x.ndim)
    result = np.empty(x.shape[:axis] + indices.shape + x.shape[axis + 1 :], object)
    for place in np.ndindex(indices.shape):
        picked = picked_along(np.moveaxis(x, axis, 0), indices.item(place))
        result[(*[slice(None)] * axis, *place, ...)] = picked
    return result


def _gather_elements(call: TermOperands) -> Any:
    if call.inputs[1].dtype != object:
        return _moved((0,), call)
    x, indices = call[0], call[1]
    axis, result = axis_in(call.get("axis"), x.ndim), np.empty(indices.shape, object)
    for place in np.ndindex(indices.shape):
        options = x[(*place[:axis], slice(None), *place[axis + 1 :])]
        result[place] = _picked(indices.item(place), options.tolist())
    return result


def _gather_nd(call: TermOperands) -> Any:
    if call.inputs[1].dtype != object:
        return _moved((0,), call)
    x, indices, batch = call[0], call[1], call.get("batch_dims", 0)
    result = np.empty(indices.shape[:-1] + x.shape[batch + indices.shape[-1] :], object)
    for place in np.ndindex(indices.shape[:-1]):
        part = x[(*place[:batch], ...)]
        for index in indices[place]:
            part = picked_along(part, index)
        result[(*place, ...)] = part
    return result


means("Gather", _gather, indices=1)
means("GatherElements", _gather_elements, indices=1)
means("GatherND", _gather_nd, indices=1)


def _scatter(call: TermOperands) -> Any:
    reduction = call.get("reduction", "none")
    if reduction == "none":
        return _moved((0, 2), call)
    if reduction == "mean":
        raise NoMeaning("a scatter that takes the mean has no meaning for the solver")
    x, updates = call[0], call[2]
    parts = [[element] for element in x.flat]
    for place, update in enumerate(updates.flat):
        alone = (np.arange(updates.size) == place).astype(np.float32).reshape(updates.shape)
        (hit,) = by_kernel(
            call, [np.zeros(x.shape, np.float32), call.inputs[1], alone], reduction="add"
        )
        parts[int(hit.argmax())].append(update)
    combine = {"add": total, "mul": terms.product}.get(reduction, partial(extreme, reduction))
    return np.array(list(map(combine, parts)), object).reshape(x.shape)


means("ScatterElements ScatterND", _scatter, data=(0, 2))
