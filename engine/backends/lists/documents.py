"""A Markdown or HTML page as its tables and passages of text, each with the headings above it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import NamedTuple

from .words import DENIAL, LACKING_TITLE, undecorated

_TABLE_RULE = re.compile(r"[\s|:+]*[-=][\s|:+=-]*")
_REFERENCE = re.compile(r"(?<=\])\[\w*\]")  # of a link whose address is not in the file
_FOOTNOTE = re.compile(r"\[\^\w+\]")
_HIDDEN = frozenset({"s", "del", "strike", "sup", "script", "style"})
_BLOCKS = frozenset("p li ul ol div pre summary caption dt dd h1 h2 h3 h4 h5 h6".split())
_WIDEST_SPAN = 100
MOST_COLUMNS = 500


class TableRow(NamedTuple):
    line: int
    cells: list[str]
    linked: frozenset[int] = frozenset()  # the cells that hold a link


class Section(NamedTuple):
    headings: tuple[str, ...] = ()  # the outermost first
    lead: str = ""  # the last heading, or a line since then that ends in a colon

    @property
    def denies(self) -> bool:
        """Whether what stands here is what a back end lacks."""
        if DENIAL.search(self.lead):
            return True
        is_under = any(LACKING_TITLE.fullmatch(title) for title in (*self.headings, self.lead))
        return is_under and "supported" not in self.lead.lower()


@dataclass
class Table:
    place: Section
    rows: list[TableRow] = field(default_factory=list)


class Passage(NamedTuple):
    place: Section
    line: int
    text: str
    is_item: bool  # of a bulleted or numbered list


def outline(text: str) -> list[Table | Passage]:
    from markdown_it import MarkdownIt

    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    page, lines = _PageParser(), text.split("\n")
    links: dict[str, object] = {}
    tokens = markdown.parse(text, links)

    def loose(source: str, is_html: bool = False) -> None:
        """Rows count also where they are no table to Markdown, as without a line of dashes."""
        for number, line in enumerate(source.split("\n"), page.line):
            page.line = number
            if _TABLE_RULE.fullmatch(line):
                continue
            if "|" in line:
                cells = (markdown.renderInline(cell, links) for cell in _cells(line))
                page.feed(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>")
            else:
                page.feed(f"{line if is_html else markdown.renderInline(line, links)}\n")

    width, skips_row = 0, False
    for index, token in enumerate(tokens):
        page.line = token.map[0] + 1 if token.map else page.line
        source, opener = lines[page.line - 1], tokens[index - 1]
        if token.type == "table_open":
            width = len(_cells(source))
        if token.type == "tr_open":  # Markdown would cut a long row, and take any line for one
            is_odd = "|" not in source or len(_cells(source)) > width
            if skips_row := is_odd or bool(_TABLE_RULE.fullmatch(source)):
                loose(source)
        if skips_row:
            skips_row = token.type != "tr_close"
        elif token.type in ("fence", "code_block"):
            page.line += token.type == "fence"
            loose(token.content)
            page.feed("<p>")
        elif token.type == "html_block" and "|" in token.content and "<t" not in token.content:
            loose(re.sub(r"(?s)<!--.*?(-->|$)", "", token.content), is_html=True)
        elif token.type != "inline":
            page.feed(
                f"<{'/' if token.nesting < 0 else ''}{token.tag}>" if token.tag else token.content
            )
        elif "|" in token.content and opener.tag not in ("td", "th") and "#" not in opener.markup:
            loose(
                ("- " if re.match(r"\s*- *\|", source) else "") + token.content
            )  # a cell, not a bullet
        else:
            page.feed(markdown.renderer.render([token], markdown.options, links))
    page.feed("<p>")
    return page.blocks


def _cells(line: str) -> list[str]:
    return re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))


class _PageParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Table | Passage] = []
        self.line = 1  # of the file, where the next piece of HTML starts
        self._lines_fed = 0
        self._headings: dict[str, str] = {}  # by tag
        self._place = Section()
        self._text: list[str] = []
        self._start = 1  # the line of that text
        self._is_item = False
        self._is_in_table = False  # no text has come since the last row
        self._hidden: str | None = None  # the tag whose text does not count
        self._row: TableRow | None = None
        self._span: tuple[int, int] | None = None  # the open cell's columns and rows
        self._from_above: dict[int, tuple[str, int]] = {}  # by column: a text, for so many rows

    def feed(self, data: str) -> None:
        super().feed(data)
        self._lines_fed += data.count("\n")

    def _here(self) -> int:
        return self.line + max(0, self.getpos()[0] - 1 - self._lines_fed)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        settings = dict(attrs)
        if tag in _HIDDEN:
            self._hidden = self._hidden or tag
        elif tag in ("table", "tr"):
            self._end_row()
            self._end_passage()
            if tag == "table" or not self._is_in_table:
                self.blocks.append(Table(self._place))
                self._from_above, self._is_in_table = {}, True
            self._row = TableRow(self._here(), []) if tag == "tr" else None
        elif tag in ("td", "th") and self._row:
            self._end_cell()
            self._span = _count(settings.get("colspan")), _count(settings.get("rowspan"))
        elif tag == "a" and self._row:
            self._row = self._row._replace(linked=self._row.linked | {len(self._row.cells)})
        elif tag == "img" and self._row:
            self.handle_data(settings.get("alt") or "")
        elif tag == "br" or (tag in _BLOCKS and self._row):
            self._text.append("\n")
        elif tag in _BLOCKS:
            self._end_passage()
            self._is_item |= tag == "li"

    def handle_endtag(self, tag: str) -> None:
        if tag == self._hidden:
            self._hidden = None
        elif tag in ("tr", "table"):
            self._end_row()
        elif tag in _BLOCKS and not self._row:
            self._end_passage(tag if re.fullmatch(r"h\d", tag) else "")
            self._is_item &= tag not in ("li", "ul", "ol")

    def handle_data(self, data: str) -> None:
        if not self._hidden and (self._text or data.strip()):
            self._start = self._start if self._text else self._here()
            self._text.append(data.replace("\n", " ") if self._row else data)

    def _take_text(self) -> str:
        text, self._text, self._hidden = "".join(self._text), [], None
        return _FOOTNOTE.sub("", text).replace("\xa0", " ").strip()

    def _end_passage(self, heading: str = "") -> None:
        text = _REFERENCE.sub("", self._take_text())
        self._is_in_table &= not text
        if text and heading:
            outer = {tag: title for tag, title in self._headings.items() if tag < heading}
            self._headings = outer | {heading: text}
            self._place = Section(tuple(self._headings.values()), text)
        elif text:
            self.blocks.append(Passage(self._place, self._start, text, self._is_item))
            leads = [line for line in text.split("\n") if line.rstrip().endswith(":")]
            if leads or LACKING_TITLE.fullmatch(text):
                self._place = self._place._replace(lead=leads[-1] if leads else text)

    def _end_cell(self) -> None:
        assert self._row
        text, cells = self._take_text(), self._row.cells
        if _REFERENCE.search(text):
            self._row = self._row._replace(linked=self._row.linked | {len(cells)})
        if len(cells) > MOST_COLUMNS:  # it will be refused
            return
        if self._span:
            (columns, rows), self._span = self._span, None
            text = undecorated(_REFERENCE.sub("", text))
            for _ in range(columns):
                self._from_above[len(cells)] = text, rows - 1
                cells.append(text)
        while (above := self._from_above.get(len(cells))) and above[1]:
            self._from_above[len(cells)] = above[0], above[1] - 1
            cells.append(above[0])

    def _end_row(self) -> None:
        if self._row and isinstance(table := self.blocks[-1], Table):
            self._end_cell()
            table.rows.append(self._row)
        self._row = self._span = None


def _count(span: str | None) -> int:
    return min(max(int(span[:9]), 1), _WIDEST_SPAN) if span and span.isdecimal() else 1
