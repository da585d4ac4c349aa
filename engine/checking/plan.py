"""A graph as a list of steps, which can run one at a time and outlive a rewrite in place."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from onnx_rules.dsl.signatures import versions

Array = NDArray[Any]
Values = dict[str, Any]  # arrays, and lists of them for sequences

_BODIES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_NESTED = (*_BODIES, ir.AttributeType.TENSOR, ir.AttributeType.TENSORS)


@dataclass(frozen=True, eq=False)
class Step:
    domain: str
    operator: str
    opset: int  # of its own domain
    attributes: tuple[ir.Attr, ...]
    inputs: tuple[str, ...]  # an absent one is ""
    outputs: tuple[str, ...]
    captured: tuple[str, ...] = ()  # what its subgraphs read from outside

    def __str__(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @cached_property
    def custom(self) -> bool:
        """Not a standard operator, though it may stand in the default domain."""
        return bool(self.domain) or not versions("", self.operator)

    @cached_property
    def key(self) -> Hashable:
        """Equal for steps that compute the same function."""
        present = tuple(map(bool, self.inputs)), tuple(map(bool, self.outputs))
        settings = tuple(sorted(map(_frozen, self.attributes)))
        return self.domain, self.operator, self.opset, settings, present, self.captured


Runner = Callable[[Step, list[Any]], list[Any]]


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    constants: Values
    outputs: Sequence[str]

    @staticmethod
    def of(model: ir.Model) -> Plan:
        graph, steps = model.graph, []
        stored = {name: value.const_value for name, value in graph.initializers.items()}
        for node in graph:
            tensor = node.op_type == "Constant" and ir.convenience.get_const_tensor(node.outputs[0])
            if tensor is False or tensor is None:
                steps.append(_step(node, graph.opset_imports.get(node.domain, 1)))
            else:
                stored[node.outputs[0].name or ""] = tensor
        constants = {name: tensor.numpy() for name, tensor in stored.items() if tensor is not None}
        return Plan(steps, constants, _names(graph.outputs))

    def run(self, feed: Values, runner: Runner) -> Trace:
        values = self.constants | feed
        for step in self.steps:
            arguments = [values[name] if name else None for name in step.inputs + step.captured]
            values.update(zip(filter(None, step.outputs), runner(step, arguments), strict=False))
        return Trace(self, feed, values)


@dataclass(frozen=True)
class Trace:
    """Every value of one run."""

    plan: Plan
    feed: Values
    values: Values

    @cached_property
    def results(self) -> list[Array]:
        return [array for name in self.plan.outputs for array in arrays_in(self.values[name])]

    @cached_property
    def calls(self) -> list[tuple[Step, list[Any], list[Any]]]:
        """Each step with its arguments and its results."""
        return [
            (
                step,
                [self.values[name] if name else None for name in step.inputs + step.captured],
                [self.values[name] for name in step.outputs if name],
            )
            for step in self.plan.steps
        ]

    def again(self, runner: Runner) -> Trace:
        return self.plan.run(self.feed, runner)


def arrays_in(value: Any) -> list[Array]:
    """The tensors of a value, or of a list of values."""
    if isinstance(value, list):
        return [array for item in value for array in arrays_in(item)]
    return [] if value is None else [value]


def _names(values: Sequence[ir.Value | None]) -> tuple[str, ...]:
    return tuple("" if value is None else value.name or "" for value in values)


def _step(node: ir.Node, opset: int) -> Step:
    attributes = tuple(node.attributes.values())
    bodies = [attribute for attribute in attributes if attribute.type in _BODIES]
    graphs = [g for a in bodies for g in ([a.value] if a.type is _BODIES[0] else a.value)]
    read = [value for graph in graphs for inner in graph.all_nodes() for value in inner.inputs]
    outer = [value for value in read if value is not None and value.graph is node.graph]
    captured = tuple(dict.fromkeys(_names(outer)))
    # A rewrite may change the subgraphs themselves.
    kept = tuple(_copy(attribute) if attribute in bodies else attribute for attribute in attributes)
    return Step(
        node.domain, node.op_type, opset, kept, _names(node.inputs), _names(node.outputs), captured
    )


def _copy(attribute: ir.Attr) -> ir.Attr:
    if attribute.type is ir.AttributeType.GRAPH:
        return ir.AttrGraph(attribute.name, attribute.value.clone(allow_outer_scope_values=True))
    graphs = [graph.clone(allow_outer_scope_values=True) for graph in attribute.value]
    return ir.AttrGraphs(attribute.name, graphs)


def _frozen(attribute: ir.Attr) -> tuple[str, str]:
    if attribute.type in _NESTED:
        return attribute.name, repr(ir.serde.serialize_attribute(attribute).SerializeToString())
    return attribute.name, repr(attribute.value)
