"""A window on a run, for the tools that check, verify, explain and draw it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx_ir as ir

    from onnx_rules.dsl.rules import Rule

    from ..graph.body import Body
    from ..operators.decline import Decline
    from .build.evaluator import Evaluator


@dataclass(slots=True)
class Site:
    """A match with its replacement built, before the graph is changed."""

    rule: Rule
    body: Body
    node: ir.Node  # where the match is anchored
    matched: Sequence[ir.Node]
    # Tensors are `ir.Value`s, runs are lists of them, attributes are plain values, absent is None.
    bindings: Mapping[str, Any]
    old: Sequence[ir.Value]
    new: Sequence[ir.Value]  # one for each of `old`
    # In order, in no graph yet. New constants are values with a `const_value` and no graph.
    nodes: Sequence[ir.Node]
    wraps: bool = False  # it applies once to each of `old`, which the new nodes may read


@dataclass(slots=True)
class Proposal:
    """What a rule or a pass is about to put in the place of some values, for a goal to judge."""

    body: Body
    old: Sequence[ir.Value]
    new: Sequence[ir.Value]
    nodes: Sequence[ir.Node]
    only_optimizes: bool  # it gives way where the target would be slower


@contextmanager
def tried_on(old_values: Sequence[ir.Value], new_values: Sequence[ir.Value]) -> Iterator[None]:
    """Meanwhile the graph's nodes read the new values, so that they can be looked at."""
    pairs = zip(old_values, new_values, strict=True)
    uses = [
        (use, old, new) for old, new in pairs for use in old.uses() if use.node.graph is not None
    ]
    for (node, position), _, new in uses:
        node.replace_input_with(position, new)
    try:
        yield
    finally:
        for (node, position), old, _ in uses:
            node.replace_input_with(position, old)


class Observer:
    #: Whether the run is to look for every match that a rewrite takes from another rule.
    wants_overlaps = False

    #: Makes the evaluator for each match, if the observer has its own kind.
    evaluator: Callable[..., Evaluator] | None = None

    def rewriting(self, site: Site) -> None:
        """Called just before a rule's replacement is spliced in."""

    def declined(self, rule: Rule, node: ir.Node, decline: Decline) -> None:
        """Called when a pattern matched and the rule was not applied."""

    def respelling(self, step: str, body: Body, node: ir.Node) -> AbstractContextManager[None]:
        """Entered just before a node is edited in place, and left just after."""
        return nullcontext()

    def removing(self, step: str, body: Body, values: Sequence[ir.Value]) -> None:
        """Called just before a step removes these values, if nothing reads them."""

    def changing(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        """Called just before a step that is no rule, such as folding, replaces a value.

        `new` and the nodes that make it are in the graph already.
        """
