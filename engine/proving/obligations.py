"""What must be shown of one path through a rule, and what may be used to show it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir

from ..operators.arguments import UndefinedError
from ..operators.meanings.operands import as_terms
from ..operators.meanings.terms import BOOL, Pool, Term, is_finite
from .deciding import NotShown
from .execution import Rewrite
from .original import Original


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
