"""Drives `rewrite lsp` in a process of its own through pygls' client."""

import asyncio
import sys

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

CURSOR = "\N{CARET}"
LIBRARY = "# Twice as much.\ndef twice(x) = x + x\n\nop my.Gate(x, mode: int = 1) -> y\n"
PYTHON = "open(__file__ + '.ran', 'w')\n\n\ndef helper(x):\n    return x\n"
HEADER = 'include "library.rule"\nfrom "helpers.py" import helper\n'


class Editor:
    def __init__(self, folder):
        self.folder = folder
        self.document = types.TextDocumentIdentifier((folder / "my file.rule").as_uri())
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("test", "1")
        self.published = asyncio.Queue()
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published.put_nowait(params.diagnostics)
        )

    def wait(self, request, *arguments):
        async def ask():
            return await asyncio.wait_for(request(*arguments), 60)

        return self.loop.run_until_complete(ask())

    def notify(self, method, params):
        """Send a notification, and return the diagnostics that answer it."""

        async def send():
            method(params)
            return list(await self.published.get())

        return self.wait(send)

    def type(self, text):
        document = types.VersionedTextDocumentIdentifier(1, self.document.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        params = types.DidChangeTextDocumentParams(document, [change])
        return self.notify(self.client.text_document_did_change, params)

    def at_cursor(self, request, params, text):
        self.type(text.replace(CURSOR, ""))
        *above, line = text.split(CURSOR)[0].split("\n")
        position = types.Position(len(above), len(line.encode("utf-16-le")) // 2)
        return self.wait(request, params(self.document, position))

    def hover(self, text):
        found = self.at_cursor(self.client.text_document_hover_async, types.HoverParams, text)
        return found and found.contents.value

    def complete(self, text):
        request = self.client.text_document_completion_async
        return [item.label for item in self.at_cursor(request, types.CompletionParams, text) or []]

    def define(self, text):
        request = self.client.text_document_definition_async
        found = self.at_cursor(request, types.DefinitionParams, text)
        return found and (found.uri.rpartition("/")[2], str(found.range))

    def format(self, text):
        self.type(text)
        params = types.DocumentFormattingParams(self.document, types.FormattingOptions(4, True))
        return self.wait(self.client.text_document_formatting_async, params)


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("workspace"))
    (editor.folder / "library.rule").write_text(LIBRARY)
    (editor.folder / "helpers.py").write_text(PYTHON)
    client = editor.client
    command = "from onnx_rules.cli import main; main()"
    editor.wait(client.start_io, sys.executable, "-c", command, "lsp", "--stdio")
    editor.wait(client.initialize_async, types.InitializeParams(types.ClientCapabilities()))
    item = types.TextDocumentItem(editor.document.uri, "onnx-rules", 0, "")
    assert not editor.notify(client.text_document_did_open, types.DidOpenTextDocumentParams(item))
    yield editor
    editor.wait(client.shutdown_async, None)
    client.exit(None)
    editor.wait(client.stop)
    editor.loop.close()


def test_errors_come_and_go_as_one_types(editor):
    first, second = editor.type('my.Op(x, s="\N{GRINNING FACE}") => Rellu(x)\r\nAbs(x) => y\r\n')
    assert (str(first.range), str(second.range)) == ("0:20-0:25", "1:10-1:11")
    assert first.message == "unknown operator Rellu\ndid you mean Relu?"
    assert editor.type("Abs(x) => Relu(x)") == []


def test_attribute_access_in_a_guard_is_an_error(editor):
    [found] = editor.type("Abs(x) => x when x.shape[0] != 4")
    assert str(found.range) == "0:17-0:24" and "write shape(x)" in found.message


def test_a_shadowed_rule_is_a_warning(editor):
    [found] = editor.type("Abs(x) => x\nAbs(x) => Relu(x)")
    assert (found.severity, found.range.start.line) == (types.DiagnosticSeverity.Warning, 1)


def test_a_mistake_in_an_included_file_shows_on_its_include_until_that_is_saved(editor):
    (editor.folder / "bad.rule").write_text("\nAbs(x) => y")
    [found] = editor.type(HEADER + 'include "bad.rule"')
    assert str(found.range) == "2:8-2:18"
    assert "bad.rule:2: " in found.message
    (editor.folder / "bad.rule").write_text("Abs(x) => x")
    saved = types.TextDocumentIdentifier((editor.folder / "bad.rule").as_uri())
    params = types.DidSaveTextDocumentParams(saved)
    assert editor.notify(editor.client.text_document_did_save, params) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Soft{CURSOR}max(x", "Softmax(input, axis: int = -1) -> output"),
        (f"Soft{CURSOR}max@11(x) => x", "axis: int = 1"),
        (f"Transpose(Abs(x), pe{CURSOR}rm=p) => x", "perm?: ints"),
        (f"Abs(x) => x when ra{CURSOR}nk(x) == 1", "The number of dimensions."),
        (f"{HEADER}Abs(x) => tw{CURSOR}ice(x)", "Twice as much."),
        (f"{HEADER}my.Ga{CURSOR}te(x) => x", "mode: int = 1"),
    ],
)
def test_hover(editor, text, expected):
    assert expected in editor.hover(text)


