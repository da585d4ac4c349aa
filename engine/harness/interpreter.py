"""Runs copied graphs node by node, so that every value can be seen, in subgraphs as well."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from .kernels import NoKernel
from .snapshot import GraphSnapshot, NodeSnapshot, Step, array_of

_MOST_ITERATIONS = 10_000

Kernel = Callable[[Step, list[Any]], list[Any]]


@dataclass(frozen=True)
class Environment:
    """The values so far, and the attributes of the function call that is running."""

    values: MutableMapping[ir.Value, Any] = field(default_factory=dict)
    attributes: Mapping[str, ir.Attr] | None = None

    def inner(self, values: MutableMapping[ir.Value, Any]) -> Environment:
        return Environment(ChainMap(values, self.values), self.attributes)

    @property
    def own(self) -> Mapping[ir.Value, Any]:
        return self.values.maps[0] if isinstance(self.values, ChainMap) else self.values


class Interpreter:
    def __init__(self, runner: Kernel, constants: Mapping[ir.Value, ir.TensorProtocol]) -> None:
        self._runner = runner
        self._constants = constants

    def read(self, value: ir.Value | None, scope: Environment) -> Any:
        if value is None:
            return None
        if value in scope.values:
            return scope.values[value]
        if (tensor := self._constants.get(value)) is None:
            raise CannotRun("it needs a value that could not be computed")
        return array_of(tensor)

    def run(self, block: GraphSnapshot, scope: Environment) -> list[Any]:
        """The block's outputs. Its values are added to the scope."""
        for op in block.ops:
            self.apply(op, scope)
        return [self.read(value, scope) for value in block.outputs]

    def apply(self, op: NodeSnapshot, scope: Environment) -> None:
        if op.outputs and op.outputs[0] in self._constants:
            return  # a Constant node, read when needed
        inputs = [self.read(value, scope) for value in op.inputs]
        step = _resolved(op.step, scope.attributes)
        if op.function is None and not op.bodies:
            results = self._runner(_fitted(step, inputs), inputs)
        else:
            try:
                results = self._nested(op, step, inputs, scope)
            except (ValueError, IndexError, KeyError, TypeError) as error:
                raise CannotRun(f"the inputs of {step} do not fit it: {error}") from error
            results = list(itertools.compress(results, step.outputs))
        scope.values.update(zip(op.outputs, results, strict=False))

    def _nested(
        self, op: NodeSnapshot, step: Step, inputs: list[Any], scope: Environment
    ) -> list[Any]:
        given = {attribute.name: attribute for attribute in step.attributes}
        if op.function is not None:
            return self._call(
                op.function, inputs, Environment(scope.values, {**op.function.defaults, **given})
            )
        match str(step):
            case "If":
                return self.run(op.bodies["then_branch" if inputs[0] else "else_branch"], scope)
            case "Loop":
                return self._loop(op.bodies["body"], inputs, scope)
            case "Scan":
                settings = {name: attribute.value for name, attribute in given.items()}
                scan = self._scan if step.opset >= 9 else self._scan_with_batch
                return scan(op.bodies["body"], inputs, settings, scope)
            case "SequenceMap":
                body = op.bodies["body"]
                runs = [x if isinstance(x, list) else [x] * len(inputs[0]) for x in inputs]
                rows = [self._call(body, row, scope) for row in zip(*runs, strict=True)]
                return [[row[i] for row in rows] for i in range(len(body.outputs))]
        raise NoKernel(f"the subgraphs of {step} have no known meaning")

    def _call(self, body: GraphSnapshot, inputs: Sequence[Any], scope: Environment) -> list[Any]:
        return self.run(body, scope.inner(dict(itertools.zip_longest(body.inputs, inputs))))

    def _loop(self, body: GraphSnapshot, inputs: list[Any], scope: Environment) -> list[Any]:
        trips, condition, *carried = inputs
        going = np.array(True) if condition is None else condition
        rows: list[list[Any]] = []
        while going and (trips is None or len(rows) < trips):
            if len(rows) == _MOST_ITERATIONS:
                raise CannotRun(f"a Loop runs more than {_MOST_ITERATIONS:,} times")
            first = map(_as_declared, (np.array(len(rows), np.int64), going), body.inputs)
            going, *results = self._call(body, [*first, *carried], scope)
            carried, row = results[: len(carried)], results[len(carried) :]
            rows.append(row)
        if not rows:
            return [*carried, *map(_no_rows, body.outputs[1 + len(carried) :])]
        return [*carried, *map(np.stack, zip(*rows, strict=True))]

    def _scan(
        self,
        body: GraphSnapshot,
        inputs: list[Any],
        settings: Mapping[str, Any],
        scope: Environment,
    ) -> list[Any]:
        def layout(side: str) -> zip[tuple[int, int]]:
            axes, ways = (
                settings.get(f"scan_{side}_{what}", ()) for what in ("axes", "directions")
            )
            return zip(axes or itertools.repeat(0), ways or itertools.repeat(0), strict=False)

        states = len(inputs) - settings["num_scan_inputs"]
        carried, rows = inputs[:states], []
        scanned = zip(inputs[states:], layout("input"), strict=False)
        columns = [np.moveaxis(x, axis, 0)[:: 1 - 2 * way] for x, (axis, way) in scanned]
        for slices in zip(*columns, strict=True):
            results = self._call(body, [*carried, *map(np.array, slices)], scope)
            carried = results[:states]
            rows.append(results[states:])
        if not rows and len(body.outputs) > states:
            raise NoKernel("a Scan of no elements gathers nothing that has a shape")
        gathered = zip(zip(*rows, strict=True), layout("output"), strict=False)
        return [*carried, *(np.stack(xs[:: 1 - 2 * way], axis) for xs, (axis, way) in gathered)]

    def _scan_with_batch(
        self,
        body: GraphSnapshot,
        inputs: list[Any],
        settings: Mapping[str, Any],
        scope: Environment,
    ) -> list[Any]:
        """That of opset 8. As in onnxruntime, the rows after a sample's end are zeros."""
        lengths, *batches = inputs
        states, steps = len(batches) - settings["num_scan_inputs"], batches[-1].shape[1]
        newer = {**settings, "scan_input_directions": settings.get("directions", ())}
        samples = []
        ends = [steps] * len(batches[0]) if lengths is None else lengths
        for length, *sample in zip(ends, *batches, strict=True):
            if not 0 < length <= steps:
                raise CannotRun("a length of a Scan is out of range")
            cut = [*map(np.array, sample[:states]), *(x[:length] for x in sample[states:])]
            results = self._scan(body, cut, newer, scope)
            padding = (0, steps - length)
            rows = [np.pad(x, [padding, *[(0, 0)] * (x.ndim - 1)]) for x in results[states:]]
            samples.append([*results[:states], *rows])
        if not samples:
            raise NoKernel("a Scan of an empty batch gathers nothing that has a shape")
        return [*map(np.stack, zip(*samples, strict=True))]


