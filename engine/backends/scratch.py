"""Temporary folders that are removed however this process ends, SIGKILL included.

Each has a guard: an idle process that reads a pipe from this one. The system closes the pipe when
this process dies, and the guard then clears up. See `scratch_guard`.
"""

from __future__ import annotations

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import ModelError

_GUARD = Path(__file__).with_name("scratch_guard.py")


class ScratchFolder:
    """A new folder in TMPDIR. It lasts until `close`, or until nothing refers to it."""

    def __init__(self) -> None:
        name = f"onnx-rules-{secrets.token_hex(8)}"
        self.path = Path(tempfile.gettempdir(), name).absolute()
        # The guard starts first, so the folder is never unguarded. In a session of its own, it
        # gets none of the signals that a terminal or a shell sends to this process's group.
        self._guard = subprocess.Popen(
            [sys.executable, "-IS", _GUARD, self.path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _remove, self.path, self._guard)
        _folders.add(self)
        self.path.mkdir(mode=0o700)

    def kill_with_owner(self, leader: int) -> None:
        """If this process dies, the guard kills this process group before it removes the folder."""
        assert self._guard.stdin
        self._guard.stdin.write(f"{leader}\n".encode())

    def _disown(self) -> None:
        """A fork must neither remove the folder nor keep the guard's pipe open."""
        assert self._guard.stdin
        self.close.detach()
        self._guard.stdin.close()
        self._guard.returncode = 0  # it is not the fork's child to wait for


def _remove(path: Path, guard: subprocess.Popen[bytes]) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with guard:  # closes the pipe and waits
        guard.kill()


class _Shared(threading.local):
    folder: ScratchFolder | None = None


_shared = _Shared()
_folders: weakref.WeakSet[ScratchFolder] = weakref.WeakSet()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder for the length of a block. Those of one thread share a guard."""
    try:
        if _shared.folder is None or not _shared.folder.path.is_dir():
            _shared.folder = ScratchFolder()
        made = tempfile.TemporaryDirectory(dir=_shared.folder.path, ignore_cleanup_errors=True)
    except OSError as error:
        raise ModelError(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from error
    with made as folder:
        yield Path(folder)


def _after_fork() -> None:
    for folder in _folders:
        folder._disown()
    _shared.folder = None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
