"""NumPy's indexing of a tensor, as Unsqueeze, Slice and Gather."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from .builder import Builder
from .values import definite, describe, now, unknown_about

_FIRST, _LAST = -(2**63), 2**63 - 1


def subscript(builder: Builder, tensor: ir.Value, indices: Sequence[Any]) -> ir.Value:
    """An index is a slice, a number, a list or tensor of numbers, None or `...`."""
    placed = _with_axes(builder, tensor, indices)
    picks = [(axis, index) for axis, index in placed if not isinstance(index, slice | None)]
    _check_picks(builder, indices)
    if new_axes := [axis for axis, index in placed if index is None]:
        tensor = builder.op("Unsqueeze", tensor, new_axes)
    cuts = [(a, index) for a, index in placed if isinstance(index, slice) and index != slice(None)]
    if cuts:
        starts, ends, steps = zip(*(_bounds(builder, tensor, *cut) for cut in cuts), strict=True)
        tensor = builder.op(
            "Slice",
            tensor,
            _vector(builder, starts),
            _vector(builder, ends),
            [axis for axis, _ in cuts],
            list(steps) if set(steps) != {1} else None,
        )
    # In this order no Gather renumbers the axis of a later one.
    for axis, index in sorted(picks, key=lambda pick: -abs(pick[0])):
        _check_range(builder, tensor, axis, index)
        tensor = builder.op("Gather", tensor, index, axis=axis)
    return tensor


def _with_axes(builder: Builder, tensor: ir.Value, indices: Sequence[Any]) -> list[tuple[int, Any]]:
    """Each index with its axis, once the new axes are there."""
    given = [index for index in indices if index is not ...]
    shape = builder.body.facts.shape(tensor)
    rank = None if shape is None else len(shape) + sum(index is None for index in given)
    if rank is not None and len(given) > rank:
        raise Decline(Cause.MISFIT, f"{describe(tensor)} has too few axes for these indices")
    leading = next((place for place, index in enumerate(indices) if index is ...), len(given))
    return [
        (place if place < leading else place - len(given) + (rank or 0), index)
        for place, index in enumerate(given)
    ]


def _check_picks(builder: Builder, indices: Sequence[Any]) -> None:
    """NumPy pairs several lists up, and moves the axis of a list if a number stands apart."""
    facts = builder.body.facts
    picks = {
        place: index
        for place, index in enumerate(indices)
        if index is not ... and not isinstance(index, slice | None)
    }
    lists = 0
    for index in picks.values():
        if is_tensor(index):
            if facts.dtype(index) == ir.DataType.BOOL:
                raise Decline(Cause.TYPE, "a mask is no index; write Where or Compress")
            lists += facts.shape(index) != ()
        else:
            lists += type(index) is list
            _check_whole(definite(index, facts))
    if lists > 1 or (lists and max(picks) - min(picks) >= len(picks)):
        raise Decline(Cause.VALUE, "a list of indices needs brackets of its own, as in x[a][:, b]")


def _check_whole(numbers: Any) -> None:
    if type(numbers) is list:
        for item in numbers:
            _check_whole(item)
    elif isinstance(numbers, bool) or not isinstance(numbers, int):
        raise Decline(Cause.VALUE, f"an index is a whole number, and {describe(numbers)} is none")


def _check_range(builder: Builder, tensor: ir.Value, axis: int, index: Any) -> None:
    size = _size(builder, tensor, axis)
    for number in index if type(index) is list else [index]:
        if size is not None and isinstance(number, int) and not -size <= number < size:
            raise Decline(Cause.MISFIT, f"an axis of size {size} has no index {number}")


def _size(builder: Builder, tensor: ir.Value, axis: int) -> int | None:
    shape = builder.body.facts.shape(tensor)
    size = None if shape is None else shape[axis]
    return size if isinstance(size, int) else None


def _bounds(builder: Builder, tensor: ir.Value, axis: int, cut: slice) -> tuple[Any, Any, int]:
    start, end = _bound(builder, cut.start), _bound(builder, cut.stop)
    step = 1 if cut.step is None else definite(cut.step, builder.body.facts)
    if type(step) is not int or step == 0:
        raise Decline(Cause.VALUE, f"a step cannot be {describe(step)}")
    if step > 0:
        return 0 if start is None else start, _LAST if end is None else end, step
    start = -1 if start is None else start
    # Backwards from before the first element NumPy takes nothing, and Slice takes that element.
    if is_tensor(start) or start < -1:
        size = _size(builder, tensor, axis)
        if is_tensor(start) or size is None:
            raise unknown_about(tensor, "a backward slice of {} may start before its first element")
        if start < -size:
            return 0, 0, 1
    return start, _FIRST if end is None or end == _FIRST else _below_last(end), step


def _below_last(end: Any) -> Any:
    """Going backwards, onnxruntime reads the largest int32 or int64 as "to the very start"."""
    return end - 1 if isinstance(end, int) and end in (2**31 - 1, _LAST) else end


def _bound(builder: Builder, bound: Any) -> Any:
    """None, a number, or a tensor that is known only at run time."""
    bound, facts = now(bound), builder.body.facts
    if bound is None or (is_tensor(bound) and not facts.is_constant(bound)):
        return bound
    number = definite(bound, facts)
    number = number[0] if is_tensor(bound) and type(number) is list and len(number) == 1 else number
    if type(number) is list:
        raise Decline(Cause.VALUE, f"a slice cannot start or end at {describe(number)}")
    _check_whole(number)
    return max(_FIRST, min(number, _LAST))


def _vector(builder: Builder, bounds: Sequence[Any]) -> Any:
    if not any(map(is_tensor, bounds)):
        return list(bounds)
    parts = [_as_entry(builder, bound) if is_tensor(bound) else [bound] for bound in bounds]
    return parts[0] if len(parts) == 1 else builder.op("Concat", *parts, axis=0)


def _as_entry(builder: Builder, bound: ir.Value) -> Any:
    facts = builder.body.facts
    dtype = facts.dtype(bound)
    if dtype is not None and not dtype.is_integer():
        raise Decline(Cause.TYPE, f"a slice cannot start or end at {describe(bound)}, a fraction")
    entry = bound if dtype == ir.DataType.INT64 else builder.op("Cast", bound, to=ir.DataType.INT64)
    return entry if facts.shape(bound) == (1,) else builder.op("Reshape", entry, [1])
