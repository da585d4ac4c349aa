"""A rule's `assumes` clauses on concrete values."""

from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.terms import Literal, walk

from ...backends.runtime import CannotRun
from ...operators.decline import Decline
from ...rewriting.build.evaluator import value_of
from ..rules.clues import variables
from .pieces import Piece
from .samples import ORDINARY, Interval

_USUAL = (ORDINARY, (0.1, 1.0), (-1.0, -0.1), (-0.01, 0.01))


def hold(piece: Piece, read: Callable[[ir.Value], Any]) -> bool | None:
    """Whether the values that a piece ran on meet its rule's assumptions; None if unknown."""

    def concrete(bound: Any) -> Any:
        if isinstance(bound, list):
            return list(map(concrete, bound))
        return read(bound) if isinstance(bound, ir.Value) else bound

    verdict: bool | None = True
    for term in piece.rule.assumptions if piece.rule else ():
        try:
            bindings = {name: concrete(piece.bindings.get(name)) for name in variables(term)}
            if not value_of(term, bindings):
                return False
        except (Decline, CannotRun):
            verdict = None
    return verdict


def intervals(rules: Iterable[Rule]) -> list[Interval]:
    """Ranges to draw floats from: the ordinary one, then some beside the assumptions' numbers."""
    terms = list(walk(*(term for rule in rules for term in rule.assumptions)))
    if not terms:
        return [ORDINARY]
    numbers = (term.value for term in terms if isinstance(term, Literal))
    bounds = sorted({abs(n) for n in numbers if type(n) in (int, float) and 0 < abs(n) < 1e30})
    found = list(_USUAL)
    for bound in bounds:
        for low, high in ((-0.9, 0.9), (0.9, 0.99), (1.01, 1.1), (-0.99, -0.9), (-1.1, -1.01)):
            found.append((low * bound, high * bound))
    return found
