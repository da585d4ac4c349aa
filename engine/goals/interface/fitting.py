"""Whether a computed tensor can stand for a model's input: by its type, shape and range."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from ...graph.body import Body
from ...operators.decline import Cause, Decline
from ...operators.numbers import type_name
from ..sizes.declared import is_name, show, stated
from .describing import identifier, shape_of
from .naming import listed

_ROUNDING = 1e-6  # relative; the analysis rounds outward, so 255 / 255 ends just above 1


def require_type(body: Body, value: ir.Value, formal: ir.Value, place: str) -> None:
    """`place` names the input `formal`. A type that is unknown is left to the runtime's check."""
    fact, wanted = body.facts.of(value), formal.dtype
    dtype = fact.members.dtype if fact.members else fact.dtype
    if dtype is None or wanted is None or isinstance(formal.type, ir.OptionalType):
        return
    if isinstance(formal.type, ir.SequenceType) != bool(fact.members):
        kinds = ("a tensor", "a sequence") if fact.members else ("a sequence", "a tensor")
        raise Decline(Cause.TYPE, f"{place} takes {kinds[0]}, and is given {kinds[1]}")
    if dtype != wanted:
        problem = f"{place} takes {type_name(wanted)}, and is given {type_name(dtype)}"
        raise Decline(Cause.TYPE, f"{problem}; write Cast(..., to={type_name(wanted)})")


def other_shape(
    body: Body, value: ir.Value, formal: ir.Value, place: str
) -> list[int | str] | None:
    """The value's shape in the terms of `--shape`, unless it has all the fixed sizes of `formal`.

    Declines another rank, which no change of sizes can mend.
    """
    wanted = stated(formal)
    if wanted is None or not isinstance(formal.type, ir.TensorType):
        return None
    found = shape_of(body, value)
    if found is None:
        if any(isinstance(size, int) for size in wanted):
            problem = f"{place} has the shape {show(wanted)}, and is given one of unknown rank"
            raise Decline(Cause.MISFIT, f"{problem}; Reshape(...) can state it")
        return None
    if len(found) != len(wanted):
        raise Decline(Cause.MISFIT, misfit(formal, found, place))
    if all(size == given for size, given in zip(wanted, found, strict=True) if type(size) is int):
        return None
    return [size if isinstance(size, int) or is_name(size) else identifier(size) for size in found]


def misfit(formal: ir.Value, found: Sequence[int | str], place: str) -> str:
    return f"{place} has the shape {show(stated(formal) or ())}, and is given {show(found)}"


def require_range(body: Body, value: ir.Value, ends: tuple[float, float], place: str) -> None:
    """Earlier rewrites may rely on a declared range, so it has to be proved."""
    found, (low, high) = body.ranges.of(value), ends
    dtype = body.facts.dtype(value)
    is_float = dtype is not None and dtype.is_floating_point()
    below, above = (_ROUNDING * abs(end) if is_float else 0 for end in ends)
    if low - below <= found.low and found.high <= high + above:
        return
    problem = (
        f"{place} has the declared range {low:g} to {high:g}, "
        f"and is given values that may lie from {found.low:g} to {found.high:g}"
    )
    narrowing = f"--range for {listed(sorted(found.inputs))}, or " if found.inputs else ""
    raise Decline(Cause.MISFIT, f"{problem}; {narrowing}Clip(...) may settle it")
