"""Runs the float model with some nodes computing as they would in float16.

The search for what to keep in float runs the model many times, and a call to onnxruntime costs far
more than a small node. So consecutive nodes run in one session, which later runs use again, and
what comes before the first rounded node is computed once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, Session
from ..harness.arrays import Values, arrays_in
from ..harness.interpreter import Environment
from ..harness.kernels import IR_VERSION, OLDEST_OPSET, type_of
from ..harness.snapshot import GraphSnapshot, NodeSnapshot, is_random
from ..harness.stepwise import NodeExecutor
from .limits import FLOAT, HALF, rounded

#: For each node, those of its inputs and outputs to round.
Rounding = Mapping[ir.Node | None, Sequence[ir.Value]]
_Rounded = tuple[tuple[ir.Value, ...], ...]  # the same, for the nodes of a group in order

_GROUP_NODES = 48
_GROUP_BYTES = 1 << 25  # of weights, which are all in memory while the group runs
_KEPT_BYTES = 1 << 26  # of results


@dataclass
class _Group:
    """Consecutive nodes of the main graph. Its outputs are those that are read after it."""

    ops: list[NodeSnapshot]
    nodes: list[ir.Node | None]
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    ended: list[ir.Value]  # what nothing reads after it
    #: None where the group cannot run as a whole.
    sessions: dict[_Rounded, Session | None] = field(default_factory=dict)
    #: Those that no rounding has reached, by the identities of the inputs that are not constant.
    results: dict[tuple[int, ...], list[Any]] = field(default_factory=dict)


class RoundedRun(NodeExecutor):
    """The nodes in `rounding` compute as they would in float16."""

    rounding: Rounding

    def __init__(self, model: ir.Model, exposed: Sequence[ir.Value] = ()) -> None:
        super().__init__(model, exposed=exposed)
        self._groups = list(map(self._group, self._partition()))
        #: Inputs, and what groups made of them before any rounding, by identity.
        self._unrounded: dict[int, Any] = {}
        self._room = _KEPT_BYTES

    def outputs(self, feed: Values) -> list[Any]:
        self._unrounded.update((id(data), data) for data in feed.values())
        return super().outputs(feed)

    def run(self, block: GraphSnapshot, scope: Environment) -> list[Any]:
        if block is not self.block:
            return super().run(block, scope)
        for group in self._groups:
            if not self._run_whole(group, scope):
                for op in group.ops:
                    self.apply(op, scope)
        return [self.read(value, scope) for value in block.outputs]

    def compute(self, node: ir.Node | None, op: NodeSnapshot, scope: Environment) -> None:
        if not (values := self.rounding.get(node)):
            return super().compute(node, op, scope)
        inner = scope.inner({v: rounded(self.read(v, scope)) for v in values if v in op.inputs})
        super().compute(node, op, inner)
        for value in op.outputs:
            result = inner.values[value]
            scope.values[value] = rounded(result) if value in values else result

    def _partition(self) -> Iterator[list[NodeSnapshot]]:
        ops: list[NodeSnapshot] = []
        size = 0
        for op in self.block.ops:
            if not op.outputs or op.outputs[0] in self._constants:
                continue
            own = sum(self._constants[v].nbytes for v in op.reads if v in self._constants)
            is_full = len(ops) == _GROUP_NODES or size + own > _GROUP_BYTES
            if ops and (is_full or not (_can_join(op) and _can_join(ops[-1]))):
                yield ops
                ops, size = [], 0
            ops.append(op)
            size += own
        if ops:
            yield ops

    def _group(self, ops: list[NodeSnapshot]) -> _Group:
        ended = dict.fromkeys(value for op in ops for value in self._ends.get(op, ()))
        outputs = [value for op in ops for value in op.outputs if value not in ended]
        inputs = GraphSnapshot((), tuple(ops), ()).free
        return _Group(ops, [op.outputs[0].producer() for op in ops], inputs, outputs, list(ended))

    def _run_whole(self, group: _Group, scope: Environment) -> bool:
        """False if the nodes must run one by one, which also says why a node fails."""
        rounding = tuple([tuple(self.rounding.get(node, ())) for node in group.nodes])
        given = tuple([id(scope.values[v]) for v in group.inputs if v in scope.values])
        is_unrounded = not any(rounding) and all(map(self._unrounded.__contains__, given))
        results = group.results.get(given) if is_unrounded else None
        if results is None:
            results = self._computed(group, rounding, scope)
            if results is None:
                return False
            if is_unrounded and self._room > 0:
                group.results[given] = results
                self._keep(results)
        scope.values.update(zip(group.outputs, results, strict=True))
        for value in group.ended:
            scope.values.pop(value, None)
        return True

    def _computed(self, group: _Group, rounding: _Rounded, scope: Environment) -> list[Any] | None:
        if len(group.ops) == 1 or group.sessions.get(rounding, True) is None:
            return None
        arguments = [self.read(value, scope) for value in group.inputs]
        if rounding not in group.sessions:
            group.sessions[rounding] = _session(group, rounding, arguments)
        if session := group.sessions[rounding]:
            with suppress(CannotRun):
                return session.run({f"v{i}": data for i, data in enumerate(arguments)})
        return None

    def _keep(self, values: list[Any]) -> None:
        self._unrounded.update((id(data), data) for data in values)
        self._room -= sum(array.nbytes for array in arrays_in(values))


def _can_join(op: NodeSnapshot) -> bool:
    """A session would not round the model's own float16 values, nor repeat a random draw."""
    step = op.step
    is_plain = not (op.bodies or op.function or step.custom or step.opset < OLDEST_OPSET)
    makes_half = any(a.name == "to" and a.value == HALF for a in step.attributes)
    return is_plain and not makes_half and not is_random(step, list(map(bool, op.inputs)))


