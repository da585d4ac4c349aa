"""Finds, for each element of a model's outputs, what its error is to be measured against.

An output may hold scores beside boxes, or logits beside a mask. So scales are propagated through
the *tail* of the graph: the nodes before the outputs that only move, shift, scale or decide. Each
other result is a source, whose elements were all computed in one way and share its scale.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..graph.body import Body
from ..graph.facts import Facts
from ..graph.traversal import subgraphs
from ..operators import Trait, having
from ..operators.ranges.interval import epsilon
from . import ties
from .arrays import Array, Values, floating, is_numeric, wide
from .draws import inlined_copy
from .interpreter import Environment
from .snapshot import NodeSnapshot, Step
from .stepwise import NodeExecutor
from .tolerance import Scaled, Tolerance, scale_of

# The operators that only move elements, each with the inputs that those come from.
_MOVES: dict[str, slice] = {
    **dict.fromkeys(having(Trait.REARRANGES | Trait.GATHERS), slice(1)),
    **dict.fromkeys(("Compress", "DepthToSpace", "SpaceToDepth", "Trilu"), slice(1)),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}
_MIXES = frozenset(("Concat", "Where", "Pad", "ScatterElements", "ScatterND"))
_KEEPS_SCALE = frozenset(("Neg", "Abs", "Relu", "Clip", "Cast", "CastLike", "Not", "Dropout"))
_SUMS = frozenset(("Add", "Sub", "Sum", "Max", "Min"))
_PRODUCTS = frozenset(("Mul", "Div", "Mod", "And", "Or", "Xor"))
# Each element of the result is a sum, a mean or the largest of some in the first input.
_POOLS = frozenset(
    "ReduceSum ReduceMean ReduceMax MaxPool AveragePool GlobalAveragePool Resize".split()
)
_TAIL = {*_MOVES, *_KEEPS_SCALE, *_SUMS, *_PRODUCTS, *_POOLS, *ties.DECIDING, "OneHot", "If"}
# A constant puts elements at different scales if its largest is this many times its smallest.
_UNEVEN = 8


class _Scale(NamedTuple):
    """Both arrays broadcast to the value."""

    size: Array  # 0 where the element must be exact
    slack: Array = np.zeros(())  # the absolute error that a near tie explains
    is_computed: bool = True  # false for inputs and constants, which have no rounding error


class ScaleAnalysis:
    def __init__(self, model: ir.Model, tolerance: Tolerance) -> None:
        self.model = inlined_copy(model) if model.functions else model
        self.tolerance, self.body = tolerance, Body(self.model)
        self.tail = _tail_of(self.model.graph)
        self._needs_run = any(map(self._matters, self.tail))

    def scaled(self, feed: Values, outputs: Sequence[Any]) -> list[Any]:
        """The model's `outputs` on this feed, each tensor with the scales of its elements."""
        found: dict[ir.Value, _Scale] = {}
        if self._needs_run:
            with suppress(CannotRun):
                run = _ScaleRun(self)
                if list(map(_shape, run.outputs(feed))) == list(map(_shape, outputs)):
                    found = run.scales
        return [
            Scaled(output, *(found.get(value) or self.source(value, output))[:2])
            if is_numeric(output)
            else output
            for value, output in zip(self.model.graph.outputs, outputs, strict=True)
        ]

    def source(self, value: ir.Value, array: Array) -> _Scale:
        if self.is_exact(value, array):
            # A float holds every whole number only up to here.
            limit = 2 / epsilon(value.dtype or ir.DataType.FLOAT) if floating(array) else np.inf
            magnitudes = np.abs(wide(array))
            size = np.where(magnitudes > limit, magnitudes, 0.0)
            return _Scale(size if size.any() else np.zeros(()), is_computed=False)
        if self.body.facts.is_constant(value):
            return _Scale(np.abs(wide(array)), is_computed=False)
        return _Scale(np.asarray(scale_of(array)), is_computed=not value.is_graph_input())

    def is_exact(self, value: ir.Value, array: Array) -> bool:
        """Whole numbers are. If the user gives a tolerance, only labels and positions are."""
        if self.tolerance.exact_whole_numbers:
            return not floating(array) or self.body.ranges.of(value).whole
        node = value.producer()
        return not floating(array) and node is not None and node.op_type in ties.RANKING

    def _matters(self, node: ir.Node) -> bool:
        """Whether the node may give an output another scale than its largest magnitude."""
        facts, operator = self.body.facts, node.op_type
        if _decides(node, facts):
            return True
        dtype = facts.dtype(node.outputs[0])
        gives_floats = dtype is None or dtype.is_floating_point()
        if operator in _SUMS or operator in _PRODUCTS:
            constants = (facts.constant(value) for value in node.inputs if value)
            return gives_floats and any(c is not None and _is_uneven(c) for c in constants)
        return gives_floats and operator in _MIXES


