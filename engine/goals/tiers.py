"""The order in which the planner tries rules: exact ones first, and short chains first."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from onnx_rules.dsl.rules import Rule

from ..backends.targets import Target
from ..rewriting.match.index import RuleIndex
from .planner import CostModel, Tier

# How many rules of `respell` a chain may hold, and whether it may leave the opset meanwhile.
_SEARCH_DEPTHS = ((2, False), (3, True))


class Tiers:
    """The user's and the target's own rules count as wanted, exact or not. Packs load on demand."""

    def __init__(
        self,
        own_rules: Sequence[Rule],
        pack: Callable[[str], Sequence[Rule]],
        target: Target | None,
    ) -> None:
        self._own = [*(target.rules if target else ()), *own_rules]
        self._target = target
        self._pack = cache(pack)
        self._index = cache(lambda *packs: RuleIndex([*self._own, *self._rules(*packs)]))

    def __call__(self) -> Iterator[Tier]:
        target = self._target
        for exact in (True, False):
            if target and target.has_reject_lines:
                yield from self._by_cost(exact)
                continue
            # Where only operators count, `lower` lists the better rule first.
            excluded = self._approximate("lower") if exact else frozenset()
            if exact:
                yield Tier(self._index("lower"), excluded)
            yield Tier(self._index("lower", "simplify"), excluded, defers_moves=True)
        if target and not target.has_reject_lines:
            yield from self.by_cost()

    def by_cost(self) -> Iterator[Tier]:
        """The tiers that compare the costs of chains."""
        for exact in (True, False):
            yield from self._by_cost(exact)

    def _by_cost(self, exact: bool) -> Iterator[Tier]:
        packs = ("respell", "lower", "simplify")
        excluded = self._approximate(*packs, "fuse") if exact else frozenset()
        preferred, respellings = frozenset(self._own), frozenset(self._pack("respell"))
        for most, defers_moves in _SEARCH_DEPTHS:
            cost_model = CostModel(self._index("fuse", *packs), preferred, respellings, most)
            yield Tier(self._index(*packs), excluded, defers_moves, cost_model)

    def _rules(self, *packs: str) -> list[Rule]:
        """The packs' rules, without those that the target includes already."""
        own = {(rule.span.source.path, rule.name) for rule in self._own}
        rules = (rule for name in packs for rule in self._pack(name))
        return [rule for rule in rules if (rule.span.source.path, rule.name) not in own]

    def _approximate(self, *packs: str) -> frozenset[Rule]:
        return frozenset(rule for rule in self._rules(*packs) if rule.caveat)
