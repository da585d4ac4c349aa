"""Reads a model's graph, and leaves its large weights on disk."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from ..errors import ModelError
from . import protos, text, wire
from .external import DataFiles, open_regular, other_entries
from .regions import NamedFile, Region
from .slots import swap_tensors
from .tensors import LARGE, FileTensor, check_contents
from .validity import tensors


@dataclass(frozen=True)
class StoredModel:
    """A model, and the files that it was read from and still reads its weights from."""

    model: ir.Model
    path: Path
    file: NamedFile
    data_files: Mapping[str, NamedFile]  # by location; empty for a model in one file
    parts: Sequence["StoredModel"] = ()  # other models whose weights it has taken in

    @property
    def paths(self) -> list[Path]:
        """Of all these files."""
        own = [self.path, self.file.path, *(file.path for file in self.data_files.values())]
        return [*own, *(path for part in self.parts for path in part.paths)]

    @property
    def has_external_data(self) -> bool:
        return bool(self.data_files) or any(part.has_external_data for part in self.parts)


def load(path: str | os.PathLike[str]) -> StoredModel:
    """Read a model in the format of its suffix. A ModelError gives the cause, without the path."""
    path = Path(path).absolute()
    try:
        tickets = wire.Tickets[Region]()
        file = open_regular(path, "the file")
        proto = parse(path, file, tickets)
        data = DataFiles(path)
        for tensor in tensors(proto):
            _check_tensor(tensor, tickets, data)
        file.check_unchanged()  # or the data files might be those of a newer model
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
    model = protos.deserialize(proto)
    data_files = set(data.by_location.values())

    def redeem(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.serde.TensorProtoTensor):
            return tensor
        if (stored := tickets.redeem(tensor.raw.raw_data)) is None:
            return tensor
        field, region = stored
        lazy = FileTensor(region, tensor.dtype, tensor.shape, field, region.source in data_files)
        if tensor.raw.HasField("segment"):  # only the message itself can hold that
            tensor.raw.raw_data = lazy.tobytes()
            tensor.raw.ClearField("external_data")
            return tensor
        lazy.name, lazy.doc_string = tensor.name, tensor.doc_string
        lazy.metadata_props.update(tensor.metadata_props)
        if lazy.external:
            lazy.entries = other_entries(tensor.raw)
        return lazy

    swap_tensors(model, redeem)
    return StoredModel(model, path, file, data.by_location)


def tensor_names(path: Path) -> set[str]:
    """The names of the main graph's tensors. This is much quicker than `load`."""
    try:
        graph = parse(path, open_regular(path, "the file"), wire.Tickets()).graph
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}") from error
    names = {value.name for value in graph.input} | {weight.name for weight in graph.initializer}
    names.update(name for node in graph.node for name in node.output)
    return {name for name in names if name and isinstance(name, str)}  # bytes if it is not UTF-8


def parse(path: Path, source: NamedFile, tickets: wire.Tickets[Region]) -> onnx.ModelProto:
    """The model in the file, with tickets for its large contents."""
    if source.size == 0:
        raise ModelError("the file is empty")

    def set_aside(field: wire.Field) -> tuple[int, bytes] | None:
        region = Region(source, field.body, field.end - field.body)
        return (
            (wire.RAW_DATA, tickets.issue(field.number, region)) if len(region) >= LARGE else None
        )

    with source.open() as file:
        head = file.read(8)
        if head[4:] == b"ORTM":
            raise ModelError("it is in onnxruntime's own format; give the model it was made from")
        if (form := text.format_of(path)) and not head.startswith(wire.MODEL_START):
            return text.parse(head + file.read(), form)
        pieces = wire.Splicer(file, lambda start, end: end - start >= LARGE, set_aside).model()
    try:
        return onnx.load_model_from_string(b"".join(pieces))
    except DecodeError as error:
        raise ModelError("not an ONNX model, or a damaged one") from error


def _check_tensor(tensor: onnx.TensorProto, tickets: wire.Tickets[Region], data: DataFiles) -> None:
    """Check the tensor against its contents. If these are external it gets a ticket too."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        check_contents(tensor, tickets.redeem(tensor.raw_data))
        return
    tensor.raw_data = tickets.issue(wire.RAW_DATA, data.region(tensor))
    tensor.ClearField("data_location")
