"""From a rule that has passed its tests to a proof, a counterexample, or the reason for neither.

A case fixes the shapes, the types and what steers the operators. Within it, the proof is for all
values of the inputs, the constants and the float attributes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import Signature
from onnx_rules.dsl.source import Span

from ..checking.checker import NoProof
from ..checking.corpus import Refuted
from ..checking.coverage import Feature
from ..checking.plan import Plan
from ..checking.search import CaseSearch
from ..checking.trial import Trial, TrialResult
from ..checking.verdict import Proof
from ..graph.body import Body
from ..harness.claims import signatures_in, terms_in
from ..harness.interpreter import Interpreter
from ..harness.kernels import type_name
from ..operators import Trait, record_of
from ..operators.arguments import UndefinedError
from ..operators.meanings.operands import as_terms
from ..operators.meanings.terms import BOOL, NoMeaning, Pool, Term, TooManyTerms, is_finite
from ..rewriting.match.compiler import compile_matcher
from . import cases, reach
from .deciding import Decider, NotShown
from .execution import Rewrite, rewrites
from .matches import NotedMatch, matches
from .original import Original
from .paths import Strategy
from .reach import Mark
from .solver import Solver
from .witness import try_witness

_TERMS_PER_CASE = 40_000
_SMALL = 150  # elements in a case; larger ones are proved only while some branch is not reached
_TINY = 3  # if the proof is for all shapes, these add only what scalars do
_LARGEST = 6000
_LEAST_CASES = 6  # of each member, even if they are not small
_TERMS_PER_RULE = 40_000  # after these, only cases that are needed
_MOST_TOO_LARGE = 4  # cases, after which only small ones are tried
_MOST_MATCHES = 12  # in one case
_MOST_TYPED_FORMS = 4


class TooFewCases(NoProof):
    """All cases were proved, but they do not reach every part of the rule."""


class _OtherOperands(NotShown):
    """Unless a guard on shapes rules it out, some operand enlarges only one side."""


def obstacle(family: Sequence[Rule]) -> str:
    """Why the rule can have no proof, as far as its text shows; else ""."""
    for rule in family:
        for operator in signatures_in(rule):
            if not (operator.has_schema and record_of(operator.name, operator.domain).meaning):
                return f"{operator} has no meaning for the solver"
        if any(isinstance(term, t.PythonCall | t.Subgraph) for term in terms_in(rule)):
            return "the solver cannot follow a Python function or a subgraph"
        if any(isinstance(part, p.Siblings) for part in p.walk(*rule.roots)):
            return "the solver cannot follow a run of siblings"
    return ""


def prove(searches: Sequence[CaseSearch]) -> Proof:
    """`searches` has the tests of each member of a family."""
    for search in searches:
        if reason := obstacle([search.trial.rule]):
            raise NoProof(search, reason)
    solver = Solver()
    if all(_is_elementwise(search.trial) for search in searches):
        try:
            return _proof(searches, solver, is_general=True)
        except NoProof as failure:
            rule = failure.search.trial.rule
            is_guarded = not all(map(reach.is_free_of_shapes, rule.guards + rule.assumptions))
            if failure.outcome or (
                isinstance(failure.__cause__, _OtherOperands) and not is_guarded
            ):
                raise
    return _proof(searches, solver, is_general=False)


@dataclass
class _Scope:
    """What the proved cases of a family have covered."""

    is_exact: bool = True
    cases: int = 0
    types: set[str] = field(default_factory=set)
    symbolic: set[str] = field(default_factory=set)
    sampled: set[str] = field(default_factory=set)
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    marks: set[Mark] = field(default_factory=set)
    features: set[Feature] = field(default_factory=set)


def _proof(searches: Sequence[CaseSearch], solver: Solver, is_general: bool) -> Proof:
    scope, effort = _Scope(), _TERMS_PER_RULE // len(searches)
    members = [_Member(search, solver, scope, is_general, effort) for search in searches]
    try:
        for member in members:
            member.run()
        for member in members:
            if missing := member.unreached():
                raise TooFewCases(member.search, f"no proved case reached {missing[0].words}")
    except (NoMeaning, NotShown) as error:
        raise NoProof(member.search, str(error)) from error
    except Refuted as refuted:
        raise NoProof(member.search, "", refuted.outcome) from None
    sizes = [size for shape in scope.shapes for size in shape]
    return Proof(
        shapes="all" if is_general else "bounded",
        arithmetic="exact" if scope.is_exact else "real",
        types=sorted(scope.types),
        symbolic=sorted(scope.symbolic),
        sampled=[] if is_general else sorted(scope.sampled),
        cases=scope.cases,
        max_rank=None if is_general else max(map(len, scope.shapes), default=0),
        max_size=None if is_general else max(sizes, default=0),
        approximate=any(search.trial.hints.approximate for search in searches),
    )


def _is_elementwise(trial: Trial) -> bool:
    """Whether one element of each operand shows all that the rule does, at any shapes."""
    rule, parts = trial.rule, trial.hints.parts
    computed = [part.value for part in parts if isinstance(part, p.Equals)]
    assert rule.replacement is not None
    return (
        all(map(_acts_on_elements, signatures_in(rule)))
        and not any(isinstance(part, p.Run | p.Items | p.Siblings) for part in parts)
        and all(map(reach.is_free_of_shapes, [rule.replacement, *computed]))
    )


def _acts_on_elements(operator: Signature) -> bool:
    record = record_of(operator.name, operator.domain)
    return record.has(Trait.ELEMENTWISE) or operator.name == "Identity"


class _Member:
    def __init__(
        self, search: CaseSearch, solver: Solver, scope: _Scope, is_general: bool, effort: int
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
        return list(reach.unvaried(self._trial, self._scope.features))

    def _drawn_cases(self, drawn: Sequence[TrialResult]) -> None:
        """The small ones, any other that reaches more, and then a few with other types and ranks."""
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
            self._note_scope(noted, original)
        return marks

    def _rewrite(self, outcome: TrialResult, original: Original, rewrite: Rewrite) -> None:
        tensors, scope = original.tensors, self._scope
        expected = [tensors[value] for value in rewrite.old]
        try:
            actual = [tensors[value] for value in rewrite.new]
        except UndefinedError:
            raise NotShown("the replacement may be undefined where the original is not") from None
        if self._is_general:
            _check_broadcasts(original, rewrite)
        premises = [
            *rewrite.path.premises,
            *(x.condition for x in tensors.requirements(rewrite.old)),
        ]
        premises += map(is_finite, original.attribute_variables)
        confirm = partial(try_witness, self._trial, outcome, original, rewrite.path)
        decider = Decider(self._solver, premises, self._is_general, self._tolerance, confirm)
        true = tensors.pool.constant(True, BOOL)
        if pairs := list(_pairs(expected, actual, tensors.pool)):
            pairs += [(x.condition, true) for x in tensors.requirements(rewrite.new) if x.is_fatal]
        for a, b in dict.fromkeys(pairs):
            scope.is_exact &= decider.is_exact(a, b, real_will_do=not scope.is_exact)

    def _note_scope(self, noted: NotedMatch, original: Original) -> None:
        scope = self._scope
        for value, variables in original.inputs.items():
            scope.symbolic.add(_name(value, original))
            scope.shapes.add(variables.shape)
            scope.types |= {type_name(term.sort.dtype) for term in islice(variables.flat, 1)}
        scope.symbolic |= {name for _, name in original.settings}
        scope.sampled |= {_name(value, original) for value in original.sampled}
        for note in noted.of(p.Node):
            assert note.call and isinstance(note.pattern, p.Node)
            fixed = {name for name, x in note.pattern.arguments if isinstance(x, p.Equals)}
            given = note.call.arguments.keys() & note.call.signature.attributes.keys()
            scope.sampled |= {x for x in given - fixed if (note.found, x) not in original.settings}


def _name(value: ir.Value, original: Original) -> str:
    """The rule's name for a value, or for the run that it is part of."""
    for name, bound in original.bindings.items():
        if "#" not in name and any(x is value for x in (bound if type(bound) is list else [bound])):
            return name
    return "_"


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
        with np.errstate(all="ignore"):
            trace = Plan(model).run(feed, trial.kernels.run)
        return partial(Interpreter(trial.kernels.run, trace.plan.stored).read, scope=trace.scope)

    return lambda value: feed[value.name] if value.is_graph_input() else reader()(value)


