"""Follows a kind of use back to the values that end up there, through subgraphs and calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

import onnx_ir as ir

from .traversal import all_nodes, subgraphs

_MAX_CALL_DEPTH = 50  # beyond it, every input of a call counts

# Places of inputs, each with the node that it ends up in, if that is known.
_Places = Mapping[int, ir.Node | None]


class Use(Protocol):
    def operands(self, node: ir.Node) -> Iterable[ir.Value | None]:
        """The inputs that the node uses in this way."""

    def sources(self, node: ir.Node) -> Iterable[ir.Value | None]:
        """The inputs that go on into its results."""


class Upstream:
    """Each value is marked once, and stays so. The cost is therefore linear over a whole run."""

    def __init__(self, model: ir.Model, use: Use, caller: Upstream | None = None) -> None:
        self._model, self._use = model, use
        self.reached: dict[ir.Value, ir.Node] = {}
        self._owners: dict[ir.Graph | None, ir.Node] = {}
        self._depth: int = caller._depth + 1 if caller else 0
        self._calls: dict[tuple[ir.Function, int | None], _Places] = caller._calls if caller else {}

    def add(self, nodes: Iterable[ir.Node]) -> None:
        """Take in nodes, each before those of its subgraphs."""
        functions, found = self._model.functions, []
        for node in nodes:
            for graph in subgraphs(node):
                self._owners[graph] = node
            if functions and (function := functions.get(node.op_identifier())) is not None:
                places = self._inputs_reaching(function, None)
                found += [(_at(node.inputs, place), end or node) for place, end in places.items()]
            else:
                found += [(value, node) for value in self._use.operands(node)]
        for value, end in found:
            self.mark(value, end)

    def mark(self, start: ir.Value | None, end: ir.Node) -> None:
        stack = [start]
        while stack:
            value = stack.pop()
            if value is not None and value not in self.reached:
                self.reached[value] = end
                stack += self._sources(value)

    def _sources(self, value: ir.Value) -> Iterable[ir.Value | None]:
        node, index = value.producer(), value.index() or 0
        if node is None:
            return self._bound_to(value)
        function = self._model.functions.get(node.op_identifier())
        if function is not None:
            return [_at(node.inputs, place) for place in self._inputs_reaching(function, index)]
        found: list[ir.Value | None] = []
        for graph in subgraphs(node):
            # A Loop's body has its condition in front of the results, and its counter too in
            # front of the states. A state is the result if the body never runs.
            ahead = len(graph.outputs) - len(node.outputs)
            found += _at(graph.outputs, index + ahead), _at(graph.inputs, index + 2 * ahead)
        return found or self._use.sources(node)

    def _bound_to(self, formal: ir.Value) -> Iterable[ir.Value | None]:
        """An input of a body holds an input of its node, or a result of the turn before."""
        graph, owner = formal.graph, self._owners.get(formal.graph)
        if graph is None or owner is None or not formal.is_graph_input():
            return ()
        index = graph.inputs.index(formal)
        return (
            _at(owner.inputs, index + len(owner.inputs) - len(graph.inputs)),
            _at(graph.outputs, index + len(owner.outputs) - len(graph.outputs)),
        )

    def _inputs_reaching(self, function: ir.Function, output: int | None) -> _Places:
        """The inputs that go on into that output; with None, into a use inside the function."""
        key = function, output
        if key not in self._calls:
            self._calls[key] = dict.fromkeys(range(len(function.inputs)))  # also ends a recursion
            if self._depth < _MAX_CALL_DEPTH and len(function):
                inner, nodes = Upstream(self._model, self._use, self), all_nodes(function)
                if output is None:
                    inner.add(nodes)
                else:
                    inner._owners = {graph: node for node in nodes for graph in subgraphs(node)}
                    inner.mark(_at(function.outputs, output), nodes[-1])
                ends = enumerate(map(inner.reached.get, function.inputs))
                self._calls[key] = {place: end for place, end in ends if end is not None}
        return self._calls[key]


def _at(values: Sequence[ir.Value | None], index: int) -> ir.Value | None:
    return values[index] if 0 <= index < len(values) else None
