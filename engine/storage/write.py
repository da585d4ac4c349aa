"""Writes a model in the form that it had.

At every moment the model file on disk, with the data that it names, is the whole old model or the
whole new one: data is written first, and never over a file that any model names.
"""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import onnx
import onnx_ir as ir

from ..errors import ModelError
from ..phrases import listed
from . import atomic, sharing, text, wire
from .layout import KeptData, NewData, Piece, model_file, write_pieces
from .locking import locked
from .read import StoredModel, load
from .regions import NamedFile, Region
from .sharing import real

PROTOBUF_LIMIT = 2**31 - 1
TEXT_LIMIT = 2**28  # of protobuf; its text is several times as long, and is held whole


def save(stored: StoredModel, path: str | os.PathLike[str], one_file: bool = False) -> list[str]:
    """Write `stored.model` to `path`, in the format of its suffix. Returns notices.

    With `one_file`, external data goes inline if it fits.
    Once the model's own file is replaced, load it again to read its weights.
    """
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return _Writer(stored, real(path.parent) / path.name).write(one_file)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from error


def write_scratch(model: ir.Model, folder: str | os.PathLike[str]) -> Path:
    """Write a model of any size under a new name in `folder`, for onnxruntime to load."""
    path = Path(folder, f"{os.urandom(8).hex()}.onnx")
    data, data_path = NewData(), next(sharing.data_names(path))
    pieces = model_file(model)
    if sum(map(len, pieces)) > PROTOBUF_LIMIT:
        pieces = model_file(model, partial(data.place, data_path.name))
    try:
        for target, contents in ((data_path, data.pieces), (path, pieces)):
            if contents:
                with target.open("xb") as file:
                    write_pieces(contents, file)
    except OSError as error:
        raise ModelError(f"cannot write in {folder}: {error.strerror}") from error
    return path


