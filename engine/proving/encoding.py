"""Terms as SMT-LIB text, bit for bit: integers as bit vectors, and floats as in IEEE 754."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..operators.meanings.terms import BOOL, DOUBLE, FLOAT, HALF, Sort, Term, TooManyTerms, in_order

_MOST_TERMS = 1500
_FORMATS = {16: "5 11", 32: "8 24", 64: "11 53"}  # the bits of the exponent and of the digits
_ON_BITS = {"add": "bvadd", "sum": "bvadd", "mul": "bvmul", "product": "bvmul", "neg": "bvneg"} | {
    "not": "bvnot",
    "and": "bvand",
    "xor": "bvxor",
    "left": "bvshl",
}
_SIGNED = {"div": "bvsdiv", "less": "bvslt", "right": "bvashr"}
_UNSIGNED = {"div": "bvudiv", "less": "bvult", "right": "bvlshr"}
_ON_FLOATS = {
    "add": "fp.add RNE",
    "mul": "fp.mul RNE",
    "div": "fp.div RNE",
    "sqrt": "fp.sqrt RNE",
    "floor": "fp.roundToIntegral RTN",
    "round": "fp.roundToIntegral RNE",
    "neg": "fp.neg",
    "abs": "fp.abs",
    "less": "fp.lt",
    "equal": "fp.eq",
    "is_nan": "fp.isNaN",
}


class Encoding:
    """One question. Names are given in order, so that like questions have the same text."""

    def __init__(self, roots: Iterable[Term]) -> None:
        self.lines: list[str] = []
        #: The name of each variable, or the stem of its names.
        self.variables: dict[Term, str] = {}
        self._encoded: dict[Term, Any] = {}
        self._calls: dict[Any, list[tuple[list[Any], Any]]] = {}
        seen: set[Term] = set()
        stack = list(roots)
        while stack:
            if (term := stack.pop()) not in seen:
                seen.add(term)
                stack += self._operands(term)
            if len(seen) > _MOST_TERMS:
                raise TooManyTerms
        for term in in_order(seen):
            self._encoded[term] = self._encode(term, [self[x] for x in self._operands(term)])

    def __getitem__(self, term: Term) -> Any:
        return self._encoded[term]

    def require(self, formula: str) -> None:
        self.lines.append(f"(assert {formula})")

    def same(self, a: Term, b: Term) -> str:
        """Whether they are equal, or both NaN."""
        x, y = self[a], self[b]
        return f"(or (= {x} {y}) (fp.eq {x} {y}))" if a.sort.is_float else f"(= {x} {y})"

    def value_of(self, variable: Term, model: dict[str, Any]) -> Any:
        """The variable's number in a model of the solver."""
        sort, bits = variable.sort, model.get(self.variables[variable], 0)
        return np.array(bits, bool if sort == BOOL else f"u{sort.bits // 8}").view(sort.dtype)[()]

    def _operands(self, term: Term) -> Sequence[Term]:
        """Those that the encoding looks into."""
        if term.op in ("sum", "product", "unordered") and term.sort.is_float:
            return ()
        return term.args[1:] if term.op == "inexact" else term.args

    def _declare(self, kind: str) -> str:
        self.lines.append(f"(declare-const t{len(self.lines)} {kind})")
        return f"t{len(self.lines) - 1}"

    def _define(self, kind: str, formula: str) -> str:
        self.lines.append(f"(define-fun t{len(self.lines)} () {kind} {formula})")
        return f"t{len(self.lines) - 1}"

    def _encode(self, term: Term, xs: list[Any]) -> Any:
        if term.op == "variable":
            self.variables[term] = name = self._declare(_bits(term.sort))
            return self._define(_kind(term.sort), _from_bits(name, term.sort))
        if term.op in ("smooth", "opaque", "inexact") or len(xs) < len(term.args):
            return self._unknown(term, xs)
        return self._define(_kind(term.sort), self._formula(term, xs))

    def _unknown(self, term: Term, xs: list[Any]) -> Any:
        """A value of which nothing is known, but that equal operands give equal ones."""
        result = self._declare(_kind(term.sort))
        if (term.op, term.value) == ("inexact", "Cast"):  # rounded once, or by way of float
            ways = _cast(xs[0], DOUBLE, HALF), _cast(_cast(xs[0], DOUBLE, FLOAT), FLOAT, HALF)
            self.require(f"(or (= {result} {ways[0]}) (= {result} {ways[1]}))")
        key = term.op, term.value, term.sort, *(arg.sort for arg in self._operands(term))
        for others, other in self._calls.setdefault(key, []) if xs else ():
            pairs = " ".join(f"(= {x} {y})" for x, y in zip(xs, others, strict=True))
            self.require(f"(=> (and {pairs}) (= {result} {other}))")
        self._calls.setdefault(key, []).append((xs, result))
        return result

    def _formula(self, term: Term, xs: list[str]) -> str:
        op, listed = term.op, " ".join(xs)
        if op == "constant":
            return _constant(term.value, term.sort)
        sort = term.args[0].sort
        if op == "where":
            return f"(ite {listed})"
        if op == "cast":
            return _cast(xs[0], sort, term.sort)
        if op in ("max", "min"):
            return self._extreme(op, sort, xs)
        if op == "is_finite":
            return f"(not (or (fp.isNaN {listed}) (fp.isInfinite {listed})))"
        if sort.is_float:
            return f"({_ON_FLOATS[op]} {listed})"
        if op == "equal" or sort == BOOL:
            return f"({'=' if op == 'equal' else op} {listed})"
        if op == "abs":
            return f"(ite (bvslt {listed} {_constant(0, sort)}) (bvneg {listed}) {listed})"
        return f"({(_ON_BITS | (_SIGNED if sort.kind == 'i' else _UNSIGNED))[op]} {listed})"

    def _extreme(self, op: str, sort: Sort, xs: list[str]) -> str:
        less = "fp.lt" if sort.is_float else (_SIGNED if sort.kind == "i" else _UNSIGNED)["less"]
        best = xs[0]
        for x in xs[1:]:
            beats = f"({less} {best} {x})" if op == "max" else f"({less} {x} {best})"
            beats = f"(or {beats} (fp.isNaN {x}))" if sort.is_float else beats
            best = self._define(_kind(sort), f"(ite {beats} {x} {best})")
        return best


