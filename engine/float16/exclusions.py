"""What stays in float before any conversion is tried: by operator, by constant and by range.

The samples show only what they reach. Most of what is here guards against other inputs: a mask
with padding, a longer sequence, a silent frame.
"""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ..goals.retyping import Unit, Units
from ..goals.retyping.onnxruntime_types import QUANTIZED
from ..graph.traversal import operator_name
from ..operators import Trait
from . import digits, value_ranges
from .flow import Flow, has
from .limits import HUGE, TINY, fits, peak
from .survey import RangeSurvey

_STEPS_TO_POLE = 6  # from a square or an epsilon to the division that it ends in
_LIGHT = Trait.EXACT | Trait.ARITHMETIC | Trait.REDUCTION
_BOUNDING = ("Clip", "Max", "Min")
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_ROOTS = ("Sqrt", "Log")


class Exclusions:
    """`reasons` has the units to keep, each with the first reason that was found."""

    def __init__(self, units: Units, survey: RangeSurvey) -> None:
        self._units, self._flow, self._peaks = units, Flow(units), survey.peaks
        self.reasons: dict[Unit, str] = {}
        #: Those of them whose weights must not be rounded either.
        self.exact = set(digits.sizing(self._flow))
        #: The largest magnitude in each constant.
        self.constants = {
            value: peak(tensor.numpy())
            for value in units.values
            if (tensor := units.stored(value)) is not None
        }
        self._by_constants()
        self._by_measurements()
        for unit in units:
            if not unit.is_junction:
                self._by_operator(unit)
                if unit.node not in survey.reached and not has(unit, Trait.EXACT):
                    self._keep([unit], "no input reached it, so it could not be measured")
        counting = digits.counting(self._flow)
        self._keep(counting, "float16 has too few digits for sizes, positions and angles")
        self._keep(self.exact, "a size is computed from it, which rounding could change")
        whole_numbers = value_ranges.large_whole_numbers(self._flow)
        self._keep(whole_numbers, "it holds whole numbers that may be above 2,048")
        for unit, reason in value_ranges.unbounded(self._flow):
            self._keep([unit], reason)

    def _keep(self, units: Iterable[Unit | None], reason: str) -> None:
        for unit in filter(None, units):
            self.reasons.setdefault(unit, reason)

    def _by_constants(self) -> None:
        computed = {
            value: largest
            for value, largest in self._peaks.items()
            if value in self._units.values and not fits(largest) and self._is_fixed(value)
        }
        for value, largest in (self.constants | computed).items():
            if largest > HUGE:
                reason = f"it works with the constant {largest:.2g}, too large for float16"
                self._keep([self._units.maker.get(value), *self._masked_by(value)], reason)
            elif 0 < largest < TINY:
                reason = f"it works with the constant {largest:.2g}, too small for float16"
                self._keep([self._units.maker.get(value), *self._up_to_pole(value)], reason)

    def _is_fixed(self, value: ir.Value) -> bool:
        node = value.producer()
        is_filled = node is not None and node.op_type in ("Constant", "ConstantOfShape")
        return is_filled or self._flow.facts(value).is_constant(value)

    def _masked_by(self, constant: ir.Value) -> list[Unit]:
        """All that a huge constant may make huge, even if the samples have no padding."""
        found: dict[Unit, None] = {}
        huge = [constant]
        for value in huge:  # grows meanwhile
            for unit in self._flow.takers(value):
                if unit not in found and self._passes_size_on(unit, value is constant):
                    huge += unit.results
                found[unit] = None
        return list(found)

    def _passes_size_on(self, unit: Unit, is_direct: bool) -> bool:
        if unit.is_junction:
            return True
        if unit.node.op_type in _BOUNDING:
            return not is_direct
        if has(unit, Trait.MULTIPLIES) and has(unit, Trait.ARITHMETIC):
            # Times a mask it gives 0 or stays huge. Anything between was a change of scale.
            return not any(0 < self._peaks.get(value, 0) <= HUGE for value in unit.results)
        return has(unit, _LIGHT)

    def _up_to_pole(self, start: ir.Value) -> list[Unit]:
        """The value's readers, and the short path from it to a root or a division that magnifies
        it.
        """
        found = list(self._flow.takers(start))
        ways, seen = [(start, list[Unit]())], set()
        for value, way in ways:  # grows meanwhile
            for unit in self._flow.takers(value):
                operator, longer = unit.node.op_type, [*way, unit]
                is_divisor = operator == "Div" and unit.node.inputs[1] is value
                if is_divisor or operator in _ROOTS:
                    found += longer
                elif operator == "Reciprocal" or self._exponent(unit) < 1:
                    found += [*longer, *self._flow.takers(unit.results[0])]
                goes_on = unit.is_junction or operator == "Sqrt" or has(unit, _LIGHT)
                if goes_on and not is_divisor and len(way) < _STEPS_TO_POLE and unit not in seen:
                    seen.add(unit)
                    ways += [(result, longer) for result in unit.results]
        return found

    def _exponent(self, unit: Unit) -> float:
        """2 for a square, however it is spelled; 1 for what is no power."""
        node = unit.node
        if node.op_type == "Mul" and node.inputs[0] is node.inputs[1]:
            return 2
        if node.op_type != "Pow" or not unit.results or node.inputs[1] is None:
            return 1
        array = self._units.values[unit.results[0]].facts.constants.small_array(node.inputs[1])
        return 1 if array is None or array.size != 1 else float(array.item())

    def _by_measurements(self) -> None:
        for value, largest in self._peaks.items():
            if value in self._units.values and (largest > HUGE or 0 < largest < TINY):
                size = "large" if largest > HUGE else "small"
                reason = f"its values were measured, and are too {size} for float16"
                self._keep([self._units.maker.get(value), *self._flow.takers(value)], reason)

    def _by_operator(self, unit: Unit) -> None:
        if has(unit, Trait.RANDOM):
            self._keep([unit], "it would draw other random numbers")
        elif _is_quantized(unit):
            self._keep([unit], "it is part of a quantized layer")
        elif not unit.results:
            return
        elif unit.node.op_type == "Inverse":
            self._keep([unit], "the inverse of another matrix may magnify rounding without limit")
        elif has(unit, Trait.EXPLODES):
            self._keep_to_pole(unit, "an exponential overflows on inputs a little larger")
        elif self._sums_squares(unit):
            self._keep_to_pole(unit, "a sum of squares overflows from elements of 256 on")
        elif self._accumulates(unit):
            self._keep_to_pole(unit, "a sum over any number of elements may overflow or stall")

    def _keep_to_pole(self, unit: Unit, reason: str) -> None:
        self._keep([unit, *self._up_to_pole(unit.results[0])], reason)

    def _sums_squares(self, unit: Unit) -> bool:
        node, result = unit.node, unit.results[0]
        if has(unit, Trait.REDUCTION):
            return has(unit, Trait.MULTIPLIES)
        if has(unit, Trait.NORMALIZES):
            # Those with an epsilon, and Attention, are layers whose kernels sum in float.
            found = signature("", node.op_type)
            is_layer = found and not found.attributes.keys().isdisjoint(("epsilon", "scale"))
            stash = node.attributes.get("stash_type")
            return not is_layer or (stash is not None and stash.value == 0)
        sums = (
            has(taker, Trait.ADDS) and has(taker, Trait.REDUCTION)
            for taker in self._flow.takers(result)
        )
        return self._exponent(unit) == 2 and any(sums)

    def _accumulates(self, unit: Unit) -> bool:
        node, result = unit.node, unit.results[0]
        if node.op_type in ("CumSum", "CumProd"):
            return True
        if node.op_type in ("Add", "Sub"):  # to a value that a loop carries
            carriers = (self._units.maker.get(value) for value in unit.reads)
            return any(c and c.is_junction and result in c.reads for c in carriers)
        if node.op_type not in ("ReduceSum", "ReduceL1", "ReduceLogSum"):
            return False
        facts = self._units.values[result].facts
        before, after = facts.shape(unit.reads[0]), facts.shape(result)
        if before is None or after is None:
            return True
        open_before, open_after = (sum(not isinstance(d, int) for d in s) for s in (before, after))
        return open_before > open_after


def _is_quantized(unit: Unit) -> bool:
    """A Cast between DequantizeLinear and its layer would keep a runtime from fusing them."""
    makers = (node.op_type for value in unit.reads if (node := value.producer()))
    is_quantizing = unit.node.op_type in _QUANTIZING or operator_name(unit.node) in QUANTIZED
    return is_quantizing or "DequantizeLinear" in makers
