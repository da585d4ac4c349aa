"""Hands out names that are unique across all scopes of a model."""

from collections import Counter
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from .traversal import subgraphs
from .wiring import graphs_of, names_of, results_of


class Namespace:
    def __init__(self, names: Iterable[str | None]) -> None:
        self._taken = Counter(names)
        self._next: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            number = self._next[wanted] = self._next.get(wanted, 1) + 1
            name = f"{wanted}_{number}"
        self._taken[name] = 1
        return name

    def is_reused(self, name: str | None) -> bool:
        """Whether the model came with this name in several scopes, as sibling branches may."""
        return self._taken[name] > 1


class Names:
    """The names in a main graph or a function, subgraphs included."""

    def __init__(self, graph: ir.Graph, nodes: Sequence[ir.Node]) -> None:
        values = results_of(nodes)
        for scope in {graph, *graphs_of(nodes)}:
            values += {*scope.inputs, *scope.initializers.values()}
        self.values = Namespace(names_of(values))
        self.nodes = Namespace(names_of(nodes))


def unshadow(graph: ir.Graph, names: Namespace, outer: set[str | None]) -> None:
    """Rename what a subgraph calls by an outer value's name, which it may now have to read."""
    own: set[str | None] = set()

    def define(values: Iterable[ir.Value]) -> None:
        for value in values:
            if value.name and value.name in outer:
                value.name = names.fresh(value.name)
            own.add(value.name)
            outer.add(value.name)

    define(dict.fromkeys([*graph.inputs, *graph.initializers.values()]))
    for node in graph:
        for inner in subgraphs(node):
            unshadow(inner, names, outer)
        define(node.outputs)
    outer -= own
