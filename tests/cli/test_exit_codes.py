"""Exit code 2 means that nothing was written, and no failure ends in a traceback."""

import errno
import json
import os
from pathlib import Path

import pytest

from onnx_rules import storage
from onnx_rules.cli.workers import Workers
from onnx_rules.errors import UsageError
from onnx_rules.storage import atomic
from onnx_rules.tools import diagnose

LACKS_SOFTMAX = """
import onnxruntime

def run(path, feeds):
    assert b"Softmax" not in open(path, "rb").read()
    return onnxruntime.InferenceSession(path).run(None, feeds)
"""


@pytest.fixture(autouse=True)
def original(in_scratch_folder, make):
    make("m.onnx")
    Path("file").touch()
    Path("folder.html").mkdir()
    return Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    "call",
    [
        "m.onnx --in-place --rename x=z --report file/deep/r.html",
        "m.onnx --in-place --rename x=z --report folder.html",
        "m.onnx -o r.html --report r.html",
        "compare m.onnx m.onnx --report file/r.html",
        "diagnose m.onnx --target cpu --save file/deep",
        "check lower/softmax --save file",
    ],
)
def test_a_place_that_cannot_be_written_is_refused_first(rewrite, original, call):
    result = rewrite(*call.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert sorted(os.listdir()) == ["file", "folder.html", "m.onnx"]
    assert Path("m.onnx").read_bytes() == original


def test_a_report_that_fails_after_the_model_is_written_exits_with_1(rewrite, monkeypatch):
    def full_disk(pieces, path, write=atomic.write):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(pieces, path)

    monkeypatch.setattr(atomic, "write", full_disk)
    result = rewrite("m.onnx", "-o", "out.onnx", "--report", "r.html")
    assert (result.exit_code, Path("out.onnx").exists()) == (1, True)
    assert result.stderr == "r.html: the report cannot be written: No space left on device\n"


def test_a_wrong_call_that_shows_after_a_save_exits_with_1(rewrite, monkeypatch):
    def findings(*arguments, real=diagnose.Examination.findings):
        yield from real(*arguments)
        raise UsageError("chip.py fails to load")

    monkeypatch.setattr(diagnose.Examination, "findings", findings)
    Path("chip.py").write_text(LACKS_SOFTMAX)
    result = rewrite("diagnose", "m.onnx", "--target", "chip.py", "--save", "saved")
    assert (result.exit_code, result.stderr) == (1, "chip.py fails to load\n")
    assert list(Path("saved").rglob("model.onnx"))


@pytest.mark.parametrize(
    "call",
    [
        "m.onnx --dry-run",
        "compare m.onnx m.onnx",
        "diagnose m.onnx --target cpu",
        "explain m.onnx",
        "find Softmax(x) m.onnx",
        "show m.onnx --node y",
    ],
)
@pytest.mark.parametrize(
    ("error", "words"), [(MemoryError(), "out of memory"), (RecursionError("too deep"), "too deep")]
)
def test_a_model_that_is_too_large_gets_one_line(rewrite, monkeypatch, call, error, words):
    def load(path):
        raise error

    monkeypatch.setattr(storage, "load", load)
    result = rewrite(*call.split())
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, line.endswith(words)) == (1, True)
    if call.startswith("compare"):
        assert json.loads(rewrite(*call.split(), "--json").stdout)["error"] == line


def test_a_worker_that_runs_out_of_memory_says_so_and_goes_on(capfd):
    with Workers(1) as workers:
        pid = workers.submit(os.getpid).result()
        with pytest.raises(ChildProcessError, match=r"^out of memory$"):
            workers.submit(bytearray, 1 << 60).result()
        assert workers.submit(os.getpid).result() == pid
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "python", ["import sys\nsys.exit(0)", "import sys\ndef holds():\n    sys.exit(0)"]
)
def test_python_that_exits_is_no_success(rewrite, python):
    Path("exits.py").write_text(python)
    Path("r.rule").write_text(
        'from "exits.py" import holds\nrule r:\n    Softmax(x, **_) => x\n    when holds()\n'
    )
    result = rewrite("m.onnx", "-o", "out.onnx", "-r", "r.rule")
    assert result.exit_code != 0
    assert "SystemExit: 0" in result.stderr
    assert not Path("out.onnx").exists()
