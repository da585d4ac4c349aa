"""Runs a model from end to end, as onnxruntime would in use, and compares the outputs of two."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import Provider, Session, scratch_folder
from ..graph.traversal import model_nodes
from ..storage import write_scratch
from . import results
from .arrays import Array, Values, arrays_in, is_float, same, wide
from .tolerance import compare, gap_of

_LOOP_SECONDS = 30  # generated inputs may keep a Loop from ever ending


class Loaded:
    """A model of any size in a session."""

    def __init__(self, model: ir.Model, provider: Provider) -> None:
        self._model, self._provider = model, provider
        self._session: Session | None = None
        self.elsewhere = self._loaded().elsewhere
        self._loops = any(node.op_type == "Loop" for node in model_nodes(model))

    def run(self, feed: Values, memory: int | None = None) -> list[Any]:
        """A generated feed comes with a limit on `memory`, and gets one on time too."""
        seconds = _LOOP_SECONDS if memory and self._loops else None
        on_cpu = self._provider.name == "cpu"  # a driver maps its device's memory into the process
        return self._loaded().run(feed, seconds, memory if on_cpu else None)

    def _loaded(self) -> Session:
        """The file is not kept, so it is written again once the runtime's process has died."""
        if self._session is None or self._home != scratch_folder():
            self._home: Path = scratch_folder()
            with tempfile.TemporaryDirectory(dir=self._home, ignore_cleanup_errors=True) as folder:
                self._session = self._provider.session(write_scratch(self._model, folder))
        return self._session


def gap(expected: Any, actual: Any) -> float:
    """The least tolerance that outputs meet: infinite where shapes, NaN or texts differ."""
    if _shapes(expected) != _shapes(actual):
        return math.inf
    pairs = zip(arrays_in(expected), arrays_in(actual), strict=True)
    gaps = (
        gap_of(want, got) if {want.dtype.kind, got.dtype.kind}.isdisjoint("OSUc") else math.inf
        for want, got in pairs
        if not same(want, got)
    )
    return max(gaps, default=0.0)


def beyond(
    tolerance: float, names: Sequence[str], expected: list[Any], actual: list[Any]
) -> str | None:
    """How the first output differs by more than `tolerance` times its own largest magnitude."""
    for name, want, got in zip(names, expected, actual, strict=True):
        wanted, found = arrays_in(want), arrays_in(got)
        if len(wanted) != len(found):
            return f"in the output {name}, there are {len(found)} tensors, not {len(wanted)}"
        for one, other in zip(wanted, found, strict=True):
            if not same(one, other) and (how := tensor_beyond(tolerance, one, other)):
                return f"in the output {name}, {how}"
    return None


@np.errstate(all="ignore")
def tensor_beyond(tolerance: float, expected: Array, actual: Array) -> str | None:
    alike = (expected.dtype, expected.shape) == (actual.dtype, actual.shape)
    if not alike or expected.dtype.kind in "bOSUc":
        return str(compare(expected, actual) or "") or None
    want, got = wide(expected), wide(actual)
    largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    slack: float | Array = min(tolerance * largest, float(np.finfo(np.float64).max))
    if not is_float(expected.dtype):  # `compare` lets an integer be off by nothing, or by anything
        slack = np.where(np.maximum(np.abs(got - want), 1) <= slack, np.inf, 0)
    if not (how := compare(expected, actual, tolerance=0, slack=slack)):
        return None
    gap = float(np.abs(got - want)[how.index])
    share = f"; the gap is {gap / largest:.2g} of its largest magnitude" if largest else ""
    return f"{how}{share if np.isfinite(gap) else ''}"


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
