"""`--float16`: converts what can bear it, and measures the result in true float16."""

from .conversion import Conversion, Veto, objections
from .limits import FLOAT, HALF, TOLERANCE

__all__ = ["FLOAT", "HALF", "TOLERANCE", "Conversion", "Veto", "objections"]
