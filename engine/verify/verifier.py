"""`--verify`: each piece on the values that reach it, then the whole model from end to end."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import onnx_ir as ir

from ..backends import runtime
from ..graph.backup import copy_of
from ..graph.body import Body
from ..harness.executor import Executor
from ..harness.inputs.feeds import Given, read_feed
from ..harness.reference import Reference
from ..report import Report
from ..rewriting.observer import Observer, Site
from .comparison import ModelComparison
from .evidence import Verified, evidence_of
from .pieces import History


class Verifier(Observer):
    """Make one before a model is changed, let it observe the run, and then call `finish`.

    With a `tolerance`, the outputs alone are judged. `reference` is one of this same model, if
    other stages need one too.
    """

    def __init__(
        self,
        model: ir.Model,
        provider: str = "cpu",
        inputs: Given | None = None,
        tolerance: float | None = None,
        reference: Reference | None = None,
    ) -> None:
        self._provider, self._tolerance = runtime.Provider.open(provider), tolerance
        self._given = None if inputs is None else read_feed(inputs, model.graph)
        self._reference = reference
        self._original = reference.model if reference else copy_of(model)
        self._history = History(model)

    def rewriting(self, site: Site) -> None:
        if self._tolerance is None:
            self._history.add_site(site)

    def changing(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        if self._tolerance is None:
            self._history.add_step(step, body, old, new)

    def respelling(self, step: str, body: Body, node: ir.Node) -> AbstractContextManager[None]:
        if self._tolerance is not None:
            return nullcontext()
        return self._history.add_respelling(step, body, node)

    def finish(
        self, model: ir.Model, report: Report, widened: ir.DataType | None = None
    ) -> Verified:
        """Raises `VerificationError` if the result differs, does not load or was not compared.

        If the original computes in a `widened` type, its outputs have that type's rounding.
        """
        fired = report.fired  # a trial on a copy of a function may have been taken back
        self._history.pieces = [p for p in self._history.pieces if not p.rule or p.name in fired]
        # The CPU judges the rules, unless only the provider has the kernels.
        reference = self._reference or Reference(
            Executor(self._original, "cpu", self._provider.name), self._given, also_for=model.graph
        )
        comparison = ModelComparison(
            reference, model, self._history, self._provider, self._tolerance, widened
        )
        try:
            comparison.compare_pieces(guesses=set(report.assumptions))
            comparison.compare_outputs()
        finally:
            reference.executor.unload()
        return evidence_of(comparison, report)
