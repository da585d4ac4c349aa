"""Remembers which application built each node, so that rewriting ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..errors import TerminationError
from ..graph.traversal import all_nodes, label
from ..operators import Trait, record_of
from . import limits
from .observer import Site
from .wrapping import Wrapped

_NAMED_STEPS = 30  # how far back the error looks for the rules at fault


@dataclass(frozen=True, slots=True, eq=False)
class _Application:
    rule: Rule
    stem: str  # the name of the original node that all this descends from
    fuel: int  # how many more times its result may be rebuilt
    parent: _Application | None


class Lineage:
    """A rewrite that consumes an original node starts afresh; one that does not burns fuel."""

    def __init__(self, original_nodes: int) -> None:
        self._built_by: dict[ir.Node, _Application] = {}
        self._budget = limits.REBUILDS * 20 + limits.BUILT_PER_NODE * original_nodes
        self._reserve = limits.WRITTEN_OUT
        self.wrapped = Wrapped()

    def is_own_work(self, rule: Rule, nodes: Sequence[ir.Node]) -> bool:
        """Whether one application of this rule, or of its family, built all these nodes."""
        first = self._built_by.get(nodes[0])
        if first is None or first.rule.span is not rule.span:
            return False
        return all(self._built_by.get(node) is first for node in nodes)

    def stem(self, node: ir.Node) -> str:
        """What to name helpers under. It does not grow as rules rewrite each other's results."""
        application = self._built_by.get(node)
        return application.stem if application else label(node)

    def record(self, site: Site, stem: str, width: int, removed: Sequence[ir.Node]) -> None:
        """`width` is the number of inputs that the replaced node had, for rules that recurse."""
        matched = set(site.matched)
        consumed = [self._built_by.pop(node, None) for node in removed if node in matched]
        parent = self._richest(consumed or [self._built_by.get(site.node)])
        fuel = parent.fuel - 1 if parent else limits.REBUILDS + 2 * width
        application = _Application(site.rule, stem, fuel, parent)
        built = all_nodes(site.nodes)
        functions = site.body.model.functions
        for node in site.nodes if functions else ():
            built += all_nodes(functions.get(node.op_identifier(), ()))
        self._built_by.update(dict.fromkeys(built, application))
        if record_of(site.node).has(Trait.HAS_BODIES | Trait.RECURRENT):
            self._budget, self._reserve = self._budget + self._reserve, 0
        self._budget -= 1 + len(site.nodes)
        if fuel < 0 or self._budget < 0:
            raise _endless(application)

    def copy(self, nodes: Sequence[ir.Node], copies: Sequence[ir.Node]) -> None:
        self.wrapped.copy(nodes, copies)
        for node, copy in zip(nodes, copies, strict=True):
            if node in self._built_by:
                self._built_by[copy] = self._built_by[node]

    def _richest(self, parents: list[_Application | None]) -> _Application | None:
        known = [parent for parent in parents if parent]
        return max(known, key=lambda parent: parent.fuel) if len(known) == len(parents) else None


def _endless(last: _Application) -> TerminationError:
    names: dict[str, None] = {}
    step: _Application | None = last
    for _ in range(_NAMED_STEPS):
        if step is not None:
            names[step.rule.name] = None
            step = step.parent
    culprits = (
        f"the rule {last.rule.name} keeps"
        if len(names) == 1
        else f"the rules {', '.join(sorted(names))} keep"
    )
    return TerminationError(f"rewriting does not end: {culprits} rebuilding what was {last.stem}")
