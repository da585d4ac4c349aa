"""Nodes that would run at other sizes, but perhaps not as their author meant."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress

import onnx_ir as ir

from ...graph.traversal import operator_name, reads
from ...operators import Trait, record_of
from ...operators.inference import Inference, NotKnownError, numbers
from ...operators.shapes import Dim
from ...operators.sizing import AS_DECLARED
from ...operators.ties import from_the_end, ties
from .lengths import bare_count
from .sizes import SMALL, AmbiguousNumberError, BakedError, Sizes, is_vague, operand


def obstacle(sizes: Sizes, node: ir.Node) -> str:
    """Why a freed dimension cannot pass a node at all."""
    sizing = sizes.sizing(node)
    if sizing is None or (sizing is AS_DECLARED and _tells_nothing(sizes, node)):
        freed = [e.size for value in reads(node) for e in sizes.extents(value) if e.is_free]
        return _not_known(node, str(freed[0])) if freed else ""
    with suppress(NotKnownError):
        for index, axis in sizing.fixed(sizes.site(node)):
            extents = sizes.extents(node.inputs[index])
            if -len(extents) <= axis < len(extents) and (extent := extents[axis]).is_free:
                name = operand(node, index).name
                return f"axis {axis} of {name} must stay {extent.old}, and would be {extent.size}"
    return ""


def _tells_nothing(sizes: Sizes, node: ir.Node) -> bool:
    """Whether the declaration leaves open what becomes of a size."""
    shape = sizes.new.shape(node.outputs[0])
    return node.domain != "ai.onnx.ml" and (shape is None or all(map(is_vague, shape or [0])))


def _not_known(node: ir.Node, size: str) -> str:
    result = next((value.name for value in node.outputs if value.name), "its result")
    return (
        f"the shape of {result} is unknown, and nothing says how {size} passes this operator; "
        f"`op {operator_name(node)}(...)` with `gives` in a rule file would"
    )


def check(sizes: Sizes, node: ir.Node, affected: set[ir.Value]) -> None:
    """`affected` are the values that follow from the freed inputs."""
    site = sizes.site(node)
    if sizes.sizing(node) is None:
        if lost := [value for value in reads(node) if value in affected and _is_lost(sizes, value)]:
            raise BakedError(node, _not_known(node, f"the size of {lost[0].name}"))
        return
    for find in (_loses_rows, _mixes_rows, _first_position, _default_target):
        if reason := find(sizes, site):
            raise BakedError(node, reason)
    if reason := _unseen(sizes, site, affected):
        raise BakedError(node, reason)
    if reason := bare_count(sizes, node) or _bare_size(sizes, site) or _fixed_result(sizes, site):
        raise AmbiguousNumberError(node, reason)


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
    if record.sizing is None:  # its declaration says what becomes of each axis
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
    sizing, shape = sizes.sizing(site.node), site.input(0).shape
    along = [shape[axis] for axis in sizing.along(site)] if sizing and shape else []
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
    if node.op_type == "Loop" or (node.op_type == "Range" and sizes.is_free(node.outputs[0])):
        positions = range(1)
    elif node.op_type == "Gather" and node.inputs[0] not in sizes.fed:
        positions = range(1, 2)
    for number in map(site.maybe_scalar, positions):
        if not isinstance(number, int) or number <= SMALL:
            continue
        if names := sizes.was(number):
            return f"it is ambiguous whether the number {number} stands for {names[0]}"
    return ""


def _fixed_result(sizes: Sizes, site: Inference) -> str:
    """A stated size of the result that may have been computed from the old size of the input."""
    node, sizing = site.node, sizes.sizing(site.node)
    if not (sizing and sizing.restates):
        return ""
    if any(value in sizes.fed and value.is_graph_input() for value in node.inputs[1:] if value):
        return ""  # the caller says how large it is
    pairs = zip(sizes.extents(node.inputs[0]), sizes.extents(node.outputs[0]), strict=False)
    for before, after in pairs:
        old, size = before.old, after.size
        is_stated = before.is_free and isinstance(size, int) and isinstance(old, int)
        if is_stated and old and size and sizing.restates(*numbers([old, size])):
            return f"it is ambiguous whether the size {size} should follow {before.size}"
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
        entries = site.input(1).elements or ()
        fixed = node.op_type == "Reshape" and all(isinstance(n, int) and n > 0 for n in entries)
        suspect = bool(entries) and (fixed or any(map(sizes.was, entries)))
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
