"""From a rule that has passed its tests to a proof, a counterexample, or the reason for neither.

A case fixes the shapes, the types and what steers the operators. Within it, the proof is for all
values of the inputs, the constants and the float attributes.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import Signature

from ..checking.checker import NoProof
from ..checking.corpus import Refuted
from ..checking.search import CaseSearch
from ..checking.trial import Trial
from ..checking.verdict import Proof
from ..harness.claims import signatures_in, terms_in
from ..operators import Trait, record_of
from ..operators.meanings.terms import NoMeaning
from . import reach
from .deciding import NotShown
from .member import MemberProver
from .obligations import OtherOperands
from .scope import ProofScope
from .solver import Solver

_TERMS_PER_RULE = 40_000  # after these, only cases that are needed


class TooFewCases(NoProof):
    """All cases were proved, but they do not reach every part of the rule."""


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
            if failure.outcome or (isinstance(failure.__cause__, OtherOperands) and not is_guarded):
                raise
    return _proof(searches, solver, is_general=False)


def _proof(searches: Sequence[CaseSearch], solver: Solver, is_general: bool) -> Proof:
    scope, effort = ProofScope(), _TERMS_PER_RULE // len(searches)
    members = [MemberProver(search, solver, scope, is_general, effort) for search in searches]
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
    return scope.proof(is_general, any(search.trial.hints.approximate for search in searches))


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
