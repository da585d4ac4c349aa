"""Rounding sensitivity: values that cannot be replaced by one that is equal up to rounding."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from ..operators import RECORDS, Trait, having, record_of
from ..operators.computation import Array, is_float
from .facts import Facts
from .traversal import all_nodes, label
from .upstream import Upstream
from .wiring import with_operator

_Values: TypeAlias = Sequence[ir.Value | None]

_NOTABLE = having(Trait.JUMPS | Trait.DECIDES | Trait.CASTS | Trait.HAS_BODIES) | {
    name for name, record in RECORDS.items() if record.truncates or record.updates
}
_TYPES = {dtype.value: dtype for dtype in ir.DataType}
_FEWEST_TRAINED = 32  # different numbers in a weight; a filter or a transform has fewer
_FIXED_POINT_BITS = 12  # sums of products of such numbers are exact, in any order
_MOST_READ = 1 << 20  # elements; a larger weight is taken to be trained


class Sensitivity(enum.Enum):
    TRUNCATED = enum.auto()  # its last digit may become a whole step, as in Floor
    COMPARED = enum.auto()  # its last digit may decide a tie, as in Less
    OVERWRITTEN = enum.auto()  # a runtime writes to its storage


# A function's sensitive results: the kind, the output's index, and the node in the caller.
Exposed: TypeAlias = Sequence[tuple[Sensitivity, int, ir.Node]]


class SensitivityAnalysis:
    """Found at the first question, and kept up with the body's edits from then on.

    `facts` must be its own, as those of the body ask it which constants they may compute.
    """

    def __init__(self, graph: ir.Graph, facts: Facts, outputs: Exposed) -> None:
        self._graph, self._facts, self._outputs = graph, facts, outputs
        self._is_started = False
        self._learned: dict[ir.Value, bool] = {}

    def of(self, value: ir.Value, sensitivity_kind: Sensitivity) -> ir.Node | None:
        """The node at which the value, or something computed from it, is sensitive in this way."""
        return self._found[sensitivity_kind].reached.get(value)

    def truncation(self, value: ir.Value) -> ir.Node | None:
        return self.of(value, Sensitivity.TRUNCATED)

    def step(self, value: ir.Value) -> ir.Node | None:
        """The node that truncates or compares the value, or what is made of it."""
        return self.truncation(value) or self.of(value, Sensitivity.COMPARED)

    def is_trained_layer(self, node: ir.Node) -> bool:
        return record_of(node).has(Trait.LAYER) and any(_trained(node, self._facts))

    def is_learned(self, start: ir.Value) -> bool:
        """Whether the last digit of a trained layer goes on into the value."""
        known, use, stack = self._learned, _Truncation(self._facts), [start]
        while stack:
            value = stack[-1]
            node = value.producer()
            if value in known or node is None or self.is_trained_layer(node):
                known.setdefault(stack.pop(), node is not None)
                continue
            sources = [source for source in use.sources(node) if source is not None]
            if missing := [source for source in sources if source not in known]:
                stack += missing
            else:
                known[stack.pop()] = any(map(known.__getitem__, sources))
        return known[start]

    def inserted(self, nodes: Sequence[ir.Node]) -> None:
        if self._is_started and (notable := _notable(nodes, self._facts.model)):
            for upstream in self._found.values():
                upstream.add(notable)

    def replaced(self, old: ir.Value, new: ir.Value) -> None:
        for upstream in self._found.values() if self._is_started else ():
            if (end := upstream.reached.get(old)) is not None:
                upstream.mark(new, end)

    @cached_property
    def _found(self) -> dict[Sensitivity, Upstream]:
        self._is_started = True
        facts, nodes = self._facts, _notable(all_nodes(self._graph), self._facts.model)
        found = {
            Sensitivity.TRUNCATED: Upstream(facts.model, _Truncation(facts)),
            Sensitivity.COMPARED: Upstream(facts.model, _Comparison(facts)),
            Sensitivity.OVERWRITTEN: Upstream(facts.model, _Update()),
        }
        for upstream in found.values():
            upstream.add(nodes)
        for sensitivity_kind, place, end in self._outputs:
            found[sensitivity_kind].mark(self._graph.outputs[place], end)
        return found


def _notable(nodes: Iterable[ir.Node], model: ir.Model) -> list[ir.Node]:
    calls = model.functions
    if not calls:
        return with_operator(nodes, _NOTABLE)
    return [node for node in nodes if node.op_type in _NOTABLE or node.op_identifier() in calls]


@dataclass(frozen=True)
class _Truncation:
    facts: Facts

    def operands(self, node: ir.Node) -> _Values:
        record = record_of(node)
        if record.has(Trait.CASTS):
            to = self._target(node)
            is_whole = to is None or to.is_integer()
            return node.inputs[:1] if is_whole else ()
        return [value for place, value in enumerate(node.inputs) if place in record.truncates]

    def sources(self, node: ir.Node) -> _Values:
        """The inputs whose last digit is still that of the result."""
        record = record_of(node)
        if record.has(Trait.LAYER):
            # After a sum of trained products the last digit is the runtime's own choice.
            weights = _trained(node, self.facts)
            return node.inputs if weights and not any(weights) else ()
        ends = Trait.JUMPS | Trait.NORMALIZES | Trait.SOFTMAX | Trait.RANDOM
        is_rounded = record.has(Trait.DECIDES) and not record.has(Trait.EXACT | Trait.ELEMENTWISE)
        is_foreign = bool(node.domain) and len(node.inputs) > 1  # with one, likely an activation
        if is_foreign or record.has(ends) or is_rounded or self._makes_truth(node):
            return ()
        return [value for place, value in enumerate(node.inputs) if place != record.unread]

    def _makes_truth(self, node: ir.Node) -> bool:
        return record_of(node).has(Trait.CASTS) and self._target(node) == ir.DataType.BOOL

    def _target(self, cast: ir.Node) -> ir.DataType | None:
        to = cast.attributes.get("to")
        if to is None:
            like = cast.inputs[-1] if cast.inputs else None
            return None if like is None else self.facts.dtype(like)
        return _TYPES.get(to.value) if to.type == ir.AttributeType.INT else None


class _Comparison(_Truncation):
    def operands(self, node: ir.Node) -> _Values:
        decides = record_of(node).has(Trait.JUMPS | Trait.DECIDES) or self._makes_truth(node)
        return node.inputs if decides else ()


class _Update:
    def operands(self, node: ir.Node) -> _Values:
        places = record_of(node).updates if len(node.outputs) > 1 else ()
        return [value for place, value in enumerate(node.inputs) if place in places]

    def sources(self, node: ir.Node) -> _Values:
        """A runtime gives these results the storage of their input."""
        is_view = record_of(node).has(Trait.VIEW) or node.op_type == "Identity"
        return node.inputs[:1] if is_view else ()


def _trained(layer: ir.Node, facts: Facts) -> list[bool]:
    """For each stored factor of a layer, whether it looks like the result of training."""
    stored = [(value, facts.tensor(value)) for value in layer.inputs[:2] if value is not None]
    return [
        tensor.size > _MOST_READ or _is_irregular(facts.constant(value))
        for value, tensor in stored
        if tensor is not None
    ]


def _is_irregular(weight: Array | None) -> bool:
    if weight is None or weight.size < _FEWEST_TRAINED or not is_float(weight):
        return False
    sizes = np.sort(abs(weight.astype(np.float32)), axis=None)
    sizes = sizes[np.append(True, sizes[1:] != sizes[:-1])]  # `np.unique` would import `np.ma`
    scaled = np.ldexp(sizes, _FIXED_POINT_BITS - np.frexp(sizes[-1])[1])
    return int(np.count_nonzero(scaled != np.floor(scaled))) >= _FEWEST_TRAINED


def why_sensitive(end: ir.Node) -> str:
    return f"{end.op_type} at {label(end)} can make a whole step of that"
