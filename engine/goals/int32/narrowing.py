"""Chooses what takes int32, changes it, and says what that assumes."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from ...backends.provider_target import ProviderCheck
from ...backends.runtime import Provider
from ...graph.backup import copy_of, take_graphs
from ...graph.body import Body
from ...graph.facts import FindRecord
from ...graph.quantization import following_annotations
from ...graph.traversal import ancestors, count_operators, label, model_nodes, readers
from ...operators import Trait, record_of
from ...operators.shapes.fact import followed_size
from ...report import Firing, Report, Skip
from ...rewriting.objection import Objection
from ..interface.naming import listed
from ..retyping import Unit, Units, fewest_casts, retype
from .bound import HIGHEST, SIZES, Bound
from .magnitudes import Magnitudes

NAME = "int32"
INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64

#: What a goal has against a node.
Veto = Callable[[ir.Node, Body], Objection | None]


def narrow(model: ir.Model, declared: FindRecord, veto: Veto, report: Report) -> None:
    """In place. A node that a judge takes in int64 and not in int32 stays as it is.

    Judges see real nodes, so each round narrows a copy, until they object to nothing new.
    """
    checks = [veto, *_kernels(report)]
    refused: dict[int, str] = {}  # by the unit's number
    while True:
        trial = _Trial(copy_of(model), declared, refused)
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
    def __init__(self, model: ir.Model, declared: FindRecord, refused: dict[int, str]) -> None:
        self.model, self._declared = model, declared
        self._notices: list[str] = []
        self._shortened = _shorten_slices(Units(model, INT64, INT32, declared))
        self._units = units = Units(model, INT64, INT32, declared, apart=True)
        magnitudes = Magnitudes(units)
        self._bounds = {
            unit: {value: magnitudes.of(value) for value in (*unit.reads, *unit.results)}
            for unit in units
        }
        self._kept = {units[number]: reason for number, reason in refused.items()}
        self._kept |= {unit: why for unit in units if (why := _misfit(self._bounds[unit]))}
        self.chosen = fewest_casts(units, {*self._kept, *self._limits_of_ranges()}, self._weight)

    def _limits_of_ranges(self) -> Iterator[Unit]:
        """onnxruntime takes a known size that these pick for int64, and then rejects the Range."""
        units = self._units
        limits = (value for unit in units if unit.node.op_type == "Range" for value in unit.reads)
        for node in ancestors(limits):
            value = node.outputs[0]
            if node.op_type in ("Gather", "Squeeze") and (unit := units.maker.get(value)):
                is_size = SIZES in self._bounds[unit][value].sources
                if is_size and not units.values[value].facts.rank(value):
                    yield unit

    def _weight(self, unit: Unit) -> float:
        """What only passes sizes on, as from Shape to Reshape, is not worth a Cast."""
        record = record_of(unit.node)
        if unit.is_junction or record.has(Trait.CASTS):
            return 0
        if unit.results and record.has(Trait.EXACT) and not record.has(Trait.ELEMENTWISE):
            bounds, bodies = self._bounds[unit], self._units.values
            is_short = (followed_size(INT64, bodies[v].facts.shape(v)) is not None for v in bounds)
            if all(bound.is_of_sizes for bound in bounds.values()) and all(is_short):
                return 0
        return math.inf

    def run(self, checks: list[Veto]) -> dict[int, str]:
        """Narrow the model. Gives the units that a judge objects to now, and did not before."""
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
        bounds = [bound for unit in self.chosen for bound in self._bounds[unit].values()]
        if self._shortened and self.chosen:
            bounds.append(Bound.of_source(SIZES))
        if assumed := _assumed(bounds):
            report.assumptions[NAME] = assumed


def _objections(
    bodies: Iterable[Body], is_asked: Callable[[ir.Node], bool], check: Veto
) -> Iterator[tuple[ir.Node, str]]:
    for body in bodies:
        for node in filter(is_asked, body.nodes()):
            if objection := check(node, body):
                yield node, objection.reason


def _misfit(bounds: dict[ir.Value, Bound]) -> str:
    for bound in (bound for bound in bounds.values() if not bound.fits):
        is_number = not bound.slope and math.isfinite(bound.offset)
        return f"a value may reach {bound.offset:.3g}" if is_number else "a value may not fit"
    return ""


def _assumed(bounds: Iterable[Bound]) -> str:
    rooms: dict[str, float] = {}
    for bound in bounds:
        rooms |= {name: min(rooms.get(name, HIGHEST), bound.room) for name in bound.sources}
    by_power: dict[int, list[str]] = {}
    for name in sorted(rooms):
        power = (int(rooms[name]) + 1).bit_length() - 1
        by_power.setdefault(power, []).append(name or "sizes and their products")
    parts = [f"below 2**{power} in {', '.join(by_power[power])}" for power in sorted(by_power)]
    return f"assumes magnitudes {'; '.join(parts)}" if parts else ""


def _shorten_slices(units: Units) -> bool:
    """Exporters write "to the end" as the largest int64. Any number past the axis says the same."""
    shortened = False
    for body in units.bodies:
        for node in body.nodes():
            if node.op_type == "Slice" and not node.domain:
                inputs = [*node.inputs[:1], *map(partial(_shortened, body), node.inputs[1:])]
                if old := [v for v in node.inputs if v is not None and v not in inputs]:
                    body.respell(node, inputs, list(node.attributes.values()), len(node.outputs))
                    body.remove_unused(old)
                    shortened = True
    return shortened


def _shortened(body: Body, value: ir.Value | None) -> ir.Value | None:
    array = None if value is None else body.facts.constant(value)
    if array is None or array.dtype != np.int64 or all(abs(int(n)) <= HIGHEST for n in array.flat):
        return value
    # Going backwards, onnxruntime reads either type's largest number as "down to the first".
    is_largest = (array == np.iinfo(np.int64).max) | (array == HIGHEST)
    return body.constant(np.where(is_largest, HIGHEST, np.clip(array, -HIGHEST, HIGHEST - 1)))
