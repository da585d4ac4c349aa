"""Tables that turn a scatter with constant indices into gathers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnx_rules import builds_nodes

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


@builds_nodes
def gathered_in_turn(op: Any, x: Any, steps: list[Any]) -> Any:
    """One Gather after another, for each pair of an axis and its indices."""
    for axis, indices in steps:
        x = op.Gather(x, indices, axis=axis)
    return x


@builds_nodes
def flanked_in_turn(op: Any, x: Any, steps: list[Any]) -> Any:
    """One Concat after another, for each axis with what comes before and after, if anything."""
    for axis, before, after in steps:
        x = op.Concat(*(part for part in (before, x, after) if part is not None), axis=axis)
    return x
