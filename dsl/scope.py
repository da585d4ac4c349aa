"""What the names in a file, a rule or a `def` refer to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from . import limits, signatures, syntax
from .builtins import FUNCTIONS, LITERALS, TYPED_CONSTANTS
from .coercions import TensorCoercion
from .diagnostics import Diagnostic, RuleError, mistake, nearest
from .dotted_names import DottedNames
from .rules import Declaration
from .schemas import NEWEST_OPSET
from .signatures import LANGUAGE_OPSET, PythonFunction, Signature
from .source import Span
from .terms import Term


@dataclass(eq=False)
class Definition:
    syntax: syntax.Definition
    file: FileScope
    body: Term | None = None  # checked as a replacement, when first called as one
    takes_tensors: frozenset[str] = frozenset()  # the parameters that its body builds on


Callee = Signature | Definition | PythonFunction | str  # a string names a built-in


@dataclass(eq=False)
class FileScope:
    """The things that a file can call."""

    callables: dict[tuple[str, str], Signature | Definition | PythonFunction] = field(
        default_factory=dict
    )
    declarations: list[Declaration] = field(default_factory=list)
    unparsed: set[str] = field(default_factory=set)  # names whose item has an error of its own
    fields: set[str] = field(default_factory=set)  # of its records, and of those it includes
    failed_includes: int = 0  # any unknown function may be one of theirs

    def callee(self, name: syntax.Name) -> Callee:
        domain = "" if name.domain == "ai.onnx" else name.domain
        if own := self.callables.get((domain, name.name)):
            return own
        if name.is_plain and (name.name in FUNCTIONS or name.name in TYPED_CONSTANTS):
            return name.name
        history = signatures.versions(domain, name.name)
        if not history and name.name in self.unparsed:
            raise RuleError([])
        if not history and name.domain:
            return signatures.undeclared(domain, name.name, name.version or 1)
        if not history:
            raise self._unknown(name)
        opset = LANGUAGE_OPSET if name.version is None else name.version
        if opset > NEWEST_OPSET:
            raise mistake(name.span, f"there is no opset {opset}", f"the newest is {NEWEST_OPSET}")
        if found := signatures.signature(domain, name.name, opset):
            return found
        message = f"{name.name} does not exist in opset {opset}"
        raise mistake(name.span, message, f"it came with {name.name}@{history[0]}")

    def _unknown(self, name: syntax.Name) -> RuleError:
        if name.name == syntax.MODEL:
            return mistake(name.span, "a rule cannot call a model", "use --append or --prepend")
        if self.failed_includes and name.name[0].islower():
            return RuleError([])
        own = [own_name for domain, own_name in self.callables if not domain]
        mend = nearest(name.name, [*FUNCTIONS, *own, *signatures.operator_names()])
        what = "operator" if name.name[0].isupper() else "function"
        other = "name its domain, or declare it with `op`" if what == "operator" else "add a `def`"
        return mistake(name.span, f"unknown {what} {name.name}", mend or other)


@dataclass(eq=False)
class Scope:
    """The names of one rule, or of one `def`."""

    file: FileScope
    wheres: dict[str, syntax.Where] = field(default_factory=dict)
    members: Mapping[str, syntax.Expr] = field(default_factory=dict)  # the family's variables

    def add_wheres(self, clauses: Iterable[syntax.Clause], taken: Iterable[str] = ()) -> None:
        taken = {*taken, *self.members}
        for where in (clause for clause in clauses if isinstance(clause, syntax.Where)):
            for target in where.targets:
                check_variable(target.span, target.name)
                if target.name in taken or target.name in self.wheres:
                    raise mistake(target.span, f"{target.name} is defined twice", "rename one")
                if target.name != "_":
                    self.wheres[target.name] = where

    def callee(self, name: syntax.Name) -> Callee:
        member = self.members.get(name.name) if not name.domain else None
        if isinstance(member, syntax.Name):
            version = member.version if name.version is None else name.version
            return self.file.callee(syntax.Name(member.span, member.name, member.domain, version))
        return self.file.callee(name)


def existing(path: syntax.String) -> Path:
    found = path.span.source.folder / path.value
    if not os.path.isfile(found):
        raise mistake(path.span, f"there is no file {found}", "paths start at the rule file")
    return found


def check_variable(span: Span, name: str) -> None:
    if name in LITERALS or name == "opset":
        raise mistake(span, f"{name} is a word of the language", "choose another name")
    if name[0].isupper():
        lower = name[0].lower() + name[1:]
        mend = f"write {name}(...) for an operator, or {lower} for a value"
        raise mistake(span, f"{name} is not a value: their names start in lower case", mend)


@dataclass
class Findings:
    """The errors of one file, and the budget that bounds the work of finding them."""

    errors: dict[Diagnostic, None] = field(default_factory=dict)
    failures: int = 0
    dotted: DottedNames = field(default_factory=DottedNames)
    tensors: TensorCoercion = field(default_factory=TensorCoercion)
    tables: dict[Span, Term] = field(default_factory=dict)  # each is read once for a whole family
    _terms: int = 0
    _depth: int = 0
    _rule_start: int = 0

    def add(self, error: RuleError) -> None:
        self.failures += 1
        self.errors |= dict.fromkeys(error.diagnostics)
        if len(self.errors) > limits.ERRORS and error.diagnostics:
            message = f"there are over {limits.ERRORS} mistakes, so the rest is not checked"
            raise LimitError(error.diagnostics[-1].span, message, "mend those above first")

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Note a mistake and go on, so that all are reported at once."""
        depth = self._depth
        try:
            yield
        except RuleError as error:
            self._depth = depth
            self.add(error)

    def begin_rule(self) -> None:
        self._rule_start = self._terms

    def enter(self, span: Span) -> None:
        self._terms += 1
        self._depth += 1
        if self._terms > limits.EXPANDED_TERMS:
            raise LimitError(span, f"the file expands to over {limits.EXPANDED_TERMS:,} terms")
        if self._terms - self._rule_start > limits.RULE_TERMS:
            raise LimitError(span, f"one rule expands to over {limits.RULE_TERMS:,} terms")
        if self._depth > limits.NESTING:
            raise LimitError(span, f"expressions nest deeper than the limit, {limits.NESTING}")

    def leave(self) -> None:
        self._depth -= 1


class LimitError(Exception):
    """Ends the checking of a file."""

    def __init__(
        self, span: Span, message: str, mend: str = "split it into smaller rules or files"
    ) -> None:
        self.diagnostic = Diagnostic(span, message, mend)
