"""Whether two results differ, where they may have different element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..harness import executor, results
from ..harness.arrays import Array, arrays_in, is_float, same, wide
from ..harness.tolerance import compare, tolerance_of

# Elements near 0 are judged on the scale of the tensor's usual ones, kept between these: a small
# tensor may be a difference of large ones, and most of a mask's elements may be huge.
_LEAST_SCALE, _MOST_SCALE = 0.01, 100.0


def difference(expected: Any, actual: Any, tolerance: float | None) -> str | None:
    """Without a `tolerance`, floats may differ by the rounding of the coarser type."""
    wanted, found = arrays_in(expected), arrays_in(actual)
    if len(wanted) != len(found):
        return f"there are {len(found)} tensors, not {len(wanted)}"
    pairs = (pair for pair in zip(wanted, found, strict=True) if not same(*pair))
    return next(filter(None, (_difference(*pair, tolerance) for pair in pairs)), None)


def _difference(want: Array, got: Array, tolerance: float | None) -> str | None:
    rounding = max(tolerance_of(want.dtype), tolerance_of(got.dtype))
    if want.dtype != got.dtype and {want.dtype.kind, got.dtype.kind}.isdisjoint("OSUc"):
        common = np.float64 if rounding else np.int64
        want, got = want.astype(common), got.astype(common)
    if tolerance is not None:
        return executor.tensor_beyond(tolerance, want, got)
    scale = 1.0
    if is_float(want.dtype) and (finite := np.abs(wide(want[np.isfinite(want)]))).size:
        scale = max(results.scale([want]), min(float(np.median(finite)), _MOST_SCALE), _LEAST_SCALE)
    return str(compare(want, got, tolerance=rounding, floor=scale) or "") or None
