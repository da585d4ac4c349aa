"""Remembers what a rule made of a match, since a model repeats its layers.

A rule that looks neither at the graph around a match nor into Python does the same wherever its
names stand for the same constants and attributes, and for tensors of which the same is known.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.body import Body, is_retired
from ..graph.purity import is_pure
from ..graph.traversal import is_used, subgraphs
from ..operators.decline import Cause, Decline
from ..operators.kinds import is_tensor
from ..operators.numbers import Single
from ..operators.shapes import Fact, Symbolic
from .assumptions import Scrutiny
from .draft import draft
from .match.matching import Match
from .observer import Observer, Site

_PLAIN = frozenset([int, bool, str, type(None), ir.DataType, Symbolic])


@dataclass(frozen=True, slots=True)
class _TemplateNode:
    operator: str
    inputs: tuple[int | ir.Value | None, ...]  # a number counts the bound tensors, then the steps
    attributes: tuple[ir.Attr, ...]
    fact: Fact | None  # None if it has sizes of its own, which another copy need not share


@dataclass(frozen=True, slots=True)
class _Template:
    steps: tuple[_TemplateNode, ...]  # the last one gives the result
    constants: tuple[ir.Value, ...]


class Templates:
    def __init__(self, body: Body, keep_functions: bool, observer: Observer) -> None:
        self._observer = observer
        self._body = body
        self._keep_functions = keep_functions
        self._known: dict[Hashable, _Template | Decline] = {}
        self._looking_around: set[Rule] = set()  # rules that were seen to, and so are not copied

    def draft(self, rule: Rule, match: Match, node: ir.Node, scrutiny: Scrutiny) -> Site:
        """As `draft.draft`."""
        tensors: dict[ir.Value, int] = {}
        around = self._looking_around
        key = (
            None if rule.replaces_list or rule in around else self._key(rule, match, node, tensors)
        )
        key = key and (key, scrutiny)  # what was built on trust proves nothing
        known = self._known.get(key)
        if isinstance(known, Decline):
            raise known.with_traceback(None)
        if known and not any(map(is_retired, known.constants)):
            nodes = self._copy(known, list(tensors))
            old, new = node.outputs, nodes[-1].outputs
            return Site(rule, self._body, node, match.nodes, match.bindings, old, new, nodes)
        try:
            site = draft(
                rule,
                match,
                node,
                self._body,
                self._keep_functions,
                lambda: around.add(rule),
                scrutiny,
                self._observer.evaluator,
            )
        except Decline as decline:
            if key and rule not in around and decline.cause is Cause.GUARD:
                self._known[key] = Decline(decline.cause, decline.reason, decline.span)
            raise
        if key and rule not in around and (template := self._template(site, tensors)):
            self._known[key] = template
        return site

    def _key(
        self, rule: Rule, match: Match, node: ir.Node, tensors: dict[ir.Value, int]
    ) -> Hashable:
        """All that the outcome depends on; None if that cannot be said. Fills `tensors`."""
        facts = self._body.facts
        if (
            rule.matches_any_value
            or len(node.outputs) != 1
            or not is_used(result := node.outputs[0])
        ):
            return None
        parts: list[Any] = [rule, facts.of(result), *match.bindings]
        values = list(match.bindings.values())
        for value in values:
            if is_tensor(value):
                if facts.is_constant(value):
                    parts.append(value)
                else:
                    parts += tensors.setdefault(value, len(tensors)), facts.of(value)
            elif type(value) in _PLAIN:
                parts += type(value), value
            elif type(value) in (float, Single):
                parts += type(value), value.hex()
            elif type(value) is list:
                parts += list, len(value)
                values += value
            else:
                return None
        return *parts, tensors.get(result)

    def _template(self, site: Site, tensors: Mapping[ir.Value, int]) -> _Template | None:
        facts = self._body.facts
        if site.wraps or not site.nodes or tuple(site.new) != tuple(site.nodes[-1].outputs):
            return None
        places = dict(tensors)
        shared = {size for value in (*tensors, *site.old) for size in _sizes(facts.of(value))}
        steps, constants = [], []
        for node in site.nodes:
            unusual = node.domain or node.version or len(node.outputs) > 1 or subgraphs(node)
            if unusual or not is_pure(node, facts):
                return None
            constants += [value for value in node.inputs if value and value not in places]
            inputs = tuple(value and places.get(value, value) for value in node.inputs)
            fact = facts.of(node.outputs[0])
            is_shared = not fact.members and shared.issuperset(_sizes(fact))
            attributes = tuple(node.attributes.values())
            steps.append(
                _TemplateNode(node.op_type, inputs, attributes, fact if is_shared else None)
            )
            places[node.outputs[0]] = len(places)
        return _Template(tuple(steps), tuple(constants))

    def _copy(self, template: _Template, values: list[ir.Value]) -> list[ir.Node]:
        nodes = []
        for step in template.steps:
            inputs = [values[x] if isinstance(x, int) else x for x in step.inputs]
            nodes.append(ir.Node("", step.operator, inputs, step.attributes))
            values += nodes[-1].outputs
            if step.fact:
                self._body.facts.remember(values[-1], step.fact)
        return nodes


def _sizes(fact: Fact) -> list[Any]:
    return [
        size for size in (*(fact.shape or ()), *(fact.elements or ())) if type(size) is Symbolic
    ]
