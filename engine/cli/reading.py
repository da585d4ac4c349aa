"""Reading one model for a command that only looks at it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import ModelError, UsageError
from .terminal import plain

if TYPE_CHECKING:
    import onnx_ir as ir


def read_model(path: Path) -> ir.Model:
    from .. import storage

    if not path.is_file():
        raise UsageError(f"{plain(path)}: there is no such file")
    try:
        return storage.load(path).model
    except ModelError as error:
        raise ModelError(plain(f"{path}: {error}")) from None
