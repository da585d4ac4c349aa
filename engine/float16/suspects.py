"""What stays in float before any conversion is tried: by operator, by constant and by range.

The samples show only what they reach. Most of what is here guards against other inputs: a mask
with padding, a longer sequence, a silent frame.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ..goals.retyping import Unit, Units
from ..graph.traversal import readers
from ..operators import Trait, record_of
from .limits import HUGE, SETTINGS, TINY, peak
from .runs import Survey

_STEPS_TO_POLE = 6  # from a square or an epsilon to the division that it ends in
_LIGHT = Trait.EXACT | Trait.ARITHMETIC | Trait.REDUCTION
_BOUNDING = ("Clip", "Max", "Min")
_ROOTS = ("Sqrt", "Log")


class Suspects:
    """`reasons` has the units to keep, each with the first reason that was found."""

    def __init__(self, units: Units, survey: Survey) -> None:
        self._units, self._peaks = units, survey.peaks
        self.reasons: dict[Unit, str] = {}
        #: The largest magnitude in each constant.
        self.constants = {
            value: peak(tensor.numpy())
            for value in units.values
            if (tensor := units.stored(value)) is not None
        }
        self._by_constants()
        self._by_ranges()
        for unit in units:
            if not unit.is_junction:
                self._by_operator(unit)
                if unit.node not in survey.reached and not _has(unit, Trait.EXACT):
                    self._keep([unit], "no input reached it, so it could not be measured")
        self._by_counting()

    def _keep(self, units: Iterable[Unit | None], reason: str) -> None:
        for unit in filter(None, units):
            self.reasons.setdefault(unit, reason)

    def _takers(self, value: ir.Value) -> Iterator[Unit]:
        """The units that the value's numbers flow into, Casts from float to float among them."""
        units = self._units
        yield from filter(None, map(units.taker.get, units.slots_of(value)))
        for node in readers(value):
            is_cast = record_of(node).has(Trait.CASTS) and node.inputs[0] is value
            if is_cast and node.outputs[0] in units.maker:
                yield units.maker[node.outputs[0]]

    def _by_constants(self) -> None:
        fills: Mapping[ir.Value, float] = {
            unit.results[0]: peak(fill.numpy())
            for unit in self._units
            if unit.node.op_type == "ConstantOfShape"
            and (fill := unit.node.attributes.get_tensor("value")) is not None
        }
        for value, largest in {**self.constants, **fills}.items():
            if largest > HUGE:
                reason = f"it works with the constant {largest:.2g}, too large for float16"
                self._keep([self._units.maker.get(value), *self._masked_by(value)], reason)
            elif 0 < largest < TINY:
                reason = f"it works with the constant {largest:.2g}, too small for float16"
                self._keep([self._units.maker.get(value), *self._up_to_pole(value)], reason)

    def _masked_by(self, constant: ir.Value) -> list[Unit]:
        """All that a huge constant may make huge, although the samples may have no padding."""
        found: dict[Unit, None] = {}
        huge = [constant]
        for value in huge:  # grows meanwhile
            for unit in self._takers(value):
                if unit not in found and self._passes_size_on(unit, value is constant):
                    huge += unit.results
                found[unit] = None
        return list(found)

    def _passes_size_on(self, unit: Unit, is_direct: bool) -> bool:
        if unit.is_junction:
            return True
        if unit.node.op_type in _BOUNDING:
            return not is_direct
        if _has(unit, Trait.MULTIPLIES) and _has(unit, Trait.ARITHMETIC):
            # Times a mask it gives 0 or stays huge. Anything between was a change of scale.
            return not any(0 < self._peaks.get(value, 0) <= HUGE for value in unit.results)
        return _has(unit, _LIGHT)

    def _up_to_pole(self, start: ir.Value) -> list[Unit]:
        """Its readers, and the short way from it to a root or a division that magnifies it."""
        found = list(self._takers(start))
        ways, seen = [(start, list[Unit]())], set()
        for value, way in ways:  # grows meanwhile
            for unit in self._takers(value):
                operator, longer = unit.node.op_type, [*way, unit]
                is_divisor = operator == "Div" and unit.node.inputs[1] is value
                if is_divisor or operator in _ROOTS:
                    found += longer
                elif operator == "Reciprocal" or self._exponent(unit) < 1:
                    found += [*longer, *self._takers(unit.results[0])]
                goes_on = unit.is_junction or operator == "Sqrt" or _has(unit, _LIGHT)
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

    def _by_ranges(self) -> None:
        for value, largest in self._peaks.items():
            if value in self._units.values and (largest > HUGE or 0 < largest < TINY):
                size = "large" if largest > HUGE else "small"
                reason = f"its values were measured, and are too {size} for float16"
                self._keep([self._units.maker.get(value), *self._takers(value)], reason)

    def _by_operator(self, unit: Unit) -> None:
        node = unit.node
        if _has(unit, Trait.RANDOM):
            self._keep([unit], "it would draw other random numbers")
        elif node.op_type.endswith("QuantizeLinear") or node.op_type == "DequantizeLinear":
            self._keep([unit], "rounding would move the steps of its quantization")
        elif not unit.results:
            return
        elif _has(unit, Trait.EXPLODES):
            self._keep_to_pole(unit, "an exponential overflows on inputs a little larger")
        elif self._sums_squares(unit):
            self._keep_to_pole(unit, "a sum of squares overflows from elements of 256 on")
        elif self._accumulates(unit):
            self._keep_to_pole(unit, "a sum over any number of elements may overflow or stall")

    def _keep_to_pole(self, unit: Unit, reason: str) -> None:
        self._keep([unit, *self._up_to_pole(unit.results[0])], reason)

    def _sums_squares(self, unit: Unit) -> bool:
        node, result = unit.node, unit.results[0]
        if _has(unit, Trait.REDUCTION):
            return _has(unit, Trait.MULTIPLIES)
        if _has(unit, Trait.NORMALIZES):
            # Those with an epsilon, and Attention, are layers whose kernels sum in float.
            found = signature("", node.op_type)
            is_layer = found and not found.attributes.keys().isdisjoint(("epsilon", "scale"))
            stash = node.attributes.get("stash_type")
            return not is_layer or (stash is not None and stash.value == 0)
        sums = (
            _has(taker, Trait.ADDS) and _has(taker, Trait.REDUCTION)
            for taker in self._takers(result)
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

    def _by_counting(self) -> None:
        """Keep the arithmetic from inputs, positions and sizes to what needs their every digit.

        Behind a layer the digits are lost anyway, and measuring decides.
        """
        units, mixed = self._units, self._behind_layers()
        needy = [value for value in units.values if value not in mixed and self._is_needy(value)]
        reason = "float16 has too few digits for sizes, positions and angles"
        for value in needy:
            self._keep((u for u in self._takers(value) if _minds_digits(u.node, value)), reason)
        seen = set(needy)
        for value in needy:  # grows meanwhile
            if maker := units.maker.get(value):
                self._keep([maker], reason)
                sources = [v for v in (*maker.reads, *maker.node.inputs[:1]) if v in units.values]
                needy += [v for v in sources if v and v not in seen]
                seen.update(needy[-len(sources) :])

    def _is_needy(self, value: ir.Value) -> bool:
        return any(_minds_digits(node, value) for node in readers(value))

    def _behind_layers(self) -> set[ir.Value]:
        units = self._units
        pending = [v for v in self.constants if (t := units.stored(v)) and t.size > SETTINGS]
        pending += [value for unit in units if self._is_layer(unit) for value in unit.results]
        pending += [v for v in units.values if v.producer() in units.obstacles]
        found = set(pending)
        while pending:
            results = {v for unit in self._takers(pending.pop()) for v in unit.results}
            pending += results - found
            found |= results
        return found

    def _is_layer(self, unit: Unit) -> bool:
        """An outer product, as of positions and frequencies, sums nothing and is none."""
        if unit.is_junction or not _has(unit, Trait.LAYER) or not unit.results:
            return False
        shapes = [self._units.values[value].facts.shape(value) for value in unit.reads]
        if unit.node.op_type == "MatMul":
            return not ((shapes[0] and shapes[0][-1] == 1) or (shapes[1] or ())[-2:-1] == (1,))
        return unit.node.op_type != "Einsum" or any(s is None or len(s) > 1 for s in shapes)


def _has(unit: Unit, traits: Trait) -> bool:
    return not unit.is_junction and record_of(unit.node).has(traits)


def _minds_digits(node: ir.Node, value: ir.Value) -> bool:
    record = record_of(node)
    if node.op_type == "Cast":
        to = node.attributes.get("to")
        return to is not None and not to.is_ref() and ir.DataType(to.value).is_integer()
    if record.has(Trait.PERIODIC) or (record.has(Trait.JUMPS) and record.has(Trait.ELEMENTWISE)):
        return True
    return any(node.inputs[i] is value for i in record.truncates if i < len(node.inputs))
