"""Formulas for single elements: a graph of typed scalar operations, which no solver is needed for.

Equal formulas of one `Pool` are one object. A constructor rewrites only where that changes no bit,
apart from the sign of a zero.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np


class NoMeaning(Exception):
    """Something has no formula, so nothing can be proved of it. The message says what."""


class TooManyTerms(Exception):
    """The formulas have outgrown their pool."""


class Sort(NamedTuple):
    """An element type. An integer that a rule computes with may have any number of bits."""

    kind: str  # NumPy's letter: b, i, u or f
    bits: int

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.bits // 8 or 1}")

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest value of an integer or bool."""
        half = 2 ** (self.bits - 1)
        return (-half, half - 1) if self.kind == "i" else (0, 2 * half - 1)

    def holds(self, other: Sort) -> bool:
        """Whether it has every value of the other type."""
        if other.is_float:
            return self.is_float and self.bits >= other.bits
        if self.is_float:
            return bool(other.bits <= np.finfo(self.dtype).nmant + 1)
        return self.span[0] <= other.span[0] and other.span[1] <= self.span[1]


BOOL, INT64 = Sort("b", 1), Sort("i", 64)
HALF, FLOAT, DOUBLE = Sort("f", 16), Sort("f", 32), Sort("f", 64)
_ID, _IS_ROUNDED, _IS_UNORDERED = map(attrgetter, ("id", "is_rounded", "is_unordered"))
_UNORDERED = frozenset(["sum", "product", "unordered"])
_ROUNDING = frozenset(["add", "mul", "div", "sqrt", "smooth", "opaque", "inexact"]) | _UNORDERED
_SIMPLE = ("constant", "where")
_STEPS = frozenset(["less", "equal", "is_nan", "is_finite", "floor", "round", "opaque"])


@cache
def sort_of(dtype: np.dtype[Any]) -> Sort:
    if dtype == np.bool_:
        return BOOL
    if not np.issubdtype(dtype, np.integer) and dtype.name not in ("float16", "float32", "float64"):
        raise NoMeaning(f"the type {dtype.name} has no meaning for the solver")
    return Sort(dtype.kind, 8 * dtype.itemsize)


class Requirement(NamedTuple):
    """Unless it holds, an element is undefined. If that `is_fatal`, the run may fail."""

    condition: Term
    is_fatal: bool


