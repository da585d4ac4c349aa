"""Worker processes for `-j`.

A ProcessPoolExecutor fails all its work when one process dies, and cannot stop work under way.
Here each process has its own pipe, so a crash fails one call and the process is replaced.
A worker dies with the command, so nothing is written once that has been killed.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, ParamSpec, TypeVar

from ..errors import UsageError, plain_error
from .process import tune

_P = ParamSpec("_P")
_T = TypeVar("_T")
_GRACE_SECONDS = 3
_SAFE_PATH = "PYTHONSAFEPATH"
_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


class Workers(Executor):
    """Up to `count` processes, each fed by a thread of its own. Leaving `with` stops them.

    A call raises `UsageError` as it is, and `ChildProcessError` for a crash or any other exception.
    """

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._lock = threading.Lock()
        self._processes: list[BaseProcess] = []
        self._stopped = False

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        return self._threads.submit(self._call, (fn, args, kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._stopped = True
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join(_GRACE_SECONDS)
            process.kill()
        # The threads end last, as on Linux a worker is killed when its thread ends.
        self._threads.shutdown(cancel_futures=True)

    def _call(self, call: object) -> Any:
        if getattr(self._own, "worker", None) is None:
            self._own.worker = self._start()
        process, pipe = self._own.worker
        try:
            pipe.send(call)
            answer = pipe.recv()
        except (EOFError, OSError):
            self._own.worker = None
            pipe.close()
            process.join()
            raise ChildProcessError(_cause_of_death(process.exitcode)) from None
        if isinstance(answer, UsageError | ChildProcessError):
            raise answer
        return answer

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with self._lock, theirs, _safe_path() as was_safe, _interrupts_blocked():
            if self._stopped:
                raise ChildProcessError("the run was stopped")
            process = context.Process(target=_serve, args=(theirs, was_safe))
            process.start()
            self._processes.append(process)
        return process, ours


@contextmanager
def _safe_path() -> Iterator[bool]:
    """Keep new interpreters from importing files of the working folder, such as a `signal.py`.

    multiprocessing starts them with `python -c`. Yields whether the user had seen to this already.
    """
    was_safe = bool(os.environ.get(_SAFE_PATH))
    if not was_safe:
        os.environ[_SAFE_PATH] = "1"
    try:
        yield was_safe
    finally:
        if not was_safe:
            del os.environ[_SAFE_PATH]


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Ctrl-C reaches the whole process group. Children inherit the block, and the parent acts."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection, keeps_safe_path: bool) -> None:
    _die_with_parent()
    if not keeps_safe_path:  # the scripts that a runner starts may need their own folder
        del os.environ[_SAFE_PATH]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune()
    with suppress(EOFError, ConnectionError):
        while True:
            function, args, kwargs = pipe.recv()
            try:
                pipe.send(function(*args, **kwargs))
            except UsageError as error:
                pipe.send(plain_error(error))
            except Exception as error:
                pipe.send(ChildProcessError(str(plain_error(error))))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux":
        # The kernel also stops native code that holds the interpreter's lock. It does so when the
        # thread that started this process ends, and that lasts until `Workers.shutdown`.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # This serves other systems, and a parent that died while this process was starting.
    threading.Thread(target=watch, daemon=True).start()


def _cause_of_death(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the process exited with status {code}"
    hint = "; it may have run out of memory" if code == -9 else ""
    return f"the process died of signal {-code} ({signal.strsignal(-code)}){hint}"
