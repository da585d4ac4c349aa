"""Tests rules against the runtime, on models that are made from their own patterns."""

from .checker import check, families
from .verdict import Verdict

__all__ = ["Verdict", "check", "families"]
