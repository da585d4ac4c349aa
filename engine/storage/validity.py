"""What a model must be for onnx-ir to hold all of it. Node order is not judged."""

from collections import Counter
from collections.abc import Iterable, Iterator

import onnx

from ..errors import ModelError

Body = onnx.GraphProto | onnx.FunctionProto
_Attribute = onnx.AttributeProto
_SPARSE = (_Attribute.SPARSE_TENSOR, _Attribute.SPARSE_TENSORS)
_NESTING = {
    *(_Attribute.TENSOR, _Attribute.GRAPH, _Attribute.TYPE_PROTO),
    *(_Attribute.TENSORS, _Attribute.GRAPHS, _Attribute.TYPE_PROTOS),
}
_CONSTANT_FORMS = {
    ("value", _Attribute.TENSOR),
    ("sparse_value", _Attribute.SPARSE_TENSOR),
    ("value_float", _Attribute.FLOAT),
    ("value_floats", _Attribute.FLOATS),
    ("value_int", _Attribute.INT),
    ("value_ints", _Attribute.INTS),
    ("value_string", _Attribute.STRING),
    ("value_strings", _Attribute.STRINGS),
}


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """The main graph, the functions and all their subgraphs."""
    return (body for body, _ in _contents(model))


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body, attributes in _contents(model):
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
        for attribute in attributes:
            if attribute.type == _Attribute.TENSOR and not attribute.ref_attr_name:
                yield attribute.t
            yield from attribute.tensors


def types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """Those of values, and those that attributes hold."""
    for body, attributes in _contents(model):
        ends = (*body.input, *body.output) if isinstance(body, onnx.GraphProto) else ()
        yield from (info.type for info in (*ends, *body.value_info))
        for attribute in attributes:
            yield from (attribute.tp, *attribute.type_protos)


def _contents(model: onnx.ModelProto) -> Iterator[tuple[Body, list[_Attribute]]]:
    """Each body with those of its attributes that hold tensors, graphs or types."""
    pending: list[Body] = [model.graph, *model.functions]
    while pending:
        body = pending.pop()
        attributes = [a for node in body.node for a in node.attribute if a.type in _NESTING]
        if isinstance(body, onnx.FunctionProto):
            attributes += body.attribute_proto
        yield body, attributes
        pending += [graph for attribute in attributes for graph in subgraphs(attribute)]


def subgraphs(attribute: _Attribute) -> Iterable[onnx.GraphProto]:
    if attribute.type == _Attribute.GRAPH and not attribute.ref_attr_name:
        return [attribute.g]
    return list(attribute.graphs)


def check_structure(model: onnx.ModelProto) -> None:
    if not model.HasField("graph"):
        raise ModelError("not an ONNX model: it has no graph")
    if not model.opset_import:
        raise ModelError("cut short or older than IR version 3: it imports no opset")
    if model.training_info:
        raise ModelError("it has training_info, which a rewrite cannot keep right")
    size = model.ByteSize()
    model.DiscardUnknownFields()
    if model.ByteSize() != size:
        raise ModelError(
            f"damaged, or too new: it has fields that onnx {onnx.__version__} does not know"
        )
    for owner in (model, *model.functions):
        versions = {(entry.domain, entry.version) for entry in owner.opset_import}
        _check_names([domain for domain, _ in sorted(versions, key=repr)], "the opset")
    _check_names([f"{f.domain}.{f.name}:{f.overload}" for f in model.functions], "the function")
    for body in (model.graph, *model.functions):
        _check_body(body, [])


def _check_body(body: Body, outer: list[set[str]]) -> None:
    if isinstance(body, onnx.GraphProto):
        if body.sparse_initializer:
            raise ModelError("it has sparse initializers, which are not supported")
        inputs, outputs = [v.name for v in body.input], [v.name for v in body.output]
        weights = [tensor.name for tensor in body.initializer]
    else:
        inputs, outputs, weights = list(body.input), list(body.output), []
    given = [*inputs, *_check_names(weights, "the initializer").difference(inputs)]
    if "" in given:
        raise ModelError("an input or an initializer has no name")
    made = [name for node in body.node for name in node.output if name]
    scopes = [*outer, _check_names(given + made, "the value")]
    for node in body.node:
        _check_node(node, scopes)
    for name in outputs:
        if not any(name in scope for scope in scopes):
            raise ModelError(f"nothing produces the output {name!r}")
        if name not in scopes[-1]:
            raise ModelError(f"a subgraph returns the outer value {name!r} without an Identity")


def _check_node(node: onnx.NodeProto, scopes: list[set[str]]) -> None:
    if not node.op_type or not type(node.op_type) is type(node.domain) is type(node.name) is str:
        raise ModelError(f"node {node.name!r} has no operator, or a name that is not UTF-8")
    for name in node.input:
        if name and name not in scopes[-1] and not any(name in scope for scope in scopes):
            raise ModelError(f"nothing produces {name!r}, an input of {_label(node)}")
    if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
        _check_constant(node)
    if not node.attribute:
        return
    _check_names([attribute.name for attribute in node.attribute], "the attribute")
    for attribute in node.attribute:
        if attribute.type == _Attribute.UNDEFINED and not attribute.ref_attr_name:
            raise ModelError(f"attribute {attribute.name!r} of {_label(node)} has no type")
        if attribute.type in _SPARSE:
            raise ModelError(f"{_label(node)} holds a sparse tensor, which is not supported")
        for graph in subgraphs(attribute):
            _check_body(graph, scopes)


def _check_constant(node: onnx.NodeProto) -> None:
    """A Constant is data like an initializer, and is read without a look at its schema."""
    held = [(attribute.name, attribute.type) for attribute in node.attribute]
    if len(node.output) != 1 or len(held) != 1 or held[0] not in _CONSTANT_FORMS:
        raise ModelError(f"{_label(node)} does not hold exactly one value of a known form")


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name!r}" if node.name else f"a {node.op_type} node"


def _check_names(names: list[str], what: str) -> set[str]:
    distinct = set(names)
    if len(distinct) < len(names):
        raise ModelError(f"{what} {Counter(names).most_common(1)[0][0]!r} is defined twice")
    for name in names:
        if type(name) is not str:  # protobuf gives bytes for such a string
            raise ModelError(f"the name {name!r} is not UTF-8")
    return distinct
