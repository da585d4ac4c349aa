"""Capability probes: runs of one-node models that show what a back end can take at all.

They tell a real fault in a piece from one that comes of how the piece was cut out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rules.dsl.schemas import ir_version_for

from ..graph.body import opsets_of
from ..harness.arrays import Array
from ..operators.shapes import Fact, Symbolic
from .cases import TestCase
from .oracle import Failure, Oracle

_FLOAT = ir.DataType.FLOAT
_USUAL_RANKS = range(1, 5)
_RESULTS: dict[str, Callable[[Array], Array]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Neg": np.negative,
    "Add": lambda x: x + x,
    "Identity": np.copy,
}


class CapabilityProbes:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._io_support: dict[tuple[ir.DataType, int], bool] = {}
        self._working: dict[tuple[int, int], Failure | None] = {}
        self._versions = 13, 7  # the opset and IR version that last ran

    def failure_at(self, opset: int, ir_version: int | None = None) -> Failure | None:
        """The failure that even the simplest model of these versions meets, if any."""
        versions = opset, ir_version or ir_version_for({"": opset})
        if versions not in self._working:
            self._working[versions] = self._try(("Relu", "Neg", "Add"), _FLOAT, [1, 4], versions)
        if self._working[versions] is None:
            self._versions = versions
        return self._working[versions]

    def failure_for(self, model: ir.Model) -> Failure | None:
        return self.failure_at(opsets_of(model.graph).get("", 13), model.ir_version)

    def supports_io(self, fact: Fact) -> bool:
        """Whether the back end takes a value of this type and rank as an input and an output."""
        if fact.dtype is None or fact.dtype == ir.DataType.STRING:
            return False
        rank = 2 if fact.shape is None else len(fact.shape)
        if fact.dtype == _FLOAT and rank in _USUAL_RANKS:
            return True
        key = fact.dtype, 2 if rank in _USUAL_RANKS else rank
        if not self._oracle.runner.supports_io(fact.dtype.numpy(), rank):
            return False
        if key not in self._io_support:
            shape = [2 + axis % 2 for axis in range(key[1])]
            operators = ("Not",) if fact.dtype == ir.DataType.BOOL else ("Add",)
            failure = self._try((*operators, "Identity"), fact.dtype, shape, self._versions)
            self._io_support[key] = failure is None
        return self._io_support[key]

    def supports_output(self, fact: Fact) -> bool:
        """As `supports_io`, but a back end may keep free sizes as symbols that it cannot return."""
        holds_free_size = any(isinstance(item, Symbolic) for item in fact.elements or ())
        return self.supports_io(fact) and not (holds_free_size and self._withholds_free_sizes)

    @cached_property
    def _withholds_free_sizes(self) -> bool:
        """Whether it computes with a free size, and yet fails if that is an output."""
        opset, ir_version = self._versions
        header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> g (float[n,4] x) =>'
        returned, used = (
            TestCase(ir.from_onnx_text(f"{header} {rest}"), {"x": np.ones((2, 4), np.float32)})
            for rest in (
                "(int64[2] y) { y = Shape(x) }",
                "(float[n,4] y) { sizes = Shape(x) y = Reshape(x, sizes) }",
            )
        )
        return bool(self._oracle.failure(returned)) and not self._oracle.failure(used)

    def rejects_dynamic_sizes(self) -> bool:
        return self._try(("Relu", "Add"), _FLOAT, ["n", 4], self._versions) is not None

    def _try(
        self,
        operators: Sequence[str],
        dtype: ir.DataType,
        shape: Sequence[int | str],
        versions: tuple[int, int],
    ) -> Failure | None:
        """Run a one-node model of each operator, and return None as soon as one passes."""
        sizes = [size if isinstance(size, int) else 1 for size in shape]
        data = (np.arange(np.prod(sizes, dtype=int)) % 3 + 1).reshape(sizes).astype(dtype.numpy())
        failures = []
        for operator in operators:
            ends = (onnx.helper.make_tensor_value_info(name, dtype, shape) for name in "xy")
            node = onnx.helper.make_node(
                operator, ["x", "x"] if operator == "Add" else ["x"], ["y"], "node"
            )
            graph = onnx.helper.make_graph([node], "simplest", [next(ends)], [next(ends)])
            opset = onnx.helper.make_opsetid("", versions[0])
            model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=versions[1])
            # onnxruntime may not load these versions, and then nothing would be compared.
            expected = [np.asarray(_RESULTS[operator](data))] if dtype == _FLOAT else None
            case = TestCase(ir.from_proto(model), {"x": data})
            failures.append(self._oracle.failure(case, expected))
            if failures[-1] is None:
                return None
        return failures[0]
