"""Where the analysis starts: the ranges of the model's inputs and of its constants."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ...operators import Trait, having, record_of
from ...operators.numbers import is_lossless
from ...operators.ranges.interval import (
    ANYTHING,
    FINITE,
    TRUTH,
    Interval,
    fitted,
    integers,
    intersection,
    is_discrete,
    largest,
    of_array,
    of_type,
)
from ...operators.ranges.operands import made_by
from ..constants import SMALL
from ..facts import Facts
from ..traversal import all_nodes, uses_through
from ..upstream import Upstream
from .declared import declared_ranges

_SMALL_WHOLE_NUMBERS = integers(0, 255)
_COMPARISONS = frozenset(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
_TESTS = _COMPARISONS | {"IsNaN", "IsInf"}
# Their result holds every element of their first input.
_KEEP_ALL = having(Trait.VIEW) | {"Identity", "Transpose"}
_PICK_SOME = having(Trait.REARRANGES | Trait.CASTS | Trait.GATHERS)
# Key in the `meta` of an input that the model tested before a rewrite removed the test.
_TESTED = "onnx_rules.tested"


def input_ranges(facts: Facts, nodes: Sequence[ir.Node] | None = None) -> dict[ir.Value, Interval]:
    """The range of each input of the main graph, whose `nodes` the caller may have at hand."""
    model = facts.model
    declared, found = declared_ranges(model), {}
    _mark_tested(facts, all_nodes(model.graph) if nodes is None else nodes)
    for value in model.graph.inputs:
        if facts.tensor(value) is not None:
            continue
        dtype, name = value.dtype, str(value.name)
        if is_discrete(dtype):
            interval = intersection(of_type(dtype), _as_index(value, facts))
            if "mask" in name.lower() and name not in declared:
                mask = TRUTH if _is_complemented(value, facts) else _SMALL_WHOLE_NUMBERS
                interval = intersection(interval, mask)
            if name in declared:  # which overrules that token ids start at 0
                interval = intersection(of_type(dtype), integers(*declared[name]))
        else:
            interval = fitted(Interval(*declared[name]) if name in declared else FINITE, dtype)
            if value.meta.get(_TESTED):
                interval = interval._replace(nan=True, minus_inf=True, plus_inf=True)
        if not isinstance(value.type, ir.TensorType):
            interval = ANYTHING
        found[value] = interval._replace(inputs=frozenset([name]))
    return found


def _mark_tested(facts: Facts, nodes: Sequence[ir.Node]) -> None:
    """Note the inputs that go into a test for NaN or for an infinity."""
    model = facts.model
    if model.functions or any(node.op_type in _TESTS or _expects_nan(node) for node in nodes):
        upstream = Upstream(model, _Test(facts))
        upstream.add(nodes)
        for value in model.graph.inputs:
            if value in upstream.reached:
                value.meta[_TESTED] = True


def _expects_nan(node: ir.Node) -> bool:
    """Whether it is an Imputer of NaN, or a tree ensemble with a way for missing values."""
    if node.domain != "ai.onnx.ml":
        return False
    replaced = node.attributes.get("replaced_value_float")
    tracks = node.attributes.get("nodes_missing_value_tracks_true")
    # An attribute that is up to a function's caller has no value.
    return bool(replaced and math.isnan(replaced.value or 0)) or bool(
        tracks and any(tracks.value or ())
    )


@dataclass(frozen=True)
class _Test:
    facts: Facts

    def operands(self, node: ir.Node) -> Iterable[ir.Value | None]:
        if node.op_type not in _TESTS:
            return node.inputs if _expects_nan(node) else ()
        is_test = node.op_type not in _COMPARISONS or len(set(node.inputs)) == 1
        return node.inputs if is_test or any(map(self._is_infinity, node.inputs)) else ()

    def sources(self, node: ir.Node) -> Iterable[ir.Value | None]:
        """A test behind a Softmax is there for its masked rows, and none reaches past a truth."""
        record = record_of(node)
        is_decided = (record.has(Trait.JUMPS) and not record.truncates) or node.op_type in _TESTS
        if record.has(Trait.SOFTMAX) or is_decided or node.op_type in ("Shape", "Size"):
            return ()
        return [value for place, value in enumerate(node.inputs) if place != record.unread]

    def _is_infinity(self, value: ir.Value | None) -> bool:
        """Or the highest number, beyond which there is nothing else."""
        tensor = None if value is None else self.facts.tensor(value)
        if tensor is None or tensor.size != 1 or not tensor.dtype.is_floating_point():
            return False
        return float(tensor.numpy().item()) in (-math.inf, math.inf, largest(tensor.dtype))


def _as_index(value: ir.Value, facts: Facts) -> Interval:
    """A run fails on an index beyond its table. The rows of an embedding count from 0."""

    def keeps_all(node: ir.Node) -> bool:
        if node.op_type != "Cast":
            return node.op_type in _KEEP_ALL
        source, target = value.dtype, facts.dtype(node.outputs[0])
        return bool(source and target and is_lossless(source, target))

    found = ANYTHING
    for node, indices in uses_through(value, keeps_all):
        is_lookup = node.op_type in ("Gather", "GatherElements") and not node.domain
        if not is_lookup or node.graph is not value.graph or node.inputs[1:2] != (indices,):
            continue
        table, axis = node.inputs[0], node.attributes.get_int("axis", 0)
        shape = None if table is None else facts.shape(table)
        if table and shape and -len(shape) <= axis < len(shape):
            rows = shape[axis]
            if isinstance(rows, int) and rows > 0:
                is_embedding = len(shape) == 2 and axis == 0 and _is_stored(table, facts)
                found = intersection(found, integers(0 if is_embedding else -rows, rows - 1))
    return found


def _is_stored(table: ir.Value, facts: Facts) -> bool:
    maker = made_by(table, "DequantizeLinear", "Cast")
    return facts.is_constant((maker and maker.inputs[0]) or table)


def _is_complemented(mask: ir.Value, facts: Facts) -> bool:
    """Whether the model computes `1 - mask`, which shows that it holds 0 and 1."""
    for node, value in uses_through(mask, lambda node: node.op_type in _PICK_SOME):
        if node.op_type == "Sub" and node.inputs[1:] == (value,) and node.inputs[0]:
            one = facts.constants.small_array(node.inputs[0])
            if one is not None and (one == 1).all():
                return True
    return False


def constant_range(value: ir.Value, facts: Facts) -> Interval:
    """Large weights are not read: they are finite, and have no bound but that of their type."""
    contents, dtype = facts.constants.contents(value), facts.dtype(value)
    assert contents is not None
    if contents.size > SMALL and _is_weight(value, dtype):
        return of_type(dtype) if is_discrete(dtype) else FINITE
    array = facts.constant(value)
    assert array is not None
    found = of_array(array)
    return (
        found
        if dtype and dtype.is_floating_point() and dtype.bitwidth < 16
        else fitted(found, dtype)
    )


def _is_weight(value: ir.Value, dtype: ir.DataType | None) -> bool:
    """Whether nothing but layers and lookups reads it, as against a mask or a table of indices."""
    if dtype in (ir.DataType.INT32, ir.DataType.INT64):
        return False
    if is_discrete(dtype):
        return True
    passes = _KEEP_ALL | having(Trait.CASTS)
    layers = Trait.LAYER | Trait.GATHERS | Trait.NORMALIZES
    return all(
        node.domain or (record_of(node).has(layers) and node.op_type != "Attention")
        for node, _ in uses_through(value, lambda node: node.op_type in passes)
    )
