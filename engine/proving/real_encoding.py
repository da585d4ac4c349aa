"""Terms as SMT-LIB text, with floats as real numbers that may also be infinite or NaN.

Nothing is rounded and nothing overflows. Where rounding could change a result by a whole step, as
in a comparison of a product, that result is left unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial, reduce
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np

from ..operators.meanings.terms import Term
from .encoding import Encoding
from .normal_form import intended, is_transparent

_BOUNDING = ("less", "is_nan", "is_finite")  # these tell something even of a rounded value
_MOST_EXPONENTIALS = 6  # for which the laws that relate several are given


class Real(NamedTuple):
    """Three formulas. An infinity has the sign of `number`, which is then not 0."""

    nan: str
    infinite: str
    number: str

    @property
    def finite(self) -> str:
        return f"(not (or {self.nan} {self.infinite}))"

    @property
    def positive(self) -> str:
        return f"(> {self.number} 0)"


class RealEncoding(Encoding):
    def __init__(self, roots: Iterable[Term], precision: int) -> None:
        """`precision` is the number of bits of the result."""
        self._precision = precision
        self._exponentials: list[tuple[str, str]] = []  # finite operands, and their results
        self._logarithms: list[tuple[str, str]] = []
        super().__init__(roots)
        self._relate_exponentials()

    def same(self, a: Term, b: Term) -> str:
        return _same(self[a], self[b]) if a.sort.is_float else super().same(a, b)

    def near(self, a: Term, b: Term, tolerance: float) -> str:
        """Whether b is as close to a as `within` asks."""
        x, y = self[a], self[b]
        size = f"(ite (> (abs {x.number}) 1) (abs {x.number}) 1)"
        close = f"(<= (abs (- {x.number} {y.number})) (* {_rational(Fraction(tolerance))} {size}))"
        return f"(or {_same(x, y)} (and {x.finite} {y.finite} {close}))"

    def value_of(self, variable: Term, model: dict[str, Any]) -> Any:
        if not variable.sort.is_float:
            return super().value_of(variable, model)
        nan, infinite, number = (model.get(name, 0) for name in self[variable])
        value = math.nan if nan else math.copysign(math.inf, number) if infinite else number
        with np.errstate(all="ignore"):
            return variable.sort.dtype.type(value)

    def _is_unstable(self, term: Term) -> bool:
        return term.is_unstable

    def _operands(self, term: Term) -> Sequence[Term]:
        if is_transparent(term, self._precision):
            return term.args[:1]
        is_lossy = term.op == "cast" and term.args[0].sort.is_float
        return (
            () if is_lossy or (self._is_unstable(term) and term.op not in _BOUNDING) else term.args
        )

    def _encode(self, term: Term, xs: list[Any]) -> Any:
        if is_transparent(term, self._precision):
            return xs[0]
        if term.op == "opaque" or len(xs) < len(term.args):
            return self._unknown(term, xs)
        if term.sort.is_float:
            return self._float(term, xs)
        if not any(isinstance(x, Real) for x in xs):
            return super()._encode(term, xs)
        exact = _TESTS[term.op](*xs)
        if not self._is_unstable(term):
            return self._define("Bool", exact)
        # Rounding may change the outcome, and an overflow may. Neither makes a value finite.
        result = self._declare("Bool")
        if term.op == "is_nan":
            self.require(f"(=> {exact} {result})")
        else:
            self.require(f"(=> {result} {_may_be_less(*xs) if term.op == 'less' else exact})")
        return result

    def _unknown(self, term: Term, xs: list[Any]) -> Any:
        return self._unknown_float(term, xs) if term.sort.is_float else super()._unknown(term, [])

    def _unknown_float(self, term: Term, xs: list[Any]) -> Real:
        result, key = self._any(), (term.op, term.value, *(x.sort.is_float for x in term.args))
        if term.op == "cast":
            key += (term.args[0].sort, min(term.sort.bits, self._precision))
        elif not all(arg.sort.is_float for arg in term.args):
            key += tuple(arg.sort for arg in term.args)
        for others, other in self._calls.setdefault(key, []) if xs else ():
            pairs = zip(xs, others, strict=True)
            equal = " ".join(_same(x, y) if type(x) is Real else f"(= {x} {y})" for x, y in pairs)
            self.require(f"(=> (and {equal}) {_same(result, other)})")
        if xs:
            self._calls[key].append((xs, result))
        return result

    def _any(self) -> Real:
        x = Real(self._declare("Bool"), self._declare("Bool"), self._declare("Real"))
        self.require(f"(=> {x.infinite} (distinct {x.number} 0))")
        return x

    def _real(self, nan: str, infinite: str, number: str) -> Real:
        return Real(
            self._define("Bool", nan), self._define("Bool", infinite), self._define("Real", number)
        )

    def _float(self, term: Term, xs: list[Any]) -> Real:
        op = term.op
        if op == "variable":
            self.variables[term] = ""
            return self._any()
        if op == "constant":
            return _constant(term.value, Fraction)
        if op in ("add", "sum", "mul", "product", "div"):
            reals: list[Real] = [
                _constant(arg.value, lambda v, s=arg.sort: intended(v, s))
                if arg.op == "constant"
                else x
                for arg, x in zip(term.args, xs, strict=True)
            ]
            if op == "div":
                return self._times(reals[0], self._inverse(reals[1]))
            return reduce(self._plus if op in ("add", "sum") else self._times, reals)
        if op == "where":
            return self._chosen(*xs)
        if op in ("max", "min"):
            return reduce(partial(self._better, op), map(Real._make, xs))
        if op == "cast":  # of an integer
            self.require((result := self._unknown_float(term, xs)).finite)
            return result
        return self._function(term, xs[0])

    def _function(self, term: Term, x: Real) -> Real:
        name, n = term.value or term.op, x.number
        if name in ("neg", "abs"):
            return self._real(x.nan, x.infinite, f"({'-' if name == 'neg' else name} {n})")
        if name not in ("sqrt", "exp", "log", "floor", "round"):
            return self._unknown_float(term, [x])
        y = self._declare("Real")
        for other, result in self._calls.setdefault(name, []):
            self.require(f"(=> (= {n} {other[0]}) (= {y} {result}))")
        self._calls[name].append(([n], y))
        nan = f"(or {x.nan} (< {n} 0))" if name in ("sqrt", "log") else x.nan
        if name == "sqrt":
            self.require(f"(=> (>= {n} 0) (and (>= {y} 0) (= (* {y} {y}) {n})))")
            return self._real(nan, x.infinite, f"(ite {x.infinite} {n} {y})")
        if name == "exp":
            self.require(f"(and (> {y} 0) (= (> {n} 0) (> {y} 1)) (= (< {n} 0) (< {y} 1)))")
            self._exponentials.append((n, y))
            limit = f"(ite {x.positive} 1 0)"
            return self._real(
                nan, f"(and {x.infinite} {x.positive})", f"(ite {x.infinite} {limit} {y})"
            )
        if name == "log":
            self.require(f"(=> (> {n} 0) (and (= (> {n} 1) (> {y} 0)) (= (< {n} 1) (< {y} 0))))")
            self._logarithms.append((n, y))
            number = f"(ite {x.infinite} {n} (ite (= {n} 0) (- 1) {y}))"
            return self._real(nan, f"(or {x.infinite} (= {n} 0))", number)
        bounds = (
            f"(<= {y} {n}) (< {n} (+ {y} 1))" if name == "floor" else f"(<= (abs (- {y} {n})) 0.5)"
        )
        self.require(f"(and {bounds})")
        return self._real(nan, x.infinite, f"(ite {x.infinite} {n} {y})")

    def _relate_exponentials(self) -> None:
        """exp(a + b) is exp(a) * exp(b), and log undoes it."""
        if len(self._exponentials) + len(self._logarithms) > _MOST_EXPONENTIALS:
            return
        powers = [("0", "1"), *self._exponentials]
        for (a, x), (b, y) in combinations_with_replacement(self._exponentials, 2):
            for c, z in powers:
                if z not in (x, y):
                    self.require(f"(=> (= (+ {a} {b}) {c}) (= (* {x} {y}) {z}))")
        logarithms = [("1", "0"), *self._logarithms]
        for (a, x), (b, y), (c, z) in product(self._logarithms, logarithms, self._exponentials):
            if x != y:
                self.require(f"(=> (and (> {b} 0) (= {a} (* {b} {z}))) (= {x} (+ {y} {c})))")

    def _chosen(self, condition: str, a: Real, b: Real) -> Real:
        return self._real(*(f"(ite {condition} {x} {y})" for x, y in zip(a, b, strict=True)))

    def _better(self, op: str, a: Real, b: Real) -> Real:
        beats = _less(a, b) if op == "max" else _less(b, a)
        return self._chosen(f"(or {b.nan} {beats})", b, a)

    def _plus(self, a: Real, b: Real) -> Real:
        clash = f"(and {a.infinite} {b.infinite} (distinct {a.positive} {b.positive}))"
        number = (
            f"(ite {a.infinite} {a.number} (ite {b.infinite} {b.number} (+ {a.number} {b.number})))"
        )
        return self._real(
            f"(or {a.nan} {b.nan} {clash})", f"(or {a.infinite} {b.infinite})", number
        )

    def _times(self, a: Real, b: Real) -> Real:
        clash = f"(and {a.infinite} (= {b.number} 0)) (and {b.infinite} (= {a.number} 0))"
        infinite = f"(or {a.infinite} {b.infinite})"
        return self._real(f"(or {a.nan} {b.nan} {clash})", infinite, f"(* {a.number} {b.number})")

    def _inverse(self, x: Real) -> Real:
        """That of zero is the positive infinity: a rule need not keep the sign of a zero."""
        y = self._declare("Real")
        self.require(f"(ite (= {x.number} 0) (= {y} 1) (= (* {y} {x.number}) 1))")
        return self._real(x.nan, f"(= {x.number} 0)", f"(ite {x.infinite} 0 {y})")


class SearchEncoding(RealEncoding):
    """It compares rounded values as if they were exact, which may find a counterexample."""

    def _is_unstable(self, term: Term) -> bool:
        return False


def _rational(value: Fraction) -> str:
    size = f"(/ {abs(value.numerator)}.0 {value.denominator}.0)"
    return f"(- {size})" if value < 0 else size


def _constant(value: float, as_rational: Any) -> Real:
    if math.isfinite(value):
        return Real("false", "false", _rational(as_rational(value)))
    return Real(str(math.isnan(value)).lower(), "true", "(- 1.0)" if value < 0 else "1.0")


def _equal(a: Real, b: Real) -> str:
    values = f"(ite {a.infinite} (= {a.positive} {b.positive}) (= {a.number} {b.number}))"
    return f"(and (not {a.nan}) (not {b.nan}) (= {a.infinite} {b.infinite}) {values})"


def _same(a: Real, b: Real) -> str:
    return f"(or (and {a.nan} {b.nan}) {_equal(a, b)})"


def _may_be_less(a: Real, b: Real) -> str:
    """Whether neither is NaN, a is not the positive infinity and b not the negative."""
    ends = f"(and {a.infinite} {a.positive}) (and {b.infinite} (not {b.positive}))"
    return f"(not (or {a.nan} {b.nan} {ends}))"


def _less(a: Real, b: Real) -> str:
    return f"(and {_may_be_less(a, b)} (or {a.infinite} {b.infinite} (< {a.number} {b.number})))"


_TESTS: dict[str, Callable[..., str]] = {
    "less": _less,
    "equal": _equal,
    "is_nan": lambda x: x.nan,
    "is_finite": lambda x: x.finite,
}
