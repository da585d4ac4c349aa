"""Asks an installed onnxruntime provider about each distinct node, in a model of its own."""

from collections.abc import Hashable

import onnx
import onnx_ir as ir

from onnx_rules.dsl.schemas import ir_version_for

from ..graph.body import Body
from ..graph.traversal import subgraphs
from ..operators.computation import Array
from ..operators.numbers import type_name
from ..operators.shapes import Fact, dims
from ..rewriting.objection import Objection
from .runtime import Provider

_KEPT_ELEMENTS = 64  # a kernel may need small inputs such as axes to be constant

# The nodes of a body are asked about one by one, so control flow is asked about with a trivial one.
_CONTROL_FLOW = {
    "If": """(bool c, float[1] x) => (float[1] y) { y = If(c) <
        then_branch = a () => (float[1] p) { p = Neg(x) },
        else_branch = b () => (float[1] q) { q = Abs(x) }> }""",
    "Loop": """(int64 n, bool c, float[1] x) => (float[1] y) { y = Loop(n, c, x) <
        body = a (int64 i, bool go, float[1] s) => (bool go, float[1] t) { t = Neg(s) }> }""",
    "Scan": """(float[2,1] x) => (float[2,1] y) { y = Scan(x) <
        num_scan_inputs = 1, body = a (float[1] s) => (float[1] t) { t = Neg(s) }> }""",
}


class ProviderCheck:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._answers: dict[Hashable, bool] = {}

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        name = self._provider.name
        values = [value for value in node.inputs if value is not None]
        types = [_type(body.facts.of(value)) for value in values]
        is_control_flow = bool(subgraphs(node)) and node.op_type in _CONTROL_FLOW
        if not is_control_flow and (
            None in types or subgraphs(node) or any(a.is_ref() for a in node.attributes.values())
        ):
            unknown = "its types or attributes are unknown"
            return Objection(f"{name} cannot be asked about it, as {unknown}")
        opsets = {node.domain: body.opset_of(node)} | {"": body.opset}
        key = node.op_type, *opsets.items(), None if is_control_flow else _outline(node, body)
        if key not in self._answers:
            if is_control_flow:
                graph = onnx.parser.parse_graph(f"probe {_CONTROL_FLOW[node.op_type]}")
            else:
                graph = _alone(node, body)
            imports = [onnx.helper.make_opsetid(*item) for item in opsets.items()]
            version = ir_version_for(opsets)
            model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=version)
            self._answers[key] = self._provider.accepts(model)
        if self._answers[key]:
            return None
        dtypes = dict.fromkeys(type_name(kind.dtype) for kind in types if kind and kind.dtype)
        return Objection(f"{name} has no kernel for it on {', '.join(dtypes)}")


def _type(fact: Fact) -> ir.TypeProtocol | None:
    if fact.members and fact.members.dtype:
        return ir.SequenceType(ir.TensorType(fact.members.dtype))
    return ir.TensorType(fact.dtype) if fact.dtype else None


def _kept_constant(index: int, value: ir.Value, body: Body) -> Array | None:
    shape = body.facts.shape(value)
    if not index or shape is None or not body.facts.is_constant(value):
        return None
    return body.facts.constant(value) if dims.less(dims.product(shape), _KEPT_ELEMENTS) else None


def _outline(node: ir.Node, body: Body) -> Hashable:
    """All that `_alone` reads of a node, for a small part of the time that it takes."""

    def types(value: ir.Value) -> Hashable:
        fact = body.facts.of(value)
        return fact.dtype, fact.members and fact.members.dtype

    def operand(index: int, value: ir.Value) -> Hashable:
        array = _kept_constant(index, value, body)
        contents = None if array is None else (array.shape, repr(array.tolist()))
        return types(value), body.facts.rank(value), contents

    attributes = map(ir.serde.serialize_attribute, node.attributes.values())
    return (
        tuple(value and operand(index, value) for index, value in enumerate(node.inputs)),
        tuple((value.name == "", types(value)) for value in node.outputs),
        tuple(attribute.SerializeToString() for attribute in attributes),
    )


def _alone(node: ir.Node, body: Body) -> onnx.GraphProto:
    """Sizes are left open, so that nodes which differ only in them are asked about once."""
    inputs: list[ir.Value | None] = []
    for index, value in enumerate(node.inputs):
        if value is None:
            inputs.append(None)
            continue
        fact = body.facts.of(value)
        shape = None if fact.shape is None else ir.Shape([None] * len(fact.shape))
        array = _kept_constant(index, value, body)
        if array is None:
            inputs.append(ir.Value(name=f"input{index}", type=_type(fact), shape=shape))
        else:
            inputs.append(ir.Value(name=f"input{index}", const_value=ir.tensor(array)))
    outputs = [
        ir.Value(
            name="" if value.name == "" else f"output{index}", type=_type(body.facts.of(value))
        )
        for index, value in enumerate(node.outputs)
    ]
    copy = ir.Node(node.domain, node.op_type, inputs, node.attributes, outputs=outputs)
    present = [value for value in inputs if value is not None]
    graph = ir.Graph(
        [value for value in present if value.const_value is None],
        [value for value in outputs if value.name],
        nodes=[copy],
        initializers=[value for value in present if value.const_value is not None],
        name="probe",
    )
    return ir.serde.serialize_graph(graph)
