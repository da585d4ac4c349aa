"""Builds the subgraphs of new nodes, and writes out those of matched ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.signatures import Signature

from ...graph import control
from ...graph.body import constant_value
from ...graph.facts import Facts
from ...graph.functions import called_functions
from ...graph.traversal import all_nodes, release, subgraphs
from ...operators.arguments import UndefinedError
from ...operators.decline import Cause, Decline
from ...operators.kinds import graph_in
from ...operators.shapes import Fact
from ...operators.shapes.fact import INTEGER_RANGES
from .builder import Builder
from .values import describe, now

_Values = dict[ir.Value, ir.Value]


@dataclass(frozen=True)
class Formula:
    """What `graph(...)` gives. It builds its results from its inputs, wherever it is used."""

    results: Callable[[Builder, list[Any]], list[Any]]


def enclose(
    outer: Builder, inputs: list[ir.Value], build: Callable[[Builder], Iterable[Any]], name: str
) -> ir.Graph:
    """A subgraph of what `build` makes. Each result gets a node of its own in there."""
    builder = Builder(outer.body)
    try:
        outputs: list[ir.Value] = []
        for result in build(builder):
            output = builder.tensor(result)
            if output in outputs or output.producer() not in builder.nodes:
                if not builder.body.can_copy(output):
                    reason = f"opset {builder.body.opset} has no Identity for {describe(output)}"
                    raise Decline(Cause.OPSET, reason)
                builder.add(ir.Node("", "Identity", [output]))
                output = builder.nodes[-1].outputs[0]
            outputs.append(output)
    except BaseException:
        builder.discard()
        raise
    return ir.Graph(inputs, outputs, nodes=builder.keep_only(outputs), name=name)


def call_with_formulas(
    builder: Builder, operator: Signature, arguments: dict[str, Any], outputs: int
) -> list[ir.Value]:
    """As `Builder.call`, for a node whose subgraphs are still to be built."""
    facts, graphs = builder.body.facts, dict[str, ir.Graph]()
    if operator.variadic and operator.variadic.name in arguments:
        run = operator.variadic.name
        arguments[run] = [builder.tensor(now(item)) for item in arguments[run]]
    known = _first_facts(operator, arguments, builder)
    with _released_on_failure(graphs.values()):
        for name, formula in arguments.items():
            if type(formula) is Formula:
                graphs[name] = _built(formula, known, builder, name)
        results = builder.call(operator, arguments | graphs, outputs)
    for graph in graphs.values():
        for value in (*graph.inputs, *graph.outputs):
            _declare(value, facts.of(value))
        if operator.name == "Scan" and any(value.shape is None for value in graph.outputs):
            raise Decline(Cause.UNKNOWN, "a Scan's body must say the ranks of its results")
    for value in results:  # what a Loop of no turns gives depends on the declarations
        facts.forget(value)
    return results


@contextmanager
def _released_on_failure(graphs: Iterable[ir.Graph]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        release(node for graph in graphs for node in graph)
        raise


def _first_facts(operator: Signature, arguments: dict[str, Any], builder: Builder) -> list[Fact]:
    """What holds of a body's inputs in every turn, whatever the body is."""
    facts = builder.body.facts
    run = arguments.get(operator.variadic.name, ()) if operator.variadic else ()
    given = list(map(facts.of, run))
    match operator.domain, operator.name:
        case "", "If":
            return []
        case "", "Loop":
            carried = (control.carried(fact)._replace(shape=None) for fact in given)
            return [Fact(ir.DataType.INT64, ()), Fact(ir.DataType.BOOL, ()), *carried]
        case "", "Scan" if operator.version >= 9:
            count = arguments["num_scan_inputs"]
            try:
                slices, _ = control.scanned(given[-count:], arguments.get("scan_input_axes"))
            except (UndefinedError, TypeError, ValueError):
                raise Decline(Cause.MISFIT, "the inputs of the new Scan do not fit it") from None
            return [*(Fact(fact.dtype, fact.shape) for fact in given[:-count]), *slices]
    raise Decline(Cause.VALUE, f"graph(...) is for If, Loop and Scan, not for {operator}")


def _built(formula: Formula, known: list[Fact], builder: Builder, name: str) -> ir.Graph:
    facts, inputs = builder.body.facts, [ir.Value() for _ in known]
    for value, fact in zip(inputs, known, strict=True):
        facts.remember(value, fact)
        _declare(value, fact)
    graph = enclose(builder, inputs, lambda inner: formula.results(inner, inputs), name)
    _forget(graph, facts)  # inference through the whole node tells more
    return graph


def _forget(graph: ir.Graph, facts: Facts) -> None:
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        facts.forget(value)
    for inner in (inner for node in graph for inner in subgraphs(node)):
        _forget(inner, facts)


def _declare(value: ir.Value, fact: Fact) -> None:
    """Runtimes allocate by what a body declares."""
    if fact.members and fact.members.dtype:
        value.type = ir.SequenceType(ir.TensorType(fact.members.dtype))
    elif fact.dtype:
        value.type = ir.TensorType(fact.dtype)
    if fact.dtype and fact.shape is not None:
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in fact.shape])


