"""Measures how far rounding can move a result, by running the original again with noise.

Cancellation, Floor and ArgMax turn one rounding error into a large one. A difference that noise
causes in the original as well is no fault of a rewrite.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..harness.arrays import Array, arrays_in, floating, is_float
from ..harness.difference import rounding_of
from ..harness.perturbation import approximation, distance, moved
from ..harness.tolerance import ROUNDING, Scaled

DRAWS = 4
_MARGIN = 2  # a factor on how far noise moved a result
_NOISE = 0.1  # of the tolerance: far above one rounding, so that few draws show its effect


def disturbed(value: Any, draw: int, within: float = 0.0, salt: int = 0, floor: float = 0.0) -> Any:
    """Floats moved as by rounding, or by an approximation: all up, all down, then at random."""
    if not floating(value):
        return value
    random = np.random.default_rng([draw, salt])
    signs = (1, -1)[draw] if draw < 2 else random.choice((1, -1), value.shape)
    error = signs * _NOISE * rounding_of(value.dtype)
    return moved(value, error, floor, more=signs * approximation(value, within))


def slack(noisy: Sequence[Any], index: int, steady: Array) -> Array:
    """How far each element of one tensor may be off, given where noise moved it.

    An integer that moved at all may be anything.
    """
    others = (array for result in noisy for array in arrays_in(result)[index : index + 1])
    alike = (array for array in others if array.shape == steady.shape)
    gaps = [_MARGIN * distance(steady, array, jumps=not floating(steady)) for array in alike]
    return np.asarray(np.max([np.zeros(steady.shape), *gaps], axis=0))


def unexplained_difference(
    names: Sequence[str], expected: list[Any], actual: list[Any], noisy: Sequence[list[Any]]
) -> str | None:
    """Describe the first output that differs by more than it does in the `noisy` runs."""
    for index, (name, want, got) in enumerate(zip(names, expected, actual, strict=True)):
        others = [outputs[index] for outputs in noisy]
        how = ROUNDING.first_difference([name], [want], [got])
        if how and not (others and _is_explained(want, got, others)):
            return how
    return None


def _is_explained(expected: Any, actual: Any, noisy: list[Any]) -> bool:
    """Noise and a real change hit different elements, so the output is judged as a whole."""
    shapes = _shapes(expected.array if isinstance(expected, Scaled) else expected)
    if _shapes(actual) != shapes:
        return any(_shapes(other) != shapes for other in noisy)

    def allowed(index: int, want: Array) -> float:
        movement = slack(noisy, index, want)
        if is_float(want.dtype):
            return float(np.max(movement, initial=0))
        changed = np.count_nonzero(want != arrays_in(actual)[index])
        return np.inf if changed <= 2 * np.count_nonzero(movement) else 0.0

    return ROUNDING.difference(expected, actual, allowed) is None


def _shapes(output: Any) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays_in(output)]


def with_nan_of(expected: list[Any], actual: list[Any]) -> list[Any]:
    """`actual` with NaN wherever that is expected: some providers give a number there."""

    def patched(want: Any, got: Any) -> Any:
        if not floating(want) or want.shape != got.shape:
            return got
        return np.where(np.isnan(want), want, got)

    return list(map(patched, expected, actual))
