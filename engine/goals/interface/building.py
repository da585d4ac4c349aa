"""Puts new nodes at a model's ends: what `--append` computes, and the Casts of `--retype`."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rules.dsl.appendix import Appendix

from ...errors import GoalError
from ...graph.body import Body, tensor_of
from ...operators.decline import Cause, Decline
from ...operators.numbers import as_array, is_lossless, type_name
from ...rewriting.build.builder import Builder, standard
from ...rewriting.build.evaluator import Evaluator
from ...rewriting.build.values import items_of
from .cutting import end_at, heir_of
from .naming import interface, make_room, pick, tensors
from .request import is_number


def append(body: Body, appendix: Appendix) -> None:
    """Add its results to the outputs. Declines, with no trace, what cannot be built."""
    builder, names = Builder(body), appendix.names
    try:
        result = Evaluator(builder, tensors(body.graph)).value(appendix.term)
        results = items_of(result, body.facts) if names[1:] else [result]
        if len(results) < len(names):
            raise Decline(Cause.VALUE, f"it gives {len(results)} values, not {len(names)}")
        named = {n: builder.tensor(r) for n, r in zip(names, results, strict=False) if n}
        nodes = builder.keep_only(named.values())
    except BaseException:
        builder.discard()
        raise
    make_room(body.graph, set(named))
    for name, value in named.items():
        if value.name is not None or value.producer() not in nodes:
            nodes.append(ir.Node("", "Identity", [value]))
            named[name] = value = nodes[-1].outputs[0]
        value.name = name
    body.add(nodes, next(iter(named)), at_start=False)
    body.graph.outputs.extend(named.values())


def retype(body: Body, name: str, dtype: ir.DataType) -> str:
    """Let an input or an output have this type. Gives what that assumes, if anything."""
    graph = body.graph
    value = pick(name, interface(graph), "input or output")
    old = body.facts.dtype(value)
    if old is None or not is_number(old):
        raise GoalError(f"{name} is not a tensor of numbers, so it cannot be retyped")
    if old == dtype:
        return ""
    is_input = value.is_graph_input()
    source, target = (dtype, old) if is_input else (old, dtype)
    cast = _cast(body, source, target)
    default = _default(value, dtype) if is_input else None
    outer = heir_of(value, body)
    outer.type = ir.TensorType(dtype)
    if is_input:
        end_at(graph, [outer if output is value else output for output in graph.outputs])
        graph.inputs[graph.inputs.index(value)] = outer
        graph.initializers.pop(str(value.name), None)
        if default is not None:
            outer.const_value = default
            graph.register_initializer(outer)
        node = ir.Node("", "Cast", [outer], cast)
        value.replace_all_uses_with(node.outputs[0])
    else:
        node = ir.Node("", "Cast", [value], cast, outputs=[outer])
        end_at(graph, [outer if output is value else output for output in graph.outputs])
    body.add([node], name, at_start=is_input)
    return assumption_of(name, source, target)


def _cast(body: Body, source: ir.DataType, target: ir.DataType) -> list[ir.Attr]:
    """The attributes of such a Cast. Declines if the opset has none."""
    builder = Builder(body)
    builder.call(standard("Cast"), {"input": ir.Value(type=ir.TensorType(source)), "to": target})
    return list(builder.nodes[-1].attributes.values())


def _default(value: ir.Value, dtype: ir.DataType) -> ir.TensorProtocol | None:
    if value.const_value is None:
        return None
    try:
        return tensor_of(as_array(value.const_value.numpy().tolist(), dtype))
    except Decline as decline:
        raise GoalError(f"the input {value.name} has a stored default: {decline}") from None


def assumption_of(name: str, source: ir.DataType, target: ir.DataType) -> str:
    if is_lossless(source, target):
        return ""
    if target == ir.DataType.BOOL:
        return f"{name} counts as true wherever it is not 0"
    fits = f"assumes that {name} fits {type_name(target)}"
    if target.is_floating_point():
        return f"{fits}, and rounds it"
    return f"{fits}, and cuts off its fractions" if source.is_floating_point() else fits