class Inliner:
    """Copies subgraphs for one replacement. All copies share their constants."""

    def __init__(self) -> None:
        self._constants: _Values = {}
        self._seeded: set[ir.Node] = set()

    def call(self, builder: Builder, callee: Any, arguments: list[Any]) -> list[Any]:
        if type(callee) is Formula:
            return callee.results(builder, arguments)
        graph = graph_in(callee)
        if graph is None:
            raise Decline(Cause.VALUE, f"{describe(callee)} is no graph")
        if len(arguments) != len(graph.inputs):
            raise Decline(Cause.VALUE, f"{describe(callee)} takes {len(graph.inputs)} inputs")
        pairs = zip(graph.inputs, arguments, strict=True)
        dtype = builder.body.facts.dtype
        given = {formal: builder.tensor(now(value), dtype(formal)) for formal, value in pairs}
        return self._copy(graph, given, builder)

    def _copy(self, graph: ir.Graph, values: _Values, builder: Builder) -> list[ir.Value]:
        """`values` has what stands for the inputs, and gains what stands for all else."""
        facts = builder.body.facts
        for value in graph.initializers.values():
            if value not in values and value.const_value is not None:
                values[value] = self._constant(value, value.const_value)
        for node in graph:
            inputs = [value and values.get(value, value) for value in node.inputs]
            results: Sequence[ir.Value]
            if node.op_type == "Identity" and not node.domain and inputs[0]:
                results = [inputs[0]]
            elif node.outputs and (tensor := facts.tensor(node.outputs[0])) is not None:
                results = [self._constant(node.outputs[0], tensor)]
            elif (branch := control.taken_branch(node, inputs, facts)) is not None:
                results = self._copy(branch, values, builder)
            else:
                copy = self._node(node, inputs, values, builder)
                results = [_counted_out(value, builder) for value in copy.outputs]
            values.update(zip(node.outputs, results, strict=False))
        return [values.get(value, value) for value in graph.outputs]

    def _constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
        if value not in self._constants:
            self._constants[value] = constant_value(tensor)
        return self._constants[value]

    def _node(
        self, node: ir.Node, inputs: list[ir.Value | None], values: _Values, builder: Builder
    ) -> ir.Node:
        self._check_seed(node, builder.body.model)
        attributes, graphs = dict(node.attributes), list[ir.Graph]()
        with _released_on_failure(graphs):
            for name, attribute in node.attributes.items():
                if attribute.type is ir.AttributeType.GRAPHS or (
                    attribute.type is ir.AttributeType.GRAPH and attribute.is_ref()
                ):
                    raise Decline(Cause.VALUE, f"{name} of {node.op_type} cannot be copied")
                if (graph := graph_in(attribute)) is not None:
                    graphs.append(self._nested(graph, values, builder))
                    attributes[name] = ir.AttrGraph(name, graphs[-1])
        copy = ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes.values(),
            overload=node.overload,
            outputs=[_like(value, is_opaque=bool(node.domain)) for value in node.outputs],
            version=node.version,
        )
        builder.add(copy)
        return copy

    def _nested(self, graph: ir.Graph, values: _Values, builder: Builder) -> ir.Graph:
        inputs = [ir.Value(type=value.type, shape=value.shape) for value in graph.inputs]
        values.update(zip(graph.inputs, inputs, strict=True))
        copy = enclose(
            builder, inputs, lambda inner: self._copy(graph, values, inner), graph.name or "body"
        )
        for new, old in zip(copy.outputs, graph.outputs, strict=True):
            new.type, new.shape = old.type, old.shape
        _forget(copy, builder.body.facts)  # they were asked for before its node was there
        return copy

    def _check_seed(self, node: ir.Node, model: ir.Model) -> None:
        called = (model.functions[key] for key in called_functions(model, [node]))
        parts = [node, *(part for function in called for part in all_nodes(function))]
        if any("seed" in part.attributes for part in parts):
            if node in self._seeded:
                raise Decline(Cause.VALUE, f"copies of {node.op_type} would draw the same numbers")
            self._seeded.add(node)


def _like(output: ir.Value, is_opaque: bool) -> ir.Value:
    """Inference cannot tell what a foreign operator gives. Its sizes may differ between copies."""
    if output.name == "":
        return ir.Value(name="")
    if not is_opaque:
        return ir.Value()
    rank = None if output.shape is None else len(output.shape)
    return ir.Value(type=output.type, shape=None if rank is None else ir.Shape([None] * rank))


def _counted_out(value: ir.Value, builder: Builder) -> ir.Value:
    """A constant in place of whole numbers that follow from constants, as from a counter."""
    facts = builder.body.facts
    array = facts.constant(value) if facts.dtype(value) in INTEGER_RANGES else None
    return value if array is None else builder.body.constant(array)
