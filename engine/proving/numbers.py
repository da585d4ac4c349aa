"""Rewrite-time numbers that are formulas: float attributes, and what is read from constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..operators.computation import Array
from ..operators.meanings import terms
from ..operators.meanings.terms import BOOL, DOUBLE, FLOAT, NoMeaning, Pool, Sort, Term, cast
from ..operators.numbers import Single

_RELATIONS: dict[str, Callable[[Term, Term], Term]] = {
    "==": terms.equal,
    "!=": lambda a, b: ~terms.equal(a, b),
    "<": terms.less,
    "<=": terms.at_most,
    ">": terms.greater,
    ">=": lambda a, b: terms.at_most(b, a),
}
ARITHMETIC: dict[str, Callable[..., Term]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negate": operator.neg,
}


class Symbol:
    """What the engine has a plain value for, and a proof has not. Whatever reads it must know."""

    def __bool__(self) -> bool:
        raise NoMeaning("a number that is not fixed is used as a condition")


@dataclass(frozen=True)
class Number(Symbol):
    """A Python float, which the term holds in its own or a narrower type, or a Python integer."""

    term: Term
    is_single: bool = False  # as a float attribute is


@dataclass(frozen=True, eq=False)
class Extreme(Symbol):
    """The `min` or the `max` of a tensor of any shape. It can only bound the tensor's elements."""

    is_max: bool
    elements: Array


def term_of(number: Any, pool: Pool) -> Term:
    if isinstance(number, Number):
        return number.term
    if isinstance(number, float):
        return pool.constant(number, DOUBLE)
    if isinstance(number, int):
        return pool.constant(number, Sort("i", int(number).bit_length() + 1))
    raise NoMeaning("a constant is computed with something that is no plain number")


def common(a: Term, b: Term) -> tuple[Term, Term]:
    """Both in a type that holds their values."""
    for one, other in sorted([(a, b), (b, a)], key=lambda pair: pair[0].sort.bits):
        if one.sort.holds(other.sort) or _holds_constant(one.sort, other):
            return _exactly(a, one.sort), _exactly(b, one.sort)
    if not (a.sort.is_float or b.sort.is_float):
        sort = Sort("i", max(a.sort.bits, b.sort.bits) + 1)
    elif all(DOUBLE.holds(x.sort) or _holds_constant(DOUBLE, x) for x in (a, b)):
        sort = DOUBLE
    else:
        raise NoMeaning("a 64-bit integer meets a float at rewrite time")
    return _exactly(a, sort), _exactly(b, sort)


def _holds_constant(sort: Sort, term: Term) -> bool:
    if term.op != "constant" or not (sort.is_float or math.isfinite(term.value)):
        return False
    return bool(term.pool.constant(term.value, sort).value == term.value)


def _exactly(term: Term, sort: Sort) -> Term:
    return term.pool.constant(term.value, sort) if term.op == "constant" else cast(term, sort)


def relation(symbol: str, a: Term, b: Term) -> Term:
    """The comparison of two exact values, whatever their types."""
    if b.op == "constant" and not a.sort.is_float and not math.isfinite(b.value):
        a = a.pool.constant(0, DOUBLE)
    return _RELATIONS[symbol](*common(a, b))


def compared(symbol: str, a: Any, b: Any, pool: Pool) -> Term:
    """Two numbers. Beside a float attribute the other is rounded to float, if that can hold it."""
    sides = [term_of(x, pool) for x in (a, b)]
    if any(type(x) is Single or (isinstance(x, Number) and x.is_single) for x in (a, b)):
        sides = [rounded_to(FLOAT, side) for side in sides]
    return relation(symbol, *sides)


def rounded_to(sort: Sort, term: Term) -> Term:
    """A number as it is compared with floats of this type."""
    if sort.holds(term.sort):
        return term
    if term.op != "constant":
        raise NoMeaning("a number that is not fixed is rounded before it is compared")
    with np.errstate(all="ignore"):
        rounded = term.pool.constant(term.value, sort)
    is_lost = any(test(rounded.value) != test(term.value) for test in (math.isinf, bool))
    return term if is_lost else rounded


def computed(symbol: str, operands: list[Term]) -> Term:
    """As Python computes it: integers never wrap, and floats are doubles."""
    if symbol == "negate" and operands[0].sort.is_float:
        return -operands[0]
    if symbol == "/" or any(term.sort.is_float for term in operands):
        sort = DOUBLE
    else:
        sort = Sort("i", sum(term.sort.bits + 1 for term in operands))
    return ARITHMETIC[symbol](*(_exactly(term, sort) for term in operands))


def magnitude(term: Term) -> Term:
    """That of the lowest integer needs one more bit."""
    if term.sort == BOOL or term.sort.kind == "i":
        return abs(cast(term, Sort("i", term.sort.bits + 1)))
    return abs(term)
