"""One model seen at two sizes: the old ones, and with the freed dimensions symbolic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET

from ...errors import GoalError
from ...graph.body import Body
from ...graph.constants import Constants
from ...graph.facts import Facts, FindRecord
from ...graph.purity import is_pure
from ...graph.traversal import label, operator_name, reads, subgraphs
from ...graph.value_info import trusted_names
from ...operators import Trait, record_of
from ...operators.computation import Array
from ...operators.inference import Inference, array_of
from ...operators.shapes import Dim, Fact, Symbolic, dims
from ...operators.shapes.fact import Shape
from ...operators.shapes.polynomial import Atom
from ...operators.sizing import AS_DECLARED, Sizing
from .declared import stated

SMALL = 2  # numbers up to this are everywhere, and say nothing of a size
_LARGEST_CONSTANT = 2**26  # elements that are computed to look at them


class BakedError(GoalError):
    """A node holds on to an old size, or what it means by one cannot be told."""

    def __init__(self, node: ir.Node, reason: str) -> None:
        super().__init__(f"at node {label(node)} ({operator_name(node)}), {reason}")
        self.node = node


class AmbiguousNumberError(BakedError):
    """A number among the node's constants may or may not stand for a size."""


class Extent(NamedTuple):
    """A dimension, or a factor of one, as it is now and as it was."""

    size: Dim
    old: Dim

    @property
    def is_free(self) -> bool:
        # Two inferences never agree on an unknown, whether it follows a freed size or not.
        return self.size != self.old and not is_vague(self.old)


