"""Gives Reshape and Expand constant targets, and drops what provably leaves a shape as it is."""

from __future__ import annotations

from itertools import pairwise

import onnx_ir as ir

from ..graph.body import Body
from ..graph.traversal import readers
from ..operators import Trait, having
from ..operators.decline import Decline
from ..operators.inference import all_numbers
from ..operators.shapes import dims
from ..operators.shapes.fact import Elements, Shape
from ..rewriting.observer import Proposal
from ..rewriting.worklist import Rewriter
from .editing import is_understood, rebuild, reuse
from .lean_shapes import copies_alike, expand_target, reshape_target

NAME = "settle_shapes"

_VIEWS, _RESIZING = having(Trait.VIEW), having(Trait.RESIZES)
_LONGEST_CHAIN = 8


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    for node in body.nodes():
        if node.op_type not in _RESIZING or node.graph is None or not _is_plain(node, body):
            continue
        result = node.outputs[0]
        shape = body.facts.shape(result)
        if shape is None:
            continue
        sources = _sources(node, body)
        same = next((x for x in reversed(sources) if body.facts.shape(x) == shape), None)
        if same is not None and (node.op_type != "Slice" or _goes_forward(node, body)):
            if _suits_readers(rewriter, result, same):
                reuse(rewriter, NAME, result, same)
        elif node.op_type == "Expand":
            _settle_expand(rewriter, node, sources[0], shape)
        elif node.op_type in _VIEWS:
            _settle_view(rewriter, node, sources, shape)


def _suits_readers(rewriter: Rewriter, old: ir.Value, new: ir.Value) -> bool:
    """A target may take a node only behind views that undo each other."""
    try:
        if rewriter.run.veto_readers:
            rewriter.run.veto_readers(Proposal(rewriter.body, [old], [new], (), True))
    except Decline:
        return False
    return True


def is_view(node: ir.Node, body: Body) -> bool:
    return node.op_type in _VIEWS and _is_plain(node, body)


def _is_plain(node: ir.Node, body: Body) -> bool:
    needed = 2 if node.op_type in ("Expand", "Reshape") else 1
    well_formed = len(node.inputs) >= needed and None not in node.inputs[:needed]
    return well_formed and len(node.outputs) == 1 and is_understood(node, body)


def _sources(node: ir.Node, body: Body) -> list[ir.Value]:
    """The node's data and, for a view, the data of the views before it."""
    found: list[ir.Value] = []
    current: ir.Node | None = node
    while current is not None and len(found) < _LONGEST_CHAIN:
        data = current.inputs[0]
        assert data is not None
        found.append(data)
        current = data.producer()
        if not (node.op_type in _VIEWS and current and is_view(current, body)):
            break
    return found


def _goes_forward(node: ir.Node, body: Body) -> bool:
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    known = (1,) if steps is None else body.facts.of(steps).elements
    return known is not None and all(isinstance(step, int) and step > 0 for step in known)


def _settle_expand(rewriter: Rewriter, node: ir.Node, data: ir.Value, shape: Shape) -> None:
    old = rewriter.body.facts.shape(data)
    if old is None:
        return
    if len(old) == len(shape) and all(map(dims.stays_in_broadcast, old, shape)):
        reuse(rewriter, NAME, node.outputs[0], data)
    elif not _has_constant_target(node, rewriter.body):
        _retarget(rewriter, node, "Expand", data, expand_target(old, shape))


def _settle_view(rewriter: Rewriter, node: ir.Node, sources: list[ir.Value], shape: Shape) -> None:
    """One Reshape from as far back as spares a node, with a constant target if there is one."""
    facts = rewriter.body.facts
    target = node.inputs[1] if node.op_type == "Reshape" else None
    given = None if target is None else facts.of(target).elements
    for data in reversed(_skippable(node, sources)):
        old = facts.shape(data)
        if _retarget(rewriter, node, "Reshape", data, reshape_target(old, shape, given)):
            return
        allowzero = node.attributes.get_int("allowzero", 0)
        if target is not None and (allowzero or copies_alike(old, facts.shape(sources[0]), given)):
            _reshape(rewriter, node, data, target, allowzero)
            return
    if target is not None and not _has_constant_target(node, rewriter.body):
        numbers = reshape_target(facts.shape(sources[0]), shape, given)
        _retarget(rewriter, node, "Reshape", sources[0], numbers)


def _skippable(node: ir.Node, sources: list[ir.Value]) -> list[ir.Value]:
    """The earlier sources that a Reshape could read in place of a chain that has one already."""
    found = []
    has_reshape = node.op_type == "Reshape"
    for inner, data in pairwise(sources):
        # A Reshape may as well skip a view that stays: its other readers may follow.
        if node.op_type != "Reshape" and (len(readers(inner)) > 1 or inner.is_graph_output()):
            break
        view = inner.producer()
        has_reshape = has_reshape or (view is not None and view.op_type == "Reshape")
        if has_reshape:
            found.append(data)
    return found


def _has_constant_target(node: ir.Node, body: Body) -> bool:
    return node.inputs[1] is not None and body.facts.is_constant(node.inputs[1])


def _retarget(
    rewriter: Rewriter, node: ir.Node, operator: str, data: ir.Value, target: Elements
) -> bool:
    if not all_numbers(target):
        return False
    made = rebuild(rewriter, NAME, node.outputs[0], lambda new: new.op(operator, data, [*target]))
    return made is not None


def _reshape(
    rewriter: Rewriter, node: ir.Node, data: ir.Value, target: ir.Value, allowzero: int
) -> None:
    rebuild(
        rewriter,
        NAME,
        node.outputs[0],
        lambda new: new.op("Reshape", data, target, allowzero=allowzero or None),
    )
