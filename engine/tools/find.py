"""Where a pattern occurs in a model."""

from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.places import ORIGINAL
from ..graph.traversal import label
from ..operators.decline import Decline
from ..rewriting.build.values import describe
from ..rewriting.draft import check_match
from ..rewriting.driver import Program
from ..rewriting.match.index import RuleIndex
from ..rewriting.match.matching import Matching
from ..rewriting.worklist import Rewriter


@dataclass(frozen=True)
class Occurrence:
    node: str
    bindings: dict[str, str]


def find(model: ir.Model, query: Rule) -> list[Occurrence]:
    """One occurrence for each node at which the pattern ends and its conditions hold."""
    index = RuleIndex([query])
    found: dict[tuple[ir.Function | None, int], Occurrence] = {}

    def search(rewriter: Rewriter) -> None:
        body = rewriter.body
        matching, matcher = Matching(body), index.matcher(query)
        # A function is seen again, as a copy, for each kind of call; a node counts once.
        function = (
            None if body.function is None else body.function.meta.get(ORIGINAL, body.function)
        )
        for position, node in enumerate(body.nodes()):
            for match in matcher.matches(matching, node) if index.candidates(node) else ():
                with suppress(Decline):
                    check_match(query, match, body)
                    names = {k: describe(v) for k, v in match.bindings.items() if "#" not in k}
                    found.setdefault((function, position), Occurrence(label(node), names))
                    break

    Program([]).run(model, settled=search)
    return list(found.values())
