"""Operators that read a shape, or change it and leave the elements in their order."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..axis_maps import Axes, AxisMap, from_front, with_new_axes, without_axes
from ..call import Call
from ..computation import Computation
from ..defaults import whole_sizes
from ..edits import AXES_AS_INPUT, NEGATIVE_AXES, axes_from_front, in_turn, refuse
from ..inference import Inference, NotKnownError, all_numbers, numbers, same
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Elements, Fact, Shape, filled, followed_size, unknowns
from ..shapes.polynomial import Dim, Symbolic, unknown
from ..sizing import ANY_SIZE, Rebuild, Sizing

_VIEW = Trait.VIEW | Trait.RESIZES | Trait.REARRANGES | Trait.EXACT

define(
    "Identity",
    Trait.REARRANGES | Trait.BY_ELEMENT | Trait.EXACT,
    shape=lambda site: site.inputs[0]._replace(invalid=False),
    sizing=ANY_SIZE,
    kernel=lambda call: call[0],
)


def _shape_of_shape(site: Inference) -> Fact:
    for dim in site.inputs[0].shape or ():
        if isinstance(dim, Symbolic):
            dim.is_length = True
    shape = site.inputs[0].shape
    if shape is None:
        return Fact(ir.DataType.INT64, unknowns(1))
    part = shape[site.get("start") : site.get("end")]
    return Fact(ir.DataType.INT64, (len(part),), part)


def _shape_of_size(site: Inference) -> Fact:
    shape = site.inputs[0].shape
    return Fact(ir.DataType.INT64, (), None if shape is None else (dims.product(shape),))


def _shape(call: Computation) -> Any:
    return np.array(call[0].shape[call.get("start") : call.get("end")], np.int64)


def _size(call: Computation) -> Any:
    return np.array(call[0].size, np.int64)


def _measured_axes(site: Inference, result: Shape) -> AxisMap:
    axes = tuple(range(len(site.shape())))
    measured = axes[site.get("start") : site.get("end")]
    require(measured)
    return AxisMap(len(axes), {0: axes}, None, measured)


_measure = partial(define, traits=Trait.EXACT, sizing=ANY_SIZE, unread=0)
_measure(
    "Shape",
    shape=_shape_of_shape,
    kernel=_shape,
    axis_map=_measured_axes,
    defaults={"end": Call.rank},
)
_measure("Size", shape=_shape_of_size, kernel=_size)


def _reshaped(x: Fact, shape: Shape) -> Fact:
    kept = x.elements is not None and followed_size(x.dtype, shape) == len(x.elements)
    return Fact(x.dtype, shape, x.elements if kept else None)


def _reshape_shape(site: Inference) -> Fact:
    x, target = site.inputs[0], site.elements(1)
    require(target.count(-1) <= 1 and not any(isinstance(t, int) and t < -1 for t in target))
    literal = site.get("allowzero")
    shape = [_target_dim(x.shape, target, axis, literal) for axis in range(len(target))]
    if x.shape is None:
        return Fact(x.dtype, filled(shape))
    size, others = dims.product(x.shape), dims.product(dim for dim in shape if dim is not None)
    if None not in shape:
        require(size == others or not all_numbers((size, others)))
    elif shape.count(None) == 1 and (-1 in target or dims.at_least(others, 1)) and others != 0:
        # The size of a -1 is defined only where the others' product is not 0.
        require(not all_numbers((size, others)) or size % others == 0)
        shape[shape.index(None)] = size // others
    return _reshaped(x, filled(shape))


def _target_dim(old: Shape | None, target: Elements, axis: int, literal: int) -> Dim | None:
    """The size that one entry of Reshape's target asks for, unless it is or may be -1."""
    wanted = target[axis]
    if wanted is None or wanted == -1:
        return None
    if isinstance(wanted, int) and (wanted or literal):
        return wanted
    if not (-1 in target or dims.equal(wanted, -1) is False or _is_size(wanted, old, target)):
        return None
    if literal or dims.at_least(wanted, 1):
        return wanted
    # A 0, even one that is computed at run time, copies the old dimension.
    if old is None:
        return None
    if axis >= len(old):
        require(wanted != 0)
        return wanted
    if dims.vanishes_with(old[axis], wanted):
        return wanted
    rest = target[:axis] + target[axis + 1 :]
    never_empty = all(t is not None and dims.at_least(t, 1) for t in rest)
    if never_empty and dims.vanishes_with(dims.product(old), wanted):
        return wanted  # Were it 0, the input would be empty, and the copy must then be 0 too.
    return dims.nonzero_or(wanted, old[axis])


def _is_size(wanted: Dim, old: Shape | None, target: Elements) -> bool:
    """Whether an entry of the target is an old dimension, or the last factor of their product."""
    if old is None or wanted in old:
        return old is not None
    others = [size for size in target if size is not None and dims.at_least(size, 0)]
    return len(others) == len(target) - 1 and dims.product([wanted, *others]) == dims.product(old)


def _reshape(call: Computation) -> Any:
    x, target = call[0], call.needed("shape")
    call.reserve(x.shape)
    require(min(target, default=0) >= -1)
    if not call.get("allowzero"):
        target = [size or x.shape[axis] for axis, size in enumerate(target)]
    return x.reshape(target)


