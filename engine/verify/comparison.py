"""Runs a model and its rewritten form: each piece on the values that reach it, then the whole."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, NotKnown, Provider
from ..errors import VerificationError
from ..harness.arrays import Values, all_same
from ..harness.difference import rounding_of
from ..harness.executor import Executor
from ..harness.inputs.branches import branches_of
from ..harness.inputs.generator import Sample
from ..harness.random_values import Interval
from ..harness.reference import Reference, no_values, uninformative_outputs
from ..harness.snapshot import GraphSnapshot
from ..harness.tolerance import ROUNDING
from . import noise, piece_inputs
from .piece_checker import Agrees, Differs, NotCompared, PieceChecker, PieceResult
from .pieces import History, Piece
from .tracing import NoiseRun, PieceTrace

_UNSTABLE = 0.01  # of an output's largest magnitude: a wider gap could hide a real fault


class ModelComparison:
    """Raises `VerificationError` at a difference. The public fields say what was compared."""

    def __init__(
        self,
        reference: Reference,
        result: ir.Model,
        history: History,
        provider: Provider,
        tolerance: float | None,
        widened: ir.DataType | None = None,
    ) -> None:
        #: Of their scales, by which the outputs may differ; None for the rounding of their types.
        self._share = rounding_of(widened.numpy()) if widened and tolerance is None else tolerance
        self._reference, self._history = reference, history
        self.original, self.result = reference.model, result
        self.provider, self.tolerance, self.origin = provider, tolerance, reference.origin
        self.checker = PieceChecker(history, provider)
        self.branches = branches_of(self.original, history.original)
        self.results: dict[Piece, PieceResult] = {}
        self.ran: set[GraphSnapshot] = set()
        self.deviation = 0.0
        #: Where generated floats were kept, if the usual ones break a rule's `assumes`.
        self.floats: Interval | None = None
        self.obstacle = ""  # why the whole model is not compared
        self.needed_noise = False  # the outputs agree only as far as noise moves the original's
        self.unstable = False  # rounding moves the outputs too far for them to tell anything
        self.blank_outputs = ""  # why some outputs say nothing
        self.loads = True  # the result
        self._names = [str(value.name) for value in self.original.graph.outputs]
        self._samples: list[Sample] = []
        self._scaled: dict[Sample, list[Any]] = {}

    def compare_pieces(self, guesses: set[str]) -> None:
        if error := self._reference.load_error:
            self.obstacle = f"the original cannot be loaded ({error})"
        self._trace()
        self._reference.executor.unload()
        for piece in self._history.pieces:
            if piece not in self.results:
                # A step that guesses at sizes is meant to differ at others than the original's.
                guessed = not piece.rule and piece.name in guesses
                found = NotCompared("it guesses") if guessed else self.checker.on_generated(piece)
                if isinstance(found, Differs):
                    raise _fault(piece, found, "inputs generated for it alone")
                self.results[piece] = found

    def _trace(self) -> None:
        """Compare the pieces on whole-model samples.

        Generated inputs that break a rule's assumption prove nothing, so other intervals are tried.
        """
        first: VerificationError | None = None
        rules = {piece.rule: None for piece in self._history.pieces if piece.rule}
        for floats in piece_inputs.intervals(rules):
            self._samples = self._usual_samples(floats)
            wrong = self._follow(floats)
            if wrong is None and first is None:
                return
            if wrong is None and self._samples:
                self.floats = floats
                return
            if wrong is not None:
                error = _fault(*wrong, self.origin)
                if self._reference.given is not None or not wrong[1].outside_assumption:
                    raise error
                first = first or error
        assert first is not None
        raise first

    def _follow(self, floats: Interval) -> tuple[Piece, Differs] | None:
        """Run each sample, add directed ones, and return the first piece that differs."""
        trace = PieceTrace(self._history, self.checker)
        needed = bool(self._history.pieces or self.branches)

        def wrong() -> tuple[Piece, Differs] | None:
            results = ((piece, trace.results.get(piece)) for piece in self._history.pieces)
            return next(((p, o) for p, o in results if isinstance(o, Differs)), None)

        for sample in self._samples if needed else ():
            trace.follow(self._by_value(sample.feed))
        if self._reference.given is None and self._samples and not wrong():
            for sample in self._reference.directed(self.branches, trace.ran, floats):
                if not needed or trace.follow_if_fair(self._by_value(sample.feed)):
                    self._samples.append(sample)
                if wrong():
                    break
        self.results, self.ran = trace.results, trace.ran
        return wrong()

    def _usual_samples(self, floats: Interval) -> list[Sample]:
        reference = self._reference
        if reference.given is None and reference.inputs is None:
            self.obstacle = "the original and the result take inputs of different sizes"
            return []
        try:
            samples, obstacle = reference.samples(floats), ""
        except CannotRun as error:
            if reference.given is not None:
                message = f"cannot verify: the original does not run on the given inputs: {error}"
                raise VerificationError(message) from error
            samples, obstacle = [], f"the original does not run on generated inputs ({error})"
        if not reference.load_error:
            self.obstacle = obstacle
        return samples

    def compare_outputs(self) -> None:
        names = [str(value.name) for value in self.result.graph.outputs]
        if names != self._names:
            raise VerificationError(f"the result's outputs are {names}, not {self._names}")
        try:
            result = Executor(self.result, "cpu", self.provider.name).load()
        except CannotRun as error:
            self._excuse(error)
            return
        self._note_blank_outputs()
        try:
            for sample in () if self._reference.load_error else self._samples:
                actual = result.run(sample.feed, sample.memory)
                if not self.obstacle:
                    self._judge(sample, actual)
        except CannotRun as error:
            raise self._blame(f"the original runs and the result does not: {error}") from error
        if not self.obstacle and self.provider.name != "cpu":
            self._compare_on_provider()

    def _note_blank_outputs(self) -> None:
        runs = [] if self.obstacle else [sample.expected for sample in self._samples]
        if runs and (blank := uninformative_outputs(self.original.graph, runs)):
            self.blank_outputs = no_values(blank, self.origin)
            if len(blank) == len(self._names):
                raise VerificationError(f"cannot verify: {self.blank_outputs}")

    def _excuse(self, error: CannotRun) -> None:
        """Raise unless there is a good reason why the result does not load.

        It may be meant for another runtime, or fail as the original does.
        """
        before = self._reference.load_error
        if isinstance(error, NotKnown):
            excused = bool(error.operator) or str(error) == str(before)
        else:
            excused = type(error) is type(before)
        if not excused and self._samples and not before:
            raise self._blame(f"the original runs and the result does not load: {error}")
        if not excused:
            raise VerificationError(f"cannot verify: the result cannot be loaded: {error}")
        self.obstacle = self.obstacle or f"the result cannot be loaded ({error})"
        self.loads = False

    def _judge(self, sample: Sample, actual: list[Any]) -> None:
        if all_same(sample.expected, actual):
            return  # they are equal, so no scales need be found
        self.deviation = max(self.deviation, self._deviation(sample, actual))
        if how := self._difference(sample, actual):
            by = "" if self.tolerance is None else f" by more than {self.tolerance:g}"
            raise self._blame(f"the result differs from the original{by} on {self.origin}: {how}")

    def _difference(self, sample: Sample, actual: list[Any]) -> str | None:
        if self._share is not None:
            return self._beyond(self._share, sample, actual)
        if (how := ROUNDING.first_difference(self._names, self._expected(sample), actual)) is None:
            return None
        noisy = []
        for draw in range(noise.DRAWS if self._history.pieces else 0):
            with suppress(CannotRun):
                noise_run = NoiseRun(self._history, self.checker, draw)
                noisy.append(noise_run.start(self._by_value(sample.feed)))
            how = noise.unexplained_difference(self._names, self._expected(sample), actual, noisy)
            if how is None:
                break  # further draws could only allow more
        if how is None and not any(self.checker.within.values()):
            self.needed_noise = True
        if how is None and self._beyond(_UNSTABLE, sample, actual):
            self.unstable = True
        return how

    def _beyond(self, share: float, sample: Sample, actual: list[Any]) -> str | None:
        expected = sample.expected if self._share is None else self._expected(sample)
        return ROUNDING.with_share(share).first_difference(self._names, expected, actual)

    def _deviation(self, sample: Sample, actual: list[Any]) -> float:
        return ROUNDING.deviation(self._expected(sample), actual)

    def _expected(self, sample: Sample) -> list[Any]:
        if sample not in self._scaled:
            self._scaled[sample] = self._reference.scaled(sample, ROUNDING.with_share(self._share))
        return self._scaled[sample]

    def _compare_on_provider(self) -> None:
        name = self.provider.name
        try:
            result = Executor(self.result, name).load()
            self.checker.fallback.elsewhere = {name: name for name in result.elsewhere}
            for sample in self._samples:
                actual = result.run(sample.feed, sample.memory)
                if self._difference(sample, actual) is None:
                    self.deviation = max(
                        self.deviation, ROUNDING.deviation(sample.expected, actual)
                    )
                    continue
                self.checker.provider_differs = True
                if how := self._difference(sample, noise.with_nan_of(sample.expected, actual)):
                    own = Executor(self.original, name).run(sample.feed, sample.memory)
                    if self._difference(Sample(sample.feed, own), actual):
                        raise self._blame(
                            f"on {name}, though not on the CPU, the result differs: {how}"
                        )
        except CannotRun as error:
            raise VerificationError(
                f"cannot verify: {name} does not run the model: {error}"
            ) from error

    def _blame(self, problem: str) -> VerificationError:
        """The error for outputs that differ although no piece did. It names the likeliest piece."""
        if self.tolerance is not None:
            return VerificationError(problem)
        suspicion: dict[Piece, float] = {}
        for piece, found in self.results.items():
            again = self.checker.on_generated(piece) if piece.rule else found
            if isinstance(again, Differs):
                return VerificationError(
                    f"{problem}. The first that differs is {piece}: {again.how}"
                )
            if isinstance(again, NotCompared) and again.lacks_kernel:
                return VerificationError(
                    f"{problem}. The likeliest cause is {piece}: {again.reason}"
                )
            suspicion[piece] = found.deviation if isinstance(found, Agrees) else math.inf
        if any(suspicion.values()):
            suspect = max(self._history.pieces, key=suspicion.__getitem__)
            why = "could not be compared" if math.isinf(suspicion[suspect]) else "deviates most"
            return VerificationError(f"{problem}. The likeliest cause is {suspect}, which {why}")
        return VerificationError(f"{problem}. No rewritten piece differs on its own")

    def _by_value(self, feed: Values) -> dict[ir.Value, Any]:
        pairs = zip(self._history.original.inputs, self.original.graph.inputs, strict=True)
        return {value: feed[copy.name] for value, copy in pairs if copy.name in feed}


def _fault(piece: Piece, found: Differs, origin: str) -> VerificationError:
    message = f"{piece} changes the result on {origin}: {found.how}"
    if piece.rule and piece.rule.caveat:
        message += f". The rule says: {piece.rule.caveat}"
    if found.outside_assumption:
        message += ". The values that reach it may not meet that; --inputs verifies on real ones"
    return VerificationError(message)
