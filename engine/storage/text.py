"""ONNX text, `.onnxtxt`. It cannot hold every model, so what is printed is parsed back."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from ..errors import ModelError
from .tensors import digest

_ANNOTATIONS = frozenset({"doc_string", "metadata_props", "denotation"})
_PARSE_ERRORS = (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError)


def is_text(path: Path) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def parse(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(data.decode("utf-8-sig"))
    except _PARSE_ERRORS as error:
        detail = error.args[0] if isinstance(error, onnx.parser.ParseError) else str(error)
        lines = (detail.decode(errors="replace") if isinstance(detail, bytes) else detail).split(
            "\n"
        )
        cause = " ".join(line for line in lines if not line.startswith("Error context"))
        raise ModelError(f"not valid ONNX text: {cause[:200]}") from error


def render(proto: onnx.ModelProto) -> tuple[bytes, list[str]]:
    """The model as text, and notices."""
    refusal = "ONNX text cannot hold this model exactly; write it to an .onnx file"
    try:
        data = onnx.printer.to_text(proto).encode() + b"\n"
        parsed = parse(data)
    except (ModelError, ValueError) as error:
        raise ModelError(refusal) from error
    if _meaning(parsed, frozenset()) == _meaning(proto, frozenset()):
        return data, []
    if _meaning(parsed, _ANNOTATIONS) != _meaning(proto, _ANNOTATIONS):
        raise ModelError(refusal)
    return data, ["ONNX text cannot hold this model's doc strings and metadata; they are left out"]


def _meaning(item: Any, ignored: frozenset[str]) -> object:
    """A value that is equal for messages that differ only in encoding and in `ignored` fields."""
    if isinstance(item, onnx.TensorProto) and item.data_location != item.EXTERNAL:
        notes = [(f.name, str(v)) for f, v in item.ListFields() if f.name in _ANNOTATIONS - ignored]
        return digest(ir.serde.deserialize_tensor(item)), item.name, notes
    if isinstance(item, Message):
        fields = {f.name: v for f, v in item.ListFields() if f.name not in ignored and v != ""}
        return {name: _meaning(value, ignored) for name, value in fields.items()}
    if isinstance(item, str | bytes | int | float):
        return repr(item)  # so that NaN equals NaN
    return [_meaning(element, ignored) for element in item]
