"""Whether a back end's outputs are those of onnxruntime."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..harness.arrays import Array, arrays_in, is_float
from ..harness.tolerance import gap_of

# Back ends sum in other orders, and approximate functions such as Exp.
_TOLERANCE = 1e-3
_NARROW_TOLERANCE = 2e-2  # for floats of 16 bits or fewer


def disagreement(
    names: Sequence[str], expected: Sequence[Any], actual: Sequence[Any], tolerance: float | None
) -> str:
    """How the first output that differs does so; empty if none. One expected as None is skipped."""
    if len(actual) != len(expected):
        return f"it gives {len(actual)} outputs, not {len(expected)}"
    for name, want, got in zip(names, expected, actual, strict=True):
        wanted, given = arrays_in(want), arrays_in(got)
        if want is not None and len(wanted) != len(given):
            return f"{name} has {len(given)} tensors, not {len(wanted)}"
        for one, other in zip(wanted, given, strict=False):
            if how := _difference(one, other, tolerance):
                return f"{name} {how}"
    return ""


def deviation(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """The largest gap between outputs that agree, as a share of each one's largest magnitude."""
    outputs = zip(expected, actual, strict=True)
    pairs = (pair for a, b in outputs for pair in zip(arrays_in(a), arrays_in(b), strict=False))
    return max((gap_of(a, b) for a, b in pairs if a.dtype.kind not in "OSU"), default=0.0)


def _difference(expected: Array, actual: Array, tolerance: float | None) -> str:
    """Some back ends drop axes of size 1, and give floats for all numbers."""
    if expected.squeeze().shape != actual.squeeze().shape:
        return f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
    if "O" in (expected.dtype.kind, actual.dtype.kind) or actual.dtype.kind in "SU":
        same = np.array_equal(expected.astype(str).ravel(), actual.astype(str).ravel())
        return "" if same else "has other elements"
    if tolerance is None and not is_float(expected.dtype):
        wrong = np.count_nonzero(expected.ravel() != actual.ravel())
        return f"differs in {wrong} of {expected.size} elements" if wrong else ""
    if tolerance is None:
        tolerance = _TOLERANCE if expected.dtype.itemsize > 2 else _NARROW_TOLERANCE
    gap = gap_of(expected, actual)
    if gap == np.inf:
        return "has NaN or infinity in other places"
    return f"is off by {gap:.2g} of its largest magnitude" if gap > tolerance else ""
