"""Reads a table: which column names the operators, and which says whether each is supported."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .documents import MOST_COLUMNS, Table, TableRow
from .entries import Entry, Part, some
from .words import DENIAL, DOUBTFUL, LACKING, answer, is_known, is_standard, names_in, operator

_REMARKS = re.compile("note|remark|comment|restrict|limit|constraint", re.I)
STATUS = re.compile(r"(is )?(supported|support|status|implemented)\??", re.I)
# Of several yes/no columns, the first of these titles that only one of them has picks it.
_DECIDING = (r"^(?!.*shape inference).*(support|status)", r"^(is )?(support(ed)?|status)\??$")
_DECIDING_TOO = (r"import|onnx", r"^implemented\??$")
_OF_OPERATORS = re.compile(r"\b(ops?|operat\w*|layers?)\b", re.I)
_LOWER_BOUND = re.compile(r"^(?!.*support).*\b(since|from|added|introduced|min\w*|defined)\b", re.I)
_VERSIONS = re.compile(r"(?i)(opsets?|since|all|to|[v\d\s.,;+*~<>=\[\]()\u2013\u2264\u2265-])+")
_DOMAIN = re.compile(r"[a-z]\w*(\.\w+)+")
_DOMAIN_ROW = re.compile(rf"(?i)(?:operator )?domain: *({_DOMAIN.pattern})")
# As onnxruntime writes them: `ai.onnx(7-12, 13+); com.microsoft(1+)`.
_DOMAIN_OPSETS = re.compile(r"(?<![\w.])([a-z]\w*(?:\.\w+)+) ?\(([\d\s,+-]+)\)")
_OPSETS = re.compile(r"(\d{1,9})\s*(?:-\s*(\d{1,9})|(\+))?")
_MOST_CELLS = 1_000_000


def read_table(path: Path, table: Table) -> Iterator[Part]:
    width = max((len(row.cells) for row in table.rows), default=0)
    if width > MOST_COLUMNS or width * len(table.rows) > _MOST_CELLS:
        limit = f"a table is limited to {MOST_COLUMNS} columns and {_MOST_CELLS:,} cells"
        raise Part(path).error(table.rows[0].line, limit)
    rows = [r._replace(cells=[*r.cells, *[""] * (width - len(r.cells))]) for r in table.rows]
    for columns in _side_by_side(rows, width):
        part = Part(path, table.place, is_table=True)
        strip = [TableRow(row.line, row.cells[columns], _linked(row, columns)) for row in rows]
        if (names := _name_column(strip)) is not None:
            _Reader(part, strip, names).read()
            yield part


def _linked(row: TableRow, columns: slice) -> frozenset[int]:
    return frozenset(index - columns.start for index in row.linked)


def _side_by_side(rows: list[TableRow], width: int) -> list[slice]:
    """A long table may be set in several strips, and a grid holds nothing but names."""
    titles = rows[0].cells if rows else []
    filled = [cell for row in rows for cell in row.cells if cell]
    is_grid = all(is_standard(operator(cell)) for cell in filled)
    for step in range(1, width // 2 + 1):
        if is_grid or (all(titles) and titles == titles[:step] * (width // step)):
            return [slice(start, start + step) for start in range(0, width, step)]
    return [slice(0, width)] if width else []


def _name_column(rows: list[TableRow]) -> int | None:
    columns = [
        [names_in(cell)[0] for cell in cells]
        for cells in zip(*(r.cells for r in rows), strict=True)
    ]
    counts = [sum(map(is_known, names)) for names in columns]
    for index, (title, *names) in enumerate(columns):
        if (any(names) and not any(map(operator, names))) or re.fullmatch(
            "domain", title, re.I
        ):  # a title such as `Size`, above numbers
            counts[index] = 0
        elif re.search("onnx", title, re.I):  # beside another framework's names, which are alike
            counts[index] *= 2
    return counts.index(max(counts)) if any(counts) else None


class _Reader:
    def __init__(self, part: Part, rows: list[TableRow], names: int) -> None:
        self._part, self._names = part, names
        first = next(i for i, row in enumerate(rows) if is_known(self._name(row)))
        above = [row for row in rows[:first] if sum(map(bool, row.cells)) > 1]
        above.sort(key=lambda row: not _OF_OPERATORS.search(row.cells[names]))
        header = above[0] if above else rows[0] if first and len(rows[0].cells) == 1 else None
        blank = [""] * len(rows[0].cells)
        self._titles = [" ".join(cell.split()) for cell in header.cells] if header else blank
        self._body: list[TableRow] = []
        self._domain_above: dict[int, str] = {}  # by the id of a row
        domain = ""
        for position, row in enumerate(rows):
            if section := _DOMAIN_ROW.fullmatch(row.cells[names]):
                domain = section[1]
            elif row is not header and operator(self._name(row)):
                self._body.append(row)
                self._domain_above[id(row)] = domain
            elif position > first and row.cells[names]:
                part.warn(row.line, f"{row.cells[names]!r} is not an operator's name")
        known = sum(is_known(self._name(row)) for row in self._body)
        is_titled = _OF_OPERATORS.search(self._titles[names])
        part.is_incidental = not is_titled and known * 2 <= len(rows)
        self._others = [index for index in range(len(blank)) if index != names]
        self._domains = self._domain_column()
        self._data = [i for i in self._others if not _REMARKS.search(self._titles[i])]

    def read(self) -> None:
        part = self._part
        if (column := self._answer_column()) is not None:
            lacking = [row for row in self._body if not self._says_yes(row, column)]
            part.column = self._titles[column]
        else:
            lacking = self._body if part.place.denies else self._marked_otherwise()
        gone = set(map(id, lacking))
        self._warn_of_doubts([row for row in self._body if id(row) not in gone], column)
        for row in self._body:
            for name in names_in(row.cells[self._names]):
                for full, opsets in self._in_domains(name, row):
                    is_linked = self._names in row.linked
                    part.entries.append(
                        Entry(row.line, full, id(row) not in gone, opsets, is_linked)
                    )

    def _name(self, row: TableRow) -> str:
        return names_in(row.cells[self._names])[0]

    def _filled(self, column: int) -> list[str]:
        return [row.cells[column] for row in self._body if row.cells[column]]

    def _domain_column(self) -> int | None:
        return next((i for i in self._others if self._titles[i].lower() == "domain"), None)

    def _in_domains(self, name: str, row: TableRow) -> list[tuple[str, tuple[range, ...]]]:
        cells = [row.cells[i] for i in self._data if _DOMAIN_OPSETS.match(row.cells[i])]
        if cells and name.isidentifier():
            found = _DOMAIN_OPSETS.findall(cells[0])
            return [(f"{domain}:{name}", _ranges(opsets)) for domain, opsets in found]
        domain = self._domain_above[id(row)] if self._domains is None else row.cells[self._domains]
        return [
            (f"{domain}:{name}" if _DOMAIN.fullmatch(domain) and name.isidentifier() else name, ())
        ]

    def _holds_versions(self, column: int) -> bool:
        """Beside them may stand words for none."""
        cells = [cell for cell in self._filled(column) if answer(cell, loosely=True) is not False]
        versions = (_VERSIONS.fullmatch(cell) or _DOMAIN_OPSETS.match(cell) for cell in cells)
        is_titled = re.search("opset|version", self._titles[column], re.I)
        least = len(cells) * (0.6 if is_titled else 1)
        return bool(set(cells) - {"1"}) and sum(map(bool, versions)) >= least

    def _holds_answers(self, column: int) -> bool:
        filled = self._filled(column)
        is_status = STATUS.fullmatch(self._titles[column])
        is_mostly = sum(answer(cell) is not None for cell in filled) * 2 > len(filled)
        return bool(is_status or is_mostly) and not self._holds_versions(column)

    def _answer_column(self) -> int | None:
        columns = list(filter(self._holds_answers, self._data))
        if len(columns) < 2:
            return min(columns, default=None)
        for title in (*_DECIDING, *_DECIDING_TOO):
            titled = [i for i in columns if re.search(title, self._titles[i], re.I)]
            if len(titled) == 1:
                if title in _DECIDING_TOO:
                    others = some([repr(self._titles[i]) for i in columns if i not in titled])
                    choice = f"the column {self._titles[titled[0]]!r} counts, and not {others}"
                    self._part.warn(self._body[0].line, choice)
                return titled[0]
        if len({tuple(self._says_yes(row, i) for row in self._body) for i in columns}) == 1:
            return columns[0]
        named = some([repr(self._titles[i]) for i in columns])
        message = f'several columns say yes or no ({named}); name one "Supported"'
        raise self._part.error(self._body[0].line, message)

    def _says_yes(self, row: TableRow, column: int) -> bool:
        cell = row.cells[column]
        said = answer(cell, loosely=True) if cell else False
        if said is None:
            raise self._part.error(row.line, f"{cell!r} is neither yes nor no")
        return said != bool(DENIAL.search(self._titles[column]))

    def _marked_otherwise(self) -> list[TableRow]:
        """The rows that have no version, or whose remark is "Not supported"."""
        lacking: list[TableRow] = []
        versions = [i for i in self._data if self._holds_versions(i) and self._lists_support(i)]
        titled = [i for i in versions if "support" in self._titles[i].lower()]
        if deciding := titled or versions:
            lacking = [r for r in self._body if all(_is_void(r.cells[i]) for i in deciding)]
            self._note(lacking, deciding[0], "has no version for {}: read as not supported")
        gone = set(map(id, lacking))
        for column in self._others:
            rows = [r for r in self._body if id(r) not in gone and self._denies(r, column)]
            self._note(rows, column, 'says "not supported" of {}: read so')
            lacking += rows
            gone |= set(map(id, rows))
        return lacking

    def _lists_support(self, column: int) -> bool:
        """An empty cell under "Since" may mean "always", and a number need be no version."""
        title = self._titles[column]
        is_titled = re.search("opset|version|support|backend", title, re.I)
        has_ranges = any(re.search(r"\d\+", cell) for cell in self._filled(column))
        return bool(is_titled or has_ranges) and not _LOWER_BOUND.search(title)

    def _denies(self, row: TableRow, column: int) -> bool:
        """Of several columns of data, each may speak of one device or type alone."""
        rest = [row.cells[i] for i in self._data if i != self._domains and column in self._data]
        cells = [row.cells[column], *filter(None, rest)]
        return all(LACKING.fullmatch(cell) for cell in cells)

    def _warn_of_doubts(self, supported: list[TableRow], decider: int | None) -> None:
        for column in (i for i in self._others if i not in (decider, self._domains)):
            is_data = column in self._data and bool(self._filled(column))
            counts_voids = is_data and (decider is None or self._holds_answers(column))
            rows = [
                row
                for row in supported
                if DOUBTFUL.match(row.cells[column])
                or (counts_voids and _is_void(row.cells[column]))
            ]
            if rows:
                cell = (
                    repr(rows[0].cells[column][:40]) if rows[0].cells[column] else "an empty cell"
                )
                names = some([self._name(row) for row in rows])
                doubt = f'may mean "not supported" by {cell}, but {names} count as supported'
                mend = 'a yes/no column named "Supported" decides'
                self._part.warn(rows[0].line, f"{self._called(column)} {doubt}; {mend}")

    def _note(self, rows: list[TableRow], column: int, message: str) -> None:
        if rows:
            names = some([self._name(row) for row in rows])
            self._part.warn(rows[0].line, f"{self._called(column)} {message.format(names)}")
            self._part.column = self._part.column or self._titles[column]

    def _called(self, column: int) -> str:
        title = self._titles[column]
        return f"the column {title!r}" if title else f"column {column + 1}"


def _is_void(cell: str) -> bool:
    return not cell or answer(cell, loosely=True) is False


def _ranges(text: str) -> tuple[range, ...]:
    return tuple(
        range(int(first), sys.maxsize if is_open else int(last or first) + 1)
        for first, last, is_open in _OPSETS.findall(text)
    )
