"""Lines a Reshape's freed dimensions up with its target, by where they lie in the flat tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import onnx_ir as ir

from ...operators.inference import NotKnownError
from ...operators.shapes import Dim, dims
from ...operators.shapes.polynomial import exact_quotient
from .declared import show
from .edits import Edit
from .sizes import BakedError, Extent, Sizes, operand

# For each axis of a target, its factors in order.
Groups = list[list[Extent]]


def edges(shape: Sequence[Dim]) -> list[Dim]:
    """How many indices there are before each axis, and in all."""
    return list(accumulate([1, *shape], mul))


def size_of(group: Sequence[Extent]) -> Dim:
    return dims.product(factor.size for factor in group)


def line_up(
    factors: Sequence[Extent], target: Sequence[Dim], entries: Sequence[Dim | None] = ()
) -> Groups | None:
    """Share out the factors among the axes of the old `target`; None if that is ambiguous.

    `entries` are the target as the model writes it, where a -1 or a symbol shows the intent.
    """
    bounds, starts = edges(target), edges([factor.old for factor in factors])
    places: dict[int, int] = {}
    open_axis = None
    for index, factor in enumerate(factors):
        if not factor.is_free:
            continue
        earliest = max(places.values(), default=0)
        if factor.old == 1:
            axis = _place_one(factors, index, target, entries, places)
        elif (axis := _holder(bounds, starts[index], starts[index + 1])) is None:
            axis = _open_axis(bounds, starts[index], starts[index + 1], entries)
            if axis is not None and open_axis is None:
                open_axis = axis
                continue
            return None
        if axis is None or axis < earliest:
            return None
        places[index] = axis
    groups = []
    for axis in range(len(target)):
        inside = [(starts[index], factors[index]) for index in places if places[index] == axis]
        groups.append(_with_gaps(inside, bounds[axis], bounds[axis + 1]))
    if open_axis is not None:
        groups[open_axis] = [f for f in groups[open_axis] if f.is_free and f.old == 1]
        rest = size_of(factors) // size_of([factors[index] for index in places])
        fixed = size_of([factor for group in groups for factor in group if not factor.is_free])
        groups[open_axis].append(Extent(rest // fixed, target[open_axis]))
    return groups


def _divides(a: Dim, b: Dim) -> bool:
    return exact_quotient(b, a) is not None


def _holder(bounds: list[Dim], start: Dim, stop: Dim) -> int | None:
    axes = range(len(bounds) - 1)
    return next(
        (a for a in axes if _divides(bounds[a], start) and _divides(stop, bounds[a + 1])), None
    )


def _open_axis(
    bounds: list[Dim], start: Dim, stop: Dim, entries: Sequence[Dim | None]
) -> int | None:
    """Of the axes that a factor is split into, the one that is -1 or computed at run time."""
    for axis, entry in enumerate(entries):
        apart = _divides(bounds[axis + 1], start) or _divides(stop, bounds[axis])
        if not apart and (entry == -1 or not isinstance(entry, int)):
            return axis
    return None


def _place_one(
    factors: Sequence[Extent],
    index: int,
    target: Sequence[Dim],
    entries: Sequence[Dim | None],
    places: dict[int, int],
) -> int | None:
    """A size of 1 has no width: any axis that touches its place keeps the elements in order."""
    bounds, starts = edges(target), edges([factor.old for factor in factors])
    start, earliest = starts[index], max(places.values(), default=0)
    touching = [
        axis
        for axis in range(earliest, len(target))
        if _divides(bounds[axis], start) and _divides(start, bounds[axis + 1])
    ]
    slots = [axis for axis in touching if target[axis] == 1]
    peers = [i for i, factor in enumerate(factors) if factor.old == 1 and starts[i] == start]
    vacant = [axis for axis in slots if axis not in places.values()]
    for hint in (factors[index].size, -1):
        if hinted := [axis for axis in vacant if entries and entries[axis] == hint]:
            return hinted[0]
    if len(slots) == len(peers):
        return slots[peers.index(index)]
    if slots:
        return index if index in vacant else (vacant or slots[-1:])[0]
    if -1 in entries and entries.index(-1) in touching:
        return entries.index(-1)
    # A batch leads the heads that follow it, and is not mixed with the features at the end.
    inner = [axis for axis in touching if axis < len(target) - 1]
    return max(inner or touching, default=None)


def _with_gaps(inside: list[tuple[Dim, Extent]], start: Dim, stop: Dim) -> list[Extent]:
    group = []
    for begin, factor in (*inside, (stop, None)):
        if (gap := begin // start) != 1:
            group.append(Extent(gap, gap))
        if factor is not None:
            group.append(factor)
            start = begin * factor.old
    return group


def _all_factors(sizes: Sizes, value: ir.Value) -> list[Extent]:
    axes = range(len(sizes.extents(value)))
    return [factor for axis in axes for factor in sizes.factors(value, axis)]


def _note(sizes: Sizes, value: ir.Value, groups: Groups) -> None:
    sizes.merged[value] = {size_of(group): tuple(group) for group in groups if len(group) > 1}


def flatten(sizes: Sizes, node: ir.Node) -> list[Edit]:
    data, cut = operand(node, 0), node.attributes.get_int("axis", 1)
    axes = range(len(sizes.extents(data)))
    halves = [
        [f for a in half for f in sizes.factors(data, a)] for half in (axes[:cut], axes[cut:])
    ]
    _note(sizes, node.outputs[0], halves)
    return []


def concat(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """Equal parts in a row are a dimension of their own."""
    parts, axis = list(map(sizes.extents, node.inputs)), node.attributes.get_int("axis", 0)
    if parts[0] and parts[0][axis].is_free and all(part == parts[0] for part in parts):
        group = (Extent(len(parts), len(parts)), *sizes.factors(operand(node, 0), axis))
        sizes.merged[node.outputs[0]][size_of(group)] = group
    return []


def reshape(sizes: Sizes, node: ir.Node) -> list[Edit]:
    data, target = operand(node, 0), sizes.old_shape(node.outputs[0])
    entries = entries_of(sizes, node)
    if not sizes.is_free(data) or target is None or entries is None or 0 in target:
        return []
    factors = _all_factors(sizes, data)
    groups = line_up(factors, target, entries)
    if groups is not None:
        _note(sizes, node.outputs[0], groups)
    if _follows_already(factors, entries):
        return []
    if groups is None or _hides_a_one(sizes, factors, target):
        shape = show(extent.size for extent in sizes.extents(data))
        raise BakedError(
            node, f"it is ambiguous how {shape} should be shaped as {show(target)} was"
        )
    wanted = list(map(size_of, groups))
    fixed = ((e, size) for e, size in zip(entries, wanted, strict=True) if isinstance(e, int))
    if all(entry in (-1, size) for entry, size in fixed):
        return []
    return [Edit.target("free_reshape", node, 1, _spelled(wanted, sizes.new.shape(data) or ()))]


def _hides_a_one(sizes: Sizes, factors: Sequence[Extent], target: Sequence[Dim]) -> bool:
    """Whether a size of 1 is an unknown part of a factor, or a length with a choice of axes."""
    spare = target.count(1) > sum(factor.old == 1 for factor in factors)
    return any(
        (spare and sizes.lengths_in(size)) if old == 1 else sizes.ones_in(size)
        for size, old in factors
    )


def entries_of(sizes: Sizes, node: ir.Node) -> list[Dim | None] | None:
    """The target, with the dimensions that its zeros copy."""
    site = sizes.site(node)
    try:
        entries, shape = site.elements(1), site.shape(0)
    except NotKnownError:
        return None
    copied = () if site.get("allowzero") else shape
    return [copied[i] if e == 0 and i < len(copied) else e for i, e in enumerate(entries)]


def _follows_already(factors: Sequence[Extent], entries: Sequence[Dim | None]) -> bool:
    """Whether the target names every freed size itself."""
    named = dims.product(entry for entry in entries if entry is not None)
    return _divides(size_of([factor for factor in factors if factor.is_free]), named)


def _spelled(wanted: list[Dim], shape: Sequence[Dim]) -> list[Dim]:
    """With 0 and -1, most targets stay constant."""
    entries = [
        0 if not isinstance(size, int) and [size] == list(shape[axis : axis + 1]) else size
        for axis, size in enumerate(wanted)
    ]
    computed = [axis for axis, entry in enumerate(entries) if not isinstance(entry, int)]
    # What a -1 stands for is inferred only where it leaves no remainder.
    if len(computed) == 1 and dims.product(wanted) == dims.product(shape):
        entries[computed[0]] = -1
    return entries
