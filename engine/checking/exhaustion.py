"""Tries every value of the small operands of an elementwise rule, in cases that have passed."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations, cycle, product
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..harness import random_values
from ..harness.arrays import Array, Values
from ..harness.kernels import type_name
from ..harness.snapshot import Step
from .case import Leaf
from .judge import Inconclusive
from .plan import Plan
from .points import Points, is_elementwise, scalar_names
from .trial import Trial, TrialResult
from .verdict import Exhausted

_MOST_POINTS = 2**17  # two 8-bit operands, or a 16-bit one, with a bool beside them
_MOST_TURNS = 256  # of operands that take one value in a run
_MOST_OPERANDS = 6
_MOST_FORMS = 6  # for the same types; a pattern with alternatives may have hundreds
_MOST_SUSPECTS = 12  # points that are tried one by one


class _Unfinished(Exception):
    """Not every value could be judged, so nothing is claimed."""


def form_of(outcome: TrialResult) -> tuple[Hashable, Hashable] | None:
    """The operators and switches of each side of an elementwise case; None for any other case."""
    if not outcome.plans or not all(map(is_elementwise, outcome.plans)):
        return None
    before, after = (
        tuple(_form(step) for step in plan.steps if step.operator != "Identity")
        for plan in outcome.plans
    )
    return before, after


def _form(step: Step) -> Hashable:
    switches = ((a.name, a.value) for a in step.attributes if type(a.value) is not float)
    return step.operator, *map(bool, step.inputs), *switches


def types_of(outcome: TrialResult) -> tuple[tuple[str, str], ...]:
    return tuple((leaf.name, type_name(leaf.sample.dtype)) for leaf in _operands(outcome))


def _operands(outcome: TrialResult) -> list[Leaf]:
    assert outcome.case and outcome.plans
    read = {
        name
        for step in outcome.plans[0].steps
        for name in step.inputs[: 1 if step.operator == "CastLike" else None]
    }
    return [leaf for leaf in outcome.case.leaves if leaf.name in read and not leaf.fixed]


class Exhaustion:
    def __init__(self, trial: Trial, effort: int) -> None:
        self._trial, self._left = trial, effort
        self.refuted: TrialResult | None = None
        self.exhausted: list[Exhausted] = []

    def run(self, passed: Sequence[TrialResult]) -> None:
        """Exhaust each combination of types.

        It is claimed only if that worked in each representative case.
        """
        typings = _representatives(passed)
        for outcome in chain(*typings):
            self._try_boundaries(outcome)
            if self.refuted:
                return
        for most_turns in (1, _MOST_TURNS):  # what takes one run goes first
            for outcomes in typings:
                held = {name for outcome in outcomes for name in _held(outcome)}
                for group in _groups(_operands(outcomes[0]), held, most_turns):
                    self._exhaust(outcomes, group)
                    if self.refuted:
                        return

    def _try_boundaries(self, outcome: TrialResult) -> None:
        """Wide integers have too many values, so they take each combination of boundary values."""
        wide = [
            leaf.name
            for leaf in _operands(outcome)
            if leaf.sample.dtype.kind in "iu" and not random_values.is_small(leaf.sample.dtype)
            if not leaf.bounds and leaf.name not in _held(outcome)
        ]
        for group in combinations(wide[:_MOST_OPERANDS], min(len(wide), 2)) if wide else ():
            with suppress(CannotRun, Inconclusive, _Unfinished):
                self.refuted = self.refuted or self._try(outcome, set(group))

    def _exhaust(self, outcomes: Sequence[TrialResult], group: set[str]) -> None:
        types = dict(types_of(outcomes[0]))
        claim = Exhausted({name: types.pop(name) for name in list(types) if name in group}, types)
        if any(known.covers(claim) for known in self.exhausted):
            return
        with suppress(CannotRun, Inconclusive, _Unfinished):
            found = (self._try(outcome, group) for outcome in outcomes)
            self.refuted = next(filter(None, found), None)
            self.exhausted = [
                *(known for known in self.exhausted if not claim.covers(known)),
                claim,
            ]

    def _try(self, outcome: TrialResult, group: set[str]) -> TrialResult | None:
        assert outcome.case
        operands, held = _operands(outcome), _held(outcome)
        looped = [leaf for leaf in operands if leaf.name in group & held]
        spread = [leaf for leaf in operands if leaf.name in group - held]
        grid = np.meshgrid(*(_values(leaf.sample.dtype) for leaf in spread), indexing="ij")
        columns = {leaf.name: axis.ravel() for leaf, axis in zip(spread, grid, strict=True)}
        sampled = [leaf for leaf in operands if leaf.name not in group | held]
        rounds = list(self._trial.feeds.beside(columns, sampled))
        if looped:  # in one run, which few points make cheap
            rounds = [{name: np.concatenate([r[name] for r in rounds]) for name in rounds[0]}]
        elif len(rounds) == 1 and any(leaf.name in held for leaf in outcome.case.inputs):
            rounds *= len(outcome.feeds)
        feeds = cycle(outcome.feeds)  # for the inputs that are held and not in the group
        for turn in product(*(random_values.every(leaf.sample.dtype) for leaf in looped)):
            given = {
                leaf.name: np.full(leaf.sample.shape, value, leaf.sample.dtype)
                for leaf, value in zip(looped, turn, strict=True)
            }
            constants = {leaf.name: given.pop(leaf.name) for leaf in looped if leaf.constant}
            other = self._with_constants(outcome, constants) if constants else outcome
            if other.fault:
                return other
            for points in rounds if other.plans else ():
                if found := self._at(other, points, next(feeds) | given):
                    return found
        return None

    def _with_constants(self, outcome: TrialResult, constants: Values) -> TrialResult:
        """Apply the rule again with other constants, since a guard or the replacement may depend on
        them.
        """
        case = outcome.case
        assert case

        def model(concrete: bool) -> ir.Model:
            made = case.model(concrete)
            for name, array in constants.items():
                made.graph.initializers[name].const_value = ir.tensor(array, name=name)
            return made

        other = TrialResult(outcome.choices, replace(case, model=model), outcome.moved_to)
        other = self._trial.apply(other)
        self._spend(other.effort)
        if other.plans and not is_elementwise(other.plans[1]):
            raise _Unfinished
        return other

    def _at(self, outcome: TrialResult, columns: Values, feed: Values) -> TrialResult | None:
        assert outcome.plans
        count = max(map(len, columns.values()), default=1) * _elements_per_point(outcome)
        self._spend(sum(len(plan.steps) + 1 for plan in outcome.plans) * (1 + count // 20_000))
        others = {name: array for name, array in feed.items() if name not in columns}
        suspects = Points(self._trial, outcome, columns, others).suspect()
        alone = replace(outcome, feeds=[])
        for place in suspects[:: math.ceil(len(suspects) / _MOST_SUSPECTS) or 1]:
            point = {k: np.full_like(feed[k], column[place]) for k, column in columns.items()}
            if fault := self._trial.try_feed(alone, feed | point):
                if self._trial.refute(alone, fault).fault:
                    return alone
                raise _Unfinished
        if len(suspects) > _MOST_SUSPECTS:
            raise _Unfinished
        return None

    def _spend(self, effort: int) -> None:
        self._left -= effort
        if self._left < 0:
            raise _Unfinished


def _values(dtype: np.dtype[Any]) -> Array:
    is_small = random_values.is_small(dtype)
    return random_values.every(dtype) if is_small else random_values.boundary_values(dtype)


def _representatives(passed: Sequence[TrialResult]) -> list[list[TrialResult]]:
    """For each way to type the operands, the smallest case of each form. The cheap ones come first.

    A constant takes a rewrite for each value, so only the cases with the fewest count.
    """
    found: dict[Hashable, dict[Hashable, TrialResult]] = {}
    fewest: dict[Hashable, int] = {}
    usable = [outcome for outcome in passed if form_of(outcome) and _is_usable(outcome)]
    # Before opset 8, Max and its kind do not broadcast.
    for outcome in sorted(
        usable, key=lambda x: (_constants(x), x.opset < 8, _elements_per_point(x))
    ):
        form, types = form_of(outcome), types_of(outcome)
        if fewest.setdefault(types, _constants(outcome)) == _constants(outcome):
            found.setdefault(types, {}).setdefault(form, outcome)
    lists = [list(forms.values())[:_MOST_FORMS] for forms in found.values()]
    return sorted(lists, key=lambda outcomes: sum(len(_held(outcome)) for outcome in outcomes))


def _is_usable(outcome: TrialResult) -> bool:
    """Whether no tensor is empty, and each scale is a single number."""
    assert outcome.case and outcome.plans
    scalars = scalar_names(outcome.plans[0])
    return all(
        leaf.sample.size == 1 if leaf.name in scalars else leaf.sample.size
        for leaf in outcome.case.leaves
    )


def _constants(outcome: TrialResult) -> int:
    return sum(leaf.constant for leaf in _operands(outcome))


def _elements_per_point(outcome: TrialResult) -> int:
    """How many elements one point has at most, since constants keep their shapes."""
    plans: Sequence[Plan] = outcome.plans or ()
    return max((array.size for plan in plans for array in plan.constants.values()), default=1)


def _held(outcome: TrialResult) -> set[str]:
    """The operands that have one value in a run."""
    scalars = {name for plan in outcome.plans or () for name in scalar_names(plan)}
    return {leaf.name for leaf in _operands(outcome) if leaf.constant or leaf.name in scalars}


def _groups(operands: Sequence[Leaf], held: set[str], most_turns: int) -> Iterator[set[str]]:
    """The sets of operands whose values can be tried in every combination, the largest first."""
    small = [
        leaf for leaf in operands if random_values.is_small(leaf.sample.dtype) and not leaf.bounds
    ]
    counts = {
        leaf.name: len(random_values.every(leaf.sample.dtype)) for leaf in small[:_MOST_OPERANDS]
    }
    for size in range(len(counts), 0, -1):
        for group in map(set, combinations(counts, size)):
            points, turns = (math.prod(map(counts.__getitem__, x)) for x in (group, group & held))
            if points <= _MOST_POINTS and turns <= most_turns:
                yield group
