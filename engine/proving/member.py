"""Chooses and proves the cases of one rule, or of one member of a family."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.source import Span

from ..backends.runtime import CannotRun
from ..checking.plan import Plan
from ..checking.search import CaseSearch
from ..checking.trial import Trial, TrialResult
from ..graph.body import Body
from ..harness.claims import terms_in
from ..harness.interpreter import Interpreter
from ..harness.kernels import type_name
from ..operators.arguments import UndefinedError
from ..operators.meanings.terms import NoMeaning, Pool, TooManyTerms
from ..rewriting.match.compiler import compile_matcher
from . import cases, reach
from .deciding import Decider, NotShown
from .execution import Rewrite, rewrites
from .matches import NotedMatch, matches
from .obligations import check_broadcasts, check_positions, equal_pairs, premises_of
from .original import Original
from .paths import Strategy
from .reach import Mark
from .scope import ProofScope
from .solver import Solver
from .witness import try_witness

_TERMS_PER_CASE = 40_000
_SMALL = 150  # elements in a case; larger ones are proved only while some branch is not reached
_TINY = 3  # if the proof is for all shapes, these add only what scalars do
_LARGEST = 6000
_LEAST_CASES = 6  # of each member, even if they are not small
_MOST_TOO_LARGE = 4  # cases, after which only small ones are tried
_MOST_MATCHES = 12  # in one case
_MOST_TYPED_FORMS = 4


class MemberProver:
    """It raises `NoMeaning` or `NotShown` for a case without a proof, or else `Refuted`."""

    def __init__(
        self, search: CaseSearch, solver: Solver, scope: ProofScope, is_general: bool, effort: int
    ) -> None:
        self.search, self._solver, self._scope = search, solver, scope
        self._is_general, self._left = is_general, effort
        self._trial, self._rule = search.trial, search.trial.rule
        self._matcher = compile_matcher(self._rule)
        guards, assumptions = (
            [x for x in t.conjuncts(*conditions) if not is_general or reach.is_free_of_shapes(x)]
            for conditions in (self._rule.guards, self._rule.assumptions)
        )
        self._strategy = Strategy(guards, assumptions, is_general)
        called = {x.function for x in terms_in(self._rule) if isinstance(x, t.Apply)}
        self._looks_further = "inputs" in called
        tolerance = self._rule.tolerance
        self._tolerance = float(tolerance.value) if isinstance(tolerance, t.Literal) else 0.0
        self._too_large = 0
        self._missed: list[str] = []  # the types of only those cases that were too large
        self._seen: set[Hashable] = set()
        self._proved: list[TrialResult] = []
        self._marks: list[set[Mark]] = []  # of each of those

    def run(self) -> None:
        drawn = sorted(self.search.passed, key=cases.size_of)
        if self._is_general:
            for outcome in cases.every_form(self._trial):
                self._case(outcome)
        self._drawn_cases(drawn)
        if not self._proved:
            raise NotShown("no case is small enough, or gives both sides one defined result")

    def unreached(self) -> list[reach.MissingPart]:
        """A branch for when something is not known must be right whether or not it is true. So if
        no case hides enough from the engine, cases are proved again as if it knew less.
        """
        if self._missed:
            return [reach.MissingPart(f"the type {self._missed[0]}")]
        find = partial(reach.unreached, self._rule, self._scope.marks, not self._is_general)
        if any(find()) and not self._is_general:
            for outcome in cases.neighbours(self._trial, self._proved):
                if outcome.plans:
                    self._case(outcome)
        tried: set[tuple[Span, ...]] = {()}
        while (missing := list(find())) and (doubts := missing[0].doubts) not in tried:
            tried.add(doubts)
            self._strategy = replace(self._strategy, doubted=doubts)
            marked = zip(self._proved, self._marks, strict=True)
            outcomes = [x for x, marks in marked if Mark("then", doubts[0]) in marks]
            try:
                for outcome in outcomes[:: len(outcomes) // _LEAST_CASES or 1]:
                    self._case(outcome, again=True)
            except (NoMeaning, NotShown):
                break
        if missing or self._is_general:
            return missing
        unvaried = reach.unvaried(self._trial, self._scope.features)
        return [*unvaried, *reach.untried_lengths(self.search.passed)]

    def _drawn_cases(self, drawn: Sequence[TrialResult]) -> None:
        """The small ones, any other that reaches more, and a few with other types and ranks."""
        reached: set[Any] = set()
        skipped: set[Any] = set()
        small = _TINY if self._is_general else _SMALL
        forms: dict[Hashable, TrialResult] = {}
        for outcome in drawn:
            size, features, too_large = cases.size_of(outcome), _features(outcome), self._too_large
            is_usual = len(self._proved) < _LEAST_CASES or (size <= small and self._left > 0)
            is_tried = size <= _LARGEST and (is_usual or not features <= reached)
            if is_tried and self._case(outcome):
                reached |= features
                forms.setdefault(frozenset(x for x in features if x[0] == "alternative"), outcome)
            elif not is_tried or self._too_large > too_large:
                skipped |= features
        for outcome in islice(forms.values(), 0 if self._is_general else _MOST_TYPED_FORMS):
            for other in chain(
                cases.every_typing(self._trial, outcome), cases.every_rank(self._trial, outcome)
            ):
                reached |= _features(other) if other.case and self._case(other) else set()
        self._missed = sorted(name for kind, name, *_ in skipped - reached if kind == "type")

    def _case(self, outcome: TrialResult, again: bool = False) -> bool:
        """Prove each match in a case. False if the case shows nothing."""
        assert outcome.case
        if self._too_large >= _MOST_TOO_LARGE and cases.size_of(outcome) > _SMALL:
            self._too_large += 1
            return False
        model = outcome.case.model(False)
        if (key := cases.key_of(outcome, model)) in self._seen and not again:
            return False
        self._seen.add(key)
        body, pool = Body(model), Pool(_TERMS_PER_CASE)
        sample_of = _samples(self._trial, outcome, model)
        marks: set[Mark] = set()
        try:
            for noted in list(islice(matches(self._matcher, body), _MOST_MATCHES)):
                original = Original(noted, body, sample_of, pool, self._looks_further)
                marks |= self._match(outcome, noted, original)
        except TooManyTerms:
            if self._is_general and not outcome.plans:
                raise NotShown("the formulas are too large for the solver") from None
            self._too_large += 1
            return False
        except UndefinedError:
            return False
        finally:
            self._left -= len(pool)
        if outcome.feeds and not (marks or again):
            raise NotShown("the solver finds no way through the guards where the engine does")
        self._scope.marks |= marks
        self._scope.cases += bool(marks) and not again
        if marks:
            self._scope.features.update(outcome.features)
            self._proved.append(outcome)
            self._marks.append(marks)
        return bool(marks)

    def _match(self, outcome: TrialResult, noted: NotedMatch, original: Original) -> set[Mark]:
        marks: set[Mark] = set()
        for rewrite in rewrites(self._rule, self._strategy, noted, original):
            self._rewrite(outcome, original, rewrite)
            marks |= rewrite.marks | {Mark("matched", x.pattern.span) for x in noted.notes}
        if marks:
            self._scope.note(noted, original)
        return marks

    def _rewrite(self, outcome: TrialResult, original: Original, rewrite: Rewrite) -> None:
        pairs, scope = equal_pairs(original, rewrite), self._scope
        if self._is_general:
            check_broadcasts(original, rewrite)
        check_positions(original, rewrite)
        premises = premises_of(original, rewrite)
        confirm = partial(try_witness, self._trial, outcome, original, rewrite.path)
        decider = Decider(self._solver, premises, self._is_general, self._tolerance, confirm)
        for a, b in pairs:
            scope.is_exact &= decider.is_exact(a, b, real_will_do=not scope.is_exact)


def _features(outcome: TrialResult) -> set[Any]:
    assert outcome.case
    types = {("type", type_name(leaf.sample.dtype)) for leaf in outcome.case.leaves}
    return types | {feature for feature in outcome.features if feature.kind != "margin"}


def _samples(trial: Trial, outcome: TrialResult, model: ir.Model) -> Any:
    """A function that gives what a value of the model holds, on the case's own inputs."""
    assert outcome.case
    feed = outcome.feeds[0] if outcome.feeds else {x.name: x.sample for x in outcome.case.inputs}

    @cache
    def reader() -> Any:
        try:
            with np.errstate(all="ignore"):
                trace = Plan(model).run(feed, trial.kernels.run)
        except CannotRun as error:  # an example with other types may have no kernel
            raise UndefinedError(str(error)) from error
        return partial(Interpreter(trial.kernels.run, trace.plan.stored).read, scope=trace.scope)

    return lambda value: feed[value.name] if value.is_graph_input() else reader()(value)
