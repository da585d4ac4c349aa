"""Asks z3. This is the only module that imports it."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from ..errors import UsageError

try:
    import z3
except ImportError:
    raise UsageError(
        "--prove needs the solver z3, which is not installed: pip install '.[prove]'"
    ) from None

# In z3's own count of steps, so that a busy machine changes no verdict.
_STEPS_ON_BITS = 6_000_000  # one or two seconds
_STEPS_ON_REALS = 200_000
_STEPS_PER_RULE = 40_000_000
# z3 counts few steps while it factors polynomials. This ends such a question, which has no answer.
_LAST_RESORT_MS = 60_000


@dataclass(frozen=True)
class Answer:
    kind: Literal["unsatisfiable", "satisfiable", "unknown"]
    model: dict[str, Any]


class Solver:
    """For one rule. It answers each question once."""

    def __init__(self) -> None:
        self._answers: dict[str, Answer] = {}
        self._left = _STEPS_PER_RULE

    def ask(self, lines: list[str], has_reals: bool, share: float = 1.0) -> Answer:
        """Whether the assertions can all hold, within that share of the usual limit."""
        text = "\n".join(lines)
        if text not in self._answers:
            limit = int(share * (_STEPS_ON_REALS if has_reals else _STEPS_ON_BITS))
            self._answers[text] = self._solve(text, has_reals, min(limit, self._left))
        return self._answers[text]

    def _solve(self, text: str, has_reals: bool, limit: int) -> Answer:
        if limit <= 0:
            return Answer("unknown", {})
        context = z3.Context()  # a fresh one, which no earlier question sways
        # z3's usual strategy for reals changes methods by the clock.
        solver = z3.SimpleSolver(ctx=context) if has_reals else z3.Solver(ctx=context)
        solver.set(rlimit=limit, timeout=_LAST_RESORT_MS)
        solver.from_string(text)
        result = solver.check()
        self._left -= dict(iter(solver.statistics())).get("rlimit count", 0)
        if result != z3.sat:
            return Answer("unsatisfiable" if result == z3.unsat else "unknown", {})
        model = solver.model()
        constants = (name for name in model.decls() if not name.arity())
        return Answer("satisfiable", {name.name(): _plain(model[name]) for name in constants})


def _plain(value: Any) -> Any:
    if z3.is_bv_value(value):
        return value.as_long()
    if z3.is_algebraic_value(value):
        value = value.approx(30)
    if z3.is_rational_value(value):
        return float(max(min(value.as_fraction(), Fraction(10**300)), -Fraction(10**300)))
    return z3.is_true(value)
