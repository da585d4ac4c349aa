"""Answers one question: does the back end run this test case as onnxruntime does?"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import printable

from ..backends.failures import CannotRun, Crashed, TooSlow
from ..backends.runners import Run, Runner
from ..backends.scratch import temporary_folder
from ..deadline import Deadline
from ..harness.arrays import Values
from ..harness.draws import with_fixed_draws
from ..harness.executor import Executor
from ..harness.scales import ScaleAnalysis
from ..harness.tolerance import BACK_END, Tolerance
from ..phrases import listed
from ..storage import write_scratch
from .cases import TestCase
from .excuses import explained_by_rounding, with_channels_first
from .timeouts import Timeouts

Kind = Literal[
    "error", "crash", "hang", "wrong value", "fallback", "rounding", "layout", "rejected"
]
#: Outputs that differ in these ways show no fault of a node.
EXCUSED: tuple[Kind, ...] = ("rounding", "layout")

_MESSAGE_LENGTH = 400
_DOUBLING = """<ir_version: 7, opset_import: ["" : 13]>
    g (float[1,4] x) => (float[1,4] y) { y = Add(x, x) }"""


@dataclass(frozen=True)
class Passed:
    deviation: float = 0.0
    #: The nodes that fell back to the CPU, as the back end names them.
    on_cpu: tuple[str, ...] = ()
    #: The back end only compiled the case, and the values are onnxruntime's.
    only_compiled: bool = False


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
    """No answer depends on an earlier one, except for how long a run may take.

    The latest model stays loaded on the back end, so that it is compiled once for all its samples.
    """

    def __init__(
        self, runner: Runner, tolerance: Tolerance, deadline: Deadline, no_fallback: bool = False
    ) -> None:
        self.runner, self.tolerance, self.deadline = runner, tolerance, deadline
        self._no_fallback = no_fallback
        self.timeouts = Timeouts(deadline.seconds)
        self._files = ExitStack()
        self._written: tuple[ir.Model, Path] | None = None
        self._is_loaded = False

    def close(self) -> None:
        self._written, self._is_loaded = None, False
        self._files.close()

    def test(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Passed | Failure:
        """Whether a node of the case is at fault.

        By default, the case's own outputs on onnxruntime are the `expected` ones.
        """
        answer = self._test(case, expected, patience)
        return Passed() if isinstance(answer, Failure) and answer.kind in EXCUSED else answer

    def test_whole(
        self, case: TestCase, expected: list[Any] | None, confirms: bool = True
    ) -> Passed | Failure:
        """Whether a whole model is right, with no excuses.

        If it `confirms`, an error, a crash or a hang counts only if it repeats, as a device may be
        busy. A wrong value counts at once, since a back end that is sometimes wrong is wrong.
        """
        answer = self._test(case, expected, patience=2)
        if confirms and isinstance(answer, Failure) and answer.kind in ("error", "crash", "hang"):
            return self._test(case, expected, patience=2)
        return answer

    def failure(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Failure | None:
        answer = self.test(case, expected, patience)
        return answer if isinstance(answer, Failure) else None

    def export(self, case: TestCase, folder: Path) -> dict[str, Any] | None:
        """Let the runner write its files for a case that has run right. Raises `CannotRun`."""
        path, feed = self._path_of(case.model), feed_in_order(case)
        if not self._is_loaded:
            self.runner.run(path, feed, self.deadline.seconds)
        return self.runner.export(path, feed, folder, self.deadline.seconds)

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

    def values(self, case: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        """What these values of the main graph hold on onnxruntime. Raises `CannotRun`."""
        if not wanted:
            return {}
        producers = (node for value in wanted if (node := value.producer()))
        cone = case.cut(case.cone(producers), {}, wanted)
        return dict(zip(wanted, self.outputs_on_cpu(cone), strict=True))

    def _test(
        self, case: TestCase, expected: list[Any] | None, patience: float
    ) -> Passed | Failure:
        """A case with random operators must run as it is, and is then compared with fixed draws."""
        if (fixed := with_fixed_draws(case.model)) is case.model:
            return self._test_repeatable(case, expected, patience)
        if isinstance(run := self._run(case, 0, patience), Failure):
            return run
        answer = self._test_repeatable(TestCase(fixed, case.feed), expected, patience)
        return answer if isinstance(answer, Failure) else replace(answer, on_cpu=run.on_cpu)

    def _test_repeatable(
        self, case: TestCase, expected: list[Any] | None, patience: float
    ) -> Passed | Failure:
        path, started, own = self._path_of(case.model), time.monotonic(), None
        with suppress(CannotRun):
            own = self.outputs_on_cpu(case, path) if expected is None else None
        if isinstance(run := self._run(case, time.monotonic() - started, patience), Failure):
            return run
        passed = Passed(on_cpu=run.on_cpu, only_compiled=run.outputs is None)
        if own is not None and run.outputs is not None:
            expected = ScaleAnalysis(case.model, self.tolerance).scaled(case.feed, own)
        if expected is None:  # nothing can be compared, so only a failure to run shows
            return passed
        try:
            actual = self.outputs_on_cpu(case, path) if run.outputs is None else run.outputs
        except CannotRun as error:
            why = "it compiles, but no values can be compared, as onnxruntime does not run it"
            return Failure("error", f"{why}: {_failure(error, path).message}")
        return self._compared(case, expected, actual, passed)

    def _compared(
        self, case: TestCase, expected: list[Any], actual: list[Any], passed: Passed
    ) -> Passed | Failure:
        tolerance, names = self.tolerance, case.output_names
        if not (how := tolerance.first_difference(names, expected, actual)):
            return replace(passed, deviation=tolerance.deviation(expected, actual))
        moved, transposed = with_channels_first(case, expected, actual, tolerance)
        if transposed and not tolerance.first_difference(names, expected, moved):
            return Failure("layout", printable(f"it returns {listed(transposed)} channels last"))
        is_rounded = not passed.only_compiled and self.rounds_to_float16
        if is_rounded and explained_by_rounding(case, expected, actual, tolerance):
            return Failure("rounding", printable(how))
        return Failure("wrong value", printable(how))

    @cached_property
    def rounds_to_float16(self) -> bool:
        """By its runner's word, or as one Add shows."""
        if self.runner.description.precision == "float16":
            return True
        x = np.array([[1, 2, 4, 5]], np.float32) / 3
        run = self._run(TestCase(ir.from_onnx_text(_DOUBLING), {"x": x}), 0, 1)
        outputs = run.outputs if isinstance(run, Run) else None
        return bool(outputs) and 1e-4 < BACK_END.deviation([x + x], outputs) < 2e-3

    def _run(self, case: TestCase, seconds_on_cpu: float, patience: float) -> Run | Failure:
        path = self._path_of(case.model)
        seconds = patience * self.timeouts.allowed(case.model, path, seconds_on_cpu)
        is_loaded, self._is_loaded = self._is_loaded, False
        try:
            with self.timeouts.calibrating(seconds):
                limit = min(seconds, self.deadline.check())
                run = self.runner.run(path, feed_in_order(case), limit, is_loaded)
        except CannotRun as error:
            self.deadline.check()
            return _failure(error, path)
        self._is_loaded = True
        if run.on_cpu and self._no_fallback:
            return Failure("fallback", printable(f"it leaves {listed(run.on_cpu)} to the CPU"))
        return run

    def _path_of(self, model: ir.Model) -> Path:
        if self._written is None or self._written[0] is not model:
            self.close()
            folder = self._files.enter_context(temporary_folder())
            self._written = model, write_scratch(model, folder)
        return self._written[1]


def feed_in_order(case: TestCase) -> Values:
    names = (str(value.name) for value in case.model.graph.inputs)
    return {name: case.feed[name] for name in names if name in case.feed}


def _failure(error: CannotRun, path: Path) -> Failure:
    kinds: dict[type, Kind] = {Crashed: "crash", TooSlow: "hang"}
    words = printable(" ".join(str(error).replace(str(path), "the model").split()))
    words = words.removeprefix("error: ")  # OpenCV's exception class, which would stand twice
    half = _MESSAGE_LENGTH // 2
    brief = words if len(words) <= _MESSAGE_LENGTH else f"{words[:half]} ... {words[-half:]}"
    return Failure(kinds.get(type(error), "error"), brief)
