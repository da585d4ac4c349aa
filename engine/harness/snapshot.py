"""Immutable snapshots of nodes and graphs, which survive while a rewrite edits the graph in place.

A snapshot refers to the graph's own `ir.Value`s, by identity alone, and does not count as a use.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import versions

from ..graph.body import opsets_of
from ..graph.constants import Constants
from ..operators import Trait, having
from .arrays import Array

_TENSORS = (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS)


@dataclass(frozen=True, eq=False)
class Step:
    """One operator call: its attributes, without subgraphs, and the names that its values had."""

    domain: str
    operator: str
    opset: int  # of its own domain
    attributes: tuple[ir.Attr, ...]
    inputs: tuple[str, ...]  # an absent one is ""
    outputs: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    def has(self, traits: Trait) -> bool:
        """Whether the operator has any of these traits."""
        return not self.domain and self.operator in having(traits)

    @cached_property
    def custom(self) -> bool:
        """Whether it is no standard operator. It may still stand in the default domain."""
        return bool(self.domain) or not versions("", self.operator)

    @cached_property
    def is_seeded(self) -> bool:
        """Whether it has a seed, with which each new session draws the same numbers."""
        return any(attribute.name == "seed" for attribute in self.attributes)

    @cached_property
    def key(self) -> Hashable:
        """Equal for steps that compute the same function."""
        present = tuple(map(bool, self.inputs)), tuple(map(bool, self.outputs))
        settings = tuple(sorted((a.name, repr(_setting(a))) for a in self.attributes))
        return self.domain, self.operator, self.opset, settings, present


def _setting(attribute: ir.Attr) -> object:
    if attribute.type in _TENSORS:
        return ir.serde.serialize_attribute(attribute).SerializeToString()
    return attribute.value


@dataclass(frozen=True, eq=False)
class NodeSnapshot:
    step: Step  # its attributes may refer to those of a function's caller
    inputs: tuple[ir.Value | None, ...]
    outputs: tuple[ir.Value, ...]  # those that are present
    bodies: Mapping[str, GraphSnapshot]
    function: GraphSnapshot | None

    @cached_property
    def reads(self) -> list[ir.Value]:
        """Its inputs, and what its subgraphs take from outside."""
        captured = (value for body in self.bodies.values() for value in body.free)
        return [value for value in (*self.inputs, *captured) if value is not None]


@dataclass(frozen=True, eq=False)
class GraphSnapshot:
    """A graph, a function's body or a part of one."""

    inputs: tuple[ir.Value, ...]
    ops: tuple[NodeSnapshot, ...]
    outputs: tuple[ir.Value, ...]
    graph: ir.Graph | None = None
    defaults: Mapping[str, ir.Attr] = field(default_factory=dict)  # of a function's attributes

    @cached_property
    def free(self) -> list[ir.Value]:
        """What it reads and does not define."""
        own = {*self.inputs, *(value for op in self.ops for value in op.outputs)}
        read = (*(value for op in self.ops for value in op.reads), *self.outputs)
        return [value for value in dict.fromkeys(read) if value not in own]

    def last_uses(self, kept: Container[ir.Value] = ()) -> dict[NodeSnapshot, list[ir.Value]]:
        """For each node, the values that can be dropped once it has run."""
        last_reader = {value: op for op in self.ops for value in op.reads}
        found: dict[NodeSnapshot, list[ir.Value]] = {}
        for value in last_reader.keys() - set(self.outputs):
            if value not in kept:
                found.setdefault(last_reader[value], []).append(value)
        return found


class Snapshotter:
    """Takes snapshots of one model's nodes, and gathers the tensors that they read."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._written = model, Constants(model, {})
        self.constants: dict[ir.Value, ir.TensorProtocol] = {}
        # Exporters set a node's version too, but it counts only once a run has begun.
        self.running = False
        self._functions: dict[ir.Function, GraphSnapshot | None] = {}

    def graph(self, graph: ir.Graph, opsets: Mapping[str, int]) -> GraphSnapshot:
        ops = tuple(self.op(node, opsets) for node in graph)
        self.note_constants(graph.outputs)
        return GraphSnapshot(tuple(graph.inputs), ops, tuple(graph.outputs), graph)

    def op(self, node: ir.Node, opsets: Mapping[str, int]) -> NodeSnapshot:
        self.note_constants([*node.inputs, *node.outputs])
        bodies, attributes = {}, []
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                bodies[attribute.name] = self.graph(attribute.value, opsets)
            else:
                attributes.append(attribute)
        step = Step(
            node.domain,
            node.op_type,
            (self.running and node.version) or opsets.get(node.domain, 1),
            tuple(attributes),
            tuple("" if value is None else value.name or "unnamed" for value in node.inputs),
            tuple("unnamed" if value.name is None else value.name for value in node.outputs),
        )
        outputs = tuple(value for value in node.outputs if value.name != "")
        return NodeSnapshot(step, tuple(node.inputs), outputs, bodies, self._function(node, opsets))

    def note_constants(self, values: Iterable[ir.Value | None]) -> None:
        for value in filter(None, values):
            # Unlike the engine, a run may take an input's default.
            tensor = self._written.stored(value) if value.producer() else value.const_value
            if tensor is not None:
                self.constants[value] = tensor

    def _function(self, call: ir.Node, opsets: Mapping[str, int]) -> GraphSnapshot | None:
        function = self._model.functions.get(call.op_identifier())
        if function is None:
            return None
        if function not in self._functions:
            self._functions[function] = None  # a function that calls itself cannot be run
            body = self.graph(function.graph, {**opsets, **opsets_of(function.graph)})
            defaults = {a.name: a for a in function.attributes.values() if a.value is not None}
            self._functions[function] = GraphSnapshot(
                body.inputs, body.ops, body.outputs, function.graph, defaults
            )
        return self._functions[function]


def array_of(tensor: ir.TensorProtocol) -> Array:
    array = tensor.numpy()
    if tensor.dtype != ir.DataType.STRING:
        return array
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
    return np.array(texts, object).reshape(array.shape)


def blocks_in(block: GraphSnapshot) -> list[GraphSnapshot]:
    """The block, its subgraphs and the functions that it calls, each once."""
    found = [block]
    seen = {block}
    for current in found:
        for op in current.ops:
            inner = {*op.bodies.values(), op.function or current} - seen
            seen |= inner
            found += inner
    return found


def ops_in(block: GraphSnapshot) -> list[NodeSnapshot]:
    return [op for part in blocks_in(block) for op in part.ops]


def randomness(block: GraphSnapshot, constants: Mapping[ir.Value, ir.TensorProtocol]) -> str | None:
    """An operator of the block that may give other results each time."""
    for op in ops_in(block):
        inputs: list[object] = [value is not None for value in op.inputs]
        if op.step.operator == "Dropout" and any(inputs[2:]):
            mode = op.reads[-1]
            inputs[2] = constants[mode].numpy() if mode in constants else True
        if is_random(op.step, inputs):
            return str(op.step)
    return None


def is_random(step: Step, inputs: Sequence[Any]) -> bool:
    if step.domain:
        return False
    trains = step.operator == "Dropout" and len(inputs) > 2 and bool(np.any(inputs[2]))
    return trains or step.has(Trait.RANDOM)
