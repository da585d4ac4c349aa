"""How large an integer may be, in terms of the numbers that come from outside the model."""

from __future__ import annotations

import math
from dataclasses import dataclass

HIGHEST = 2**31 - 1
#: The source that stands for all sizes, positions in a tensor, and products of those.
SIZES = ""
# No source is assumed to be smaller than this, which is above any vocabulary.
_LEAST_ROOM = 2**20


@dataclass(frozen=True)
class Bound:
    """No element's magnitude exceeds `slope * n + offset`, while no source's exceeds n."""

    offset: float = 0
    slope: float = 0
    sources: frozenset[str] = frozenset()  # names of tensors, or SIZES

    @classmethod
    def of_source(cls, name: str | None) -> Bound:
        return cls(0, 1, frozenset([str(name)]))

    @property
    def room(self) -> float:
        """How large the sources may be for int32 to hold it."""
        if self.offset > HIGHEST:
            return 0
        return (HIGHEST - self.offset) / self.slope if self.slope else math.inf

    @property
    def fits(self) -> bool:
        return self.room >= _LEAST_ROOM

    @property
    def is_of_sizes(self) -> bool:
        return self.sources <= {SIZES}

    def __or__(self, other: Bound) -> Bound:
        offset, slope = max(self.offset, other.offset), max(self.slope, other.slope)
        return Bound(offset, slope, self.sources | other.sources)

    def __add__(self, other: Bound) -> Bound:
        offset, slope = self.offset + other.offset, self.slope + other.slope
        return Bound(offset, slope, self.sources | other.sources)

    def __mul__(self, other: Bound) -> Bound:
        sources = self.sources | other.sources
        is_square = bool(self.slope and other.slope)
        if math.inf in (self.offset, other.offset) or (is_square and not sources <= {SIZES}):
            return UNBOUNDED
        slope = self.slope * other.slope + self.slope * other.offset + self.offset * other.slope
        return Bound(self.offset * other.offset, slope, sources)


UNBOUNDED = Bound(math.inf)
A_SIZE = Bound.of_source(SIZES)
