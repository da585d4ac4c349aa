"""`--int32`: int64 becomes int32 where the operator takes that and the value ranges fit."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from .. import progress
from ..backends.provider_target import ProviderCheck
from ..backends.runtime import Provider
from ..graph.backup import copy_of, take_graphs
from ..graph.body import Body
from ..graph.facts import FindRecord
from ..graph.places import Scope
from ..graph.quantization import following_annotations
from ..graph.traversal import ancestors, count_operators, label, model_nodes, readers, reads
from ..operators import Trait, record_of
from ..operators.ranges.interval import add, negative
from ..operators.shapes.fact import followed_size
from ..report import Firing, Report, Skip
from .interface.naming import listed
from .objections import Veto
from .retyping import Unit, Units, fewest_casts, retype

NAME = "int32"
HIGHEST = 2**31 - 1
INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64


def narrow(model: ir.Model, declared: FindRecord, veto: Veto, report: Report, scope: Scope) -> None:
    """Narrow in place. A node that a check accepts in int64 and not in int32 stays as it is.

    The checks look at real nodes, so each round narrows a copy, until they object to nothing new.
    """
    checks = [veto, *_kernels(report)]
    refused: dict[int, str] = {}  # by the unit's number
    while True:
        progress.pulse("narrowing to int32, with {:,} nodes refused so far", len(refused))
        trial = _Trial(copy_of(model), declared, refused, scope)
        if not (objections := trial.run(checks)):
            break
        refused |= objections
    if trial.chosen:
        take_graphs(model, trial.model)
    trial.tell(report)
    report.operators_after = count_operators(model_nodes(model))
    ends = (*model.graph.inputs, *model.graph.outputs)
    if wide := {str(v.name): None for v in ends if v.dtype == INT64 and not v.is_initializer()}:
        report.notices.append(f"int64 stays the type of {listed(wide)}; --retype changes that")


def _kernels(report: Report) -> list[Veto]:
    if importlib.util.find_spec("onnxruntime") is None:
        report.notices.append("onnxruntime is not installed, so no int32 kernel was looked for")
        return []
    return [ProviderCheck(Provider.open("cpu")).objection]


class _Trial:
    def __init__(
        self, model: ir.Model, declared: FindRecord, refused: dict[int, str], scope: Scope
    ) -> None:
        self.model, self._declared = model, declared
        self._notices: list[str] = []
        _shorten_slices(Units(model, INT64, INT32, declared))
        self._units = units = Units(model, INT64, INT32, declared, apart=True)
        self._ranges = {value: body.ranges.of(value) for value, body in units.values.items()}
        self._kept = {units[number]: reason for number, reason in refused.items()}
        self._kept |= {unit: why for unit in units if (why := self._misfit(unit))}
        barred = {*self._kept, *self._limits_of_ranges(), *units.beyond(scope)}
        self.chosen = fewest_casts(units, barred, self._weight)

    def _misfit(self, unit: Unit) -> str:
        """Why int32 may not hold the unit's values, and what would settle it; empty if it does."""
        ranges = [self._ranges[value] for value in (*unit.reads, *unit.results)]
        if unit.node.op_type == "Range":  # a runtime may subtract the start from the limit
            start, limit = ranges[:2]
            ranges.append(add(limit, negative(start))._replace(inputs=start.inputs | limit.inputs))
        misfit = next((x for x in ranges if not x.lies_within(-HIGHEST - 1, HIGHEST)), None)
        if misfit is None:
            return ""
        flags = [f"--range {name}=LOW:HIGH" for name in sorted(misfit.inputs)]
        flags += ["--shape with fixed sizes"] if misfit.sizes else []
        advice = f"; {listed(flags)} may settle it" if flags else ""
        return f"a value may reach {misfit.magnitude:.3g}{advice}"

    def _limits_of_ranges(self) -> Iterator[Unit]:
        """onnxruntime takes a known size that these pick for int64, and then rejects the Range."""
        units = self._units
        limits = (value for unit in units if unit.node.op_type == "Range" for value in unit.reads)
        nodes = set(ancestors(limits))
        after_sizes: set[ir.Node | None] = set()
        for node in filter(nodes.__contains__, model_nodes(self.model)):
            makers = (value.producer() for value in reads(node))
            if node.op_type in ("Shape", "Size") or not after_sizes.isdisjoint(makers):
                after_sizes.add(node)
                value = node.outputs[0]
                unit = units.maker.get(value) if node.op_type in ("Gather", "Squeeze") else None
                if unit and not units.values[value].facts.rank(value):
                    yield unit

    def _weight(self, unit: Unit) -> float:
        """What only passes sizes on, as from Shape to Reshape, is not worth a Cast."""
        record = record_of(unit.node)
        if unit.is_junction or record.has(Trait.CASTS):
            return 0
        if unit.results and record.has(Trait.EXACT) and not record.has(Trait.ELEMENTWISE):
            values, bodies = (*unit.reads, *unit.results), self._units.values
            is_short = (followed_size(INT64, bodies[v].facts.shape(v)) is not None for v in values)
            if not any(self._ranges[value].inputs for value in values) and all(is_short):
                return 0
        return math.inf

    def run(self, checks: list[Veto]) -> dict[int, str]:
        """Narrow the model. Return the units that a check objects to now, and did not before."""
        units, numbers = self._units, {unit: number for number, unit in enumerate(self._units)}
        touched: dict[ir.Node, list[Unit]] = {}
        for unit in (unit for unit in units if unit in self.chosen):
            casts = (n for v in unit.results for n in readers(v) if record_of(n).has(Trait.CASTS))
            for node in (*([unit.node] if not unit.is_junction else []), *casts):
                touched.setdefault(node, []).append(unit)
        at_slot = {slot: unit for slot, unit in units.taker.items() if unit in self.chosen}
        makers = {value: [unit] for value, unit in units.maker.items() if unit in self.chosen}
        takers = {v: [at_slot[s] for s in units.slots_of(v) if s in at_slot] for v in units.values}
        objected = [dict(_objections(units.bodies, touched.__contains__, j)) for j in checks]
        old = set(model_nodes(self.model))
        with following_annotations(self.model, self._notices):
            retype(units, self.chosen)
        bodies = Units(self.model, INT32, INT64, self._declared).bodies  # which know the new types
        for node in (node for node in model_nodes(self.model) if node not in old):
            source = node.inputs[0] if node.inputs else None
            touched[node] = (makers.get(source) or takers.get(source, [])) if source else []
        return {
            numbers[unit]: reason
            for check, before in zip(checks, objected, strict=True)
            for node, reason in _objections(bodies, touched.__contains__, check)
            # Where a goal was missed before, Casts do not make it worse.
            if node not in before and (node in old or not before)
            for unit in touched[node]
        }

    def tell(self, report: Report) -> None:
        nodes = dict.fromkeys(unit.node for unit in self._units if unit in self.chosen)
        report.firings += [Firing(NAME, label(node)) for node in nodes]
        report.notices += self._notices
        skips = (Skip(NAME, label(unit.node), why) for unit, why in self._kept.items())
        report.skipped += dict.fromkeys(skips)


