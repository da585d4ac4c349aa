"""A case: one small model made from a rule's pattern, with concrete shapes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.patterns import Node
from onnx_rules.dsl.signatures import signature

from ..graph.value_info import trust_names
from ..harness.arrays import Array, Values
from ..harness.kernels import IR_VERSION, type_of
from ..harness.snapshot import Step

Shape = tuple[int, ...]
Declared = tuple[int | str | None, ...] | None

_NAMES = "FLOAT FLOAT16 DOUBLE INT64 INT32 UINT8 INT8 BOOL INT16 UINT16 UINT32 UINT64"
TYPES = tuple(ir.DataType[name] for name in _NAMES.split())
UNKNOWN: Any = object()


@dataclass(frozen=True)
class Want:
    """The type, shape and contents that a node would prefer an operand to have."""

    dtype: ir.DataType
    shape: Shape
    value: Array | None = None
    fixed: bool = False  # it steers the node, as a shape does, so feeds leave it alone
    bounds: tuple[float, float] | None = None
    rigid: bool = False  # no other shape fits, whatever a guard asks for
    broadcasts: bool = True  # a scalar fits too
    is_often_input: bool = False
    has_one_type: bool = False  # the node takes no other type there
    free: bool = False  # any sizes fit, as the node's other operands are made to suit it


class CaseTooLarge(Exception):
    """The search has raised a number so far that the case would take too long."""


class NoCase(Exception):
    """These choices make no valid model. The message says why."""


@dataclass(frozen=True)
class Leaf:
    """A graph input or an initializer."""

    name: str
    sample: Array
    constant: bool
    declared: Declared  # its shape, as far as the model tells
    fixed: bool = False  # other values would not fit, as with a shape or axes
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class RuleCase:
    opset: int
    leaves: Sequence[Leaf]
    # Makes a fresh model. With true, the inputs have their concrete shapes.
    model: Callable[[bool], ir.Model]
    key: Hashable = None  # equal for cases that are the same model; None if that is not known
    # By the name of a node's output, the part of the pattern for which the node was made.
    origins: Mapping[str, Node] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if not leaf.constant]


def assemble(
    opset: int, leaves: Sequence[Leaf], steps: Sequence[Step], outputs: Sequence[str], seen: Values
) -> RuleCase:
    """`seen` holds every value as it was on the leaves' samples."""

    def model(concrete: bool) -> ir.Model:
        values = {leaf.name: _leaf_value(leaf, concrete) for leaf in leaves}
        nodes = [_node(step, values) for step in steps]
        ranked = concrete or all(leaf.declared is not None for leaf in leaves)
        opaque = [s for s in steps if s.domain and not signature(s.domain, s.operator)]
        for name in {*outputs, *(name for step in opaque for name in step.outputs if name)}:
            declare(values[name], seen[name], ranked)
        graph = ir.Graph(
            [values[leaf.name] for leaf in leaves if not leaf.constant],
            [values[name] for name in outputs],
            nodes=nodes,
            initializers=[values[leaf.name] for leaf in leaves if leaf.constant],
            opset_imports={"": opset} | {step.domain: step.opset for step in steps},
            name="case",
        )
        return ir.Model(graph, ir_version=IR_VERSION)

    given = [
        (x.name, x.constant, x.declared, x.sample.dtype, x.sample.shape, _contents(x))
        for x in leaves
    ]
    key = opset, *given, *((step.key, step.inputs, step.outputs) for step in steps), *outputs
    return RuleCase(opset, leaves, model, key)


def _contents(leaf: Leaf) -> Hashable:
    return str(leaf.sample) if leaf.sample.dtype == object else zlib.crc32(leaf.sample.tobytes())


def _leaf_value(leaf: Leaf, concrete: bool) -> ir.Value:
    dimensions = leaf.sample.shape if concrete or leaf.constant else leaf.declared
    value = ir.Value(
        name=leaf.name,
        type=type_of(leaf.sample),
        shape=None if dimensions is None else ir.Shape(dimensions),
        const_value=ir.tensor(leaf.sample, name=leaf.name) if leaf.constant else None,
    )
    trust_names(value, dimensions or ())  # in a case, sizes of one name are equal
    return value


def _node(step: Step, values: dict[str, ir.Value]) -> ir.Node:
    outputs = [ir.Value(name=name) for name in step.outputs]
    values.update(zip(step.outputs, outputs, strict=True))
    inputs = [values[name] if name else None for name in step.inputs]
    return ir.Node(step.domain, step.operator, inputs, step.attributes, outputs=outputs)


def declare(value: ir.Value, seen: Any, ranked: bool) -> None:
    value.type = type_of(seen)
    if ranked and not isinstance(seen, list):
        value.shape = ir.Shape([None] * seen.ndim)
