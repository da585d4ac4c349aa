"""Inlines an onnxscript function at the model's opset, node by node through the builder."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import signatures

from ...graph.reading import attribute_value
from ...operators.call import read_inputs
from ...operators.kinds import is_tensor
from .builder import Builder
from .subgraphs import enclose
from .values import definite


def inline_script(
    script: Any, arguments: list[Any], keywords: dict[str, Any], builder: Builder
) -> Any:
    """The function's result, or the list of them."""
    given = inspect.signature(script.function).bind(*arguments, **keywords).arguments
    function: ir.Function = script.function_ir
    inputs = [given.get(str(value.name)) for value in function.inputs]
    results = _inline(script, inputs, given, builder)
    return results[0] if len(results) == 1 else results


def _inline(
    script: Any, inputs: list[Any], given: Mapping[str, Any], builder: Builder
) -> list[Any]:
    function = script.function_ir
    attributes = {
        name: given[name]
        if name in given
        else None
        if formal.value is None
        else attribute_value(formal)
        for name, formal in function.attributes.items()
    }
    values = dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False))
    called = {(f.function_ir.domain, f.name): f for f in function.get_called_functions().values()}
    return _Inliner(builder, function.opset_imports, called, attributes, values).graph(
        function.graph
    )


@dataclass(frozen=True)
class _Inliner:
    builder: Builder
    opsets: Mapping[str, int]
    called: Mapping[tuple[str, str], Any]
    attributes: Mapping[str, Any]
    values: dict[ir.Value, Any]  # what each of the function's values stands for

    def graph(self, graph: ir.Graph) -> list[Any]:
        for node in graph:
            self.values.update(zip(node.outputs, self._node(node), strict=False))
        return [self.values[output] for output in graph.outputs]

    def _node(self, node: ir.Node) -> list[Any]:
        inputs = [None if value is None else self.values[value] for value in node.inputs]
        given = {name: self._attribute(formal) for name, formal in node.attributes.items()}
        if script := self.called.get((node.domain, node.op_type)):
            return _inline(
                script, inputs, {k: v for k, v in given.items() if v is not None}, self.builder
            )
        if node.op_type == "Constant" and not node.domain:
            ((spelling, value),) = given.items()
            dtype = ir.DataType.FLOAT if "float" in spelling else None
            return [self.builder.tensor(value, dtype)]
        opset = self.opsets.get(node.domain, 1)
        operator = signatures.signature(node.domain, node.op_type, opset)
        operator = operator or signatures.undeclared(node.domain, node.op_type, opset)
        arguments = read_inputs(operator, inputs) | given
        if len(node.outputs) == 1:
            return [self.builder.first(operator, arguments)]
        return self.builder.call(operator, arguments, len(node.outputs))

    def _attribute(self, attribute: ir.Attr) -> Any:
        if attribute.ref_attr_name is not None:
            value = self.attributes.get(attribute.ref_attr_name)
            return value if is_tensor(value) else definite(value, self.builder.body.facts)
        if attribute.type is ir.AttributeType.GRAPH:
            return self._subgraph(attribute.value)
        if attribute.type is ir.AttributeType.TENSOR:  # a copy, since it gets named in the model
            return self.builder.body.constant(attribute.value.numpy())
        return attribute_value(attribute)

    def _subgraph(self, graph: ir.Graph) -> ir.Graph:
        inputs = [ir.Value(type=value.type, shape=value.shape) for value in graph.inputs]
        values = self.values | dict(zip(graph.inputs, inputs, strict=True))

        def results(builder: Builder) -> list[Any]:
            return replace(self, builder=builder, values=values).graph(graph)

        return enclose(self.builder, inputs, results, graph.name or "body")
