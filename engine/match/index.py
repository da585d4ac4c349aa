"""Finds the few rules that can match at a node, from its operator and its producers' alone."""

from collections.abc import Sequence

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.rules import Rule

from .compiler import Matcher, anchor, compile_matcher

# For each input that must come from a node, the operators that may be that node.
_Needs = list[frozenset[str]]


class RuleIndex:
    """Rules in order. A matcher is compiled when it is first needed."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._by_root: dict[str, list[tuple[Rule, _Needs]]] = {}
        self._by_neighbourhood: dict[tuple[str, ...], tuple[Rule, ...]] = {}
        self._matchers: dict[Rule, Matcher] = {}
        for rule in rules:
            for head in p.head_nodes(anchor(rule)):
                self._by_root.setdefault(head.signature.name, []).append((rule, _needs(head)))

    def candidates(self, node: ir.Node) -> tuple[Rule, ...]:
        rooted = self._by_root.get(node.op_type)
        if rooted is None or not node.outputs:
            return ()
        producers = [
            producer.op_type
            for value in node.inputs
            if value is not None and (producer := value.producer()) is not None
        ]
        key = node.op_type, *producers
        found = self._by_neighbourhood.get(key)
        if found is None:
            possible = (r for r, needs in rooted if not any(n.isdisjoint(producers) for n in needs))
            found = self._by_neighbourhood[key] = tuple(dict.fromkeys(possible))
        return found

    def matcher(self, rule: Rule) -> Matcher:
        if rule not in self._matchers:
            self._matchers[rule] = compile_matcher(rule)
        return self._matchers[rule]


def _needs(head: p.Node) -> _Needs:
    inputs = (*(pattern for _, pattern in head.arguments), *head.variadic)
    return [
        frozenset(node.signature.name for node in p.head_nodes(pattern))
        for pattern in inputs
        if all(isinstance(top, p.Node | p.Output) for top in p.heads(pattern))
    ]
