"""A run of the float model that looks at its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..harness.interpreter import Environment
from ..harness.snapshot import GraphSnapshot, NodeSnapshot
from ..harness.stepwise import NodeExecutor
from .limits import peak


class RangeSurvey(NodeExecutor):
    """Notes how large each float value becomes, and which nodes run at all."""

    def __init__(self, model: ir.Model, exposed: Sequence[ir.Value] = ()) -> None:
        super().__init__(model, exposed=exposed)
        self.peaks: dict[ir.Value, float] = {}
        self.ran: set[GraphSnapshot] = set()
        self.reached: set[ir.Node | None] = set()
        #: The bytes that the nodes have read: a measure of cost that is the same each time.
        self.work = 0

    def run(self, block: GraphSnapshot, scope: Environment) -> list[Any]:
        self.ran.add(block)
        self._note(block.inputs, scope)
        return super().run(block, scope)

    def compute(self, node: ir.Node | None, op: NodeSnapshot, scope: Environment) -> None:
        super().compute(node, op, scope)
        self.reached.add(node)
        self._note(op.outputs, scope)

    def read(self, value: ir.Value | None, scope: Environment) -> Any:
        data = super().read(value, scope)
        self.work += getattr(data, "nbytes", 0)
        return data

    def _note(self, values: Sequence[ir.Value], scope: Environment) -> None:
        for value in values:
            data = scope.values.get(value)
            if isinstance(data, np.ndarray) and data.dtype == np.float32:
                self.peaks[value] = max(self.peaks.get(value, 0), peak(data))
