"""What the compared cases have reached of a rule, and what they never did."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import Attribute, Port, signature
from onnx_rules.dsl.source import Span

from .choices import Choices
from .conditions import Comparison, Conditions
from .verdict import Gap

# Lists whose default the specification gives only in words, with the item that it repeats.
_NEUTRAL_ITEMS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_OF_KNOWLEDGE = ("known", "proven", "const")
_ORDERS = ("<", "<=", ">", ">=")


class Feature(NamedTuple):
    """Something that a case can reach. The last three kinds only guide the search."""

    kind: Literal["attribute", "input", "alternative", "branch", "node", "comparison", "margin"]
    span: Span
    name: str = ""  # of the attribute or the input
    outcome: int = True  # whether the input is there or the condition holds; or else the margin


class Coverage:
    """The features of one rule, or of one member of a family."""

    def __init__(self, rule: Rule) -> None:
        self._parts = list(p.walk(*rule.roots))
        self._nodes = [part for part in self._parts if isinstance(part, p.Node)]
        terms = t.walk(*filter(None, [rule.replacement]))
        self._conditionals = {term.condition for term in terms if isinstance(term, t.Choice)}
        #: The conditionals whose outcome may depend on which sizes a model declares.
        self.about_knowledge = {
            condition.span
            for condition in self._conditionals
            if any(getattr(term, "function", "") in _OF_KNOWLEDGE for term in t.walk(condition))
        }

    def free_attributes(self) -> list[tuple[p.Node, str]]:
        """Those that may be left out, and to which the pattern gives no value."""
        return [(node, name) for node in self._nodes for name in _free_attributes(node)]

    def of_nodes(
        self, matched: Iterable[ir.Node], origins: Mapping[str, p.Node], opset: int
    ) -> Iterator[Feature]:
        """`origins` has the part of the pattern for which a value was made, if that is known."""
        for node in matched:
            made_for = [origins[x.name] for x in node.outputs if x.name and x.name in origins]
            alike = [part for part in self._nodes if part.signature.name == node.op_type]
            for part in made_for[:1] or ([] if origins else alike):
                yield Feature("node", part.span)
                for name in _free_attributes(part):
                    if _is_off_default(node.attributes.get(name), part.signature.attributes[name]):
                        yield Feature("attribute", part.span, name)
                for name in _optional_inputs(part):
                    yield Feature("input", part.span, name, _has(node, part, name, opset))

    def of_conditions(self, conditions: Conditions) -> Iterator[Feature]:
        for term, outcome in conditions.outcomes:
            if term in self._conditionals:
                yield Feature("branch", term.span, outcome=outcome)
        for comparison in conditions.comparisons:
            yield Feature("comparison", comparison.term.span, outcome=comparison.result)
            if (margin := margin_of(comparison, *comparison.operands)) in (-1, 0, 1):
                yield Feature("margin", comparison.term.span, outcome=margin)

    def wanted(self, reached: Collection[Feature]) -> Iterator[Feature]:
        """What is worth reporting if it is not reached: not the parts of what was never reached."""
        for node in self._nodes:
            if Feature("node", node.span) in reached:
                yield from (Feature("attribute", node.span, x) for x in _free_attributes(node))
                for name in _optional_inputs(node):
                    yield from (Feature("input", node.span, name, x) for x in (True, False))
        for part in self._parts:
            options = part.options if isinstance(part, p.Either) else ()
            alternatives = [Feature("alternative", option.span) for option in options]
            yield from alternatives if any(x in reached for x in alternatives) else ()
        for feature in reached:
            if feature.kind == "branch":
                yield feature._replace(outcome=not feature.outcome)


def alternatives_in(choices: Choices, reached: Collection[Feature]) -> Iterator[Feature]:
    """Those that a case was made with, unless the rule fired without matching their nodes."""
    for label in choices.offered:
        if label.startswith("either") and isinstance(option := choices.chosen(label), p.Pattern):
            heads = (head.node if isinstance(head, p.Output) else head for head in p.heads(option))
            if any(not isinstance(x, p.Node) or Feature("node", x.span) in reached for x in heads):
                yield Feature("alternative", option.span)


def margin_of(comparison: Comparison, a: Any, b: Any) -> int | None:
    """How far apart two whole numbers are that are compared by size."""
    return a - b if comparison.term.function in _ORDERS and type(a) is type(b) is int else None


def gaps(members: Sequence[tuple[Coverage, Collection[Feature]]]) -> list[Gap]:
    """What no member of a family has reached, in the order of the text."""
    wanted = {feature for coverage, reached in members for feature in coverage.wanted(reached)}
    missed = wanted.difference(*(reached for _, reached in members))
    order = sorted(missed, key=lambda x: (x.span.source.name, x.span.start, x.span.end, x[2:]))
    return [
        Gap(
            kind=feature.kind,
            text=feature.span.brief,
            file=feature.span.source.name,
            line=feature.span.line,
            name=feature.name or None,
            value=bool(feature.outcome) if feature.kind in ("input", "branch") else None,
        )
        for feature in order
    ]


def _free_attributes(node: p.Node) -> Iterator[str]:
    written = dict(node.arguments)
    for name, attribute in node.signature.attributes.items():
        if attribute.required:
            continue
        if name in written:
            parts = p.walk(written[name])
            if any(isinstance(part, p.Bind | p.Anything | p.Run) for part in parts):
                yield name
        elif node.rest is not None:
            yield name


def _optional_inputs(node: p.Node) -> Iterator[str]:
    for name, pattern in node.arguments:
        port = node.signature.parameters.get(name)
        if isinstance(pattern, p.Maybe) and isinstance(port, Port) and port.optional:
            yield name


def _is_off_default(written: ir.Attr | None, attribute: Attribute) -> bool:
    if written is None:
        return False
    if attribute.default is None:
        neutral = _NEUTRAL_ITEMS.get(attribute.name)
        return neutral is None or any(item != neutral for item in written.value)
    if attribute.type is ir.AttributeType.FLOAT:
        return bool(np.float32(written.value) != np.float32(attribute.default))
    return not np.array_equal(written.value, attribute.default)


def _has(node: ir.Node, part: p.Node, name: str, opset: int) -> bool:
    """Whether the node has this input, which an older opset may have as an attribute."""
    own = (not node.domain and signature("", node.op_type, opset)) or part.signature
    given = zip(own.inputs, node.inputs, strict=False)
    return name in node.attributes or any(x.name == name and v is not None for x, v in given)
