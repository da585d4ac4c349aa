"""Operators on sequences of tensors, and on optional ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from ..arguments import axis_in
from ..call import Call
from ..edits import refuse
from ..inference import Inference, NotKnownError
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Fact, Members, filled
from ..shapes.polynomial import Dim, unknown
from ..sizing import ANY_SIZE, Rebuild, Sizing, is_stored
from .layout import concatenated

_MAX_LISTED = 256


def _listing(each: Sequence[Fact], dtype: ir.DataType | None) -> Fact:
    shapes = [fact.shape for fact in each if fact.shape is not None]
    common = None
    if len(shapes) == len(each) and len(set(map(len, shapes))) == 1:
        common = tuple(c[0] if len(set(c)) == 1 else None for c in zip(*shapes, strict=True))
    listed = tuple(each) if len(each) <= _MAX_LISTED else None
    return Fact(members=Members(len(each), listed, dtype, common))


def _members(site: Inference) -> Members:
    return site.inputs[0].members or Members(unknown(), None, None, None)


def _empty(site: Inference) -> Fact:
    return _listing((), ir.DataType(site.get("dtype", 1)))


def _construct(site: Inference) -> Fact:
    return _listing([fact._replace(invalid=False) for fact in site.inputs], site.dtype)


def _edit(site: Inference) -> Fact:
    members, insert = _members(site), site.node.op_type == "SequenceInsert"
    argument = 2 if insert else 1
    default = members.length if insert else -1
    position = site.maybe_scalar(argument) if site.has(argument) else default
    dtype = site.inputs[1].dtype if insert else members.dtype
    if members.each is None or not isinstance(position, int):
        return Fact(members=Members(members.length + (1 if insert else -1), None, dtype, None))
    each = list(members.each)
    if insert:
        each.insert(position, site.inputs[1]._replace(invalid=False))
    else:
        del each[axis_in(position, len(each))]
    return _listing(each, dtype)


def _count(site: Inference) -> Fact:
    return Fact(ir.DataType.INT64, (), (_members(site).length,))


def _at(site: Inference) -> Fact:
    members, position = _members(site), site.maybe_scalar(1)
    if members.each is not None and isinstance(position, int):
        return members.each[axis_in(position, len(members.each))]
    return Fact(members.dtype, None if members.shape is None else filled(members.shape))


def _split(site: Inference) -> Fact:
    shape = site.inputs[0].shape
    if shape is None:
        return Fact(members=Members(unknown(), None, site.dtype, None))
    axis = axis_in(site.get("axis"), len(shape))
    head, whole, tail = shape[:axis], shape[axis], shape[axis + 1 :]
    split, keep = site.input(1), site.get("keepdims")
    part = site.maybe_scalar(1) if site.has(1) else 1
    if site.has(1) and not keep and not split.shape:
        raise NotKnownError  # onnxruntime drops the axis here, against the specification.
    middle: tuple[Dim | None, ...] = (None,) if site.has(1) else (1,) if keep else ()
    sizes: Sequence[Dim | None] | None = None
    count: Dim = unknown()
    if split.shape:
        sizes = split.elements
    elif isinstance(part, int) and part > 0 and (split.shape == () or not site.has(1)):
        count = dims.ceil_divide(whole, part)
        if isinstance(count, int) and count <= _MAX_LISTED:
            sizes = [dims.minimum(part, whole - index * part) for index in range(count)]
    if sizes is None:
        return Fact(members=Members(count, None, site.dtype, head + middle + tail))
    shapes = (filled(head + ((size,) if middle else ()) + tail) for size in sizes)
    return _listing([Fact(site.dtype, shape) for shape in shapes], site.dtype)


def _concat(site: Inference) -> Fact:
    members, axis = _members(site), site.get("axis")
    stack = site.get("new_axis")
    if members.each and not stack:
        return concatenated(list(members.each), axis)
    if members.shape is None:
        return Fact(members.dtype)
    shape = list(members.shape)
    if stack:
        shape.insert(axis_in(axis, len(shape) + 1), members.length)
    else:
        part = shape[axis_in(axis, len(shape))]
        shape[axis] = None if part is None else part * members.length
    return Fact(members.dtype, filled(shape))


def _listed_parts(site: Inference) -> list[tuple[int, int]]:
    return [(0, site.get("axis"))] if site.input(1).shape and is_stored(site, 1) else []


define("SequenceEmpty", shape=_empty, sizing=ANY_SIZE)
define("SequenceConstruct", Trait.EXACT, shape=_construct, sizing=ANY_SIZE)
define("SequenceInsert SequenceErase", Trait.EXACT, shape=_edit, sizing=Sizing(Rebuild.POSITION))
define("SequenceLength", shape=_count, sizing=ANY_SIZE)
define("SequenceAt", Trait.EXACT, shape=_at, sizing=Sizing(Rebuild.POSITION))
define(
    "SplitToSequence",
    Trait.EXACT,
    shape=_split,
    sizing=Sizing(
        fixed=_listed_parts, counts=lambda site: [(site.maybe_scalar(1), site.get("axis"))]
    ),
)
define("ConcatFromSequence", Trait.EXACT, shape=_concat, sizing=ANY_SIZE)


def _optional_element(site: Inference) -> Fact:
    given = site.node.inputs[0]
    held = given.type.elem_type if given and isinstance(given.type, ir.OptionalType) else None
    return Fact(held.dtype if isinstance(held, ir.TensorType) else site.inputs[0].dtype)


def _optional_only(call: Call) -> None:
    given = call.arguments.get("input")
    maker = given and given.producer()
    if not (
        given
        and (isinstance(given.type, ir.OptionalType) or (maker and maker.op_type == "Optional"))
    ):
        refuse(call, "takes only an optional before opset 18")


define("Optional", sizing=ANY_SIZE)
_on_optional = partial(define, sizing=ANY_SIZE, changes={18: Change(down=_optional_only)})
_on_optional("OptionalGetElement", shape=_optional_element)
_on_optional("OptionalHasElement")
