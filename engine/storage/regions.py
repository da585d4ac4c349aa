"""Stretches of files, read on demand. Nothing here maps or caches what it reads."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, Self

from ..errors import ModelError

CHUNK = 1 << 20
_BUFFER = 1 << 18  # bytes; it stays in the processor's cache between reading and writing
_CUT_SHORT = "a file was cut short while its weights were read"


class ByteSource(Protocol):
    def open(self) -> AbstractContextManager[BinaryIO]: ...


@dataclass(frozen=True)
class NamedFile:
    """A file as it was when first seen.

    It is opened for each read, since a model may have more data files than a process may open.
    """

    path: Path
    size: int
    stamp: tuple[int, int]

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path.resolve(), status.st_size, (status.st_ino, status.st_mtime_ns))

    def check_unchanged(self) -> None:
        with self.open():
            pass

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            file = self.path.open("rb")
        except OSError as error:
            raise ModelError(f"cannot read {self.path.name}: {error.strerror}") from error
        with file:
            status = os.fstat(file.fileno())
            if (status.st_size, (status.st_ino, status.st_mtime_ns)) != (self.size, self.stamp):
                raise ModelError(f"{self.path.name} has changed since the model was loaded")
            yield file


@dataclass(frozen=True, slots=True)
class Region:
    source: ByteSource
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        length = self.length if length is None else length
        with self.source.open() as file:
            file.seek(self.offset + start)
            data = file.read(length)
        if len(data) != length:
            raise ModelError(_CUT_SHORT)
        return data

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.length, CHUNK):
            yield self.read(start, min(CHUNK, self.length - start))

    def write_to(self, target: BinaryIO) -> None:
        """Through one buffer, which takes little more than half the time of writing `chunks`."""
        buffer = memoryview(bytearray(min(_BUFFER, self.length)))
        with self.source.open() as file:
            file.seek(self.offset)
            for start in range(0, self.length, _BUFFER):
                part = buffer[: self.length - start]
                if file.readinto(part) != len(part):  # type: ignore[attr-defined]
                    raise ModelError(_CUT_SHORT)
                target.write(part)
        with self.source.open():  # which fails if the file has changed meanwhile
            pass
