"""A normal form for floats in exact arithmetic: sums of products, with rational coefficients.

It uses only laws that also hold for infinities and NaN. Sums and products may be reordered.
A factor is multiplied into a sum, and terms of opposite signs cancel, only where they are known to
be finite.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np

from ..operators.meanings.terms import Sort, Term, TooManyTerms, walk

Atoms = tuple[int, ...]
#: By the factors, and by the sign if those may be infinite or NaN; else by 0.
Polynomial = dict[tuple[Atoms, int], Fraction | int]

_MOST_PRODUCTS = 300_000
_LARGEST_DENOMINATOR = 1000
_KEEP_FINITE = frozenset(["exp", "erf", "sin", "cos", "atan", "abs", "max", "min", "where"])


@lru_cache(maxsize=4096)
def intended(value: float, sort: Sort) -> Fraction:
    """The number that a factor or a term stands for: 1/6 if it is the float nearest to that."""
    exact = Fraction(value)
    simple = exact.limit_denominator(_LARGEST_DENOMINATOR)
    with np.errstate(all="ignore"):
        roundings = float(sort.dtype.type(float(simple))), float(np.float32(float(simple)))
    return simple if value in roundings else exact


def is_transparent(term: Term, precision: int) -> bool:
    """Whether it is its first operand, in exact arithmetic.

    A cast to fewer bits than the result has is not: it loses what the result would have kept.
    """
    if term.op == "cast" and term.sort.is_float and term.args[0].sort.is_float:
        return term.sort.bits >= min(precision, term.args[0].sort.bits)
    return term.op in ("inexact", "unordered")


class Normalizer:
    def __init__(
        self, precision: int, values: Mapping[Term, Term], is_finite: Callable[[Term], bool]
    ) -> None:
        """`values` has the terms that equal a constant, and `is_finite` asks the premises."""
        self._precision, self._values, self._is_bounded = precision, values, is_finite
        self._forms: dict[Term, Polynomial] = {}
        self._atoms: dict[Hashable, int] = {}
        self._finite: set[int] = set()
        self._inverses: dict[int, int] = {}
        self._products = 0

    def form_of(self, term: Term) -> Hashable:
        """Floats that have one form are equal in exact arithmetic."""
        for part in walk(term, known=self._forms):
            self._forms[part] = self._form(part) if part.sort.is_float else {}
        return _frozen(self._forms[term])

    def _form(self, term: Term) -> Polynomial:
        if is_transparent(term, self._precision):
            return self._forms[term.args[0]]
        if (term := self._values.get(term, term)).op == "constant" and math.isfinite(term.value):
            return _number(Fraction(term.value))
        match term.op:
            case "add" | "sum":
                return self._sum(map(self._operand, term.args))
            case "mul" | "product":
                return reduce(self._times, map(self._operand, term.args))
            case "div":
                return self._times(self._operand(term.args[0]), self._inverse(term.args[1]))
            case "where" if term.args[0] in self._values:
                return self._forms[term.args[1 if self._values[term.args[0]].value else 2]]
            case "neg":
                return self._times(_number(-1), self._forms[term.args[0]])
        return self._function(term)

    def _operand(self, term: Term) -> Polynomial:
        if term.op == "constant" and math.isfinite(term.value):
            return _number(intended(term.value, term.sort))
        return self._forms[term]

    def _function(self, term: Term) -> Polynomial:
        name = term.value if term.op == "smooth" else term.op
        forms = [self._forms[arg] for arg in term.args if arg.sort.is_float]
        key: Hashable = term
        if term.op == "constant":
            key = repr(term.value)
        elif term.op in ("max", "min"):
            key = name, frozenset(map(_frozen, forms))
        elif term.op in ("smooth", "sqrt", "abs", "where"):
            key = name, *(_frozen(self._forms[x]) if x.sort.is_float else x for x in term.args)
        elif term.op == "cast" and not forms and term.sort.bits >= self._precision:
            key = name, term.args[0]
        if key not in self._atoms:
            is_bounded = name in _KEEP_FINITE or (name == "cast" and not forms)
            is_bounded = is_bounded and all(map(self._is_finite, forms))
            self._atom(key, is_bounded or self._is_bounded(term))
        return self._monomial((self._atoms[key],), 1)

    def _atom(self, key: Hashable, is_finite: bool) -> int:
        if key not in self._atoms and is_finite:
            self._finite.add(len(self._atoms))
        return self._atoms.setdefault(key, len(self._atoms))

    def _is_finite(self, form: Polynomial) -> bool:
        return not any(sign for _, sign in form)

    def _monomial(self, atoms: Atoms, factor: Fraction | int) -> Polynomial:
        if self._finite.issuperset(atoms):
            return {(atoms, 0): factor} if factor else {}
        if not factor:  # NaN if the other factors are not finite
            atoms, factor = tuple(sorted((*atoms, self._atom("zero", True)))), 1
        return {(atoms, 1 if factor > 0 else -1): factor}

    def _sum(self, forms: Iterable[Polynomial]) -> Polynomial:
        found: Polynomial = {}
        for form in forms:
            for key, factor in form.items():
                found[key] = found[key] + factor if key in found else factor
        return {key: factor for key, factor in found.items() if factor}

    def _times(self, a: Polynomial, b: Polynomial) -> Polynomial:
        # (p + q) * k is p * k + q * k if k is finite.
        if not self._is_finite(b):
            a = self._as_factor(a)
        if not self._is_finite(a):
            b = self._as_factor(b)
        self._products += len(a) * len(b)
        if self._products > _MOST_PRODUCTS:
            raise TooManyTerms
        left, right = (form or {((), 0): 0} for form in (a, b))
        return self._sum(
            self._monomial(self._joined(p, q), x * y)
            for (p, _), x in left.items()
            for (q, _), y in right.items()
        )

    def _joined(self, p: Atoms, q: Atoms) -> Atoms:
        atoms = sorted(p + q)
        for atom in q if self._inverses else ():
            other = self._inverses.get(atom)
            if other in atoms and atom in atoms and self._finite >= {atom, other}:
                atoms.remove(atom)
                atoms.remove(other)
        return tuple(atoms)

    def _as_factor(self, form: Polynomial) -> Polynomial:
        """A sum as one product: its common finite factors, and an atom for what is left."""
        if len(form) < 2:
            return form
        counts = (Counter(x for x in atoms if x in self._finite) for atoms, _ in form)
        shared = reduce(Counter.__and__, counts)
        parts = sorted(
            (tuple((Counter(atoms) - shared).elements()), Fraction(factor))
            for (atoms, _), factor in form.items()
        )
        lead = parts[0][1]
        rest = frozenset((atoms, factor / lead) for atoms, factor in parts)
        atom = self._atom(("sum", rest), self._is_finite(form))
        return self._monomial(tuple(sorted([*shared.elements(), atom])), lead)

    def _inverse(self, term: Term) -> Polynomial:
        form = self._as_factor(self._operand(term))
        if not form:
            return self._monomial((self._atom(repr(math.inf), False),), 1)
        (((atoms, _), factor),) = form.items()
        if new := [atom for atom in atoms if atom not in self._inverses]:
            is_bounded = self._is_bounded(1 / term)
            for atom in new:
                other = self._atom(("inverse", atom), is_bounded)
                self._inverses |= {atom: other, other: atom}
        return self._monomial(
            tuple(sorted(map(self._inverses.__getitem__, atoms))), 1 / Fraction(factor)
        )


def _number(value: Fraction | int) -> Polynomial:
    return {((), 0): int(value) if value.denominator == 1 else value} if value else {}


def _frozen(form: Polynomial) -> Hashable:
    return frozenset(form.items())
