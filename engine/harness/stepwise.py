"""Runs a whole model node by node, so that each result is seen, and rounded to its own type.

In one session, onnxruntime's CPU provider computes a chain of float16 nodes in float, and so
hides overflow. Node by node, only one node's weights are in memory at a time.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import progress
from ..backends.runtime import CannotRun, Crashed, Provider, TooLarge
from ..graph.body import opsets_of
from ..graph.traversal import label
from ..operators import Trait
from .arrays import Values, converted
from .fallback import CpuFallback
from .interpreter import Environment, Interpreter
from .kernels import KernelRunner, NoKernel, by_reference
from .snapshot import NodeSnapshot, Snapshotter, Step, is_random, ops_in, randomness


class NodeFails(CannotRun):
    def __init__(self, node: ir.Node, error: CannotRun) -> None:
        super().__init__(f"at {label(node)}, {error}")
        self.node, self.lacks_kernel = node, isinstance(error, NoKernel)


class NodeExecutor(Interpreter):
    """The `exposed` values of the main graph follow the model's own outputs."""

    def __init__(
        self, model: ir.Model, provider: str = "cpu", exposed: Sequence[ir.Value] = ()
    ) -> None:
        copier = Snapshotter(model)
        block = copier.graph(model.graph, opsets_of(model.graph))
        self.block = replace(block, outputs=(*block.outputs, *exposed))
        super().__init__(self._step, copier.constants)
        self.is_random = randomness(self.block, copier.constants) is not None
        #: The results of random operators. Its place here says what each draws, in every run.
        self.drawn = [op.step.outputs[0] for op in ops_in(self.block) if op.step.has(Trait.RANDOM)]
        there, cpu = (
            KernelRunner(Provider.open(p), most_elements=sys.maxsize) for p in (provider, "cpu")
        )
        self._compute = cpu.run if provider == "cpu" else CpuFallback(there, cpu, NoKernel)
        self._draws: Counter[int] = Counter()
        self._ends = self.block.last_uses()

    def outputs(self, feed: Values) -> list[Any]:
        self._draws.clear()
        given = {value: feed[value.name] for value in self.block.inputs if value.name in feed}
        return self.run(self.block, Environment(given))

    def apply(self, op: NodeSnapshot, scope: Environment) -> None:
        node = op.outputs[0].producer() if op.outputs else None
        progress.pulse("running it node by node, now {}", op.step)
        try:
            self.compute(node, op, scope)
        except (NodeFails, Crashed, TooLarge):
            raise
        except CannotRun as error:
            raise error if node is None else NodeFails(node, error) from None
        for value in self._ends.get(op, ()):
            scope.values.pop(value, None)

    def compute(self, node: ir.Node | None, op: NodeSnapshot, scope: Environment) -> None:
        """Add the node's results to the scope. A subclass may look at them, or change them."""
        super().apply(op, scope)

    def _step(self, step: Step, inputs: list[Any]) -> list[Any]:
        if is_random(step, inputs):
            return self._draw(step, inputs)
        try:
            return self._compute(step, inputs)
        except (NoKernel, Crashed, TooLarge):
            raise
        except CannotRun as error:  # some kernels load, and refuse float16 when they run
            self._compute(step, converted(np.float32, inputs))
            raise NoKernel(str(error)) from None

    def _draw(self, step: Step, inputs: list[Any]) -> list[Any]:
        """By the reference implementation: a session would go on from its last draw."""
        is_dropout = step.operator == "Dropout"
        place = len(self.drawn) if is_dropout else self.drawn.index(step.outputs[0])
        self._draws[place] += 1
        number = place + (len(self.drawn) + 1) * self._draws[place]
        seed = (ir.AttrInt64 if is_dropout else ir.AttrFloat32)("seed", number)
        others = (attribute for attribute in step.attributes if attribute.name != "seed")
        return by_reference(replace(step, attributes=(*others, seed)), inputs)
