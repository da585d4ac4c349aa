"""The command as a process of its own, with workers."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from support import gone

from onnx_rules.cli.workers import Workers

COMMAND = [sys.executable, "-c", "from onnx_rules.cli import main; main()"]
# On a model of width 5 the rule's process dies; on one of width 6 it hangs, and on one of
# width 7 it hangs in native code that holds the interpreter's lock.
TROUBLE = """
import ctypes, os, pathlib, signal, time

def minus_one(width):
    if width == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    if width == 6:
        pathlib.Path("starting").write_text(str(os.getpid()))
        os.rename("starting", "hanging")
        time.sleep(60)
    if width == 7:
        pathlib.Path("starting").write_text(str(os.getpid()))
        os.rename("starting", "hanging")
        ctypes.PyDLL(None).sleep(60)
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


def await_file(name, process):
    while not Path(name).exists():
        assert process.poll() is None
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("width", [6, 7])
def test_the_workers_die_with_a_killed_command(make, width):
    make("in/a.onnx", "y = Neg(x)", width=width)
    make("in/b.onnx", "y = Neg(x)")
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    with subprocess.Popen(
        [*COMMAND, "in", "--in-place", "-r", "trouble.rule", "-j", "1"]
    ) as command:
        await_file("hanging", command)
        command.kill()
    assert gone(int(Path("hanging").read_text()))
    assert {path: path.read_bytes() for path in Path("in").iterdir()} == before


WAITING_RUNNER = """
import os, time
import onnxruntime

def run(path, feeds):
    open("started", "w").close()
    for _ in range(3000):
        if os.path.exists("go"):
            break
        time.sleep(0.02)
    return onnxruntime.InferenceSession(path).run(None, feeds)
"""


def start_on_back_end(*arguments, hangup=signal.SIG_DFL):
    Path("chip.py").write_text(WAITING_RUNNER)
    Path("tmp").mkdir()
    return subprocess.Popen(
        [*COMMAND, *arguments, "--target", "chip.py"],
        env=os.environ | {"TMPDIR": os.path.abspath("tmp")},
        preexec_fn=partial(signal.signal, signal.SIGHUP, hangup),
    )


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["in/a.onnx", "--dry-run"], signal.SIGHUP),
        (["in", "--dry-run", "-j", "1"], signal.SIGTERM),
        (["in", "--dry-run", "-j", "1"], signal.SIGKILL),
        (["diagnose", "in/a.onnx"], signal.SIGKILL),
    ],
)
def test_no_signal_leaves_a_copy_of_the_model(make, arguments, ending):
    make("in/a.onnx")
    make("in/b.onnx")
    with start_on_back_end(*arguments) as command:
        await_file("started", command)
        assert list(Path("tmp").rglob("*.onnx"))
        command.send_signal(ending)
    assert command.returncode == (-ending if ending == signal.SIGKILL else 128 + ending)
    assert any(time.sleep(0.01) or not os.listdir("tmp") for _ in range(1000))


def test_nohup_keeps_the_command_going(make):
    make("m.onnx")
    with start_on_back_end("m.onnx", "-o", "out.onnx", hangup=signal.SIG_IGN) as command:
        await_file("started", command)
        command.send_signal(signal.SIGHUP)
        Path("go").touch()
    assert (command.returncode, Path("out.onnx").exists(), os.listdir("tmp")) == (0, True, [])


def test_workers_import_nothing_from_the_working_folder(make):
    make("in/a.onnx")
    make("in/b.onnx")
    for module in ("signal", "pickle", "threading"):
        Path(f"{module}.py").write_text("open('ran', 'w').close()")
    # Like the installed script, and unlike -c, a script elsewhere leaves this folder off the path.
    Path("in/main.py").write_text(f"if __name__ == '__main__': {COMMAND[-1]}")
    done = subprocess.run([sys.executable, "in/main.py", "in", "--dry-run", "-j", "1"])
    assert (done.returncode, Path("ran").exists()) == (0, False)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
@pytest.mark.parametrize(
    "arguments", [["compare", "a.onnx", "b.onnx"], ["diagnose", "a.onnx", "--target", "chip.py"]]
)
def test_inputs_too_large_for_the_memory_get_no_traceback(make, arguments):
    make("a.onnx", "y = Sin(x)", width=10**10)
    make("b.onnx", "y = Cos(x)", width=10**10)
    Path("chip.py").write_text("def run(path, feeds):\n    return list(feeds.values())")
    limit = partial(resource.setrlimit, resource.RLIMIT_AS, (3 << 30, 3 << 30))
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, preexec_fn=limit)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "memory" in done.stdout + done.stderr


def test_an_idle_worker_ends_in_order_with_its_environment_unchanged(capfd, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Workers(1) as workers:
        workers.submit(print, "buffered").result()
        assert workers.submit(os.getenv, "PYTHONSAFEPATH").result() is None
    assert (capfd.readouterr().out, os.getenv("PYTHONSAFEPATH")) == ("buffered\n", None)
