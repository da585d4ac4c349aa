"""Simplifications that no rule can say."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import branches, constants, dead_code, duplicates, folding, rebuilding, sizes, views

if TYPE_CHECKING:
    from ..worklist import Rewriter


@dataclass(frozen=True)
class Pass:
    """One sweep over a sorted body. It takes turns with the rules until nothing changes."""

    name: str
    doc: str
    run: Callable[[Rewriter], None]


SIMPLIFY: tuple[Pass, ...] = tuple(
    Pass(module.NAME, str(module.__doc__).partition("\n")[0], module.run)
    for module in (dead_code, branches, sizes, constants, duplicates, folding, views, rebuilding)
)