class Pool:
    """Makes terms, up to a limit. It also gathers what the operators require of their operands."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._terms: dict[tuple[Any, ...], Term] = {}
        self.requirements: list[Requirement] = []

    def __len__(self) -> int:
        return len(self._terms)

    def make(self, op: str, sort: Sort, args: tuple[Term, ...] = (), value: Any = None) -> Term:
        key = op, sort, value, *args
        if (term := self._terms.get(key)) is None:
            if len(self._terms) >= self._limit:
                raise TooManyTerms
            term = self._terms[key] = Term(self, op, sort, args, value)
        return term

    def variable(self, sort: Sort) -> Term:
        return self.make("variable", sort, value=len(self))

    def constant(self, number: Any, sort: Sort) -> Term:
        """A float is rounded to the type, and an integer wraps."""
        if sort.is_float:
            with np.errstate(all="ignore"):
                rounded = float(sort.dtype.type(number))
            return self.make("constant", sort, value=math.nan if math.isnan(rounded) else rounded)
        if sort == BOOL:
            return self.make("constant", sort, value=bool(number))
        low = sort.span[0]
        return self.make("constant", sort, value=(int(number) - low) % 2**sort.bits + low)

    def every(self, conditions: Iterable[Term]) -> Term:
        open_ones = {term for term in conditions if not term.equals(True)}
        if len(open_ones) == 1:
            return open_ones.pop()
        if not open_ones or any(term.equals(False) for term in open_ones):
            return self.constant(not open_ones, BOOL)
        return self.make("and", BOOL, in_order(open_ones))


class Term:
    """One element. `+`, `*` and so on build terms, so NumPy can compute with arrays of them."""

    __slots__ = ("args", "id", "is_rounded", "is_unordered", "op", "pool", "sort", "value")

    def __init__(self, pool: Pool, op: str, sort: Sort, args: tuple[Term, ...], value: Any) -> None:
        self.pool, self.op, self.sort, self.args, self.value = pool, op, sort, args, value
        self.id = len(pool)
        rounds = op in _ROUNDING or (op == "cast" and not sort.holds(args[0].sort))
        #: Whether it is a float that may be off its value in exact arithmetic.
        self.is_rounded: bool = sort.is_float and (
            rounds or (op not in _STEPS and any(map(_IS_ROUNDED, args)))
        )
        #: Whether its last digits depend on the order in which a runtime computes a sum.
        self.is_unordered: bool = (op in _UNORDERED and sort.is_float) or any(
            map(_IS_UNORDERED, args)
        )

    @property
    def is_unstable(self) -> bool:
        """Whether a rounding error in an operand can change it by a whole step."""
        truncates = self.op == "cast" and not self.sort.is_float
        return (self.op in _STEPS or truncates) and any(arg.is_rounded for arg in self.args)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and bool(self.value == number)

    def like(self, other: Term | float) -> Term:
        """A number as a constant of this term's type."""
        return other if isinstance(other, Term) else self.pool.constant(other, self.sort)

    def __add__(self, other: Term | float) -> Term:
        return commutative("add", self, self.like(other))

    def __mul__(self, other: Term | float) -> Term:
        return commutative("mul", self, self.like(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Term | float) -> Term:
        return self + -self.like(other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __truediv__(self, other: Term | float) -> Term:
        divisor = self.like(other)
        if not self.sort.is_float:
            require(~equal(divisor, 0))
            if self.sort.kind == "i":
                require(~(equal(self, self.sort.span[0]) & equal(divisor, -1)))
        return self if divisor.equals(1) else apply("div", self, divisor)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        if self.op == "constant":
            return self.like(-self.value)
        if _is_mask(self):
            return where(self.args[0], -self.args[1], -self.args[2])
        return self.args[0] if self.op == "neg" else apply("neg", self)

    def __abs__(self) -> Term:
        return self if self.sort.kind == "u" else apply("abs", self)

    def __invert__(self) -> Term:
        if self.op == "constant" and self.sort == BOOL:
            return self.like(not self.value)
        return self.args[0] if self.op == "not" else apply("not", self)

    def __and__(self, other: Term) -> Term:
        if self.sort == BOOL:
            return self.pool.every([self, other])
        return commutative("and", self, other)

    def __or__(self, other: Term) -> Term:
        return ~(~self & ~other)

    def __xor__(self, other: Term) -> Term:
        return commutative("xor", self, other)


def in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    """As they were made, so operands come first."""
    return tuple(sorted(terms, key=_ID))


def _flattened(op: str, terms: Iterable[Term]) -> Iterator[Term]:
    return (part for term in terms for part in (term.args if term.op == op else [term]))


def apply(op: str, *args: Term, name: str | None = None) -> Term:
    """An operation whose result has the type of its first operand."""
    return args[0].pool.make(op, args[0].sort, args, name)


def commutative(op: str, a: Term, b: Term) -> Term:
    for one, other in ((a, b), (b, a)) if a.op in _SIMPLE or b.op in _SIMPLE else ():
        if one.equals(1 if op == "mul" else 0) and op != "and":
            return other
        if op == "mul" and one.equals(-1):
            return -other
        if op == "mul" and one.equals(0) and (other.op == "constant" or not one.sort.is_float):
            return one.like(0 * other.value) if other.op == "constant" else one
        if op == "add" and one.op == "constant" and other.equals(-one.value):
            return one.like(one.value + other.value)
        if _is_mask(one):  # this spares the solver a product
            condition, then, otherwise = one.args
            return where(condition, commutative(op, then, other), commutative(op, otherwise, other))
    return a.pool.make(op, a.sort, (a, b) if a.id < b.id else (b, a))


def _is_mask(term: Term) -> bool:
    """Whether it chooses between 0 and 1, or their negatives."""
    return term.op == "where" and all(
        x.op == "constant" and abs(x.value) in (0, 1) for x in term.args[1:]
    )


def require(condition: Term) -> None:
    if not condition.equals(True):
        condition.pool.requirements.append(Requirement(condition, is_fatal=True))


def total(terms: Iterable[Term]) -> Term:
    """The sum of one or more terms, in an order that the runtime chooses."""
    parts = in_order(_flattened("sum", terms))
    return parts[0] if len(parts) == 1 else apply("sum", *parts)


def product(terms: Iterable[Term]) -> Term:
    """The same for a product."""
    parts = in_order(_flattened("product", terms))
    return parts[0] if len(parts) == 1 else apply("product", *parts)


def extreme(op: str, terms: Iterable[Term]) -> Term:
    """The `max` or the `min`. NaN wins."""
    parts = in_order(set(_flattened(op, terms)))
    if parts[0].sort == BOOL:
        every = parts[0].pool.every
        return every(parts) if op == "min" else ~every(~part for part in parts)
    return parts[0] if len(parts) == 1 else apply(op, *parts)


def maximum(a: Term, b: Term | float) -> Term:
    return extreme("max", [a, a.like(b)])


def minimum(a: Term, b: Term | float) -> Term:
    return extreme("min", [a, a.like(b)])


def less(a: Term, b: Term | float) -> Term:
    b = a.like(b)
    if a.op == b.op == "constant":
        return a.pool.constant(a.value < b.value, BOOL)
    return ~a & b if a.sort == BOOL else a.pool.make("less", BOOL, (a, b))


def greater(a: Term, b: Term | float) -> Term:
    return less(a.like(b), a)


def equal(a: Term, b: Term | float) -> Term:
    b = a.like(b)
    if a.op == b.op == "constant":
        return a.pool.constant(a.value == b.value, BOOL)
    return a.pool.make("equal", BOOL, in_order([a, b]))


def at_most(a: Term, b: Term | float) -> Term:
    return less(a, b) | equal(a, b)


def is_nan(x: Term) -> Term:
    if x.op == "constant" or not x.sort.is_float:
        return x.pool.constant(x.value is math.nan, BOOL)
    return x.pool.make("is_nan", BOOL, (x,))


def is_finite(x: Term) -> Term:
    if x.op == "constant" or not x.sort.is_float:
        return x.pool.constant(not x.sort.is_float or math.isfinite(x.value), BOOL)
    return x.pool.make("is_finite", BOOL, (x,))


def where(condition: Term, then: Term, otherwise: Term | float) -> Term:
    otherwise = then.like(otherwise)
    if condition.op == "not":
        condition, then, otherwise = ~condition, otherwise, then
    if condition.op == "constant" or then is otherwise:
        return otherwise if condition.equals(False) else then
    return then.pool.make("where", then.sort, (condition, then, otherwise))


def floor(x: Term) -> Term:
    return x if x.op == "floor" else apply("floor", x)


def sqrt(x: Term) -> Term:
    return apply("sqrt", x)


def cast(x: Term, sort: Sort) -> Term:
    """An integer wraps. A float is cut to an integer, and gives any if the type cannot hold it."""
    if x.sort.is_float and sort.kind in "iu":
        (low, high), wide = sort.span, _cast(x, DOUBLE)
        is_above = greater(wide, low - 1) if sort.bits < 53 or not low else ~less(wide, low)
        x.pool.requirements.append(Requirement(is_above & less(wide, high + 1), is_fatal=False))
    return _cast(x, sort)


def _cast(x: Term, sort: Sort) -> Term:
    if x.sort == sort:
        return x
    if x.op == "where":
        chain = []  # that of a Gather is too long for recursion
        while x.op == "where":
            chain.append(x.args)
            x = x.args[2]
        result = _cast(x, sort)
        for condition, then, _ in reversed(chain):
            result = where(condition, _cast(then, sort), result)
        return result
    if sort == BOOL:
        return ~equal(x, 0)
    if x.op == "cast" and x.sort.holds(x.args[0].sort) and x.sort.is_float <= sort.is_float:
        return _cast(x.args[0], sort)
    if x.sort == BOOL:
        return where(x, x.pool.constant(1, sort), 0)
    if x.op == "constant" and (sort.is_float or not x.sort.is_float or _is_held(x.value, sort)):
        with np.errstate(all="ignore"):
            is_native = sort.is_float and x.sort.bits in (8, 16, 32, 64)
            number = np.array(x.value, x.sort.dtype).astype(sort.dtype) if is_native else x.value
        return x.pool.constant(number, sort)
    result = x.pool.make("cast", sort, (x,))
    # Some runtimes round twice here, by way of float.
    return inexact("Cast", result, x) if (x.sort, sort) == (DOUBLE, HALF) else result


def _is_held(number: float, sort: Sort) -> bool:
    return sort.span[0] - 1 < number < sort.span[1] + 1


def smooth(name: str, x: Term) -> Term:
    """A continuous function such as `exp`. A solver knows some of its laws, and not its values."""
    return apply("smooth", x, name=name)


def opaque(name: str, *args: Term) -> Term:
    """A function of which nothing is known, but that equal operands give equal results."""
    return apply("opaque", *args, name=name)


def inexact(name: str, formula: Term, *operands: Term) -> Term:
    """A function of the operands that equals the formula but for rounding."""
    return apply("inexact", formula, *operands, name=name)


def unordered(formula: Term) -> Term:
    """The formula, where a runtime may compute it in any way that differs by rounding."""
    is_settled = formula.is_unordered or not formula.sort.is_float
    return formula if is_settled else apply("unordered", formula)


def walk(*roots: Term, known: Container[Term] = ()) -> Iterator[Term]:
    """Each term once, after its operands. It does not look into those that are `known`."""
    seen: set[Term] = set()
    stack = list(roots)
    while stack:
        if (term := stack.pop()) not in seen and term not in known:
            seen.add(term)
            stack += term.args
    return iter(in_order(seen))
