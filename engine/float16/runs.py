"""Runs a model node by node, so that each result is rounded to its own type.

In one session, onnxruntime's CPU provider computes a chain of float16 nodes in float, and so
hides overflow. Node by node, only one node's weights are in memory at a time.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun, Crashed, Provider, TooLarge
from ..checking.arrays import Values, converted, floating
from ..checking.frozen import Block, Copier, Op, Step, is_random
from ..checking.interpreter import Interpreter, Scope
from ..checking.machine import Machine, NoKernel, by_reference
from ..graph.body import opsets_of
from .limits import peak, rounded

#: For each node, those of its inputs and outputs to round.
Rounding = Mapping[ir.Node, Sequence[ir.Value]]


class NodeFails(CannotRun):
    def __init__(self, node: ir.Node, error: CannotRun) -> None:
        super().__init__(str(error))
        self.node, self.lacks_kernel = node, isinstance(error, NoKernel)


class Run(Interpreter):
    """A random operator draws the same numbers in every run, of this model or of its conversion."""

    def __init__(self, model: ir.Model) -> None:
        copier = Copier(model)
        self.block = copier.graph(model.graph, opsets_of(model.graph))
        super().__init__(self._step, copier.constants)
        self._machine = Machine(Provider.open("cpu"), most_elements=sys.maxsize)
        self._draws: Counter[str] = Counter()
        self._rounding: Rounding = {}
        self._last_use = {value: op for op in self.block.ops for value in op.reads}
        self._last_use |= dict.fromkeys(self.block.outputs)  # type: ignore[arg-type]
        self._top = frozenset(self.block.ops)

    def outputs(self, feed: Values, rounding: Rounding | None = None) -> list[Any]:
        """With `rounding`, some float nodes compute as they would in float16."""
        self._draws.clear()
        self._rounding = rounding or {}
        given = {value: feed[value.name] for value in self.block.inputs if value.name in feed}
        return self.run(self.block, Scope(given))

    def apply(self, op: Op, scope: Scope) -> None:
        node = op.outputs[0].producer() if op.outputs else None
        try:
            if node in self._rounding:
                self._apply_rounded(op, scope, self._rounding[node])
            else:
                super().apply(op, scope)
        except (NodeFails, Crashed, TooLarge):
            raise
        except CannotRun as error:
            raise error if node is None else NodeFails(node, error) from None
        self.seen(op, scope)
        for value in op.reads if op in self._top else ():
            if self._last_use[value] is op:
                scope.values.pop(value, None)

    def seen(self, op: Op, scope: Scope) -> None:
        """Called after each node, while its inputs and results are in the scope."""

    def _apply_rounded(self, op: Op, scope: Scope, values: Sequence[ir.Value]) -> None:
        inner = scope.inner({v: rounded(self.read(v, scope)) for v in values if v in op.inputs})
        super().apply(op, inner)
        for value in op.outputs:
            result = inner.values[value]
            scope.values[value] = rounded(result) if value in values else result

    def _step(self, step: Step, inputs: list[Any]) -> list[Any]:
        if not is_random(step, inputs):
            try:
                return self._machine.run(step, inputs)
            except (NoKernel, Crashed, TooLarge):
                raise
            except CannotRun as error:  # some kernels load, and refuse float16 when they run
                self._machine.run(step, converted(np.float32, inputs))
                raise NoKernel(str(error)) from None
        self._draws[step.operator] += 1
        number = self._draws[step.operator]
        # Dropout's seed is an integer, and that of the others a float.
        make = ir.AttrInt64 if step.operator == "Dropout" else ir.AttrFloat32
        attributes = (*(a for a in step.attributes if a.name != "seed"), make("seed", number))
        # A session of onnxruntime would go on from its last draw.
        return by_reference(replace(step, attributes=attributes), inputs)


class Survey(Run):
    """Notes how large each float value becomes, and which nodes run at all."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.peaks: dict[ir.Value, float] = {}
        self.ran: set[Block] = set()
        self.reached: set[ir.Node | None] = set()

    def run(self, block: Block, scope: Scope) -> list[Any]:
        self.ran.add(block)
        for value in block.inputs:
            self._note(value, scope.values.get(value))
        return super().run(block, scope)

    def seen(self, op: Op, scope: Scope) -> None:
        for value in op.outputs:
            self.reached.add(value.producer())
            self._note(value, scope.values.get(value))

    def _note(self, value: ir.Value, data: Any) -> None:
        if floating(data) and data.itemsize == 4:
            self.peaks[value] = max(self.peaks.get(value, 0), peak(data))
