"""Given what must stay in float, selects the nodes and the weights to convert."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir

from ..goals.retyping import Unit, Units, fewest_casts
from ..graph.traversal import readers
from ..operators import Trait, record_of
from .flow import is_any_layer
from .limits import SETTINGS, fits
from .rounded_run import Rounding

_COMPUTING = 3  # a third of a Cast: up to six such nodes between kept ones are kept too
_WORTH_A_CAST = 1 << 14  # elements from which a kept layer's weights are stored in float16


class Selection:
    """`exact` units stay in float with their weights; the other `kept` ones only compute in it."""

    def __init__(
        self,
        units: Units,
        peaks: Mapping[ir.Value, float],
        kept: Container[Unit],
        exact: Container[Unit],
    ) -> None:
        self._units, self._exact = units, exact
        self.chosen = fewest_casts(units, kept, self._weight)
        #: Weights to store in float16, although a reader may take them in float.
        self.narrowed = {
            value
            for value, largest in peaks.items()
            if self._size(value) > SETTINGS and fits(largest) and self._all_can_bear(value)
        }

    @property
    def converts(self) -> bool:
        return bool(self.narrowed) or any(map(self._weight, self.chosen))

    def costs(self) -> dict[Unit, float]:
        """What it would cost to keep each unit that rounds: its share of nodes, layers, weights."""
        units = [u for u in self._units if not u.is_junction and self._rounded(u)]
        layers = sum(map(_is_layer, units)) or 1
        sizes = {unit: sum(map(self._size, unit.reads)) for unit in units}
        stored = sum(sizes.values()) or 1
        return {u: 1 / len(units) + _is_layer(u) / layers + sizes[u] / stored for u in units}

    def rounding(self, units: Sequence[Unit]) -> Rounding:
        return {unit.node: self._rounded(unit) for unit in units}

    def _rounded(self, unit: Unit) -> list[ir.Value]:
        if unit in self.chosen:
            return [*unit.reads, *unit.results]
        return [value for value in unit.reads if value in self.narrowed]

    def _size(self, value: ir.Value) -> int:
        tensor = self._units.stored(value)
        return 0 if tensor is None else tensor.size

    def _weight(self, unit: Unit) -> float:
        if _is_layer(unit) or any(self._size(value) > SETTINGS for value in unit.reads):
            return math.inf
        record = record_of(unit.node)
        moves = record.has(Trait.EXACT) and not record.has(Trait.ELEMENTWISE | Trait.REDUCTION)
        is_idle = unit.is_junction or moves or record.has(Trait.CASTS | Trait.REARRANGES)
        return 0 if is_idle else _COMPUTING

    def _all_can_bear(self, weights: ir.Value) -> bool:
        units = self._units
        takers = [units.taker.get(slot) for slot in units.slots_of(weights)]
        casts = (n for n in readers(weights) if record_of(n).has(Trait.CASTS))
        takers += [units.maker.get(n.outputs[0]) for n in casts if n.inputs[0] is weights]
        is_large = self._size(weights) >= _WORTH_A_CAST
        kept = [unit for unit in takers if unit not in self.chosen]
        bear = (unit and is_large and _is_layer(unit) and unit not in self._exact for unit in kept)
        return bool(takers) and all(bear)


def _is_layer(unit: Unit) -> bool:
    return is_any_layer(unit) or unit.node.op_type == "Attention"
