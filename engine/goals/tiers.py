"""In which order the planner tries the rules: exact before approximate, short ways before long."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from onnx_rules.dsl.rules import Rule

from ..backends.targets import Target
from ..rewriting.match.index import RuleIndex
from .planner import Tier, Weighing

# How many rules of `respell` a way may hold, and whether it may leave the opset meanwhile.
_REACHES = ((2, False), (3, True))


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
                yield from self._weighing(exact)
                continue
            # Where only operators count, `lower` lists the better way first.
            excluded = self._approximate("lower") if exact else frozenset()
            if exact:
                yield Tier(self._index("lower"), excluded)
            yield Tier(self._index("lower", "simplify"), excluded, defers_moves=True)
        for exact in (True, False) if target and not target.has_reject_lines else ():
            yield from self._weighing(exact)

    def _weighing(self, exact: bool) -> Iterator[Tier]:
        packs = ("respell", "lower", "simplify")
        excluded = self._approximate(*packs, "fuse") if exact else frozenset()
        preferred, detours = frozenset(self._own), frozenset(self._pack("respell"))
        for most, defers_moves in _REACHES:
            weighing = Weighing(self._index("fuse", *packs), preferred, detours, most)
            yield Tier(self._index(*packs), excluded, defers_moves, weighing)

    def _rules(self, *packs: str) -> list[Rule]:
        """A rule that the target includes would otherwise double the ways at each step."""
        own = {(rule.span.source.path, rule.name) for rule in self._own}
        rules = (rule for name in packs for rule in self._pack(name))
        return [rule for rule in rules if (rule.span.source.path, rule.name) not in own]

    def _approximate(self, *packs: str) -> frozenset[Rule]:
        return frozenset(rule for rule in self._rules(*packs) if rule.caveat)
