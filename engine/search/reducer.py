"""Reduces a failing model to the smallest piece that fails, on the values that really reach it.

First the model is truncated, keeping its real inputs, until one node is the first to fail. Then
every earlier node that the failure does not need is removed.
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
from .free_sizes import sizes_to_pin
from .oracle import Failure, Oracle, Passed
from .probes import CapabilityProbes
from .subgraphs import subgraph_cases

# As shares of a result's scale: more than one operator rounds by, in float and in float16.
_ROUNDING_ERROR, _FLOAT16_ROUNDING_ERROR = 2e-5, 5e-3
_MOST_ALONE = 48
_MOST_PRUNED = 24  # nodes of a piece that is made smaller one node at a time


@dataclass(frozen=True, eq=False)
class Fault:
    """A failure of the back end, with the smallest piece that shows it."""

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
    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.probes = oracle, CapabilityProbes(oracle)
        #: The nodes that were part of a model that ran right, by their fingerprints.
        self.passed: dict[int, tuple[ir.Node, TestCase]] = {}
        self._passed_in_context: set[int] = set()  # those of them that ran behind the real inputs
        self._failing_alone: dict[int, Fault] = {}
        self._tried: set[frozenset[int]] = set()  # pieces that were tried for the present fault
        self._values: dict[int, Any] = {}

    def mark_passed(self, parent: TestCase, nodes: Sequence[ir.Node]) -> None:
        self.passed.update({parent.fingerprints[node]: (node, parent) for node in nodes})

    def failure_before(self, parent: TestCase, ends: Sequence[ir.Node]) -> Failure | None:
        """Run these nodes with all their ancestors, and return the failure, if any."""
        cone = parent.cone(ends)
        fingerprints = {parent.fingerprints[node] for node in cone}
        failure = (
            None
            if fingerprints <= self._passed_in_context
            else self.oracle.failure(parent.cut(cone, {}))
        )
        if failure is None:
            self._passed_in_context |= fingerprints
            self.mark_passed(parent, cone)
        return failure

    def test_piece(
        self, piece: TestCase, sought: Failure | None = None
    ) -> tuple[TestCase, Passed | Failure]:
        """Run a piece, and return it with the answer.

        A back end may fail on a free size that only the cut brought about. So unless such a piece
        shows the `sought` failure, it is judged, and returned, with fixed sizes.
        """
        answer = self.oracle.test(piece)
        can_pin = piece.has_invented_sizes and sizes_to_pin(piece.model, piece.feed)
        if not (isinstance(answer, Failure) and can_pin):
            return piece, answer
        if sought and answer.resembles(sought):
            return piece, answer
        pinned = piece.pinned()
        return pinned, self.oracle.test(pinned)

    def locate(self, parent: TestCase, nodes: Sequence[ir.Node], failure: Failure) -> Fault:
        """Find the first fault among `nodes`, which fail together and include their ancestors."""
        self._values.clear()
        self._tried.clear()
        nodes, failure = self._first_to_fail(parent, list(nodes), failure)
        is_whole = len(nodes) == len(parent.nodes)
        fault = Fault(failure, parent if is_whole else parent.cut(nodes, {}), nodes, parent)
        fault = self._shortened(fault)
        if fault.failure.kind == "wrong value" and len(fault.nodes) > 1:
            fault = self._least_accurate(fault) or fault
        return self._pruned(fault)

    def repeats(self, fault: Fault) -> bool:
        """Whether the piece fails again. If not, what was known of its nodes is forgotten."""
        if fault.is_within_tolerance or self.oracle.failure(fault.piece, patience=2):
            return True
        self._failing_alone.clear()
        return False

    def inside(self, fault: Fault) -> Iterator[tuple[TestCase, Failure]]:
        """Yield the subgraphs and function bodies of a piece that also fail on their own."""
        for case in subgraph_cases(fault.piece, self.oracle):
            inner, answer = self.test_piece(case, fault.failure)
            if isinstance(answer, Failure):
                yield inner, answer

    def innermost(self, fault: Fault) -> Fault:
        for inner, failure in self.inside(fault):
            return self.innermost(self.locate(inner, inner.nodes, failure))
        return fault

    def alone(
        self, parent: TestCase, nodes: Sequence[ir.Node]
    ) -> Iterator[Fault | tuple[ir.Node, Passed]]:
        """Run each node that can be cut out on its own.

        Yield its fault, or the node and its pass.
        """
        nodes = [node for node in nodes if self.can_be_cut_out(parent, [node])]
        with suppress(CannotRun):
            self._computed(parent, [value for node in nodes for value in parent.missing([node])])
        for node in nodes:
            fingerprint = parent.fingerprints[node]
            if fingerprint in self._failing_alone:
                yield self._failing_alone[fingerprint]
            elif piece := self.piece(parent, [node]):
                piece, answer = self.test_piece(piece)
                if isinstance(answer, Failure):
                    yield self._failing_alone.setdefault(
                        fingerprint, Fault(answer, piece, [node], parent)
                    )
                else:
                    self.mark_passed(parent, [node])
                    yield node, answer

    def piece(self, parent: TestCase, nodes: Sequence[ir.Node]) -> TestCase | None:
        """Cut the nodes out as a test case. None if onnxruntime cannot compute their inputs."""
        try:
            return parent.cut(nodes, self._computed(parent, parent.missing(nodes)))
        except CannotRun:
            return None

    def can_be_cut_out(self, parent: TestCase, nodes: Sequence[ir.Node]) -> bool:
        """Whether the back end supports the inputs and outputs that such a piece would have."""
        inner = {source for node in nodes for source in sources(node)}
        ends = [node for node in nodes if node not in inner]
        fed = (v for v in parent.missing(nodes) if parent.body.facts.of(v).elements is None)
        return all(self.can_end(parent, node) for node in ends) and all(
            self.probes.supports_io(parent.body.facts.of(value)) for value in fed
        )

    def can_end(self, parent: TestCase, node: ir.Node) -> bool:
        """Whether the node's results can be the outputs of a piece."""
        results = [value for value in node.outputs if is_used(value)]
        facts = parent.body.facts
        # A model that computes nothing from its inputs is more than some back ends can take.
        is_live = any(not facts.is_constant(value) for value in free_values([node]))
        return is_live and all(
            value.is_graph_output() or self.probes.supports_output(facts.of(value))
            for value in results
        )

    def _computed(self, parent: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        fingerprints, known = parent.fingerprints, self._values
        new = [value for value in dict.fromkeys(wanted) if fingerprints[value] not in known]
        known.update({fingerprints[v]: held for v, held in self.oracle.values(parent, new).items()})
        return {value: known[fingerprints[value]] for value in wanted}

    def _first_to_fail(
        self, parent: TestCase, failing: list[ir.Node], failure: Failure
    ) -> tuple[list[ir.Node], Failure]:
        """Bisect towards the start, since short models run faster and most faults show early."""
        while True:
            unproven = (n for n in failing if parent.fingerprints[n] not in self._passed_in_context)
            suspects = [node for node in unproven if self.can_end(parent, node)]
            ends = _named_in(failure, suspects) or suspects[: 1 + len(suspects) // 3]
            if len(parent.cone(ends)) == len(failing):
                ends = ends[:-1] if len(ends) > 1 else suspects[: suspects.index(ends[0])]
            if not ends:
                return failing, failure
            if found := self.failure_before(parent, ends):
                failing, failure = parent.cone(ends), found

    def _shortened(self, fault: Fault) -> Fault:
        """Keep the last node, and as few levels of its ancestors as still fail in the same way."""
        depths = {fault.node: 0}
        for node in reversed(fault.nodes):
            for source in sources(node):
                depths[source] = min(depths.setdefault(node, 0) + 1, depths.get(source, 1 << 30))
        low, high, tried = 0, max(depths.values()), {len(fault.nodes)}
        while low < high:
            depth = min(2 * low, (low + high) // 2)
            near = [node for node in fault.nodes if depths.get(node, 0) <= depth]
            near = self._with_needed_producers(fault, near)
            if len(near) == len(fault.nodes):
                high = depth
            elif len(near) not in tried and (smaller := self._if_it_fails_alike(fault, near)):
                fault, high = smaller, depth
            else:
                low = depth + 1
            tried.add(len(near))
        return fault

    def _with_needed_producers(self, fault: Fault, nodes: list[ir.Node]) -> list[ir.Node]:
        """Add the producers of values that the back end cannot take as inputs."""
        kept, facts = set(nodes), fault.parent.body.facts
        for node in reversed(fault.nodes):
            for value in fault.parent.missing([node]) if node in kept else ():
                fact = facts.of(value)
                if fact.elements is None and not self.probes.supports_io(fact):
                    kept.update(filter(None, [value.producer()]))
        return [node for node in fault.nodes if node in kept]

    def _least_accurate(self, fault: Fault) -> Fault | None:
        """Find the node that is most inaccurate on its own.

        A wrong value may show only later, or grow from an error that is within the tolerance.
        """
        firsts = {node.op_identifier(): node for node in reversed(fault.nodes)}
        errors = {}
        for outcome in self.alone(
            fault.parent, list(dict.fromkeys([*firsts.values(), *fault.nodes]))[:_MOST_ALONE]
        ):
            if not isinstance(outcome, Fault):
                errors[outcome[0]] = outcome[1].deviation
            elif outcome.failure.kind == fault.failure.kind:
                return outcome
        rounding = _FLOAT16_ROUNDING_ERROR if self.oracle.rounds_to_float16 else _ROUNDING_ERROR
        worst = max(errors, key=errors.__getitem__, default=None)
        if (
            worst is None
            or errors[worst] < rounding
            or not (piece := self.piece(fault.parent, [worst]))
        ):
            return None
        how = f"alone it is off by {errors[worst]:.2g}, and later {fault.failure.message}"
        return Fault(
            Failure("wrong value", how), piece, [worst], fault.parent, is_within_tolerance=True
        )

    def _pruned(self, fault: Fault) -> Fault:
        """Remove single nodes from either end of the piece while it still fails."""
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
                and self.can_be_cut_out(fault.parent, rest)
            ):
                fault = self._if_it_fails_alike(fault, rest) or fault
        return fault

    def _if_it_fails_alike(self, fault: Fault, nodes: list[ir.Node]) -> Fault | None:
        """The fault of a smaller piece.

        A failure of another kind is more likely caused by the cut.
        """
        fingerprints = frozenset(fault.parent.fingerprints[node] for node in nodes)
        piece = None if fingerprints in self._tried else self.piece(fault.parent, nodes)
        self._tried.add(fingerprints)
        if piece is None:
            return None
        piece, answer = self.test_piece(piece, fault.failure)
        if isinstance(answer, Failure) and answer.kind == fault.failure.kind:
            return Fault(answer, piece, nodes, fault.parent)
        return None


def _named_in(failure: Failure, suspects: list[ir.Node]) -> list[ir.Node]:
    """The suspect that the back end's message names, if any. That saves the bisection."""
    message = "" if failure.kind == "wrong value" else failure.message
    words = set(re.split(r"""[\s'"`,;()\[\]<>!@#]+""", message))
    words |= {word.strip(".:") for word in words}
    for node in suspects:
        names = (node.name, *(value.name for value in node.outputs))
        if any(name and len(name) > 3 and name != node.op_type and name in words for name in names):
            return [node]
    return []
