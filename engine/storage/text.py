"""The text formats that onnx picks by suffix. What is written is parsed back, as some lose data."""

import codecs
import re
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf import json_format, text_format  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]
from onnx.serialization import registry

from ..errors import ModelError
from .tensors import digest
from .validity import tensors

_ANNOTATIONS = frozenset({"doc_string", "metadata_props", "denotation"})
_TITLES = {"onnxtxt": "ONNX text", "json": "ONNX JSON", "textproto": "protobuf text"}
_PARSE_ERRORS = (
    *(onnx.parser.ParseError, json_format.ParseError, text_format.ParseError, DecodeError),
    *(ValueError, IndexError, RuntimeError, TypeError),
)
# In JSON protobuf rounds the largest float up, to a number that it then refuses to read.
_LARGEST_FLOAT = re.compile(rb"(?<=[ -])3\.4028235e\+38(?=,?$)", re.MULTILINE)


def format_of(path: Path) -> str | None:
    """The text format that onnx gives the suffix; None for binary protobuf."""
    suffix = ".onnxtxt" if path.suffix.lower() == ".onnxtxt" else path.suffix
    form = registry.get_format_from_file_extension(suffix)
    return None if form == "protobuf" else form


def parse(data: bytes, form: str) -> onnx.ModelProto:
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        if form == "onnxtxt":  # the registry's reader is the same, but for a warning
            return onnx.parser.parse_model(data.decode())
        return registry.get(form).deserialize_proto(data, onnx.ModelProto())
    except _PARSE_ERRORS as error:
        detail = error.args[0] if isinstance(error, onnx.parser.ParseError) else str(error)
        lines = (detail.decode(errors="replace") if isinstance(detail, bytes) else detail).split(
            "\n"
        )
        asides = ("Error context", " Available Fields")
        cause = " ".join(line for line in lines if not line.startswith(asides))
        raise ModelError(f"not valid {_TITLES.get(form, form)}: {cause[:200]}") from error


def render(proto: onnx.ModelProto, form: str) -> tuple[bytes, list[str]]:
    """The model as text, and notices. This changes `proto`."""
    title = _TITLES.get(form, form)
    refusal = f"{title} cannot hold this model exactly; write it to an .onnx file"
    try:
        data = registry.get(form).serialize_proto(proto)
        if form == "json":
            data = _LARGEST_FLOAT.sub(b"3.4028234663852886e+38", data)
        if form in ("onnxtxt", "json"):
            data += b"\n"
        checked = data
        if form == "textproto":
            # It holds bytes exactly, and its parser needs hundreds of times their size in memory.
            for tensor in tensors(proto):
                if tensor.HasField("raw_data"):
                    tensor.raw_data, tensor.dims[:] = b"", [0]
            checked = registry.get(form).serialize_proto(proto)
        parsed = parse(checked, form)
    except (ModelError, ValueError, TypeError) as error:
        raise ModelError(refusal) from error
    if parsed == proto or _meaning(parsed, frozenset()) == _meaning(proto, frozenset()):
        return data, []
    if _meaning(parsed, _ANNOTATIONS) != _meaning(proto, _ANNOTATIONS):
        raise ModelError(refusal)
    return data, [f"{title} cannot hold this model's doc strings and metadata; they are left out"]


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
