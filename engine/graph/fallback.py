"""Operators without a rule of their own: onnx's schemas and inference, or the declared type."""

import functools

import onnx
import onnx_ir as ir

from onnx_rules.dsl.signatures import Port, Signature, signature

from ..operators import Trait, record_of
from ..operators.inference import Inference, NotKnownError
from ..operators.shapes.fact import Fact, filled
from ..operators.shapes.polynomial import Dim
from . import value_info
from .traversal import subgraphs


def _signature(site: Inference) -> Signature | None:
    return signature(site.node.domain, site.node.op_type, site.version)


@functools.cache
def _schema(known: Signature) -> onnx.defs.OpSchema | None:
    """An older onnx may not have this version of the operator."""
    try:
        schema = onnx.defs.get_schema(known.name, known.version, known.domain)
    except onnx.defs.SchemaError:
        return None
    return schema if schema.since_version == known.version else None


def declared_only(site: Inference) -> list[Fact]:
    node = site.node
    fixed = all(x is None or site.constants.contents(x) is not None for x in node.inputs)
    of_constants = fixed and not subgraphs(node)
    return [value_info.of_opaque(output, of_constants=of_constants) for output in node.outputs]


def dtypes(site: Inference) -> list[ir.DataType | None]:
    """The outputs' element types, as far as the operator's signature fixes them."""
    node = site.node
    known = _signature(site)
    if known is None or not known.outputs:
        return [None] * len(node.outputs)
    given = zip(known.inputs, site.inputs, strict=False)
    bound = {port.type_name: fact.dtype for port, fact in given if fact.dtype and port.type_name}
    found = [bound.get(port.type_name) or _only_dtype(port) for port in known.outputs]
    return [found[min(index, len(found) - 1)] for index in range(len(node.outputs))]


def _only_dtype(port: Port) -> ir.DataType | None:
    types = port.element_types or ()
    is_plain = len(types) == 1 and not (port.takes_sequences or port.takes_optionals)
    return next(iter(types)) if is_plain else None


def infer(site: Inference) -> list[Fact]:
    node, known = site.node, _signature(site)
    if known is None:
        return declared_only(site)
    if (schema := _schema(known)) is None:
        raise NotKnownError
    if record_of(node).has(Trait.ONNX_INFERS):
        return _ask_onnx(site, schema)
    if None not in dtypes(site) or subgraphs(node):
        raise NotKnownError
    return [Fact(fact.dtype) for fact in _ask_onnx(site, schema)]


def _ask_onnx(site: Inference, schema: onnx.defs.OpSchema) -> list[Fact]:
    inputs = [f"in{index}" if site.has(index) else "" for index in range(len(site.inputs))]
    outputs = [f"out{index}" for index in range(len(site.node.outputs))]
    proto = onnx.helper.make_node(site.node.op_type, inputs, outputs)
    for name, written in site.node.attributes.items():
        if site.get(name) is None or not (attribute := site.constants.resolved(written)):
            continue
        proto.attribute.append(ir.serde.serialize_attribute(attribute))
        proto.attribute[-1].name = name
    symbols: dict[str, Dim] = {}
    types, data = {}, {}
    for index, name in enumerate(inputs):
        if name:
            types[name] = _to_type(site.inputs[index], symbols)
            if (array := site.maybe_array(index)) is not None:
                data[name] = onnx.numpy_helper.from_array(array, name)
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise NotKnownError from error
    return [_from_type(found.get(name, onnx.TypeProto()), symbols) for name in outputs]


def _to_type(fact: Fact, symbols: dict[str, Dim]) -> onnx.TypeProto:
    if fact.dtype is None or fact.shape is None:
        raise NotKnownError
    shape: list[int | str] = []
    for dim in fact.shape:
        name = f"dim{len(symbols)}"
        symbols[name] = dim
        shape.append(dim if isinstance(dim, int) else name)
    return onnx.helper.make_tensor_type_proto(fact.dtype, shape)


def _from_type(proto: onnx.TypeProto, symbols: dict[str, Dim]) -> Fact:
    tensor = proto.tensor_type
    dtype = ir.DataType(tensor.elem_type) or None
    if not tensor.HasField("shape"):
        return Fact(dtype)
    sizes = (
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Fact(dtype, filled(sizes))
