"""Kernels that show how far rounding alone can move a result, by being more exact or less."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..backends.runtime import CannotRun
from ..harness import random_values
from ..harness.arrays import converted, floating, is_float, wide
from ..harness.difference import compare
from ..harness.interpreter import Kernel
from ..harness.kernels import KernelRunner, NoKernel, by_reference
from ..harness.perturbation import distance, limits, moved
from ..harness.snapshot import Step
from ..operators import Trait
from .case import CaseTooLarge
from .plan import Trace

UNITS = 4  # in the last place, for one operator
_RELATIVE = Trait.RELATIVE | Trait.ADDS | Trait.MULTIPLIES
# Their kernels may multiply by the rounded reciprocal of a count, so a result is no exact tie.
_MEANS = ("ReduceMean", "AveragePool", "GlobalAveragePool")
_MOST_SAMPLES = 1000  # the reference implementation computes GridSample in a loop of Python
_REFINEMENT = 1e-2
_ERRORS = np.array([-1, -0.5, 0.5, 1])
_SINGLE = float(np.finfo(np.float32).eps)


@cache
def unit(dtype: np.dtype[Any]) -> float:
    """One operator's relative error. Attributes are single precision, so doubles get no less."""
    return UNITS * max(float(ml_dtypes.finfo(dtype).eps), _SINGLE) if is_float(dtype) else 0.0


def widened(kernels: KernelRunner) -> Kernel:
    """Runs each step in float64, as far as there is an implementation for that."""

    def run(step: Step, arguments: list[Any]) -> list[Any]:
        if step.operator == "CastLike":
            return kernels.run(step, arguments)
        try:
            return kernels.run(step, converted(np.float64, arguments))
        except NoKernel:
            single = kernels.run(step, converted(np.float32, arguments))
        if not floating(single[0]):
            return single
        if step.operator == "GridSample" and single[0].size > _MOST_SAMPLES:
            raise CaseTooLarge
        # The reference implementation has faults too: it may refine a result, but not overrule it.
        with suppress(CannotRun):
            exact = by_reference(step, converted(np.float64, arguments))[0]
            rounded = np.asarray(exact, np.float32)
            if not compare(single[0], rounded, tolerance=_REFINEMENT):
                return [exact, *single[1:]]
        return single

    return run


def _interpolates(step: Step) -> bool:
    modes = (attribute.value for attribute in step.attributes if attribute.name == "mode")
    return step.operator == "Resize" and next(modes, "nearest") != "nearest"


class NoisyKernel:
    """Runs each step that rounds with its operands and results off by a rounding error.

    Small multiples of 1/4 are exact in every type, and a rule must be right at such ties. So either
    they are `spared`, or operators that jump keep the results that they gave without any error.
    """

    def __init__(
        self, kernels: KernelRunner, trace: Trace, least: float, seed: int, jumps: bool
    ) -> None:
        self._kernels, self._trace, self._least = kernels, trace, least
        # Each draw is used twice, with opposite signs.
        self._rng = np.random.default_rng(seed // 4)
        self._sign = -1 if seed % 2 else 1
        self.spared = jumps and seed % 4 > 1
        self._exact = {"", *trace.feed, *trace.plan.constants}
        # A step in a loop's body has results for each trip.
        self._clean: dict[tuple[str, ...], deque[list[Any]]] = defaultdict(deque)
        for step, _, results in trace.calls:
            self._clean[step.outputs].append(results)

    def __call__(self, step: Step, arguments: list[Any]) -> list[Any]:
        earlier = self._clean[step.outputs]
        clean = earlier.popleft() if earlier else self._kernels.run(step, arguments)
        casts = step.has(Trait.CASTS)
        inexact = not self._exact.issuperset(step.inputs)
        rounds = not step.has(Trait.EXACT) or (casts and inexact)
        if rounds or inexact:
            self._exact.difference_update(filter(None, step.outputs))
        else:
            self._exact.update(step.outputs)
        jumps = step.has(Trait.JUMPS) or (casts and not floating(clean[0]))
        if jumps and not self.spared:
            return clean
        if not rounds:
            return self._kernels.run(step, arguments)
        count = 1 if step.operator in ("Pow", "Resize", "Range") else len(arguments)
        if step.domain == "ai.onnx.ml" and not inexact:
            count = 0  # many of these compare their input with thresholds, where ties matter
        noisy = [self._shake(value) for value in arguments[:count]] + arguments[count:]
        floor = 0.0 if self.spared or step.has(_RELATIVE) else 1.0
        if step.has(Trait.WEIGHS):
            floor = math.prod(float(np.abs(a).max(initial=0)) for a in arguments if floating(a))
        if _interpolates(step):  # at rounded coordinates, so it errs relative to the largest term
            floor = float(np.abs(arguments[0][np.isfinite(arguments[0])]).max(initial=0))
        results = self._kernels.run(step, noisy)
        if step.has(Trait.NORMALIZES) and step.inputs[0] in self._trace.plan.constants:
            # The other side's statistics are folded, so their error, which shifts all elements
            # alike, can be measured only here.
            shift = distance(clean[0], results[0], jumps=False).max(initial=0)
            floor = max(floor, float(shift) / unit(results[0].dtype))
        return [self._shake(value, floor, step.operator in _MEANS) for value in results]

    def _shake(self, value: Any, floor: float = 0.0, also_ties: bool = False) -> Any:
        if not floating(value):
            return value
        size = self._sign * max(unit(value.dtype), self._least)
        error = random_values.draw(self._rng, _ERRORS, value.shape) * size
        if self.spared and not also_ties:
            exact = wide(value)
            error = np.where((np.abs(exact) <= 256) & (exact * 4 == np.round(exact * 4)), 0, error)
        return moved(value, error, max(floor, limits(value.dtype)[0]))
