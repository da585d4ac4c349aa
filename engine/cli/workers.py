"""Worker processes for `-j`.

A ProcessPoolExecutor fails all its work when one process dies, and cannot stop work under way.
Here each process has its own pipe, so a crash fails one call and the process is replaced.
"""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, ParamSpec, TypeVar

from ..errors import RewriteError, UsageError
from .process import tune

_P = ParamSpec("_P")
_T = TypeVar("_T")
_GRACE_SECONDS = 3


class Workers(Executor):
    """Up to `count` processes, each fed by a thread of its own. Leaving `with` stops them.

    A `RewriteError` comes back as a `UsageError`. Any other exception ends its process.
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
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._stopped = True
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join(_GRACE_SECONDS)
            process.kill()
        self._threads.shutdown()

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
        if isinstance(answer, UsageError):
            raise answer
        return answer

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with self._lock, theirs, _interrupts_blocked():
            if self._stopped:
                raise ChildProcessError("the run was stopped")
            process = context.Process(target=_serve, args=(theirs,))
            process.start()
            self._processes.append(process)
        return process, ours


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


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune()
    with suppress(EOFError, ConnectionError):
        while True:
            function, args, kwargs = pipe.recv()
            try:
                pipe.send(function(*args, **kwargs))
            except RewriteError as error:
                pipe.send(UsageError(str(error)))


def _cause_of_death(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the process exited with status {code}"
    hint = "; it may have run out of memory" if code == -9 else ""
    return f"the process died of signal {-code} ({signal.strsignal(-code)}){hint}"
