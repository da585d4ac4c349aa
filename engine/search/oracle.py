"""Answers one question: does the back end run this test case as onnxruntime does?"""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Literal, NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import printable

from ..backends.failures import CannotRun, Crashed, NotInstalled, TooSlow
from ..backends.runners import Runner
from ..deadline import Deadline
from ..graph.purity import is_pure
from ..harness.arrays import arrays_in, same
from ..harness.executor import Executor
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
        self._runner, self._tolerance, self.deadline = runner, tolerance, deadline
        self.timeouts = Timeouts(deadline.seconds)

    def test(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Passed | Failure:
        """By default, the case's own outputs on onnxruntime are the `expected` ones."""
        with _written(case) as path:
            started = time.monotonic()
            try:
                expected = self._expected(case, path) if expected is None else expected
            except CannotRun:
                expected = [None] * len(case.output_names)
            seconds = self.timeouts.allowed(case.model, path, time.monotonic() - started)
            try:
                actual = self._run(case, path, seconds * patience)
            except NotInstalled:
                raise
            except CannotRun as error:
                self.deadline.check()
                return _failure(error, path)
        if how := self._tolerance.first_difference(case.output_names, expected, actual):
            return Failure("wrong value", printable(how))
        pairs = (pair for pair in zip(expected, actual, strict=True) if pair[0] is not None)
        return Passed(max((self._tolerance.deviation(*pair) for pair in pairs), default=0.0))

    def failure(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Failure | None:
        answer = self.test(case, expected, patience)
        return answer if isinstance(answer, Failure) else None

    def expected(self, case: TestCase) -> list[Any]:
        """The outputs on onnxruntime, with None for those that are random. Raises `CannotRun`."""
        return self._expected(case, None)

    def difference_on_cpu(self, case: TestCase, expected: list[Any] | None) -> str | None:
        """How the case differs from `expected` even on onnxruntime, if that can be seen."""
        with suppress(CannotRun):
            if expected is not None:
                actual = self.expected(case)
                return self._tolerance.first_difference(case.output_names, expected, actual)
        return None

    def values(self, case: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        """What these values of the main graph hold on onnxruntime. Raises `CannotRun`."""
        if not wanted:
            return {}
        producers = (node for value in wanted if (node := value.producer()))
        cone = case.cut(case.cone(producers), {}, wanted)
        return dict(zip(wanted, self._on_cpu(cone, None, 1)[0], strict=True))

    def _run(self, case: TestCase, path: Path, seconds: float) -> list[Any]:
        order = (str(value.name) for value in case.model.graph.inputs)
        feed = {name: case.feed[name] for name in order if name in case.feed}
        with self.timeouts.calibrating(seconds):
            return self._runner.run(path, feed, min(seconds, self.deadline.check()))

    def _expected(self, case: TestCase, path: Path | None) -> list[Any]:
        first, *again = self._on_cpu(case, path, 1 if is_deterministic(case) else 3)
        return [
            output if all(_same(output, other[index]) for other in again) else None
            for index, output in enumerate(first)
        ]

    def _on_cpu(self, case: TestCase, path: Path | None, times: int) -> list[list[Any]]:
        executor = Executor(case.model, path=path)
        try:
            return [executor.run(case.feed, seconds=self.deadline.check()) for _ in range(times)]
        except TooSlow:
            self.deadline.check()
            raise
        finally:
            executor.unload()


def is_deterministic(case: TestCase) -> bool:
    return all(is_pure(node, case.body.facts) for node in case.nodes)


def _same(one: Any, other: Any) -> bool:
    first, second = arrays_in(one), arrays_in(other)
    return len(first) == len(second) and all(map(same, first, second))


def _failure(error: CannotRun, path: Path) -> Failure:
    kinds: dict[type, Kind] = {Crashed: "crash", TooSlow: "hang"}
    words = printable(" ".join(str(error).replace(str(path), "the model").split()))
    words = words.removeprefix("error: ")  # OpenCV's exception class, which would stand twice
    half = _MESSAGE_LENGTH // 2
    brief = words if len(words) <= _MESSAGE_LENGTH else f"{words[:half]} ... {words[-half:]}"
    return Failure(kinds.get(type(error), "error"), brief)


@contextmanager
def _written(case: TestCase) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="onnx-rules-", ignore_cleanup_errors=True) as folder:
        yield write_scratch(case.model, folder)