def _session(group: _Group, rounding: _Rounded, arguments: list[Any]) -> Session | None:
    if not all(isinstance(data, np.ndarray) and data.dtype != np.float16 for data in arguments):
        return None
    try:
        return Provider.open("cpu").session(_model(group, rounding, arguments), fall_back=False)
    except CannotRun:
        return None


def _model(group: _Group, rounding: _Rounded, arguments: list[Any]) -> onnx.ModelProto:
    """The group's nodes, with a Cast to float16 and one back for each value that is rounded."""
    model = onnx.ModelProto(ir_version=IR_VERSION)
    model.opset_import.add(domain="", version=group.ops[0].step.opset)
    graph = model.graph
    graph.name = "group"
    names = {value: f"v{i}" for i, value in enumerate(group.inputs)}
    rounded_names: dict[ir.Value, str] = {}

    def rounded_name(value: ir.Value) -> str:
        if value not in rounded_names:
            name = names[value]
            for dtype in (HALF, FLOAT):
                cast = graph.node.add(op_type="Cast", input=[name], output=[f"{name}'"])
                cast.attribute.add(name="to", type=onnx.AttributeProto.INT, i=dtype.value)
                name = cast.output[0]
            rounded_names[value] = name
        return rounded_names[value]

    for value, data in zip(group.inputs, arguments, strict=True):
        ir.serde.serialize_type_into(graph.input.add(name=names[value]).type, type_of(data))
    for op, values in zip(group.ops, rounding, strict=True):
        inputs = [
            "" if v is None else rounded_name(v) if v in values else names[v] for v in op.inputs
        ]
        names.update((value, f"v{len(names)}") for value in op.outputs)
        present = iter(op.outputs)
        outputs = [name and names[next(present)] for name in op.step.outputs]
        node = graph.node.add(op_type=op.step.operator, input=inputs, output=outputs)
        node.attribute.extend(map(ir.serde.serialize_attribute, op.step.attributes))
        names.update((value, rounded_name(value)) for value in op.outputs if value in values)
    for value in group.outputs:
        graph.output.add(name=names[value])
    return model
