"""Lays a model out as the pieces of its files, which hold no large weights until written."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError  # type: ignore[import-untyped, unused-ignore]

from ..errors import ModelError
from . import protos, wire
from .read import LARGE
from .regions import Region, Source
from .tensors import FileTensor, byte_count, region_of

# Where a tensor goes: the data file's location and the offset in it, or None for the model file.
Place = Callable[[ir.TensorProtocol], tuple[str, int] | None]

_EXTERNAL_FROM = 1024  # bytes; runtimes need shapes and axes in the model file
_PAGE = 1 << 16  # runtimes map a tensor that starts at a multiple of this


@dataclass(frozen=True)
class _Deferred:
    """The raw bytes of a tensor, made when they are written."""

    tensor: ir.TensorProtocol

    def __len__(self) -> int:
        return _size(self.tensor)

    def chunks(self) -> Iterable[bytes]:
        return [self.tensor.tobytes()]


Piece = bytes | Region | _Deferred


def write_pieces(pieces: Iterable[Piece], file: BinaryIO) -> None:
    for piece in pieces:
        file.writelines([piece] if isinstance(piece, bytes) else piece.chunks())


def model_file(model: ir.Model, place: Place = lambda tensor: None) -> list[Piece]:
    tickets = wire.Tickets[Region | _Deferred]()

    def stand_in(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING:
            return tensor
        if (external := place(tensor)) is not None:
            stub = _described(tensor)
            stub.data_location = onnx.TensorProto.EXTERNAL
            for key, value in zip(
                ("location", "offset", "length"), (*external, _size(tensor)), strict=True
            ):
                stub.external_data.add(key=key, value=str(value))
        elif (contents := _large_contents(tensor)) is not None:
            stub = _described(tensor)
            stub.raw_data = tickets.issue(*contents)
        else:
            return tensor
        return ir.serde.TensorProtoTensor(stub)

    try:
        skeleton = protos.to_proto(model, stand_in).SerializeToString(deterministic=True)
    except EncodeError as error:
        raise ModelError("the model is larger than 2 GB even without its weights") from error
    splicer = wire.Splicer(
        io.BytesIO(skeleton),
        lambda start, end: skeleton.find(tickets.prefix, start, end) >= 0,
        lambda field: tickets.redeem(skeleton[field.body : field.end]),
    )
    return splicer.model()


def _large_contents(tensor: ir.TensorProtocol) -> tuple[int, Region | _Deferred] | None:
    if isinstance(tensor, FileTensor):
        return tensor.field, tensor.region
    if (region := region_of(tensor)) is not None:
        return wire.RAW_DATA, region
    if isinstance(tensor, ir.serde.TensorProtoTensor) and not tensor.raw.HasField("raw_data"):
        return None  # its own encoding may be the shorter one
    return (wire.RAW_DATA, _Deferred(tensor)) if _size(tensor) >= LARGE else None


def _described(tensor: ir.TensorProtocol) -> onnx.TensorProto:
    """All of the tensor but its contents."""
    try:
        proto = onnx.TensorProto(
            name=tensor.name or None,
            doc_string=tensor.doc_string or None,
            data_type=tensor.dtype.value,
            dims=tensor.shape.numpy(),
        )
        for key, value in tensor.metadata_props.items():
            proto.metadata_props.add(key=key, value=value)
    except ValueError as error:
        raise ModelError(f"tensor {tensor.name!r} has text that is not UTF-8") from error
    return proto


def _size(tensor: ir.TensorProtocol) -> int:
    return byte_count(tensor.dtype, tensor.size)


def is_external(tensor: ir.TensorProtocol, inline: Source | None) -> bool:
    """Whether the tensor belongs in a data file. What was read from `inline` stays inline."""
    if isinstance(tensor, FileTensor) and (tensor.external or tensor.region.source == inline):
        return tensor.external
    was_inline = inline is not None and isinstance(tensor, ir.serde.TensorProtoTensor)
    return not was_inline and _size(tensor) >= _EXTERNAL_FROM


class NewData:
    """One new data file, filled as `place` is asked. Asked again, it gives the same offsets."""

    def __init__(self, inline: Source | None = None) -> None:
        self.pieces: list[Piece] = []
        self._inline = inline
        self._size = 0
        self._offsets: dict[Region | int, int] = {}

    def place(self, location: str, tensor: ir.TensorProtocol) -> tuple[str, int] | None:
        if not is_external(tensor, self._inline):
            return None
        region = region_of(tensor)
        key = id(tensor) if region is None else region  # tied weights are written once
        if key not in self._offsets:
            piece = _Deferred(tensor) if region is None else region
            padding = -self._size % (_PAGE if len(piece) >= 128 * _PAGE else 64)
            self._offsets[key] = self._size + padding
            self.pieces += bytes(padding), piece
            self._size += padding + len(piece)
        return location, self._offsets[key]


class KeptData:
    """Leaves tensors in the data files that they are in, and notes whether that serves for all."""

    def __init__(self, locations: Mapping[Source, str], inline: Source) -> None:
        self.serves = True
        self._locations, self._inline = locations, inline

    def place(self, tensor: ir.TensorProtocol) -> tuple[str, int] | None:
        if isinstance(tensor, FileTensor) and tensor.region.source in self._locations:
            return self._locations[tensor.region.source], tensor.region.offset
        self.serves = self.serves and not is_external(tensor, self._inline)
        return None
