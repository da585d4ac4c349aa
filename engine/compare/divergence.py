"""Finds the first tensor, among those with one name in both models, at which they diverge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..graph.constants import Constants
from ..graph.traversal import all_nodes, label, operator_name, subgraphs
from ..harness.arrays import Values
from ..harness.interpreter import Environment
from ..harness.snapshot import NodeSnapshot
from ..harness.stepwise import NodeExecutor
from ..harness.tolerance import Tolerance
from ..storage import digest
from .outcome import Divergence
from .sides import Side

_MOST_VISITS = 16  # of one tensor in a loop

_Visit = tuple[str, int]  # a tensor's name, and how often it was computed before


class _Watch(NodeExecutor):
    """Shows each result of the main graph and its subgraphs. A function's names are its own."""

    def __init__(self, side: Side, see: Callable[[_Visit, ir.Value, Any], None]) -> None:
        super().__init__(side.model, side.provider.name)
        self.drawn, self._see = side.executor.nodes.drawn, see
        self._nodes, self._visits = set(all_nodes(side.model.graph)), Counter[str]()

    def compute(self, node: ir.Node | None, op: NodeSnapshot, scope: Environment) -> None:
        super().compute(node, op, scope)
        for value in op.outputs if node in self._nodes else ():
            name = str(value.name)
            if value in scope.values and self._visits[name] < _MOST_VISITS:
                self._see((name, self._visits[name]), value, scope.values[value])
                self._visits[name] += 1


def first_divergence(
    a: Side,
    b: Side,
    feeds: tuple[Values, Values],
    wrong: Iterable[ir.Value] | None,
    tolerance: Tolerance,
) -> Divergence | None:
    """`wrong` are outputs of A; None if B fails to give any."""
    shared = {value.name for node in all_nodes(b.model.graph) for value in node.outputs}
    held: dict[_Visit, tuple[ir.Value, Any]] = {}
    differing: dict[_Visit, tuple[ir.Value, ir.Value, str]] = {}
    compared: set[ir.Value] = set()

    def hold(visit: _Visit, value: ir.Value, data: Any) -> None:
        if visit[0] in shared:
            held[visit] = value, data

    def judge(visit: _Visit, other: ir.Value, data: Any) -> None:
        if visit in held:
            value, expected = held.pop(visit)
            compared.add(value)
            if how := tolerance.difference(expected, data):
                differing[visit] = value, other, how

    with suppress(CannotRun):
        _Watch(a, hold).outputs(feeds[0])
    order = list(held)
    with suppress(CannotRun):  # what ran before still tells
        _Watch(b, judge).outputs(feeds[1])
    # A tool may give a name to another tensor, such as a Conv with its normalization folded in.
    # The models meet again after that, so only what leads on to a wrong output counts.
    agreeing = compared - {value for value, _, _ in differing.values()}
    causes = _behind(a.model.graph.outputs if wrong is None else wrong, agreeing)
    found = (differing[visit] for visit in order if visit in differing)
    return next((_divergence(a, b, *one) for one in found if one[0] in causes), None)


def _behind(outputs: Iterable[ir.Value], ends: Container[ir.Value]) -> set[ir.Value]:
    found: set[ir.Value] = set()
    pending = list(outputs)
    while pending:
        if (value := pending.pop()) not in found and value not in ends:
            found.add(value)
            if node := value.producer():
                pending += filter(None, node.inputs)
                pending += [end for graph in subgraphs(node) for end in graph.outputs]
    return found


def _divergence(a: Side, b: Side, value: ir.Value, other: ir.Value, how: str) -> Divergence:
    one, two = value.producer(), other.producer()
    assert one is not None and two is not None
    mine, theirs = _constants(one, a.model), _constants(two, b.model)
    constants = tuple(name for name in mine if theirs.get(name, mine[name]) != mine[name])
    operators = operator_name(one), operator_name(two)
    return Divergence(str(value.name), operators, (label(one), label(two)), how, constants)


def _constants(node: ir.Node, model: ir.Model) -> dict[str, bytes]:
    stored = ((value, Constants(model, {}).stored(value)) for value in node.inputs if value)
    return {str(value.name): digest(tensor) for value, tensor in stored if tensor is not None}
