"""Where the axes of one value go when the node that reads or makes it is permuted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ...operators.axis_maps import Axes
from ...operators.shapes.fact import Shape

#: For each axis of the new value, its place in the old one. None is a new axis of size 1.
Arrangement: TypeAlias = tuple[int | None, ...]


def arrangement(axes: Axes, order: Axes, shape: Shape, broadcasts: bool = False) -> Arrangement:
    """Of a value that has these of a node's axes, if the node takes its axes in that order."""
    places = [axes.index(axis) if axis in axes else None for axis in order]
    if broadcasts:
        first = next((at for at, place in enumerate(places) if place is not None), len(places))
        return canonical(places[first:], shape)
    return canonical(permutation(places), shape)


def canonical(places: Sequence[int | None], shape: Shape) -> Arrangement:
    """Axes of size 1 are interchangeable, so they are listed in ascending order."""
    units = [place for place, size in enumerate(shape) if size == 1]
    ascending = iter(units)
    return tuple(next(ascending) if place in units else place for place in places)


def permutation(places: Sequence[int | None]) -> Axes:
    """The `perm` of the Transpose that it takes."""
    return tuple(place for place in places if place is not None)


def inverse(perm: Sequence[int]) -> Axes:
    return tuple(map(perm.index, range(len(perm))))


def is_identity(places: Sequence[int | None]) -> bool:
    return all(place == at for at, place in enumerate(places))


def keeps_order(places: Arrangement, shape: Shape) -> bool:
    """Whether the elements stay in their order, as only axes of size 1 move."""
    moved = [place for place in permutation(places) if shape[place] != 1]
    return moved == sorted(moved)


def arranged_shape(places: Arrangement, shape: Shape) -> Shape:
    return tuple(1 if place is None else shape[place] for place in places)
