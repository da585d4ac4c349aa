"""Gives a node an input that is built from run-time sizes, and proves it at the old ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.traversal import all_nodes, ancestors, label
from ...operators.decline import Decline
from ...operators.shapes import Dim
from ...rewriting.build import size_steps
from ...rewriting.build.builder import Builder
from ...rewriting.build.size_steps import Stock
from ...rewriting.worklist import Rewriter
from .sizes import BakedError, Sizes, is_vague, operand

_FIRST_WITH_RANGE = 11

# What each kind of edit guesses, by the name that it has in the report.
GUESSES = {
    "free_reshape": "a Reshape keeps freed dimensions whole and in order",
    "free_target": "an old size in the target of Expand, ConstantOfShape, Tile or Resize is the "
    "freed one",
    "free_slice": "a Slice as long as an old size is as long as the freed one, if its input is",
    "free_squeeze": "a Squeeze without axes removes only those that it removed before",
    "free_uniform": "a constant that is the same all along a freed dimension stays so",
    "free_arange": "a constant that counts along a freed dimension goes on counting",
    "free_triangle": "a triangular or diagonal constant keeps its form",
    "free_rows": "indices into a dimension that was 1 pick from each row in turn",
    "free_mean": "a sum that is divided by its old count is a mean",
    "free_lengths": "a length, trip count or depth that was a whole dimension stays so",
    "free_pool": "a pool whose window was a whole dimension is global along it",
    "free_random": "a random tensor has numbers of its own all along a freed dimension",
}


class SizeBuilder(Builder):
    """Also builds dimensions, for use by one node."""

    def __init__(self, sizes: Sizes, reader: ir.Node) -> None:
        super().__init__(sizes.body)
        self._sizes, self._reader = sizes, reader

    def vector(self, entries: Sequence[Dim]) -> ir.Value:
        stock = Stock(self.body.opset, holder=self._holder)
        if (recipe := stock.vector(tuple(entries))) is None:
            late = next(size for size in entries if stock.vector((size,)) is None)
            raise BakedError(self._reader, f"the size {late} is needed before it is known")
        return size_steps.build(recipe, self)

    def scalar(self, dim: Dim, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.cast(self.op("Gather", self.vector([dim]), 0), dtype)

    def number(self, dim: Dim, like: ir.Value) -> ir.Value:
        """In the type and rank of a value that holds one number."""
        facts = self.body.facts
        number, rank = self.scalar(dim, facts.dtype(like) or ir.DataType.INT64), facts.rank(like)
        return self.tensor(self.op("Unsqueeze", number, list(range(rank)))) if rank else number

    def count(self, dim: Dim, axis: int, rank: int, dtype: ir.DataType) -> ir.Value:
        """0, 1, 2, ... along one axis."""
        if self.body.opset >= _FIRST_WITH_RANGE:
            steps = self.op("Range", 0, self.scalar(dim), 1)
        else:
            length = self.vector([dim])
            steps = self.op("Reshape", self.op("NonZero", self.op("Expand", 1.0, length)), length)
        steps = self.cast(steps, dtype)
        others = [other for other in range(rank) if other != axis]
        return self.tensor(self.op("Unsqueeze", steps, others)) if others else self.tensor(steps)

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        same = self.body.facts.dtype(value) == dtype
        return value if same else self.tensor(self.op("Cast", value, to=dtype))

    def _holder(self, dim: Dim) -> tuple[ir.Value, int] | None:
        """The first value that has the dimension, the inputs being first, and its axis."""
        facts, graph = self.body.facts, self.body.graph
        for value in graph.inputs:
            if dim in (shape := facts.shape(value) or ()):
                return value, shape.index(dim)
        for value in self._sizes.merged:  # it has all values that the walk has passed
            if value.graph is graph and dim in (shape := facts.shape(value) or ()):
                if self._reader in all_nodes(ancestors([value])):
                    return None
                self.body.unsorted = True
                return value, shape.index(dim)
        return None


@dataclass(frozen=True)
class Edit:
    step: str
    node: ir.Node
    index: int
    build: Callable[[SizeBuilder], ir.Value]
    #: The input only says what size the node's result has, and may say it in another way.
    is_target: bool = False
    #: The new input is the node's result, so the node only passes it on.
    is_result: bool = False
    #: The operator that the node becomes, which takes the new input in place of its `shape`.
    becomes: str | None = None

    @classmethod
    def number(cls, step: str, node: ir.Node, index: int, size: Dim) -> Edit:
        return cls(step, node, index, lambda builder: builder.number(size, operand(node, index)))

    @classmethod
    def target(cls, step: str, node: ir.Node, index: int, entries: Sequence[Dim]) -> Edit:
        def build(builder: SizeBuilder) -> ir.Value:
            old = node.inputs[index] if index < len(node.inputs) else None
            dtype = old and builder.body.facts.dtype(old)
            return builder.cast(builder.vector(entries), dtype or ir.DataType.INT64)

        return cls(step, node, index, build, is_target=True)


def apply(edit: Edit, sizes: Sizes, rewriter: Rewriter) -> None:
    body, node = sizes.body, edit.node
    old = operand(node, edit.index) if node.inputs else None
    builder = SizeBuilder(sizes, node)
    try:
        new = edit.build(builder)
    except Decline as decline:
        builder.discard()
        raise BakedError(node, f"a size cannot be computed at run time: {decline.reason}") from None
    if nodes := builder.keep_only([new]):
        assert node.graph is not None
        body.insert(node, nodes, label(node))
        node.graph.insert_after(nodes[-1], node)
    if old in sizes.fed and old in (value for part in nodes for value in part.inputs):
        sizes.fed.add(new)
    expected, shape = old and sizes.contents(old), sizes.old_shape(node.outputs[0])
    attributes = [a for name, a in node.attributes.items() if name not in ("allowzero", "shape")]
    if edit.is_result:
        rewriter.respell(edit.step, node, [new], [], 1, "Identity")
    else:
        inputs = [*node.inputs[: edit.index], new, *node.inputs[edit.index + 1 :]]
        rewriter.respell(edit.step, node, inputs, attributes, len(node.outputs), edit.becomes)
    rewriter.note_assumption(edit.step, GUESSES[edit.step])
    sizes.old.facts.forget(node.outputs[0])
    if not _same_shape(shape, sizes.old_shape(node.outputs[0])) or not (
        edit.is_target or edit.is_result or expected is None or _same(expected, sizes.contents(new))
    ):
        raise BakedError(node, f"input {edit.index} cannot be rebuilt to give what it gave before")


def _same_shape(before: Sequence[Dim] | None, after: Sequence[Dim] | None) -> bool:
    if before is None or after is None or len(before) != len(after):
        return before is None
    return all(a == b or is_vague(a) for a, b in zip(before, after, strict=True))


def _same(before: Any, after: Any) -> bool:
    return after is not None and before.dtype == after.dtype and np.array_equal(before, after)