class AbstractEncoding(Encoding):
    """Without circuits for products, quotients and sums of floats, which take a solver long.

    It states a few of their laws instead. So it can show that a claim holds, but not that it fails.
    """

    is_abstract = False

    def _encode(self, term: Term, xs: list[Any]) -> Any:
        is_costly = term.op in ("mul", "div") or (term.op == "add" and term.sort.is_float)
        if not is_costly or any(x.op == "constant" and x.value != 0 for x in term.args):
            return super()._encode(term, xs)
        self.is_abstract, sort = True, term.sort
        result, (a, b) = self._unknown(term, xs), xs
        zero, one = _constant(0, sort), _constant(1, sort)
        if term.op != "div":
            self.require(f"(= {result} {self._unknown(term, [b, a])})")
        if term.op == "add":
            clash = f"(and (fp.isInfinite {a}) (= {a} (fp.neg {b})))"
            self.require(f"(= (fp.isNaN {result}) (or (fp.isNaN {a}) (fp.isNaN {b}) {clash}))")
            for order in ("fp.lt", "fp.gt"):
                self.require(f"(= ({order} {result} {zero}) ({order} {a} (fp.neg {b})))")
            for x, y in ((a, b), (b, a)):
                self.require(f"(=> (fp.isZero {y}) (or (fp.isNaN {x}) (fp.eq {result} {x})))")
            return result
        for x, y in ((a, b), (b, a)) if term.op == "mul" else [(a, b)]:
            self.require(f"(=> (= {y} {one}) (= {result} {x}))")
            if sort.is_float:
                self.require(f"(=> (or (fp.isNaN {x}) (fp.isNaN {y})) (fp.isNaN {result}))")
            if term.op == "mul" and sort.is_float:
                is_finite = f"(not (or (fp.isNaN {x}) (fp.isInfinite {x})))"
                self.require(f"(=> (and (fp.isZero {y}) {is_finite}) (fp.isZero {result}))")
            elif term.op == "mul":
                self.require(f"(=> (= {y} {zero}) (= {result} {zero}))")
        return result


def _bits(sort: Sort) -> str:
    return "Bool" if sort == BOOL else f"(_ BitVec {sort.bits})"


def _kind(sort: Sort) -> str:
    return f"(_ FloatingPoint {_FORMATS[sort.bits]})" if sort.is_float else _bits(sort)


def _from_bits(bits: str, sort: Sort) -> str:
    return f"((_ to_fp {_FORMATS[sort.bits]}) {bits})" if sort.is_float else bits


def _constant(value: Any, sort: Sort) -> str:
    if sort == BOOL:
        return "true" if value else "false"
    if sort.is_float:
        value = int(np.array(value, sort.dtype).view(f"u{sort.bits // 8}"))
    return _from_bits(f"(_ bv{value % 2**sort.bits} {sort.bits})", sort)


def _cast(x: str, source: Sort, target: Sort) -> str:
    if target.is_float:
        name = "to_fp_unsigned" if source.kind == "u" else "to_fp"
        return f"((_ {name} {_FORMATS[target.bits]}) RNE {x})"
    if source.is_float:
        return f"((_ fp.to_{'s' if target.kind == 'i' else 'u'}bv {target.bits}) RTZ {x})"
    if target.bits <= source.bits:
        return f"((_ extract {target.bits - 1} 0) {x})"
    extension = "sign_extend" if source.kind == "i" else "zero_extend"
    return f"((_ {extension} {target.bits - source.bits}) {x})"
