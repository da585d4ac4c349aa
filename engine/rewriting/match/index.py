"""Finds the few rules that can match at a node, from its operator and its producers' alone."""

from collections.abc import Collection, Container, Sequence

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from .compiler import Matcher, anchor, compile_matcher
from .skeleton import has_skeleton, skeleton_of


class _EveryOperator:
    def __contains__(self, operator: object) -> bool:
        return True


class RuleIndex:
    """Rules in order. A matcher is compiled when it is first needed."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._by_root: dict[str, list[Rule]] = {}
        self._by_neighbourhood: dict[tuple[str, ...], tuple[Rule, ...]] = {}
        self._matchers: dict[Rule, Matcher] = {}
        self._skeletons = {rule: skeleton_of(anchor(rule)) for rule in rules}
        self._order = {rule: place for place, rule in enumerate(rules)}
        self._at_any_node = [rule for rule in rules if rule.matches_any_value]
        for rule, skeleton in self._skeletons.items():
            for operator in skeleton:
                self._by_root.setdefault(operator, []).append(rule)
        for rooted in self._by_root.values() if self._at_any_node else ():
            rooted[:] = sorted([*rooted, *self._at_any_node], key=self._order.__getitem__)

    @property
    def operators(self) -> Container[str]:
        """Those at which some rule starts."""
        return _EveryOperator() if self._at_any_node else self._by_root

    @property
    def rules(self) -> Collection[Rule]:
        return self._order.keys()

    def precedes(self, rule: Rule, other: Rule) -> bool:
        return self._order[rule] < self._order[other]

    def candidates(self, node: ir.Node) -> tuple[Rule, ...]:
        rooted = self._by_root.get(node.op_type, self._at_any_node)
        if not rooted or not node.outputs:
            return ()
        producers = [
            producer.op_type
            for value in node.inputs
            if value is not None and (producer := value.producer()) is not None
        ]
        key = node.op_type, *producers
        found = self._by_neighbourhood.get(key)
        if found is None:
            found = tuple(rule for rule in rooted if self._fits_producers(rule, node, producers))
            self._by_neighbourhood[key] = found
        return found

    def may_match(self, rule: Rule, node: ir.Node) -> bool:
        """For a candidate: whether the operators further back are right too."""
        return rule.matches_any_value or has_skeleton(node, self._skeletons[rule])

    def matcher(self, rule: Rule) -> Matcher:
        if rule not in self._matchers:
            self._matchers[rule] = compile_matcher(rule)
        return self._matchers[rule]

    def _fits_producers(self, rule: Rule, node: ir.Node, producers: list[str]) -> bool:
        ways = self._skeletons[rule].get(node.op_type, [[]])
        return any(not any(need.keys().isdisjoint(producers) for need in needs) for needs in ways)
