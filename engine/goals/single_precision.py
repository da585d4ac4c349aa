"""Half-precision and double values become float for a target that rejects their type."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from ..graph.body import Body, opsets_of
from ..graph.facts import FindRecord
from ..graph.traversal import label, model_nodes
from ..operators.numbers import type_name
from ..report import Firing, Report
from ..rewriting.objection import Objection
from .retyping import Unit, Units, retype

NAME = "compute_in_float"
_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_OTHER_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, _DOUBLE)
_SMALL = 1024  # float rounds such a number by less than 1e-4
_LARGEST_WHOLE = 2**24

_Veto = Callable[[ir.Node, Body], Objection | None]


def compute_in_float(model: ir.Model, declared: FindRecord, veto: _Veto, report: Report) -> None:
    """Retype in place. The inputs and outputs keep their types, by Casts."""
    present = _declared_types(model)
    for old in (t for t in _OTHER_TYPES if t in present and _is_rejected(t, model, veto)):
        units = Units(model, old, _FLOAT, declared)
        chosen = [unit for unit in units if old != _DOUBLE or _bears_float(unit, units)]
        report.firings += [Firing(NAME, label(unit.node)) for unit in chosen]
        if chosen and old == _DOUBLE:
            report.assumptions[NAME] = f"no {type_name(old)} needs more digits than a float has"
        retype(units, chosen)


def _declared_types(model: ir.Model) -> set[int | None]:
    """The types of the inputs, constants and Casts, from which all others follow."""
    nodes = model_nodes(model)
    values = (value for node in nodes for value in node.inputs if value is not None)
    found: set[int | None] = {value.dtype for value in values}
    for attribute in (a for node in nodes for a in node.attributes.values() if not a.is_ref()):
        if attribute.type == ir.AttributeType.TENSOR:
            found.add(attribute.value.dtype)
        elif attribute.name == "to" and attribute.type == ir.AttributeType.INT:
            found.add(attribute.value)
    return found


def _is_rejected(dtype: ir.DataType, model: ir.Model, veto: _Veto) -> bool:
    """Whether the target rejects even an Add of this type, and takes one of floats."""

    def objection(element: ir.DataType) -> Objection | None:
        x, y = (ir.val(name, element, [2, 3]) for name in "xy")
        add = ir.Node("", "Add", [x, x], outputs=[y])
        graph = ir.Graph([x], [y], nodes=[add], opset_imports=dict(opsets_of(model.graph)))
        graph.opset_imports.setdefault("", 18)
        return veto(add, Body(ir.Model(graph, ir_version=model.ir_version)))

    found = objection(dtype)
    return found is not None and not found.falls_back and objection(_FLOAT) is None


def _bears_float(unit: Unit, units: Units) -> bool:
    """Whether nothing shows that these doubles need their digits.

    They do if they are truncated or compared, if they are large, or if two of unknown size are
    subtracted. Behind a trained layer the last digits are of no account.
    """
    values = {v: units.values[v] for v in (*unit.reads, *unit.results) if v in units.values}
    exact = {v: body for v, body in values.items() if not body.sensitivity.is_learned(v)}
    ranges = {value: body.ranges.of(value) for value, body in exact.items()}
    if any(body.sensitivity.step(value) for value, body in exact.items()):
        return False
    bounds = (abs(end) for found in ranges.values() for end in (found.low, found.high))
    if any(_LARGEST_WHOLE < bound < float("inf") for bound in bounds):
        return False
    large = [v for v in unit.reads if v in ranges and ranges[v].magnitude > _SMALL]
    return unit.node.op_type not in ("Add", "Sub", "Sum") or len(large) < 2
