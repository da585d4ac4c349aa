"""The value-range analysis. `Body.ranges.of(value)` gives an `Interval`."""

from ...operators.ranges import Interval
from .analysis import RangeAnalysis
from .declared import DeclaredRanges, declare_ranges, declared_ranges

__all__ = ["DeclaredRanges", "Interval", "RangeAnalysis", "declare_ranges", "declared_ranges"]
