"""Where a pattern occurs in a model."""

from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.body import Body
from ..graph.functions import ORIGINAL
from ..graph.traversal import label
from ..operators.decline import Decline
from ..rewriting.build.values import describe
from ..rewriting.draft import check_match
from ..rewriting.driver import Program
from ..rewriting.match.index import RuleIndex
from ..rewriting.match.matching import Match, Matching
from ..rewriting.observer import Observer
from ..rewriting.worklist import Rewriter


@dataclass(frozen=True)
class Occurrence:
    node: str
    bindings: dict[str, str]


def find(model: ir.Model, query: Rule) -> list[Occurrence]:
    """One occurrence for each node at which the pattern ends and its conditions hold."""
    finder = _Finder(query)
    Program([]).run(model, finder)
    return list(finder.found.values())


class _Finder(Observer):
    def __init__(self, query: Rule) -> None:
        self._query = query
        self._index = RuleIndex([query])
        self.found: dict[tuple[ir.Function | None, int], Occurrence] = {}

    def settled(self, rewriter: Rewriter) -> None:
        body = rewriter.body
        matching, matcher = Matching(body), self._index.matcher(self._query)
        # A function is seen again, as a copy, for each kind of call; a node counts once.
        function = (
            None if body.function is None else body.function.meta.get(ORIGINAL, body.function)
        )
        for position, node in enumerate(body.nodes()):
            matches = matcher.matches(matching, node) if self._index.candidates(node) else ()
            if match := next((m for m in matches if self._holds(m, body)), None):
                names = {k: describe(v) for k, v in match.bindings.items() if "#" not in k}
                self.found.setdefault((function, position), Occurrence(label(node), names))

    def _holds(self, match: Match, body: Body) -> bool:
        try:
            check_match(self._query, match, body)
        except Decline:
            return False
        return True