class View:
    """What is known of a model at given sizes, with contents beyond those that `Facts` keeps."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        constants = Constants(
            facts.model, facts.opsets, None, _LARGEST_CONSTANT, lambda v: array_of(facts.of(v))
        )
        #: What a value holds, if that follows from constants and sizes alone.
        self.contents = constants.array


class Sizes:
    """The model's inputs declare the new shapes; `old_sizes` says what each freed name was.

    Every edit keeps all values as they were at the old sizes, so `old` never goes stale.
    """

    def __init__(self, model: ir.Model, old_sizes: Mapping[str, int], declared: FindRecord) -> None:
        self.model, self.old_sizes = model, old_sizes
        self._symbols: dict[object, Symbolic] = {}
        self.body = Body(model, given=self._inputs({}), declared=declared)
        self.old = self.at(old_sizes)
        #: For each value, the factors in order of those dimensions that a Reshape merged.
        self.merged: dict[ir.Value, dict[Dim, tuple[Extent, ...]]] = {}
        #: The values that follow from the inputs' contents or from chance, and not just from sizes.
        self.fed = {value for value in model.graph.inputs if not self.new.is_constant(value)}
        #: The nodes that draw random numbers, and the values that follow from those.
        self.draws: set[ir.Node] = set()
        self.drawn: set[ir.Value] = set()
        #: The names that the model treats as a batch, whatever their place and spelling.
        self.batches: set[str] = set()
        for node in self.body.nodes():
            record = record_of(node)
            read = reads(node)[: record.unread]
            trains = node.op_type == "Dropout" and not is_pure(node, self.new)
            self.draws.update([node] if record.has(Trait.RANDOM) or trains else [])
            if node in self.draws or not self.drawn.isdisjoint(read):
                self.drawn.update(node.outputs)
            if node in self.draws or not self.fed.isdisjoint(read):
                self.fed.update(node.outputs)
            self.fed.update(*(body.inputs for body in subgraphs(node)))

    @property
    def new(self) -> Facts:
        return self.body.facts

    def at(self, chosen: Mapping[str, int]) -> View:
        return View(self.new.beside(self._inputs(chosen)))

    def reread_inputs(self) -> None:
        self.body.facts = self.at({}).facts

    def symbol(self, name: str) -> Symbolic:
        """A dimension of the inputs. Empty ones are of no interest, and would blur all others."""
        return self._symbols.setdefault(name, dims.size_of(Atom(name, (), 1)))

    def _inputs(self, chosen: Mapping[str, int]) -> dict[ir.Value, Fact]:
        def size(dim: int | str | None, value: ir.Value, axis: int) -> Dim:
            if isinstance(dim, int):
                return dim
            if dim is not None and self._is_shared(dim, value):
                return chosen.get(dim, self.symbol(dim))
            return self._symbols.setdefault((value, axis), dims.size_of(Atom(dim or "", (), 1)))

        return {
            value: Fact(value.dtype, tuple(size(d, value, i) for i, d in enumerate(shape)))
            for value in self.model.graph.inputs
            if not value.is_initializer() and (shape := stated(value)) is not None
        }

    def _is_shared(self, name: str, value: ir.Value) -> bool:
        """Whether an input's axis of this name is one size with its namesakes.

        While nothing is freed the model is only examined, as its declarations describe it.
        """
        return not self.old_sizes or name in self.old_sizes or name in trusted_names(value)

    def site(self, node: ir.Node) -> Inference:
        return self.new.site(node)

    def sizing(self, node: ir.Node) -> Sizing | None:
        """How a changed size passes a node; None if nothing says so."""
        if not node.domain and self.body.opset_of(node) > LANGUAGE_OPSET:
            return None
        # All of ai.onnx.ml works row by row, ZipMap too, which gives no tensor to declare.
        is_declared = node.domain == "ai.onnx.ml" or self.new.declared(node).shape
        return record_of(node).sizing or (AS_DECLARED if is_declared else None)

    def old_shape(self, value: ir.Value) -> Shape | None:
        return self.old.facts.shape(value)

    def extents(self, value: ir.Value | None) -> list[Extent]:
        """One for each axis; none if the rank is not known."""
        new, old = (self.new.shape(value), self.old_shape(value)) if value else (None, None)
        if new is None or old is None or len(new) != len(old):
            return []
        return list(map(Extent, new, old))

    def length(self, sequence: ir.Value) -> Extent:
        new, old = self.new.of(sequence).members, self.old.facts.of(sequence).members
        return Extent(new.length, old.length) if new and old else Extent(0, 0)

    def is_free(self, value: ir.Value | None) -> bool:
        return any(extent.is_free for extent in self.extents(value))

    def factors(self, value: ir.Value, axis: int) -> tuple[Extent, ...]:
        extent = self.extents(value)[axis]
        return self.merged.get(value, {}).get(extent.size, (extent,))

    def contents(self, value: ir.Value) -> Array | None:
        """What a value held at the old sizes, if the inputs' contents have no part in it."""
        return None if value in self.fed else self.old.contents(value)

    def stored(self, value: ir.Value) -> ir.TensorProtocol | Array | None:
        """What a constant holds, or an input by default. A large tensor stays unread."""
        if value.is_initializer():
            return value.const_value
        return None if value in self.fed else self.new.constants.contents(value)

    def was(self, number: object) -> list[str]:
        """The freed names whose old size this is."""
        return [name for name, old in self.old_sizes.items() if old == number]

    def ones_in(self, dim: Dim) -> set[str]:
        """The names freed from a size of 1 that a dimension depends on."""
        return {name for name in self.was(1) if _mentions(dim, self.symbol(name))}

    def lengths_in(self, dim: Dim) -> list[str]:
        """Those of `ones_in` that are no batch: they lead no input, and are not called one."""
        names = sorted(n for n in self.ones_in(dim) - self.batches if "batch" not in n.lower())
        shapes = (stated(value) or () for value in self.model.graph.inputs if names)
        leading = {shape[0] for shape in shapes if shape}
        return [name for name in names if name not in leading]


def is_vague(dim: Dim) -> bool:
    """Whether inference could not say a dimension in terms of the inputs'."""
    return isinstance(dim, Symbolic) and any(atom.age for atom in dim.atoms())


def _mentions(dim: Dim, symbol: Symbolic) -> bool:
    (wanted,) = symbol.atoms()
    pending = [dim]
    seen: set[Atom] = set()
    for part in pending:
        for atom in set(part.atoms()) - seen if isinstance(part, Symbolic) else ():
            seen.add(atom)
            pending += atom.operands
    return wanted in seen


def source_of(value: ir.Value) -> ir.Value:
    """The value that this one is in another shape or type."""
    while (node := value.producer()) and node.inputs and node.inputs[0]:
        if node.op_type != "Identity" and not record_of(node).has(Trait.VIEW | Trait.CASTS):
            break
        value = node.inputs[0]
    return value


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None:
        raise BakedError(node, f"input {index} is missing")
    return value