def _objections(
    bodies: Iterable[Body], is_asked: Callable[[ir.Node], bool], check: Veto
) -> Iterator[tuple[ir.Node, str]]:
    for body in bodies:
        for node in filter(is_asked, body.nodes()):
            progress.pulse("checking {} in int32", node.op_type)
            if objection := check(node, body):
                yield node, objection.reason


def _shorten_slices(units: Units) -> None:
    """Exporters write "to the end" as the largest int64. Any number past the axis says the same."""
    for body in units.bodies:
        for node in body.nodes():
            if node.op_type == "Slice" and not node.domain:
                inputs = [*node.inputs[:1], *map(partial(_shortened, body), node.inputs[1:])]
                if old := [v for v in node.inputs if v is not None and v not in inputs]:
                    body.respell(node, inputs, list(node.attributes.values()), len(node.outputs))
                    body.remove_unused(old)


def _shortened(body: Body, value: ir.Value | None) -> ir.Value | None:
    array = None if value is None else body.facts.constant(value)
    if array is None or array.dtype != np.int64 or all(abs(int(n)) <= HIGHEST for n in array.flat):
        return value
    # Going backwards, onnxruntime reads either type's largest number as "down to the first".
    is_largest = (array == np.iinfo(np.int64).max) | (array == HIGHEST)
    return body.constant(np.where(is_largest, HIGHEST, np.clip(array, -HIGHEST, HIGHEST - 1)))
