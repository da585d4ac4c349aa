"""Reads a list of supported operators: names by line or comma, or a table with a yes/no column."""

import csv
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from onnx_rules.dsl.diagnostics import nearest, printable
from onnx_rules.dsl.signatures import operator_names
from onnx_rules.dsl.source import Source

from ..errors import UsageError

_YES = re.compile(
    r"(?i)(y|yes|true|supported|ok|partial(ly)?|limited)\b|1$|[\u2705\u2713\u2714\u2611]"
)
_NO = re.compile(r"(?i)(n|no|false|unsupported|not)\b|[-0\u2013\u2014]$|[\u274c\u2715-\u2718]")
_NAME = re.compile(r"(?:([\w.-]+?)(?:::|:|\.))?([A-Za-z]\w*)")
_DECORATION = re.compile(r"\]\([^)]*\)|<[^>]*>|[`*\[\]\"'\u201c\u201d\u2018\u2019\\\u200b]")
_BULLET = re.compile(r"^\s*(?:[-*+\u2022]|\d+[.)])\s+")
_TABLE_RULE = re.compile(r"[\s|:-]*-[\s|:-]*")
_DENIAL = re.compile(r"\b(un|not |non-?)(yet )?supported", re.I)

_Row = tuple[int, list[str]]  # the line's number and its cells


@dataclass
class OperatorList:
    operators: set[tuple[str | None, str]] = field(default_factory=set)  # domain None: any
    warnings: list[str] = field(default_factory=list)

    def has(self, domain: str, name: str) -> bool:
        return (domain, name) in self.operators or (None, name) in self.operators


def read_operator_list(path: Path) -> OperatorList:
    lines = list(enumerate(Source.read(path).text.split("\n"), 1))
    reader = _Reader(path)
    if any("|" in text and not text.lstrip().startswith("#") for _, text in lines):
        reader.markdown(lines)
    else:
        reader.plain(lines)
    if not any(domain is not None for domain, _ in reader.found.operators):
        mend = "give names by line or comma, or a Markdown table"
        raise UsageError(f"{path}: this lists no supported ONNX operator; {mend}")
    return reader.found


@cache
def _standard() -> dict[str, tuple[str, str]]:
    """By lower-case name, as vendors misspell the case (`Argmax`)."""
    return {
        name.lower(): (domain, name)
        for domain in ("ai.onnx.ml", "")
        for name in operator_names(domain)
    }


def _operator(text: str) -> tuple[str | None, str] | None:
    found = _NAME.fullmatch(text)
    if not found:
        return None
    domain, name = found.groups()
    if domain not in (None, "ai.onnx", "onnx"):
        return domain, name
    return _standard().get(name.lower(), ("" if domain else None, name))


def _is_known(text: str) -> bool:
    operator = _operator(text)
    return operator is not None and operator[0] is not None


def _names_in(cell: str) -> list[str]:
    """`Add, Sub` are two; a remark in brackets is none."""
    return re.split(r"\s*[,/;]\s*", re.sub(r"\s*\(.*?\)", "", cell).strip())


def _answer(cell: str) -> bool | None:
    if _is_known(cell):  # the operator Not
        return None
    return True if _YES.match(cell) else False if _NO.match(cell) else None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.found = OperatorList()

    def markdown(self, lines: list[tuple[int, str]]) -> None:
        """Tables alone count. One under a heading such as "Unsupported" lists what is not."""
        rows: list[_Row] = []
        denied = False
        for number, text in [*lines, (0, "#")]:
            if "|" in text and not text.lstrip().startswith("#"):
                if not _TABLE_RULE.fullmatch(text):
                    cells = text.strip().removeprefix("|").split("|")
                    rows.append((number, [_DECORATION.sub("", cell).strip() for cell in cells]))
            elif text.strip():
                self._table(rows, denied)
                rows = []
                if text.lstrip().startswith("#") or text.rstrip().endswith(":"):
                    denied = bool(_DENIAL.search(text))

    def plain(self, lines: list[tuple[int, str]]) -> None:
        rows: list[_Row] = []
        for number, text in lines:
            text = _BULLET.sub("", text.partition("#")[0])
            delimiter = max(",;\t", key=text.count)
            cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=delimiter), [])
            rows.append((number, [_DECORATION.sub("", cell).strip() for cell in cells]))
        if any(_answer(cell) is not None for _, cells in rows for cell in cells[1:]):
            self._table([row for row in rows if any(row[1])], denied=False)
            return
        for number, cells in rows:
            words = [word for cell in cells for name in _names_in(cell) for word in name.split()]
            if _DENIAL.search(" ".join(cells)):
                raise self._error(
                    number, "a plain list holds only what is supported; remove the rest"
                )
            prose = [word for word in words if not (_is_known(word) or word[0].isupper())]
            if prose and any(map(_is_known, words)) and any(" " in cell for cell in cells):
                raise self._error(number, f"{prose[0]!r} is no operator; start a remark with #")
            for word in words:
                self._add(number, word)

    def _table(self, rows: list[_Row], denied: bool) -> None:
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(number, [*cells, *[""] * (width - len(cells))]) for number, cells in rows]
        known = [[_is_known(_names_in(cells[i])[0]) for _, cells in rows] for i in range(width)]
        if not any(map(any, known)):
            return
        names = known.index(max(known, key=sum))
        first = known[names].index(True)
        above = (cells for _, cells in rows[:first])
        header = next((cells for cells in above if sum(map(bool, cells)) > 1), [""] * width)
        body = []
        for position, (number, cells) in enumerate(rows):
            if cells is not header and _operator(_names_in(cells[names])[0]):
                body.append((number, cells))
            elif position > first and cells[names]:
                self._warn(number, f"{cells[names]!r} is not an operator's name")
        column = self._answer_column(header, body, names)
        for number, cells in body:
            supported = not denied
            if column is not None:
                answer = _answer(cells[column]) if cells[column] else False
                if answer is None:
                    raise self._error(number, f"{cells[column]!r} is neither yes nor no")
                supported = answer != bool(_DENIAL.search(header[column]))
            for name in _names_in(cells[names]) if supported else ():
                self._add(number, name)

    def _answer_column(self, header: list[str], body: list[_Row], names: int) -> int | None:
        columns = []
        for index, title in enumerate(header):
            filled = [cells[index] for _, cells in body if cells[index]]
            answers = sum(_answer(cell) is not None for cell in filled)
            is_remark = re.search("note|remark|comment|restrict|limit|constraint", title, re.I)
            is_status = re.fullmatch(r"(is )?(supported|support|status)\??", title, re.I)
            if index != names and not is_remark and (is_status or answers * 2 > len(filled)):
                columns.append(index)
        titled = [index for index in columns if re.search("support|status", header[index], re.I)]
        if len(columns) > 1 and len(titled) != 1:
            raise self._error(body[0][0], 'several columns say yes or no; name one "Supported"')
        return min(titled or columns, default=None)

    def _add(self, number: int, text: str) -> None:
        operator = _operator(text)
        if operator is None:
            return
        self.found.operators.add(operator)
        hint = nearest(text, operator_names()) if operator[0] is None else ""
        if hint:
            self._warn(number, f"onnx has no {text}; {hint}")

    def _warn(self, number: int, message: str) -> None:
        self.found.warnings.append(printable(f"{self._path}:{number}: {message}"))

    def _error(self, number: int, message: str) -> UsageError:
        return UsageError(f"{self._path}:{number}: {message}")
