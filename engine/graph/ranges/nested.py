"""The ranges of If, Loop, Scan and calls of functions, found through their bodies."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import onnx_ir as ir

from ...operators.arguments import UndefinedError
from ...operators.call import MALFORMED
from ...operators.inference import NotKnownError
from ...operators.ranges.interval import (
    ANYTHING,
    TRUTH,
    Interval,
    fitted,
    of_type,
    union,
)
from ...operators.ranges.operands import Operands
from .. import control
from ..facts import Facts
from ..traversal import all_nodes, subgraphs

if TYPE_CHECKING:
    from .analysis import RangeAnalysis

# Each loop goes through its body several times, so of loops within loops only a few are followed.
_DEEPEST_LOOP = 3
_DEEPEST_BODY = 24
# A carried range may grow this often before its moving bounds are given up.
_TURNS_BEFORE_WIDENING = 2
_MOST_TURNS = 8


def inner_values(node: ir.Node) -> list[ir.Value]:
    """The inputs of the node's bodies."""
    return [value for graph in subgraphs(node) for value in graph.inputs]


def _inside(
    outer: RangeAnalysis, facts: Facts, given: Mapping[ir.Value, Interval]
) -> RangeAnalysis:
    if outer.depth >= _DEEPEST_BODY:
        raise NotKnownError
    return type(outer)(facts, lambda: given, outer.depth + 1)


def _captured(outer: RangeAnalysis, node: ir.Node) -> dict[ir.Value, Interval]:
    return {value: outer.of(value) for value in control.reads(node) if value is not None}


def call(outer: RangeAnalysis, operands: Operands) -> list[Interval]:
    node = operands.node
    function = outer.facts.model.functions[node.op_identifier()]
    facts = outer.facts.calls.inside(outer.facts, operands.site)
    if facts is None:
        return []
    pairs = zip(function.inputs, node.inputs, strict=False)
    inner = _inside(outer, facts, {formal: outer.of(given) for formal, given in pairs if given})
    operands.read += map(inner.of, function.outputs)
    return list(operands.read)


def control_flow(outer: RangeAnalysis, operands: Operands) -> list[Interval]:
    node = operands.node
    if node.op_type == "If":
        condition = operands[0]
        names = ["then_branch"] if condition.high else []
        names += [] if condition.low else ["else_branch"]
        inner = _inside(outer, outer.facts, _captured(outer, node))
        branches = [map(inner.of, node.attributes[name].as_graph().outputs) for name in names]
        found = [union(*results) for results in zip(*branches, strict=True)]
    else:
        found = _settled(outer, node)[1]
    operands.read += found
    return found


def body_inputs(outer: RangeAnalysis, formal: ir.Value) -> dict[ir.Value, Interval]:
    """The ranges of all inputs of the body that this is one of, if it is that of a loop."""
    owner = outer.facts.owners.of(formal.graph) if formal.graph is not None else None
    try:
        return {} if owner is None or owner.op_type == "If" else _settled(outer, owner)[0]
    except (NotKnownError, UndefinedError, *MALFORMED):
        return {}


def _settled(
    outer: RangeAnalysis, node: ir.Node
) -> tuple[dict[ir.Value, Interval], list[Interval]]:
    """Ranges of the body's inputs that hold in every iteration, and those of the node's outputs."""
    facts, body = outer.facts, node.attributes["body"].as_graph()
    loops = (inner for inner in all_nodes(body) if inner.op_type in ("Loop", "Scan"))
    if outer.depth >= _DEEPEST_LOOP and any(loops):
        raise NotKnownError
    outside = _captured(outer, node)
    given = [ANYTHING if value is None else outside[value] for value in node.inputs]
    if node.op_type == "Loop":
        trips = fitted(given[0], ir.DataType.INT64)
        counter = trips.between(0, max(trips.high - 1, 0))
        counter = counter._replace(inputs=given[0].inputs, sizes=given[0].sizes)
        before, carried, after, results = [counter, TRUTH], given[2:], [], body.outputs[1:]
    elif facts.constants.version(node) >= 9:
        count = facts.site(node).get("num_scan_inputs")
        before, carried, after, results = [], given[:-count], given[-count:], body.outputs[:]
    else:
        raise NotKnownError
    for turn in range(_MOST_TURNS + 1):
        if turn == _MOST_TURNS:
            carried = [of_type(facts.dtype(value)) for value in results[: len(carried)]]
        formals = dict(zip(body.inputs, [*before, *carried, *after], strict=True))
        found = list(map(_inside(outer, facts, outside | formals).of, results))
        wider = list(map(union, carried, found))
        if wider == carried:
            break
        if turn >= _TURNS_BEFORE_WIDENING:
            wider = list(map(_widened, carried, wider, map(facts.dtype, results)))
        carried = wider
    return formals, [*carried, *found[len(carried) :]]


def _widened(old: Interval, new: Interval, dtype: ir.DataType | None) -> Interval:
    """Gives up each bound that has moved."""
    if (old.low, old.high) == (new.low, new.high):
        return new
    every = of_type(dtype)
    low = every.low if new.low < old.low else new.low
    high = every.high if new.high > old.high else new.high
    return new.between(low, high)._replace(extreme=math.inf in (-low, high))
