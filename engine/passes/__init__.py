"""Simplifications that no rule can say."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from . import (
    branches,
    constants,
    dead_code,
    duplicates,
    folding,
    known_sizes,
    rebuilding,
    rows,
    views,
)

if TYPE_CHECKING:
    from ..rewriting.worklist import Rewriter


@dataclass(frozen=True)
class Pass:
    """One sweep over a sorted body. It takes turns with the rules until nothing changes."""

    name: str
    doc: str
    run: Callable[[Rewriter], None]
    # It waits until the rules and the other passes have nothing left to do.
    last: bool = False


def _pass(module: ModuleType, last: bool = False) -> Pass:
    return Pass(module.NAME, str(module.__doc__).partition("\n")[0], module.run, last)


# Duplicates go before folding, which then stores what equal chains compute once.
SIMPLIFY: tuple[Pass, ...] = (
    *map(
        _pass, (dead_code, branches, known_sizes, constants, duplicates, folding, views, rebuilding)
    ),
    _pass(rows, last=True),
)
