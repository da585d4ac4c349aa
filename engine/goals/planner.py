"""Searches for a chain of rules that turns a node into ones that a goal admits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..decline import Cause, Decline
from ..graph.traversal import all_nodes, operator_name, release
from ..match.index import RuleIndex
from ..observer import Site
from ..worklist import Rewriter

_DRAFTS_PER_NODE = 5_000
_DEPTH = 40  # only a rule with `repeat` goes deeper, and is trusted from there on


@dataclass(frozen=True)
class Tier:
    """Rules to search with. The next tier is tried only if this one finds no way."""

    index: RuleIndex
    excluded: frozenset[Rule] = frozenset()


class Planner:
    """Replacements are tried outside the graph, so a way that fails leaves nothing behind."""

    def __init__(
        self,
        rewriter: Rewriter,
        objection: Callable[[ir.Node], str],
        tiers: Callable[[], Iterable[Tier]],
    ) -> None:
        self._rewriter = rewriter
        self._objection = objection
        self._tiers = tiers
        # The rules that led to a node. Planning it without them could lead back.
        self._ancestry: dict[ir.Node, frozenset[Rule]] = {}
        self._drafts = 0

    def lower(self, node: ir.Node) -> list[ir.Node]:
        """Take the first step of a way, and return the new nodes. Declines if there is none."""
        used = self._ancestry.pop(node, frozenset())
        reasons: list[str] = []
        for tier in self._tiers():
            self._drafts = 0
            reasons.clear()
            if site := self._step(node, tier, used, 0, reasons):
                built = all_nodes(site.nodes)
                self._rewriter.apply(site)
                self._ancestry |= dict.fromkeys(built, _after(used, site.rule))
                return built
        shown = list(dict.fromkeys(reasons))[:3]
        raise Decline(Cause.GOAL, "; ".join(shown) or "no rule lowers it")

    def _step(
        self, node: ir.Node, tier: Tier, used: frozenset[Rule], depth: int, reasons: list[str]
    ) -> Site | None:
        for site in self._sites(node, tier, used, reasons):
            after = _after(used, site.rule)
            stuck = (
                new for new in all_nodes(site.nodes) if not self._fits(new, tier, after, depth)
            )
            if (blocker := next(stuck, None)) is None:
                return site
            reasons.append(f"{site.rule.name} needs {operator_name(blocker)}")
            release(site.nodes)
        return None

    def _sites(
        self, node: ir.Node, tier: Tier, used: frozenset[Rule], reasons: list[str]
    ) -> Iterator[Site]:
        for rule in tier.index.candidates(node):
            if rule in used or rule in tier.excluded or self._drafts > _DRAFTS_PER_NODE:
                continue
            for outcome in self._rewriter.drafts(rule, tier.index, node):
                self._drafts += 1
                if isinstance(outcome, Decline):
                    reasons.append(_reason(rule, outcome))
                else:
                    yield outcome

    def _fits(self, node: ir.Node, tier: Tier, used: frozenset[Rule], depth: int) -> bool:
        if depth >= _DEPTH or not self._objection(node):
            return True
        site = self._step(node, tier, used, depth + 1, [])
        if site is not None:
            release(site.nodes)
        return site is not None


def _reason(rule: Rule, decline: Decline) -> str:
    if decline.cause is Cause.GUARD and decline.span:
        return f"{rule.name} needs {decline.span.brief}"
    return f"{rule.name}: {decline}"


def _after(used: frozenset[Rule], rule: Rule) -> frozenset[Rule]:
    return used if rule.repeat else used | {rule}
