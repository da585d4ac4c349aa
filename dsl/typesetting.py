"""Fits a tree of text into lines. Knows brackets, chains and comments, but not the grammar."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

WIDTH = 100
INDENT = 4


@dataclass(frozen=True)
class Word:
    """A token, with the comments on the lines above it and the one that ends its line."""

    text: str
    above: tuple[str, ...] = ()
    after: str = ""

    @property
    def first(self) -> Word:
        return self

    last = first

    @property
    def width(self) -> float:
        return len(self.text)

    head = width


@dataclass(frozen=True)
class Row:
    """Parts side by side. A line ends between two of them only for a comment."""

    parts: Sequence[Box]
    gap: str = ""

    @cached_property
    def first(self) -> Word:
        return self.parts[0].first

    @cached_property
    def last(self) -> Word:
        return self.parts[-1].last

    @cached_property
    def width(self) -> float:
        """On one line: infinite if a comment stands inside."""
        if any(a.last.after or b.first.above for a, b in itertools.pairwise(self.parts)):
            return math.inf
        return sum(part.width + len(self.gap) for part in self.parts) - len(self.gap)

    @cached_property
    def head(self) -> float:
        """The width up to the first bracket at which a line may end."""
        total = 0.0
        for part in self.parts:
            if part.head < part.width:
                return total + part.head
            total += part.width + len(self.gap)
        return total - len(self.gap)


@dataclass(frozen=True)
class Chain(Row):
    """Parts that, if one line is too short, fill several or else take one each."""

    gap: str = " "
    fill: bool = False
    hanging: bool = True  # lines after the first are indented
    tail: str = ""  # follows the last part where each takes a line

    @cached_property
    def head(self) -> float:
        return self.width


@dataclass(frozen=True)
class Brackets(Row):
    """An opening bracket, contents that may move to lines of their own, and a closing one."""

    @cached_property
    def head(self) -> float:
        return self.parts[0].width


Box = Word | Row


def typeset(boxes: Sequence[Box]) -> list[str]:
    """The lines of the first box, and indented under it those of each other one."""
    page = _Page()
    for index, box in enumerate(boxes):
        page.start_line(INDENT if index else 0)
        page.put(box, 0)
    return page.lines


class _Page:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = 0
        self._closed = False  # a comment has ended the last line

    def start_line(self, indent: int) -> None:
        self.lines.append(" " * indent)
        self._indent, self._closed = indent, False

    def put(self, box: Box, reserve: float) -> None:
        """Add a box, leaving room for the `reserve` columns that must follow on its last line."""
        if isinstance(box, Word):
            self._word(box)
        elif isinstance(box, Brackets) and not self._fits(box.width + reserve):
            self._brackets(box)
        elif isinstance(box, Chain) and not self._fits(box.width + reserve):
            self._chain(box, reserve)
        else:
            self._row(box, reserve)

    def _fits(self, width: float) -> bool:
        return not self._closed and len(self.lines[-1]) + width <= WIDTH

    def _word(self, word: Word) -> None:
        self._comments(word.above)
        self.lines[-1] += f"{word.text}  {word.after}" if word.after else word.text
        self._closed = bool(word.after)

    def _comments(self, comments: Sequence[str]) -> None:
        for comment in comments:
            self.lines[-1] += comment
            self.start_line(self._indent)

    def _row(self, row: Row, reserve: float) -> None:
        indent = self._indent + INDENT
        for index, (part, room) in enumerate(zip(row.parts, _reserves(row, reserve), strict=True)):
            if index and (self._closed or part.first.above):
                self.start_line(indent)
            elif index:
                self.lines[-1] += row.gap
            self.put(part, room)

    def _brackets(self, brackets: Brackets) -> None:
        opening, *contents, closing = brackets.parts
        indent = self._indent
        self.put(opening, 0)
        for box in contents:
            self.start_line(indent + INDENT)
            self.put(box, 0)
        self.start_line(indent + INDENT)
        self._comments(closing.first.above)
        self.lines.pop()
        self.start_line(indent)
        self._word(Word(closing.first.text, (), closing.first.after))

    def _chain(self, chain: Chain, reserve: float) -> None:
        indent = self._indent + (INDENT if chain.hanging else 0)
        for index, part in enumerate(chain.parts):
            room = reserve + len(chain.tail) if index == len(chain.parts) - 1 else 0
            if index and chain.fill and self._continues(part, room, indent):
                self.lines[-1] += chain.gap
            elif index:
                self.start_line(indent)
            self.put(part, room)
        if not chain.fill and not self._closed:
            self.lines[-1] += chain.tail

    def _continues(self, part: Box, reserve: float, indent: int) -> bool:
        """Whether a part follows on this line: whole, or up to a bracket if no line can hold it."""
        if part.first.above or self._indent > indent:
            return False
        whole = part.width + reserve
        return self._fits(1 + (whole if indent + whole <= WIDTH else part.head))


def _reserves(row: Row, reserve: float) -> list[float]:
    """For each part, the columns from its end to the next place where a line may end."""
    reserves = [reserve]
    for before, part in reversed(list(itertools.pairwise(row.parts))):
        if before.last.after or part.first.above:
            reserves.append(0)
        elif isinstance(part, Word):
            reserves.append(len(row.gap) + part.width + reserves[-1])
        else:
            reserves.append(len(row.gap) + len(part.first.text))
    return reserves[::-1]
