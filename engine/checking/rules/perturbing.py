"""How far rounding alone can move a result: measured, by running a graph again in other ways."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ...backends.runtime import CannotRun
from .. import draws, operators
from ..compare import compare, is_float
from ..machine import Machine, NoKernel, by_reference
from ..plan import Array, Runner, Step, Trace

UNITS = 4  # in the last place, for one operator
_REFINEMENT = 1e-2
_ERRORS = np.array([-1, -0.5, 0.5, 1])
_SINGLE = float(np.finfo(np.float32).eps)


@cache
def unit(dtype: np.dtype[Any]) -> float:
    """One operator's relative error. Attributes are single precision, so doubles get no less."""
    return UNITS * max(float(ml_dtypes.finfo(dtype).eps), _SINGLE) if is_float(dtype) else 0.0


@cache
def _range(dtype: np.dtype[Any]) -> tuple[float, float]:
    info = ml_dtypes.finfo(dtype)
    return float(info.tiny), float(info.max)


def floating(value: Any) -> bool:
    return isinstance(value, np.ndarray) and unit(value.dtype) > 0


def widened(machine: Machine) -> Runner:
    """Runs each step in float64, as far as there is an implementation for that."""

    def run(step: Step, arguments: list[Any]) -> list[Any]:
        if step.operator == "CastLike" or step.captured:
            return machine.run(step, arguments)
        try:
            return machine.run(step, converted(np.float64, arguments))
        except NoKernel:
            single = machine.run(step, converted(np.float32, arguments))
        # The reference implementation has faults too: it may refine a result, but not overrule it.
        with suppress(CannotRun):
            exact = by_reference(step, converted(np.float64, arguments))[0]
            rounded = np.asarray(exact, np.float32)
            if floating(single[0]) and not compare(single[0], rounded, tolerance=_REFINEMENT):
                return [exact, *single[1:]]
        return single

    return run


def converted(dtype: type, arguments: list[Any]) -> list[Any]:
    return [value.astype(dtype) if floating(value) else value for value in arguments]


class Shaken:
    """Runs each step that rounds with its operands and results off by a rounding error.

    Small multiples of 1/4 are exact in every type, and a rule must be right at such ties. So either
    they are `spared`, or operators that jump keep the results that they gave without any error.
    """

    def __init__(self, machine: Machine, trace: Trace, least: float, seed: int) -> None:
        self._machine, self._trace, self._least = machine, trace, least
        # Each draw is used twice, with opposite signs.
        self._rng = np.random.default_rng(seed // 4)
        self._sign = -1 if seed % 2 else 1
        self.spared = seed % 4 > 1
        self._inexact: set[str] = set()

    def __call__(self, step: Step, arguments: list[Any]) -> list[Any]:
        clean = [self._trace.values[name] for name in step.outputs if name]
        casts = step.operator in ("Cast", "CastLike")
        inexact = not self._inexact.isdisjoint(step.inputs)
        rounds = step.operator not in operators.EXACT or (casts and inexact)
        if rounds or inexact:
            self._inexact.update(filter(None, step.outputs))
        jumps = step.operator in operators.STEPS or (casts and not floating(clean[0]))
        if jumps and not self.spared:
            return clean
        if not rounds:
            return self._machine.run(step, arguments)
        count = 1 if step.operator in ("Pow", "Resize", "Range") else len(arguments)
        shaken = [self._shake(value) for value in arguments[:count]] + arguments[count:]
        floor = 0.0 if self.spared or step.operator in operators.RELATIVE else 1.0
        if step.operator in operators.WEIGHING:
            floor = math.prod(float(np.abs(a).max(initial=0)) for a in arguments if floating(a))
        results = self._machine.run(step, shaken)
        if step.operator in operators.NORMALIZERS and step.inputs[0] in self._trace.plan.constants:
            # The other side's statistics are folded, so their error, which shifts all elements
            # alike, can be measured only here.
            moved = distance(clean[0], results[0], jumps=False).max(initial=0)
            floor = max(floor, float(moved) / unit(results[0].dtype))
        return [self._shake(value, floor) for value in results]

    def _shake(self, value: Any, floor: float = 0.0) -> Any:
        if not floating(value):
            return value
        wide, (least, most) = value.astype(np.float64), _range(value.dtype)
        size = np.maximum(np.abs(wide), max(floor, least))
        error = draws.draw(self._rng, _ERRORS, value.shape)
        moved = wide + error * size * (self._sign * max(unit(value.dtype), self._least))
        kept = ~(np.abs(moved) <= most)
        if self.spared:
            kept |= (np.abs(wide) <= 256) & (wide * 4 == np.round(wide * 4))
        return np.where(kept, wide, moved).astype(value.dtype)


def distance(one: Array, other: Array, *, jumps: bool) -> Array:
    """How far apart the elements are. Without `jumps`, only finite floats count."""
    if one.shape != other.shape:
        return np.full(one.shape, np.inf if jumps else 0.0)
    if not floating(one):
        return np.where(one != other, np.inf if jumps else 0.0, 0.0)
    a, b = one.astype(np.float64), other.astype(np.float64)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    finite = np.isfinite(a) & np.isfinite(b)
    return np.where(same, 0.0, np.where(finite, np.abs(a - b), np.inf if jumps else 0.0))
