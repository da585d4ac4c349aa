"""Lays a model out as the pieces of its files, which hold no large weights until written."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError  # type: ignore[import-untyped, unused-ignore]

from ..errors import ModelError
from . import checksums, protos, wire
from .regions import ByteSource, NamedFile, Region
from .tensors import LARGE, FileTensor, byte_count, region_of

# Where a tensor goes: the entries of its `external_data`, or None for the model file.
Place = Callable[[ir.TensorProtocol], dict[str, str] | None]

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
        if isinstance(piece, Region):
            piece.write_to(file)
        else:
            file.writelines(_chunks([piece]))


def model_digest(model: ir.Model) -> bytes:
    """Equal for models that would be written as the same file."""
    hasher = hashlib.sha256()
    for chunk in _chunks(model_file(model)):
        hasher.update(chunk)
    return hasher.digest()


def _chunks(pieces: Iterable[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else piece.chunks()


def model_file(model: ir.Model, place: Place = lambda tensor: None) -> list[Piece]:
    tickets = wire.Tickets[Region | _Deferred]()

    def stand_in(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        is_part = isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.raw.HasField("segment")
        if tensor.dtype == ir.DataType.STRING or is_part:
            return tensor
        if (external := place(tensor)) is not None:
            stub = _described(tensor)
            stub.data_location = onnx.TensorProto.EXTERNAL
            for key, value in external.items():
                stub.external_data.add(key=key, value=value)
            return ir.serde.TensorProtoTensor(stub)
        if (contents := _large_contents(tensor)) is not None:
            return _holding(tickets.issue(*contents), tensor)
        return tensor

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


def _holding(ticket: bytes, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Lazy, because onnx-ir checks the length of a float6 TensorProto as it writes it."""
    described = _described(tensor)
    return ir.LazyTensor(
        lambda: ir.Tensor(np.frombuffer(ticket, np.uint8)),
        tensor.dtype,
        ir.Shape(described.dims),
        name=described.name,
        doc_string=described.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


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


def _entries(tensor: ir.TensorProtocol, location: str, offset: int) -> dict[str, str]:
    others = tensor.entries if isinstance(tensor, FileTensor) else {}
    return {"location": location, "offset": str(offset), "length": str(_size(tensor)), **others}


def is_external(tensor: ir.TensorProtocol, inline: ByteSource | None) -> bool:
    """Whether the tensor belongs in a data file. What was read from `inline` stays inline."""
    if isinstance(tensor, FileTensor) and (tensor.external or tensor.region.source == inline):
        return tensor.external
    was_inline = inline is not None and isinstance(tensor, ir.serde.TensorProtoTensor)
    return not was_inline and _size(tensor) >= _EXTERNAL_FROM


class NewData:
    """One new data file, filled as `place` is asked. Asked again, it gives the same offsets."""

    def __init__(self, inline: ByteSource | None = None) -> None:
        self.pieces: list[Piece] = []
        self._inline = inline
        self._size = 0
        self._offsets: dict[Region | int, int] = {}
        self._given: set[tuple[NamedFile, str]] = set()  # the checksums that the tensors came with
        self.mismatched: set[tuple[NamedFile, str]] = set()
        self._checksum = ""

    def place(self, location: str, tensor: ir.TensorProtocol) -> dict[str, str] | None:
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
        entries = _entries(tensor, location, self._offsets[key])
        if given := checksums.given(tensor):
            self._given.add(given)
        if self._checksum and given not in self.mismatched:
            entries[checksums.KEY] = self._checksum
        return entries

    def renew_checksums(self) -> bool:
        """From now on `place` gives this file's checksum, if the old ones had any that were right.

        A wrong one stays as it is: a new one would vouch for data that may be damaged.
        """
        self.mismatched = checksums.mismatched(self._given)
        if self._given - self.mismatched:
            self._checksum = checksums.sha1(_chunks(self.pieces))
        return bool(self._checksum)


class KeptData:
    """Leaves tensors in the data files that they are in, and notes whether that serves for all."""

    def __init__(self, locations: Mapping[ByteSource, str], inline: ByteSource) -> None:
        self.serves = True
        self._locations, self._inline = locations, inline

    def place(self, tensor: ir.TensorProtocol) -> dict[str, str] | None:
        if isinstance(tensor, FileTensor) and tensor.region.source in self._locations:
            return _entries(tensor, self._locations[tensor.region.source], tensor.region.offset)
        self.serves = self.serves and not is_external(tensor, self._inline)
        return None
