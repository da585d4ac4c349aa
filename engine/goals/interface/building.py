"""Puts new nodes at a model's ends: those of `--append` and `--prepend`, and `--retype`'s Casts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import onnx_ir as ir

from onnx_rules.dsl.appendix import Appendix
from onnx_rules.dsl.syntax import MODEL

from ...errors import GoalError
from ...graph.body import Body, tensor_of
from ...operators.decline import Cause, Decline
from ...operators.numbers import as_array, is_lossless, limits, type_name
from ...rewriting.build.builder import Builder, standard
from ...rewriting.build.builtins import FUNCTIONS
from ...rewriting.build.evaluator import Evaluator
from ...rewriting.build.values import items_of
from .chaining import Linker
from .cutting import end_at, heir_of
from .naming import interface, make_room, pick, tensors
from .request import is_number


def append(body: Body, appendix: Appendix, linker: Linker) -> None:
    """Add its results to the outputs."""
    body.graph.outputs.extend(compute(body, appendix, linker).values())


def compute(
    body: Body,
    appendix: Appendix,
    linker: Linker,
    check: Callable[[Mapping[str, ir.Value]], None] = lambda results: None,
    at_start: bool = False,
) -> dict[str, ir.Value]:
    """Add the nodes of an expression, and give its results their names.

    Declines, with no trace in the graph, what cannot be built or what `check` declines.
    """
    builder, names = Builder(body), appendix.names
    evaluator = Evaluator(builder, tensors(body.graph)).apart(builder, {**FUNCTIONS, MODEL: linker})
    try:
        result = evaluator.value(appendix.term)
        results = items_of(result, body.facts) if names[1:] else [result]
        if len(results) < len(names):
            raise Decline(Cause.VALUE, f"it gives {len(results)} values, not {len(names)}")
        named = {n: builder.tensor(r) for n, r in zip(names, results, strict=False) if n}
        check(named)
        nodes = builder.keep_only(named.values())
    except BaseException:
        builder.discard()
        body.remove_unused(linker.weights)
        raise
    make_room(body.graph, set(named))
    unclaimed = {value for node in nodes for value in node.outputs}
    for name, value in named.items():
        if value not in unclaimed:
            nodes.append(ir.Node("", "Identity", [value]))
            named[name] = value = nodes[-1].outputs[0]
        unclaimed.discard(value)
        value.name = name
    body.add(nodes, next(iter(named)), at_start=at_start)
    body.remove_unused(linker.weights)
    return named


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


def retyped_range(name: str, ends: tuple[float, float], dtype: ir.DataType) -> tuple[float, float]:
    """The part of an input's declared range that its new type holds."""
    (low, high), (lowest, highest) = ends, limits(dtype)
    if low <= highest and high >= lowest:
        low, high = -math.inf if low < lowest else low, math.inf if high > highest else high
        if dtype.is_floating_point():
            return low, high
        low = math.ceil(low) if math.isfinite(low) else low
        high = math.floor(high) if math.isfinite(high) else high
        if low <= high:
            return low, high
    raise GoalError(f"{type_name(dtype)} holds no number of the declared range of {name}")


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
