"""Chooses the units to retype so that few Casts are needed: a minimum cut."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable

import onnx_ir as ir

from .units import Unit, Units

#: The price of a Cast inside the model, against which `fewest_casts` sets the units' weights.
CAST = 9
# One at an input or an output is cheap, as there is no doing without those.
_CAST_AT_INTERFACE = 1
_OLD, _NEW = "old", "new"


def fewest_casts(units: Units, kept: Container[Unit], weight: Callable[[Unit], float]) -> set[Unit]:
    """All units but the `kept` ones, and but those that would cost more in Casts than they weigh.

    A unit that weighs infinitely much is retyped in any case. One that weighs 0 goes with its
    neighbours.
    """
    network = _Network()

    def side(unit: Unit | None) -> Hashable:
        return _OLD if unit is None or unit in kept else unit

    for unit in units:
        if unit not in kept:
            network.connect(unit, _NEW, weight(unit))
    for value in units.values:
        if units.stored(value) is None:  # a constant is converted, and needs no Cast
            takers = (units.taker.get(slot) for slot in units.slots_of(value))
            sides = dict.fromkeys(map(side, (units.maker.get(value), *takers)))
            if len(sides) > 1:
                # One Cast serves all readers, so the cut pays once however the sides are split.
                network.connect((value, "in"), (value, "out"), _price(value, units.model.graph))
                for one in sides:
                    network.connect(one, (value, "in"), math.inf)
                    network.connect((value, "out"), one, math.inf)
    staying = network.source_side()
    return {unit for unit in units if unit not in kept and unit not in staying}


def _price(value: ir.Value, main: ir.Graph) -> int:
    at_interface = value.graph is main and (value.is_graph_input() or value.is_graph_output())
    return _CAST_AT_INTERFACE if at_interface else CAST


class _Network:
    def __init__(self) -> None:
        self._room: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, start: Hashable, end: Hashable, room: float) -> None:
        if room:
            self._room[start][end] = room
            self._room[end].setdefault(start, 0)

    def source_side(self) -> Container[Hashable]:
        """The smallest side of a minimum cut: what a maximum flow leaves within reach."""
        while True:
            parents: dict[Hashable, Hashable] = {_OLD: _OLD}
            queue: list[Hashable] = [_OLD]
            for start in queue:
                for end, room in self._room[start].items():
                    if room and end not in parents and end is not _NEW:
                        parents[end] = start
                        queue.append(end)
            last = [start for start in queue if self._room[start].get(_NEW)]
            if not last:
                return parents
            for start in last:  # one search serves many paths, as most are short and apart
                self._push(start, parents)

    def _push(self, last: Hashable, parents: dict[Hashable, Hashable]) -> None:
        """Fill the search tree's path to `last`. A part that is cut off leaves the tree.

        Otherwise each later path through that part would be walked up to the same full edge.
        """
        path: list[tuple[Hashable, Hashable]] = [(last, _NEW)]
        while (end := path[-1][0]) is not _OLD:
            if end not in parents or not self._room[parents[end]][end]:
                for start, _ in path:
                    parents.pop(start, None)
                return
            path.append((parents[end], end))
        flow = min(self._room[start][end] for start, end in path)
        for start, end in path:
            self._room[start][end] -= flow
            self._room[end][start] += flow
