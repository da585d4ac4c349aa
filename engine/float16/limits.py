"""What float16 holds."""

import numpy as np
import onnx_ir as ir

from ..harness.arrays import Array

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

LARGEST = float(np.finfo(np.float16).max)
#: A quarter of the largest number, since other inputs give larger values than the samples do.
HUGE = LARGEST / 4
#: Below this a number loses digits, and some devices take it for 0.
TINY = float(np.finfo(np.float16).tiny)
#: A constant with more elements counts as weights, and with fewer as settings.
SETTINGS = 1024


def peak(array: Array) -> float:
    """The largest finite magnitude. Infinity and NaN are the same in either type."""
    found = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return found if np.isfinite(found) else peak(array[np.isfinite(array)])


def fits(largest: float) -> bool:
    return largest == 0 or TINY <= largest <= HUGE


@np.errstate(all="ignore")
def rounded(array: Array) -> Array:
    return np.asarray(array.astype(np.float16).astype(np.float32))
