"""Between protobuf and onnx-ir, mending what onnx-ir would drop or invent and refusing the rest."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import onnx
import onnx_ir as ir

from ..collector import collector_paused
from ..errors import ModelError
from .borrowing import Loans
from .external import other_entries
from .slots import Swap, swap_tensors
from .tensors import check_contents
from .validity import Body, bodies, check_structure, subgraphs, tensors, types

# onnx-ir has no map type, so a map travels as an opaque type that is named by its encoding.
_MAP_DOMAIN = "onnx_rules.map"
# Key in `model.meta`: the names that had a value_info entry.
_DESCRIBED = "onnx_rules.described"
# Key in `model.meta`: checksums and the like of tensors whose external data was not loaded.
_ENTRIES = "onnx_rules.external_entries"
_FIRST_IR_WITH_DEVICES = 11


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Check `proto` and convert it. It stays as it is, and the result reads its large tensors."""
    entries = {}
    for tensor in tensors(proto):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            check_contents(tensor)
        elif others := other_entries(tensor):
            entries[_place(tensor)] = others
    loans = Loans()
    model = deserialize(loans.skeleton(proto))
    swap_tensors(model, loans.borrowed)
    model.meta[_ENTRIES] = entries
    return model


@collector_paused()
def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """As `from_proto`, for a caller that has checked the tensors. It keeps and changes `proto`."""
    check_structure(proto)
    described: set[str] = set()
    annotated = False
    for body in bodies(proto):
        annotated |= isinstance(body, onnx.GraphProto) and bool(body.quantization_annotation)
        described.update(info.name for info in body.value_info)
        _use_default_domain(body.opset_import if isinstance(body, onnx.FunctionProto) else ())
    for kind in _innermost_types(proto):
        if kind.HasField("map_type"):
            name = kind.map_type.SerializeToString().hex()
            kind.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=_MAP_DOMAIN, name=name))
    if annotated:
        _gather_annotations(proto)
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
    loans = Loans()
    with ExitStack() as undo:
        swap_tensors(model, lambda tensor: loans.stand_in(swap(tensor)), undo)
        if model.device_configurations:  # onnx-ir would leave them out under an older version
            undo.callback(setattr, model, "ir_version", model.ir_version)
            model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEVICES)
        with _serde_errors("the model cannot be serialized"):
            proto = ir.serde.serialize_model(model)
    proto.ir_version = model.ir_version
    described = model.meta.get(_DESCRIBED, ())
    for body in bodies(proto):
        if isinstance(body, onnx.GraphProto):
            _drop_invented_value_info(body, described)
            _join_annotations(body)  # onnx-ir writes two for an input that is an output
    for kind in _innermost_types(proto):
        if kind.HasField("opaque_type") and kind.opaque_type.domain == _MAP_DOMAIN:
            encoded = bytes.fromhex(kind.opaque_type.name)
            kind.map_type.CopyFrom(onnx.TypeProto.Map.FromString(encoded))
    external = model.meta.get(_ENTRIES)
    for tensor in tensors(proto):
        loans.fill(tensor)
        if external and tensor.data_location == onnx.TensorProto.EXTERNAL:
            for key, value in external.get(_place(tensor), {}).items():
                tensor.external_data.add(key=key, value=value)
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


def _place(tensor: onnx.TensorProto) -> tuple[str | None, str]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location"), entries.get("offset", "0")


def _gather_annotations(model: onnx.ModelProto) -> None:
    """onnx-ir reads one annotation a tensor, and only in the graph that defines the tensor."""

    def gather(body: Body, outer: dict[str, onnx.GraphProto]) -> None:
        homes = outer
        if isinstance(body, onnx.GraphProto):
            names = [item.name for item in (*body.input, *body.initializer)]
            names += [name for node in body.node for name in node.output]
            homes = outer | dict.fromkeys(names, body)
            for annotation in body.quantization_annotation:
                if (home := homes.get(annotation.tensor_name, body)) is not body:
                    home.quantization_annotation.append(annotation)
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            for graph in subgraphs(attribute):
                gather(graph, homes)
        if isinstance(body, onnx.GraphProto):
            _join_annotations(body)

    for root in (model.graph, *model.functions):
        gather(root, {})


def _join_annotations(graph: onnx.GraphProto) -> None:
    """Leave one for each tensor. Of two names in one role, the first stays."""
    joined: dict[str, dict[str, str]] = {}
    for annotation in graph.quantization_annotation:
        for entry in annotation.quant_parameter_tensor_names:
            joined.setdefault(annotation.tensor_name, {}).setdefault(entry.key, entry.value)
    del graph.quantization_annotation[:]
    for name, parameters in joined.items():
        annotation = graph.quantization_annotation.add(tensor_name=name)
        for role, parameter in parameters.items():
            annotation.quant_parameter_tensor_names.add(key=role, value=parameter)


def _innermost_types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for kind in types(model):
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
