"""Answers one question: does the back end run this test case as onnxruntime does?"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Literal, NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import printable

from ..backends.failures import CannotRun, Crashed, TooSlow
from ..backends.runners import Runner
from ..backends.scratch import temporary_folder
from ..deadline import Deadline
from ..harness.draws import with_fixed_draws
from ..harness.executor import Executor
from ..harness.scales import ScaleAnalysis
from ..harness.tolerance import Tolerance
from ..storage import write_scratch
from .cases import TestCase
from .timeouts import Timeouts

Kind = Literal["error", "crash", "hang", "wrong value", "rejected"]

_MESSAGE_LENGTH = 400


@dataclass(frozen=True)
class Passed:
    deviation: float


class Failure(NamedTuple):
    kind: Kind
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def resembles(self, other: Failure) -> bool:
        """Whether both seem to have one cause.

        Errors must share most of their words. Words with digits are names and sizes, and do not
        count.
        """
        mine, theirs = (re.findall(r"(?<!\S)[^\s\d/]+(?!\S)", f.message) for f in (self, other))
        is_alike = self.kind != "error" or SequenceMatcher(None, mine, theirs).ratio() > 0.6
        return self.kind == other.kind and is_alike


class Oracle:
    """No answer depends on an earlier one, except for how long a run may take."""

    def __init__(self, runner: Runner, tolerance: Tolerance, deadline: Deadline) -> None:
        self._runner, self.tolerance, self.deadline = runner, tolerance, deadline
        self.timeouts = Timeouts(deadline.seconds)

    def test(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Passed | Failure:
        """By default, the case's own outputs on onnxruntime are the `expected` ones.

        A case with random operators must run as it is, and is then compared with fixed draws.
        """
        if (fixed := with_fixed_draws(case.model)) is not case.model:
            with _written(case) as path:
                if isinstance(answer := self._run(case, path, 0, patience), Failure):
                    return answer
            case = TestCase(fixed, case.feed)
        with _written(case) as path:
            started, own = time.monotonic(), None
            with suppress(CannotRun):
                own = self.outputs_on_cpu(case, path) if expected is None else None
            actual = self._run(case, path, time.monotonic() - started, patience)
        if isinstance(actual, Failure):
            return actual
        if own is not None:
            expected = ScaleAnalysis(case.model, self.tolerance).scaled(case.feed, own)
        if expected is None:  # onnxruntime does not run it, so only a failure to run shows
            return Passed(0.0)
        if how := self.tolerance.first_difference(case.output_names, expected, actual):
            return Failure("wrong value", printable(how))
        return Passed(self.tolerance.deviation(expected, actual))

    def test_twice(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Passed | Failure:
        """An error or a crash counts only if it repeats, as a device may be busy for a moment.

        A wrong value counts at once, since a back end that is sometimes wrong is wrong.
        """
        answer = self.test(case, expected, patience)
        if isinstance(answer, Failure) and answer.kind in ("error", "crash"):
            return self.test(case, expected, patience)
        return answer

    def failure(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Failure | None:
        answer = self.test(case, expected, patience)
        return answer if isinstance(answer, Failure) else None

    def outputs_on_cpu(self, case: TestCase, path: Path | None = None) -> list[Any]:
        """The outputs on onnxruntime. Raises `CannotRun`."""
        executor = Executor(case.model, path=path)
        try:
            return executor.run(case.feed, seconds=self.deadline.check())
        except TooSlow:
            self.deadline.check()
            raise
        finally:
            executor.unload()

    def difference_on_cpu(self, case: TestCase, expected: list[Any] | None) -> str | None:
        """How the case differs from `expected` even on onnxruntime, if that can be seen."""
        with suppress(CannotRun):
            if expected is not None:
                actual = self.outputs_on_cpu(case)
                return self.tolerance.first_difference(case.output_names, expected, actual)
        return None

    def values(self, case: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        """What these values of the main graph hold on onnxruntime. Raises `CannotRun`."""
        if not wanted:
            return {}
        producers = (node for value in wanted if (node := value.producer()))
        cone = case.cut(case.cone(producers), {}, wanted)
        return dict(zip(wanted, self.outputs_on_cpu(cone), strict=True))

    def _run(
        self, case: TestCase, path: Path, seconds_on_cpu: float, patience: float
    ) -> list[Any] | Failure:
        order = (str(value.name) for value in case.model.graph.inputs)
        feed = {name: case.feed[name] for name in order if name in case.feed}
        seconds = patience * self.timeouts.allowed(case.model, path, seconds_on_cpu)
        try:
            with self.timeouts.calibrating(seconds):
                return self._runner.run(path, feed, min(seconds, self.deadline.check()))
        except CannotRun as error:
            self.deadline.check()
            return _failure(error, path)


def _failure(error: CannotRun, path: Path) -> Failure:
    kinds: dict[type, Kind] = {Crashed: "crash", TooSlow: "hang"}
    words = printable(" ".join(str(error).replace(str(path), "the model").split()))
    words = words.removeprefix("error: ")  # OpenCV's exception class, which would stand twice
    half = _MESSAGE_LENGTH // 2
    brief = words if len(words) <= _MESSAGE_LENGTH else f"{words[:half]} ... {words[-half:]}"
    return Failure(kinds.get(type(error), "error"), brief)


@contextmanager
def _written(case: TestCase) -> Iterator[Path]:
    with temporary_folder() as folder:
        yield write_scratch(case.model, folder)
