"""`--verify`: each piece on the values that reach it, then the whole model from end to end."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import onnx_ir as ir

from ..backends import runtime
from ..graph.backup import copy_of
from ..graph.body import Body
from ..harness.arrays import Array
from ..harness.inputs import feeds
from ..report import Report, Verification
from ..rewriting.observer import Observer, Site
from .comparison import ModelComparison
from .pieces import History
from .verdict import verdict_on


class Verifier(Observer):
    """Make one before a model is changed, let it observe the run, and then call `finish`.

    With a `tolerance`, the outputs alone are judged.
    """

    def __init__(
        self,
        model: ir.Model,
        provider: str = "cpu",
        inputs: str | Mapping[str, Array] | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._provider, self._tolerance = runtime.Provider.open(provider), tolerance
        self._given = None if inputs is None else feeds.read_feed(inputs, model.graph)
        self._original = copy_of(model)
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

    def finish(self, model: ir.Model, report: Report) -> Verification:
        """Raises `VerificationError` if the result differs, does not load or was not compared."""
        fired = report.fired  # a trial on a copy of a function may have been taken back
        self._history.pieces = [p for p in self._history.pieces if not p.rule or p.name in fired]
        comparison = ModelComparison(
            self._original, model, self._history, self._provider, self._given, self._tolerance
        )
        try:
            comparison.compare_pieces(guesses=set(report.assumptions))
            comparison.compare_outputs()
        finally:
            runtime.release()
        return verdict_on(comparison, report)
