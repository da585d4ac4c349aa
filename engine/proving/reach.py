"""What a rule's text depends on, and which of its parts no proved case has reached."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from onnx_ir import AttributeType

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.source import Span

from ..checking.coverage import Feature
from ..checking.hints import bound_in, written_out
from ..checking.sizes import LONGEST_AXIS
from ..checking.trial import Trial, TrialResult
from ..harness.claims import variables
from ..rewriting.build.values import COMPARISONS
from .cases import OF_FLOAT8

# The functions whose results are the same for all cases with the same types and operands.
_OF_TYPES = frozenset("dtype floating integral lossless lowest highest present".split())
_OF_NUMBERS = frozenset("opset + - * / // % ** negate == != < <= > >= in not proven".split()) | {
    "not in",
    "typed",
    *(f"elementwise {symbol}" for symbol in "== != < <= > >= not".split()),
}
# And those that the solver follows for each element by itself, or else refuses.
_OF_ELEMENTS = frozenset("const finite whole abs sqrt exp log min max int float".split())


_LOW_RANK = 3
_LONGEST_POSSIBLE = 2**31 - 1  # runtimes and exporters take this for the end of any axis
_OF_PRECISION = ("stash_type", "softmax_precision")  # these attributes change only the rounding


class Mark(NamedTuple):
    """Something that happened to a part of the rule, on a path that was proved."""

    kind: str  # "matched", "evaluated", "true", "then", "else" or "ignored"
    span: Span


def is_free_of_shapes(term: t.Term) -> bool:
    """Whether its value is the same for all shapes and in all surroundings."""
    known = _OF_TYPES | _OF_NUMBERS | _OF_ELEMENTS
    return all(part.function in known for part in t.walk(term) if isinstance(part, t.Apply))


class MissingPart(NamedTuple):
    words: str
    #: The conditionals that ask what is known at rewrite time, and in whose `else` it lies.
    doubts: tuple[Span, ...] = ()


def unreached(rule: Rule, marks: Collection[Mark], with_guards: bool) -> Iterator[MissingPart]:
    """A branch that only types or the opset decide is reached if it can be at all,
    since the proof goes through all of those.
    """
    for part in p.walk(*rule.roots):
        options = part.options if isinstance(part, p.Either) else ()
        for option in options:
            inner = option.pattern if isinstance(option, p.Maybe) else option
            heads = [x.node if isinstance(x, p.Output) else x for x in p.heads(inner)]
            asking = [head for head in heads if not isinstance(head, p.Anything)]
            if asking == heads and not any(Mark("matched", x.span) in marks for x in heads):
                yield MissingPart(f"the alternative `{option.span.brief}`")
    yield from _in_replacement(rule, marks)
    for guard in t.conjuncts(*rule.guards) if with_guards else ():
        if Mark("ignored", guard.span) not in marks:
            yield from _in_guard(written_out(guard), marks)


def unvaried(trial: Trial, features: Collection[Feature]) -> Iterator[MissingPart]:
    """The attributes and optional inputs that the pattern leaves free, and that no case varied.

    A guard that reads one may be what fixes it. Float attributes take every value anyway.
    """
    guarded = {name for guard in trial.rule.guards for name in variables(guard)}
    nodes = {node.span: node for node in trial.hints.nodes}
    for feature in trial.coverage.wanted(features):
        if feature.kind not in ("attribute", "input") or feature in features:
            continue
        node, name = nodes[feature.span], feature.name
        formal, part = (
            node.signature.attributes.get(name),
            dict(node.arguments).get(name, node.rest),
        )
        if name in (*OF_FLOAT8, *_OF_PRECISION) or (formal and formal.type is AttributeType.FLOAT):
            continue
        if part is None or guarded.isdisjoint(bound_in(part)):
            yield MissingPart(f"`{node.span.brief}` with another `{name}`")


def untried_lengths(outcomes: Iterable[TrialResult]) -> Iterator[MissingPart]:
    """The numbers beyond the longest axis of any case that a position has to reach.

    A guard such as `end >= 2 ** 20` takes the position for the end of the axis, and no case shows
    what happens on a longer one.
    """
    for outcome in outcomes:
        groups = (group for group in outcome.choices.numbers.values() if group.only_select)
        positions = {abs(n) for group in groups for n in group.values}
        for comparison in outcome.comparisons:
            lists = (x if isinstance(x, list) else [x] for x in comparison.operands)
            sizes = [abs(n) for items in lists for n in items if type(n) is int]
            bounds = [n for n in sizes if LONGEST_AXIS < n < _LONGEST_POSSIBLE]
            if bounds and max(sizes) in positions:
                brief = comparison.term.span.brief
                yield MissingPart(f"an axis longer than {min(bounds):,}, for `{brief}`")


def _in_replacement(rule: Rule, marks: Collection[Mark]) -> Iterator[MissingPart]:
    assert rule.replacement is not None
    seen: set[t.Term] = set()
    stack: list[tuple[t.Term, tuple[Span, ...]]] = [(written_out(rule.replacement), ())]
    while stack:
        term, doubts = stack.pop()
        if term in seen:
            continue
        seen.add(term)
        if isinstance(term, t.Choice):
            taken = [arm for arm in ("then", "else") if Mark(arm, term.span) in marks]
            further = (*doubts, term.span) if _asks_what_is_known(term.condition) else doubts
            if not _is_enough(taken, term, rule.span):
                outcome = "false" if "then" in taken else "true"
                words = f"the branch where `{term.condition.span.brief}` is {outcome}"
                yield MissingPart(words, further if "then" in taken else doubts)
            stack += [(term.otherwise, further)] if "else" in taken else []
            stack += [(term.then, doubts)] if "then" in taken else []
        elif isinstance(term, t.Build | t.Apply) and Mark("evaluated", term.span) not in marks:
            yield MissingPart(f"`{term.span.brief}`", doubts)
        elif not isinstance(term, t.Logic):
            parts = [term.element] if isinstance(term, t.Comprehension) else t.children(term)
            stack += [(part, doubts) for part in parts]


def _is_enough(taken: list[str], choice: t.Choice, rule: Span) -> bool:
    """Whether these arms are all that can be taken."""
    if len(taken) != 1:
        return bool(taken)
    is_own = choice.span.source is rule.source and rule.start <= choice.span.start < rule.end
    return _is_settled(choice.condition) or (
        not is_own and taken == [_arm_for_longer(choice.condition)]
    )


def _in_guard(term: t.Term, marks: Collection[Mark]) -> Iterator[MissingPart]:
    """Each side of an `or` is one more way for the rule to apply."""
    if not isinstance(term, t.Logic):
        return
    for operand in term.operands:
        if term.operator == "and" or Mark("true", operand.span) in marks:
            yield from _in_guard(operand, marks)
        elif not any(map(_is_of_types, t.conjuncts(operand)[:1])):
            yield MissingPart(f"a case where `{operand.span.brief}` holds")


def _is_settled(condition: t.Term) -> bool:
    """Whether types decide it, or the text does, as where a `def` is given a list of two items."""
    match condition:
        case t.Apply(
            function=symbol, arguments=(t.Apply(function="len") as count, t.Literal(value=int(n)))
        ) if symbol in COMPARISONS:
            least, most = _lengths(count.arguments[0])
            if least == most or not least <= n <= most:
                return True
            return symbol in (">", "<=") if n == most else n == least and symbol in (">=", "<")
    least, most = _lengths(condition)
    return least > 0 or most == 0 or _is_of_types(condition)


def _arm_for_longer(condition: t.Term) -> str | None:
    """The arm for higher ranks or longer lists, if the condition asks only about those.

    A `def` is written for many rules, and may have an arm for ranks that this one excludes. The low
    ranks have all been tried, so that arm would have been reached if it could be.
    """
    match condition:
        case t.Apply(function="proven"):
            return _arm_for_longer(condition.arguments[0])
        case t.Apply(
            function=symbol, arguments=(t.Apply(function="rank" | "len"), t.Literal(value=int(n)))
        ) if n <= _LOW_RANK:
            is_lowest = symbol == "==" and n == 0
            return (
                "then"
                if symbol in (">", ">=")
                else "else"
                if symbol in ("<", "<=") or is_lowest
                else None
            )
    return "then" if condition.kind is t.Kind.LIST else None


def _lengths(term: t.Term) -> tuple[float, float]:
    """The least and the most items that a list can have."""
    match term:
        case t.ListOf():
            parts = [_lengths(x.items) if isinstance(x, t.Spread) else (1, 1) for x in term.items]
            return sum(least for least, _ in parts), sum(most for _, most in parts)
        case t.Comprehension(loops=(t.Loop(conditions=()) as loop,)):
            return _lengths(loop.iterable)
        case t.Choice():
            (a, b), (c, d) = _lengths(term.then), _lengths(term.otherwise)
            return min(a, c), max(b, d)
    return 0, math.inf


def _asks_what_is_known(term: t.Term) -> bool:
    """Whether it is false if the engine knows too little, whatever the shapes and values are."""
    if isinstance(term, t.Logic):
        return (any if term.operator == "and" else all)(map(_asks_what_is_known, term.operands))
    return isinstance(term, t.Apply) and term.function in ("known", "proven")


def _is_of_types(term: t.Term) -> bool:
    if isinstance(term, t.Apply) and term.function in _OF_TYPES:
        return True
    is_plain = isinstance(term, t.Apply) and term.function in _OF_NUMBERS
    if is_plain or isinstance(term, t.Logic | t.ListOf | t.Literal):
        return all(map(_is_of_types, t.children(term)))
    return False
