"""Notes where a rewrite takes a node that another rule's match holds too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.traversal import label
from ..graph.wiring import each_reader
from .assumptions import is_vouched_for
from .match.index import RuleIndex
from .observer import Site

_NODES_AHEAD = 64  # among which the other match may end
_LOOKS_FOR_A_NOTICE = 8  # firings of each rule


@dataclass(frozen=True)
class Overlap:
    loser: Rule
    end: str  # the node at which its match ended
    winner: Rule
    node: str  # the node that the winner rewrote

    @property
    def reason(self) -> str:
        if self.node == self.end:
            return f"it matched, but {self.winner.name} comes first in the order"
        return f"it matched, but {self.winner.name} rewrote {self.node}, which comes before its end"

    @property
    def notice(self) -> str:
        return (
            f"{self.winner.name} rewrote {self.node} before {self.loser.name} could fire at "
            f"{self.end}; to let it wait, put it behind --then or a `phase` line"
        )


class Overlaps:
    """Those of one phase. By default only where a user's rule forestalls an earlier one."""

    def __init__(self, index: RuleIndex, wants_all: bool) -> None:
        self._index, self._wants_all = index, wants_all
        self._looks = Counter[Rule]()
        self._found: dict[tuple[str, ir.Node], Overlap] = {}

    def __iter__(self) -> Iterator[Overlap]:
        return iter(self._found.values())

    def before(self, site: Site, applies: Callable[[Rule, ir.Node], bool]) -> None:
        """`applies` tells whether a rule has a match that ends at a node and holds the site's."""
        winner = site.rule
        self._found.pop((winner.name, site.node), None)  # it has fired there after all
        if not self._wants_all:
            if is_vouched_for(winner) or self._looks[winner] >= _LOOKS_FOR_A_NOTICE:
                return
            self._looks[winner] += 1
        for end in islice(_from(site.node), 0 if self._wants_all else 1, _NODES_AHEAD):
            for rule in self._index.candidates(end):
                is_rival = self._wants_all or self._index.precedes(rule, winner)
                if is_rival and rule.name != winner.name and applies(rule, end):
                    overlap = Overlap(rule, label(end), winner, label(site.node))
                    self._found.setdefault((rule.name, end), overlap)


def _from(start: ir.Node) -> Iterator[ir.Node]:
    """The node and those after it, the nearer first."""
    seen, queue = {start}, [start]
    for node in queue:
        yield node
        for reader in (
            r for value in node.outputs for r in islice(each_reader(value), _NODES_AHEAD)
        ):
            if reader not in seen:
                seen.add(reader)
                queue.append(reader)
