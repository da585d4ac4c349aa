"""Runs models on the back end and on onnxruntime, within the time that is left."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import printable

from ..backends.failures import CannotRun, Crashed, NotInstalled, TooSlow
from ..backends.runners import Runner
from ..backends.runtime import Provider, release
from ..errors import RewriteError
from ..graph.body import Body
from ..graph.purity import is_pure
from ..graph.traversal import model_nodes
from ..harness.arrays import Values, arrays_in, same
from ..storage import write_scratch
from . import agreement
from .cases import TestCase

Kind = Literal["error", "crash", "hang", "wrong value", "rejected"]

_MESSAGE_LENGTH = 400
# A run counts as hanging after a few times as long as the simplest model took, and so much more.
_SECONDS, _SECONDS_A_NODE, _SECONDS_A_MEGABYTE = 2.0, 0.2, 0.3


class Failure(NamedTuple):
    kind: Kind
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def resembles(self, other: Failure) -> bool:
        """Errors must also share most of their words; those with digits are names and sizes."""
        mine, theirs = (re.findall(r"(?<!\S)[^\s\d/]+(?!\S)", f.message) for f in (self, other))
        is_alike = self.kind != "error" or SequenceMatcher(None, mine, theirs).ratio() > 0.6
        return self.kind == other.kind and is_alike


class OutOfTime(RewriteError):
    """The time limit has passed."""


class Deadline:
    """A judge that objects to nothing. The planner asks it all the time, so it can stop that."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle

    def objection(self, node: ir.Node, body: Body) -> None:
        self._oracle.check_time()


class Oracle:
    def __init__(self, runner: Runner, seconds: float, tolerance: float | None) -> None:
        self._runner = runner
        self._limit, self._end = seconds, time.monotonic() + seconds
        self.tolerance = tolerance
        self.patience = 1.0  # a factor on the time that a run may take
        self.deviation = 0.0  # of the latest run that agreed
        self._overhead: float | None = None  # what the simplest model takes

    def check_time(self) -> float:
        """The seconds that are left."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime(f"the time limit of {self._limit:g} seconds has passed")
        return left

    def reference(self, case: TestCase) -> list[Any]:
        """The outputs on onnxruntime, with None for those that are random. Raises `CannotRun`."""
        with _written(case) as path:
            return self._reference(case, path)

    def change(self, case: TestCase, expected: list[Any] | None) -> str:
        """How its outputs differ from these on onnxruntime too; empty if that is not seen."""
        names = [str(value.name) for value in case.model.graph.outputs]
        with suppress(CannotRun):
            if expected is not None:
                actual = self.reference(case)
                return agreement.disagreement(names, expected, actual, self.tolerance)
        return ""

    def values(self, case: TestCase, wanted: Sequence[ir.Value]) -> dict[ir.Value, Any]:
        """What these values of the main graph hold. Raises `CannotRun`."""
        if not wanted:
            return {}
        makers = (maker for value in wanted if (maker := value.producer()))
        cone = case.cut(case.cone(makers), {}, wanted)
        with _written(cone) as path:
            return dict(zip(wanted, self._on_cpu(path, cone.feed, 1)[0], strict=True))

    def judge(
        self, case: TestCase, expected: list[Any] | None = None, patience: float = 1
    ) -> Failure | None:
        """How the back end fails, if it does. By default it must do as onnxruntime does."""
        outputs = [str(value.name) for value in case.model.graph.outputs]
        with _written(case) as path:
            started = time.monotonic()
            try:
                expected = self._reference(case, path) if expected is None else expected
            except CannotRun:
                expected = [None] * len(outputs)
            allowed = self._allowed(case, path, time.monotonic() - started) * patience
            try:
                actual = self._run(case, path, allowed)
            except NotInstalled:
                raise
            except CannotRun as error:
                self.check_time()
                return _failure(error, path)
        if how := agreement.disagreement(outputs, expected, actual, self.tolerance):
            return Failure("wrong value", printable(how))
        self.deviation = agreement.deviation(expected, actual)
        return None

    def _run(self, case: TestCase, path: Path, seconds: float) -> list[Any]:
        order = (str(value.name) for value in case.model.graph.inputs)
        feed = {name: case.feed[name] for name in order if name in case.feed}
        started = time.monotonic()
        try:
            return self._runner.run(path, feed, min(seconds, self.check_time()))
        finally:
            if self._overhead is None:  # lazy imports count, since a crash repeats them
                self._overhead = min(time.monotonic() - started, seconds / 4)

    def _allowed(self, case: TestCase, path: Path, on_cpu: float) -> float:
        if self._overhead is None:
            return max(_SECONDS, self._limit / 8)
        megabytes = sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
        work = _SECONDS_A_NODE * len(model_nodes(case.model)) + _SECONDS_A_MEGABYTE * megabytes
        return self.patience * (_SECONDS + 4 * self._overhead + 20 * on_cpu + work)

    def _reference(self, case: TestCase, path: Path) -> list[Any]:
        is_steady = all(is_pure(node, case.body.facts) for node in case.nodes)
        first, *again = self._on_cpu(path, case.feed, 1 if is_steady else 3)
        return [
            output if all(_same(output, other[index]) for other in again) else None
            for index, output in enumerate(first)
        ]

    def _on_cpu(self, path: Path, feed: Values, times: int) -> list[list[Any]]:
        try:
            sessions = [Provider.open("cpu").session(path)] * times
            return [sessions.pop().run(feed, self.check_time()) for _ in range(times)]
        except TooSlow:
            self.check_time()
            raise
        finally:
            release()


def _same(one: Any, other: Any) -> bool:
    first, second = arrays_in(one), arrays_in(other)
    return len(first) == len(second) and all(map(same, first, map(np.asarray, second)))


def _failure(error: CannotRun, path: Path) -> Failure:
    kinds: dict[type, Kind] = {Crashed: "crash", TooSlow: "hang"}
    words = printable(" ".join(str(error).replace(str(path), "the model").split()))
    words = words.removeprefix("error: ")  # a class of that name would stand twice
    half = _MESSAGE_LENGTH // 2
    brief = words if len(words) <= _MESSAGE_LENGTH else f"{words[:half]} ... {words[-half:]}"
    return Failure(kinds.get(type(error), "error"), brief)


@contextmanager
def _written(case: TestCase) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="onnx-rules-", ignore_cleanup_errors=True) as folder:
        yield write_scratch(case.model, folder)
