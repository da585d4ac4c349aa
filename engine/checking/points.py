"""Runs an elementwise case on many points at once, and finds those at which the sides may differ.

A point is one value for each input. The points lie along a new first axis, so this is no run of
the case itself: a point that is found has to be tried on the case before it refutes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import terms as t

from ..backends.runtime import CannotRun
from ..harness import claims
from ..harness.arrays import Array, Values, floating, same
from ..harness.kernels import undefined_quotients
from ..harness.snapshot import Step
from ..operators import Trait
from ..operators.decline import Decline
from ..rewriting.build.evaluator import value_of
from ..rewriting.build.values import COMPARISONS
from . import extremes
from .hints import written_out
from .judge import EquivalenceJudge, Inconclusive
from .plan import Plan, Trace
from .trial import Trial, TrialResult

_BY_ELEMENT: Mapping[str, Callable[..., Any]] = {
    **COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "**": operator.pow,
    "abs": abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "finite": np.isfinite,
    "whole": lambda x: np.isfinite(x) & (np.floor(x) == x),
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "/": lambda a, b: a / b if _is_fractional(a * b) else np.trunc(a / b),
}
_OF_TYPES = ("dtype", "floating", "integral", "lowest", "highest", "present", "opset")


def is_elementwise(plan: Plan) -> bool:
    return all(step.has(Trait.ELEMENTWISE | Trait.BY_ELEMENT) for step in plan.steps)


def scalar_names(plan: Plan) -> set[str]:
    """The values that cannot differ from point to point, as a bound of Clip cannot."""
    found: set[ir.Value | None] = set()
    for op in reversed(plan.block.ops):
        if not found.isdisjoint(op.outputs):
            found.update(op.inputs)
        elif op.step.has(Trait.BY_ELEMENT):
            found.update(op.inputs[1:])
    return {str(value.name) for value in found if value is not None}


class Points:
    """`columns` give each point's value of some inputs; `held` gives the others, for all points."""

    def __init__(self, trial: Trial, outcome: TrialResult, columns: Values, held: Values) -> None:
        assert outcome.plans
        self._trial, self._outcome, self._plans = trial, outcome, outcome.plans
        self._columns, self._held = columns, held
        others = [*held.values(), *(c for plan in self._plans for c in plan.constants.values())]
        try:
            self._shape = np.broadcast_shapes(*(array.shape for array in others))  # of one point
        except ValueError:
            raise Inconclusive from None

    @np.errstate(all="ignore")
    def suspect(self) -> list[int]:
        """The indices of the points at which no allowance explains a difference."""
        places = np.arange(max(map(len, self._columns.values()), default=1))
        (before, undefined), (after, fails) = (self._leniently(p, places) for p in self._plans)
        if not fails.any() and all(map(same, before.results, after.results)):
            return []
        sites = self._trial.bindings(self._outcome, before)
        judge, gather = self._trial.judge_at(sites), partial(self._gather, len(places))
        claimed = ~undefined & ~gather(self._unclaimed(sites))
        failing = places[claimed & fails]
        places = places[claimed & ~fails & gather(next(judge.differing(before, after)))]
        return [*failing, *self._unexplained(judge, places)] if len(places) else [*failing]

    def _unexplained(self, judge: EquivalenceJudge, places: Array) -> Iterator[int]:
        before, after = self._traces(places)
        gather = partial(self._gather, len(places))
        counts = ~extremes.proves_nothing(judge.kernels, before, after, gather)
        # One point that overflows would take an excuse from all that are judged with it.
        kinds = extremes.made_infinite(before, gather) + 2 * extremes.made_infinite(after, gather)
        for kind in np.unique(kinds[counts]):
            yield from self._narrowed(judge, places[counts & (kinds == kind)])

    def _narrowed(self, judge: EquivalenceJudge, places: Array) -> Array:
        """Continue with fewer points whenever the allowances so far have cleared most of them."""
        left = places
        for marks in judge.differing(*self._traces(places)):
            left = places[self._gather(len(places), marks)]
            if len(left) <= len(places) // 4:
                return self._narrowed(judge, left) if len(left) else left
        return left

    def _feed(self, places: Array) -> Values:
        size, shape = math.prod(self._shape), (len(places), *self._shape)
        columns = self._columns.items()
        return self._held | {k: column[places].repeat(size).reshape(shape) for k, column in columns}

    def _traces(self, places: Array) -> list[Trace]:
        feed = self._feed(places)
        return [plan.run(feed, self._trial.kernels.run) for plan in self._plans]

    def _leniently(self, plan: Plan, places: Array) -> tuple[Trace, Array]:
        """A run that divides by 1 where a quotient is undefined, and the points where it did."""
        marks = []

        def run(step: Step, arguments: list[Any]) -> list[Any]:
            if (undefined := undefined_quotients(step, arguments)) is not None:
                marks.append(undefined)
                arguments = [arguments[0], np.where(undefined, 1, arguments[1])]
            return self._trial.kernels.run(step, arguments)

        return plan.run(self._feed(places), run), self._gather(len(places), marks)

    def _gather(self, count: int, marks: extremes.Marks) -> Array:
        """For each point, whether any of its elements is marked."""
        found = np.zeros(count, bool)
        for mark in marks:
            if np.ndim(mark) > len(self._shape):
                found |= mark.reshape(len(mark), -1).any(axis=1)
            else:  # the same for all points
                found |= mark.any()
        return found

    def _unclaimed(self, sites: list[claims.Concrete]) -> Iterator[Array]:
        """Where an assumption is known to fail."""
        for term in t.conjuncts(*map(written_out, self._trial.rule.assumptions)):
            for site in sites:
                with suppress(Decline, CannotRun, LookupError, TypeError, ArithmeticError):
                    yield np.logical_not(_by_element(term, site, self._outcome.opset))


def _is_fractional(value: Any) -> bool:
    """Whether dividing it keeps the fraction.

    Only tensors of integers are divided with truncation.
    """
    return floating(value) or not isinstance(value, np.ndarray)


def _by_element(term: t.Term, site: claims.Concrete, opset: int) -> Any:
    """A condition at each element, where the language gives one truth for a whole tensor."""
    inner = partial(_by_element, site=site, opset=opset)
    match term:
        case t.Variable():
            return site(term.name)
        case t.Logic():
            return reduce(_BY_ELEMENT[term.operator], map(inner, term.operands))
        case t.Apply() if term.function in _BY_ELEMENT:
            return _BY_ELEMENT[term.function](*map(inner, term.arguments))
    names = claims.variables(term)
    if names and not (isinstance(term, t.Apply) and term.function in _OF_TYPES):
        raise LookupError(term)
    return value_of(term, {name: site(name) for name in names}, opset)
