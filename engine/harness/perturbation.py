"""Helpers for measuring the effect of rounding: move the values, run again, and see how far."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from .arrays import Array, floating, wide


@cache
def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The least and the greatest magnitude of a normal float."""
    info = ml_dtypes.finfo(dtype)
    return float(info.tiny), float(info.max)


@np.errstate(all="ignore")
def moved(value: Array, error: float | Array, floor: float = 0.0, more: Any = 0.0) -> Array:
    """Floats off by `error * max(abs(value), floor) + more`, where that leaves them finite."""
    exact = wide(value)
    off = exact + error * np.maximum(np.abs(exact), floor) + more
    return np.where(np.abs(off) <= limits(value.dtype)[1], off, exact).astype(value.dtype)


@np.errstate(all="ignore")
def distance(one: Array, other: Array, *, jumps: bool) -> Array:
    """How far apart the elements are. Without `jumps`, only finite floats count."""
    jump = np.inf if jumps else 0.0
    if one.shape != other.shape:
        return np.full(one.shape, jump)
    if not floating(one):
        return np.where(one != other, jump, 0.0)
    a, b = wide(one), wide(other)
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(alike, 0.0, np.where(np.isfinite(a) & np.isfinite(b), np.abs(a - b), jump))


def approximation(expected: Array, within: float) -> Any:
    """By how much a rule's `within` lets each element differ."""
    if not within or not floating(expected):
        return 0.0
    return within * np.maximum(np.abs(wide(np.where(np.isfinite(expected), expected, 0))), 1)
