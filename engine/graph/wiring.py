"""Edits and questions for which onnx-ir's own methods cost too much.

Those copy all of a node's inputs, a value's uses or a graph's outputs each time, where these cost
the same however wide the graph is. And a walk of a whole graph would spend most of its time in
the calls of properties.
This is the only module that uses onnx-ir's private fields. A test checks that each exists.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, cast

import onnx_ir as ir

WIDE = 32  # inputs, or readers


def with_operator(nodes: Iterable[ir.Node], operators: Container[str]) -> list[ir.Node]:
    """The nodes whose operator has one of these names, in any domain."""
    return [node for node in nodes if node._op_type in operators]


def are_standard_without(nodes: Iterable[ir.Node], operators: Container[str]) -> bool:
    """Whether all nodes are of the default domain, and none has one of these operators."""
    return not [node for node in nodes if node._op_type in operators or node._domain]


def operator_names(nodes: Iterable[ir.Node]) -> list[str]:
    return [f"{n._domain}.{n._op_type}" if n._domain else n._op_type for n in nodes]


def results_of(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    return [value for node in nodes for value in node._outputs]


def graphs_of(nodes: Iterable[ir.Node]) -> set[ir.Graph]:
    return {node._graph for node in nodes if node._graph is not None}


def names_of(items: Iterable[ir.Node | ir.Value]) -> list[str | None]:
    return [item._name for item in items]


def with_marks(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value._metadata]


def first_out_of_order(nodes: Iterable[ir.Node]) -> ir.Node | None:
    """The first that reads a result of a node which has not come before it."""
    seen: set[ir.Node | None] = {None}
    for node in nodes:
        for value in node._inputs:
            if value is not None and value._producer not in seen:
                return node
        seen.add(node)
    return None


def use_count(value: ir.Value) -> int:
    return len(value._uses)


def is_read(value: ir.Value) -> bool:
    """By a node of a graph, and not just by a draft."""
    for node, _ in value._uses:  # noqa: SIM110 (a generator would treble the time)
        if node._graph is not None:
            return True
    return False


def each_use(value: ir.Value) -> Iterable[tuple[ir.Node, int]]:
    """Without the copy that `uses` makes. No use may change meanwhile."""
    return value._uses


def each_reader(value: ir.Value) -> Iterator[ir.Node]:
    """A node comes once for each input that reads the value. No use may change meanwhile."""
    return (node for node, _ in value._uses if node._graph is not None)


def reader_batches(value: ir.Value) -> Iterator[list[ir.Node]]:
    """The readers in ever larger parts, between which drafts may come and go."""
    seen: set[ir.Node] = set()
    count = WIDE
    while True:
        first = list(islice(each_reader(value), count))
        yield [node for node in dict.fromkeys(first) if node not in seen]
        if len(first) < count:
            return
        seen.update(first)
        count *= 2


def has_mark(value: ir.Value, key: str) -> bool:
    """`meta` would make a store for every value that is asked."""
    return value._metadata is not None and key in value._metadata


def has_marks(value: ir.Value) -> bool:
    return bool(value._metadata)


def detach(node: ir.Node) -> None:
    """Take all inputs from a node."""
    if node.device_configurations:
        node.resize_inputs(0)
        return
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._remove_usage(node, index)
    node._inputs = ()


def unlink(node: ir.Node) -> None:
    """Take a node out of its graph."""
    assert node.graph is not None
    node.graph._nodes.remove(node)
    node.graph = None


class Rewiring:
    """Moves uses from one value to another."""

    def __init__(self) -> None:
        self._places: dict[ir.Value, list[int]] = {}  # among their graph's outputs
        self._opened: list[ir.Node] | None = None

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Meanwhile a wide node's inputs are a list that changes in place, not a tuple."""
        outer, self._opened = self._opened, []
        try:
            yield
        finally:
            for node in self._opened:
                node._inputs = tuple(node._inputs)
            self._opened = outer

    def move_uses(self, old: ir.Value, new: ir.Value) -> None:
        if old.is_graph_output():
            self._move_outputs(old, new)
        for node, index in old.uses():
            self.set_input(node, index, new)

    def set_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        inputs: Any = node._inputs
        if node.device_configurations:
            node.replace_input_with(index, value)
            return
        inputs[index]._remove_usage(node, index)
        if type(inputs) is list:
            inputs[index] = value
        elif len(inputs) > WIDE and self._opened is not None:
            node._inputs = cast(Any, [*inputs[:index], value, *inputs[index + 1 :]])
            self._opened.append(node)
        else:
            node._inputs = (*inputs[:index], value, *inputs[index + 1 :])
        value._add_usage(node, index)

    def _move_outputs(self, old: ir.Value, new: ir.Value) -> None:
        assert old.graph is not None
        outputs = old.graph.outputs
        places = self._places.pop(old, [])
        for place in places:
            if place < len(outputs) and outputs[place] is old:
                outputs[place] = new
        if not old.is_graph_output():
            self._places[new] = places
            return
        found: dict[ir.Value, list[int]] = {}  # for the first time, or after others changed them
        for place, value in enumerate(outputs):
            found.setdefault(value, []).append(place)
        self._places |= found
        self._move_outputs(old, new)


def set_inputs(node: ir.Node, inputs: tuple[ir.Value | None, ...]) -> None:
    if len(inputs) <= WIDE or node.device_configurations:
        node._inputs = tuple(node._inputs)
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        return
    detach(node)
    node._inputs = inputs
    for index, value in enumerate(inputs):
        if value is not None:
            value._add_usage(node, index)


@contextmanager
def tried_as_output(value: ir.Value, reader: ir.Node) -> Iterator[None]:
    """Meanwhile the value counts as an output that `reader` does not read, to be looked at."""
    positions = [i for i, operand in enumerate(reader.inputs) if operand is value]
    was_output, value._is_graph_output = value._is_graph_output, True
    for position in positions:
        reader.replace_input_with(position, None)
    try:
        yield
    finally:
        value._is_graph_output = was_output
        for position in positions:
            reader.replace_input_with(position, value)
