"""Tensors whose contents lie in a file, and ways to compare tensors without holding them."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from ..errors import ModelError
from . import wire
from .regions import NamedFile, Region

LARGE = 4096  # bytes; smaller contents cost less to hold than to find again
# Packed floats and doubles are laid out like raw data. The other typed fields hold varints.
_FIXED_WIDTH_FIELDS = {wire.RAW_DATA, 4, 10}
_KNOWN_TYPES = {dtype.value for dtype in ir.DataType} & {*onnx.TensorProto.DataType.values()}
_SAMPLE_BYTES = 16


class FileTensor(ir.LazyTensor):
    """A tensor that is read from its file each time that it is asked for.

    `field` is the number of the TensorProto field whose encoding the region has. `entries`
    are what an external tensor's `external_data` holds beside its place, such as a checksum.
    """

    __slots__ = ("entries", "external", "field", "region")

    def __init__(
        self,
        region: Region,
        dtype: ir.DataType,
        shape: ir.Shape,
        field: int = wire.RAW_DATA,
        external: bool = False,
    ) -> None:
        super().__init__(partial(_decode, region, field, dtype, shape.numpy()), dtype, shape)
        self.region, self.field, self.external = region, field, external
        self.entries: dict[str, str] = {}

    @property
    def is_raw(self) -> bool:
        return self.field in _FIXED_WIDTH_FIELDS

    def tobytes(self) -> bytes:
        return self.region.read() if self.is_raw else super().tobytes()

    def tofile(self, file: Any) -> None:
        for chunk in chunks(self):
            file.write(chunk)

    def __repr__(self) -> str:
        return f"FileTensor<{self.dtype},{self.shape}>(name={self.name!r})"


def _decode(
    region: Region, field: int, dtype: ir.DataType, dims: tuple[int, ...]
) -> ir.TensorProtocol:
    if field in _FIXED_WIDTH_FIELDS and dtype.bitwidth >= 8:
        return ir.Tensor(np.frombuffer(region.read(), dtype.numpy()).reshape(dims), dtype)
    try:
        proto = onnx.TensorProto.FromString(wire.header(field, [region]) + region.read())
    except DecodeError as error:
        raise ModelError("the contents of a tensor are damaged") from error
    proto.data_type = dtype.value
    proto.dims.extend(dims)
    check_contents(proto)
    return ir.serde.deserialize_tensor(proto)


def byte_count(dtype: ir.DataType, size: int) -> int:
    return (size * dtype.bitwidth + 7) // 8


def element_count(proto: onnx.TensorProto) -> int:
    """The number of elements, after a check that numpy can make an array of this shape."""
    size = extent = 1
    for dim in proto.dims:
        size, extent = size * dim, extent * max(dim, 1)
        if dim < 0 or extent >= 1 << 58 or len(proto.dims) > 64:
            raise ModelError(
                f"tensor {proto.name!r} has the impossible shape {list(proto.dims)[:65]}"
            )
    return size


def element_type(proto: onnx.TensorProto) -> ir.DataType:
    if proto.data_type == onnx.TensorProto.UNDEFINED or proto.data_type not in _KNOWN_TYPES:
        raise ModelError(f"tensor {proto.name!r} has the unknown element type {proto.data_type}")
    return ir.DataType(proto.data_type)


def check_contents(proto: onnx.TensorProto, stored: tuple[int, Region] | None = None) -> None:
    """Refuse a tensor whose contents, in `proto` or else `stored`, do not fit its description."""
    dtype, size = element_type(proto), element_count(proto)
    typed = onnx.helper.tensor_dtype_to_field(dtype.value)
    if stored is not None:
        field, length = stored[0], len(stored[1])
        fits = dtype != ir.DataType.STRING and wire.PACKED_DATA.get(field, typed) == typed
        if fits and field in _FIXED_WIDTH_FIELDS:
            fits = length == byte_count(dtype, size)
    elif proto.HasField("raw_data"):
        fits = dtype != ir.DataType.STRING and len(proto.raw_data) == byte_count(dtype, size)
    else:
        if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128):
            size *= 2
        elif dtype != ir.DataType.STRING and dtype.bitwidth in (2, 4):
            size = byte_count(dtype, size)
        held = sum(
            len(getattr(proto, name)) for name in (*wire.PACKED_DATA.values(), "string_data")
        )
        fits = len(getattr(proto, typed)) == held == size
    if not fits:
        kind = f"{dtype.name.lower()}{list(proto.dims)}"
        raise ModelError(f"the contents of tensor {proto.name!r} do not fit its type {kind}")


def region_of(tensor: ir.TensorProtocol) -> Region | None:
    """Where the tensor's raw bytes lie, if in a file."""
    if isinstance(tensor, FileTensor):
        return tensor.region if tensor.is_raw else None
    if isinstance(tensor, ir.ExternalTensor):
        try:
            return Region(NamedFile.at(Path(tensor.path)), tensor.offset or 0, tensor.nbytes)
        except OSError as error:
            raise ModelError(f"cannot read {tensor.path}: {error.strerror}") from error
    return None


def chunks(tensor: ir.TensorProtocol) -> Iterator[bytes]:
    """The tensor's raw bytes; each string follows its length."""
    if tensor.dtype == ir.DataType.STRING:
        items = tensor.string_data() if isinstance(tensor, ir.StringTensor) else tensor.numpy().flat
        for item in items:
            data = item.encode() if isinstance(item, str) else bytes(item)
            yield len(data).to_bytes(8) + data
    elif (region := region_of(tensor)) is not None:
        yield from region.chunks()
    else:
        yield tensor.tobytes()


def digest(tensor: ir.TensorProtocol) -> bytes:
    """Equal for tensors of the same type, shape and bits, however they are stored."""
    hasher = hashlib.sha256(
        f"{tensor.dtype.value}{[int(d) for d in tensor.shape.numpy()]}".encode()
    )
    for chunk in chunks(tensor):
        hasher.update(chunk)
    return hasher.digest()


def sample(tensor: ir.TensorProtocol) -> bytes:
    """A few bytes of the contents. Tensors whose samples differ are not equal."""
    region = region_of(tensor)
    data = b"".join(chunks(tensor)) if region is None else b""
    length = len(data if region is None else region)
    width = min(_SAMPLE_BYTES, length)
    starts = (0, (length - width) // 2, length - width)
    if region is None:
        return b"".join(data[start : start + width] for start in starts)
    return b"".join(region.read(start, width) for start in starts)
