"""Chooses the units to retype so that few Casts are needed: a minimum cut."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable

import onnx_ir as ir

from ...graph.min_cut import SINK, SOURCE, FlowNetwork
from .units import Unit, Units

#: The price of a Cast inside the model, against which `fewest_casts` sets the units' weights.
CAST = 9
# One at an input or an output is cheap, as there is no doing without those.
_CAST_AT_INTERFACE = 1


def fewest_casts(units: Units, kept: Container[Unit], weight: Callable[[Unit], float]) -> set[Unit]:
    """All units but the `kept` ones, and but those that would cost more in Casts than they weigh.

    A unit that weighs infinitely much is retyped in any case. One that weighs 0 goes with its
    neighbours.
    """
    network = FlowNetwork()  # the source stands for the old type, and the sink for the new

    def side(unit: Unit | None) -> Hashable:
        return SOURCE if unit is None or unit in kept else unit

    for unit in units:
        if unit not in kept:
            network.add(unit, SINK, weight(unit))
    for value in units.values:
        if units.stored(value) is None:  # a constant is converted, and needs no Cast
            takers = (units.taker.get(slot) for slot in units.slots_of(value))
            sides = dict.fromkeys(map(side, (units.maker.get(value), *takers)))
            if len(sides) > 1:
                # One Cast serves all readers, so the cut pays once however the sides are split.
                network.add((value, "in"), (value, "out"), _price(value, units.model.graph))
                for one in sides:
                    network.add(one, (value, "in"), math.inf)
                    network.add((value, "out"), one, math.inf)
    staying = network.source_side()
    return {unit for unit in units if unit not in kept and unit not in staying}


def _price(value: ir.Value, main: ir.Graph) -> int:
    at_interface = value.graph is main and (value.is_graph_input() or value.is_graph_output())
    return _CAST_AT_INTERFACE if at_interface else CAST