class _ScaleRun(NodeExecutor):
    def __init__(self, analysis: ScaleAnalysis) -> None:
        super().__init__(analysis.model)
        self._analysis, self._share = analysis, analysis.tolerance.tie_share
        self.scales: dict[ir.Value, _Scale] = {}

    def compute(self, node: ir.Node | None, op: NodeSnapshot, scope: Environment) -> None:
        super().compute(node, op, scope)
        if node not in self._analysis.tail:
            return
        arguments = [self.read(value, scope) for value in op.inputs]
        if op.bodies:
            taken = op.bodies["then_branch" if arguments[0] else "else_branch"]
            pairs = zip(op.outputs, taken.outputs, strict=False)
            self.scales |= {outer: self.scales[v] for outer, v in pairs if v in self.scales}
            return
        results = [scope.values[value] for value in op.outputs]
        if all(x is None or is_numeric(x) for x in (*arguments, *results)):
            given = [
                self.scales.get(v) or self._analysis.source(v, x) if v else _Scale(np.zeros(()))
                for v, x in zip(op.inputs, arguments, strict=True)
            ]
            with suppress(CannotRun), np.errstate(all="ignore"):
                found = self._propagated(op, arguments, given, results)
                self.scales |= dict(zip(op.outputs, found, strict=True))

    def _propagated(
        self, op: NodeSnapshot, arguments: list[Any], given: list[_Scale], results: list[Array]
    ) -> list[_Scale]:
        step, operator, source = op.step, op.step.operator, self._analysis.source
        if operator in _MOVES:
            return self._moved(step, arguments, given, results)
        own = list(map(source, op.outputs, results))
        if operator in _POOLS:
            return [own[0]._replace(slack=self._pooled(op, arguments, given[0].slack)), *own[1:]]
        if operator == "OneHot":
            return [own[0]._replace(slack=ties.of_one_hot(step, given[0].slack, arguments[0]))]
        is_cast = operator in ("Cast", "CastLike")
        if operator in ties.DECIDING or (
            is_cast and floating(arguments[0]) and not floating(results[0])
        ):
            slack = self._ties(step, arguments, given, results[-1])
            return [*own[:-1], own[-1]._replace(slack=slack)]
        found = self._arithmetic(op, arguments, given, own[0])
        is_exact = self._analysis.is_exact(op.outputs[0], results[0])
        if is_exact or not (is_cast or found.size.any()):
            found = found._replace(size=own[0].size, is_computed=own[0].is_computed)
        return [found, *own[1:]]

    def _ties(self, step: Step, arguments: list[Any], given: list[_Scale], result: Array) -> Array:
        most = ties.NEAR if ties.rounds_to_whole(step, result) else np.inf
        # How far each operand may be off while the outputs are within the tolerance.
        errors = [
            x.slack + (np.minimum(self._share * x.size, most) if x.is_computed else 0.0)
            for x in given
        ]
        if step.operator in ties.RANKING:
            return ties.of_ranking(step, arguments[0], errors[0], result)
        if step.operator == "Hardmax":
            return ties.of_hardmax(self._compute, step, arguments[0], errors[0], result)
        return ties.of_steps(self._compute, step, arguments, errors, result)

    def _pooled(self, op: NodeSnapshot, arguments: list[Any], slack: Array) -> Array:
        """Send the slack through the operator. An element at a tie may cross its whole range."""
        is_free = np.broadcast_to(np.isinf(slack), arguments[0].shape)
        if not slack.any() or not op.inputs[0] or 2 * np.count_nonzero(is_free) > is_free.size:
            return np.zeros(())
        interval = self._analysis.body.ranges.of(op.inputs[0])
        span = interval.high - interval.low if interval.magnitude < np.inf else 0.0
        stand_in = np.where(is_free, span, slack).astype(np.float32)
        return np.asarray(np.abs(self._compute(op.step, [stand_in, *arguments[1:]])[0]))

    def _arithmetic(
        self, op: NodeSnapshot, arguments: list[Any], given: list[_Scale], own: _Scale
    ) -> _Scale:
        operator, is_constant = op.step.operator, self._analysis.body.facts.is_constant
        if operator in _KEEPS_SCALE:
            return given[0]
        slack = reduce(np.add, (x.slack for x in given))
        if operator in _SUMS:
            return _Scale(reduce(np.maximum, (x.size for x in given)), slack)
        for place in (1, 0) if operator == "Mul" else (1,) if operator == "Div" else ():
            if (value := op.inputs[place]) and is_constant(value):
                factor = np.abs(wide(arguments[place])) ** (1 if operator == "Mul" else -1)
                size, slack = (
                    np.where(x * factor > 0, x * factor, 0) for x in given[1 - place][:2]
                )
                return _Scale(size, slack)
        return own._replace(slack=np.where(slack > 0, np.inf, 0.0))

    def _moved(
        self, step: Step, arguments: list[Any], given: list[_Scale], results: list[Array]
    ) -> list[_Scale]:
        """Send the scales through the operator in place of the elements."""
        if any(a.name == "reduction" and a.value != "none" for a in step.attributes):
            raise CannotRun("it combines elements")
        places = [i for i in range(len(arguments))[_MOVES[step.operator]] if step.inputs[i]]

        def moved(parts: list[Array]) -> list[Array]:
            if all(part.ndim == 0 and part == parts[0] for part in parts):
                return [parts[0]] * len(results)
            stand_ins = list(arguments)
            for place, part in zip(places, parts, strict=True):
                stand_ins[place] = np.array(np.broadcast_to(part, arguments[place].shape), "f")
            return [np.abs(result) for result in self._compute(step, stand_ins)]

        sizes, slacks = (moved([np.asarray(given[i][k]) for i in places]) for k in (0, 1))
        for place in set(range(len(arguments))).difference(places):
            if given[place].slack.any():  # an index or a condition that a near tie decides
                free = ties.of_choice(self._compute, step, arguments, place, given[place].slack)
                slacks = [np.maximum(*pair) for pair in zip(slacks, free, strict=True)]
        is_computed = any(given[place].is_computed for place in places)
        return [_Scale(size, slack, is_computed) for size, slack in zip(sizes, slacks, strict=True)]