def _no_zero_in_target(call: Call) -> None:
    """`allowzero` makes no difference where each size is not 0, or is the one that 0 would copy."""
    if not call.arguments.pop("allowzero", 0):
        return
    facts = call.body.facts
    target, shape = facts.of(call.arguments["shape"]).elements, facts.shape(call.data) or ()
    for axis, size in enumerate([None] if target is None else target):
        copied = axis < len(shape) and size == shape[axis]
        if size is None or not (copied or dims.equal(size, 0) is False):
            refuse(call, "has no allowzero before opset 14, and a size may be 0")


def _reshape_axes(site: Inference, result: Shape) -> AxisMap:
    """One that only adds or only drops axes of size 1 is an Unsqueeze or a Squeeze."""
    shape = site.shape()
    if len(result) > len(shape):
        return replace(with_new_axes(len(result), _extra_axes(result, shape)), becomes="Unsqueeze")
    return replace(without_axes(len(shape), "axes", _extra_axes(shape, result)), becomes="Squeeze")


def _extra_axes(longer: Shape, shorter: Shape) -> Axes:
    """The axes of size 1 without which the shapes are equal."""
    extra: list[int] = []
    for axis, size in enumerate(longer):
        place = axis - len(extra)
        if shorter[place : place + 1] != (size,):
            require(size == 1)
            extra.append(axis)
    require(extra and len(extra) == len(longer) - len(shorter))
    return tuple(extra)


define(
    "Reshape",
    _VIEW,
    shape=_reshape_shape,
    sizing=Sizing(Rebuild.RESHAPE),
    kernel=_reshape,
    axis_map=_reshape_axes,
    changes={14: Change(down=_no_zero_in_target)},
)


def _flatten_shape(site: Inference) -> Fact:
    x, axis = site.inputs[0], site.get("axis")
    if x.shape is None:
        return Fact(x.dtype, (1 if axis == 0 else unknown(), unknown()))
    require(abs(axis) <= len(x.shape))
    return _reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


def _flatten(call: Computation) -> Any:
    x, axis = call[0], call.get("axis")
    call.reserve(x.shape)
    require(abs(axis) <= x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


define(
    "Flatten",
    _VIEW,
    shape=_flatten_shape,
    sizing=Sizing(Rebuild.FLATTEN),
    kernel=_flatten,
    axis_map=_reshape_axes,
    changes={11: NEGATIVE_AXES},
)


def _squeeze_shape(site: Inference) -> Fact:
    shape, axes = site.shape(), site.maybe_list("axes")
    if not axes:
        ones = [dims.equal(dim, 1) for dim in shape]
        # Runtimes differ on whether an empty list means every axis or none.
        if None in ones or (axes is not None and any(ones)):
            raise NotKnownError
        return _reshaped(site.inputs[0], tuple(dim for dim in shape if dim != 1))
    if axes == (None,):
        return Fact(site.dtype, unknowns(len(shape) - 1))
    gone = {axis_in(axis, len(shape)) for axis in numbers(axes)}
    for axis in gone:
        same(shape[axis], 1)
    return _reshaped(site.inputs[0], tuple(d for axis, d in enumerate(shape) if axis not in gone))


def _unsqueeze_shape(site: Inference) -> Fact:
    shape, axes = list(site.shape()), site.maybe_list("axes")
    if axes is None:
        raise NotKnownError
    rank = len(shape) + len(axes)
    if not all_numbers(axes):
        return Fact(site.dtype, unknowns(rank))
    added = {axis_in(axis, rank) for axis in numbers(axes)}
    require(len(added) == len(axes))
    for axis in sorted(added):
        shape.insert(axis, 1)
    return Fact(site.dtype, tuple(shape), site.inputs[0].elements)


def _squeeze(call: Computation) -> Any:
    x, axes = call[0], call.integers("axes")
    # Runtimes differ on whether an empty list means every axis or none.
    require(axes != [] or 1 not in x.shape)
    return x.squeeze(tuple(axis_in(axis, x.ndim) for axis in axes) if axes else None)


def _unsqueeze(call: Computation) -> Any:
    return np.expand_dims(call[0], tuple(call.needed("axes")))


def _unit_axes(call: Call) -> list[int]:
    sizes = whole_sizes(list(call.shape()), "the shape of Squeeze's input")
    return [axis for axis, size in enumerate(sizes) if size == 1]


def _axes_in_order(call: Call) -> None:
    """Before opset 11, onnx infers Squeeze's shape only from sorted axes."""
    if "axes" in call.arguments:
        call.arguments["axes"] = sorted(set(call.arguments["axes"]))


def _squeeze_axes(site: Inference, result: Shape) -> AxisMap:
    rank, axes = len(site.shape()), site.maybe_list("axes")
    if axes is None:
        return _reshape_axes(site, result)
    return without_axes(rank, "axes", from_front(axes, rank))


def _unsqueeze_axes(site: Inference, result: Shape) -> AxisMap:
    return with_new_axes(len(result), from_front(site.maybe_list("axes") or (), len(result)))


_BY_AXES = _VIEW | Trait.STEERED | Trait.UNORDERED_AXES
_AXES = {11: Change(down=in_turn(axes_from_front, _axes_in_order)), 13: AXES_AS_INPUT}
define(
    "Squeeze",
    _BY_AXES,
    shape=_squeeze_shape,
    sizing=Sizing(Rebuild.SQUEEZE),
    kernel=_squeeze,
    axis_map=_squeeze_axes,
    changes=_AXES,
    defaults={"axes": _unit_axes},
)
define(
    "Unsqueeze",
    _BY_AXES,
    shape=_unsqueeze_shape,
    sizing=ANY_SIZE,
    kernel=_unsqueeze,
    axis_map=_unsqueeze_axes,
    changes=_AXES,
)
