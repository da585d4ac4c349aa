"""Searches for a chain of rules that turns a node into ones that a goal admits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.objection import Objection
from ..graph.traversal import all_nodes, operator_name, readers, release
from ..operators.decline import Cause, Decline
from ..rewriting.match.index import RuleIndex
from ..rewriting.observer import Site
from ..rewriting.worklist import Rewriter
from . import steps

_DRAFTS_PER_NODE = 5_000
_DEPTH = 40  # only a rule with `repeat` goes deeper, and is trusted from there on
_NODES_AHEAD = 12  # how far behind a node a formula that holds it may end

_Used = frozenset[Rule]


@dataclass(frozen=True)
class Tier:
    """Rules to search with. The next tier is tried only if this one finds no way."""

    index: RuleIndex
    excluded: frozenset[Rule] = frozenset()
    defers_moves: bool = False  # a way may lead through operators that the opset lacks
    #: With these, the cheapest first step is taken, and not the first that fits.
    weighing: Weighing | None = None


@dataclass(frozen=True)
class Weighing:
    first_steps: RuleIndex  # fusions are among them
    preferred: frozenset[Rule]  # at any price
    #: Rules that lead nowhere in particular, and how many of them a way may hold.
    detours: frozenset[Rule]
    most_detours: int


class Planner:
    """Replacements are tried outside the graph, so a way that fails leaves nothing behind."""

    def __init__(
        self,
        rewriter: Rewriter,
        objection: Callable[[ir.Node], Objection | None],
        tiers: Callable[[], Iterable[Tier]],
    ) -> None:
        self.rewriter = rewriter
        self._objection = objection
        self._tiers = tiers
        # The rules that led to a node. Planning it without them could lead back.
        self._ancestry: dict[ir.Node, _Used] = {}
        self._drafts = 0
        self._earlier: _Used = frozenset()  # the ancestry of the node that is being planned

    def lower(self, node: ir.Node, objection: Objection) -> list[ir.Node]:
        """Take the first step of a way, and return the new nodes. Declines if there is none."""
        reasons: list[str] = []
        if site := self._plan(
            lambda tier: self._first_steps(node, objection, tier, reasons), reasons
        ):
            return self._apply(site)

        # A node may only be able to go with all that read it, as a sequence with its SequenceAts.
        def absorbing(user: ir.Node) -> Site | None:
            def sites(tier: Tier) -> Iterator[Site]:
                return _only(self._sites_at(user, tier, []), lambda site: gives_way(site, user))

            return self._plan(sites, [])

        def gives_way(site: Site, user: ir.Node) -> bool:
            moves_on = objection.is_to_value and steps.is_seam(node) and not steps.is_seam(user)
            return steps.does_without(node, site) or (
                moves_on and steps.reads_through_seams(site, node)
            )

        users = list(dict.fromkeys(user for value in node.outputs for user in readers(value)))
        is_inner = not any(value.is_graph_output() for value in node.outputs)
        if is_inner and all(_released(absorbing(user)) for user in users):
            sites = (absorbing(user) for user in users if user.graph is not None)
            if built := [self._apply(site) for site in sites if site]:
                return [new for nodes in built for new in nodes]
        shown = list(dict.fromkeys(reasons))[:3]
        raise Decline(Cause.GOAL, "; ".join(shown) or "no rule lowers it")

    def _plan(self, sites: Callable[[Tier], Iterator[Site]], reasons: list[str]) -> Site | None:
        """The best of these first steps from which a way leads on."""
        body = self.rewriter.body
        for tier in self._tiers():
            self._drafts, body.defers_moves = 0, tier.defers_moves
            reasons.clear()
            try:
                ways = self._ways(sites(tier), tier, None, 0, reasons)
                site = _cheapest(ways, tier.weighing) if tier.weighing else next(ways, [None])[0]
            finally:
                body.defers_moves = False
            if site:
                return site
        return None

    def _first_steps(
        self, node: ir.Node, objection: Objection, tier: Tier, reasons: list[str]
    ) -> Iterator[Site]:
        """At the node, at one that it is rejected with, or at the end of a formula around it."""
        yield from self._sites_at(node, tier, reasons)
        for other in (other for other in objection.company if other.graph is not None):
            yield from _only(self._sites_at(other, tier, []), lambda site: self._parts(site, node))
        for later in islice(steps.descendants(node), _NODES_AHEAD) if tier.weighing else ():
            yield from _only(
                self._sites_at(later, tier, []), lambda site: steps.swallows(site, node)
            )

    def _parts(self, site: Site, rejected: ir.Node) -> bool:
        with site.tried_on():
            return not self._objection(rejected)

    def _apply(self, site: Site) -> list[ir.Node]:
        built = all_nodes(site.nodes)
        used = _after(self._ancestry.get(site.node, frozenset()), site.rule)
        self.rewriter.apply(site)
        self._ancestry |= dict.fromkeys(built, used)
        return built

    def _sites_at(self, root: ir.Node, tier: Tier, reasons: list[str]) -> Iterator[Site]:
        index = tier.weighing.first_steps if tier.weighing else tier.index
        return self._sites(root, index, tier, frozenset(), reasons, self._ancestry.get(root, ()))

    def _sites(
        self,
        node: ir.Node,
        index: RuleIndex,
        tier: Tier,
        used: _Used,
        reasons: list[str],
        earlier: Iterable[Rule],
    ) -> Iterator[Site]:
        """`used` are the rules of the way that is being planned, and `earlier` led to its start."""
        barred = {*used, *earlier} - {rule for rule in used if rule.repeat}
        weighing = tier.weighing
        for rule in index.candidates(node):
            if rule in barred or rule in tier.excluded or self._drafts > _DRAFTS_PER_NODE:
                continue
            if weighing and len((used | {rule}) & weighing.detours) > weighing.most_detours:
                continue
            for outcome in self.rewriter.drafts(rule, index, node):
                self._drafts += 1
                if not isinstance(outcome, Decline):
                    yield outcome
                elif not (weighing and rule in weighing.detours):  # most are for other cases
                    reasons.append(_reason(rule, outcome))

    def _ways(
        self, sites: Iterable[Site], tier: Tier, used: _Used | None, depth: int, reasons: list[str]
    ) -> Iterator[tuple[Site, float]]:
        """The sites whose nodes all fit or can be made to, each with the price of the result."""
        for site in sites:
            if used is None:
                self._earlier = self._ancestry.get(site.node, frozenset())
            price = steps.surcharge(site.rule) if tier.weighing else 0.0
            after = (used or frozenset()) | {site.rule}
            for new in all_nodes(site.nodes):
                price += self._price(new, site, tier, after, depth)
                if price == math.inf:
                    reasons.append(f"{site.rule.name} needs {operator_name(new)}")
                    release(site.nodes)
                    break
            else:
                yield site, price

    def _price(self, node: ir.Node, site: Site, tier: Tier, used: _Used, depth: int) -> float:
        """Of a node that fits, or of the first way for one that does not. Infinite if none."""
        objection = self._objection(node) if depth < _DEPTH else None
        if objection is None or (objection.is_to_value and steps.ends_in_seam(site, node)):
            return steps.effort(node, site) if tier.weighing else 0.0
        sites = self._sites(node, tier.index, tier, used, [], self._earlier)
        found, price = next(self._ways(sites, tier, used, depth + 1, []), (None, math.inf))
        _released(found)
        return price


def _cheapest(ways: Iterable[tuple[Site, float]], weighing: Weighing) -> Site | None:
    def rank(way: tuple[Site, float]) -> tuple[bool, float]:
        site, price = way
        if site.rule in weighing.preferred:
            return False, 0.0  # in their order
        going = [
            n for n in site.matched if all(set(readers(v)) <= set(site.matched) for v in n.outputs)
        ]
        return True, price - len({site.node, *going})

    sites = [site for site, _ in sorted(ways, key=rank)]
    for site in sites[1:]:
        release(site.nodes)
    return sites[0] if sites else None


def _only(sites: Iterable[Site], suits: Callable[[Site], bool]) -> Iterator[Site]:
    for site in sites:
        if suits(site):
            yield site
        else:
            release(site.nodes)


def _released(site: Site | None) -> bool:
    """Whether there was one."""
    if site:
        release(site.nodes)
    return site is not None


def _reason(rule: Rule, decline: Decline) -> str:
    if decline.cause is Cause.GUARD and decline.span:
        return f"{rule.name} needs {decline.span.brief}"
    return f"{rule.name}: {decline}"


def _after(used: _Used, rule: Rule) -> _Used:
    return used if rule.repeat else used | {rule}
