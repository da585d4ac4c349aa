"""Runs the original and the result from end to end, as onnxruntime would in use."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ...backends.runtime import CannotRun, Provider, Session, TooSlow, scratch_folder
from ...graph.traversal import model_nodes
from ...storage import write_scratch
from ..arrays import Array, Values, arrays_in, is_float
from ..draws import Interval
from . import feeds, results
from .samples import ORDINARY

_LOOP_SECONDS = 30  # generated inputs may keep a Loop from ever ending
_POSITIVE: Interval = (0.1, 1.0)


@dataclass(frozen=True)
class Baseline:
    feed: Values
    expected: list[Any]


class Loaded:
    """A model of any size in a session."""

    def __init__(self, model: ir.Model, provider: Provider) -> None:
        self._model, self._provider = model, provider
        self._session: Session | None = None
        self.elsewhere = self._loaded().elsewhere
        self._loops = any(node.op_type == "Loop" for node in model_nodes(model))

    def run(self, feed: Values, generated: bool) -> list[Any]:
        return self._loaded().run(feed, _LOOP_SECONDS if generated and self._loops else None)

    def _loaded(self) -> Session:
        """The file is not kept, so it is written again once the runtime's process has died."""
        if self._session is None or self._home != scratch_folder():
            self._home: Path = scratch_folder()
            with tempfile.TemporaryDirectory(dir=self._home, ignore_cleanup_errors=True) as folder:
                self._session = self._provider.session(write_scratch(self._model, folder))
        return self._session


def generated_cases(
    original: Loaded, inputs: list[feeds.Input], floats: Interval
) -> list[Baseline]:
    """Two feeds that the original takes, of two sizes if it can. Raises if there is none."""
    cases: list[Baseline] = []
    errors: list[CannotRun] = []
    sized = (feeds.shapes_for(inputs, sizes) for sizes in feeds.SIZES)
    options = [list(s) for s in dict.fromkeys(tuple(s) for s in sized if s is not None)]
    working = []
    for shapes in options:
        try:
            cases.append(_case(original, inputs, shapes, floats, len(cases)))
            working = shapes
        except TooSlow:
            raise
        except CannotRun as error:
            errors.append(error)
        if len(cases) == 2:
            return cases
    if not cases:
        raise errors[0] if errors else CannotRun("its inputs are too large to generate")
    try:
        return [*cases, _case(original, inputs, working, floats, 1)]
    except CannotRun:
        return cases


def _case(
    original: Loaded,
    inputs: list[feeds.Input],
    shapes: list[tuple[int, ...]],
    floats: Interval,
    seed: int,
) -> Baseline:
    """A feed of these shapes that runs, with finite outputs if possible."""
    found: list[Baseline] = []
    error = CannotRun("it gives nothing but NaN")
    has_floats = any(x.dtype.is_floating_point() for x in inputs)
    for interval in (floats, _POSITIVE) if floats == ORDINARY and has_floats else (floats,):
        for feed in feeds.generate(inputs, shapes, interval, seed):
            try:
                case = Baseline(feed, original.run(feed, generated=True))
            except TooSlow:
                raise
            except CannotRun as refusal:
                error = refusal
                continue
            if not any(is_float(a.dtype) and np.isnan(a).any() for a in arrays_in(case.expected)):
                return case
            found += [] if results.says_nothing(case.expected) else [case]
    if not found:
        raise error
    return found[0]


def difference(
    names: Sequence[str],
    expected: list[Any],
    actual: list[Any],
    shaken: Sequence[list[Any]] = (),
) -> str | None:
    """How the first output that differs does so, beyond where noise took the `shaken` ones."""
    for index, (name, want, got) in enumerate(zip(names, expected, actual, strict=True)):
        others = [outputs[index] for outputs in shaken]
        how = results.difference(want, got)
        if how and not (others and _within_reach(want, got, others)):
            return f"in the output {name}, {how}"
    return None


def _within_reach(expected: Any, actual: Any, shaken: list[Any]) -> bool:
    """Noise and a real change hit different elements, so the output is judged as a whole."""
    wanted = arrays_in(expected)
    if _shapes(actual) != _shapes(expected):
        return any(_shapes(other) != _shapes(expected) for other in shaken)

    def slack(index: int, want: Array) -> float:
        sway = results.slack(shaken, index, want)
        if is_float(want.dtype):
            return float(np.max(sway, initial=0))
        changed = np.count_nonzero(want != arrays_in(actual)[index])
        return np.inf if changed <= 2 * np.count_nonzero(sway) else 0.0

    return results.difference(wanted, actual, slack=slack) is None


def _shapes(output: Any) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays_in(output)]
