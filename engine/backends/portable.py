"""Arrays as plain tuples, for the way to a child process and back.

A tuple pickles several times faster than a small array, and any version of NumPy can read it.
"""

from pickle import PickleBuffer
from typing import Any

import numpy as np

_SMALL = 4096  # elements; a larger array is not copied


def portable(value: Any) -> Any:
    """An array of numbers or texts as a tuple, and a list item by item. Other values stay."""
    if type(value) is list:
        return list(map(portable, value))
    if type(value) is not np.ndarray or value.dtype.kind not in "biufO":
        return value
    if value.dtype.kind == "O":
        return "O", value.shape, value.ravel().tolist()
    # Not its `data`: Python 3.11 crashes when it collects a cycle with a PickleBuffer of a view.
    flat: Any = value.ravel()
    data = bytearray(flat.tobytes()) if value.size < _SMALL else PickleBuffer(flat)
    return value.dtype.str, value.shape, data


def restored(value: Any) -> Any:
    if type(value) is list:
        return list(map(restored, value))
    if type(value) is not tuple:
        return value
    dtype, shape, data = value
    return np.array(data, object).reshape(shape) if dtype == "O" else np.ndarray(shape, dtype, data)
