"""Compares two tensors element by element, and describes the worst difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from .arrays import Array, is_float, same, wide
from .perturbation import approximation

_ROUNDING = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}


@dataclass(frozen=True)
class Difference:
    """How a result departs from the expected one."""

    text: str
    index: tuple[int, ...] | None = None  # of the worst element; None if the shape or type differs

    def __str__(self) -> str:
        return self.text


def rounding_of(dtype: np.dtype[Any]) -> float:
    """The relative error that counts as rounding in this type. It is 0 unless it is a float."""
    if not is_float(dtype):
        return 0.0
    return _ROUNDING.get(dtype.name) or float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call, unused-ignore]


def compare(
    expected: Array,
    actual: Array,
    *,
    tolerance: float | None = None,
    floor: float | Array = 1.0,
    slack: float | Array = 0.0,
) -> Difference | None:
    """Return None if each element is within `tolerance * max(floor, abs(expected)) + slack`.

    `tolerance` defaults to the rounding of the element type. Integers may differ by `slack` alone.
    NaN and infinities must stand in the same places, and booleans and strings be equal, except
    where `slack` is infinite.
    """
    if expected.dtype != actual.dtype:
        return Difference(f"the element type is {actual.dtype}, not {expected.dtype}")
    if expected.shape != actual.shape:
        return Difference(f"the shape is {list(actual.shape)}, not {list(expected.shape)}")
    relative = rounding_of(expected.dtype) if tolerance is None else tolerance
    excess = excess_of(expected, actual, relative, floor, slack)
    wrong = np.count_nonzero(excess)
    if not wrong:
        return None
    index = tuple(int(i) for i in np.unravel_index(np.argmax(excess), expected.shape))
    values = f"{actual[index]!s}, not {expected[index]!s}"
    if not index:
        return Difference(f"the value is {values}", index)
    count = f"{wrong} of {expected.size} elements differ"
    return Difference(f"element {list(index)} is {values} ({count})", index)


def compare_all(
    expected: Sequence[Array],
    actual: Sequence[Array],
    allowance: Callable[[int, Array], tuple[float, float, float | Array]],
    within: float = 0.0,
) -> Difference | None:
    """The first difference. `allowance` gives a tensor's tolerance, floor and slack."""
    if len(expected) != len(actual):
        return Difference(f"there are {len(actual)} tensors, not {len(expected)}")
    for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if not same(want, got):
            tolerance, floor, slack = allowance(index, want)
            slack = slack + approximation(want, within)
            if found := compare(want, got, tolerance=tolerance, floor=floor, slack=slack):
                return found
    return None


def excess_of(
    expected: Array,
    actual: Array,
    tolerance: float,
    floor: float | Array,
    slack: float | Array,
) -> Array:
    """By how much each element exceeds what is allowed: zero where it does not."""
    if not is_float(expected.dtype):
        is_allowed = np.isinf(slack)
        if expected.dtype.kind in "iu":
            is_allowed = np.maximum(np.abs(wide(actual) - wide(expected)), 1) <= slack
        return np.asarray((expected != actual) & ~is_allowed)
    with np.errstate(all="ignore"):
        want, got = wide(expected), wide(actual)
        allowed = tolerance * np.maximum(np.abs(want), floor) + slack
        excess = np.maximum(np.abs(got - want) - allowed, 0)
    excess = np.where(np.isfinite(want) & np.isfinite(got), excess, np.inf)
    alike = (want == got) | (np.isnan(want) & np.isnan(got)) | np.isinf(slack)
    return np.where(alike, 0.0, excess)
