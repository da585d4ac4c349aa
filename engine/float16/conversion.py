"""Converts a copy, measures it, and keeps more in float until the outputs are close enough."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from .. import progress
from ..backends.runtime import CannotRun
from ..deadline import Deadline
from ..errors import GoalError
from ..goals.objections import Veto, objections
from ..goals.retyping import Unit, Units, retype
from ..goals.retyping.editing import converted
from ..graph.backup import copy_of
from ..graph.facts import FindRecord
from ..graph.places import Scope
from ..graph.traversal import label, operator_name
from ..harness.arrays import Values
from ..harness.inputs.generator import Sample
from ..harness.reference import no_values, uninformative_outputs
from ..harness.scales import ScaleAnalysis, decided_values
from ..harness.stepwise import NodeExecutor, NodeFails
from ..harness.tolerance import FLOAT16, Tolerance
from ..report import Float16, Kept
from .attribution import ErrorAttribution
from .exclusions import Exclusions
from .limits import FLOAT, HALF
from .rounded_run import RoundedRun
from .samples import surveyed
from .selection import Selection
from .survey import RangeSurvey

_RUNS = 64  # in the search for what to keep,
_FEWEST_RUNS = 16
_BYTES_IN_ALL = 1 << 34  # or fewer, if their nodes would read more than this


class Conversion:
    """The model stays as it is. `run` gives its conversion. Making one raises `CannotRun`."""

    def __init__(
        self,
        model: ir.Model,
        feeds: Sequence[Values],
        are_given: bool,
        tolerance: Tolerance,
        declared: FindRecord,
        veto: Veto | None,
        deadline: Deadline,
        scope: Scope,
    ) -> None:
        self._model, self._declared, self._veto = model, declared, veto
        self._tolerance = tolerance.tie_share
        self._deadline = deadline
        self._units = Units(model, FLOAT, HALF, declared)
        # A label that is right on the samples says little, so the scores before it are judged too.
        self._decided = decided_values(model)
        survey = RangeSurvey(model, _inputs_at(self._decided))
        found = surveyed(model, survey, feeds, are_given)
        scales, count = ScaleAnalysis(model, tolerance), len(model.graph.outputs)
        self.samples = [Sample(s.feed, scales.scaled(s.feed, s.expected[:count])) for s in found]
        self._cases = [
            Sample(sample.feed, [*sample.expected, *whole.expected[count:]])
            for sample, whole in zip(self.samples, found, strict=True)
        ]
        self._work = survey.work // len(self.samples)
        self._origin = "the given inputs" if are_given else "generated inputs"
        if are_given and len(self.samples) > len(feeds):
            self._origin += ", and generated ones for the subgraphs that those do not enter"
        if blank := uninformative_outputs(model.graph, [s.expected[:count] for s in found]):
            raise GoalError(f"float16 cannot be measured, as {no_values(blank, self._origin)}")
        exclusions = Exclusions(self._units, survey)
        self._reasons, self._peaks = exclusions.reasons, exclusions.constants
        beyond = self._units.beyond(scope)
        self._reasons |= dict.fromkeys(beyond, "--inside or --outside excludes it")
        self._exact = {*exclusions.exact, *beyond}
        self._halves: dict[int, tuple[ir.TensorProtocol, ir.TensorProtocol]] = {}

    def run(self) -> tuple[ir.Model, list[str], Float16]:
        """Return the result, the converted nodes and the measurements, or raise `GoalError`."""
        attribution, tolerance, least = None, self._tolerance, math.inf
        while True:
            self._deadline.check()
            selection = Selection(self._units, self._peaks, self._reasons, self._exact)
            if attribution and not selection.converts:
                raise GoalError(_nothing_helps(tolerance, least, self._origin))
            progress.pulse("converting {:,} nodes to float16", len(selection.chosen))
            result, nodes, decided = self._converted(selection)
            deviations = self._measured(result, nodes, decided)
            if deviations is None:
                continue
            deviation = max(deviations)
            if deviation <= tolerance:
                names = [label(unit.node) for unit in nodes.values() if not unit.is_junction]
                return result, names, self._summary(selection, deviation)
            least = min(least, deviation)
            progress.tell(f"in float16 the outputs are off by {deviation:.1e}; looking for why")
            attribution = attribution or self._attribution(selection, deviations)
            if not (culprits := attribution.next(deviation, tolerance)):
                raise GoalError(_nothing_helps(tolerance, least, self._origin))
            self._exact.update(culprits)
            reason = f"its rounding would take the outputs beyond {tolerance:g}"
            self._reasons = dict.fromkeys(culprits, reason) | self._reasons

    def _converted(
        self, selection: Selection
    ) -> tuple[ir.Model, dict[ir.Node, Unit], list[ir.Value]]:
        """A converted copy, the original's unit for each changed node, and the decided values."""
        copy = copy_of(self._model)
        twins = dict(zip(self._model.graph, copy.graph, strict=True))
        units = Units(copy, FLOAT, HALF, self._declared)
        pairs = zip(units, self._units, strict=True)
        chosen = {unit: own for unit, own in pairs if own in selection.chosen}
        values = zip(units.values, self._units.values, strict=True)
        narrowed = {value for value, own in values if own in selection.narrowed}
        retype(units, chosen, narrowed, self._half)
        decided = _inputs_at([(twins[node], index) for node, index in self._decided])
        return copy, {unit.node: own for unit, own in chosen.items()}, decided

    def _half(self, tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
        if id(tensor) not in self._halves:  # the tensor is kept, so that its id stays its own
            self._halves[id(tensor)] = tensor, converted(tensor, dtype)
        return self._halves[id(tensor)][1]

    def _measured(
        self, result: ir.Model, nodes: Mapping[ir.Node, Unit], decided: Sequence[ir.Value]
    ) -> list[float] | None:
        """The deviation in each case; None if nodes were found that cannot be float16 at all."""
        found = objections(result, self._veto, self._declared) if self._veto else ()
        refused = {nodes[node]: f"in float16, {reason}" for node, reason in found if node in nodes}
        if not refused:
            run, deviations = NodeExecutor(result, exposed=decided), []
            for sample in self._cases:
                try:
                    deviations.append(FLOAT16.deviation(sample.expected, run.outputs(sample.feed)))
                except NodeFails as failure:
                    if failure.node not in nodes or not failure.lacks_kernel:
                        deviations.append(math.inf)
                        continue
                    alike = (u for n, u in nodes.items() if _kind(n) == _kind(failure.node))
                    refused = dict.fromkeys(alike, "onnxruntime does not run it in float16")
                    break
            else:
                return deviations
        self._reasons |= refused
        return None

    def _attribution(self, selection: Selection, deviations: Sequence[float]) -> ErrorAttribution:
        run = RoundedRun(self._model, _inputs_at(self._decided))
        # Cases that are well within the tolerance have little to say, and take as long.
        pairs = zip(self._cases, deviations, strict=True)
        samples = [sample for sample, deviation in pairs if deviation > self._tolerance / 2]

        def error(units: Sequence[Unit], sample: Sample) -> float:
            self._deadline.check()
            progress.pulse("rounding {:,} nodes, from {} on", len(units), label(units[0].node))
            run.rounding = selection.rounding(units)
            try:
                return FLOAT16.deviation(sample.expected, run.outputs(sample.feed))
            except CannotRun:  # as when a size was rounded
                return math.inf

        runs = _BYTES_IN_ALL // (len(samples) * self._work + 1)
        return ErrorAttribution(
            selection.costs(),
            lambda units: max(error(units, sample) for sample in samples),
            min(max(runs, _FEWEST_RUNS), _RUNS),
        )

    def _summary(self, selection: Selection, deviation: float) -> Float16:
        reasons = dict(self._units.obstacles)
        for unit in self._units:
            if unit not in selection.chosen and not unit.is_junction:
                reasons[unit.node] = self._reasons.get(unit, "converting it would add Casts")
        kept = tuple(Kept(operator_name(node), label(node), why) for node, why in reasons.items())
        return Float16(deviation, self._tolerance, self._origin, kept)


def _inputs_at(places: Sequence[tuple[ir.Node, int]]) -> list[ir.Value]:
    return [value for node, index in places if (value := node.inputs[index]) is not None]


def _kind(node: ir.Node) -> object:
    modes = (a.value for a in node.attributes.values() if a.type == ir.AttributeType.STRING)
    return node.op_identifier(), *modes


def _nothing_helps(tolerance: float, least: float, origin: str) -> str:
    nearest = f"; the nearest attempt was off by {least:.1e}" if math.isfinite(least) else ""
    return (
        f"no part of the model could be float16 with the outputs within {tolerance:g} of their "
        f"scales on {origin}{nearest}. --tolerance allows more"
    )
