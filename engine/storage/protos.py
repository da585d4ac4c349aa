"""Between protobuf and onnx-ir, mending what onnx-ir would drop or invent and refusing the rest."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from ..errors import ModelError
from .slots import Swap, swapped_tensors
from .tensors import check_contents
from .validity import Body, bodies, check_structure, tensors

# onnx-ir has no map type, so a map travels as an opaque type that is named by its encoding.
_MAP_DOMAIN = "onnx_rules.map"
# Key in `model.meta`: the names that had a value_info entry.
_DESCRIBED = "onnx_rules.described"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Check `proto` and convert it. The result keeps and changes `proto`, so pass a copy."""
    for tensor in tensors(proto):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            check_contents(tensor)
    return deserialize(proto)


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """As `from_proto`, for a caller that has checked the tensors."""
    check_structure(proto)
    described: set[str] = set()
    for body in bodies(proto):
        described.update(info.name for info in body.value_info)
        _use_default_domain(body.opset_import if isinstance(body, onnx.FunctionProto) else ())
        for kind in _innermost_types(body):
            if kind.HasField("map_type"):
                name = kind.map_type.SerializeToString().hex()
                kind.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=_MAP_DOMAIN, name=name))
    _use_default_domain(proto.opset_import)
    with _serde_errors("not a valid model"):
        model = ir.serde.deserialize_model(proto)
        for source, function in zip(proto.functions, model.functions.values(), strict=True):
            infos = {info.name: info for info in source.value_info}
            for value in function.inputs:
                if value.name in infos:
                    ir.serde.deserialize_value_info_proto(infos[value.name], value)
    model.meta[_DESCRIBED] = described
    return model


def to_proto(model: ir.Model, swap: Swap = lambda tensor: tensor) -> onnx.ModelProto:
    """The inverse of `from_proto`. Each tensor is written as `swap` gives it."""
    with swapped_tensors(model, swap), _serde_errors("the model cannot be serialized"):
        proto = ir.serde.serialize_model(model)
    described = model.meta.get(_DESCRIBED, ())
    for body in bodies(proto):
        if isinstance(body, onnx.GraphProto):
            _drop_invented_value_info(body, described)
        for kind in _innermost_types(body):
            if kind.HasField("opaque_type") and kind.opaque_type.domain == _MAP_DOMAIN:
                encoded = bytes.fromhex(kind.opaque_type.name)
                kind.map_type.CopyFrom(onnx.TypeProto.Map.FromString(encoded))
    for tensor in tensors(proto):
        if tensor.metadata_props:  # onnx-ir writes them twice for a tensor that it has read
            entries = {entry.key: entry.value for entry in tensor.metadata_props}
            del tensor.metadata_props[:]
            for key, value in entries.items():
                tensor.metadata_props.add(key=key, value=value)
    return proto


def _use_default_domain(imports: Iterable[onnx.OperatorSetIdProto]) -> None:
    """onnx-ir respells the domain `ai.onnx` as the empty one in nodes, but not in imports."""
    if all(entry.domain for entry in imports):
        for entry in imports:
            if entry.domain == "ai.onnx":
                entry.domain = ""


def _innermost_types(body: Body) -> Iterator[onnx.TypeProto]:
    ends = (*body.input, *body.output) if isinstance(body, onnx.GraphProto) else ()
    for info in (*ends, *body.value_info):
        kind = info.type
        while (wrapper := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, wrapper).elem_type
        if wrapper != "tensor_type":
            yield kind


def _drop_invented_value_info(graph: onnx.GraphProto, described: Iterable[str]) -> None:
    invented = {tensor.name for tensor in graph.initializer}.difference(described)
    # onnx-ir puts those of initializers first.
    for index in reversed(range(min(len(graph.initializer), len(graph.value_info)))):
        info = graph.value_info[index]
        if info.name in invented and not info.doc_string and not info.metadata_props:
            del graph.value_info[index]


@contextmanager
def _serde_errors(title: str) -> Iterator[None]:
    """Keep onnx-ir from printing, and cut its chain of errors down to the cause."""
    logger, handler = logging.getLogger("onnx_ir.serde"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    except (RuntimeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while isinstance(cause, ir.serde.SerdeError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, ModelError):
            raise cause from None
        raise ModelError(f"{title}: {' '.join(str(cause).split())[:200]}") from error
    finally:
        logger.removeHandler(handler)
