"""`--float16`: converts what can bear it, and measures the result in true float16."""

from .conversion import Conversion, Veto
from .limits import TOLERANCE

__all__ = ["TOLERANCE", "Conversion", "Veto"]
