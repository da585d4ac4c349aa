"""Keeps what an onnxscript function builds as a model-local function."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from ...graph.body import Body, is_loose_constant, tensor_of
from ...graph.names import Namespace
from ...graph.traversal import all_nodes, reads, subgraphs
from .builder import Builder

DOMAIN = "onnx_rules"


def as_function_call(name: str, builder: Builder, build: Callable[[Builder], Any]) -> Any:
    """Call a function whose body is what `build` makes. Equal bodies are one function."""
    body = builder.body
    inner = Builder(body)
    try:
        built = build(inner)
        results = [inner.tensor(value) for value in (built if type(built) is list else [built])]
    except BaseException:
        inner.discard()
        raise
    nodes = inner.keep_only(results)
    outputs = [value for value in dict.fromkeys(results) if value.producer() in nodes]
    if outputs:
        inputs, graph = _enclose(nodes, outputs, body)
        function = _register(name, graph, body.model)
        call = ir.Node(DOMAIN, function.name, inputs, num_outputs=len(outputs), version=1)
        builder.nodes.append(call)
        for value in (value for node in all_nodes(nodes) for value in node.outputs):
            body.facts.forget(value)
        results = [call.outputs[outputs.index(v)] if v in outputs else v for v in results]
    return results if type(built) is list else results[0]


def _enclose(
    nodes: list[ir.Node], outputs: list[ir.Value], body: Body
) -> tuple[list[ir.Value], ir.Graph]:
    """Cut the nodes loose from the model: the values that they read, and the graph they form."""
    parts = all_nodes(nodes)
    own = [value for node in parts for value in node.outputs]
    own += [value for node in parts for graph in subgraphs(node) for value in graph.inputs]
    outside = [v for v in dict.fromkeys(v for node in nodes for v in reads(node)) if v not in own]
    stand_ins = {value: ir.Value() for value in outside}
    inputs = [value for value in outside if not is_loose_constant(value)]
    constants = [
        ir.Node("", "Constant", [], [_copied(value)], outputs=[stand_ins[value]])
        for value in outside
        if value not in inputs
    ]
    for node in parts:
        for index, value in enumerate(node.inputs):
            if value in stand_ins:
                node.replace_input_with(index, stand_ins[value])
    for index, value in enumerate([*stand_ins.values(), *own]):
        value.name = f"v{index}"
    opsets = {node.domain: body.opset_of(node) for node in [*constants, *parts]}
    for index, node in enumerate([*constants, *parts]):
        node.name, node.version = f"{node.op_type}_{index}", None
    formals = [stand_ins[value] for value in inputs]
    return inputs, ir.Graph(formals, outputs, nodes=[*constants, *nodes], opset_imports=opsets)


def _copied(constant: ir.Value) -> ir.Attr:
    assert constant.const_value is not None
    return ir.AttrTensor("value", tensor_of(constant.const_value.numpy()))


def _register(name: str, graph: ir.Graph, model: ir.Model) -> ir.Function:
    function = ir.Function(DOMAIN, name, graph=graph, attributes=[])
    ours = [other for other in model.functions.values() if other.domain == DOMAIN]
    for other in ours:
        function.name = other.name
        if other.name.startswith(name) and ir.to_proto(other) == ir.to_proto(function):
            return other
    function.name = Namespace(other.name for other in ours).fresh(name)
    model.functions[function.identifier()] = function
    return function
