"""Loaded rules, as the library hands them out."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from ..errors import UsageError
from ..report import Report
from ..rewriting.driver import Program
from ..rewriting.match.compiler import compile_matcher
from . import packs
from .rulebook import Rulebook, join, read, read_rule_text


@dataclass(frozen=True)
class RuleInfo:
    name: str
    pack: str  # or the path of the rule's file
    doc: str
    text: str
    assumption: str


class RuleSet:
    """Rules in order. `load` and `parse` make one."""

    def __init__(self, book: Rulebook) -> None:
        self._book = book
        self.warnings = book.warnings

    def __repr__(self) -> str:
        return f"<RuleSet of {len({info.name for info in self.describe()})} rules>"

    def apply(self, model: ir.Model) -> Report:
        """Rewrite a model in place until no rule applies."""
        if not isinstance(model, ir.Model):
            kind = type(model).__name__
            raise UsageError(f"apply takes an onnx_ir.Model, not a {kind}; see onnx_rules.rewrite")
        return self._program.run(model)

    def describe(self) -> list[RuleInfo]:
        """One entry for each rule, a family counting as one, and for each pass."""
        found: dict[object, RuleInfo] = {}
        for rule in (rule for rule in self._book.rules if rule.span not in found):
            pack = packs.pack_of(rule.span.source.path) or rule.span.source.name
            found[rule.span] = RuleInfo(rule.name, pack, rule.doc, rule.span.text, rule.caveat)
        passes = (RuleInfo(step.name, step.pack, step.doc, "", "") for step in self._book.passes)
        return [*found.values(), *passes]

    def matcher_source(self, name: str) -> str:
        """The Python that a rule's pattern compiles to; for a family, its first member's."""
        named = sorted(self._book.select([name], ()).rules, key=lambda rule: rule.name != name)
        return compile_matcher(named[0]).source if named else ""

    @cached_property
    def _program(self) -> Program:
        return self._book.program()


Rules = str | os.PathLike[str] | RuleSet | Sequence[str | os.PathLike[str] | RuleSet]


def load(spec: str | os.PathLike[str], *, allow_python: bool = True) -> RuleSet:
    """Load a shipped pack, a `.rule` file or a folder of them."""
    return RuleSet(read(spec, allow_python))


def parse(text: str, *, allow_python: bool = True) -> RuleSet:
    """Load rules from text. Paths in it start at the working directory."""
    return RuleSet(read_rule_text(text, "<text>", allow_python))


def book_of(rules: Rules, allow_python: bool = True) -> Rulebook:
    """What a caller of the library means by `rules`."""
    if isinstance(rules, RuleSet):
        return rules._book
    if isinstance(rules, str | os.PathLike):
        return read(rules, allow_python)
    if isinstance(rules, Sequence) and not isinstance(rules, bytes):
        return join([book_of(part, allow_python) for part in rules])
    raise UsageError(f"rules are a pack, a path, a RuleSet or a list, not a {type(rules).__name__}")
