"""The minimum cut of a flow network, by Dinic's algorithm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

SOURCE, SINK = object(), object()
# Each phase takes about linear time, and saturates all paths of one length. A network that needs
# more is given up, so that the whole search stays linear.
_MOST_PHASES = 32


class FlowNetwork:
    def __init__(self) -> None:
        self._room: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)

    def add(self, tail: Hashable, head: Hashable, capacity: int) -> None:
        """A cut pays this if `tail` is on the source's side and `head` is not."""
        self._room[tail][head] = self._room[tail].get(head, 0) + capacity
        self._room[head].setdefault(tail, 0)

    def source_side(self) -> set[Hashable]:
        """The smallest source side of a minimum cut, or nothing if the search is given up."""
        for _ in range(_MOST_PHASES):
            levels = self._levels()
            if SINK not in levels:
                return set(levels)
            self._saturate(levels)
        return set()

    def _levels(self) -> dict[Hashable, int]:
        """The distances from the source, along edges that have room."""
        levels: dict[Hashable, int] = {SOURCE: 0}
        queue: list[Hashable] = [SOURCE]
        for tail in queue:
            for head, room in self._room[tail].items():
                if room and head not in levels:
                    levels[head] = levels[tail] + 1
                    queue.append(head)
        return levels

    def _saturate(self, levels: dict[Hashable, int]) -> None:
        """Send flow until every shortest path has a full edge."""
        room = self._room
        untried = {
            tail: [head for head in room[tail] if levels.get(head) == level + 1]
            for tail, level in levels.items()
        }
        path: list[Hashable] = [SOURCE]
        while path:
            tail = path[-1]
            if tail is SINK:
                edges = list(pairwise(path))
                flow = min(room[a][b] for a, b in edges)
                for a, b in edges:
                    room[a][b] -= flow
                    room[b][a] += flow
                del path[1:]
            elif not untried[tail]:
                path.pop()
                if path:
                    untried[path[-1]].pop()
            elif room[tail][untried[tail][-1]]:
                path.append(untried[tail][-1])
            else:
                untried[tail].pop()
