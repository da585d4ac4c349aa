"""Tables that turn a scatter with constant indices into gathers."""

import numpy as np
from numpy.typing import NDArray

_MOST_ENTRIES = 2**24  # a table is stored in the model
_MOST_TURNS = 64


def sources(places: NDArray[np.int64], count: int) -> NDArray[np.int64] | None:
    """For each of `count` rows, its place among the old rows followed by the updates."""
    if not _usable(places, count):
        return None
    table = np.arange(count, dtype=np.int64)
    table[places.ravel()] = count + np.arange(places.size)
    return table


def contributions(places: NDArray[np.int64], count: int) -> list[NDArray[np.int64]] | None:
    """For each turn and row, the update that it takes then; one past the last if none."""
    if not _usable(places, count):
        return None
    order = np.argsort(places, axis=None, kind="stable")
    rows = places.ravel()[order]
    turns = np.arange(rows.size) - np.searchsorted(rows, rows)
    needed = int(turns.max(initial=0)) + 1
    if needed > _MOST_TURNS or needed * count > _MOST_ENTRIES:
        return None
    table = np.full((needed, count), rows.size, np.int64)
    table[turns, rows] = order
    return list(table)


def _usable(places: NDArray[np.int64], count: int) -> bool:
    return count <= _MOST_ENTRIES and bool(((places >= 0) & (places < count)).all())
