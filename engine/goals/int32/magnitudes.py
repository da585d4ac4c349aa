"""Finds a bound for each int64 value of a model. What no rule here covers has none."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable
from functools import reduce
from operator import add, mul, or_

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ...graph.body import Body
from ...graph.control import Owners
from ...graph.traversal import readers
from ...operators import Trait, record_of
from ...operators.numbers import limits
from ...operators.shapes import dims
from ..retyping import Units
from .bound import A_SIZE, UNBOUNDED, Bound

_MOST_TURNS = 32  # after which a value that a loop carries is taken to grow without end
_ONE = Bound(1)
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")


class Magnitudes:
    def __init__(self, units: Units) -> None:
        self._units, self._owners = units, Owners(units.model)
        self._found: dict[ir.Value, Bound] = {}
        pending, turns = deque(units.values), Counter[ir.Value]()
        queued = set(pending)
        while pending:
            value = pending.popleft()
            queued.remove(value)
            bound = self._bound(value, units.values[value]) | self.of(value)
            if bound != self.of(value):
                turns[value] += 1
                self._found[value] = bound if turns[value] < _MOST_TURNS else UNBOUNDED
                later = [v for v in self._followers(value) if v not in queued]
                queued.update(later)
                pending += later

    def of(self, value: ir.Value) -> Bound:
        return self._found.get(value, Bound()) if value in self._units.values else UNBOUNDED

    def _followers(self, value: ir.Value) -> list[ir.Value]:
        units = self._units
        takers = filter(None, map(units.taker.get, units.slots_of(value)))
        found = [result for unit in takers for result in unit.results]
        found += [result for node in readers(value) for result in node.outputs]
        return [v for v in dict.fromkeys(found) if v in units.values and self.of(v) != UNBOUNDED]

    def _bound(self, value: ir.Value, body: Body) -> Bound:
        if (array := body.facts.constant(value)) is not None:
            return _of_array(array)
        node, unit = value.producer(), self._units.maker.get(value)
        if unit is not None and unit.is_junction:
            return self._largest(unit.reads)
        if node is not None:
            return self._of_result(value, node, body)
        graph, owner = value.graph, self._owners.of(value.graph)
        counts_turns = graph and owner and owner.op_type == "Loop" and graph.inputs[0] is value
        is_source = counts_turns or graph is self._units.model.graph
        return Bound.of_source(value.name) if is_source else UNBOUNDED

    def _largest(self, values: Iterable[ir.Value]) -> Bound:
        return reduce(or_, map(self.of, values), Bound())

    def _of_result(self, value: ir.Value, node: ir.Node, body: Body) -> Bound:
        found = None if node.domain else signature("", node.op_type, body.opset_of(node))
        if found is None or any(attribute.is_ref() for attribute in node.attributes.values()):
            return UNBOUNDED
        name, record = node.op_type, record_of(node)
        port = found.outputs[min(value.index() or 0, len(found.outputs) - 1)]
        if port.element_types == frozenset(
            [ir.DataType.INT64]
        ):  # such as Shape, ArgMax and NonZero
            return A_SIZE
        if record.has(Trait.CASTS):
            return self._of_cast(value, node.inputs[0], body)
        if name == "ConstantOfShape":
            fill = node.attributes.get_tensor("value")
            return Bound() if fill is None else _of_array(fill.numpy())
        if name in ("EyeLike", "Sign"):
            return _ONE
        # The inputs that have the result's type, unlike indices and axes.
        ports = [found.inputs[min(i, len(found.inputs) - 1)] for i in range(len(node.inputs))]
        pairs = zip(node.inputs, ports, strict=True)
        data = [x for x, formal in pairs if x is not None and formal.type_name == port.type_name]
        return self._of_data(value, node, data, body) if data and port.type_name else UNBOUNDED

    def _of_cast(self, value: ir.Value, source: ir.Value | None, body: Body) -> Bound:
        dtype = source and body.facts.dtype(source)
        if source is None or dtype in (None, ir.DataType.STRING, ir.DataType.UINT64):
            return UNBOUNDED
        if source in self._units.values:
            return self.of(source)
        if (array := body.facts.constant(source)) is not None:
            return _of_array(array)
        if dtype == ir.DataType.BOOL or (dtype and dtype.is_integer() and dtype.bitwidth < 32):
            return Bound(max(map(abs, limits(dtype))))
        return Bound.of_source(source.name)

    def _of_data(self, value: ir.Value, node: ir.Node, data: list[ir.Value], body: Body) -> Bound:
        first, each, shape = self.of(data[0]), list(map(self.of, data)), body.facts.shape(data[0])
        match node.op_type:
            case "Add" | "Sub" | "Range":  # a runtime may subtract a Range's start from its limit
                return reduce(add, each)
            case "Mul":
                return reduce(mul, each)
            case "Div":
                return first
            case "Mod":
                return each[-1]
            case "BitwiseAnd" | "BitwiseOr" | "BitwiseXor" | "BitwiseNot":
                return self._largest(data) * Bound(2) + _ONE
            case "ReduceSum" | "CumSum" | "ReduceL1":
                count = _terms(value, data[0], node, body)
                if count is not None or not (first.slope and first.fits):
                    return first * (A_SIZE if count is None else Bound(count))
                return Bound.of_source(value.name)
            case "ReduceProd":
                return A_SIZE if first == A_SIZE else UNBOUNDED
            case "ReduceMax" | "ReduceMin":  # of nothing, these give the type's limit
                is_filled = shape is not None and all(dims.at_least(size, 1) for size in shape)
                return first if is_filled else first | Bound.of_source(value.name)
        combines = node.attributes.get_string("reduction", "none") in ("add", "mul")
        selects = record_of(node).has(Trait.EXACT) or (node.op_type in _SCATTERS and not combines)
        return self._largest(data) if selects else UNBOUNDED


def _terms(total: ir.Value, data: ir.Value, node: ir.Node, body: Body) -> int | None:
    """How many elements a sum adds up at most, if that is a known number."""
    before, after = body.facts.shape(data), body.facts.shape(total)
    if before is None or after is None:
        return None
    if node.op_type == "CumSum":
        axis = body.facts.constant(node.inputs[1]) if node.inputs[1:] and node.inputs[1] else None
        summed = list(before)
        if axis is not None and axis.size == 1 and -len(before) <= axis.item() < len(before):
            summed = [before[axis.item()]]
    else:
        summed = list((Counter(before) - Counter(after)).elements())
    count = dims.product(summed)
    return count if isinstance(count, int) else None


def _of_array(array: np.ndarray) -> Bound:
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return Bound(largest) if math.isfinite(largest) else UNBOUNDED
