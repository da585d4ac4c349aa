"""Symbolic inference of types, shapes and the contents of shape tensors."""

from . import dims
from .fact import Fact
from .facts import Facts
from .polynomial import Dim, Symbolic

__all__ = ["Dim", "Fact", "Facts", "Symbolic", "dims"]
