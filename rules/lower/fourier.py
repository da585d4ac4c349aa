"""The table of a discrete Fourier transform."""

import numpy as np
from numpy.typing import NDArray

_MOST_ENTRIES = 2**27  # the table is stored in the model


def waves(length: int, bins: int, parts: int, inverse: bool) -> NDArray[np.float64] | None:
    """The weights by frequency and its part, by the signal's part (1 if real), and by sample."""
    if 2 * bins * parts * length > _MOST_ENTRIES:
        return None
    angles = np.outer(np.arange(bins), np.arange(length)) % length * (2 * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles)
    if inverse:
        cos, sin = cos / length, -sin / length
    table = np.array([[cos, sin], [-sin, cos]])[:, :parts]
    return table.transpose(2, 0, 1, 3).reshape(2 * bins, parts, length)
