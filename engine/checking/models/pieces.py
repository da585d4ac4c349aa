"""Records each rewritten piece of a model as it was and as it became."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import signature

from ...graph.body import Body, opsets_of
from ...graph.translate import is_plain_move
from ...graph.traversal import all_nodes, label, reads
from ...operators.decline import Decline
from ...operators.shapes import Fact
from ...rewriting.observer import Site
from ..frozen import Block, Copier, Op, Step, blocks_in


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
        self._heirs: dict[ir.Value, ir.Value] = {}
        self._places: dict[ir.Value, tuple[ir.Value, ...]] = {}
        self._unmoved: dict[ir.Node, Op] = {}  # the original's nodes, until their opset changes
        for block in blocks_in(self.original):
            self._unmoved.update(zip(block.graph or (), block.ops, strict=True))
            for value in (*block.inputs, *(value for op in block.ops for value in op.outputs)):
                self._places[value] = (value,)

    def add_site(self, site: Site) -> None:
        body, matched = site.body, set(site.matched)
        self.add_respelled(site.matched, body)
        # A replacement may read a matched node that stays, such as the inner one of Abs(Abs(x)).
        either = matched | set(site.nodes)
        before = self._block(site.old, lambda value: value.producer() in matched, body)
        after = self._block(site.new, lambda value: value.producer() in either, body)
        self._add(site.rule.name, body, before, after, site)

    def add_step(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        self.add_respelled(filter(None, [old.producer()]), body)
        before = self._block([old], lambda value: value is old, body)
        # A value that is reused in place of its twin is computed again, from what both read.
        twin = None if new in before.free else new
        after = self._block([new], lambda value: value is twin or self._is_new(value), body)
        self._add(step, body, before, after)

    def add_respelled(self, nodes: Iterable[ir.Node], body: Body) -> None:
        """A move to another opset edits nodes in place, and no observer is told."""
        for node in nodes:
            old = self._unmoved.get(node)
            if old is None or node.domain or old.step.opset == body.opset_of(node):
                continue
            del self._unmoved[node]
            if old.bodies or _means_the_same(old.step, body.opset_of(node)):
                continue
            old = replace(old, inputs=tuple(value and self._heir(value) for value in old.inputs))
            outputs = tuple(value for value in old.outputs if value in node.outputs)
            new = self._copier.op(node, body.opsets)
            self._add("respell", body, Block((), (old,), outputs), Block((), (new,), outputs))

    def _add(
        self, name: str, body: Body, before: Block, after: Block, site: Site | None = None
    ) -> None:
        old = before.outputs
        free = [v for v in dict.fromkeys(before.free + after.free) if v not in self.constants]
        self._learn([*free, *old], body)
        places = tuple(dict.fromkeys(place for value in old for place in self._places[value]))
        replaced = {b: a for a, b in zip(old, after.outputs, strict=True) if a is not b}
        self._heirs.update((a, b) for b, a in replaced.items())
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

    def _heir(self, value: ir.Value) -> ir.Value:
        """What stands for the value now."""
        seen = set()
        while value in self._heirs and value not in seen:
            seen.add(value)
            value = self._heirs[value]
        return value

    def _block(
        self, outputs: Sequence[ir.Value], follow: Callable[[ir.Value], bool], body: Body
    ) -> Block:
        self._copier.note_constants(outputs)
        ops = tuple(self._copier.op(node, body.opsets) for node in _upstream(outputs, follow))
        return Block((), ops, tuple(outputs))

    def _learn(self, values: Sequence[ir.Value], body: Body) -> None:
        """Copy what makes values that came about unobserved, back to known ones."""
        for node in _upstream(values, self._is_new):
            op = self._copier.op(node, body.opsets)
            for value in filter(self._is_new, op.outputs):
                self.recipes[value], self._places[value] = op, ()
        for value in values:
            self._places.setdefault(value, ())


def _means_the_same(step: Step, opset: int) -> bool:
    source, target = (signature("", step.operator, version) for version in (step.opset, opset))
    if source is None or target is None or step.operator == "Constant":
        return True
    try:
        return is_plain_move(source, target)
    except Decline:
        return False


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
