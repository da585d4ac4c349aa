"""Chooses the units to retype so that few Casts are needed: a minimum cut."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable
from itertools import pairwise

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
        """The smallest side of a minimum cut: what a maximum flow leaves within reach.

        This is Dinic's algorithm, but a round takes the paths of all lengths, so few are needed.
        """
        while True:
            levels: dict[Hashable, int] = {_OLD: 0}
            queue: list[Hashable] = [_OLD]
            for start in queue:
                for end, room in self._room[start].items():
                    if room and end not in levels and end is not _NEW:
                        levels[end] = levels[start] + 1
                        queue.append(end)
            if not any(self._room[start].get(_NEW) for start in queue):
                return levels
            self._block(levels)

    def _block(self, levels: dict[Hashable, int]) -> None:
        """Add flow until every path that goes down level by level has a full edge."""
        onward = {
            start: [e for e in reversed(self._room[start]) if e is _NEW or levels.get(e) == n + 1]
            for start, n in levels.items()
        }
        path: list[Hashable] = [_OLD]
        while path:
            ends = onward[path[-1]]
            if not ends:
                path.pop()
            elif not self._room[path[-1]][ends[-1]] or onward.get(ends[-1]) == []:
                ends.pop()
            elif ends[-1] is _NEW:
                del path[self._fill([*path, _NEW]) + 1 :]
            else:
                path.append(ends[-1])

    def _fill(self, path: list[Hashable]) -> int:
        """Send all that fits along a path. Returns the place of the first edge that is now full."""
        rooms = [self._room[start][end] for start, end in pairwise(path)]
        flow = min(rooms)
        for start, end in pairwise(path):
            self._room[start][end] -= flow
            self._room[end][start] += flow
        return rooms.index(flow)
