"""The command as a process of its own, with workers."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-c", "from onnx_rules.cli import main; main()"]
# On a model of width 5 the rule's process dies; on one of width 6 it hangs.
TROUBLE = """
import os, pathlib, signal, time

def minus_one(width):
    if width == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    if width == 6:
        pathlib.Path("starting").write_text(str(os.getpid()))
        os.rename("starting", "hanging")
        time.sleep(60)
    return -1
"""


@pytest.fixture(autouse=True)
def trouble(in_scratch_folder):
    Path("trouble.py").write_text(TROUBLE)
    Path("trouble.rule").write_text(
        'from "trouble.py" import minus_one\nNeg(x) => Mul(x, minus_one(shape(x)[1]))'
    )


def test_help_imports_neither_onnx_nor_rich():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--in-place" in done.stdout and "click" in imported
    assert not imported & {"onnx", "onnx_ir", "numpy", "rich", "lark"}


def test_bad_models_and_crashes_fail_alone(make):
    make("in/a.onnx", "y = Neg(x)", width=5)
    make("in/deep/c.ONNX", "y = Neg(x)")
    make("in/d.onnxtxt", "y = Neg(x)")
    Path("in/b.onnx").touch()
    command = [*COMMAND, "in", "-o", "in/out", "-r", "trouble.rule", "-j", "2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    records = {r["source"]: r for r in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1
    assert "signal 9" in records["in/a.onnx"]["error"]
    assert records["in/b.onnx"]["error"] == "the file is empty"
    assert records["in/deep/c.ONNX"]["destination"] == "in/out/deep/c.ONNX"
    assert sorted(p.name for p in Path("in/out").rglob("*.*")) == ["c.ONNX", "d.onnxtxt"]
    assert len(done.stderr.splitlines()) == 2


def test_ctrl_c_stops_the_workers(make):
    make("in/a.onnx", "y = Neg(x)")
    make("in/b.onnx", "y = Neg(x)", width=6)
    make("in/c.onnx", "y = Neg(x)")
    command = [*COMMAND, "in", "-o", "out", "-r", "trouble.rule", "-j", "1"]
    # A shell's background job ignores SIGINT, and so would the command, unlike in a terminal.
    heeds_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=heeds_ctrl_c
    ) as process:
        while not Path("hanging").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert (process.returncode, errors) == (130, "interrupted\n")
    assert os.listdir("out") == ["a.onnx"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("hanging").read_text()), 0)


def test_a_terminal_gets_a_progress_bar(make):
    make("m.onnx", "y = Neg(x)")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "m.onnx", "--dry-run", "-r", "trouble.rule"]
    environment = os.environ | {"TERM": "xterm"}
    screen = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert b"0/1" in screen and b"1 -> 1 nodes" in screen
