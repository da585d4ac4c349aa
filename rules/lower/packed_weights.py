"""Weights of 2, 4 or 8 bits, which onnxruntime packs into bytes, lowest bits first."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def unpacked(packed: NDArray[np.uint8], bits: int, rows: int, columns: int) -> NDArray[np.uint8]:
    """A matrix with one number to the byte. Each packed row may end in padding."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    numbers = (packed.reshape(rows, -1, 1) >> shifts) & np.uint8(2**bits - 1)
    return numbers.reshape(rows, -1)[:, :columns]


def columns_of(
    packed: NDArray[np.uint8], bits: int, rows: int, columns: int, signed: bool, narrow: bool
) -> NDArray[Any]:
    """That matrix transposed; less the middle of its range if `signed`; in 4 bits if `narrow`."""
    numbers: NDArray[Any] = unpacked(packed, bits, rows, columns).T
    if signed:
        numbers = (numbers - np.uint8(2 ** (bits - 1))).view(np.int8)
    if narrow:
        numbers = numbers.astype(ml_dtypes.int4 if signed else ml_dtypes.uint4)
    return np.ascontiguousarray(numbers)
