"""Reads the large tensors of a caller's `ModelProto` in place, and copies them to the result."""

import math
import os

import onnx
import onnx_ir as ir
from google.protobuf.message import Message  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.unknown_fields import (  # type: ignore[import-untyped, unused-ignore]
    UnknownFieldSet,
)

from . import wire
from .tensors import LARGE

_CONTENTS = {"raw_data", *wire.PACKED_DATA.values()}
_HOLDERS = (onnx.ModelProto, onnx.GraphProto, onnx.FunctionProto)


class _BorrowedTensor(ir.serde.TensorProtoTensor):
    """It has a name of its own, since onnx-ir would write a new one into the caller's message."""

    __slots__ = ("_own_name",)

    def __init__(self, proto: onnx.TensorProto) -> None:
        super().__init__(proto)
        self._own_name = proto.name

    @property
    def name(self) -> str:
        return self._own_name

    @name.setter
    def name(self, value: str | None) -> None:
        self._own_name = value or ""


class Loans:
    """Large tensors for which a message holds a short ticket in place of the contents."""

    def __init__(self) -> None:
        self._lent: dict[bytes, onnx.TensorProto] = {}

    def skeleton(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """A copy with tickets."""
        copy = onnx.ModelProto()
        self._copy(model, copy)
        return copy

    def borrowed(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        """The caller's tensor for one of the skeleton that holds a ticket."""
        lent = self._lent_for(tensor.raw) if type(tensor) is ir.serde.TensorProtoTensor else None
        return tensor if lent is None else _BorrowedTensor(lent)

    def stand_in(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        """What to serialize for a tensor. `fill` completes it afterwards."""
        if not isinstance(tensor, _BorrowedTensor):
            return tensor
        stub = onnx.TensorProto(name=tensor.name, data_type=onnx.TensorProto.UINT8)
        stub.raw_data = self._lend(tensor.raw)
        return ir.serde.TensorProtoTensor(stub)

    def fill(self, tensor: onnx.TensorProto) -> None:
        if (lent := self._lent_for(tensor)) is not None:
            name = tensor.name
            tensor.CopyFrom(lent)
            if name != lent.name:
                tensor.name = name

    def _lend(self, tensor: onnx.TensorProto) -> bytes:
        ticket = os.urandom(16)
        self._lent[ticket] = tensor
        return ticket

    def _lent_for(self, tensor: onnx.TensorProto) -> onnx.TensorProto | None:
        return self._lent.get(tensor.raw_data) if self._lent else None

    def _copy(self, source: Message, target: Message) -> None:
        """A damaged message is copied whole, for the checks of the model to find its fault."""
        if not _may_hold_large(source) or len(UnknownFieldSet(source)):
            target.CopyFrom(source)
            return
        try:
            self._copy_fields(source, target)
        except ValueError:  # text that is not UTF-8
            target.CopyFrom(source)

    def _copy_fields(self, source: Message, target: Message) -> None:
        target.SetInParent()
        for field in source.DESCRIPTOR.fields:
            name = field.name
            if name in _CONTENTS or (field.has_presence and not source.HasField(name)):
                continue
            value = getattr(source, name)
            if field.has_presence and field.message_type:
                self._copy(value, getattr(target, name))
            elif field.has_presence:
                setattr(target, name, value)
            elif field.message_type:
                add = getattr(target, name).add
                for item in value:
                    self._copy(item, add())
            else:
                getattr(target, name).extend(value)
        if isinstance(source, onnx.TensorProto):
            target.raw_data = self._lend(source)


def _may_hold_large(message: Message) -> bool:
    if isinstance(message, onnx.NodeProto):
        return any(map(_may_hold_large, message.attribute))
    if isinstance(message, onnx.AttributeProto):
        if message.type == message.TENSOR:
            return _may_hold_large(message.t)
        return message.type in (message.TENSORS, message.GRAPH, message.GRAPHS)
    if isinstance(message, onnx.TensorProto):
        is_inline = message.data_location != message.EXTERNAL
        is_numeric = message.data_type != message.STRING
        return math.prod(message.dims) >= LARGE and is_inline and is_numeric
    return isinstance(message, _HOLDERS)
