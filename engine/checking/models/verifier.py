"""`--verify`: each piece on the values that reach it, then the whole model from end to end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import onnx_ir as ir

from ...backends.runtime import CannotRun, NotKnown, Provider
from ...errors import VerificationError
from ...graph.body import Body
from ...graph.order import sort_if_needed
from ...graph.traversal import all_nodes
from ...report import Report, Verification
from ...rewriting.observer import Observer, Site
from ..arrays import Array, Values
from ..draws import Interval
from ..frozen import randomness
from . import feeds, results, samples, whole
from .bench import Agrees, Bench, Differs, Finding, NotCompared
from .pieces import History, Piece
from .tracing import Follow, Shake


class Verifier(Observer):
    """Make one before a model is changed, let it observe the run, and then call `finish`."""

    def __init__(
        self,
        model: ir.Model,
        provider: str = "cpu",
        inputs: str | Mapping[str, Array] | None = None,
    ) -> None:
        self._provider = Provider.open(provider)
        self._given = None if inputs is None else feeds.read_feed(inputs, model.graph)
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            sort_if_needed(graph, all_nodes(graph))
        self._original = model.clone()
        self._history = History(model)

    def rewriting(self, site: Site) -> None:
        self._history.add_site(site)

    def changing(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        self._history.add_step(step, body, old, new)

    def respelling(self, step: str, body: Body, node: ir.Node) -> AbstractContextManager[None]:
        return self._history.add_respelling(step, body, node)

    def finish(self, model: ir.Model, report: Report) -> Verification:
        """Raises `VerificationError` if the result differs, or if a rule could not be compared."""
        fired = report.fired  # a trial on a copy of a function may have been taken back
        self._history.pieces = [p for p in self._history.pieces if not p.rule or p.name in fired]
        comparison = _Comparison(self._original, model, self._history, self._provider, self._given)
        comparison.compare_pieces(guesses=set(report.assumptions))
        comparison.compare_outputs()
        if report.firings:
            comparison.require_evidence()
        summary = comparison.summary()
        return Verification(
            not comparison.obstacle, self._provider.name, self._provider.device, summary
        )


class _Comparison:
    def __init__(
        self,
        original: ir.Model,
        result: ir.Model,
        history: History,
        provider: Provider,
        given: Values | None,
    ) -> None:
        self._original, self._result, self._history = original, result, history
        self._provider, self._given = provider, given
        self._bench = Bench(history, provider)
        self._names = [str(value.name) for value in original.graph.outputs]
        self._origin = "generated inputs" if given is None else "the given inputs"
        self._cases: list[whole.Baseline] = []
        self._outcomes: dict[Piece, Finding] = {}
        self._deviation = 0.0
        self._notes: dict[str, None] = {}
        self.obstacle = ""  # why the whole model is not compared

    def compare_pieces(self, guesses: set[str]) -> None:
        try:
            original = self._load(self._original)
        except CannotRun as error:
            original, self.obstacle = None, f"the original cannot be loaded ({error})"
        self._trace(original)
        if operator := randomness(self._history.original, self._history.constants):
            self.obstacle = self.obstacle or f"the original is random ({operator})"
        for piece in self._history.pieces:
            if piece not in self._outcomes:
                # A step that guesses at sizes is meant to differ at others than the original's.
                guessed = not piece.rule and piece.name in guesses
                outcome = NotCompared("it guesses") if guessed else self._bench.on_generated(piece)
                if isinstance(outcome, Differs):
                    raise _fault(piece, outcome, "inputs generated for it alone")
                self._outcomes[piece] = outcome

    def _trace(self, original: whole.Loaded | None) -> None:
        """Generated inputs that break an assumption prove nothing, so other ranges are tried."""
        first: VerificationError | None = None
        rules = {piece.rule: None for piece in self._history.pieces if piece.rule}
        for floats in samples.intervals(rules):
            trace = Follow(self._history, self._bench)
            found = self._feeds(original, floats)
            for feed in found:
                trace.follow(self._by_value(feed))
            self._outcomes = trace.outcomes
            outcomes = ((piece, trace.outcomes.get(piece)) for piece in self._history.pieces)
            wrong = next(((p, o) for p, o in outcomes if isinstance(o, Differs)), None)
            if wrong is None and first is None:
                return
            if wrong is None and found:
                self._notes[f"inputs were kept in [{floats[0]:g}, {floats[1]:g}] for `assumes`"] = (
                    None
                )
                return
            if wrong is not None:
                error = _fault(*wrong, self._origin)
                if self._given is not None or not wrong[1].outside_assumption:
                    raise error
                first = first or error
        assert first is not None
        raise first

    def _feeds(self, original: whole.Loaded | None, floats: Interval) -> list[Values]:
        """Finds the cases too. An original that does not load may yet run in part."""
        self._cases = []
        if self._given is not None:
            try:
                if original:
                    self._cases = [whole.Baseline(self._given, original.run(self._given, False))]
            except CannotRun as error:
                message = f"cannot verify: the original does not run on the given inputs: {error}"
                raise VerificationError(message) from error
            return [self._given]
        inputs = feeds.shared_inputs(self._original.graph, self._result.graph)
        if inputs is None:
            self.obstacle = "the original and the result take inputs of different sizes"
            return []
        if original is None:
            sized = filter(None, (feeds.shapes_for(inputs, sizes) for sizes in feeds.SIZES[:2]))
            return [next(feeds.generate(inputs, s, floats, seed)) for seed, s in enumerate(sized)]
        try:
            self._cases, self.obstacle = whole.generated_cases(original, inputs, floats), ""
        except CannotRun as error:
            self.obstacle = f"the original does not run on generated inputs ({error})"
        return [case.feed for case in self._cases]

    def compare_outputs(self) -> None:
        names = [str(value.name) for value in self._result.graph.outputs]
        if names != self._names:
            raise VerificationError(f"the result's outputs are {names}, not {self._names}")
        if self.obstacle:
            return
        try:
            result = self._load(self._result)
            for case in self._cases:
                self._judge(case, result.run(case.feed, self._given is None))
        except NotKnown as error:
            self.obstacle = f"the result cannot be loaded ({error})"
        except CannotRun as error:
            raise self._blame(f"the original runs and the result does not: {error}") from error
        if not self.obstacle and self._provider.name != "cpu":
            self._compare_on_provider()

    def _load(self, model: ir.Model) -> whole.Loaded:
        """On the CPU, which judges the rules, unless only the provider has the kernels."""
        try:
            return whole.Loaded(model, Provider.open("cpu"))
        except CannotRun:
            if self._provider.name == "cpu":
                raise
            return whole.Loaded(model, self._provider)

    def _judge(self, case: whole.Baseline, actual: list[Any]) -> None:
        self._deviation = max(self._deviation, results.deviation(case.expected, actual))
        if how := self._difference(case, actual):
            raise self._blame(f"the result differs from the original on {self._origin}: {how}")

    def _difference(self, case: whole.Baseline, actual: list[Any]) -> str | None:
        if whole.difference(self._names, case.expected, actual) is None:
            return None
        shaken = []
        for draw in range(results.DRAWS if self._history.pieces else 0):
            with suppress(CannotRun):
                shake = Shake(self._history, self._bench, draw)
                shaken.append(shake.start(self._by_value(case.feed)))
        how = whole.difference(self._names, case.expected, actual, shaken)
        if how is None and not any(self._bench.within.values()):
            self._notes["the original moves as far when its own values are rounded"] = None
        return how

    def _compare_on_provider(self) -> None:
        name, generated = self._provider.name, self._given is None
        try:
            result = whole.Loaded(self._result, self._provider)
            self._bench.rerun.elsewhere = {name: name for name in result.elsewhere}
            for case in self._cases:
                actual = result.run(case.feed, generated)
                if self._difference(case, actual) is None:
                    self._deviation = max(self._deviation, results.deviation(case.expected, actual))
                    continue
                self._bench.provider_differs = True
                if how := self._difference(case, results.with_nan_of(case.expected, actual)):
                    own = whole.Loaded(self._original, self._provider).run(case.feed, generated)
                    if self._difference(whole.Baseline(case.feed, own), actual):
                        raise self._blame(
                            f"on {name}, though not on the CPU, the result differs: {how}"
                        )
        except CannotRun as error:
            raise VerificationError(
                f"cannot verify: {name} does not run the model: {error}"
            ) from error

    def _blame(self, problem: str) -> VerificationError:
        """No piece differed on the values that it was given, so look further."""
        doubts: dict[Piece, float] = {}
        for piece, outcome in self._outcomes.items():
            again = self._bench.on_generated(piece) if piece.rule else outcome
            if isinstance(again, Differs):
                return VerificationError(
                    f"{problem}. The first that differs is {piece}: {again.how}"
                )
            if isinstance(again, NotCompared) and again.lacks_kernel:
                return VerificationError(
                    f"{problem}. The likeliest cause is {piece}: {again.reason}"
                )
            doubts[piece] = outcome.deviation if isinstance(outcome, Agrees) else math.inf
        if any(doubts.values()):
            suspect = max(self._history.pieces, key=doubts.__getitem__)
            why = "could not be compared" if math.isinf(doubts[suspect]) else "deviates most"
            return VerificationError(f"{problem}. The likeliest cause is {suspect}, which {why}")
        return VerificationError(f"{problem}. No rewritten piece differs on its own")

    def require_evidence(self) -> None:
        """Without the whole model, each rule that fired must have been compared somewhere."""
        compared = {p.name for p, outcome in self._outcomes.items() if isinstance(outcome, Agrees)}
        for piece in self._history.pieces if self.obstacle else ():
            outcome = self._outcomes[piece]
            unproven = piece.name not in compared if piece.rule else not compared
            if unproven and isinstance(outcome, NotCompared):
                message = f"{self.obstacle}, and {piece} cannot be compared alone: {outcome.reason}"
                raise VerificationError(f"cannot verify: {message}")
        if self.obstacle and not compared:
            raise VerificationError(
                f"cannot verify: {self.obstacle}, and it has no rewritten piece"
            )

    def summary(self) -> str:
        total = len(self._outcomes)
        count = sum(isinstance(outcome, Agrees) for outcome in self._outcomes.values())
        pieces = f"{count} of {total} rewritten pieces"
        where = f"on {self._provider.name} ({self._provider.device})"
        if self.obstacle and not total:
            parts = [f"nothing, as no rule fired and {self.obstacle}"]
        elif self.obstacle:
            parts = [f"only {pieces}, each on its own, {where}, since {self.obstacle}"]
        else:
            parts = [f"the whole model and {pieces}, with {self._origin}, {where}"]
            parts.append(f"the outputs deviate by at most {self._deviation:.1e}")
        if approximate := sorted(
            {piece.name for piece, bound in self._bench.within.items() if bound}
        ):
            parts.append(f"allowing for the approximation in {', '.join(approximate)}")
        if elsewhere := sorted(set(self._bench.rerun.elsewhere.values())):
            parts.append(f"{', '.join(elsewhere)} ran on the CPU")
        if self._bench.provider_differs:
            parts.append(f"{self._provider.name} differs from the CPU in places, by its own doing")
        return "; ".join([*parts, *self._notes])

    def _by_value(self, feed: Values) -> dict[ir.Value, Any]:
        pairs = zip(self._history.original.inputs, self._original.graph.inputs, strict=True)
        return {value: feed[copy.name] for value, copy in pairs if copy.name in feed}


def _fault(piece: Piece, outcome: Differs, origin: str) -> VerificationError:
    message = f"{piece} changes the result on {origin}: {outcome.how}"
    if piece.rule and piece.rule.caveat:
        message += f". The rule says: {piece.rule.caveat}"
    if outcome.outside_assumption:
        message += ". The values that reach it may not meet that; --inputs verifies on real ones"
    return VerificationError(message)
