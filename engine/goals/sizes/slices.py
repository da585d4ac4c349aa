"""Slices of a freed dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...operators.inference import Inference, NotKnownError, numbers
from ...operators.shapes import Dim
from .edits import Edit
from .sizes import AmbiguousNumberError, Sizes, operand

_FAR = 2**31 - 1  # an end from here on means "to the end"


class Cut(NamedTuple):
    """What a Slice does to one axis, and where in its lists that stands."""

    position: int
    axis: int
    start: Dim | None
    end: Dim | None
    step: Dim | None

    def edit(self, site: Inference, index: int, bound: Dim) -> Edit | None:
        entries = site.input(index).elements
        if entries is None or None in entries:
            return None
        return Edit.target(
            "free_slice", site.node, index, with_entry(entries, self.position, bound)
        )


def with_entry(entries: Sequence[Dim | None], position: int, entry: Dim) -> list[Dim]:
    known = [entry for entry in entries if entry is not None]
    known[position] = entry
    return known


def cuts(site: Inference) -> list[Cut]:
    try:
        starts, ends = site.maybe_list("starts") or (), site.maybe_list("ends") or ()
        axes = numbers(site.maybe_list("axes") or range(len(starts)))
        steps = site.maybe_list("steps") or (1,) * len(starts)
        rank = len(site.shape()) or 1
    except NotKnownError:
        return []
    rows = zip(axes, starts, ends, steps, strict=False)
    return [Cut(position, axis % rank, *rest) for position, (axis, *rest) in enumerate(rows)]


def slice_(sizes: Sizes, node: ir.Node) -> list[Edit]:
    site, extents = sizes.site(node), sizes.extents(operand(node, 0))
    for cut in cuts(site) if extents else ():
        size, old = extent = extents[cut.axis]
        if not extent.is_free or not isinstance(old, int):
            continue
        if cut.end == old and _is_near_front(cut.start, old) and not sizes.lengths_in(size):
            if edit := cut.edit(site, 2, _FAR):
                return [edit]
        elif not _is_ambiguous(cut, old, bool(sizes.ones_in(size))):
            continue
        raise AmbiguousNumberError(
            node, f"it is ambiguous what {cut.start}:{cut.end} of {old} should be of {size}"
        )
    return []


def _is_near_front(index: Dim | None, old: int) -> bool:
    return isinstance(index, int) and 0 <= 2 * index < old


def _is_ambiguous(cut: Cut, old: int, has_rows: bool) -> bool:
    """Whether a bound may have been computed from the size: it is in the middle or at the end.

    So may both bounds of a cut that leaves as much in front as behind.
    """
    start, end = cut.start, cut.end
    if isinstance(start, int) and isinstance(end, int) and 0 < start < end == old - start:
        return True
    for bound in (cut.start, cut.end):
        if isinstance(bound, int) and 0 < abs(bound) < _FAR:
            if has_rows or (abs(bound) > 1 and 2 * abs(bound) == old):
                return True
            if bound in (old, old - 1, -old):
                return True
    return False
