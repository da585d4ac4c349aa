"""A process that runs native code for this one, so that a crash or a hang is only an error.

It is a new interpreter and no fork, and it does not import the caller's `__main__`. If the caller
dies, the guard of the child's scratch folder kills the child.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from ..errors import UsageError
from . import child_loop
from .failures import Crashed, TooSlow
from .scratch import ScratchFolder

_T = TypeVar("_T")

_TAIL_BYTES, _TAIL_LINES = 600, 3
_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
_EXIT_SECONDS = 5  # for a process that has closed its pipe
_SERVE = f"import {child_loop.__name__} as loop; loop.serve()"
_WITH_OUR_PATH = "import sys; sys.path[:] = sys.argv[1:]"
# Another interpreter keeps its own packages. It gets a bare `onnx_rules`, from which it imports
# only modules that need nothing but NumPy.
_WITH_OUR_PACKAGE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "package = sys.modules['onnx_rules'] = type(sys)('onnx_rules'); package.__path__ = sys.argv[1:]"
)


class Child:
    """Starts on the first call, and again after a death. Threads take turns.

    Messages call it `name`. It keeps the environment and working folder that it started with.
    `python` is an interpreter to use instead of this one.
    """

    def __init__(self, name: str, python: str | None = None) -> None:
        self._name, self._python = name, python
        self._process: _Process | None = None
        self._lock = threading.Lock()
        _children.add(self)

    def call(
        self,
        function: Callable[..., _T],
        *arguments: Any,
        seconds: float | None = None,
        memory: int | None = None,
    ) -> _T:
        """`function(*arguments)` there. All must pickle, so the function must be importable.

        `memory` is how many more bytes the process may take meanwhile; only Linux enforces it.
        A `RewriteError` comes through as it is. Other failures are `Raised`, `TooLarge`,
        `Crashed` and `TooSlow`; with the last two, what the process held is lost.
        """
        request = child_loop.packed((function, arguments, memory))
        with self._lock:
            process = self._started()
            try:
                succeeded, result = process.exchange(request, seconds)
            except BaseException:  # Ctrl-C too: the answer would be taken for the next call's
                self.close()
                raise
        if not succeeded:
            raise result
        return result  # type: ignore[no-any-return]

    @property
    def folder(self) -> Path:
        """For scratch files. It goes with the process, whose own temporary files lie there too."""
        with self._lock:
            return self._started().folder

    def last_words(self) -> str:
        """The end of what the latest call printed, as a clause to add to a message."""
        return self._process.last_words() if self._process else ""

    @property
    def running(self) -> bool:
        return self._process is not None

    def close(self) -> None:
        """End the process and those that it started."""
        process, self._process = self._process, None
        if process:
            process.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _started(self) -> _Process:
        if self._process and not self._process.alive:
            self.close()
        if self._process is None:
            try:
                self._process = _Process(self._name, self._python)
            except OSError as error:
                raise UsageError(f"cannot start a process for {self._name}: {error}") from error
        return self._process

    def _disown(self) -> None:
        """In a fork, which must neither use the original's process nor keep it alive."""
        self._lock = threading.Lock()
        if self._process:
            self._process.disown()
            self._process = None


class _Process:
    def __init__(self, name: str, python: str | None) -> None:
        self._name = name
        self._ready = self._late = False
        scratch = ScratchFolder()
        self.folder = scratch.path
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.folder))
        # NumPy's threads would each reserve memory, and count against an inherited limit.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **temporary}
        with open(self.folder / child_loop.LOG, "ab") as log:
            self._worker = subprocess.Popen(
                _command(python),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # out of the terminal's reach, and ended as a group
            )
        self.end = weakref.finalize(self, _end, self._worker, scratch)
        scratch.kill_with_owner(self._worker.pid)

    @property
    def alive(self) -> bool:
        return self._worker.poll() is None

    def exchange(self, request: child_loop.Message, seconds: float | None) -> Any:
        to, back = self._worker.stdin, self._worker.stdout
        assert to and back
        timer = None if seconds is None else threading.Timer(seconds, self._time_out)
        try:
            if not self._ready:
                child_loop.await_greeting(back)
                self._ready = True
            if timer:
                timer.start()
            child_loop.write(to, request)
            answer = child_loop.read(back)
        except (EOFError, OSError):
            if not self._late:
                raise Crashed(f"{self._name} {self._fate()}{self.last_words()}") from None
        finally:
            if timer and timer.is_alive():
                timer.cancel()
                timer.join()
        if self._late:
            raise TooSlow(f"{self._name} was still running after {seconds:g} seconds")
        return child_loop.unpacked(answer)

    def _time_out(self) -> None:
        self._late = True
        _kill(self._worker)

    def _fate(self) -> str:
        try:
            status = self._worker.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"ended its process with status {status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"crashed with {names.get(-status, f'signal {-status}')}"

    def last_words(self) -> str:
        lines = []
        with suppress(OSError), open(self.folder / child_loop.LOG, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:]
        uncolored = _COLOR_CODE.sub("", " ".join(lines))
        text = "".join(c if c.isprintable() else " " for c in uncolored)
        return text and f", after printing: {' '.join(text.split())}"

    def disown(self) -> None:
        self.end.detach()
        self._worker.returncode = 0  # not this one's to wait for
        _close_pipes(self._worker)


def _command(python: str | None) -> list[str]:
    if python:
        return [python, "-uc", f"{_WITH_OUR_PACKAGE}; {_SERVE}", str(Path(__file__).parents[1])]
    paths = (os.path.abspath(path) for path in sys.path if isinstance(path, str))
    return [sys.executable, "-uc", f"{_WITH_OUR_PATH}; {_SERVE}", *paths]


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()


def _end(process: subprocess.Popen[bytes], scratch: ScratchFolder) -> None:
    _kill(process)
    _close_pipes(process)
    process.wait()
    scratch.close()


def _after_fork() -> None:
    for child in _children:
        child._disown()


_children: weakref.WeakSet[Child] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
