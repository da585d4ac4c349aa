"""Python numbers as elements of a tensor type."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from .decline import Cause, Decline


class Single(float):
    """A float attribute. It has 32 bits, so a number compared with it is rounded first."""

    def __repr__(self) -> str:
        return str(np.float32(self))


class TypedInt(int):
    """A NumPy integer from a Python function: a plain number that remembers its element type."""

    dtype: ir.DataType


class TypedFloat(float):
    """The same for a NumPy floating-point number."""

    dtype: ir.DataType


TypedNumber = TypedInt | TypedFloat


def with_type(number: Any, dtype: ir.DataType) -> Any:
    """The number, marked as an element of `dtype` if that is a type of its kind."""
    typed: TypedNumber
    if dtype.is_floating_point() and isinstance(number, int | float):
        typed = TypedFloat(number)
    elif dtype.is_integer() and isinstance(number, int):
        typed = TypedInt(number)
    else:
        return number
    typed.dtype = dtype
    return typed


def type_name(dtype: ir.DataType) -> str:
    return dtype.name.lower()


def limits(dtype: ir.DataType) -> tuple[float, float] | tuple[int, int]:
    """The lowest and the highest finite number of a type."""
    if dtype.is_floating_point():
        floats = ml_dtypes.finfo(dtype.numpy())
        return float(floats.min), float(floats.max)
    if dtype.is_integer():
        integers = ml_dtypes.iinfo(dtype.numpy())
        return int(integers.min), int(integers.max)
    if dtype == ir.DataType.BOOL:
        return 0, 1
    raise Decline(Cause.TYPE, f"{type_name(dtype)} has no order")


def is_lossless(source: ir.DataType, target: ir.DataType) -> bool:
    """Whether every value of `source`, infinities and NaN included, survives a Cast."""
    if source == target:
        return True
    if source.is_floating_point():
        wide = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
        return source in wide and target in wide and source.bitwidth < target.bitwidth
    if not (source.is_integer() or source == ir.DataType.BOOL):
        return False
    low, high = limits(source)
    if target.is_floating_point():
        exact = 2 ** (ml_dtypes.finfo(target.numpy()).nmant + 1)
        return bool(limits(target)[0] <= min(low, 0) and max(high, -low) <= exact)
    return target.is_integer() and limits(target)[0] <= low and high <= limits(target)[1]


def as_array(numbers: Any, dtype: ir.DataType) -> np.ndarray:
    """A number or a nested list, rounded to a type. Declines what the type cannot hold."""
    try:
        with np.errstate(all="ignore"):
            array = _convert(numbers, dtype)
    except (OverflowError, TypeError, ValueError):
        array = None
    if array is None:
        raise Decline(Cause.NUMBER, f"{type_name(dtype)} cannot hold {str(numbers)[:60]}")
    return array


def _convert(numbers: Any, dtype: ir.DataType) -> np.ndarray | None:
    given = np.array(numbers, dtype=object)
    texts = [isinstance(item, str) for item in given.flat]
    if dtype == ir.DataType.STRING:
        return np.char.encode(given.astype(str)) if all(texts) else None
    if any(texts) or any(item is None for item in given.flat):
        return None
    if dtype.is_floating_point():
        exact = given.astype(np.float64)
        array = exact.astype(dtype.numpy())
        rounded = array.astype(np.float64)
        kinds = (np.isinf, np.isnan, np.logical_not)
        return array if all((kind(rounded) == kind(exact)).all() for kind in kinds) else None
    low, high = limits(dtype)
    if not all(low <= item <= high and item == int(item) for item in given.flat):
        return None
    return given.astype(np.uint64 if dtype == ir.DataType.UINT64 else np.int64).astype(
        dtype.numpy()
    )