def decided_values(model: ir.Model) -> list[tuple[ir.Node, int]]:
    """The inputs from which the main graph's tail first makes a label, a truth value or a step."""
    tail, found = _tail_of(model.graph), []
    decided: set[ir.Value | None] = set()
    facts = Body(model).facts
    for node in filter(tail.__contains__, model.graph):
        is_behind = not decided.isdisjoint(node.inputs)
        operands = [] if is_behind or not _decides(node, facts) else node.inputs[:2]
        computed = [i for i, v in enumerate(operands) if v and not facts.is_constant(v)]
        found += [(node, index) for index in computed]
        if is_behind or computed:
            decided.update(node.outputs)
    return found


def _decides(node: ir.Node, facts: Facts) -> bool:
    """Whether it makes labels, truth values or steps of floats."""
    types = [facts.dtype(value) for value in (node.inputs[0], node.outputs[0]) if value]
    reads_floats, gives_floats = (t is None or t.is_floating_point() for t in types)
    is_cast = node.op_type in ("Cast", "CastLike")
    return reads_floats and (node.op_type in ties.DECIDING or (is_cast and not gives_floats))


def _tail_of(graph: ir.Graph) -> set[ir.Node]:
    found: set[ir.Node] = set()
    pending = list(graph.outputs)
    while pending:
        node = pending.pop().producer()
        if node and node not in found and not node.domain and node.op_type in _TAIL:
            found.add(node)
            pending += filter(None, node.inputs)
            pending += [value for branch in subgraphs(node) for value in branch.outputs]
    return found


def _is_uneven(constant: Array) -> bool:
    magnitudes = np.abs(wide(constant)).ravel()
    if magnitudes.size < 2:
        return False
    return bool(magnitudes.max() > _UNEVEN * magnitudes.min())


def _shape(output: Any) -> tuple[int, ...] | None:
    return output.shape if isinstance(output, np.ndarray) else None
