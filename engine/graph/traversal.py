"""Walking graphs through their subgraphs."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain

import onnx_ir as ir

from ..operators import Trait, having
from .wiring import (
    are_standard_without,
    detach,
    each_reader,
    has_mark,
    is_read,
    operator_names,
    results_of,
)

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS
# Standard operators that have bodies. Looking at these alone keeps a walk cheap.
_CONTROL_FLOW = having(Trait.HAS_BODIES)
# Key in `meta` of a value that a quantization annotation needs, whether or not a node reads it.
HELD = "onnx_rules.held"


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    if node.op_type in _CONTROL_FLOW or node.domain:
        for attribute in node.attributes.values():
            if attribute.value is not None and attribute.type in (_GRAPH, _GRAPHS):
                found += [attribute.value] if attribute.type is _GRAPH else attribute.value
    return found


def all_nodes(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """The nodes in order, each followed by those of its subgraphs."""
    listed = list(nodes)
    if is_flat(listed):
        return listed
    found = []
    for node in listed:
        found.append(node)
        for graph in subgraphs(node):
            found += all_nodes(graph)
    return found


def scopes(graph: ir.Graph, nodes: Iterable[ir.Node]) -> list[ir.Graph]:
    """The graph and the subgraphs of these nodes; of `all_nodes(graph)`, at every depth."""
    return [graph, *(inner for node in nodes for inner in subgraphs(node))]


def is_flat(nodes: Iterable[ir.Node]) -> bool:
    """Whether the operators alone show that none of the nodes has a subgraph."""
    return are_standard_without(nodes, _CONTROL_FLOW)


def defined(graph: ir.Graph) -> list[ir.Value]:
    """The graph's own values, without those of its subgraphs."""
    given = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
    return [*given, *results_of(graph)]


def with_nested(node: ir.Node) -> list[ir.Node]:
    return all_nodes([node]) if node.op_type in _CONTROL_FLOW or node.domain else [node]


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs and every value that a node of its subgraphs reads."""
    return [value for part in with_nested(node) for value in part.inputs if value is not None]


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read a value, without those of a replacement still being built."""
    return list(dict.fromkeys(each_reader(value)))


def uses_through(
    start: ir.Value, passes: Callable[[ir.Node], bool]
) -> Iterator[tuple[ir.Node, ir.Value]]:
    """Each reader of a value, or of what it becomes in the nodes that it `passes`."""
    stack, seen = [start], {start}
    while stack:
        value = stack.pop()
        for node in readers(value):
            if node.inputs[0] is value and not node.domain and passes(node):
                fresh = [output for output in node.outputs if output not in seen]
                seen.update(fresh)
                stack += fresh
            else:
                yield node, value


def is_used(value: ir.Value) -> bool:
    return is_read(value) or value.is_graph_output() or has_mark(value, HELD)


def ancestors(values: Iterable[ir.Value], ends: Container[ir.Value] = ()) -> Iterator[ir.Node]:
    """Every node that the values depend on, once, without going past `ends`."""
    seen: set[ir.Node] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        node = None if value in ends else value.producer()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            stack += reads(node)


def release(nodes: Iterable[ir.Node]) -> None:
    """Make nodes that are being thrown away stop counting as readers."""
    for node in all_nodes(nodes):
        detach(node)


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    return [model.graph, *(function.graph for function in model.functions.values())]


def model_nodes(model: ir.Model) -> list[ir.Node]:
    return all_nodes(chain.from_iterable(root_graphs(model)))


def operator_name(node: ir.Node) -> str:
    return operator_names([node])[0]


def count_operators(nodes: Iterable[ir.Node]) -> Counter[str]:
    counts = Counter(operator_names(nodes))
    del counts["Constant"]
    return counts


def label(node: ir.Node) -> str:
    """What to call a node in a message: its name, or else its first output's."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)
