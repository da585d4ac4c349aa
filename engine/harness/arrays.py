"""The values of a run: arrays, and the sequences and maps that hold them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = dict[str, Any]  # by name


@cache  # NumPy takes microseconds to name a type
def is_float(dtype: np.dtype[Any]) -> bool:
    """True for ml_dtypes' floats as well as NumPy's."""
    return "float" in dtype.name


def floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def arrays_in(value: Any) -> list[Array]:
    """The tensors of a value, which may be a sequence, a map or absent; or of a list of values."""
    if isinstance(value, list):
        return [array for item in value for array in arrays_in(item)]
    if isinstance(value, dict):
        return converted(np.float32, [np.array(list(value)), np.array(list(value.values()))])
    return [] if value is None else [np.asarray(value)]


def is_numeric(value: Any) -> bool:
    """Whether it is a tensor of real numbers or booleans."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUc"


def is_all_nan(outputs: list[Any]) -> bool:
    """Whether the outputs hold floats, all of them NaN, and nothing else."""
    arrays = [array for array in arrays_in(outputs) if array.size]
    return bool(arrays) and all(is_float(a.dtype) and np.isnan(a).all() for a in arrays)


def converted(dtype: type, values: list[Any]) -> list[Any]:
    """The values, with the floats among them in another type."""
    return [value.astype(dtype) if floating(value) else value for value in values]


def same(one: Array, other: Array) -> bool:
    """Bit for bit."""
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return np.array_equal(one, other) if one.dtype == object else one.tobytes() == other.tobytes()


def all_same(one: Any, other: Any) -> bool:
    """Whether two values, or two lists of them, hold the same tensors bit for bit."""
    first, second = arrays_in(one), arrays_in(other)
    return len(first) == len(second) and all(map(same, first, second))


def wide(array: Array) -> Array:
    return array.astype(np.float64)
