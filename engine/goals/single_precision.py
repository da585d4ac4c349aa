"""Half-precision and double values become float, for a target or for `--retype`."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from ..graph.body import Body, opsets_of
from ..graph.facts import FindRecord
from ..graph.traversal import all_nodes, label, model_nodes, readers
from ..operators import Trait, record_of
from ..operators.numbers import is_lossless
from ..report import Firing, Report
from ..rewriting.objection import Objection
from .objections import Veto
from .retyping import Unit, Units, retype
from .retyping.units import TYPE_ATTRIBUTES
from .sizes.freeing import inline

NAME = "compute_in_float"
FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_OTHER_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, DOUBLE)
_SMALL = 1024  # float rounds such a number by less than 1e-4
_LARGEST_WHOLE = 2**24
_TINY = float(np.finfo(np.float32).tiny)
_LARGEST_EXPONENT = 80  # float holds e to this power, and its inverse


def rejected_types(model: ir.Model, veto: Veto) -> list[ir.DataType]:
    """The model's other float types of which the target rejects even an Add."""
    present = _declared_types(model)
    return [
        dtype for dtype in _OTHER_TYPES if dtype in present and _is_rejected(dtype, model, veto)
    ]


def types_behind(model: ir.Model, names: Container[str | None]) -> list[ir.DataType]:
    """The other float types that no input or output has, and that these float ones are cast to
    or from.
    """
    graph, facts = model.graph, Body(model).facts
    ends = [*graph.inputs, *graph.outputs]
    named = [value for value in ends if value.name in names and value.dtype == FLOAT]
    nodes = [node for value in named for node in (*readers(value), value.producer()) if node]
    casts = [node for node in nodes if node.op_type == "Cast"]
    inner = {facts.dtype(v) for node in casts for v in (*node.inputs, *node.outputs) if v}
    outer = {value.dtype for value in ends if not value.is_initializer()}
    return [dtype for dtype in _OTHER_TYPES if dtype in inner - outer]


def compute_in_float(
    model: ir.Model, old: ir.DataType, declared: FindRecord, report: Report
) -> None:
    """Retype in place. The inputs and outputs keep their types, by Casts."""
    if any(map(_takes_type_from_caller, model.functions.values())):
        inline(model)
    for with_sequences in (True, False):
        units = Units(model, old, FLOAT, declared, sequences=with_sequences)
        chosen = [unit for unit in units if old != DOUBLE or _bears_float(unit, units)]
        if not units.would_cast_sequence(set(chosen)):
            break
    report.firings += [Firing(NAME, label(unit.node)) for unit in chosen]
    if chosen and old == DOUBLE:
        report.assumptions[NAME] = "no double needs more digits than a float has"
    retype(units, chosen)


def node_that_needs_double(model: ir.Model, declared: FindRecord) -> ir.Node | None:
    """The first that may need the digits of a double, or its range."""
    units = Units(model, DOUBLE, FLOAT, declared)
    needy = (u for u in units if not _bears_float(u, units) or _may_leave_range(u, units))
    return next((unit.node for unit in needy), None)


def _takes_type_from_caller(function: ir.Function) -> bool:
    """Such an attribute cannot be changed in the function's body."""
    return any(
        a.is_ref() and (a.type == ir.AttributeType.TENSOR or a.name in TYPE_ATTRIBUTES)
        for node in all_nodes(function.graph)
        for a in node.attributes.values()
    )


def _declared_types(model: ir.Model) -> set[int | None]:
    """The types of the inputs, constants and Casts, from which all others follow."""
    nodes = model_nodes(model)
    values = (value for node in nodes for value in node.inputs if value is not None)
    found: set[int | None] = {value.dtype for value in values}
    for attribute in (a for node in nodes for a in node.attributes.values() if not a.is_ref()):
        if attribute.type == ir.AttributeType.TENSOR:
            found.add(attribute.value.dtype)
        elif attribute.name in TYPE_ATTRIBUTES and attribute.type == ir.AttributeType.INT:
            found.add(attribute.value)
    return found


def _is_rejected(dtype: ir.DataType, model: ir.Model, veto: Veto) -> bool:
    """Whether the target rejects even an Add of this type, and takes one of floats."""

    def objection(element: ir.DataType) -> Objection | None:
        x, y = (ir.val(name, element, [2, 3]) for name in "xy")
        add = ir.Node("", "Add", [x, x], outputs=[y])
        graph = ir.Graph([x], [y], nodes=[add], opset_imports=dict(opsets_of(model.graph)))
        graph.opset_imports.setdefault("", 18)
        return veto(add, Body(ir.Model(graph, ir_version=model.ir_version)))

    found = objection(dtype)
    return found is not None and not found.falls_back and objection(FLOAT) is None


def _bears_float(unit: Unit, units: Units) -> bool:
    """Whether nothing shows that these doubles need their digits.

    They do if they are truncated or compared, if they are large, or if two of unknown size are
    subtracted. Behind a trained layer the last digits are of no account.
    """
    values = {v: units.values[v] for v in (*unit.reads, *unit.results) if v in units.values}
    if any(_is_tiny_constant(value, body) for value, body in values.items()):
        return False
    exact = {
        value: body
        for value, body in values.items()
        if not body.sensitivity.is_learned(value) and not _is_float_already(value, body)
    }
    ranges = {value: body.ranges.of(value) for value, body in exact.items()}
    if any(body.sensitivity.step(value) for value, body in exact.items()):
        return False
    # The bound of an open size is a premise, and says nothing of how large it will be.
    bounds = (abs(end) for r in ranges.values() if not r.sizes for end in (r.low, r.high))
    if any(_LARGEST_WHOLE < bound < float("inf") for bound in bounds):
        return False
    large = [
        value
        for value in unit.reads
        if value in values
        and not values[value].sensitivity.is_learned(value)
        and values[value].ranges.of(value).magnitude > _SMALL
    ]
    cancels = unit.node.op_type in ("Add", "Sub", "Sum") and len(large) > 1
    return not cancels or exact.keys().isdisjoint(large)


def _is_float_already(value: ir.Value, body: Body) -> bool:
    """Whether float holds it exactly: a small constant may, or a Cast from a narrower type."""
    if (array := body.facts.constants.small_array(value)) is not None:
        with np.errstate(over="ignore"):
            return bool((array.astype(np.float32) == array).all())
    node = value.producer()
    source = node.inputs[0] if node and record_of(node).has(Trait.CASTS) else None
    dtype = body.facts.dtype(source) if source else None
    return dtype is not None and is_lossless(dtype, FLOAT)


def _is_tiny_constant(value: ir.Value, body: Body) -> bool:
    """As an epsilon of 1e-300 is, which would become 0."""
    array = body.facts.constants.small_array(value)
    return array is not None and 0 < np.abs(array).max(initial=0) < _TINY


def _may_leave_range(unit: Unit, units: Units) -> bool:
    """Whether it is a long product, or an exponential that nothing keeps small."""
    if unit.node.op_type in ("ReduceProd", "CumProd", "Det"):
        return True
    operands = ((value, units.values[value]) for value in unit.reads)
    return record_of(unit.node).has(Trait.EXPLODES) and any(
        body.ranges.of(value).magnitude > _LARGEST_EXPONENT for value, body in operands
    )
