"""From text to the syntax tree, with syntax errors in the author's terms."""

import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from . import limits, syntax
from .diagnostics import Diagnostic, RuleError, mistake
from .layout import CLOSERS, blocks, brackets
from .source import Source, Span
from .tree_builder import TreeBuilder, parsing

# What word processors and web pages put in place of the language's characters.
_TYPOGRAPHIC = {
    character: plain
    for characters, plain in {
        "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb": '"',
        "\u2192\u21d2\u27f6\u27f9\u2794": "=>",
        "\u2212\u2010\u2011\u2013\u2014": "-",
        "\u00d7\u00b7": "*",
        "\u2264": "<=",
        "\u2265": ">=",
        "\u2260": "!=",
        "\u00a0\u2009\u202f\u3000": "a plain space",
    }.items()
    for character in characters
}
_WORDS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string"}


@cache
def _lark(concrete: bool = False) -> Lark:
    return Lark(
        Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8"),
        parser="lalr",
        start=["item", "query"],
        keep_all_tokens=True,
        maybe_placeholders=False,
        transformer=None if concrete else TreeBuilder(),
    )


def parse(source: Source) -> tuple[list[syntax.Item], list[Diagnostic]]:
    """The items that parse, and an error for each that does not."""
    items: list[syntax.Item] = []
    errors: list[Diagnostic] = []
    for block in blocks(source):
        try:
            item = _parse(block.span, "item")
        except RuleError as error:
            errors += error.diagnostics
            if len(errors) > limits.ERRORS:
                break
        else:
            items.append(replace(item, doc=block.doc) if hasattr(item, "doc") else item)
    return items, errors


def parse_query(source: Source, start: int = 0) -> syntax.Rule:
    """A pattern with `when` and `where` clauses, as a rule without a replacement."""
    query: syntax.Rule = _parse(Span(source, start, len(source.text)), "query")
    return query


def concrete_tree(span: Span) -> Tree[Token]:
    """Every token of an item that is known to parse, grouped as in the grammar."""
    return _lark(concrete=True).parse(span.text, "item")


def _parse(span: Span, start: str) -> Any:
    unclosed = _unclosed_bracket(span)
    restore = parsing.set(span)
    try:
        return _lark().parse(span.text, start)
    except UnexpectedCharacters as error:
        raise _bad_character(span.source, span.start + (error.pos_in_stream or 0)) from None
    except UnexpectedToken as error:
        raise unclosed or _bad_token(span, error) from None
    finally:
        parsing.reset(restore)


def _unclosed_bracket(span: Span) -> RuleError | None:
    opened: list[Span] = []
    for offset, bracket in brackets(span):
        if bracket in CLOSERS:
            opened.append(Span(span.source, offset, offset + 1))
            if len(opened) > limits.NESTING:
                raise mistake(opened[-1], f"brackets nest deeper than the limit, {limits.NESTING}")
        elif opened:
            opened.pop()
    if not opened:
        return None
    closer = CLOSERS[opened[-1].text]
    return mistake(opened[-1], f"this {opened[-1].text} is never closed", f"add a {closer}")


def _bad_character(source: Source, offset: int) -> RuleError:
    place = Span(source, offset, offset + 1)
    character = place.text
    if character in "\"'":
        return mistake(place, "this string is never closed", f"end it with {character}")
    if character.isascii() and character.isprintable():
        mend = {"&": "write `and`", "!": "write `not`", "^": "write a ** b"}.get(character, "")
        return mistake(place, f"unexpected character {character}", mend or "remove it")
    name = unicodedata.name(character, "control character").lower()
    plain = _TYPOGRAPHIC.get(character)
    message = f"unexpected {name} (U+{ord(character):04X})"
    return mistake(place, message, f"type {plain} instead" if plain else "remove it")


def _bad_token(span: Span, error: UnexpectedToken) -> RuleError:
    token = error.token
    texts = {terminal.name: terminal.pattern.value for terminal in _lark().terminals}
    accepted = {_WORDS.get(name) or texts.get(name, "") for name in error.accepts or error.expected}
    if "a number" in accepted and "(" in accepted:
        mend = "expected a value here"
    elif "=>" in accepted:
        mend = "a rule is PATTERN => REPLACEMENT"
    elif "when" in accepted:
        mend = "expected a clause such as `when` or `where`; a new rule starts in the first column"
    else:
        choices = accepted & {",", ")", "]", "}", "else"} or accepted - {""}
        mend = "expected " + " or ".join(sorted(c if " " in c else f"`{c}`" for c in choices))
    if span.source.text.startswith("->", span.start + (token.start_pos or 0) - (token == ">")):
        mend = "the arrow of a rule is =>"
    if token == "=" and "==" in accepted and "=>" not in accepted:
        mend = "write == to compare"
    if token.type == "$END":
        end = span.start + (token.end_pos or 0)
        return mistake(Span(span.source, end, end), "the text ends too early", mend)
    start = span.start + (token.start_pos or 0)
    return mistake(Span(span.source, start, start + len(token)), f"unexpected `{token[:40]}`", mend)
