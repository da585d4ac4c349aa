"""Searches for a chain of rules that turns a node into ones that a goal admits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.traversal import all_nodes, operator_name, readers, release
from ..operators.decline import Cause, Decline
from ..rewriting.assumptions import Scrutiny, Unproved, range_advice
from ..rewriting.match.index import RuleIndex
from ..rewriting.objection import Objection
from ..rewriting.observer import Site, tried_on
from ..rewriting.rounding import check_rounding, check_whole_numbers, only_optimizes
from ..rewriting.worklist import Rewriter
from . import steps

_DRAFTS_PER_NODE, _NODES_A_PLAIN_DRAFT = 5_000, 50
_DRAFTS_PER_CHAIN, _NODES_A_DRAFT = 250, 4  # where costs are compared, each gets a share
_DEPTH = 40  # only a rule with `repeat` goes deeper, and is trusted from there on
_NODES_AHEAD = 12  # how far behind a node a formula that holds it may end


_Used = frozenset[Rule]


class NoLowering(Decline):
    """No chain of rules leads from a node to nodes that the goal admits."""

    def __init__(self, reasons: Sequence[str], lacks_proof: bool = False) -> None:
        super().__init__(Cause.GOAL, "; ".join(reasons) or "no rule lowers it")
        #: Whether some rule matched the node, and failed for a reason that may go away.
        self.has_candidates = bool(reasons)
        #: Whether there would be a chain if an assumption were proved.
        self.lacks_proof = lacks_proof


@dataclass(frozen=True)
class Tier:
    """A set of rules to search with. The next tier is tried only if this one finds no chain."""

    index: RuleIndex
    excluded: frozenset[Rule] = frozenset()
    defers_moves: bool = False  # a chain may lead through operators that the opset lacks
    #: With these, the cheapest first step is taken, and not the first that fits.
    cost_model: CostModel | None = None


@dataclass(frozen=True)
class CostModel:
    """How to compare chains, for a target that takes one spelling and not another."""

    first_steps: RuleIndex  # fusions are among them
    preferred: frozenset[Rule]  # at any price
    #: Rules that lead nowhere in particular, and how many of them a chain may hold.
    respellings: frozenset[Rule]
    most_respellings: int


@dataclass(frozen=True)
class _Chain:
    """A chain of rules that is being planned."""

    tier: Tier
    earlier: _Used  # the rules that led to its start
    used: _Used = frozenset()
    depth: int = 0

    def after(self, rule: Rule) -> _Chain:
        return replace(self, used=self.used | {rule}, depth=self.depth + 1)

    def admits(self, rule: Rule) -> bool:
        is_spent = rule in self.earlier or (rule in self.used and not rule.repeat)
        if is_spent or rule in self.tier.excluded:
            return False
        cost_model = self.tier.cost_model
        return (
            not cost_model
            or len((self.used | {rule}) & cost_model.respellings) <= cost_model.most_respellings
        )


class Planner:
    """Tries replacements outside the graph, so a chain that fails leaves nothing behind."""

    def __init__(
        self,
        rewriter: Rewriter,
        objection: Callable[[ir.Node], Objection | None],
        tiers: Callable[[], Iterable[Tier]],
        budget: float = math.inf,
    ) -> None:
        """With a `budget`, a chain may cost only that many nodes, and may not approximate."""
        self.rewriter = rewriter
        self._objection = objection
        self._tiers, self._budget = tiers, budget
        # The rules that led to a node. Planning it without them could lead back.
        self._ancestry: dict[ir.Node, _Used] = {}
        self._drafts = 0
        self._stuck: dict[ir.Node, tuple[object, NoLowering]] = {}  # and in which surroundings
        # Steps that alone exceed the budget. Building one again for each tier would be slow.
        self._oversized: set[tuple[ir.Node, Rule]] = set()
        # The assumptions that stood in the way of the node at hand, at any depth.
        self._unproved: dict[Rule, Unproved] = {}

    def lower(self, node: ir.Node, objection: Objection) -> list[ir.Node]:
        """Apply the first step of a chain, and return the new nodes. Raises `NoLowering`."""
        around = steps.surroundings(node, self.rewriter.body)
        if node in self._stuck and self._stuck[node][0] == around:
            raise self._stuck[node][1].with_traceback(None)
        reasons: list[str] = []
        self._unproved.clear()
        if built := list(map(self._apply, self._steps_removing(node, objection, reasons))):
            return [new for nodes in built for new in nodes]
        if site := self._to_standard_operators(node):
            return self._apply(site)
        failure = self._failure(node, objection, reasons)
        self._stuck[node] = around, failure
        raise failure

    def adopts(self, site: Site) -> bool:
        """Whether a chain follows from a step that is taken anyway, unless it undoes a lowering."""
        if any(node in self._ancestry for node in site.matched):
            return False
        body = self.rewriter.body
        for tier in self._tiers():
            self._drafts, body.defers_moves = 0, tier.defers_moves
            try:
                if self._start(site, tier, []) < math.inf:
                    return True
            finally:
                body.defers_moves = False
        return False

    def _steps_removing(
        self, node: ir.Node, objection: Objection, reasons: list[str]
    ) -> Iterator[Site]:
        """The first steps that do away with a node. Each is planned once the last was applied."""
        site = self._plan(lambda tier: self._first_steps(node, objection, tier, reasons), reasons)
        if site:
            yield site
            return
        # A node may only be able to go with all that read it, as a sequence with its SequenceAts.
        absorbing = partial(self._absorbing, node, objection)
        users = list(dict.fromkeys(user for value in node.outputs for user in readers(value)))
        is_inner = not any(value.is_graph_output() for value in node.outputs)
        if is_inner and all(_released(absorbing(user)) for user in users):
            sites = filter(None, (absorbing(user) for user in users if user.graph is not None))
            if first := next(sites, None):
                yield first
                yield from sites
                return
        # A sequence that a Loop carries shows its members once that is written out.
        for loop in (
            user for user in users if steps.carries_sequence(user, node, self.rewriter.body)
        ):
            if site := self._plan(partial(self._unrolling, loop), []):
                yield site
                return

    def _to_standard_operators(self, node: ir.Node) -> Site | None:
        """A first step for a model of ai.onnx.ml, although no complete chain was found behind it.

        It becomes more nodes than one search for the cheapest chain can follow, so those are then
        planned one by one.
        """
        if node.domain != "ai.onnx.ml":
            return None
        tiers = (tier for tier in self._tiers() if tier.cost_model)
        self._drafts = 0
        sites = (site for tier in tiers for site in self._sites_at(node, tier, []))
        return next(_only(sites, lambda site: not any(new.domain for new in site.nodes)), None)

    def _failure(self, node: ir.Node, objection: Objection, reasons: list[str]) -> NoLowering:
        """Where an assumption stood in the way, more attempts tell whether nothing else did."""
        if not self._unproved:
            return NoLowering(list(dict.fromkeys(reasons))[:3])
        reason = _reason(*max(self._unproved.items(), key=lambda item: bool(item[1].inputs)))
        inputs = frozenset[str]().union(*(decline.inputs for decline in self._unproved.values()))
        if inputs and self._has_chain(node, objection, Scrutiny.SUPPOSE_RANGES):
            return NoLowering([reason, range_advice(inputs)], lacks_proof=True)
        if self._has_chain(node, objection, Scrutiny.TRUST):
            return NoLowering([reason], lacks_proof=True)
        return NoLowering([*list(dict.fromkeys(reasons))[:2], reason])

    def _has_chain(self, node: ir.Node, objection: Objection, scrutiny: Scrutiny) -> bool:
        run = self.rewriter.run
        usual, run.scrutiny = run.scrutiny, scrutiny
        try:
            return _released(next(self._steps_removing(node, objection, []), None))
        finally:
            run.scrutiny = usual

    def _absorbing(self, node: ir.Node, objection: Objection, user: ir.Node) -> Site | None:
        """Plan a rewrite of `user` that no longer reads `node`.

        For a rejected value it may also read it through an adapter, which can absorb it next.
        """
        moves_on = objection.is_to_value and steps.is_adapter(node) and not steps.is_adapter(user)

        def frees_node(site: Site) -> bool:
            is_next = moves_on and steps.reads_through_adapters(site, node)
            return is_next or steps.does_without(node, site)

        held = None if moves_on else node
        return self._plan(lambda tier: _only(self._sites_at(user, tier, [], held), frees_node), [])

    def _unrolling(self, loop: ir.Node, tier: Tier) -> Iterator[Site]:
        return _only(self._sites_at(loop, tier, []), steps.only_unrolls)

    def _plan(self, sites: Callable[[Tier], Iterator[Site]], reasons: list[str]) -> Site | None:
        """The best of these first steps from which a complete chain follows."""
        body = self.rewriter.body
        for tier in self._tiers():
            self._drafts, body.defers_moves = 0, tier.defers_moves
            reasons.clear()
            try:
                choose = self._cheapest if tier.cost_model else self._first
                site = choose(sites(tier), tier, reasons)
            finally:
                body.defers_moves = False
            if site:
                return site
        return None

    def _first(self, sites: Iterable[Site], tier: Tier, reasons: list[str]) -> Site | None:
        for site in sites:
            if self._start(site, tier, reasons) < math.inf:
                return site
            release(site.nodes)
        return None

    def _cheapest(self, sites: Iterable[Site], tier: Tier, reasons: list[str]) -> Site | None:
        assert tier.cost_model
        found, preferred = list(sites), tier.cost_model.preferred
        others = self._likeliest_first([site for site in found if site.rule not in preferred])
        best, least = None, self._budget
        for site in (*(site for site in found if site.rule in preferred), *others):
            if best and self._keeps_objection(site):
                continue  # it would have to be cured in some way that has been costed already
            gain = steps.nodes_saved(site)
            if self._rule_cost(site.rule) + len(site.nodes) * steps.LEAST_COST - gain < least:
                self._drafts = _DRAFTS_PER_NODE - max(_DRAFTS_PER_CHAIN, 2 * len(site.nodes))
                if (cost := self._start(site, tier, reasons) - gain) < least:
                    best, least = site, -math.inf if site.rule in preferred else cost
        for site in (site for site in found if site is not best):
            release(site.nodes)
        return best

    def _rule_cost(self, rule: Rule) -> float:
        if self._budget == math.inf:
            return steps.rule_cost(rule)
        return math.inf if rule.tolerance else 0

    def _likeliest_first(self, sites: Iterable[Site]) -> list[Site]:
        """Sort sites: those that need no further step first, and then the shortest."""

        def priority(site: Site) -> tuple[bool, bool, float]:
            is_open = any(map(self._objection, all_nodes(site.nodes)))
            size = steps.rule_cost(site.rule) + len(site.nodes)
            return is_open, is_open and self._keeps_objection(site), size

        return sorted(sites, key=priority)

    def _keeps_objection(self, site: Site) -> bool:
        """Whether the step builds a node that is rejected for the same reason as the old one."""
        old = self._objection(site.node)
        built = (node for node in site.nodes if not steps.ends_in_adapter(site, node))
        return old is not None and any(
            new and new.reason == old.reason for new in map(self._objection, built)
        )

    def _first_steps(
        self, node: ir.Node, objection: Objection, tier: Tier, reasons: list[str]
    ) -> Iterator[Site]:
        """Yield sites at the node, at a node that it is rejected with, or at the root of a formula
        around it.
        """
        yield from self._sites_at(node, tier, reasons)
        for other in (other for other in objection.predecessors if other.graph is not None):
            yield from _only(self._sites_at(other, tier, []), lambda site: self._clears(site, node))
        for later in islice(steps.descendants(node), _NODES_AHEAD) if tier.cost_model else ():
            yield from _only(self._sites_at(later, tier, [], node), partial(steps.absorbs, node))

    def _clears(self, site: Site, rejected: ir.Node) -> bool:
        with tried_on(site.old, site.new):
            return not self._objection(rejected)

    def _apply(self, site: Site) -> list[ir.Node]:
        built = all_nodes(site.nodes)
        used = _after(self._ancestry.get(site.node, frozenset()), site.rule)
        self.rewriter.apply(site)
        self._ancestry |= dict.fromkeys(built, used)
        return built

    def _sites_at(
        self, root: ir.Node, tier: Tier, reasons: list[str], holding: ir.Node | None = None
    ) -> Iterator[Site]:
        index = tier.cost_model.first_steps if tier.cost_model else tier.index
        chain = _Chain(tier, self._ancestry.get(root, frozenset()))
        return self._sites(root, index, chain, reasons, holding)

    def _sites(
        self,
        node: ir.Node,
        index: RuleIndex,
        chain: _Chain,
        reasons: list[str],
        holding: ir.Node | None = None,
    ) -> Iterator[Site]:
        cost_model = chain.tier.cost_model
        for rule in index.candidates(node):
            if not chain.admits(rule) or self._drafts > _DRAFTS_PER_NODE:
                continue
            if (node, rule) in self._oversized:
                continue
            for drafted in self.rewriter.drafts(rule, index, node, holding):
                outcome = self._unless_magnified(drafted)
                self._drafts += 1
                if not isinstance(outcome, Decline):
                    share = _NODES_A_DRAFT if cost_model else _NODES_A_PLAIN_DRAFT
                    self._drafts += len(outcome.nodes) // share
                    if len(outcome.nodes) * steps.LEAST_COST > self._budget:
                        self._oversized.add((node, rule))
                        release(outcome.nodes)
                        break
                    self.rewriter.share_ranges(outcome)
                    yield outcome
                elif isinstance(outcome, Unproved):
                    if rule not in self._unproved or outcome.inputs:
                        self._unproved[rule] = outcome
                elif not (cost_model and rule in cost_model.respellings):  # most do not apply
                    place = 0 if _came_close(rule, outcome) else len(reasons)
                    reasons.insert(place, _reason(rule, outcome))

    def _unless_magnified(self, drafted: Site | Decline) -> Site | Decline:
        if isinstance(drafted, Site) and not only_optimizes(drafted.rule):
            try:
                check_rounding(drafted, self.rewriter.run.scrutiny)
                if self.rewriter.run.computes_in_float16:
                    self.rewriter.share_ranges(drafted)
                    check_whole_numbers(drafted)
            except Decline as decline:
                release(drafted.nodes)
                return decline
        return drafted

    def _start(self, site: Site, tier: Tier, reasons: list[str]) -> float:
        return self._cost(site, _Chain(tier, self._ancestry.get(site.node, frozenset())), reasons)

    def _cost(self, site: Site, chain: _Chain, reasons: list[str]) -> float:
        """The cost of the nodes that the site ends in, once all are lowered.

        It is infinite if one cannot be.
        """
        chain = chain.after(site.rule)
        cost, known = self._rule_cost(site.rule), dict[object, float]()
        inherited = steps.inherited_operators(site)  # if in the way, they were so before
        for node in all_nodes(site.nodes):
            is_judged = chain.depth <= _DEPTH and node.op_identifier() not in inherited
            objection = self._objection(node) if is_judged else None
            if objection is None or self._cancels_later(site, node, objection, chain.tier):
                cost += steps.node_cost(node, site) if chain.tier.cost_model else 0
                continue
            if steps.only_respells_defaults(site):  # every further rule would match as before
                return math.inf
            kind = steps.kind(node, site.body)
            if kind not in known:
                known[kind] = self._cost_of_lowering(node, chain)
            if (cost := cost + known[kind]) == math.inf:
                reasons.append(f"{site.rule.name} needs {operator_name(node)}")
                break
        return cost

    def _cancels_later(self, site: Site, node: ir.Node, objection: Objection, tier: Tier) -> bool:
        """Whether a rejected node of a draft is an adapter to a neighbour that must go too.

        The neighbour's replacement brings the opposite adapter. A region is thus planned node by
        node, and not as one chain whose length is that of the region.
        """
        if objection.is_to_value and steps.ends_in_adapter(site, node):
            return True
        is_own = tier.cost_model is not None and site.rule in tier.cost_model.preferred
        if not (is_own and steps.is_cast(node)):
            return False
        # Behind a rejected result, the Cast of an operand is judged once, when its turn comes.
        result = site.new[0].producer()
        reads_operand = not any(x and x.producer() in site.nodes for x in node.inputs)
        borders = [node, result] if result and reads_operand and self._objection(result) else [node]
        sides = (steps.across_cast(site, border) for border in borders if border in site.nodes)
        return any(side is not None and all(map(self._objection, side)) for side in sides)

    def _cost_of_lowering(self, node: ir.Node, chain: _Chain) -> float:
        """The cost of the first chain that is found for the node."""
        sites = self._sites(node, chain.tier.index, chain, [])
        cost = math.inf
        for site in self._likeliest_first(sites) if chain.tier.cost_model else sites:
            cost = self._cost(site, chain, []) if cost == math.inf else cost
            release(site.nodes)
            if cost < math.inf and not chain.tier.cost_model:
                break  # the others have not been built
        return cost


def _only(sites: Iterable[Site], suits: Callable[[Site], bool]) -> Iterator[Site]:
    for site in sites:
        if suits(site):
            yield site
        else:
            release(site.nodes)


def _released(site: Site | None) -> bool:
    """Discard a planned site, and return whether there was one."""
    if site:
        release(site.nodes)
    return site is not None


def _came_close(rule: Rule, decline: Decline) -> bool:
    """Whether a guard after the first failed. The first tends to say which nodes a rule is for."""
    return decline.cause is Cause.GUARD and decline.span in [g.span for g in rule.guards[1:]]


def _reason(rule: Rule, decline: Decline) -> str:
    if decline.cause is Cause.GUARD and decline.span:
        return f"{rule.name} needs {decline.span.brief}"
    return f"{rule.name}: {decline}"


def _after(used: _Used, rule: Rule) -> _Used:
    return used if rule.repeat else used | {rule}
