"""Cuts a file into items, so that each parses, or fails to, on its own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .source import Source, Span

_RESERVED = (
    "when", "where", "for", "assumes", "within", "repeat", "alternative", "example", "never",
    "means",
)  # fmt: skip

# A rule may start with a value or a function of such a name, which no word can follow.
_BEFORE_A_WORD = ("alias", "gives", "pure")
CLAUSE_KEYWORDS = (*_RESERVED, *_BEFORE_A_WORD)
_CONTINUES = re.compile(
    rf"=>|(?:{'|'.join(_RESERVED)})\b|(?:{'|'.join(_BEFORE_A_WORD)})\b(?:\s|#.*$)*(?:\w|\Z)", re.M
)
_ALWAYS_STARTS = re.compile(r"rule\s+\w+\s*:|def\s+\w+\s*\(")
_BRACKETS = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#.*|([][(){}])""")
CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Block:
    """The lines of one item, and the comment directly above them."""

    span: Span
    doc: str


def brackets(span: Span) -> Iterator[tuple[int, str]]:
    """The offset of each bracket outside strings and comments."""
    for found in _BRACKETS.finditer(span.source.text, span.start, span.end):
        if found[1]:
            yield found.start(), found[1]


def blocks(source: Source) -> list[Block]:
    lines = source.text.split("\n")
    margin = min((_indent(line) for line in lines if _is_code(line)), default=0)
    found: list[Block] = []
    comment: list[str] = []
    depth = end = 0
    for line in lines:
        start, end = end, end + len(line) + 1
        text = line.strip()
        if not _is_code(line):
            if text:
                comment.append(text.lstrip("#").strip())
            else:
                comment = []
            continue
        span = Span(source, end - 1 - len(line.lstrip(" \t")), end - 1)
        word = end - 1 - len(line.lstrip())
        continues = depth > 0 or _indent(line) > margin or _CONTINUES.match(source.text, word)
        if found and continues and not _ALWAYS_STARTS.match(text):
            found[-1] = Block(Span(source, found[-1].span.start, span.end), found[-1].doc)
        else:
            found.append(Block(span, "\n".join(comment)))
            depth = 0
        depth += sum(1 if c in CLOSERS else -1 for _, c in brackets(Span(source, start, span.end)))
        comment = []
    return found


def _is_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs())
