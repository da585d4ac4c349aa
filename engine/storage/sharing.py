"""Which data files models refer to, so that none is overwritten or removed while one needs it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from mmap import ACCESS_READ, mmap
from pathlib import Path

import onnx

from ..errors import ModelError
from . import text, wire
from .external import location_of, open_regular
from .read import parse
from .validity import tensors

# Also copies such as `model.onnx.bak`, but not `model.onnx.data` or `model.onnx_data_1`.
_MODEL_NAME = re.compile(r"\.onnx(?!.*data)[^/]*$|\.onnx(txt)?$", re.IGNORECASE)
_FIRST_FIELD = re.compile(rb"ir_version|irVersion")


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def data_of(model: Path) -> set[Path]:
    """As `named_data`, but none for a file that is missing or not a model."""
    try:
        return named_data(model)
    except (ModelError, OSError):
        return set()


def named_data(model: Path) -> set[Path]:
    """The paths of the data files that `model` names."""
    file = open_regular(model, "the file")
    if text.format_of(model) and file.size:  # text is slow to parse, so look for the word first
        with file.open() as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as contents:
            if contents.find(b"location") < 0:
                return set()
    proto = parse(model, file, wire.Tickets())
    external = (t for t in tensors(proto) if t.data_location == onnx.TensorProto.EXTERNAL)
    return {model.parent / location for location in set(map(location_of, external))}


def data_names(model: Path) -> Iterator[Path]:
    """The names that a model's own data file may have, best first."""
    yield model.with_name(f"{model.name}.data")
    for number in count(1):
        yield model.with_name(f"{model.name}.{number}.data")


def is_data_name(path: Path, model: Path) -> bool:
    pattern = re.escape(model.name) + r"(\.[1-9]\d*)?\.data"
    return path.parent == model.parent and re.fullmatch(pattern, path.name) is not None


def data_of_others(model: Path) -> set[Path]:
    """The real paths of the data of the other models that can reach into `model`'s folder."""
    used: set[Path] = set()
    for folder in model.parents:
        with suppress(OSError):
            for path in folder.iterdir():
                if path != model and _may_be_model(path, is_neighbour=folder == model.parent):
                    used.update(map(real, data_of(path)))
    return used


def _may_be_model(path: Path, is_neighbour: bool) -> bool:
    """Most `.json` and `.pb` files are something else, and may be large: their start tells.

    A copy of the model in its own folder shares its data, so there a file of any name is tried.
    """
    if _MODEL_NAME.search(path.name):
        return True
    with suppress(OSError):
        has_model_suffix = text.format_of(path) or path.suffix in (".pb", ".ort")
        if (is_neighbour or has_model_suffix) and path.is_file():
            with path.open("rb") as file:
                head = file.read(4096)
            is_text_model = text.format_of(path) and _FIRST_FIELD.search(head)
            return head.startswith(wire.MODEL_START) or bool(is_text_model)
    return False
