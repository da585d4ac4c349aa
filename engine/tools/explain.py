"""Why rules did not fire: the real matchers, run once more on what is left, noting each miss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.source import Span

from ..errors import UsageError
from ..graph.body import Body
from ..graph.places import Scope
from ..graph.traversal import label, model_nodes, operator_name, release
from ..loading.rulebook import Rulebook
from ..operators.decline import Cause, Decline
from ..operators.defaults import default
from ..operators.kinds import is_tensor
from ..rewriting.build.assumed_sizes import assuming_sizes
from ..rewriting.build.builder import Builder
from ..rewriting.build.evaluator import Evaluator
from ..rewriting.build.values import describe, read
from ..rewriting.draft import draft
from ..rewriting.match.compiler import anchor
from ..rewriting.match.equality import Place
from ..rewriting.match.index import RuleIndex
from ..rewriting.match.matching import NODES, Bindings, Match, Matching, Miss
from ..rewriting.observer import Observer
from ..rewriting.rounding import check_rounding
from ..rewriting.worklist import WRAPPED, Rewriter

_ANY = "node"  # stands for the operator of a pattern that is a bare name
_MATCHED = 1_000_000  # the progress of a whole match, beyond that of any part


@dataclass(frozen=True)
class NearMiss:
    span: Span  # the part of the rule that failed
    reason: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Explanation:
    rule: str
    operators: tuple[str, ...]  # those that the pattern ends in
    fired: int
    misses: tuple[NearMiss, ...]  # the nearest first
    phases: tuple[str, ...]  # those that it runs in, if there are several


@dataclass(frozen=True)
class _Failure:
    progress: tuple[int, int]
    span: Span
    reason: str


def explain(
    model: ir.Model, book: Rulebook, node: str | None = None, scope: Scope | None = None
) -> list[Explanation]:
    """Rewrite the model in place, and say for each rule what it did and what stopped it."""
    if node is not None:
        node = label(find_node(model, node))
    rules, program = book.rules, book.program(scope=scope)
    explainer = _Explainer(rules, node)
    firings = program.run(model, explainer, explainer.settled).firings
    fired = Counter(firing.rule for firing in firings if node in (None, firing.node))
    found = []
    for name, failures in explainer.failures.items():
        groups: dict[tuple[Span, str], list[str]] = {}
        for at, failure in sorted(
            failures.items(), key=lambda item: item[1].progress, reverse=True
        ):
            groups.setdefault((failure.span, failure.reason), []).append(at)
        misses = tuple(NearMiss(*key, tuple(nodes)) for key, nodes in groups.items())
        heads = (head for rule in rules if rule.name == name for head in _operators(rule))
        phases = tuple(
            phase.name or str(number)
            for number, phase in enumerate(book.phases, 1)
            if any(rule.name == name for rule in phase.rules)
        )
        found.append(Explanation(name, tuple(dict.fromkeys(heads)), fired[name], misses, phases))
    return found


def find_node(model: ir.Model, name: str) -> ir.Node:
    """The node of this name, or else the one that makes the value of this name."""
    nodes = model_nodes(model)
    by_name = {value.name: node for node in reversed(nodes) for value in node.outputs if value.name}
    by_name |= {node.name: node for node in reversed(nodes) if node.name}
    if name not in by_name:
        hint = nearest(name, by_name) or "`rewrite find` lists the nodes of a pattern"
        raise UsageError(f"the model has no node {name!r}; {hint}")
    return by_name[name]


def _operators(rule: Rule) -> list[str]:
    return [str(head.signature) for head in p.head_nodes(anchor(rule))] or [_ANY]


class _Explainer(Observer):
    wants_overlaps = True

    def __init__(self, rules: Sequence[Rule], node: str | None) -> None:
        self._index = RuleIndex(rules)
        self._node = node
        self._by_root: dict[str, dict[Rule, None]] = {}
        for rule in rules:
            for operator in _operators(rule):
                self._by_root.setdefault(operator, {})[rule] = None
        # By rule name and node. A function's copy for one kind of call overrules the shared body.
        self.failures: dict[str, dict[str, _Failure]] = {rule.name: {} for rule in rules}

    def settled(self, rewriter: Rewriter) -> None:
        run = rewriter.run
        assert run.phase is not None
        for node in rewriter.body.nodes():
            if self._node not in (None, label(node)) or not node.outputs:
                continue
            best: dict[str, _Failure] = {}
            for rule in (*self._by_root.get(operator_name(node), ()), *self._by_root.get(_ANY, ())):
                is_due = rule.alternative or rule in run.phase.index.rules
                for failure in self._failures(rule, node, rewriter) if is_due else ():
                    if rule.name not in best or failure.progress > best[rule.name].progress:
                        best[rule.name] = failure
            for name, failure in best.items():
                self.failures[name][label(node)] = failure
        for overlap in run.overlaps or ():
            if self._node in (None, overlap.end):
                loser = overlap.loser
                failure = _Failure((_MATCHED + 2, 0), loser.roots[0].span, overlap.reason)
                self.failures[loser.name][overlap.end] = failure

    def _failures(self, rule: Rule, node: ir.Node, rewriter: Rewriter) -> Iterator[_Failure]:
        tracer = _Tracer(rewriter.body)
        for match in self._index.matcher(rule).matches(tracer, node):
            if reason := rewriter.why_barred(rule, match, rewriter.run.scope):
                if reason != WRAPPED:  # else each node that a bare name has wrapped would be a miss
                    yield _Failure((_MATCHED, 0), rule.roots[0].span, reason)
                continue
            try:
                site = draft(rule, match, node, rewriter.body, keep_functions=False)
                try:
                    check_rounding(site)
                finally:
                    release(site.nodes)
                reason = "it would apply, but an `alternative` waits for a goal"
                if site.wraps and not rule.alternative:
                    if rewriter.run.lineage.wrapped.has_wrapped(rule, site.old[0]):
                        continue
                    reason = WRAPPED
                yield _Failure((_MATCHED + 1, 0), rule.span, reason)
            except Decline as decline:
                yield _declined(rule, match, decline, rewriter.body)
        yield from tracer.failures


class _Tracer(Matching):
    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self.failures: list[_Failure] = []

    def miss(self, pattern: p.Pattern, why: Miss, found: Any, bound: Bindings) -> None:
        reason = self._reason(pattern, why, found, bound)
        self.failures.append(_Failure((len(bound[NODES]), len(bound)), pattern.span, reason))

    def _reason(self, pattern: p.Pattern, why: Miss, found: Any, bound: Bindings) -> str:
        match why:
            case Miss.OPERATOR:
                assert isinstance(pattern, p.Node)
                return f"{self._what(found)} stands here, not {pattern.signature}"
            case Miss.OPSET | Miss.UNKNOWN:
                return str(found)
            case Miss.UNMENTIONED:
                return self._unmentioned(found)
            case Miss.OUTPUT if isinstance(found, str):
                return f"the node has no output for {found}; write {found}? if it may be absent"
            case Miss.OUTPUT:
                return f"output {found.index()} is used, and the pattern does not name it"
            case Miss.ABSENT:
                return f"the input {found.name} is absent; add ? if it may be"
            case Miss.COUNT:
                count = f"{len(found)} items" if type(found) is list else self._what(found)
                return f"the pattern does not fit {count}"
            case Miss.OTHER_VALUE:
                return f"this is {self._what(found)}, and another value elsewhere in the pattern"
            case Miss.UNEQUAL:
                return f"this is {self._what(found)}"
            case Miss.UNCONNECTED:
                return "no other node reads the values that this shares with the rest"

    def _unmentioned(self, place: Place) -> str:
        start = f"{place.name} is {self._what(place.call.arguments[place.name])}; the pattern"
        try:
            wanted = default(*place)
        except Decline as decline:
            return f"{start} leaves it at its default, but {decline}"
        if wanted is None:
            return f"{start} leaves it out"
        return f"{start} leaves it at its default, {describe(wanted)}"

    def _what(self, value: Any) -> str:
        if not is_tensor(value):
            return "nothing" if value is None else describe(value)
        facts = self.body.facts
        if facts.is_constant(value):
            shape = facts.shape(value) or ()
            if len(shape) > 1 or any(not isinstance(size, int) or size > 16 for size in shape):
                return f"a constant of shape {describe(shape)}"
            return describe(read(value, facts))
        producer = value.producer()
        if producer is None:
            return "an input with a default" if value.is_initializer() else "an input"
        output = f"output {value.index()} of " if value.index() else ""
        return f"{output}{operator_name(producer)}"


def _declined(rule: Rule, match: Match, decline: Decline, body: Body) -> _Failure:
    span, reason = decline.span or rule.span, decline.reason
    passed = sum(guard.span.end <= span.start for guard in rule.guards)
    if decline.cause is Cause.GUARD:
        builder = Builder(body)
        evaluator = Evaluator(builder, match.bindings, match.nodes, match.replaced)
        span, reason = _false_part(rule.guards[passed], assuming_sizes(rule, evaluator))
        builder.discard()
    elif rule.replacement and not any(g.span.start <= span.start < g.span.end for g in rule.guards):
        passed = len(rule.guards)
    return _Failure((_MATCHED, passed), span, reason)


def _false_part(condition: t.Term, evaluator: Evaluator) -> tuple[Span, str]:
    """The part of a false condition that makes it so, with the values that it compared."""
    if isinstance(condition, t.Logic) and condition.operator == "and":
        for operand in condition.operands:
            try:
                if not evaluator.holds(operand):
                    return _false_part(operand, evaluator)
            except Decline:
                continue
    values = []
    for operand in condition.arguments if isinstance(condition, t.Apply) else ():
        if isinstance(operand, t.Literal) or operand.kind is t.Kind.TRUTH:
            continue
        try:
            shown = describe(read(evaluator.value(operand), evaluator.facts))
        except Decline:
            continue
        name = operand.name if isinstance(operand, t.Shared) else operand.span.brief
        values += [f"{name} is {shown}"] if name != shown else []
    return condition.span, "this is false" + (f": {' and '.join(values)}" if values else "")