class _Writer:
    def __init__(self, stored: StoredModel, path: Path) -> None:
        self._stored, self._path = stored, path
        self._in_place = path == real(stored.path.parent) / stored.path.name
        self._format = text.format_of(path)
        self._limit = TEXT_LIMIT if self._format else PROTOBUF_LIMIT
        self._notices: list[str] = []
        self._needed_elsewhere: Callable[[], set[Path]] = cache(self._find_needed_elsewhere)

    def write(self, one_file: bool) -> list[str]:
        path = self._path
        if path.exists() and not path.is_file():
            raise ModelError(f"cannot write {path}: it is not a regular file")
        if any(path == file.path for file in self._stored.data_files.values()):
            raise ModelError(f"cannot write {path}: it holds the model's external data")
        if (self._stored.has_external_data and not one_file) or not self._write_one_file():
            # This takes several steps, and removes files that another writer may be about to name.
            with locked(path.parent, alone=True):
                self._check_not_replaced()
                if not self._write_beside_old_data():
                    self._write_with_new_data()
        return list(dict.fromkeys(self._notices))

    def _check_not_replaced(self) -> None:
        """In place, the result must not overwrite what was saved since the model was read."""
        if not self._in_place:
            return
        stored = self._stored
        for file in stored.data_files.values():
            file.check_unchanged()
        if NamedFile.at(self._path) != stored.file:
            raise ModelError(f"{self._path.name} has changed since the model was loaded")

    def _write_one_file(self) -> bool:
        pieces = model_file(self._stored.model)
        if sum(map(len, pieces)) > self._limit:
            size = "too large for text" if self._format else "past protobuf's 2 GB"
            self._notices.append(f"the result is {size}, so it has external data")
            return False
        pieces = self._encoded(pieces)
        with locked(self._path.parent, alone=False):
            self._check_not_replaced()
            atomic.write(pieces, self._path)
        if self._stored.has_external_data:
            self._notices.append("the result is one file, as that is what the back end ran")
        return True

    def _write_beside_old_data(self) -> bool:
        """In place and without new weights, the data files serve as they are."""
        stored, folder = self._stored, self._path.parent
        files = stored.data_files
        if not self._in_place or not files:
            return False
        if not all(
            real(folder / name) == file.path and file.path.is_relative_to(folder)
            for name, file in files.items()
        ):
            return False
        kept = KeptData({file: name for name, file in files.items()}, stored.file)
        pieces = model_file(stored.model, kept.place)
        if kept.serves:
            atomic.write(self._encoded(pieces), self._path)
        return kept.serves

    def _write_with_new_data(self) -> None:
        path = self._path
        old = sharing.data_of(path)
        usual = next(filter(self._is_ours, sharing.data_names(path)))
        if self._write_pair(self._stored, old) not in (usual, None):
            # The old model held the usual name. A second copy takes it, since onnx refuses data
            # that is linked. If that fails, the model is whole under the other name.
            with suppress(OSError, ModelError):
                self._write_pair(load(path), sharing.data_of(path))
        left = old - sharing.data_of(path) if self._in_place else set()
        if names := sorted(os.path.relpath(file, path.parent) for file in left if file.exists()):
            self._notices.append(f"no longer uses {listed(names)}; kept, as other models may")

    def _write_pair(self, stored: StoredModel, old: set[Path]) -> Path | None:
        """Write the data under a name that is not in `old`, then the model. Returns that name."""
        taken = set(map(real, old))
        names = sharing.data_names(self._path)
        name = next(name for name in names if real(name) not in taken and self._is_ours(name))
        for inline in (stored.file, None) if stored.has_external_data else (None,):
            data = NewData(inline)
            pieces = model_file(stored.model, partial(data.place, name.name))
            if sum(map(len, pieces)) <= self._limit:
                break
        if data.renew_checksums():
            pieces = model_file(stored.model, partial(data.place, name.name))
        if data.mismatched and stored is self._stored:
            file = min(file.path.name for file, _ in data.mismatched)
            self._notices.append(
                f"{file} may be damaged: its checksum is not its SHA-1, and was left as it is"
            )
        pieces = self._encoded(pieces)
        try:
            if data.pieces:
                atomic.write(data.pieces, name, like=self._path)
            atomic.write(pieces, self._path)
        finally:
            self._remove_unused({name, *old} if data.pieces else old)
        return name if data.pieces else None

    def _encoded(self, pieces: list[Piece]) -> list[Piece]:
        if sum(map(len, pieces)) > PROTOBUF_LIMIT:
            raise ModelError("the model is larger than 2 GB even without its weights")
        if not self._format:
            return pieces
        write_pieces(pieces, buffer := io.BytesIO())
        rendered, notices = text.render(onnx.ModelProto.FromString(buffer.getvalue()), self._format)
        if notices and self._in_place and self._was_binary():
            raise ModelError(
                "it is a binary model under the suffix of a text format, which cannot hold its doc "
                "strings and metadata; rename it to end in .onnx"
            )
        self._notices += notices
        return [rendered]

    def _was_binary(self) -> bool:
        return Region(self._stored.file, 0, 1).read() == wire.MODEL_START

    def _is_ours(self, data: Path) -> bool:
        """Whether the name is free, or that of a file that at most the replaced model needs."""
        if not os.path.lexists(data):
            return True
        return data.is_file() and real(data) not in self._needed_elsewhere()

    def _find_needed_elsewhere(self) -> set[Path]:
        inputs = self._stored.parts if self._in_place else [self._stored]
        return sharing.data_of_others(self._path).union(*(stored.paths for stored in inputs))

    def _remove_unused(self, files: set[Path]) -> None:
        """Remove those with this model's own data names that no model on disk names now."""
        path = self._path
        with suppress(OSError, ModelError):  # in doubt, all stays
            used = set(map(real, sharing.named_data(path))) if path.exists() else set()
            for file in files:
                if (
                    sharing.is_data_name(file, path)
                    and real(file) not in used
                    and self._is_ours(file)
                ):
                    file.unlink(missing_ok=True)
