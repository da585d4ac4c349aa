"""What can be known of a value: its type, its symbolic shape and the contents of a shape vector."""

from . import dims
from .fact import Fact
from .polynomial import Dim, Symbolic

__all__ = ["Dim", "Fact", "Symbolic", "dims"]
