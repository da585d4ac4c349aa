"""What must be shown of one path through a rule, and what may be used to show it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir

from ..operators import record_of
from ..operators.arguments import UndefinedError
from ..operators.call import Call
from ..operators.meanings.operands import as_terms
from ..operators.meanings.terms import BOOL, Pool, Sort, Term, is_finite
from .deciding import NotShown
from .execution import Rewrite
from .original import Original
from .tensors import meaning_of

_GIVE_POSITIONS = ("ArgMax", "ArgMin", "Shape", "Size", "Range", "NonZero")
_INT32 = Sort("i", 32)  # it holds every size


class OtherOperands(NotShown):
    """Unless a guard on shapes rules it out, some operand enlarges only one side."""


def premises_of(original: Original, rewrite: Rewrite) -> list[Term]:
    """The path's conditions, that the original is defined, and that float attributes are finite."""
    defined = (x.condition for x in original.tensors.requirements(rewrite.old))
    return [*rewrite.path.premises, *defined, *map(is_finite, original.attribute_variables)]


def equal_pairs(original: Original, rewrite: Rewrite) -> list[tuple[Term, Term]]:
    """The elements of both sides, and with true each condition for the replacement not to fail."""
    tensors = original.tensors
    expected = [tensors[value] for value in rewrite.old]
    try:
        actual = [tensors[value] for value in rewrite.new]
    except UndefinedError:
        raise NotShown("the replacement may be undefined where the original is not") from None
    true = tensors.pool.constant(True, BOOL)
    if pairs := list(_pairs(expected, actual, tensors.pool)):
        pairs += [(x.condition, true) for x in tensors.requirements(rewrite.new) if x.is_fatal]
    return list(dict.fromkeys(pairs))


def _pairs(expected: Any, actual: Any, pool: Pool) -> Iterable[tuple[Term, Term]]:
    """The elements that must be equal. A list is one of results, or a sequence."""
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [x for both in zip(expected, actual, strict=True) for x in _pairs(*both, pool)]
    if list in (type(expected), type(actual)) or expected.shape != actual.shape:
        raise NotShown("the replacement may have another shape")
    a, b = (as_terms(array, pool).ravel() for array in (expected, actual))
    if a.size and a[0].sort != b[0].sort:
        raise NotShown("the replacement may have another type")
    return zip(a, b, strict=True)


def check_broadcasts(original: Original, rewrite: Rewrite) -> None:
    """Both sides have one shape for all shapes of the operands if they broadcast the same ones."""
    tensors = original.tensors

    def scalars(values: Sequence[ir.Value], names: Sequence[str]) -> set[ir.Value]:
        """What these operators take beside their data, which must not enlarge it."""
        calls = (tensors.calls[x] for x in tensors.upstream(values) if x in tensors.calls)
        given = (call.inputs()[1:] for call in calls if call.signature.name in names)
        return set(tensors.upstream(x for inputs in given for x in inputs if x is not None))

    def operands(value: ir.Value) -> set[ir.Value]:
        leaves = {x for x in tensors.upstream([value], contents=True) if x not in tensors.calls}
        own = {x for x in leaves - original.literals if x in original.inputs or tensors[x].ndim}
        return own - bounds

    bounds = scalars(rewrite.old, ["Clip"])
    restricted = scalars(rewrite.new, ["Clip", "PRelu"])
    is_alike = all(
        operands(a) == operands(b) for a, b in zip(rewrite.old, rewrite.new, strict=True)
    )
    if not is_alike:
        raise OtherOperands("the two sides do not broadcast the same operands")
    if any(map(operands, restricted)):
        raise NotShown("the replacement does not take operands of all shapes")


def check_positions(original: Original, rewrite: Rewrite) -> None:
    """A size or an index that passes through a narrow type is right only on short axes."""
    tensors = original.tensors
    calls = {x: tensors.calls[x] for x in tensors.upstream(rewrite.old) if x in tensors.calls}
    positions = {x for call in calls.values() for x in call.inputs() if x not in _data(call)}
    for value in tensors.upstream([*rewrite.old, *rewrite.new]):
        call, sort = tensors.calls.get(value), tensors.sort(value)
        if call is None or sort is None or sort == BOOL:
            continue
        name, is_read = call.signature.name, not positions.isdisjoint(_data(call))
        is_cast = is_read and name in ("Cast", "CastLike")
        if is_cast and not (sort.holds(_INT32) or sort.holds(tensors.sort(call.data) or _INT32)):
            raise NotShown("a size or an index passes through a type that may not hold it")
        if is_read or name in _GIVE_POSITIONS or (name, value.index()) == ("TopK", 1):
            positions.add(value)


def _data(call: Call) -> list[ir.Value]:
    """The inputs from whose elements the results are computed."""
    meaning = meaning_of(call)
    others = meaning.indices, record_of(call.signature.name).unread
    return [x for i, x in enumerate(call.inputs()) if x and i in meaning.data and i not in others]
