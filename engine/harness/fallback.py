"""Runs steps again on another provider. The CPU takes those that it does not."""

from contextlib import suppress
from typing import Any

from ..backends.runtime import CannotRun
from .kernels import KernelRunner, described
from .snapshot import Step


class CpuFallback:
    """`excused` is the failure that sends a step to the CPU; any other is raised."""

    def __init__(self, there: KernelRunner, cpu: KernelRunner, excused: type[CannotRun]) -> None:
        self._there, self._cpu, self._excused = there, cpu, excused
        self.ran = False  # some step, on the provider
        self.elsewhere: dict[str, str] = {}  # the operator of each kernel that the CPU ran

    def __call__(self, step: Step, arguments: list[Any]) -> list[Any]:
        if not self._there.defines(step):
            with suppress(self._excused):
                results, self.ran = self._there.run(step, arguments), True
                return results
        results = self._cpu.run(step, arguments)
        self.elsewhere[described(step, arguments)] = str(step)
        return results
