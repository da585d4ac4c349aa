"""Finds the smallest pieces of a model on which a back end fails, on their real values.

First the model is cut short, which keeps its real inputs, until one node is the first to fail.
Then all that it can do without is taken from before that node.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ..backends.failures import CannotRun
from ..graph.traversal import is_used
from .cases import TestCase, free_values, sources
from .oracle import Failure, Oracle, Passed
from .probes import CapabilityProbes
from .subgraphs import subgraph_cases

_ROUNDING = 2e-5  # of a result's largest magnitude: more than one float operator rounds by
_MOST_ALONE = 48
_MOST_PRUNED = 24  # nodes of a piece that is made smaller one node at a time


@dataclass(frozen=True, eq=False)
class Fault:
    failure: Failure
    #: The piece as a model of its own, and its nodes where they stand in `parent`. The last fails.
    piece: TestCase
    nodes: Sequence[ir.Node]
    parent: TestCase
    #: Alone it is within the tolerance, so a piece that runs right shows nothing.
    is_within_tolerance: bool = False

    @property
    def node(self) -> ir.Node:
        return self.nodes[-1]


class Reducer:
    def __init__(self, oracle: Oracle, probes: CapabilityProbes) -> None:
        self._oracle, self._probes = oracle, probes
        #: The nodes that were part of a model that ran right, by their fingerprints.
        self.passed: dict[int, tuple[ir.Node, TestCase]] = {}
        self._in_place: set[int] = set()  # those of them that ran behind the real inputs
        self._failing_alone: dict[int, Fault] = {}
        self._tried: set[frozenset[int]] = set()  # pieces that were tried for the present fault
        self._values: dict[int, Any] = {}

    def mark_passed(self, parent: TestCase, nodes: Sequence[ir.Node]) -> None:
        self.passed.update({parent.fingerprints[node]: (node, parent) for node in nodes})

    def failure_before(self, parent: TestCase, ends: Sequence[ir.Node]) -> Failure | None:
        """Of these nodes with all that they depend on."""
        cone = parent.cone(ends)
        marks = {parent.fingerprints[node] for node in cone}
        failure = None if marks <= self._in_place else self._oracle.failure(parent.cut(cone, {}))
        if failure is None:
            self._in_place |= marks
            self.mark_passed(parent, cone)
        return failure

    def locate(self, parent: TestCase, nodes: Sequence[ir.Node], failure: Failure) -> Fault:
        """The first fault among nodes that fail together, and hold all that they depend on."""
        self._values.clear()
        self._tried.clear()
        nodes, failure = self._first_to_fail(parent, list(nodes), failure)
        is_whole = len(nodes) == len(parent.nodes)
        fault = Fault(failure, parent if is_whole else parent.cut(nodes, {}), nodes, parent)
        fault = self._shortened(fault)
        if fault.failure.kind == "wrong value" and len(fault.nodes) > 1:
            fault = self._least_accurate(fault) or fault
        return self._pruned(fault)

    def inside(self, fault: Fault) -> Iterator[tuple[TestCase, Failure]]:
        """The bodies of a failing node, or of its function, that fail by themselves."""
        for inner in subgraph_cases(fault.piece, self._oracle):
            if failure := self._oracle.failure(inner):
                yield inner, failure

    def innermost(self, fault: Fault) -> Fault:
        for inner, failure in self.inside(fault):
            return self.innermost(self.locate(inner, inner.nodes, failure))
        return fault

    def alone(
        self, parent: TestCase, nodes: Sequence[ir.Node]
    ) -> Iterator[Fault | tuple[ir.Node, Passed]]:
        """Each node by itself: its fault, or the node if it runs. Not all can be cut out."""
        nodes = [node for node in nodes if self.stands_alone(parent, [node])]
        with suppress(CannotRun):
            self._computed(parent, [value for node in nodes for value in parent.missing([node])])
        for node in nodes:
            mark = parent.fingerprints[node]
            if mark in self._failing_alone:
                yield self._failing_alone[mark]
            elif piece := self.piece(parent, [node]):
                if isinstance(answer := self._oracle.test(piece), Failure):
                    yield self._failing_alone.setdefault(mark, Fault(answer, piece, [node], parent))
                else:
                    self.mark_passed(parent, [node])
                    yield node, answer

    def piece(self, parent: TestCase, nodes: Sequence[ir.Node]) -> TestCase | None:
        """None if onnxruntime cannot tell what the nodes read."""
        try:
            return parent.cut(nodes, self._computed(parent, parent.missing(nodes)))
        except CannotRun:
            return None

    def stands_alone(self, parent: TestCase, nodes: Sequence[ir.Node]) -> bool:
        """Whether the back end takes what would be the piece's inputs and outputs."""
        inner = {source for node in nodes for source in sources(node)}
        ends = [node for node in nodes if node not in inner]
        fed = (v for v in parent.missing(nodes) if parent.body.facts.of(v).elements is None)
        return all(self.can_end(parent, node) for node in ends) and all(
            self._probes.supports_io(parent.body.facts.of(value)) for value in fed
        )

    def can_end(self, parent: TestCase, node: ir.Node) -> bool:
        results = [value for value in node.outputs if is_used(value)]
        facts = parent.body.facts
        # A model that computes nothing from its inputs is more than some back ends can take.
        is_live = any(not facts.is_constant(value) for value in free_values([node]))
        return is_live and all(
            value.is_graph_output() or self._probes.supports_io(facts.of(value))
            for value in results
        )

    def _computed(self, parent: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        marks, known = parent.fingerprints, self._values
        new = [value for value in dict.fromkeys(wanted) if marks[value] not in known]
        known.update({marks[v]: held for v, held in self._oracle.values(parent, new).items()})
        return {value: known[marks[value]] for value in wanted}

    def _first_to_fail(
        self, parent: TestCase, failing: list[ir.Node], failure: Failure
    ) -> tuple[list[ir.Node], Failure]:
        """Bisects off centre, since short models run faster and most faults show early."""
        while True:
            unproven = (n for n in failing if parent.fingerprints[n] not in self._in_place)
            suspects = [node for node in unproven if self.can_end(parent, node)]
            ends = _named_in(failure, suspects) or suspects[: 1 + len(suspects) // 3]
            if len(parent.cone(ends)) == len(failing):
                ends = ends[:-1] if len(ends) > 1 else suspects[: suspects.index(ends[0])]
            if not ends:
                return failing, failure
            if found := self.failure_before(parent, ends):
                failing, failure = parent.cone(ends), found

    def _shortened(self, fault: Fault) -> Fault:
        """The last node and as few steps before it as fail in the same way."""
        depths = {fault.node: 0}
        for node in reversed(fault.nodes):
            for source in sources(node):
                depths[source] = min(depths.setdefault(node, 0) + 1, depths.get(source, 1 << 30))
        low, high, tried = 0, max(depths.values()), {len(fault.nodes)}
        while low < high:
            depth = min(2 * low, (low + high) // 2)
            near = [node for node in fault.nodes if depths.get(node, 0) <= depth]
            near = self._with_uncut(fault, near)
            if len(near) == len(fault.nodes):
                high = depth
            elif len(near) not in tried and (smaller := self._alike(fault, near)):
                fault, high = smaller, depth
            else:
                low = depth + 1
            tried.add(len(near))
        return fault

    def _with_uncut(self, fault: Fault, nodes: list[ir.Node]) -> list[ir.Node]:
        """With the nodes that make what the back end cannot take as an input."""
        kept, facts = set(nodes), fault.parent.body.facts
        for node in reversed(fault.nodes):
            for value in fault.parent.missing([node]) if node in kept else ():
                fact = facts.of(value)
                if fact.elements is None and not self._probes.supports_io(fact):
                    kept.update(filter(None, [value.producer()]))
        return [node for node in fault.nodes if node in kept]

    def _least_accurate(self, fault: Fault) -> Fault | None:
        """An error may be hidden for a while, or grow from one that is within the tolerance."""
        firsts = {node.op_identifier(): node for node in reversed(fault.nodes)}
        errors = {}
        for outcome in self.alone(
            fault.parent, list(dict.fromkeys([*firsts.values(), *fault.nodes]))[:_MOST_ALONE]
        ):
            if not isinstance(outcome, Fault):
                errors[outcome[0]] = outcome[1].deviation
            elif outcome.failure.kind == fault.failure.kind:
                return outcome
        worst = max(errors, key=errors.__getitem__, default=None)
        if (
            worst is None
            or errors[worst] < _ROUNDING
            or not (piece := self.piece(fault.parent, [worst]))
        ):
            return None
        how = f"alone it is off by {errors[worst]:.2g}, and later {fault.failure.message}"
        return Fault(
            Failure("wrong value", how), piece, [worst], fault.parent, is_within_tolerance=True
        )

    def _pruned(self, fault: Fault) -> Fault:
        there_and_back = [*fault.nodes[:-1], *reversed(fault.nodes)]
        for node in there_and_back if len(fault.nodes) <= _MOST_PRUNED else ():
            rest = [other for other in fault.nodes if other is not node]
            is_between = any(source in rest for source in sources(node)) and any(
                node in sources(other) for other in rest
            )
            if (
                node in fault.nodes
                and rest
                and not is_between
                and self.stands_alone(fault.parent, rest)
            ):
                fault = self._alike(fault, rest) or fault
        return fault

    def _alike(self, fault: Fault, nodes: list[ir.Node]) -> Fault | None:
        """A failure of another kind is more likely one of the cut."""
        marks = frozenset(fault.parent.fingerprints[node] for node in nodes)
        piece = None if marks in self._tried else self.piece(fault.parent, nodes)
        self._tried.add(marks)
        failure = piece and self._oracle.failure(piece)
        if piece and failure and failure.kind == fault.failure.kind:
            return Fault(failure, piece, nodes, fault.parent)
        return None


def _named_in(failure: Failure, suspects: list[ir.Node]) -> list[ir.Node]:
    """A back end's message often names the node, which spares the bisection."""
    message = "" if failure.kind == "wrong value" else failure.message
    words = set(re.split(r"""[\s'"`,;()\[\]<>!@#]+""", message))
    words |= {word.strip(".:") for word in words}
    for node in suspects:
        names = (node.name, *(value.name for value in node.outputs))
        if any(name and len(name) > 3 and name != node.op_type and name in words for name in names):
            return [node]
    return []
