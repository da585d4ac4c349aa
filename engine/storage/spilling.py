"""Keeps new large tensors in anonymous temporary files instead of memory."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..errors import ModelError
from .regions import CHUNK, Region
from .tensors import FileTensor

_SPILL_FROM = 1 << 16  # bytes
# Tensors share files, since a process may open only so many. A file goes with its last tensor.
_FILE_BYTES = 1 << 28


class _SpillFile:
    def __init__(self) -> None:
        self._file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._size = 0
        weakref.finalize(self, self._file.close)

    @property
    def has_room(self) -> bool:
        return self._size < _FILE_BYTES and self._process == os.getpid()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self._lock:
            yield self._file

    def append(self, pieces: Iterator[bytes]) -> Region:
        with self.open() as file:
            start = file.seek(0, io.SEEK_END)
            file.writelines(pieces)
            file.flush()
            self._size = file.tell()
            return Region(self, start, self._size - start)


_open_files = weakref.WeakSet[_SpillFile]()
_open_files_lock = threading.Lock()


def spill(array: NDArray[Any]) -> ir.TensorProtocol:
    """A tensor with the array's contents: in a temporary file if large, else in memory."""
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        return ir.StringTensor(items, shape=ir.Shape(array.shape))
    tensor = ir.Tensor(array)
    if array.nbytes < _SPILL_FROM:
        return tensor
    pieces = _pieces(array) if tensor.dtype.bitwidth >= 8 else iter([tensor.tobytes()])
    try:
        with _open_files_lock:
            file = next((file for file in _open_files if file.has_room), None) or _SpillFile()
            _open_files.add(file)
        return FileTensor(file.append(pieces), tensor.dtype, tensor.shape)
    except OSError as error:
        raise ModelError(f"cannot write a temporary file: {error.strerror}; set TMPDIR") from error


def _pieces(array: NDArray[Any]) -> Iterator[bytes]:
    """The bytes in C order, without a whole copy of an array that is a transposed view."""
    row_bytes = array.nbytes // len(array)
    if row_bytes > CHUNK:
        for row in array:
            yield from _pieces(row)
        return
    step = CHUNK // row_bytes
    for start in range(0, len(array), step):
        yield np.ascontiguousarray(array[start : start + step]).tobytes()
