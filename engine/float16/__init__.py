"""`--float16`: converts what tolerates it, and measures the result in true float16."""

from .conversion import Conversion
from .limits import FLOAT, HALF

__all__ = ["FLOAT", "HALF", "Conversion"]
