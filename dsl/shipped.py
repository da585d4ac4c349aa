"""Keeps the shipped packs, once checked, in the user's cache folder, since parsing them is slow.

An entry is used only if the rules, the front end and onnx are as they were. Where the folder cannot
be written, the packs are parsed each time.
"""

import contextlib
import hashlib
import io
import os
import pickle
import sys
import tempfile
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import platformdirs

from onnx_rules.rules import ROOT

from . import signatures
from .rules import RuleFile

if TYPE_CHECKING:
    from .loader import Loader


@cache
def shipped_file(path: Path) -> RuleFile:
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    try:
        entry = _folder() / f"{name}.pickle"
    except (OSError, RuntimeError):
        return _loader().file(path)
    with contextlib.suppress(OSError):
        data = entry.read_bytes()
        if data[:32] == _seal(data[32:]):
            cached: RuleFile = pickle.loads(data[32:])
            return cached
    checked = _loader().file(path)
    with contextlib.suppress(OSError):
        _store(checked, entry)
    return checked


@cache
def _loader() -> "Loader":
    from .loader import Loader

    return Loader()


def _folder() -> Path:
    folder = platformdirs.user_cache_path("onnx-rules", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    # Loading a pickle runs code, so nobody else may be able to put one there.
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(folder)
    return folder


def _seal(data: bytes) -> bytes:
    return hashlib.sha256(_fingerprint() + data).digest()


@cache
def _fingerprint() -> bytes:
    front_end = Path(signatures.__file__).parent
    files = [*ROOT.rglob("*.rule"), *front_end.glob("*.py"), *front_end.glob("*.lark")]
    digest = hashlib.sha256(f"{sys.version} {onnx.__version__}".encode())
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.digest()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Signatures from schemas are compared by identity, so they are looked up again."""
        if type(value) is signatures.Signature and value.has_schema:
            return signatures.signature, (value.domain, value.name, value.version)
        if is_dataclass(kind := type(value)) and hasattr(kind, "__slots__"):
            # Building them anew is quicker than the way in which dataclasses restore slots.
            return kind, tuple(getattr(value, part.name) for part in fields(kind) if part.init)
        return NotImplemented


def _store(checked: RuleFile, entry: Path) -> None:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(checked)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        written = Path(scratch, entry.name)
        written.write_bytes(_seal(buffer.getvalue()) + buffer.getvalue())
        written.replace(entry)
