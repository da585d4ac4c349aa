"""Records each rewritten piece of a model as it was and as it became."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.body import Body, opsets_of
from ..graph.control import reads
from ..graph.traversal import label
from ..harness.snapshot import GraphSnapshot, NodeSnapshot, Snapshotter, blocks_in
from ..operators.shapes import Fact
from ..rewriting.observer import Site


@dataclass(frozen=True, eq=False)
class Piece:
    name: str  # of the rule or step
    node: str
    rule: Rule | None
    bindings: Mapping[str, Any]
    graph: ir.Graph | None
    before: GraphSnapshot
    after: GraphSnapshot
    # What both sides read, stored tensors aside: what is known of each, or else its contents.
    inputs: Mapping[ir.Value, Fact]
    contents: Mapping[ir.Value, Any]
    places: tuple[ir.Value, ...]  # the values of the original model that it has a part in

    def __str__(self) -> str:
        return f"{'rule' if self.rule else 'step'} {self.name} at node {self.node}"


class History:
    """The original model, its pieces in order, and how later values follow from the original's."""

    def __init__(self, model: ir.Model) -> None:
        self._copier = Snapshotter(model)
        self.constants = self._copier.constants
        self.original = self._copier.graph(model.graph, opsets_of(model.graph))
        self._copier.running = True
        self.pieces: list[Piece] = []
        # For a value that the original lacks: the one that it replaced, or the node that makes it.
        self.recipes: dict[ir.Value, ir.Value | NodeSnapshot] = {}
        self._places: dict[ir.Value, tuple[ir.Value, ...]] = {}
        for block in blocks_in(self.original):
            for value in (*block.inputs, *(value for op in block.ops for value in op.outputs)):
                self._places[value] = (value,)

    def add_site(self, site: Site) -> None:
        body, matched = site.body, set(site.matched)
        # A replacement may read a matched node that stays, such as the inner one of Abs(Abs(x)).
        either = matched | set(site.nodes)
        before = self._block(site.old, lambda value: value.producer() in matched, body)
        after = self._block(site.new, lambda value: value.producer() in either, body)
        self._add(site.rule.name, body, before, after, site)

    def add_step(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        before = self._block([old], lambda value: value is old, body)
        # A value that is reused in place of its twin is computed again, from what both read.
        twin = None if new in before.free else new
        after = self._block([new], lambda value: value is twin or self._is_new(value), body)
        self._add(step, body, before, after)

    @contextmanager
    def add_respelling(self, step: str, body: Body, node: ir.Node) -> Iterator[None]:
        old = self._copier.op(node, body.opsets)
        self._learn([value for value in old.reads if value not in self.constants], body)
        yield
        if old.bodies or node.op_type == "Constant":  # a body's own nodes make pieces
            return
        outputs = tuple(value for value in old.outputs if value in node.outputs)
        # The nodes that were built for the edit belong to it.
        after = self._block(outputs, lambda value: value in outputs or self._is_new(value), body)
        self._add(step, body, GraphSnapshot((), (old,), outputs), after)

    def _add(
        self,
        name: str,
        body: Body,
        before: GraphSnapshot,
        after: GraphSnapshot,
        site: Site | None = None,
    ) -> None:
        old = before.outputs
        free = [v for v in dict.fromkeys(before.free + after.free) if v not in self.constants]
        self._learn([*free, *old], body)
        places = tuple(dict.fromkeys(place for value in old for place in self._places[value]))
        replaced = {b: a for a, b in zip(old, after.outputs, strict=True) if a is not b}
        for op in after.ops:
            for value in filter(self._is_new, op.outputs):
                self.recipes[value] = replaced.get(value, op)
                self._places[value] = self._places[replaced[value]] if value in replaced else places
        node = site.node if site else old[0].producer()
        facts = body.facts
        piece = Piece(
            name,
            label(node) if node else str(old[0].name),
            site.rule if site else None,
            dict(site.bindings) if site else {},
            old[0].graph,
            before,
            after,
            {value: facts.of(value) for value in free},
            {value: facts.constant(value) for value in free if facts.is_constant(value)},
            places,
        )
        self.pieces.append(piece)

    def _is_new(self, value: ir.Value) -> bool:
        return value not in self._places

    def _block(
        self, outputs: Sequence[ir.Value], follow: Callable[[ir.Value], bool], body: Body
    ) -> GraphSnapshot:
        self._copier.note_constants(outputs)
        ops = tuple(self._copier.op(node, body.opsets) for node in _upstream(outputs, follow))
        return GraphSnapshot((), ops, tuple(outputs))

    def _learn(self, values: Sequence[ir.Value], body: Body) -> None:
        """Copy what makes values that came about unobserved, back to known ones."""
        for node in _upstream(values, self._is_new):
            op = self._copier.op(node, body.opsets)
            for value in filter(self._is_new, op.outputs):
                self.recipes[value], self._places[value] = op, ()
        for value in values:
            self._places.setdefault(value, ())


def _upstream(values: Iterable[ir.Value], follow: Callable[[ir.Value], bool]) -> list[ir.Node]:
    """The nodes that make the values, as far as `follow` allows, each after those it reads."""
    done: dict[ir.Node, None] = {}
    entered: set[ir.Node] = set()
    stack: list[ir.Value | ir.Node] = list(values)
    while stack:
        item = stack.pop()
        if isinstance(item, ir.Node):
            done[item] = None
        elif (node := item.producer()) and node not in entered and follow(item):
            entered.add(node)
            stack += [node, *filter(None, reads(node))]
    return list(done)
