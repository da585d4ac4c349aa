"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .layout import Piece, write_pieces


def write(pieces: Iterable[Piece], path: Path, like: Path | None = None) -> None:
    """Replace `path` by a file with the permissions of `like`, by default its own.

    A symbolic link at `path` is replaced, and its target stays as it is.
    """
    like = like or path
    temporary = path.with_name(f".rewrite-{secrets.token_hex(8)}.tmp")
    try:
        anonymous = _anonymous_file(path.parent)
        with anonymous or temporary.open("xb") as file:
            write_pieces(pieces, file)
            file.flush()
            os.fsync(file.fileno())
            if anonymous:
                _give_name(file, temporary)
        if like.exists():
            with suppress(PermissionError):  # not every file system has modes
                shutil.copymode(like, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _anonymous_file(folder: Path) -> BinaryIO | None:
    """A file without a name, where the system has them: not even a kill leaves it behind."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir("/proc/self/fd"):
        return None
    try:
        return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _give_name(file: BinaryIO, path: Path) -> None:
    # Any `src_dir_fd` makes Python call linkat, which unlike link follows the entry in /proc.
    descriptor = file.fileno()
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


def _sync_folder(folder: Path) -> None:
    """Keep renames in order through a power cut, where folders can be synced."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
