"""Rule text, and places in it."""

from __future__ import annotations

import bisect
import codecs
import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnx_rules.errors import UsageError

from . import limits


@dataclass(frozen=True, eq=False)
class Source:
    """The text of one rule file, with `\\n` for line ends."""

    name: str
    text: str = field(repr=False)
    path: Path | None = None

    @classmethod
    def of(cls, text: str, name: str = "<text>", path: Path | None = None) -> Source:
        if len(text) > limits.FILE_BYTES:
            raise UsageError(f"{name}: rule text is limited to {limits.FILE_BYTES:,} bytes")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        return cls(name, text, path)

    @classmethod
    def read(cls, path: Path) -> Source:
        return cls.of(read_text(path), str(path), path)

    @property
    def folder(self) -> Path:
        """What paths in the text are relative to."""
        return self.path.parent if self.path else Path()

    @cached_property
    def _line_starts(self) -> list[int]:
        lengths = (len(line) + 1 for line in self.text.split("\n")[:-1])
        return list(itertools.accumulate(lengths, initial=0))

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both from 1."""
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line(self, number: int) -> str:
        start = self._line_starts[number - 1]
        end = self.text.find("\n", start)
        return self.text[start:] if end < 0 else self.text[start:end]


@dataclass(frozen=True, slots=True)
class Span:
    """The characters from `start` up to `end`."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def brief(self) -> str:
        """The text on one line."""
        return " ".join(self.text.split())

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]


def read_text(path: Path) -> str:
    """Read a file that a person saved: UTF-8, or UTF-16 with a byte order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > limits.FILE_BYTES:
        raise UsageError(f"{path}: the file is over the limit of {limits.FILE_BYTES:,} bytes")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{path}: this is not UTF-8 text; save the file as UTF-8")
    return text