def _as_declared(number: Any, formal: ir.Value) -> Any:
    """A Loop's body may take its counter and its condition as vectors of one."""
    return number if formal.shape is None else np.reshape(number, [1] * len(formal.shape))


def _no_rows(row: ir.Value) -> Any:
    """What a Loop of no trips gathers. As in onnxruntime, a size that is not declared is 0."""
    if row.dtype is None or row.shape is None:
        raise NoKernel("a Loop makes no trip, and its body does not say what it would give")
    sizes = [size if isinstance(size, int) else 0 for size in row.shape]
    return np.zeros([0, *sizes], row.dtype.numpy())


def _fitted(step: Step, inputs: list[Any]) -> Step:
    """The step without the inputs that the caller of its function left out."""
    kinds = [*map(type, inputs)]
    if dict in kinds:
        raise CannotRun(f"{step} reads a map")
    if NoneType not in kinds:
        return step
    given = tuple("" if x is None else name for name, x in zip(step.inputs, inputs, strict=True))
    return step if given == step.inputs else replace(step, inputs=given)


def _resolved(step: Step, given: Mapping[str, ir.Attr] | None) -> Step:
    """The step with the caller's attributes in place of references to them."""
    if not any(attribute.is_ref() for attribute in step.attributes):
        return step
    if given is None:
        raise CannotRun("it depends on an attribute of a function call")
    attributes = []
    for own in step.attributes:
        if source := given.get(own.ref_attr_name) if own.ref_attr_name else own:
            attributes.append(ir.Attr(own.name, source.type, source.value))
    return replace(step, attributes=tuple(attributes))
