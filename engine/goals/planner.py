"""Searches for a chain of rules that turns a node into ones that a goal admits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.traversal import all_nodes, operator_name, readers, reads, release
from ..operators.decline import Cause, Decline
from ..rewriting.match.index import RuleIndex
from ..rewriting.observer import Site
from ..rewriting.worklist import Rewriter

_DRAFTS_PER_NODE = 5_000
_DEPTH = 40  # only a rule with `repeat` goes deeper, and is trusted from there on


@dataclass(frozen=True)
class Tier:
    """Rules to search with. The next tier is tried only if this one finds no way."""

    index: RuleIndex
    excluded: frozenset[Rule] = frozenset()
    defers_moves: bool = False  # a way may lead through operators that the opset lacks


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
        reasons: list[str] = []
        if site := self._plan(node, node, reasons):
            return self._apply(site)
        # A node may only be able to go with all that read it, as a sequence with its SequenceAts.
        users = list(dict.fromkeys(user for value in node.outputs for user in readers(value)))
        is_inner = not any(value.is_graph_output() for value in node.outputs)
        if is_inner and all(self._can_absorb(user, node) for user in users):
            sites = (self._plan(user, node, []) for user in users if user.graph is not None)
            if built := [self._apply(site) for site in sites if site]:
                return [new for nodes in built for new in nodes]
        shown = list(dict.fromkeys(reasons))[:3]
        raise Decline(Cause.GOAL, "; ".join(shown) or "no rule lowers it")

    def _plan(self, root: ir.Node, unwanted: ir.Node, reasons: list[str]) -> Site | None:
        """A first step that is rooted at one node and does away with it, or with one before it."""
        body, used = self._rewriter.body, self._ancestry.get(root, frozenset())
        for tier in self._tiers():
            self._drafts, body.defers_moves = 0, tier.defers_moves
            reasons.clear()
            try:
                sites = self._sites(root, tier, used, reasons)
                site = self._first_fit(_without(unwanted, sites), tier, used, 0, reasons)
            finally:
                body.defers_moves = False
            if site:
                return site
        return None

    def _can_absorb(self, user: ir.Node, unwanted: ir.Node) -> bool:
        site = self._plan(user, unwanted, [])
        if site:
            release(site.nodes)
        return site is not None

    def _apply(self, site: Site) -> list[ir.Node]:
        built = all_nodes(site.nodes)
        used = _after(self._ancestry.get(site.node, frozenset()), site.rule)
        self._rewriter.apply(site)
        self._ancestry |= dict.fromkeys(built, used)
        return built

    def _first_fit(
        self,
        sites: Iterable[Site],
        tier: Tier,
        used: frozenset[Rule],
        depth: int,
        reasons: list[str],
    ) -> Site | None:
        for site in sites:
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
        site = self._first_fit(self._sites(node, tier, used, []), tier, used, depth + 1, [])
        if site is not None:
            release(site.nodes)
        return site is not None


def _without(unwanted: ir.Node, sites: Iterable[Site]) -> Iterator[Site]:
    for site in sites:
        read = [*site.new, *(value for node in site.nodes for value in reads(node))]
        if unwanted is site.node or (
            unwanted in site.matched and set(unwanted.outputs).isdisjoint(read)
        ):
            yield site
        else:
            release(site.nodes)


def _reason(rule: Rule, decline: Decline) -> str:
    if decline.cause is Cause.GUARD and decline.span:
        return f"{rule.name} needs {decline.span.brief}"
    return f"{rule.name}: {decline}"


def _after(used: frozenset[Rule], rule: Rule) -> frozenset[Rule]:
    return used if rule.repeat else used | {rule}
