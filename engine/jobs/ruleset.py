"""Loaded rules, as the library hands them out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import Diagnostic, RuleError, nearest
from onnx_rules.dsl.rules import Rule, RuleFile
from onnx_rules.dsl.source import Source

from .. import passes
from ..errors import UsageError
from ..passes import Pass
from ..report import Report
from ..rewriting.driver import Program
from ..rewriting.match.compiler import compile_matcher
from ..rewriting.python_functions import resolve
from . import packs
from .pack_cache import shipped_file

if TYPE_CHECKING:
    from onnx_rules.dsl.loader import Loader


@dataclass(frozen=True)
class RuleInfo:
    name: str
    pack: str  # or the path of the rule's file
    doc: str
    text: str
    assumption: str


class RuleSet:
    """Rules in order. `load` and `parse` make one."""

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        passes: Iterable[Pass] = (),
        warnings: Iterable[str] = (),
    ) -> None:
        self._rules = tuple(dict.fromkeys(rules))
        self._passes = tuple(dict.fromkeys(passes))
        self.warnings = tuple(dict.fromkeys(warnings))

    def __repr__(self) -> str:
        return f"<RuleSet of {len(self._names())} rules>"

    def apply(self, model: ir.Model) -> Report:
        """Rewrite a model in place until no rule applies."""
        if not isinstance(model, ir.Model):
            kind = type(model).__name__
            raise UsageError(f"apply takes an onnx_ir.Model, not a {kind}; see onnx_rules.rewrite")
        return self._program.run(model)

    def describe(self) -> list[RuleInfo]:
        """One entry for each rule, a family counting as one, and for each pass."""
        found = []
        for rule in {rule.span: rule for rule in reversed(self._rules)}.values():
            source = rule.span.source
            pack = packs.pack_of(source.path) or source.name
            found.append(RuleInfo(rule.name, pack, rule.doc, rule.span.text, rule.caveat))
        order = {name: index for index, name in enumerate(self._names())}
        found.sort(key=lambda info: order[info.name])
        return found + [RuleInfo(step.name, "simplify", step.doc, "", "") for step in self._passes]

    def matcher_source(self, name: str) -> str:
        """The Python that a rule's pattern compiles to; for a family, its first member's."""
        rule = next((rule for rule in self._rules if rule.name == name), None)
        return compile_matcher(rule).source if rule else ""

    @cached_property
    def _program(self) -> Program:
        return Program([rule for rule in self._rules if not rule.alternative], self._passes)

    def _names(self) -> list[str]:
        rule_names = dict.fromkeys(rule.name for rule in self._rules)
        return [*rule_names, *(step.name for step in self._passes)]


def load(spec: str | os.PathLike[str], *, allow_python: bool = True) -> RuleSet:
    """Load a shipped pack, a `.rule` file or a folder of them."""
    files, is_shipped = packs.locate(spec)
    read = shipped_file if is_shipped else _loader(allow_python).file
    loaded: list[RuleSet] = []
    mistakes: list[Diagnostic] = []
    for path in files:
        try:
            loaded.append(_rule_set(read(path), check_imports=not is_shipped))
        except RuleError as error:
            mistakes += error.diagnostics
    if mistakes:
        raise RuleError(list(dict.fromkeys(mistakes)))
    return join([*loaded, RuleSet(passes=passes.SIMPLIFY if spec == "simplify" else ())])


def parse(text: str, *, allow_python: bool = True) -> RuleSet:
    """Load rules from text. Paths in it start at the working directory."""
    return parse_named(text, "<text>", allow_python)


def parse_named(text: str, name: str, allow_python: bool) -> RuleSet:
    if not isinstance(text, str):
        raise UsageError(f"rule text is a string, not a {type(text).__name__}")
    return _rule_set(_loader(allow_python).text(Source.of(text, name)), check_imports=True)


def join(sets: Sequence[RuleSet]) -> RuleSet:
    return RuleSet(
        (rule for part in sets for rule in part._rules),
        (step for part in sets for step in part._passes),
        (warning for part in sets for warning in part.warnings),
    )


def select(rules: RuleSet, only: Sequence[str], skip: Sequence[str]) -> RuleSet:
    def wanted(name: str) -> bool:
        return name not in skip and (not only or name in only)

    return RuleSet(
        (rule for rule in rules._rules if wanted(rule.name)),
        (step for step in rules._passes if wanted(step.name)),
        rules.warnings,
    )


def check_names(names: Iterable[str], rules: RuleSet) -> None:
    known = rules._names()
    for name in names:
        if name not in known:
            hint = nearest(name, known) or "`rewrite list` shows the names"
            raise UsageError(f"none of these rules is named {name!r}; {hint}")


def _loader(allow_python: bool) -> Loader:
    from onnx_rules.dsl.loader import Loader  # a run of shipped packs alone needs no parser

    return Loader(allow_python)


def _rule_set(file: RuleFile, check_imports: bool) -> RuleSet:
    """A shipped pack's Python waits until a rule needs it, as it may import onnxscript."""
    mistakes: dict[str, Diagnostic] = {}  # a file that fails to load does so for each name
    for function, span in file.imports if check_imports else ():
        try:
            resolve(function)
        except UsageError as error:
            mistakes.setdefault(str(error), Diagnostic(span, str(error)))
    if mistakes:
        raise RuleError(list(mistakes.values()))
    return RuleSet(file.rules, warnings=map(str, file.warnings))
