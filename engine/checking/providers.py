"""Runs cases that passed on the CPU again on another provider."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..backends.runtime import CannotRun, Provider
from ..harness.arrays import arrays_in
from ..harness.difference import compare
from ..harness.fallback import CpuFallback
from ..harness.kernels import KernelRunner, described
from . import extremes
from .judge import EquivalenceJudge
from .plan import Trace
from .trial import Trial, TrialResult

_CASES = 6  # for each rule: a session on a GPU compiles its kernels


@dataclass
class ProviderRun:
    provider: Provider
    cases: int = 0
    elsewhere: set[str] = field(default_factory=set)
    differences: dict[str, bool] = field(default_factory=dict)  # kernel: also on ordinary values?

    def add(self, trial: Trial, passed: Sequence[TrialResult], members: int) -> None:
        kernels = KernelRunner(self.provider, trial.hints.signatures)
        for outcome in _spread(passed, max(_CASES // members, 2)):
            assert outcome.plans
            rerun = CpuFallback(kernels, trial.kernels, CannotRun)
            for feed in outcome.feeds:
                with np.errstate(all="ignore"), suppress(CannotRun):
                    before, after = (plan.run(feed, rerun) for plan in outcome.plans)
                    self._judge(trial.judge_at(trial.bindings(outcome, before)), before, after)
            self.cases += rerun.ran
            self.elsewhere.update(rerun.elsewhere)

    @property
    def notes(self) -> list[str]:
        return [
            f"the results differ on {self.provider.name}, whose {kernel} departs from the CPU's on "
            + ("ordinary values" if ordinary else "NaN, infinite or extreme values")
            for kernel, ordinary in sorted(self.differences.items())
        ]

    def _judge(self, judge: EquivalenceJudge, before: Trace, after: Trace) -> None:
        """The CPU found both sides equal, so a difference here is some kernel's doing."""
        if not judge.plain_difference(before, after):
            return
        for step, arguments, results in (*before.calls, *after.calls):
            on_cpu = judge.kernels.run(step, arguments)
            if any(map(compare, arrays_in(on_cpu), arrays_in(results))):
                kernel = described(step, arguments)
                ordinary = not extremes.unusual(arguments + results)
                self.differences[kernel] = self.differences.get(kernel, False) or ordinary


def _spread(passed: Sequence[TrialResult], count: int) -> list[TrialResult]:
    """Cases of each element type in turn, the types that GPUs have first."""
    order = {"float32": 0, "float16": 1, "int32": 2, "bool": 2}
    seen: dict[int, int] = {}
    ranked = []
    for outcome in passed:
        assert outcome.case
        samples = [leaf.sample for leaf in outcome.case.inputs]
        kind = min((order.get(sample.dtype.name, 9) for sample in samples), default=0)
        if all(sample.size for sample in samples):
            seen[kind] = seen.get(kind, 0) + 1
            ranked.append(((kind == 9, seen[kind] * (kind + 1), kind), outcome))
    return [outcome for _, outcome in sorted(ranked, key=lambda pair: pair[0])[:count]]
