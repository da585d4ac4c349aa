"""Polynomials with integer coefficients over atoms, and what is known of their range.

Atoms are interned, so that they compare by identity and equal polynomials have equal terms.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Mapping
from typing import TypeAlias

# Past these sizes an expression is no longer looked into, which keeps each operation cheap.
_MAX_TERMS = 64
_MAX_DEGREE = 12
_MAX_SHOWN_DEPTH = 6

_serials = itertools.count(1)


class Atom:
    """An integer in [low, high] that no polynomial describes."""

    __slots__ = ("__weakref__", "age", "depth", "high", "label", "low", "operands", "serial")

    def __init__(
        self, label: str, operands: tuple[Dim, ...] = (), low: float = 0, high: float = math.inf
    ) -> None:
        self.label, self.operands, self.low, self.high = label, operands, low, high
        self.serial = next(_serials)
        inner = [atom for dim in operands if isinstance(dim, Symbolic) for atom in dim.atoms()]
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        # The serial of the newest unknown that this stands on; 0 if on input dimensions alone.
        self.age: int = max((atom.age for atom in inner), default=0)

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def __str__(self) -> str:
        if not self.label or self.depth > _MAX_SHOWN_DEPTH:
            return f"?{self.serial}"
        if not self.operands:
            return self.label
        return f"{self.label}({', '.join(map(str, self.operands))})"


Monomial: TypeAlias = tuple[Atom, ...]


class Symbolic:
    """An integer that is known only at run time. `==` is structural: True means proven equal."""

    __slots__ = ("_bounds", "_hash", "is_length", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.is_length = False  # it was seen as the length of an axis, so it fits in 32 bits
        self._hash = hash(frozenset(terms.items()))
        self._bounds: tuple[float, float] | None = None

    def atoms(self) -> Iterable[Atom]:
        return itertools.chain.from_iterable(self.terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Symbolic) and other == 1:
            return self
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _modulo(self, other)

    def __rmod__(self, other: int) -> Dim:
        return _modulo(other, self)

    def __repr__(self) -> str:
        parts = sorted((not m, "*".join(sorted(map(str, m))), k) for m, k in self.terms.items())
        text = ""
        for _, atoms, factor in sorted(parts, key=lambda part: part[2] < 0):
            term = atoms if abs(factor) == 1 and atoms else f"{abs(factor)}{atoms and '*'}{atoms}"
            text += f" - {term}" if factor < 0 else f" + {term}"
        return text[3:] if text[1] == "+" else "-" + text[3:]


Dim: TypeAlias = int | Symbolic

_interned: weakref.WeakValueDictionary[object, Atom] = weakref.WeakValueDictionary()


def unknown(low: float = 0, high: float = math.inf, *, of_input: bool = False) -> Symbolic:
    """A number that equals no other as far as is known."""
    atom = Atom("", (), low, high)
    atom.age = 0 if of_input else atom.serial
    return Symbolic({(atom,): 1})


def opaque(label: str, operands: tuple[Dim, ...], low: float, high: float) -> Dim:
    """The function `label` of `operands`: the same atom whenever they are the same."""
    if low == high:
        return int(low)
    atom = _interned.get((label, operands))
    if atom is None:
        atom = _interned[label, operands] = Atom(label, operands, low, high)
    return Symbolic({(atom,): 1})


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Symbolic) else {(): int(dim)}


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    whole = Symbolic(terms)
    if len(terms) > _MAX_TERMS or max(map(len, terms)) > _MAX_DEGREE:
        return opaque("value", (whole,), *bounds(whole))
    return whole


def operands_of(dim: Dim, label: str) -> tuple[Dim, ...]:
    """The operands of `dim` if it is just the function `label`, else nothing."""
    if isinstance(dim, Symbolic) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1 and monomial[0].label == label:
            return monomial[0].operands
    return ()


def bounds(dim: Dim) -> tuple[float, float]:
    """A least and a greatest value, either of which may be infinite."""
    if not isinstance(dim, Symbolic):
        return dim, dim
    if dim._bounds is None:
        ranges = [_term_bounds(*term) for term in dim.terms.items()]
        dim._bounds = sum(low for low, _ in ranges), sum(high for _, high in ranges)
    return dim._bounds


def _term_bounds(monomial: Monomial, factor: int) -> tuple[float, float]:
    low: float = factor
    high: float = factor
    for atom in monomial:
        corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low, high


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with a == q * b, if there is one."""
    if b == 0:
        return None
    divisor, divisor_factor = _leading(b)
    quotient: Dim = 0
    for _ in range(_MAX_TERMS):
        if a == 0:
            return quotient
        monomial, factor = _leading(a)
        rest = list(monomial)
        for atom in divisor:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor_factor:
            return None
        term = from_terms({tuple(rest): factor // divisor_factor})
        quotient, a = quotient + term, a - term * b
    return None


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim).items(), key=lambda term: (len(term[0]), term[0]))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Symbolic):
        quotient = exact_quotient(a, b)
        if quotient is not None:
            return quotient
        natural = bounds(a)[0] >= 0 and bounds(b)[0] >= 0
        return opaque("floordiv", (a, b), 0 if natural else -math.inf, math.inf)
    if b < 0:
        return -a // -b
    whole = from_terms({monomial: factor // b for monomial, factor in terms_of(a).items()})
    return whole + _divide_remainder(a - whole * b, b)


def _divide_remainder(rest: Dim, b: int) -> Dim:
    """`rest // b`, where each coefficient of `rest` lies in [0, b)."""
    if not isinstance(rest, Symbolic):
        return 0
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, b = from_terms({m: factor // common for m, factor in rest.terms.items()}), b // common
    offset = terms_of(rest).get((), 0)
    match operands_of(rest - offset, "floordiv"):
        case (inner, int(first)) if first * b < 2**62:
            return (inner + offset * first) // (first * b)
    low, high = (end if math.isinf(end) else end // b for end in bounds(rest))
    return opaque("floordiv", (rest, b), low, high)


def _modulo(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Symbolic):
        if exact_quotient(a, b) is not None:
            return 0
        return opaque("mod", (a, b), 0 if bounds(b)[0] >= 0 else -math.inf, math.inf)
    if b < 0:
        return -(-a % -b)
    rest = from_terms({monomial: factor % b for monomial, factor in terms_of(a).items()})
    low, high = bounds(rest)
    return rest if low >= 0 and high < b else opaque("mod", (rest, b), 0, b - 1)
