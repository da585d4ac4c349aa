"""What the readers of lines, tables and prose hand back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from onnx_rules.dsl.diagnostics import printable

from ...errors import UsageError
from ...phrases import listed
from .documents import Section


class Entry(NamedTuple):
    line: int
    name: str  # as written, with its domain if it has one
    supported: bool = True
    opsets: tuple[range, ...] = ()  # none: all
    is_linked: bool = False


@dataclass
class Part:
    """One table, or the names under one heading."""

    path: Path
    place: Section = field(default_factory=Section)
    entries: list[Entry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    column: str = ""  # the title of the one that tells yes from no
    is_table: bool = False
    #: Few of its cells are operators, so those may be there by chance, as `Size` and `Range`.
    is_incidental: bool = False

    def warn(self, line: int, message: str) -> None:
        self.warnings.append(printable(f"{self.path}:{line}: {message}"))

    def error(self, line: int, message: str) -> UsageError:
        return UsageError(f"{self.path}:{line}: {message}")


def some(names: list[str]) -> str:
    """The first few distinct names, for a message."""
    return listed(dict.fromkeys(names))
