"""The language server. It reads rule files and never runs their Python."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from onnx_rules.dsl import syntax
from onnx_rules.dsl.diagnostics import Diagnostic, RuleError
from onnx_rules.dsl.formatter import format_source
from onnx_rules.dsl.loader import Loader
from onnx_rules.dsl.parser import parse
from onnx_rules.dsl.source import Source, Span

from ..errors import UsageError
from . import lsp_help
from .lsp_cursor import Cursor

_NAME = "onnx-rules"
_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}

server = LanguageServer(_NAME, version(_NAME), types.TextDocumentSyncKind.Full)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    _check(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(params: types.DidSaveTextDocumentParams) -> None:
    for document in list(server.workspace.text_documents.values()):  # any may include this one
        _check(document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    _publish(params.text_document.uri, [])


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    text = lsp_help.hover(_cursor(params.text_document.uri, params.position))
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))
def _complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    return lsp_help.completions(_cursor(params.text_document.uri, params.position))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _define(params: types.DefinitionParams) -> types.Location | None:
    cursor = _cursor(params.text_document.uri, params.position)
    if (span := cursor.definition()) is None:
        return None
    return types.Location(_uri(span, cursor.source, params.text_document.uri), _range(span))


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _format(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    try:
        source = _source(params.text_document.uri)
        text = format_source(source)
    except UsageError:
        return None  # the diagnostics say why
    whole = _range(Span(source, 0, len(source.text)))
    return [] if text == source.text else [types.TextEdit(whole, text)]


def _check(uri: str) -> None:
    try:
        source = _source(uri)
    except UsageError as error:
        start = types.Position(0, 0)
        _publish(uri, [types.Diagnostic(types.Range(start, start), str(error), source=_NAME)])
        return
    try:
        found = [w for w in Loader().text(source).warnings if w.span.source is source]
    except RuleError as error:
        found = list(error.diagnostics)
    _publish(uri, [_diagnostic(diagnostic, source, uri) for diagnostic in found])


def _diagnostic(found: Diagnostic, source: Source, uri: str) -> types.Diagnostic:
    span, message = found.span, "\n".join(filter(None, [found.message, found.mend]))
    related = None
    if span.source is not source:
        place = types.Location(_uri(span, source, uri), _range(span))
        related = [types.DiagnosticRelatedInformation(place, found.message)]
        span, message = (
            _include_of(span.source, source),
            f"{span.source.name}:{span.line}: {message}",
        )
    severity = _SEVERITIES[found.severity]
    return types.Diagnostic(
        _range(span), message, severity, source=_NAME, related_information=related
    )


def _include_of(other: Source, source: Source) -> Span:
    """Where to show a mistake of another file: on its `include`, or else on the first one."""
    paths = [item.path for item in parse(source)[0] if isinstance(item, syntax.Include)]
    direct = [path for path in paths if source.folder / path.value == other.path]
    return (direct or paths)[0].span


def _publish(uri: str, diagnostics: Sequence[types.Diagnostic]) -> None:
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics))


def _source(uri: str) -> Source:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    text = server.workspace.get_text_document(uri).source
    return Source.of(text, path or uri, Path(path) if path else None)


def _uri(span: Span, source: Source, uri: str) -> str:
    return uri if span.source is source else Path(os.path.abspath(span.source.name)).as_uri()


def _cursor(uri: str, position: types.Position) -> Cursor:
    source = _source(uri)
    lines = source.text.split("\n")
    row = min(position.line, len(lines) - 1)
    units = server.workspace.position_codec.client_num_units
    column = used = 0
    while column < len(lines[row]) and used < position.character:
        used += units(lines[row][column])
        column += 1
    return Cursor(source, sum(len(line) + 1 for line in lines[:row]) + column)


def _range(span: Span) -> types.Range:
    def position(offset: int) -> types.Position:
        line, column = span.source.position(offset)
        before = span.source.line(line)[: column - 1]
        return types.Position(line - 1, server.workspace.position_codec.client_num_units(before))

    return types.Range(position(span.start), position(span.end))
