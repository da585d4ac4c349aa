"""Lets what a rule `assumes` of sizes inform the shapes that its guards and replacement see."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, cast

import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule

from ...graph.facts import Facts
from ...operators.decline import Decline
from ...operators.shapes import Dim, Fact, Symbolic, dims
from ...operators.shapes.fact import Shape
from ...operators.shapes.polynomial import Atom, exact_quotient
from .evaluator import Evaluator
from .values import COMPARISONS


def assuming_sizes(rule: Rule, evaluator: Evaluator) -> Evaluator:
    """Two kinds of comparison inform: those that rule out a size of 0, and equalities."""
    nonzero: list[Dim] = []
    equal: dict[Atom, Dim] = {}
    for op, *sides in _comparisons(*rule.assumptions):
        try:
            left, right = map(evaluator.value, sides)
        except Decline:
            continue
        holds = COMPARISONS[op]
        for a, b in _pairs(left, right, is_conjunction=op == "=="):
            if isinstance(b, int) and not holds(0, b) and isinstance(a, Symbolic):
                nonzero.append(a)
            if isinstance(a, int) and not holds(a, 0) and isinstance(b, Symbolic):
                nonzero.append(b)
            for x, y in ((a, b), (b, a)) if op == "==" else ():
                if (atom := dims.atom_of(x)) and _is_clearer(y, atom):
                    equal.setdefault(atom, y)
    if not nonzero and not equal:
        return evaluator
    return evaluator.assuming(_Assumed(evaluator.facts, nonzero, equal))


@lru_cache(maxsize=1024)
def _comparisons(*terms: t.Term) -> list[tuple[str, t.Term, t.Term]]:
    """Those about sizes that must all hold, also inside `def`s: the operator and its two sides."""
    found: list[tuple[str, t.Term, t.Term]] = []
    for term in t.conjuncts(*terms):
        if isinstance(term, t.DefinitionCall):
            inside = _comparisons(term.body)
            found += [(op, replace(term, body=a), replace(term, body=b)) for op, a, b in inside]
        elif isinstance(term, t.Apply) and term.function in COMPARISONS:
            called = {part.function for part in t.walk(term) if isinstance(part, t.Apply)}
            if not called.isdisjoint(("shape", "size", "len")):
                found.append((term.function, term.arguments[0], term.arguments[1]))
    return found


def _pairs(a: Any, b: Any, is_conjunction: bool) -> Iterator[tuple[Dim, Dim]]:
    """The sizes that are compared. Of two lists, only `==` compares each pair."""
    if type(a) is list and type(b) is list:
        pairs = list(zip(a, b, strict=True)) if is_conjunction and len(a) == len(b) else []
    else:
        pairs = [(x, y) for x in _items(a) for y in _items(b)]
    return (pair for pair in pairs if all(isinstance(x, int | Symbolic) for x in pair))


def _items(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _is_clearer(size: Dim, atom: Atom) -> bool:
    """A size stands in only for a newer atom than its own, so that substitution ends."""
    return not isinstance(size, Symbolic) or all(own < atom for own in size.atoms())


class _Assumed(Facts):
    """A view of other facts, on the runs where some sizes are not 0 and some are equal."""

    def __init__(self, facts: Facts, nonzero: list[Dim], equal: dict[Atom, Dim]) -> None:
        vars(self).update(vars(facts))
        self._facts = facts

        def plain(atom: Atom) -> Dim | None:
            if atom in equal:
                return resolved(equal[atom])
            # Reshape copies a size where its target holds a 0, and this one does not.
            wanted = resolved(atom.operands[0]) if atom.label == "nonzero_or" else None
            is_settled = wanted is not None and any(dims.vanishes_with(n, wanted) for n in nonzero)
            return wanted if is_settled else None

        def positive(atom: Atom) -> Dim | None:
            alone = Symbolic({(atom,): 1})
            if atom.low == 0 and any(exact_quotient(n, alone) is not None for n in factors):
                operands = tuple(map(raised, atom.operands))
                return dims.size_of(Atom(atom.label, operands, 1, atom.high))
            return None

        resolved = dims.substitution(plain)
        factors = [size for size in map(resolved, nonzero) if size != 0]
        raised = dims.substitution(positive)
        self._informed = cache(lambda size: None if size is None else raised(resolved(size)))

    def of(self, value: ir.Value) -> Fact:
        fact = self._facts.of(value)
        shape, elements = (x and tuple(map(self._informed, x)) for x in (fact.shape, fact.elements))
        return fact._replace(shape=cast("Shape | None", shape), elements=elements)
