"""One layout for rule files. Tokens stay in order and comments with their tokens."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from lark import Token, Tree

from .diagnostics import RuleError, mistake
from .layout import CLOSERS, blocks
from .parser import concrete_tree, parse
from .source import Source, Span
from .typesetting import INDENT, WIDTH, Box, Brackets, Chain, Row, Word, typeset

Node = Tree[Token] | Token

_CLAUSES = set("when where family assumes within flag case alias means gives purity".split())
_TIGHT = set("reference optional star keyword target slice unary index field call".split())
_TIGHT |= {"model_call", "quoted_keyword"}
_LEVELS = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2, "@": 2}
_COMMENTS = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(#.*)""")
_SHORT = 24  # a list of items no wider than this fills its lines


def format_source(source: Source) -> str:
    """The text in its one layout. Raises `RuleError` if it does not parse."""
    items, errors = parse(source)
    if errors:
        raise RuleError(errors)
    start = Span(source, 0, 0)
    try:
        text = "".join(f"{line}\n" for line in _lines(source))
        same = parse(Source(source.name, text)) == (items, [])
    except RecursionError:
        raise mistake(start, "an expression nests too deeply to format", "split it up") from None
    if not same or _comments(text) != _comments(source.text):
        raise mistake(start, "formatting would change this file's meaning", "please report this")
    return text


def _comments(text: str) -> list[str]:
    return [found[1].rstrip() for found in _COMMENTS.finditer(text) if found[1]]


def _lines(source: Source) -> list[str]:
    lines: list[str] = []
    previous: list[str] = []
    end = margin = 0
    for block in blocks(source):
        item = typeset(_Item(block.span).boxes())
        between = _between(source.text[end : block.span.start].split("\n")[:-1], margin, previous)
        if previous and "" not in between and max(len(previous), len(item)) > 1:
            between.insert(0, "")
        lines += between + item
        previous, end, margin = item, block.span.end + 1, source.position(block.span.start)[1]
    lines += _between([*source.text[end:].split("\n"), ""], margin, previous)
    return "\n".join(lines).strip("\n").split("\n") if any(lines) else []


def _between(lines: list[str], margin: int, previous: list[str]) -> list[str]:
    """The comments between two items, with each run of blank lines made one."""
    runs = [list(run) for _, run in itertools.groupby(lines, lambda line: not line.strip())]
    result = []
    for run in runs:
        # An indented comment that closes an item, such as a clause switched off, stays with it.
        closes = previous and run is runs[0] and len(runs) > 1 and run[0].find("#") >= margin
        indent = " " * INDENT if closes else ""
        result += [indent + line.strip() for line in run] if run[0].strip() else [""]
    return result


