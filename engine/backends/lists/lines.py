"""Reads a file without markup: names by line or comma, or a table as CSV."""

import csv
import re
from pathlib import Path

from .documents import Section, Table, TableRow
from .entries import Entry, Part, some
from .tables import STATUS, read_table
from .words import DENIAL, LACKING, LACKING_TITLE, answer, is_known, names_in, undecorated

_BULLET = re.compile(r"^\s*(?:[-*+\u2022]|\d+[.)])\s+")
_STRUCK = re.compile(r"~~.*?~~|<(s|del|strike)>.*?</\1>")
_VERSION_TITLE = re.compile(r"(?i).*\b(opsets?|versions?)\b")


def read_lines(path: Path, text: str) -> list[Part]:
    sections = [Table(Section())]
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#"):
            sections.append(Table(_place(line.strip())))
        line = _STRUCK.sub("", _BULLET.sub("", line.partition("#")[0]))
        delimiter = max(",;\t", key=line.count)
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
        if any(cells := list(map(undecorated, cells))):
            sections[-1].rows.append(TableRow(number, cells))
    rows = [row for section in sections for row in section.rows]
    if _is_table(rows):
        return list(read_table(path, Table(Section(), rows)))
    return [_names(path, section) for section in sections if section.rows]


def _place(comment: str) -> Section:
    """A comment is a heading if it says "Unsupported" and no more, or starts with `##`."""
    title = comment.strip("# ")
    if LACKING_TITLE.fullmatch(title):
        return Section((title,), title)
    return Section((title,)) if comment.startswith("##") else Section()


def _is_table(rows: list[TableRow]) -> bool:
    known = [sum(map(is_known, row.cells)) for row in rows]
    if max(known, default=0) == 1:
        titles = (cell for row in rows[: known.index(1)] if row.cells[1:] for cell in row.cells)
        if any(_VERSION_TITLE.match(title) or STATUS.fullmatch(title) for title in titles):
            return True
    later = (cell for row in rows for cell in row.cells[1:])
    return any(answer(cell) is not None or LACKING.fullmatch(cell) for cell in later)


def _names(path: Path, section: Table) -> Part:
    part, denied = Part(path, section.place), section.place.denies
    for number, cells, _ in section.rows:
        words = [word for cell in cells for name in names_in(cell) for word in name.split()]
        if DENIAL.search(" ".join(cells)):
            raise part.error(number, "a plain list holds only what is supported; remove the rest")
        prose = [word for word in words if not (is_known(word) or word[0].isupper())]
        if prose and any(map(is_known, words)) and any(" " in cell for cell in cells):
            raise part.error(number, f"{prose[0]!r} is no operator; start a remark with #")
        part.entries += [Entry(number, word, not denied) for word in words]
    if denied and part.entries:
        names = some([entry.name for entry in part.entries])
        where = f"under {section.place.lead!r}"
        part.warn(section.rows[0].line, f"{names}, {where}, are read as not supported")
    return part
