"""Runs a model and its rewritten form: each piece on the values that reach it, then the whole."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, NotKnown, Provider
from ..errors import VerificationError
from ..harness import executor, results
from ..harness.arrays import Values
from ..harness.inputs import feeds, piece_inputs
from ..harness.inputs.branches import branches_of
from ..harness.inputs.generator import Sample, SampleGenerator
from ..harness.random_values import Interval
from ..harness.snapshot import GraphSnapshot, randomness
from .piece_checker import Agrees, Differs, NotCompared, PieceChecker, PieceResult
from .pieces import History, Piece
from .tracing import NoiseRun, PieceTrace

_TELLING = 0.01  # of an output's largest magnitude: a wider gap could hide a real fault


class ModelComparison:
    """Raises `VerificationError` at a difference. The public fields say what was compared."""

    def __init__(
        self,
        original: ir.Model,
        result: ir.Model,
        history: History,
        provider: Provider,
        given: Values | None,
        tolerance: float | None,
    ) -> None:
        self.original, self.result, self._history = original, result, history
        self.provider, self._given, self.tolerance = provider, given, tolerance
        self.checker = PieceChecker(history, provider)
        self.branches = branches_of(original, history.original)
        self.origin = "generated inputs" if given is None else "the given inputs"
        self.outcomes: dict[Piece, PieceResult] = {}
        self.ran: set[GraphSnapshot] = set()
        self.deviation = 0.0
        self.notes: dict[str, None] = {}
        self.obstacle = ""  # why the whole model is not compared
        self.unstable = False  # rounding moves the outputs too far for them to tell anything
        self.loads = True  # the result
        self._names = [str(value.name) for value in original.graph.outputs]
        self._cases: list[Sample] = []
        self._unloadable: CannotRun | None = None  # what the runtime said of the original

    def compare_pieces(self, guesses: set[str]) -> None:
        try:
            original = self._load(self.original)
        except CannotRun as error:
            original, self.obstacle = None, f"the original cannot be loaded ({error})"
            self._unloadable = error.with_traceback(None)
        self._trace(original)
        if operator := randomness(self._history.original, self._history.constants):
            self.obstacle = self.obstacle or f"the original is random ({operator})"
        for piece in self._history.pieces:
            if piece not in self.outcomes:
                # A step that guesses at sizes is meant to differ at others than the original's.
                guessed = not piece.rule and piece.name in guesses
                outcome = NotCompared("it guesses") if guessed else self.checker.on_generated(piece)
                if isinstance(outcome, Differs):
                    raise _fault(piece, outcome, "inputs generated for it alone")
                self.outcomes[piece] = outcome

    def _trace(self, original: executor.Loaded | None) -> None:
        """Generated inputs that break an assumption prove nothing, so other ranges are tried."""
        first: VerificationError | None = None
        rules = {piece.rule: None for piece in self._history.pieces if piece.rule}
        maker = self._maker(original)
        for floats in piece_inputs.intervals(rules):
            self._cases = self._usual_cases(original, maker, floats)
            wrong = self._follow(maker, floats)
            if wrong is None and first is None:
                return
            if wrong is None and self._cases:
                note = f"inputs were kept in [{floats[0]:g}, {floats[1]:g}] for `assumes`"
                self.notes[note] = None
                return
            if wrong is not None:
                error = _fault(*wrong, self.origin)
                if self._given is not None or not wrong[1].outside_assumption:
                    raise error
                first = first or error
        assert first is not None
        raise first

    def _follow(
        self, maker: SampleGenerator | None, floats: Interval
    ) -> tuple[Piece, Differs] | None:
        """Compare the pieces on each case, and add aimed cases. Gives the first that differs."""
        trace = PieceTrace(self._history, self.checker)
        needed = bool(self._history.pieces or self.branches)

        def wrong() -> tuple[Piece, Differs] | None:
            outcomes = ((piece, trace.outcomes.get(piece)) for piece in self._history.pieces)
            return next(((p, o) for p, o in outcomes if isinstance(o, Differs)), None)

        for case in self._cases if needed else ():
            trace.follow(self._by_value(case.feed))
        if maker and self._cases and not wrong():
            for case in maker.aimed(list(self._cases), floats, self.branches, trace.ran):
                if not needed or trace.follow_if_fair(self._by_value(case.feed)):
                    self._cases.append(case)
                if wrong():
                    break
        self.outcomes, self.ran = trace.outcomes, trace.ran
        return wrong()

    def _maker(self, original: executor.Loaded | None) -> SampleGenerator | None:
        if self._given is not None:
            return None
        inputs = feeds.shared_inputs(self.original.graph, self.result.graph)
        if inputs is None:
            self.obstacle = "the original and the result take inputs of different sizes"
            return None
        return SampleGenerator(self.original, inputs, original)

    def _usual_cases(
        self, original: executor.Loaded | None, maker: SampleGenerator | None, floats: Interval
    ) -> list[Sample]:
        if self._given is not None:
            try:
                return [Sample(self._given, original.run(self._given) if original else [])]
            except CannotRun as error:
                message = f"cannot verify: the original does not run on the given inputs: {error}"
                raise VerificationError(message) from error
        try:
            cases, obstacle = maker.usual(floats) if maker else [], ""
        except CannotRun as error:
            cases, obstacle = [], f"the original does not run on generated inputs ({error})"
        self.obstacle = obstacle if original and maker else self.obstacle
        return cases

    def compare_outputs(self) -> None:
        names = [str(value.name) for value in self.result.graph.outputs]
        if names != self._names:
            raise VerificationError(f"the result's outputs are {names}, not {self._names}")
        try:
            result = self._load(self.result)
        except CannotRun as error:
            self._excuse(error)
            return
        try:
            for case in () if self._unloadable else self._cases:
                actual = result.run(case.feed, case.memory)
                if not self.obstacle:
                    self._judge(case, actual)
        except CannotRun as error:
            raise self._blame(f"the original runs and the result does not: {error}") from error
        if not self.obstacle and self.provider.name != "cpu":
            self._compare_on_provider()

    def _excuse(self, error: CannotRun) -> None:
        """A result must load, unless it is for another runtime, or fails as the original does.

        An operator that the runtime does not know was there before, or a piece answers for it.
        """
        before = self._unloadable
        if isinstance(error, NotKnown):
            excused = bool(error.operator) or str(error) == str(before)
        else:
            excused = type(error) is type(before)
        if not excused and self._cases and not before:
            raise self._blame(f"the original runs and the result does not load: {error}")
        if not excused:
            raise VerificationError(f"cannot verify: the result cannot be loaded: {error}")
        self.obstacle = self.obstacle or f"the result cannot be loaded ({error})"
        self.loads = False

    def _load(self, model: ir.Model) -> executor.Loaded:
        """On the CPU, which judges the rules, unless only the provider has the kernels."""
        try:
            return executor.Loaded(model, Provider.open("cpu"))
        except CannotRun:
            if self.provider.name == "cpu":
                raise
            return executor.Loaded(model, self.provider)

    def _judge(self, case: Sample, actual: list[Any]) -> None:
        self.deviation = max(self.deviation, results.deviation(case.expected, actual))
        if how := self._difference(case, actual):
            by = "" if self.tolerance is None else f" by more than {self.tolerance:g}"
            raise self._blame(f"the result differs from the original{by} on {self.origin}: {how}")

    def _difference(self, case: Sample, actual: list[Any]) -> str | None:
        if self.tolerance is not None:
            return executor.beyond(self.tolerance, self._names, case.expected, actual)
        if (how := executor.difference(self._names, case.expected, actual)) is None:
            return None
        noisy = []
        for draw in range(results.DRAWS if self._history.pieces else 0):
            with suppress(CannotRun):
                noise_run = NoiseRun(self._history, self.checker, draw)
                noisy.append(noise_run.start(self._by_value(case.feed)))
            if (how := executor.difference(self._names, case.expected, actual, noisy)) is None:
                break  # further draws could only allow more
        if how is None and not any(self.checker.within.values()):
            self.notes["the original moves as far when its own values are rounded"] = None
        if how is None and executor.beyond(_TELLING, self._names, case.expected, actual):
            self.unstable = True
        return how

    def _compare_on_provider(self) -> None:
        name = self.provider.name
        try:
            result = executor.Loaded(self.result, self.provider)
            self.checker.fallback.elsewhere = {name: name for name in result.elsewhere}
            for case in self._cases:
                actual = result.run(case.feed, case.memory)
                if self._difference(case, actual) is None:
                    self.deviation = max(self.deviation, results.deviation(case.expected, actual))
                    continue
                self.checker.provider_differs = True
                if how := self._difference(case, results.with_nan_of(case.expected, actual)):
                    own = executor.Loaded(self.original, self.provider).run(case.feed, case.memory)
                    if self._difference(Sample(case.feed, own), actual):
                        raise self._blame(
                            f"on {name}, though not on the CPU, the result differs: {how}"
                        )
        except CannotRun as error:
            raise VerificationError(
                f"cannot verify: {name} does not run the model: {error}"
            ) from error

    def _blame(self, problem: str) -> VerificationError:
        """No piece differed on the values that it was given, so look further."""
        if self.tolerance is not None:
            return VerificationError(problem)
        doubts: dict[Piece, float] = {}
        for piece, outcome in self.outcomes.items():
            again = self.checker.on_generated(piece) if piece.rule else outcome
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

    def _by_value(self, feed: Values) -> dict[ir.Value, Any]:
        pairs = zip(self._history.original.inputs, self.original.graph.inputs, strict=True)
        return {value: feed[copy.name] for value, copy in pairs if copy.name in feed}


def _fault(piece: Piece, outcome: Differs, origin: str) -> VerificationError:
    message = f"{piece} changes the result on {origin}: {outcome.how}"
    if piece.rule and piece.rule.caveat:
        message += f". The rule says: {piece.rule.caveat}"
    if outcome.outside_assumption:
        message += ". The values that reach it may not meet that; --inputs verifies on real ones"
    return VerificationError(message)
