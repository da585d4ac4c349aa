"""Finds every piece of a model that a back end fails on, without changing the model."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ..errors import GoalError
from ..graph.traversal import all_nodes, is_used
from .cases import TestCase, sources
from .oracle import EXCUSED, Failure, Passed
from .reducer import Fault, Reducer
from .samples import Expectation


class Diagnosis:
    def __init__(self, reducer: Reducer) -> None:
        self._oracle, self._probes, self._reducer = reducer.oracle, reducer.probes, reducer
        #: The back end's answer for the whole model, if no node of it is at fault.
        self.answer: Passed | Failure | None = None
        #: How many nodes behind a fault could not be run without it.
        self.untried = 0

    def faults(self, model: ir.Model, samples: list[Expectation]) -> Iterator[Fault]:
        """Yield the faults on the first sample that has any."""
        basic = self._probes.failure_for(model)
        for sample in samples:
            parent = TestCase(model, sample.feed)
            self.answer = failure = self._oracle.test_whole(parent, sample.expected)
            if isinstance(failure, Failure) and failure.kind in EXCUSED:
                return
            if isinstance(failure, Failure):
                if basic:
                    raise GoalError(
                        f"it fails even on one Relu, Neg or Add of this model's opset ({basic})"
                    )
                self.answer = None
                yield from self._faults(parent, failure)
                return

    def faults_beside(self, known: Fault, whole: TestCase) -> Iterator[Fault]:
        """Yield the faults that remain without the nodes of a known fault's operator."""
        operator = known.node.op_identifier()
        holders = {
            node
            for node in whole.nodes
            if any(inner.op_identifier() == operator for inner in all_nodes([node]))
        }
        if rest := self._without(whole, holders):
            rest, answer = self._reducer.test_piece(rest)
            yield from self._faults(rest, answer if isinstance(answer, Failure) else None)

    def _faults(self, parent: TestCase, failure: Failure | None) -> Iterator[Fault]:
        """After each fault, run the rest on the values that onnxruntime gives there."""
        while failure and parent.nodes:
            found = [self._reducer.locate(parent, parent.nodes, failure)]
            if len(found[0].nodes) == 1:
                found += self._similar(found[0])
            for fault in found:
                inside = self._reducer.inside(fault)
                inner = (one for body, how in inside for one in self._faults(body, how))
                yield next(inner, fault)
                yield from inner
            rest = self._without(parent, {fault.node for fault in found})
            if rest is None:
                return
            parent, answer = self._reducer.test_piece(rest)
            failure = answer if isinstance(answer, Failure) else None

    def _similar(self, fault: Fault) -> list[Fault]:
        parent, operator = fault.parent, fault.node.op_identifier()
        others = [n for n in parent.nodes if n.op_identifier() == operator and n is not fault.node]
        untested = [
            node for node in others if parent.fingerprints[node] not in self._reducer.passed
        ]
        return [
            found for found in self._reducer.alone(parent, untested) if isinstance(found, Fault)
        ]

    def _without(self, parent: TestCase, failing: set[ir.Node]) -> TestCase | None:
        """The model without the failing nodes.

        A neighbour goes too if the value between them cannot be an input or an output.
        """
        gone, facts = set(failing), parent.body.facts
        for node in parent.nodes:
            lost = (v for v in parent.missing([node]) if v.producer() in gone)
            if any(
                facts.of(v).elements is None and not self._probes.supports_io(facts.of(v))
                for v in lost
            ):
                self.untried += node not in gone
                gone.add(node)
        kept: list[ir.Node] = []
        needed: set[ir.Node] = set()
        for node in reversed([node for node in parent.nodes if node not in gone]):
            if node in needed or (
                any(map(is_used, node.outputs)) and self._reducer.can_end(parent, node)
            ):
                kept.append(node)
                needed.update(sources(node))
        piece = self._reducer.piece(parent, kept[::-1]) if kept else None
        self.untried += len(kept) if piece is None else 0
        return piece
