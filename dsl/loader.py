"""The front end in one place: text in, checked rules out, all of a file's mistakes at once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from onnx_rules.errors import UsageError
from onnx_rules.rules import shipped_targets

from . import limits, syntax
from .declarations import check_definition, check_statements, declared_signature
from .demands import check_demands
from .diagnostics import Diagnostic, RuleError, mistake
from .layout import blocks
from .parser import parse, parse_query
from .rule_checker import check_rule
from .rules import Demands, Phase, Rule, RuleFile, in_sequence
from .scope import Definition, FileScope, Findings, LimitError, existing
from .shadowing import shadowed
from .signatures import PythonFunction, Signature, versions
from .source import Source, Span

_DEFINED_NAME = re.compile(r"(?:def|op)\s+(?:\w+\.)*(\w+)")


@dataclass
class Loader:
    """Loads rule files, each once however often it is included."""

    allow_python: bool = True
    _loaded: dict[str, tuple[RuleFile, FileScope]] = field(default_factory=dict)
    _failed: dict[str, RuleError] = field(default_factory=dict)
    _loading: list[str] = field(default_factory=list)

    def file(self, path: Path) -> RuleFile:
        return self._file(path)[0]

    def text(self, source: Source) -> RuleFile:
        return self._check(source)[0]

    def _file(self, path: Path) -> tuple[RuleFile, FileScope]:
        key = os.path.realpath(path)
        if key in self._failed:
            raise RuleError(self._failed[key].diagnostics)
        if key not in self._loaded:
            self._loading.append(key)
            try:
                self._loaded[key] = self._check(Source.read(path))
            except RuleError as error:
                self._failed[key] = error
                raise
            finally:
                self._loading.pop()
        return self._loaded[key]

    def _check(self, source: Source) -> tuple[RuleFile, FileScope]:
        items, syntax_errors = parse(source)
        if len(syntax_errors) > limits.ERRORS:
            raise RuleError(syntax_errors)
        findings = Findings(dict.fromkeys(syntax_errors))
        scope = FileScope(unparsed=_unparsed_names(source, items) if syntax_errors else set())
        included: dict[int, RuleFile] = {}
        imports: list[tuple[PythonFunction, Span]] = []
        own: dict[int, list[Rule]] = {}
        try:
            for index, item in enumerate(items):
                with findings.collecting():
                    if isinstance(item, syntax.Include):
                        included[index] = self._include(item, scope)
                        imports += included[index].imports
                    elif isinstance(item, syntax.Import):
                        imports += self._import(item, scope)
            if "{" in source.text:
                scope.fields |= _fields(items)
            findings.dotted.fields |= scope.fields
            _define(items, scope, findings)
            for index, item in enumerate(items):
                if isinstance(item, syntax.Rule):
                    with findings.collecting():
                        own[index] = check_rule(item, scope, findings)
            _check_rule_names(items, findings)
            own_passes = _passes(items, findings)
            demands = check_demands(items, scope, findings, self.allow_python)
            for item in items if demands else ():
                if isinstance(item, syntax.PhaseStart):
                    message = "a target file has no phases, since the goal picks among its rules"
                    findings.add(mistake(item.span, message, "move them to a file for -r"))
        except LimitError as error:
            findings.errors[error.diagnostic] = None
        if findings.errors:
            raise RuleError(sorted(findings.errors, key=lambda d: _order(d, source)))
        parts = {index: list(file.rules) for index, file in included.items()} | own
        rules = dict.fromkeys(rule for index in sorted(parts) for rule in parts[index])
        warnings = [warning for file in included.values() for warning in file.warnings]
        phases = in_sequence(
            _phases(item, own.get(i), included.get(i)) for i, item in enumerate(items)
        )
        ours = {rule for family in own.values() for rule in family}
        for phase in phases:
            warnings += shadowed(rule for rule in phase.rules if rule in ours)
        passes = [*(step for file in included.values() for step in file.passes), *own_passes]
        return RuleFile(
            tuple(rules),
            tuple(dict.fromkeys(imports)),
            tuple(dict.fromkeys(warnings)),
            tuple(scope.declarations),
            tuple(dict.fromkeys(passes)),
            reduce(Demands.then, [*(file.demands for file in included.values()), demands]),
            phases,
        ), scope

    def _include(self, item: syntax.Include, scope: FileScope) -> RuleFile:
        scope.failed_includes += 1  # until it has loaded
        shipped = shipped_targets().get(item.path.value)
        is_own = os.path.isfile(item.span.source.folder / item.path.value)
        path = shipped if shipped and not is_own else existing(item.path)
        if os.path.realpath(path) in self._loading:
            raise mistake(item.span, f"{path} includes itself", "remove this include")
        if len(self._loading) > limits.NESTING:
            raise mistake(item.span, f"includes nest deeper than the limit, {limits.NESTING}")
        try:
            file, theirs = self._file(path)
        except RuleError:
            raise
        except UsageError as error:
            raise mistake(item.path.span, str(error)) from None
        scope.failed_includes -= 1
        shared = {k: v for k, v in theirs.callables.items() if not isinstance(v, PythonFunction)}
        scope.callables |= shared
        scope.fields |= theirs.fields
        scope.declarations = list(dict.fromkeys([*scope.declarations, *theirs.declarations]))
        return file

    def _import(self, item: syntax.Import, scope: FileScope) -> list[tuple[PythonFunction, Span]]:
        path = os.path.abspath(item.span.source.folder / item.path.value)
        functions = [(PythonFunction(path, name.name), name.span) for name in item.names]
        scope.callables |= {("", function.name): function for function, _ in functions}
        if not self.allow_python:
            message = "this import would run Python code, which --no-python forbids"
            raise mistake(item.span, message, "drop the flag if you trust the file")
        existing(item.path)
        return functions


def check_query(source: Source) -> Rule:
    """A pattern with its clauses and no replacement."""
    findings = Findings()
    rules: list[Rule] = []
    try:
        with findings.collecting():
            rules = check_rule(parse_query(source), FileScope(), findings)
    except LimitError as error:
        findings.errors[error.diagnostic] = None
    if findings.errors:
        raise RuleError(list(findings.errors))
    return rules[0]


def _define(items: list[syntax.Item], scope: FileScope, findings: Findings) -> None:
    """Enter every `def` and `op` before any is used, so that their order is free."""
    own: set[tuple[str, str]] = set()
    definitions, declared = [], []
    for item in items:
        if not isinstance(item, syntax.Definition | syntax.Declaration):
            continue
        with findings.collecting():
            key = item.name.domain, item.name.name
            if key in own or isinstance(scope.callables.get(key), PythonFunction):
                raise mistake(item.name.span, f"{item.name.name} is defined twice", "rename one")
            own.add(key)
            scope.unparsed.add(item.name.name)
            defined: Definition | Signature
            if isinstance(item, syntax.Definition):
                definitions.append(defined := Definition(item, scope))
            else:
                declared.append((item, defined := declared_signature(item, scope, findings)))
            if isinstance(defined, Definition) or not versions(*key):  # else onnx's schema stays
                scope.callables[key] = defined
            scope.unparsed.remove(item.name.name)
    for definition in definitions:
        with findings.collecting():
            check_definition(definition, findings)
    for declaration, signature in declared:
        with findings.collecting():
            scope.declarations += check_statements(declaration, signature, scope, findings)


def _phases(item: syntax.Item, own: list[Rule] | None, file: RuleFile | None) -> Sequence[Phase]:
    if isinstance(item, syntax.PhaseStart):
        return Phase(), Phase(item.name)
    passes = [item.name.name] if isinstance(item, syntax.PassItem) else []
    return file.phases if file else (Phase("", tuple(own or ()), frozenset(passes)),)


def _fields(items: list[syntax.Item]) -> set[str]:
    records = (part for part in syntax.walk(*items) if isinstance(part, syntax.Record))
    return {entry.name for record in records for entry in record.entries if entry.name}


def _check_rule_names(items: list[syntax.Item], findings: Findings) -> None:
    lines: dict[str, int] = {}
    for item in items:
        if isinstance(item, syntax.Rule) and item.name:
            first = lines.setdefault(item.name, item.span.line)
            if first != item.span.line:
                message = f"the rule {item.name} is defined twice"
                findings.add(
                    mistake(item.span, message, f"the first is on line {first}; rename one")
                )


def _passes(items: list[syntax.Item], findings: Findings) -> list[tuple[Span, bool]]:
    found = [item for item in items if isinstance(item, syntax.PassItem)]
    for flag in (item.flag for item in found if item.flag and item.flag.keyword == "repeat"):
        findings.add(mistake(flag.span, "a pass repeats by itself", "remove this"))
    return [(item.name.span, bool(item.flag)) for item in found]


def _unparsed_names(source: Source, items: list[syntax.Item]) -> set[str]:
    parsed = {item.span.start for item in items}
    failed = (block.span.text for block in blocks(source) if block.span.start not in parsed)
    return {found[1] for text in failed if (found := _DEFINED_NAME.match(text))}


def _order(diagnostic: Diagnostic, source: Source) -> tuple[bool, str, int]:
    span = diagnostic.span
    return span.source is source, span.source.name, span.start
