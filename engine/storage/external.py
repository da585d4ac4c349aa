"""Finds and checks a model's external data."""

import os
from pathlib import Path, PureWindowsPath

import onnx
import onnx_ir as ir

from ..errors import ModelError
from .regions import NamedFile, Region
from .tensors import byte_count, element_count, element_type

_LFS_HEADER = b"version https://git-lfs"


def open_regular(path: Path, label: str) -> NamedFile:
    """Refuse what is not an ordinary file with its real contents."""
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{label} is not a regular file")
        found = NamedFile.at(path)
    except FileNotFoundError as error:
        cause = "a symbolic link to nothing" if path.is_symlink() else "missing"
        raise ModelError(f"{label} is {cause}") from error
    except OSError as error:
        raise ModelError(f"cannot read {label}: {error.strerror}") from error
    with found.open() as file:
        if file.read(len(_LFS_HEADER)) == _LFS_HEADER:
            raise ModelError(f"{label} is a Git LFS pointer; run `git lfs pull`")
    return found


def location_of(tensor: onnx.TensorProto) -> str:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location")
    if not isinstance(location, str) or not location or "\0" in location:
        raise ModelError(f"tensor {tensor.name!r} is external but names no file")
    return location


def other_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    """Its `external_data` without what says where the data is."""
    place = ("location", "offset", "length", "basepath")
    return {entry.key: entry.value for entry in tensor.external_data if entry.key not in place}


class DataFiles:
    """The data files of the model at `path`, by the location that the model gives."""

    def __init__(self, path: Path) -> None:
        # In a Hugging Face cache the model and its data are links into one other folder.
        self._folders = path.parent.resolve(), path.resolve().parent
        self.by_location: dict[str, NamedFile] = {}

    def region(self, tensor: onnx.TensorProto) -> Region:
        dtype, location = element_type(tensor), location_of(tensor)
        if dtype == ir.DataType.STRING:
            raise ModelError(f"tensor {tensor.name!r} holds strings, which cannot be external")
        needed = byte_count(dtype, element_count(tensor))
        offset, length = _number(tensor, "offset"), _number(tensor, "length") or needed
        if length != needed:
            raise ModelError(f"tensor {tensor.name!r} needs {needed} bytes, but is given {length}")
        if location not in self.by_location:
            self.by_location[location] = self._find(location)
        file = self.by_location[location]
        if offset + length > file.size:
            raise ModelError(
                f"external data {location!r} is too short: "
                f"it has {file.size} bytes, and tensor {tensor.name!r} ends at {offset + length}"
            )
        return Region(file, offset, length)

    def _find(self, location: str) -> NamedFile:
        label = f"external data {location!r}"
        paths = [folder / location for folder in self._folders]
        path = next((path for path in paths if os.path.lexists(path)), paths[0])
        real = Path(os.path.realpath(path))
        if (
            PureWindowsPath(location).anchor  # an absolute path on any system
            or os.path.normpath(location).split(os.sep)[0] == os.pardir
            or not any(real.is_relative_to(folder) for folder in self._folders)
        ):
            raise ModelError(f"{label} lies outside the model's folder")
        return open_regular(path, label)


def _number(tensor: onnx.TensorProto, key: str) -> int:
    text = {entry.key: entry.value for entry in tensor.external_data}.get(key, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ModelError(f"tensor {tensor.name!r} has the external {key} {text[:40]!r}")
    return int(text)
