"""Records each rewritten piece of a model as it was and as it became."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..graph.body import Body, opsets_of
from ..graph.traversal import all_nodes, label, reads
from ..observer import Site
from ..shapes import Fact
from .program import Block, Copier, Op, blocks_in


@dataclass(frozen=True, eq=False)
class Piece:
    name: str  # of the rule or step
    node: str
    rule: Rule | None
    bindings: Mapping[str, Any]
    graph: ir.Graph | None
    before: Block
    after: Block
    # What both sides read, stored tensors aside: what is known of each, or else its contents.
    inputs: Mapping[ir.Value, Fact]
    contents: Mapping[ir.Value, Any]
    places: tuple[ir.Value, ...]  # the values of the original model that it has a part in

    @property
    def within(self) -> float:
        return (self.rule.tolerance or 0.0) if self.rule else 0.0

    def __str__(self) -> str:
        return f"{'rule' if self.rule else 'step'} {self.name} at node {self.node}"


class History:
    """The original model, its pieces in order, and how later values follow from the original's."""

    def __init__(self, model: ir.Model) -> None:
        self._copier = Copier(model)
        self.constants = self._copier.constants
        self.original = self._copier.graph(model.graph, opsets_of(model.graph))
        self._copier.running = True
        self.pieces: list[Piece] = []
        # For a value that the original lacks: the one that it replaced, or the node that makes it.
        self.recipes: dict[ir.Value, ir.Value | Op] = {}
        self._places: dict[ir.Value, tuple[ir.Value, ...]] = {}
        for block in blocks_in(self.original):
            for value in (*block.inputs, *(value for op in block.ops for value in op.outputs)):
                self._places[value] = (value,)

    def add_site(self, site: Site) -> None:
        matched = set(site.matched)
        old = _upstream(site.old, lambda value: value.producer() in matched)
        nodes = set(site.nodes)
        # A replacement may read a matched node that stays, such as the inner one of Abs(Abs(x)).
        new = _upstream(
            site.new, lambda value: value.producer() in nodes or value.producer() in matched
        )
        self._add(site.rule.name, site.node, site.body, site.old, site.new, old, new, site)

    def add_step(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        node = old.producer()
        made = _upstream([new], lambda value: value not in self._places)
        self._add(step, node, body, [old], [new], [node] if node else [], made, None)

    def _add(
        self,
        name: str,
        node: ir.Node | None,
        body: Body,
        old: Sequence[ir.Value],
        new: Sequence[ir.Value],
        old_nodes: Sequence[ir.Node],
        new_nodes: Sequence[ir.Node],
        site: Site | None,
    ) -> None:
        before, after = self._block(old_nodes, old, body), self._block(new_nodes, new, body)
        free = [v for v in dict.fromkeys(before.free + after.free) if v not in self.constants]
        self._learn([*free, *old], body)
        places = tuple(dict.fromkeys(place for value in old for place in self._places[value]))
        replaced = dict(zip(new, old, strict=True))
        for op in after.ops:
            for value in op.outputs:
                if value not in self._places:
                    self.recipes[value] = replaced.get(value, op)
                    self._places[value] = (
                        self._places[replaced[value]] if value in replaced else places
                    )
        piece = Piece(
            name,
            label(node) if node else str(old[0].name),
            site.rule if site else None,
            dict(site.bindings) if site and site.rule.assumptions else {},
            old[0].graph,
            before,
            after,
            {value: body.facts.of(value) for value in free},
            {value: body.facts.constant(value) for value in free if body.facts.is_constant(value)},
            places,
        )
        self.pieces.append(piece)

    def _block(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], body: Body) -> Block:
        self._copier.note_constants(outputs)
        return Block(
            (), tuple(self._copier.op(node, body.opsets) for node in nodes), tuple(outputs)
        )

    def _learn(self, values: Sequence[ir.Value], body: Body) -> None:
        """Copy what makes values that came about unobserved, back to known ones."""
        for node in _upstream(values, lambda value: value not in self._places):
            op = self._copier.op(node, body.opsets)
            for value in op.outputs:
                if value not in self._places:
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
            stack += [node, *_outer_reads(node)]
    return list(done)


def _outer_reads(node: ir.Node) -> list[ir.Value]:
    inside = set(all_nodes([node]))
    return [value for value in reads(node) if value.producer() not in inside]
