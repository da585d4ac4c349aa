"""Matches the `reject` or `fallback` lines of a target against nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.rules import Rule

from ..graph.body import Body
from ..operators.decline import Cause, Decline
from ..rewriting.assumptions import unproved_for_integer_inputs
from ..rewriting.build.builder import Builder
from ..rewriting.build.evaluator import Evaluator
from ..rewriting.draft import check_match
from ..rewriting.match.index import RuleIndex
from ..rewriting.match.matching import Bindings, Match, Matching, Miss
from ..rewriting.objection import Objection


class Rejections:
    def __init__(self, name: str, rules: Sequence[Rule], falls_back: bool = False) -> None:
        self._name, self.falls_back = name, falls_back
        self._of_values = [rule for rule in rules if isinstance(rule.roots[0], p.Bind)]
        self._index = RuleIndex([rule for rule in rules if rule not in self._of_values])

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        for rule, outcome in self._outcomes(node, body):
            if isinstance(outcome, Match):
                unproved = _unproved(rule, outcome, body) if rule.assumptions else ""
                if rule.assumptions and not unproved:
                    continue
                predecessors = tuple(other for other in outcome.nodes if other is not node)
                reason = " ".join(rule.doc.split()).removesuffix(".") or f"`{rule.span.brief}`"
                reason = f"{reason}; {unproved}" if unproved else reason
                of_value = rule in self._of_values
                return Objection(f"{self._name}: {reason}", predecessors, of_value, self.falls_back)
        return None

    def why_undecided(self, node: ir.Node, body: Body) -> str:
        """Why a line can neither reject nor clear the node; empty if all can."""
        for rule, outcome in self._outcomes(node, body):
            if isinstance(outcome, Decline):
                return f"`{rule.span.brief}` cannot be decided: {outcome}"
        return ""

    def _outcomes(self, node: ir.Node, body: Body) -> Iterator[tuple[Rule, Match | Decline]]:
        """Each match whose guards hold or are unknown."""
        for rule, found in self._matches(node, body):
            try:
                if isinstance(found, Match):
                    check_match(_without_assumptions(rule), found, body)
                yield rule, found
            except Decline as decline:
                if decline.cause is Cause.UNKNOWN:
                    yield rule, decline

    def _matches(self, node: ir.Node, body: Body) -> Iterator[tuple[Rule, Match | Decline]]:
        for rule in self._of_values:
            for value in (value for value in node.outputs if value.name != ""):
                yield rule, Match({p.names(rule.roots[0])[0]: value}, (node,), [value])
        for rule in self._index.candidates(node):
            matching = _RecordingUnknowns(body)
            yield from ((rule, m) for m in self._index.matcher(rule).matches(matching, node))
            yield from ((rule, why_undecided) for why_undecided in matching.undecided)


def _without_assumptions(rule: Rule) -> Rule:
    return replace(rule, assumptions=(), wordings=()) if rule.assumptions else rule


def _unproved(rule: Rule, match: Match, body: Body) -> str:
    builder = Builder(body)
    try:
        evaluator = Evaluator(builder, match.bindings, match.nodes, match.replaced)
        return unproved_for_integer_inputs(rule, evaluator)
    finally:
        builder.discard()


class _RecordingUnknowns(Matching):
    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self.undecided: list[Decline] = []

    def miss(self, pattern: p.Pattern, why: Miss, found: Any, bound: Bindings) -> None:
        if why in (Miss.UNKNOWN, Miss.OPSET):
            self.undecided.append(found)
