"""The minimum cut of a flow network.

This is Dinic's algorithm, but a phase takes the paths of all lengths, so that few are needed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

SOURCE, SINK = object(), object()


class FlowNetwork:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def add(self, tail: Hashable, head: Hashable, capacity: float) -> None:
        """A cut pays this if `tail` is on the source's side and `head` is not."""
        self._room[tail][head] = self._room[tail].get(head, 0) + capacity
        self._room[head].setdefault(tail, 0)

    def source_side(self, most_phases: float = math.inf) -> set[Hashable]:
        """The smallest source side of a minimum cut, or nothing if that takes more phases.

        Each phase takes about linear time.
        """
        while (most_phases := most_phases - 1) >= 0:
            levels = self._levels()
            if not any(self._room[start].get(SINK) for start in levels):
                return set(levels)
            self._block(levels)
        return set()

    def _levels(self) -> dict[Hashable, int]:
        """The distances from the source, along edges that have room. The sink has none."""
        levels: dict[Hashable, int] = {SOURCE: 0}
        queue: list[Hashable] = [SOURCE]
        for start in queue:
            for end, room in self._room[start].items():
                if room and end not in levels and end is not SINK:
                    levels[end] = levels[start] + 1
                    queue.append(end)
        return levels

    def _block(self, levels: dict[Hashable, int]) -> None:
        """Add flow until every path that goes down level by level has a full edge."""
        onward = {
            start: [e for e in reversed(self._room[start]) if e is SINK or levels.get(e) == n + 1]
            for start, n in levels.items()
        }
        path: list[Hashable] = [SOURCE]
        while path:
            ends = onward[path[-1]]
            if not ends:
                path.pop()
            elif not self._room[path[-1]][ends[-1]] or onward.get(ends[-1]) == []:
                ends.pop()
            elif ends[-1] is SINK:
                del path[self._fill([*path, SINK]) + 1 :]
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
