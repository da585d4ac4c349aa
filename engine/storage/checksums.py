"""External data's `checksum`, which onnx.proto defines as the SHA-1 of the whole data file."""

import hashlib
from collections.abc import Iterable
from functools import cache

import onnx_ir as ir

from .regions import NamedFile, Region
from .tensors import FileTensor

KEY = "checksum"


def sha1(chunks: Iterable[bytes]) -> str:
    hasher = hashlib.sha1(usedforsecurity=False)
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def given(tensor: ir.TensorProtocol) -> tuple[NamedFile, str] | None:
    """The data file that a tensor was read from, with the checksum that the model gave for it."""
    if isinstance(tensor, FileTensor) and KEY in tensor.entries:
        assert isinstance(tensor.region.source, NamedFile)
        return tensor.region.source, tensor.entries[KEY]
    return None


def mismatched(checksums: Iterable[tuple[NamedFile, str]]) -> set[tuple[NamedFile, str]]:
    of_file = cache(lambda file: sha1(Region(file, 0, file.size).chunks()))
    return {(file, checksum) for file, checksum in checksums if checksum.lower() != of_file(file)}