def _pairs(expected: Any, actual: Any, pool: Pool) -> Iterable[tuple[Term, Term]]:
    """The elements that must be equal. A list is one of results, or a sequence."""
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [x for both in zip(expected, actual, strict=True) for x in _pairs(*both, pool)]
    if list in (type(expected), type(actual)) or expected.shape != actual.shape:
        raise NotShown("the replacement may have another shape")
    a, b = (as_terms(array, pool).ravel() for array in (expected, actual))
    if a.size and a[0].sort != b[0].sort:
        raise NotShown("the replacement may have another type")
    return zip(a, b, strict=True)


def _check_broadcasts(original: Original, rewrite: Rewrite) -> None:
    """Both sides have one shape for all shapes of the operands if they broadcast the same ones."""
    tensors = original.tensors

    def scalars(values: Sequence[ir.Value], names: Sequence[str]) -> set[ir.Value]:
        """What these operators take beside their data, which must not enlarge it."""
        calls = (tensors.calls[x] for x in tensors.upstream(values) if x in tensors.calls)
        given = (call.inputs()[1:] for call in calls if call.signature.name in names)
        return set(tensors.upstream(x for inputs in given for x in inputs if x is not None))

    def operands(value: ir.Value) -> set[ir.Value]:
        leaves = {x for x in tensors.upstream([value], contents=True) if x not in tensors.calls}
        own = {x for x in leaves - original.literals if x in original.inputs or tensors[x].ndim}
        return own - bounds

    bounds = scalars(rewrite.old, ["Clip"])
    restricted = scalars(rewrite.new, ["Clip", "PRelu"])
    is_alike = all(
        operands(a) == operands(b) for a, b in zip(rewrite.old, rewrite.new, strict=True)
    )
    if not is_alike:
        raise _OtherOperands("the two sides do not broadcast the same operands")
    if any(map(operands, restricted)):
        raise NotShown("the replacement does not take operands of all shapes")
