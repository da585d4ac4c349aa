"""Whether two runs differ by more than the language allows. docs/checking.md lists the steps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from ..backends.runtime import CannotRun
from ..harness.arrays import Array, arrays_in, converted, floating
from ..harness.difference import Difference, compare, compare_all, excess_of
from ..harness.interpreter import Kernel
from ..harness.kernels import KernelRunner, Undefined, by_reference, described
from ..harness.perturbation import approximation, distance
from ..harness.snapshot import Step
from ..operators import Trait, having
from . import extremes, perturbing
from .perturbing import unit
from .plan import Trace

_APPROXIMATE = 1e-5  # what `~` allows
_NOISY_RUNS = 24
Slack = list[Array]


class Inconclusive(Exception):
    """This feed says nothing about the rule."""


@dataclass
class EquivalenceJudge:
    kernels: KernelRunner
    approximate: bool
    within: float = 0.0
    #: The kernels whose results onnx's reference implementation contradicted.
    faulty_kernels: set[str] = field(default_factory=set)

    def difference(self, before: Trace, after: Trace) -> Difference | None:
        found = self._unexplained(before, after)
        return None if found and self._agree_by_reference(before, after) else found

    def _agree_by_reference(self, before: Trace, after: Trace) -> bool:
        """Whether both sides agree when the reference implementation replaces the inexact kernels.

        If it computed the original, it also computes the replacement.
        """
        calls = [*before.calls, *after.calls]
        present = {step.operator for step, _, _ in calls}
        distrusted = present if self.kernels.lacking else present & having(Trait.SHORT_CUT)
        if not distrusted:
            return False
        second = replace(self, kernels=self.kernels.distrusting(distrusted))
        if second._unexplained(*(trace.again(second.kernels.run) for trace in (before, after))):
            return False
        for step, arguments, results in calls:
            if step.operator in distrusted and step.operator not in self.kernels.lacking:
                others = arrays_in(second.kernels.run(step, arguments))
                pairs = zip(arrays_in(results), others, strict=False)
                if any(compare(a, b, tolerance=unit(a.dtype), floor=0) for a, b in pairs):
                    self.faulty_kernels.add(described(step, arguments))
        return True

    def _unexplained(self, before: Trace, after: Trace) -> Difference | None:
        if (found := self.plain_difference(before, after)) is None:
            return None
        if extremes.proves_nothing(self.kernels, before, after):
            raise Inconclusive
        faulty_kernels: set[str] = set()
        for slack in self._slacks(before, after, faulty_kernels):
            if (found := self._compare(before, after, slack)) is None:
                self.faulty_kernels |= faulty_kernels
                break
        return found

    def differing(self, before: Trace, after: Trace) -> Iterator[list[Array]]:
        """Yield masks of the elements that differ, each after one more allowance has been made."""
        if [a.dtype for a in before.results] != [a.dtype for a in after.results]:
            raise Inconclusive
        none = [np.zeros(())] * len(before.results)
        for slack in chain([none], self._slacks(before, after, self.faulty_kernels)):
            yield [
                excess_of(want, got, tolerance, 0.0, more + approximation(want, self.within)) > 0
                for want, got, more in zip(before.results, after.results, slack, strict=True)
                for tolerance in [self._tolerance(want, before, after)]
            ]

    def _slacks(self, before: Trace, after: Trace, faulty_kernels: set[str]) -> Iterator[Slack]:
        """Yield the sum of the allowances so far, each time that it grows."""
        slack = [np.zeros(())] * len(before.results)
        for more in self._allowances(before, after, faulty_kernels):
            if len(more) == len(slack) and any(map(np.count_nonzero, more)):
                yield (slack := [own + added for own, added in zip(slack, more, strict=True)])

    def plain_difference(self, before: Trace, after: Trace) -> Difference | None:
        return self._compare(before, after, [])

    def rescue(self, faulty_kernels: set[str]) -> Kernel:
        """A kernel that falls back to the reference implementation where the runtime fails."""

        def run(step: Step, arguments: list[Any]) -> list[Any]:
            try:
                return self.kernels.run(step, arguments)
            except Undefined:
                raise
            except CannotRun:
                faulty_kernels.add(described(step, arguments))
                return by_reference(step, arguments)

        return run

    def _compare(self, before: Trace, after: Trace, slack: Slack) -> Difference | None:
        def allowance(index: int, expected: Array) -> tuple[float, float, float | Array]:
            floor = 0.0
            if floating(expected):
                sizes = np.abs(expected[np.isfinite(expected)])
                floor = min(float(sizes.max(initial=0)), 1.0)
            return self._tolerance(expected, before, after), floor, slack[index] if slack else 0.0

        return compare_all(before.results, after.results, allowance, self.within)

    def _tolerance(self, expected: Array, before: Trace, after: Trace) -> float:
        moves = expected.dtype == np.float64 and not self.approximate and _only_move(before, after)
        if moves or not floating(expected) or _is_whole(before, after):
            return 0.0
        return 2 * max(unit(expected.dtype), _APPROXIMATE if self.approximate else 0.0)

    def _allowances(self, before: Trace, after: Trace, faulty_kernels: set[str]) -> Iterator[Slack]:
        """Yield further slack for each element, the cheapest to compute first."""
        rounds = before.shapes == after.shapes and not _is_whole(before, after)
        if rounds:
            yield from map(self._rounding_error, (before, after))
        if before.shapes == after.shapes:
            yield from self._signs_of_zero(before, after)
        if rounds:
            yield from self._sensitivity(before, after, range(4))
        opinions = by_reference, self._in_single_precision, self._with_default_bounds
        for opinion, trace in product(opinions, (before, after)):
            second = trace.again(partial(self._second_opinion, opinion, faulty_kernels))
            if second.shapes != trace.shapes:
                self.faulty_kernels |= faulty_kernels
                raise Inconclusive
            if before.shapes == trace.shapes:
                yield _distances(trace, second, jumps=True)
        if rounds:
            yield from self._sensitivity(before, after, range(4, _NOISY_RUNS))

    def _rounding_error(self, trace: Trace) -> Slack:
        """The distance from a float64 run, unless an overflow may be behind it."""
        if extremes.made_infinite(trace):
            return []
        wide = trace.again(perturbing.widened(self.kernels))
        pairs = zip(trace.results, wide.results, strict=False)
        return [distance(own, other, jumps=not floating(own)) for own, other in pairs]

    def _sensitivity(self, before: Trace, after: Trace, seeds: range) -> Iterator[Slack]:
        """How much the largest movement grows with each further run under rounding errors."""
        least = _APPROXIMATE if self.approximate else 0.0
        largest: dict[int, Slack] = {}
        # An original that rounds nothing has one right answer, from which no result may jump.
        jumps = not _is_exact(before)
        for seed in seeds:
            for side, trace in enumerate((before, after)):
                noisy = perturbing.NoisyKernel(self.kernels, trace, least, seed, jumps)
                moved = _distances(trace, trace.again(noisy), jumps=noisy.spared)
                known = largest.get(side) or [np.zeros(())] * len(moved)
                largest[side] = [np.maximum(*pair) for pair in zip(known, moved, strict=False)]
                yield [
                    np.fmax(new - old, 0) for old, new in zip(known, largest[side], strict=False)
                ]

    def _signs_of_zero(self, before: Trace, after: Trace) -> Iterator[Slack]:
        """Excuse the elements that would agree if a zero divisor had the other sign."""

        def run(zero: float, step: Step, arguments: list[Any]) -> list[Any]:
            if step.has(Trait.POLE):
                arguments = [
                    np.where(a == 0, zero, a).astype(a.dtype) if floating(a) else a
                    for a in arguments
                ]
            return self.kernels.run(step, arguments)

        for trace, other in ((before, after), (after, before)):
            if any(step.has(Trait.POLE) for step in trace.plan.steps):
                for zero in (0.0, -0.0):
                    signed = trace.again(partial(run, zero))
                    apart = _distances(other, signed, jumps=True)
                    yield [np.where(gap == 0, np.inf, 0.0) for gap in apart]

    def _second_opinion(
        self, opinion: Kernel, faulty_kernels: set[str], step: Step, arguments: list[Any]
    ) -> list[Any]:
        """The runtime's results, unless another implementation contradicts them."""
        results = self.kernels.run(step, arguments)
        if (
            step.custom
            or step.operator in self.kernels.lacking
            or isinstance(results[0], list)
            or not extremes.unusual(arguments + results)
        ):
            return results
        with suppress(CannotRun):
            pairs = list(zip(arrays_in(results), opinion(step, arguments), strict=False))
            if any(compare(own, np.asarray(other, own.dtype)) for own, other in pairs):
                faulty_kernels.add(described(step, arguments))
                return [np.asarray(other, own.dtype) for own, other in pairs]
        return results

    def _in_single_precision(self, step: Step, arguments: list[Any]) -> list[Any]:
        """A double kernel's results, with NaN wherever the float kernel has it."""
        results = self.kernels.run(step, arguments)
        if not (floating(results[0]) and results[0].dtype == np.float64):
            return results
        singles = self.kernels.run(step, converted(np.float32, arguments))
        if extremes.anywhere(extremes.extreme(arguments)):
            return results
        return [
            np.where(np.isnan(single), np.nan, own)
            if floating(own) and single.shape == own.shape
            else own
            for own, single in zip(results, singles, strict=True)
        ]

    def _with_default_bounds(self, step: Step, arguments: list[Any]) -> list[Any]:
        """An omitted bound of Clip is the type's limit, which float16 kernels ignore."""
        results = self.kernels.run(step, arguments)
        if step.operator != "Clip" or results[0].dtype != np.float16:
            return results
        limits, given = np.finfo(np.float16), [*step.inputs, "", ""]
        low, high = -np.inf if given[1] else limits.min, np.inf if given[2] else limits.max
        return [np.clip(results[0], low, high)]


def _only_move(*traces: Trace) -> bool:
    """Whether no step computes, and no single-precision attribute takes part."""
    return all(
        step.has(Trait.EXACT) and not any(type(a.value) is float for a in step.attributes)
        for trace in traces
        for step, _, _ in trace.calls
    )


def _is_whole(before: Trace, after: Trace) -> bool:
    """Whether the results are whole numbers that one side finds without rounding anything.

    A difference is then a whole step away from the one right answer, and no rounding error.
    """
    computing = [step for step, _, _ in before.calls if not step.has(Trait.REARRANGES)]
    if _has_floats(before.results) and not (computing and computing[-1].has(Trait.JUMPS)):
        return False
    return _is_exact(before) or not _has_floats([after.results, *(v for _, *v in after.calls)])


def _is_exact(trace: Trace) -> bool:
    return all(step.has(Trait.EXACT) or not _has_floats(values) for step, *values in trace.calls)


def _has_floats(values: list[Any]) -> bool:
    return any(map(floating, arrays_in(values)))


def _distances(trace: Trace, other: Trace, *, jumps: bool) -> Slack:
    pairs = zip(trace.results, other.results, strict=False)
    return [distance(own, moved, jumps=jumps) for own, moved in pairs]
