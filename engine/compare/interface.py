"""Pairs the inputs and the outputs of two models, and says how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import onnx_ir as ir

from ..graph import value_info
from ..operators.numbers import type_name
from .outcome import ComparisonResult

Pairs: TypeAlias = list[tuple[ir.Value, ir.Value]]


def fed(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that a caller must give."""
    return [value for value in graph.inputs if not value.is_initializer()]


def pair_interfaces(a: ir.Graph, b: ir.Graph, outcome: ComparisonResult) -> tuple[Pairs, Pairs]:
    """The inputs and the outputs that stand for each other. The differences go to `outcome`."""
    inputs = _pair("input", fed(a), fed(b), outcome)
    outputs = _pair("output", list(a.outputs), list(b.outputs), outcome)
    listed = [len(graph.inputs) - len(fed(graph)) for graph in (a, b)]
    if listed[0] != listed[1]:
        outcome.notes.append(f"A lists {listed[0]} initializers as inputs, and B {listed[1]}")
    return inputs, outputs


def _pair(
    kind: str, a: Sequence[ir.Value], b: Sequence[ir.Value], outcome: ComparisonResult
) -> Pairs:
    """By name; and if as many are left on both sides, those by their order."""
    named = {value.name: value for value in b}
    partner = {value: named[value.name] for value in a if value.name in named}
    only_a = [value for value in a if value not in partner]
    only_b = [value for value in b if value not in partner.values()]
    if len(only_a) == len(only_b):
        partner |= _by_order(only_a, only_b)
    else:
        outcome.interface += [f"only A has the {kind} {_described(value)}" for value in only_a]
        outcome.interface += [f"only B has the {kind} {_described(value)}" for value in only_b]
    pairs = [(value, partner[value]) for value in a if value in partner]
    for one, other in pairs:
        subject = f"the {kind} {one.name}"
        if one.name != other.name:
            outcome.interface.append(f"{subject} is called {other.name} in B")
        if _type(one) != _type(other):
            is_declared = one.type is not None and other.type is not None
            found = outcome.interface if is_declared else outcome.notes
            found.append(f"{subject} is {_type(one)} in A and {_type(other)} in B")
        if _shape(one) != _shape(other):
            # Tools rename sizes, and fill in those of outputs. What a run gives is judged anyway.
            matters = kind == "input" and _sizes(one) != _sizes(other)
            found = outcome.interface if matters else outcome.notes
            found.append(f"{subject} is declared {_shape(one)} in A and {_shape(other)} in B")
    order = [value for value in b if value in partner.values()]
    if [other for _, other in pairs] != order:  # inputs are given by name
        found = outcome.interface if kind == "output" else outcome.notes
        found.append(f"B has its {kind}s in another order: {', '.join(str(v.name) for v in order)}")
    return pairs


def _by_order(a: list[ir.Value], b: list[ir.Value]) -> dict[ir.Value, ir.Value]:
    """A tool that renames may reorder too, so equal types and sizes go first."""

    def kind(value: ir.Value) -> str:
        return f"{_type(value)}{_sizes(value)}"

    if sorted(map(kind, a)) == sorted(map(kind, b)):
        a, b = sorted(a, key=kind), sorted(b, key=kind)
    return dict(zip(a, b, strict=True))


def _type(value: ir.Value) -> str:
    if isinstance(value.type, ir.TensorType):
        return type_name(value.type.dtype)
    return "of no declared type" if value.type is None else str(value.type).lower()


def _shape(value: ir.Value) -> str:
    if value.shape is None:
        return "without a shape"
    return f"[{', '.join(str(d if isinstance(d, int) else d.value or '?') for d in value.shape)}]"


def _sizes(value: ir.Value) -> list[int | None] | None:
    shape = value_info.of_input(ir.Value(shape=value.shape)).shape
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def _described(value: ir.Value) -> str:
    return f"{value.name} ({_type(value)} {_shape(value)})"
