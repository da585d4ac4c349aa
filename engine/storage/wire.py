"""Swaps the contents of tensors in a serialized model, without parsing anything else.

Reading swaps weights for short tickets before protobuf sees the model; writing swaps them back.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from ..errors import ModelError

MODEL_START = b"\x08"  # the tag of `ir_version`, and a character that no text starts with
RAW_DATA = 9
PACKED_DATA = {
    4: "float_data",
    5: "int32_data",
    7: "int64_data",
    10: "double_data",
    11: "uint64_data",
}

# The fields, by number in onnx.proto, that lead from a model to its tensors.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 100  # protobuf's own limit
_MAX_HEADER = 20  # two varints

Payload = TypeVar("Payload", bound=Sized)


class Field(NamedTuple):
    number: int
    delimited: bool
    start: int
    body: int
    end: int


class Tickets(Generic[Payload]):
    """Stand-ins for tensor contents. The random prefix keeps real contents from passing as one."""

    def __init__(self) -> None:
        self.prefix = os.urandom(16)
        self._issued: dict[bytes, tuple[int, Payload]] = {}

    def issue(self, number: int, payload: Payload) -> bytes:
        ticket = self.prefix + len(self._issued).to_bytes(8)
        self._issued[ticket] = number, payload
        return ticket

    def redeem(self, ticket: bytes) -> tuple[int, Payload] | None:
        """The field number and contents that `ticket` stands for, if it is one."""
        return self._issued.get(ticket)


class Splicer(Generic[Payload]):
    """Copies a serialized model as a list of pieces, with some tensors' contents swapped.

    `enter(start, end)` says whether a message may hold such a tensor. `swap` is given the field
    with a tensor's contents, and returns the number and body of the field to put there, or None.
    """

    def __init__(
        self,
        file: BinaryIO,
        enter: Callable[[int, int], bool],
        swap: Callable[[Field], tuple[int, Payload] | None],
    ) -> None:
        self._file, self._enter, self._swap = file, enter, swap

    def model(self) -> list[bytes | Payload]:
        return self._message("model", 0, self._file.seek(0, io.SEEK_END), 0)

    def _message(self, kind: str, start: int, end: int, depth: int) -> list[bytes | Payload]:
        if depth > _MAX_DEPTH:
            raise ModelError("its subgraphs are nested deeper than protobuf allows")
        if kind == "tensor":
            return self._tensor(start, end)
        children = _CHILDREN[kind]
        pieces: list[bytes | Payload] = []
        copied = start
        for field in self._fields(start, end):
            if field.delimited and field.number in children and self._enter(field.body, field.end):
                inner = self._message(children[field.number], field.body, field.end, depth + 1)
                pieces += self._read(copied, field.start), header(field.number, inner), *inner
                copied = field.end
        pieces.append(self._read(copied, end))
        return pieces

    def _tensor(self, start: int, end: int) -> list[bytes | Payload]:
        contents = []
        for field in self._fields(start, end):
            if field.number == RAW_DATA or field.number in PACKED_DATA:
                contents.append(field)
                if len(contents) > 1:  # in several parts, which only protobuf can join
                    return [self._read(start, end)]
        if not contents or not contents[0].delimited or not (swapped := self._swap(contents[0])):
            return [self._read(start, end)]
        number, payload = swapped
        before, after = self._read(start, contents[0].start), self._read(contents[0].end, end)
        return [before, header(number, [payload]), payload, after]

    def _fields(self, position: int, end: int) -> Iterator[Field]:
        while position < end:
            head = self._read(position, position + _MAX_HEADER)
            tag, used = _varint(head, 0)
            wire_type, length = tag & 7, 0
            if wire_type == _DELIMITED:
                length, used = _varint(head, used)
            elif wire_type == _VARINT:
                _, used = _varint(head, used)
            elif wire_type in (_FIXED32, _FIXED64):
                length = 4 if wire_type == _FIXED32 else 8
            if tag < 8 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
                raise ModelError("not an ONNX model, or a damaged one")
            body = position + used
            if body + length > end:
                raise ModelError(
                    f"cut short or not an ONNX model: {body + length - end} bytes are missing"
                )
            yield Field(tag >> 3, wire_type == _DELIMITED, position, body, body + length)
            position = body + length

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[position : position + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, position + shift // 7
    raise ModelError("cut short or not an ONNX model")


def header(number: int, body: Sequence[Sized]) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | _DELIMITED, sum(map(len, body))):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
