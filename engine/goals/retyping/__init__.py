"""Gives chosen parts of a model another element type, with Casts at their borders.

    units = Units(model, old, new)
    retype(units, fewest_casts(units, kept, weight))

It knows what the schemas allow, and nothing of values: whether they fit is the caller's to judge.
"""

from .borders import fewest_casts
from .editing import retype
from .units import Unit, Units

__all__ = ["Unit", "Units", "fewest_casts", "retype"]
