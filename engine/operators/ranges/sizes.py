"""The bounds of sizes, given that no axis reaches 2^31."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

from ..shapes import Dim, Symbolic, dims
from ..shapes.polynomial import Atom, bounds
from .interval import Interval

LONGEST_AXIS = 2**31 - 1
# With these a size may be 0 although no axis of an input is, as that of `x[1:]`.
_CUTTING = ("min", "max", "mod")


def _with_input_axes_from(shortest: int) -> Callable[[Dim], Dim]:
    @lru_cache(maxsize=4096)
    def bounded(atom: Atom) -> Dim | None:
        if atom.operands or atom.age:
            return None
        low, high = max(atom.low, shortest), min(atom.high, LONGEST_AXIS)
        return Symbolic({(Atom(atom.label, (), low, high),): 1})

    return lru_cache(maxsize=4096)(lambda size: dims.substitution(bounded)(size))


_with_bounded_axes = _with_input_axes_from(0)
#: Says a size anew for the runs on which no axis of an input is empty.
with_filled_axes = _with_input_axes_from(1)


def of_size(size: Dim) -> Interval:
    """The range of a whole number that is computed from sizes."""
    if not isinstance(size, Symbolic):
        return Interval(size, size, whole=True)
    low, high = bounds(_with_bounded_axes(size))
    if size.is_length:
        low, high = max(low, 0), min(high, LONGEST_AXIS)
    return Interval(low, high, whole=True, sizes=True)


def of_axis(size: Dim) -> Interval:
    return of_size(size).clamped(0, LONGEST_AXIS)


def is_filled(size: Dim) -> bool:
    """Whether an axis is not empty, provided that no axis of an input is."""
    if not isinstance(size, Symbolic):
        return size > 0
    if dims.at_least(with_filled_axes(size), 1):
        return True
    # What remains are the results of windows, which fail on an input that is too small.
    return all(not atom.age and not _cuts(atom) for atom in size.atoms())


def _cuts(atom: Atom) -> bool:
    inner = (part for x in atom.operands if isinstance(x, Symbolic) for part in x.atoms())
    return atom.label in _CUTTING or any(map(_cuts, inner))


def count_of(axes: Iterable[Dim] | None) -> Interval:
    """How many elements these axes hold together. None stands for axes that are not known."""
    if axes is None:
        return Interval(0, 2**63 - 1, whole=True, sizes=True)
    each = [(of_axis(size), is_filled(size)) for size in axes]
    low = math.prod(max(size.low, filled) for size, filled in each)
    high = min(math.prod(size.high for size, _ in each), 2**63 - 1)
    return Interval(min(low, high), high, whole=True, sizes=any(size.sizes for size, _ in each))
