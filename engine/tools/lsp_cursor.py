"""What stands at and around a place in rule text, which need not parse."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx_rules.dsl import signatures, syntax
from onnx_rules.dsl.layout import CLOSERS, blocks, brackets
from onnx_rules.dsl.parser import parse
from onnx_rules.dsl.source import Source, Span
from onnx_rules.rules import shipped_targets

from ..errors import UsageError

_REFERENCE = r"(?P<domain>(?:[^\W\d]\w*\.)*)(?P<name>[^\W\d]\w*)(?:@(?P<version>[0-9]{1,9}))?"
_PROSE = r"""(?P<string>"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)|(?P<comment>#.*)"""
_TOKENS = re.compile(rf"{_PROSE}|\b{_REFERENCE}")

Defined = syntax.Definition | syntax.Declaration | syntax.Import


@dataclass(frozen=True)
class Cursor:
    source: Source
    offset: int

    @cached_property
    def _items(self) -> list[syntax.Item]:
        return parse(self.source)[0]

    @cached_property
    def _block(self) -> Span:
        """The item that is being written: the last one that starts before the cursor."""
        before = [b.span for b in blocks(self.source) if b.span.start <= self.offset]
        return before[-1] if before else Span(self.source, self.offset, self.offset)

    @cached_property
    def _tokens(self) -> list[re.Match[str]]:
        end = self.source.text.find("\n", max(self._block.end, self.offset))
        start = self._block.start if self._block.text else 0
        return list(_TOKENS.finditer(self.source.text, start, end if end >= 0 else 1 << 30))

    @cached_property
    def _token(self) -> re.Match[str] | None:
        return next((t for t in self._tokens if t.start() <= self.offset <= t.end()), None)

    @property
    def in_prose(self) -> bool:
        """In a string or a comment."""
        return self._token is not None and not self._token["name"]

    @property
    def name(self) -> syntax.Name | None:
        return self._name(self._token) if self._token and self._token["name"] else None

    @property
    def is_called(self) -> bool:
        return self._token is not None and self.source.text.startswith("(", self._token.end())

    @property
    def typed_domain(self) -> str:
        """The `ai.onnx.ml` of an `ai.onnx.ml.` just before the name that is being typed."""
        line = self.source.text[self.source.text.rfind("\n", 0, self.offset) + 1 : self.offset]
        found = re.search(r"\b([^\W\d][\w.]*)\.\w*$", line)
        return found[1] if found else ""

    @property
    def callee(self) -> syntax.Name | None:
        """The name of the innermost call around the cursor."""
        opened: list[int] = []
        for offset, bracket in brackets(Span(self.source, self._block.start, self.offset)):
            opened = [*opened, offset] if bracket in CLOSERS else opened[:-1]
        calls = (t for t in self._tokens if t["name"] and [t.end()] == opened[-1:])
        return next((self._name(t) for t in calls if self.source.text[t.end()] == "("), None)

    @property
    def variables(self) -> list[syntax.Name]:
        """Each plain name of the item that is not called, in order."""
        text, title = self.source.text, re.match(r"rule\s+\w+\s*:", self._block.text)
        start = self._block.start + (title.end() if title else 0)
        plain = (t for t in self._tokens if t["name"] and not t["domain"] and t.start() >= start)
        return [self._name(t) for t in plain if not text.startswith("(", t.end())]

    @property
    def record(self) -> syntax.Name | None:
        """The first use of the `row` in a `row.` just before the name that is being typed."""
        first = self.typed_domain.partition(".")[0]
        return next((name for name in self.variables if name.name == first), None)

    @property
    def fields(self) -> list[syntax.Keyword]:
        """The entries of the records in the file and in those that it includes."""
        parts = syntax.walk(*_with_includes(self._items, set()))
        records = (part for part in parts if isinstance(part, syntax.Record))
        return [entry for record in records for entry in record.entries if entry.name]

    @property
    def rest_operator(self) -> syntax.Name | None:
        """The operator whose attributes `**rest` binds, for the `rest.` before the cursor."""
        found = re.search(rf"\*\*\s*{re.escape(self.typed_domain)}\b", self._block.text)
        return Cursor(self.source, self._block.start + found.start()).callee if found else None

    @cached_property
    def defined(self) -> dict[tuple[str, str], Defined]:
        """The `def`s, `op`s and imports that the file can call, by domain and name."""
        shared = _with_includes(self._items, set())
        found: dict[tuple[str, str], Defined] = {
            (item.name.domain, item.name.name): item
            for item in shared
            if isinstance(item, syntax.Definition | syntax.Declaration)
        }
        imports = (item for item in self._items if isinstance(item, syntax.Import))
        return found | {("", name.name): item for item in imports for name in item.names}

    def definition(self) -> Span | None:
        """Where the name or file at the cursor is defined."""
        item = next((i for i in self._items if i.span.start == self._block.start), None)
        if isinstance(item, syntax.Include | syntax.Import) and self.in_prose:
            file = _read(item.path)
            return Span(file, 0, 0) if file else None
        if isinstance(item, syntax.Runner):
            return _python_function(item.path, "run")
        if (name := self.name) is None:
            return self._table()
        if name.domain and not self.is_called:
            owner = name.domain.partition(".")[0]
            if self.offset > name.span.start + len(name.domain):
                entries = (entry.span for entry in self.fields if entry.name == name.name)
                if entry := next(entries, None):
                    return entry
            elif any(use.name == owner for use in self.variables):
                name = syntax.Name(name.span, owner)
        clauses = getattr(item, "clauses", ())
        namings = [
            clause
            for clause in clauses
            if isinstance(clause, syntax.Family)
            or (isinstance(clause, syntax.Where) and not self.is_called)
        ]
        for target in (target for clause in namings for target in clause.targets):
            if target.name == name.name:
                return target.span
        callable_here = self.is_called or isinstance(item, syntax.Declaration | syntax.Import)
        if callable_here and (found := self.defined.get((name.domain, name.name))):
            if isinstance(found, syntax.Import):
                return _python_function(found.path, name.name)
            return found.name.span
        uses = (use.span for use in self.variables if use == name and not _is_keyword(use))
        return None if self.is_called or _is_keyword(name) else next(uses, None)

    def _table(self) -> Span | None:
        """The file of a `table("file.json")` around the cursor."""
        for part in syntax.walk(*self._items):
            match part:
                case syntax.Invocation(
                    callee=syntax.Name(name="table"), arguments=(syntax.String() as path,)
                ) if path.span.start <= self.offset <= path.span.end:
                    file = Path(self.source.folder, path.value)
                    return Span(Source(str(file), "", file), 0, 0) if os.path.isfile(file) else None
        return None

    def _name(self, token: re.Match[str]) -> syntax.Name:
        version = int(token["version"]) if token["version"] else None
        span = Span(self.source, *token.span())
        return syntax.Name(span, token["name"], token["domain"].rstrip("."), version)


def operator(name: syntax.Name) -> signatures.Signature | None:
    domain = "" if name.domain == "ai.onnx" else name.domain
    return signatures.signature(domain, name.name, name.version or signatures.LANGUAGE_OPSET)


def _is_keyword(name: syntax.Name) -> bool:
    """The `axes` of `axes=a`."""
    return bool(re.match(r"=[^=>]", name.span.source.text[name.span.end : name.span.end + 2]))


def _with_includes(items: list[syntax.Item], seen: set[str]) -> Iterator[syntax.Item]:
    """Included items come first, since a file's own names win."""
    for item in items:
        source = _read(item.path) if isinstance(item, syntax.Include) else None
        if source and (key := os.path.realpath(source.name)) not in seen:
            seen.add(key)
            yield from _with_includes(parse(source)[0], seen)
    yield from items


def _read(path: syntax.String) -> Source | None:
    file = Path(path.span.source.folder, path.value)
    file = file if os.path.isfile(file) else shipped_targets().get(path.value, file)
    try:
        return Source.read(file) if os.path.isfile(file) else None
    except UsageError:
        return None


def _python_function(path: syntax.String, name: str) -> Span | None:
    """Found by reading the file, never by running it."""
    if (source := _read(path)) is None:
        return None
    found = re.search(rf"^(?:def\s+)?({name})\s*[(=:]", source.text, re.MULTILINE)
    return Span(source, *(found.span(1) if found else (0, 0)))
