"""Finds the segments of a model whose rounding changes the outputs most.

Each segment is rounded alone, in a run of its own. The errors of separate segments are roughly
independent, so their squares add up. A segment is contiguous, so keeping it in float takes few
Casts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..goals.retyping import Unit

_FIRST_SEGMENTS = 4
_NEGLIGIBLE = 0.005  # of the total cost: splitting what costs less to keep is not worth a run
_MARGIN = 0.7  # of the tolerance, as the estimate is rough and other inputs differ


@dataclass(frozen=True, eq=False)
class _Segment:
    units: Sequence[Unit]
    cost: float
    square: float  # of its error


class ErrorAttribution:
    """`costs` says what is lost by keeping each unit, in the model's order.

    `error` gives the outputs' deviation with some units rounded; it is asked about `runs` times.
    """

    def __init__(
        self, costs: Mapping[Unit, float], error: Callable[[Sequence[Unit]], float], runs: int
    ) -> None:
        self._costs, self._error, self._runs = costs, error, runs
        self._total, self._spent = sum(costs.values()), 0.0
        self._segments = self._split(list(costs), _FIRST_SEGMENTS)

    def next(self, deviation: float, tolerance: float) -> list[Unit]:
        """More units to keep in float, given the deviation that is left.

        It is empty once all are kept.
        """
        while True:
            worst = self._worst(deviation, tolerance)
            whole = [s for s in worst if s.units[1:] and s.cost > _NEGLIGIBLE * self._total]
            if not whole or self._runs <= 0:
                break
            largest = max(whole, key=lambda segment: segment.cost)
            place = self._segments.index(largest)
            self._segments[place : place + 1] = self._split(largest.units, 2)
        self._segments = [segment for segment in self._segments if segment not in worst]
        self._spent += _cost(worst)
        return [unit for segment in worst for unit in segment.units]

    def _worst(self, deviation: float, tolerance: float) -> list[_Segment]:
        """The cheapest segments to keep, so that the others' errors add up to little enough."""
        ranked = sorted(self._segments, key=lambda segment: -segment.square / segment.cost)
        allowed = (_MARGIN * tolerance) ** 2
        predicted = sum(segment.square for segment in ranked)
        if predicted < deviation**2 < math.inf:  # the errors add up to more than if independent
            allowed *= predicted / deviation**2
        count, rest = len(ranked), 0.0
        while count > 1 and (rest := rest + ranked[count - 1].square) <= allowed:
            count -= 1
        # Where the estimate keeps failing, the steps grow, so that few attempts are needed.
        while count < len(ranked) // 2 and _cost(ranked[:count]) < self._spent / 2:
            count += 1
        return ranked[:count]

    def _split(self, units: Sequence[Unit], parts: int) -> list[_Segment]:
        size = max(1, math.ceil(len(units) / parts))
        pieces = [units[start : start + size] for start in range(0, len(units), size)]
        self._runs -= len(pieces)
        return [
            _Segment(piece, sum(self._costs[unit] for unit in piece), self._error(piece) ** 2)
            for piece in pieces
        ]


def _cost(segments: Sequence[_Segment]) -> float:
    return sum(segment.cost for segment in segments)
