"""What stays in float because of its value range, whatever the samples say.

A trained layer is taken to get values of the size that it was trained on, and to give ordinary
ones. Before the first such layer nothing has that assurance: a count of pixels or a raw feature may
be of any size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from ..goals.retyping import Unit
from ..graph.ranges import Interval
from ..operators import Trait, record_of
from ..phrases import listed
from .flow import Flow, has
from .limits import HALF, LARGEST, SETTINGS

_LARGEST_WHOLE = 2048  # float16 holds every whole number up to here
# A feature whose weights are all below this is expected to be large.
_LEAST_WEIGHT = 1e-3


def unbounded(flow: Flow) -> Iterator[tuple[Unit, str]]:
    """The units that give or read a value before the first trained layer that may not fit."""
    units, trained = flow.units, _behind_trained_layers(flow)
    halves = {value.name for value in units.model.graph.inputs if value.dtype == HALF}
    for value, body in units.values.items():
        if value in trained or body.facts.is_constant(value):
            continue
        interval = body.ranges.of(value)
        # The user who gives an input in float16 has vouched for its size.
        is_vouched_for = interval.inputs and interval.inputs <= halves and not interval.sizes
        if interval.magnitude <= LARGEST or is_vouched_for:
            continue
        reason = (
            f"it may be too large for float16, as no trained layer comes before{_hint(interval)}"
        )
        for unit in filter(None, (units.maker.get(value), *flow.takers(value))):
            is_first_layer = value in unit.reads and _is_trained_layer(unit, flow, trained)
            if not is_first_layer or interval.magnitude < math.inf or _expects_large(unit, flow):
                yield unit, reason


def large_whole_numbers(flow: Flow) -> Iterator[Unit]:
    """The units that carry an integer which float16 may round, such as the number of a class."""
    pending = [value for value in flow.units.values if _is_large_integer(value, flow)]
    seen = set(pending)
    for value in pending:  # grows meanwhile
        yield from filter(None, [flow.units.maker.get(value)])
        for unit in flow.takers(value):
            yield unit
            for result in unit.results:
                is_whole = flow.units.values[result].ranges.of(result).whole
                if result not in seen and (is_whole or unit.is_junction or has(unit, Trait.EXACT)):
                    seen.add(result)
                    pending.append(result)


def _is_large_integer(value: ir.Value, flow: Flow) -> bool:
    node, body = value.producer(), flow.units.values[value]
    if node is None or not record_of(node).has(Trait.CASTS) or body.facts.is_constant(value):
        return False
    dtype = node.inputs[0] and body.facts.dtype(node.inputs[0])
    return bool(dtype and dtype.is_integer()) and body.ranges.of(value).magnitude > _LARGEST_WHOLE


def _hint(interval: Interval) -> str:
    flags = [f"--range {name}=LOW:HIGH" for name in sorted(interval.inputs)]
    return f"; {listed(flags)} may settle it" if flags else ""


def _behind_trained_layers(flow: Flow) -> set[ir.Value]:
    """Also the weights themselves, and the results of operators that are not converted."""
    units = flow.units
    found = {v for v in units.values if (t := units.stored(v)) is not None and t.size > SETTINGS}
    found.update(v for v in units.values if v.is_graph_input() and v.is_initializer())
    found.update(v for v in units.values if (node := v.producer()) and flow.is_opaque(node))
    found.update(v for unit in units if _is_trained_layer(unit, flow, found) for v in unit.results)
    return flow.downstream(found)


def _is_trained_layer(unit: Unit, flow: Flow, trained: set[ir.Value]) -> bool:
    """A layer with weights, as against a product of two inputs."""
    has_weights = any(v in trained or flow.facts(v).is_constant(v) for v in unit.reads)
    return has_weights and flow.is_layer(unit)


def _expects_large(layer: Unit, flow: Flow) -> bool:
    """Whether the weights of some feature are so small that its scaling is folded into them."""
    node = layer.node
    weights = node.inputs[1] if node.op_type in ("MatMul", "Gemm", "Conv") else None
    array = (
        flow.facts(weights).constant(weights) if weights in flow.units.values and weights else None
    )
    if array is None or array.ndim < 2:
        return False
    is_second = node.op_type == "Conv" or bool(node.attributes.get_int("transB"))
    by_feature = np.moveaxis(np.abs(array), 1 if is_second else -2, 0)
    largest = by_feature.reshape(len(by_feature), -1).max(1, initial=0)
    return bool(((largest > 0) & (largest < _LEAST_WEIGHT)).any())