@pytest.mark.parametrize("text", [CURSOR, f"# Soft{CURSOR}max", f"Abs(x) => {CURSOR}x"])
def test_no_hover(editor, text):
    assert editor.hover(text) is None


def test_completion_in_unfinished_text(editor):
    labels = editor.complete(f"{HEADER}rule r:\n    ReduceSum(Abs(value), {CURSOR}")
    assert labels[:5] == ["data=", "axes=", "keepdims=", "noop_with_empty_axes=", "value"]
    assert {"twice", "helper", "my.Gate", "Softmax", "rank", "when", "float16"} <= set(labels)
    assert editor.complete(f"{HEADER}my.Gate(x, {CURSOR}")[:2] == ["x=", "mode="]
    assert editor.complete(f"{HEADER}my.{CURSOR}") == ["Gate"]
    assert "Scaler" in editor.complete(f"ai.onnx.ml.Sc{CURSOR}")
    assert editor.complete(f"# a comment {CURSOR}") == []
    assert "Softmax" in editor.complete(CURSOR)


@pytest.mark.parametrize(
    ("text", "file", "place"),
    [
        (f"{HEADER}Abs(x) => tw{CURSOR}ice(x)", "library.rule", "1:4-1:9"),
        (f"{HEADER}my.G{CURSOR}ate(x) => x", "library.rule", "3:3-3:10"),
        (f"{HEADER}Abs(x) => hel{CURSOR}per(x)", "helpers.py", "3:4-3:10"),
        (f'include "lib{CURSOR}rary.rule"', "library.rule", "0:0-0:0"),
        (f"Abs(x) => {CURSOR}y\n  where y = -x", "my%20file.rule", "1:8-1:9"),
        (f"O{CURSOR}p(x) => x\n  for Op in (Abs, Neg)", "my%20file.rule", "1:6-1:8"),
        (f"Abs(p) => p\nrule p: Transpose(x, perm=p) => {CURSOR}p", "my%20file.rule", "1:26-1:27"),
    ],
)
def test_go_to_definition(editor, text, file, place):
    assert editor.define(text) == (file, place)


def test_fields_tables_and_typed_constants(editor):
    record = "def pair(x) = {left: x, right: -x}\nAbs(x) => "
    assert editor.complete(f"{record}x where p = pair(x) when p.{CURSOR}") == ["left", "right"]
    assert "strides" in editor.complete(f"Conv(x, w, **rest) => x when rest.{CURSOR}")
    assert editor.define(f"{record}p.ri{CURSOR}ght where p = pair(x)")[1] == "0:24-0:33"
    assert editor.define(f"{record}{CURSOR}p.right where p = pair(x)")[1] == "1:24-1:25"
    (editor.folder / "t.json").write_text('{"k": 1}')
    assert editor.define(f'Abs(x) => x * table("t{CURSOR}.json").k')[0] == "t.json"
    assert "constant of this type" in editor.hover(f"Abs(x) => x + in{CURSOR}t8(0)")
    assert {"phase", "inside"} <= set(editor.complete(CURSOR))


def test_a_file_that_includes_itself_ends(editor):
    (editor.folder / "loop.rule").write_text('include "loop.rule"\ndef again(x) = x')
    assert "again" in editor.complete(f'include "loop.rule"\n{CURSOR}')


def test_formatting(editor):
    [edit] = editor.format("Abs( x )=>x\n\n\n")
    assert (str(edit.range), edit.new_text) == ("0:0-3:0", "Abs(x) => x\n")
    assert not editor.format("Abs(x) => x\n")
    assert not editor.format("Abs(x => x\n")


def test_python_is_never_run(editor):
    text = f"{HEADER}Abs(x) => hel{CURSOR}per(x)"
    assert editor.type(text.replace(CURSOR, "")) == []
    assert editor.hover(text) and editor.complete(text) and editor.define(text)
    assert not list(editor.folder.glob("*.ran"))
