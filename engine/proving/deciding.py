"""Decides whether two terms are equal wherever some premises hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..operators.meanings.terms import DOUBLE, Term, TooManyTerms, in_order, is_finite, walk
from .encoding import AbstractEncoding, Encoding
from .normal_form import Normalizer
from .real_encoding import RealEncoding, SearchEncoding
from .solver import Answer, Solver

Witness = dict[Term, Any]  # values for variables, on which the two may differ

_MOST_PREMISE_TERMS = 200
_OUT_OF_STEPS = "the solver ran out of steps"
_MOST_GUESSES = 6
_FAR = 1 / 16
_SIDE_QUESTION = 0.3  # the share of the usual effort for a question that need not be answered


class NotShown(Exception):
    """The message says why."""


class Decider:
    """For one path. `try_witness` raises if the runtime confirms what the solver has found."""

    def __init__(
        self,
        solver: Solver,
        premises: Iterable[Term],
        is_general: bool,
        tolerance: float,
        try_witness: Callable[[Witness], None],
    ) -> None:
        self._solver, self._is_general = solver, is_general
        self._tolerance, self._try_witness = tolerance, try_witness
        self._premises = dict.fromkeys(
            part
            for premise in premises
            for part in (premise.args if premise.op == "and" else [premise])
        )
        self._index: dict[Term, list[tuple[Term, set[Term]]]] | None = None
        self._normalizers: dict[int, Normalizer] = {}

    def is_exact(self, a: Term, b: Term, real_will_do: bool) -> bool:
        """Whether they are equal bit for bit, or else only in exact arithmetic."""
        if a is b:
            return not a.is_unordered
        if b.equals(True) and a in self._premises:
            return True
        is_ordered = not (a.is_unordered or b.is_unordered)
        tries_bits_first = not a.sort.is_float or (
            is_ordered and not real_will_do and _unknown_parts(a) == _unknown_parts(b)
        )
        reasons = []
        for by_bits in (tries_bits_first, not tries_bits_first):
            if not by_bits and not any(term.is_rounded for term in walk(a, b)):
                continue  # then nothing is rounded that exact arithmetic could set right
            try:
                (self._by_bits if by_bits else self._by_reals)(a, b)
                return by_bits and is_ordered
            except NotShown as error:
                reasons.append(str(error))
            except TooManyTerms:
                reasons.append("the formulas are too large for the solver")
        with suppress(TooManyTerms, NotShown):
            self._search(a, b)
        raise NotShown(_OUT_OF_STEPS if _OUT_OF_STEPS in reasons else reasons[-1])

    def _search(self, a: Term, b: Term) -> None:
        """Look further for a counterexample, in ways that could prove nothing."""
        premises = self._relevant(a, b)
        # Without the circuits of products the solver finds the rare value, if not the others.
        sketch = AbstractEncoding([a, b, *premises])
        answer = self._answer(sketch, premises, sketch.same(a, b), _SIDE_QUESTION)
        if sketch.is_abstract and answer.kind == "satisfiable":
            for x in islice(sketch.variables, _MOST_GUESSES):
                self._try_witness({x: sketch.value_of(x, answer.model)})
        # What it has found so far may be a rounding error, so it is asked for a large difference.
        if a.sort.is_float:
            encoding = SearchEncoding([a, b, *premises], 0)
            self._ask(encoding, premises, encoding.near(a, b, self._tolerance + _FAR))

    def _by_bits(self, a: Term, b: Term) -> None:
        premises = self._relevant(a, b)
        sketch = AbstractEncoding([a, b, *premises])
        if sketch.is_abstract and self._follows(sketch, premises, sketch.same(a, b)):
            return
        encoding = Encoding([a, b, *premises])
        self._ask(encoding, premises, encoding.same(a, b))

    def _by_reals(self, a: Term, b: Term) -> None:
        precision = a.sort.bits if a.sort.is_float else DOUBLE.bits
        with suppress(TooManyTerms):
            form_of = self._normalizer(precision).form_of
            if a.sort.is_float and form_of(a) == form_of(b):
                return
        premises = self._relevant(a, b)
        encoding = RealEncoding([a, b, *premises], precision)
        is_approximate = self._tolerance and a.sort.is_float
        goal = encoding.near(a, b, self._tolerance) if is_approximate else encoding.same(a, b)
        self._ask(encoding, premises, goal)

    def _ask(self, encoding: Encoding, premises: Sequence[Term], goal: str) -> None:
        answer = self._answer(encoding, premises, goal)
        if answer.kind == "unknown":
            raise NotShown(_OUT_OF_STEPS)
        if answer.kind == "satisfiable":
            self._try_witness({x: encoding.value_of(x, answer.model) for x in encoding.variables})
            raise NotShown("the solver cannot show that both sides are equal")

    def _follows(self, encoding: Encoding, premises: Sequence[Term], goal: str) -> bool:
        return self._answer(encoding, premises, goal, _SIDE_QUESTION).kind == "unsatisfiable"

    def _answer(
        self, encoding: Encoding, premises: Sequence[Term], goal: str, share: float = 1.0
    ) -> Answer:
        given = [f"(assert {encoding[premise]})" for premise in premises]
        lines = [*encoding.lines, *given, f"(assert (not {goal}))"]
        return self._solver.ask(lines, isinstance(encoding, RealEncoding), share)

    def _normalizer(self, precision: int) -> Normalizer:
        def is_bounded(term: Term) -> bool:
            if term.op == "constant" or is_finite(term) in self._premises:
                return not is_finite(term).equals(False)
            index = self._indexed()
            if not all(part in index for part in walk(term) if part.op == "variable"):
                return False
            premises = self._relevant(term)
            encoding = RealEncoding([term, *premises], precision)
            return self._follows(encoding, premises, encoding[term].finite)

        if precision not in self._normalizers:
            equal = (premise.args for premise in self._premises if premise.op == "equal")
            pairs = (pair for sides in equal for pair in (sides, sides[::-1]))
            values = {
                x: value for x, value in pairs if (x.op, value.op) == ("variable", "constant")
            }
            for premise in self._premises:
                values |= {premise: premise.like(True), ~premise: premise.like(False)}
            self._normalizers[precision] = Normalizer(precision, values, is_bounded)
        return self._normalizers[precision]

    def _indexed(self) -> dict[Term, list[tuple[Term, set[Term]]]]:
        """For each variable, the premises that speak of it, with all their variables."""
        if self._index is None:
            self._index = {}
            for premise in self._premises:
                if len(parts := list(walk(premise))) <= _MOST_PREMISE_TERMS:
                    variables = {part for part in parts if part.op == "variable"}
                    for variable in variables:
                        self._index.setdefault(variable, []).append((premise, variables))
        return self._index

    def _relevant(self, *terms: Term) -> list[Term]:
        """The premises that speak of these terms' variables.

        For all shapes they must speak of no others: an operand may have no further element.
        """
        variables, index = {x for x in walk(*terms) if x.op == "variable"}, self._indexed()
        found = (entry for variable in variables for entry in index.get(variable, ()))
        return list(in_order({x for x, own in found if not self._is_general or own <= variables}))


def _unknown_parts(term: Term) -> set[Term]:
    """The results whose last digits are up to a kernel."""
    return {part for part in walk(term) if part.op in ("smooth", "inexact")}
