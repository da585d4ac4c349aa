"""Where a float value's numbers go and come from, through subgraphs and functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ..goals.retyping import Unit, Units
from ..goals.retyping.onnxruntime_types import LAYERS
from ..graph.facts import Facts
from ..graph.traversal import operator_name, readers
from ..operators import Trait, record_of


@dataclass(frozen=True)
class Flow:
    units: Units

    def facts(self, value: ir.Value) -> Facts:
        return self.units.values[value].facts

    def takers(self, value: ir.Value) -> Iterator[Unit]:
        """The units that read the value, casts from float to float among them."""
        units = self.units
        yield from filter(None, map(units.taker.get, units.slots_of(value)))
        for node in readers(value):
            is_cast = record_of(node).has(Trait.CASTS) and node.inputs[0] is value
            if is_cast and node.outputs[0] in units.maker:
                yield units.maker[node.outputs[0]]

    def is_opaque(self, node: ir.Node) -> bool:
        """Whether it cannot be converted, and nothing is known of what it computes."""
        return node in self.units.obstacles and node.op_type != "Range"

    def is_layer(self, unit: Unit) -> bool:
        """Whether it sums many products. An outer product, as of positions and angles, does not."""
        if not is_any_layer(unit):
            return False
        shapes = [self.facts(value).shape(value) for value in unit.reads]
        if unit.node.op_type == "MatMul":
            return (shapes[0] or ())[-1:] != (1,) and (shapes[1] or ())[-2:-1] != (1,)
        return unit.node.op_type != "Einsum" or any(s is None or len(s) > 1 for s in shapes)

    def downstream(self, values: Iterable[ir.Value]) -> set[ir.Value]:
        """These values, and all floats that are computed from them."""
        pending = list(values)
        found = set(pending)
        while pending:
            results = {value for unit in self.takers(pending.pop()) for value in unit.results}
            pending += results - found
            found |= results
        return found

    def upstream(self, values: Iterable[ir.Value]) -> Iterator[Unit]:
        """The units that these values are computed by, as far back as floats go."""
        pending = list(dict.fromkeys(values))
        seen = set(pending)
        for value in pending:  # grows meanwhile
            maker, node = self.units.maker.get(value), value.producer()
            if maker:
                yield maker
            sources = maker.reads if maker else []
            if node and not (maker and maker.is_junction):
                unread = record_of(node).unread
                sources = [v for i, v in enumerate(node.inputs) if v and i != unread]
            fresh = [v for v in dict.fromkeys(sources) if v in self.units.values and v not in seen]
            seen.update(fresh)
            pending += fresh


def has(unit: Unit, traits: Trait) -> bool:
    return not unit.is_junction and record_of(unit.node).has(traits)


def is_any_layer(unit: Unit) -> bool:
    """Whether its operator is a product, a convolution or one of onnxruntime's own layers."""
    return has(unit, Trait.LAYER) or operator_name(unit.node) in LAYERS
