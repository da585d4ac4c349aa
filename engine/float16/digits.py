"""The values that need more than float16's three digits, whatever the samples say."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ..goals.retyping import Unit
from ..graph.traversal import readers
from ..operators import Trait, record_of
from .flow import Flow
from .limits import SETTINGS


def counting(flow: Flow) -> Iterator[Unit]:
    """The arithmetic between inputs, positions or sizes and a truncation, a comparison or a sine.

    Behind a trained layer the digits are lost anyway, and measurement decides.
    """
    mixed = _behind_layers(flow)
    plain = (value for value in flow.units.values if value not in mixed)
    needy = [value for value in plain if any(_minds_digits(n, value) for n in readers(value))]
    for value in needy:
        yield from (unit for unit in flow.takers(value) if _minds_digits(unit.node, value))
    yield from flow.upstream(needy)


def sizing(flow: Flow) -> Iterator[Unit]:
    """All that computes a float which becomes a size, as the durations of speech do."""
    pending = [
        value
        for body in flow.units.bodies
        for node in body.nodes()
        for index, value in enumerate(node.inputs)
        if value and (node.op_type == "Range" or index == record_of(node).sized_by)
    ]
    seen, floats = set(pending), []
    while pending:
        value = pending.pop()
        if value in flow.units.values:
            floats.append(value)
        elif (node := value.producer()) and _carries_numbers(node):
            unread = record_of(node).unread
            sources = [v for i, v in enumerate(node.inputs) if v and i != unread and v not in seen]
            seen.update(sources)
            pending += sources
    return flow.upstream(floats)


def _carries_numbers(node: ir.Node) -> bool:
    """Whether the node passes numbers on.

    A count, as of NonZero or TopK, is not a rounded number.
    """
    record = record_of(node)
    passes = record.has(Trait.EXACT | Trait.ARITHMETIC | Trait.ADDS | Trait.REDUCTION)
    return passes and not record.has(Trait.JUMPS | Trait.DECIDES)


def _behind_layers(flow: Flow) -> set[ir.Value]:
    units = flow.units
    pending = [v for v in units.values if (t := units.stored(v)) is not None and t.size > SETTINGS]
    pending += [value for unit in units if flow.is_layer(unit) for value in unit.results]
    pending += [v for v in units.values if (node := v.producer()) and flow.is_opaque(node)]
    return flow.downstream(pending)


def _minds_digits(node: ir.Node, value: ir.Value) -> bool:
    record = record_of(node)
    if node.op_type == "Cast":
        to = node.attributes.get("to")
        return to is not None and not to.is_ref() and ir.DataType(to.value).is_integer()
    if record.has(Trait.PERIODIC) or (record.has(Trait.JUMPS) and record.has(Trait.ELEMENTWISE)):
        return True
    return any(node.inputs[i] is value for i in record.truncates if i < len(node.inputs))
