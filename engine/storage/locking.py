"""Keeps writers of one folder apart.

The lock is on the folder itself, so there is no lock file, and it ends with its process.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path, *, alone: bool) -> Iterator[None]:
    """Wait for the folder's lock, or for a share in it. Not every system can lock a folder."""
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
                held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may hold a copy
        yield
