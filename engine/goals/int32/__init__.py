"""`--int32`: int64 becomes int32 where the operator takes that and the values are known to fit."""

from .narrowing import NAME, Veto, narrow

__all__ = ["NAME", "Veto", "narrow"]
