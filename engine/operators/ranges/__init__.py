"""The ranges of values: intervals, and each operator's transfer function.

Importing this enters the transfer functions in the operators' records.
"""

from . import arithmetic, curves, layers, movement, totals
from .interval import Interval

__all__ = ["Interval", "arithmetic", "curves", "layers", "movement", "totals"]
