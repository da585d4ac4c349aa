"""Nodes that would run at other sizes, but perhaps not as their author meant."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from ...operators import Trait, record_of
from ...operators.inference import Inference
from ...operators.shapes import Dim, Symbolic
from ...operators.ties import from_the_end, ties
from .sizes import BakedError, Sizes, is_vague

_SMALL = 2  # numbers up to this are everywhere, and say nothing of a size


def check(sizes: Sizes, node: ir.Node, affected: set[ir.Value]) -> None:
    """`affected` are the values that follow from the freed inputs."""
    site = sizes.site(node)
    for find in (
        _loses_rows,
        _mixes_rows,
        _first_position,
        _bare_size,
        _fixed_result,
        _default_target,
    ):
        if reason := find(sizes, site):
            raise BakedError(node, reason)
    if reason := _unseen(sizes, site, affected):
        raise BakedError(node, reason)


def _rows(sizes: Sizes, values: list[ir.Value | None]) -> Counter[str]:
    """For each name freed from 1, the most axes of one of the values that depend on it."""
    most: Counter[str] = Counter()
    for value in filter(None, values):
        most |= Counter(name for dim in sizes.new.shape(value) or () for name in sizes.ones_in(dim))
    return most


def _loses_rows(sizes: Sizes, site: Inference) -> str:
    """At a size of 1 nothing shows how rows act on each other, so they must stay apart."""
    node = site.node
    record = record_of(node)
    if not sizes.was(1) or record.unread is not None or record.has(Trait.HAS_BODIES):
        return ""
    shapes = [sizes.new.shape(value) for value in node.outputs]
    if any(shape is None or any(map(is_vague, shape)) for shape in shapes):
        return ""
    before, after = _rows(sizes, list(node.inputs)), _rows(sizes, list(node.outputs))
    of_all = record.has(Trait.REDUCTION) and not site.maybe_list("axes")
    for name in sizes.was(1):
        if before[name] and not after[name] and not of_all:
            return f"the dimension {name} is removed, and at its old size of 1 that shows no intent"
        if after[name] > max(before[name], 1):
            return f"{name} is paired with itself, and at its old size of 1 that shows no intent"
    return ""


def _mixes_rows(sizes: Sizes, site: Inference) -> str:
    operator, shape = site.node.op_type, site.input(0).shape or ()
    is_softmax = record_of(site.node).has(Trait.SOFTMAX)
    if (is_softmax or operator == "LpNormalization") and shape:
        flattens, axis = is_softmax and site.version < 13, site.get("axis") % len(shape)
        along = shape[axis:] if flattens else shape[axis : axis + 1]
    elif operator == "Attention":
        along = shape[-2:]
    else:
        along = shape[2:] if operator == "InstanceNormalization" else ()
    for name in sorted(name for dim in along for name in sizes.ones_in(dim)):
        return f"it works along {name}, and at its old size of 1 that shows no intent"
    return ""


def _first_position(sizes: Sizes, site: Inference) -> str:
    """Rows of a batch share a constant. Along a length, it may be the first of many."""
    node = site.node
    pairs: list[tuple[Dim, Dim]] = []  # a constant's dimension, and one that it meets
    if node.op_type == "Expand" and node.inputs[0] not in sizes.fed:
        result = sizes.new.shape(node.outputs[0]) or ()
        pairs += zip((site.input(0).shape or ())[::-1], result[::-1], strict=False)
    for tie in ties(site) if sizes.was(1) else ():
        met = [(node.inputs[m.input] in sizes.fed, site.shape(m.input)[m.axis]) for m in tie]
        pairs += ((own, other) for fed, own in met if not fed for _, other in met)
    for own, other in pairs:
        if own == 1 and (names := sizes.lengths_in(other)):
            return f"a constant may hold only the first position of {names[0]}, which was 1"
    return ""


def _bare_size(sizes: Sizes, site: Inference) -> str:
    """An integer that equals an old size and is not used as a dimension."""
    node, positions = site.node, range(0)
    if record_of(node).has(Trait.SIZE_MATH) and not sizes.fed.isdisjoint(node.inputs):
        positions = range(len(node.inputs))
    elif node.op_type == "Loop" or (node.op_type == "Range" and sizes.is_free(node.outputs[0])):
        positions = range(1)
    elif node.op_type == "TopK" or (node.op_type == "Gather" and node.inputs[0] not in sizes.fed):
        positions = range(1, 2)
    for number in map(site.maybe_scalar, positions):
        if isinstance(number, int) and number > _SMALL and (names := sizes.was(number)):
            return f"it is ambiguous whether the number {number} stands for {names[0]}"
    return ""


def _fixed_result(sizes: Sizes, site: Inference) -> str:
    """A stated size of the result that is a multiple or a part of the old size of the input."""
    node = site.node
    if node.op_type not in ("Resize", "ConvTranspose", "MaxUnpool"):
        return ""
    pairs = zip(sizes.extents(node.inputs[0]), sizes.extents(node.outputs[0]), strict=False)
    for before, after in pairs:
        if before.is_free and not isinstance(after.size, Symbolic):
            related = after.size % before.old == 0 or before.old % after.size == 0
            if related or node.op_type != "Resize":
                return f"it is ambiguous whether the size {after.size} should follow {before.size}"
    return ""


def _default_target(sizes: Sizes, site: Inference) -> str:
    node = site.node
    shapes = node.op_type in ("Reshape", "Expand") and sizes.is_free(node.inputs[0])
    target = node.inputs[-1] if shapes else None
    if target and target.is_initializer() and not sizes.new.is_constant(target):
        return f"the target {target.name} is an input with a default, which cannot follow"
    return ""


def _unseen(sizes: Sizes, site: Inference, affected: set[ir.Value]) -> str:
    """Where inference has lost track, any constant with an old size in it is suspect."""
    node = site.node
    lost = [value for value in node.inputs if value in affected and _is_lost(sizes, value)]
    if not lost:
        return ""
    if node.op_type in ("Reshape", "Expand") and lost[0] is node.inputs[0]:
        numbers = site.input(1).elements or ()
        fixed = node.op_type == "Reshape" and all(isinstance(n, int) and n > 0 for n in numbers)
        suspect = bool(numbers) and (fixed or any(map(sizes.was, numbers)))
    else:
        others = [
            f.shape or () for v, f in zip(node.inputs, site.inputs, strict=True) if v not in lost
        ]
        ties = record_of(node).ties is from_the_end or node.op_type in ("MatMul", "Concat")
        suspect = ties and any(dim != 1 and sizes.was(dim) for shape in others for dim in shape)
    return f"the shape of {lost[0].name} is unknown, and a size may be baked in" if suspect else ""


def _is_lost(sizes: Sizes, value: ir.Value) -> bool:
    shape = sizes.new.shape(value)
    if shape is None:
        return sizes.new.of(value).members is None
    return len(sizes.extents(value)) < len(shape)