class _Item:
    """Says where the text of one item may break."""

    def __init__(self, span: Span) -> None:
        self._tree = concrete_tree(span)
        self._words = _words(span.text, list(self._tree.scan_values(lambda _: True)))

    def boxes(self) -> list[Box]:
        """The first line and each clause."""
        children = self._tree.children
        head = [child for child in children if _kind(child) not in _CLAUSES]
        clauses = [box for child in children[len(head) :] for box in self._clause(child)]
        if self._tree.data == "rule":
            *name, pattern, arrow, replacement = head
            sides = [self._box(pattern), self._spaced([arrow, replacement])]
            title = [self._spaced(name)] if name else []
            return [*title, Chain(sides, hanging=not name), *clauses]
        if self._tree.data == "python_import":
            return [Row([self._spaced(head[:3]), self._commas(head[3:])], " ")]
        if self._tree.data in ("acceptance", "rejection"):
            return [Row([self._box(head[0]), self._commas(head[1:])], " "), *clauses]
        if self._tree.data == "declaration":
            *call, arrow, outputs = head
            assert isinstance(outputs, Tree)
            bare = outputs.children[0] != "("
            results = self._commas(outputs.children) if bare else self._box(outputs)
            sides = [self._spaced(call), Row([self._box(arrow), results], " ")]
            return [Chain(sides, fill=True), *clauses]
        return [self._spaced(head), *clauses]

    def _clause(self, node: Node) -> list[Box]:
        """A `where` that names more than one line holds becomes one `where` for each name."""
        whole = self._box(node)
        if (
            isinstance(node, Token)
            or node.data != "where"
            or not WIDTH < INDENT + whole.width < inf
        ):
            return [whole]
        keyword, *namings = (self._box(child) for child in node.children if child != ",")
        return [Row([Word("where") if i else keyword, one], " ") for i, one in enumerate(namings)]

    def _box(self, node: Node) -> Box:
        if isinstance(node, Token):
            return self._words[node.start_pos]
        kind, children = node.data, node.children
        if kind in ("binary", "logic", "comparison", "alternatives"):
            first, *rest = _operands(node)
            links = [self._spaced(rest[i : i + 2]) for i in range(0, len(rest), 2)]
            return Chain([self._box(first), *links], fill=kind != "alternatives")
        if kind == "conditional":
            return self._conditional(node)
        if kind == "generator":
            return Chain([self._box(child) for child in children], hanging=False)
        if kind == "loop":
            filters = [self._spaced(children[i : i + 2]) for i in range(4, len(children), 2)]
            return Chain([self._spaced(children[:4]), *filters], hanging=False)
        if kind == "gives" and children[2] == ":":
            return Row([self._spaced(children[:3]), self._commas(children[3:])], " ")
        if kind in ("where", "case", "assumes", "alias"):
            return Row([self._box(children[0]), self._commas(children[1:], kind != "where")], " ")
        if (kind in _TIGHT and children[0] != "not") or (kind, children[0]) == ("entry", "**"):
            return Row(self._parts(children))
        return self._spaced(children)

    def _conditional(self, node: Node) -> Box:
        """A line for each branch of `a if p else b if q else c`."""
        branches: list[Box] = []
        lead: list[Node] = []
        while isinstance(node, Tree) and node.data == "conditional":
            then, if_, condition, else_, node = node.children
            branches.append(Chain([self._spaced([*lead, then]), self._spaced([if_, condition])]))
            lead = [else_]
        return Chain([*branches, self._spaced([*lead, node])])

    def _spaced(self, nodes: Sequence[Node]) -> Box:
        """With a space between parts, except before punctuation and a name's brackets."""
        if nodes[0] in tuple(CLOSERS):
            return _row(self._parts(nodes))
        groups: list[list[Node]] = []
        for node in nodes:
            is_open = bool(groups) and "(" in groups[-1] and ")" not in groups[-1]
            if groups and (is_open or node in (",", ":", "(") or _kind(node) == "dimensions"):
                groups[-1].append(node)
            else:
                groups.append([node])
        return _row([_row(self._parts(group)) for group in groups], " ")

    def _parts(self, nodes: Sequence[Node]) -> list[Box]:
        """A box for each node, with final brackets and their contents as one."""
        opening = next((i for i, node in enumerate(nodes) if node in tuple(CLOSERS)), len(nodes))
        boxes = [self._box(node) for node in nodes[:opening]]
        if opening == len(nodes):
            return boxes
        left, *inside, right = nodes[opening:]
        is_one_tuple = opening == 0 and left == "(" and len(inside) == 2
        if inside[-1:] == [","] and not is_one_tuple and self._box(inside[-1]) == Word(","):
            inside.pop()
        tail = "," if len(inside) > 1 and inside[-1] != "," else ""
        contents = [replace(self._commas(inside, None), hanging=False, tail=tail)] if inside else []
        if len(inside) == 1 and isinstance(alone := contents[0].parts[0], Chain):
            contents = [replace(alone, hanging=False)]
        return [*boxes, Brackets([self._box(left), *contents, self._box(right)])]

    def _commas(self, nodes: Sequence[Node], fill: bool | None = True) -> Chain:
        """Items with their commas. With `fill=None`, only short ones share lines."""
        items = [_row([self._box(n) for n in nodes[i : i + 2]]) for i in range(0, len(nodes), 2)]
        return Chain(items, fill=all(i.width <= _SHORT for i in items) if fill is None else fill)


def _row(parts: Sequence[Box], gap: str = "") -> Box:
    return parts[0] if len(parts) == 1 else Row(parts, gap)


def _kind(node: Node) -> str:
    return node.data if isinstance(node, Tree) else ""


def _operands(tree: Tree[Token]) -> list[Node]:
    """Operands and operators in turn, with `a + b - c` as one chain."""
    first, *rest = tree.children
    level = _LEVELS.get(str(rest[0])) if tree.data == "binary" else None
    while level and isinstance(first, Tree) and first.data == "binary":
        if _LEVELS.get(str(first.children[1])) != level:
            break
        rest[:0] = first.children[1:]
        first = first.children[0]
    return [first, *rest]


def _words(text: str, tokens: list[Token]) -> dict[int | None, Word]:
    """Each token with the comments around it, by its offset."""
    words = {}
    above: tuple[str, ...] = ()
    for token, end in zip(tokens, [*(t.start_pos for t in tokens[1:]), None], strict=True):
        after, *below = (line.strip() for line in text[token.end_pos : end].split("\n"))
        requote = token.type == "STRING" and '"' not in token and "\\" not in token
        words[token.start_pos] = Word(f'"{token[1:-1]}"' if requote else str(token), above, after)
        above = tuple(filter(None, below))
    return words
