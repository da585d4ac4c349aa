"""Finds the constants that may still hold an old size once all shapes follow the freed ones.

Such a model would run, and give wrong values. Only the user can tell a size from a coincidence.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import GoalError
from ...graph.traversal import label, operator_name
from ...phrases import counted
from .choices import KEEP, ConstantUse

_LISTED = 4


class Leftover(NamedTuple):
    use: ConstantUse
    #: Completes "it is ambiguous whether NAME ...".
    question: str
    #: An expression for `--constant` under which it follows the sizes, if one can be guessed.
    formula: str | None = None


class LeftoverError(GoalError):
    """Constants may hold an old size, and the user has not said whether they do."""

    def __init__(self, names: str, found: list[Leftover]) -> None:
        lines = [line for leftover in found[:_LISTED] for line in _described(leftover)]
        if len(found) > _LISTED:
            more = counted(len(found) - _LISTED, "more constant")
            lines.append(f"and {more}; a name may be a glob, as in --constant '*={KEEP}'")
        super().__init__(f"cannot free {names}: " + "\n".join(lines))


def _described(leftover: Leftover) -> Iterator[str]:
    use, question, formula = leftover
    place = f"at node {label(use.node)} ({operator_name(use.node)})"
    yield f"{place}, it is ambiguous whether {use.name} {question}"
    yield f"  to keep it as it is:      {_option(use, KEEP)}"
    if isinstance(use.constant, str):
        yield "  an attribute cannot follow a size: first remove it with --opset or --without"
    else:
        yield f"  to make it follow a size: {_option(use, formula or 'EXPR')}"


def _option(use: ConstantUse, choice: str) -> str:
    return f"--constant {shlex.quote(f'{use.short_name}={choice}')}"
