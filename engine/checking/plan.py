"""A snapshot of one side of a case, and the record of a run of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..graph.body import opsets_of
from ..harness.arrays import Array, Values, arrays_in
from ..harness.interpreter import Environment, Interpreter, Kernel
from ..harness.snapshot import Snapshotter, Step, array_of, is_random, ops_in, randomness
from .case import CaseTooLarge

_MOST_CALLS = 1500
_MOST_ELEMENTS = 1_000_000


def _largest(values: list[Any]) -> int:
    return max((array.size for array in arrays_in(values)), default=0)


class Plan:
    def __init__(self, model: ir.Model) -> None:
        copier = Snapshotter(model)
        copier.note_constants(model.graph.initializers.values())
        self.block = copier.graph(model.graph, opsets_of(model.graph))
        self.stored = stored = copier.constants
        self.steps = [op.step for op in ops_in(self.block) if stored.keys().isdisjoint(op.outputs)]
        self.constants = {str(value.name): array_of(tensor) for value, tensor in stored.items()}
        self.is_random = randomness(self.block, stored) is not None
        self.is_seeded = all(step.is_seeded for step in self.steps if is_random(step, step.inputs))
        self._inputs = {str(value.name): value for value in self.block.inputs}

    def run(self, feed: Values, runner: Kernel, is_limited: bool = False) -> Trace:
        """If `is_limited`, a run that grows too long or too large raises `CaseTooLarge`."""
        calls = []

        def record(step: Step, arguments: list[Any]) -> list[Any]:
            calls.append((step, arguments, results := runner(step, arguments)))
            if is_limited and (len(calls) > _MOST_CALLS or _largest(results) > _MOST_ELEMENTS):
                raise CaseTooLarge
            return results

        scope = Environment({self._inputs[name]: array for name, array in feed.items()})
        outputs = Interpreter(record, self.stored).run(self.block, scope)
        return Trace(self, feed, scope, calls, arrays_in(outputs))


@dataclass(frozen=True)
class Trace:
    plan: Plan
    feed: Values
    scope: Environment
    calls: list[tuple[Step, list[Any], list[Any]]]  # in order, with arguments and results
    results: list[Array]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        return [result.shape for result in self.results]

    @cached_property
    def sizes(self) -> list[int]:
        """For each call, the number of elements in its largest result."""
        return [_largest(results) for _, _, results in self.calls]

    def again(self, runner: Kernel) -> Trace:
        """Run it again with another kernel. If that fails, return this run."""
        try:
            return self.plan.run(self.feed, runner)
        except CannotRun:
            return self
