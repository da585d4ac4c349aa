"""The matrix that resizes one axis."""

import numpy as np
from numpy.typing import NDArray

_MOST_ENTRIES = 2**24  # the matrix is stored in the model


def spread_out(
    places: NDArray[np.int64], weights: NDArray[np.float32], length: int
) -> NDArray[np.float32] | None:
    """A row for each of `length` elements, from tables that have a column for each result."""
    results = places.shape[-1]
    if length * results > _MOST_ENTRIES:
        return None
    matrix = np.zeros((length, results), np.float32)
    np.add.at(matrix, (places, np.arange(results)), weights)
    return matrix
