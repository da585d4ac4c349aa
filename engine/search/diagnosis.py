"""Every piece of a model that a back end fails on, found without changing anything."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ..errors import GoalError
from ..graph.traversal import is_used
from .cases import Specimen, sources
from .oracle import Bench, Failure
from .probes import Basics
from .reducer import Fault, Locator
from .samples import Sample


class Diagnosis:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._basics = bench, Basics(bench)
        self._locator = Locator(bench, self._basics)
        #: How many nodes behind a fault could not be run without it.
        self.untried = 0

    def faults(self, model: ir.Model, samples: list[Sample]) -> Iterator[Fault]:
        """On the first of the samples on which there is any."""
        basic = self._basics.failure_for(model)
        for sample in samples:
            home = Specimen(model, sample.feed)
            if failure := self._bench.judge(home, sample.expected, patience=2):
                if basic:
                    raise GoalError(
                        f"it fails even on one Relu, Neg or Add of this model's opset ({basic})"
                    )
                yield from self._faults(home, failure)
                return

    def _faults(self, home: Specimen, failure: Failure | None) -> Iterator[Fault]:
        """After each one, the rest is run on the values that onnxruntime gives for it."""
        while failure and home.nodes:
            found = [self._locator.locate(home, home.nodes, failure)]
            if len(found[0].nodes) == 1:
                found += self._likes(found[0])
            for fault in found:
                inside = self._locator.inside(fault)
                inner = (one for body, how in inside for one in self._faults(body, how))
                yield next(inner, fault)
                yield from inner
            rest = self._without(home, {fault.node for fault in found})
            if rest is None:
                return
            home, failure = rest, self._bench.judge(rest)

    def _likes(self, fault: Fault) -> list[Fault]:
        home, operator = fault.home, fault.node.op_identifier()
        others = [n for n in home.nodes if n.op_identifier() == operator and n is not fault.node]
        open_ = [node for node in others if home.fingerprints[node] not in self._locator.cleared]
        return [found for found in self._locator.alone(home, open_) if isinstance(found, Fault)]

    def _without(self, home: Specimen, failing: set[ir.Node]) -> Specimen | None:
        """Nodes next to a fault go too, if what joins them cannot be an input or an output."""
        gone, facts = set(failing), home.body.facts
        for node in home.nodes:
            lost = (v for v in home.missing([node]) if v.producer() in gone)
            if any(
                facts.of(v).elements is None and not self._basics.carries(facts.of(v)) for v in lost
            ):
                self.untried += node not in gone
                gone.add(node)
        kept: list[ir.Node] = []
        needed: set[ir.Node] = set()
        for node in reversed([node for node in home.nodes if node not in gone]):
            if node in needed or (
                any(map(is_used, node.outputs)) and self._locator.can_end(home, node)
            ):
                kept.append(node)
                needed.update(sources(node))
        piece = self._locator.piece(home, kept[::-1]) if kept else None
        self.untried += len(kept) if piece is None else 0
        return piece
