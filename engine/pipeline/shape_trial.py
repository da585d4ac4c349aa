"""Runs the result of `--shape` at a new size, to see what inference cannot."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, TooLarge, TooSlow
from ..errors import GoalError, UsageError
from ..goals.sizes import other_sizes
from ..goals.sizes.declared import show, stated
from ..harness.arrays import Values
from ..harness.executor import Executor
from ..harness.reference import Reference
from .evidence import ShapesNotTried

# Beyond these a trial is no longer cheap.
_WEIGHT_BYTES = 2**28
_INPUT_ELEMENTS = 2**24
_MEMORY = 2**31
_SECONDS = 10


class _NotTriedError(Exception):
    pass


class _CheapRun(Executor):
    """Gives up on a run that costs much. It returns no outputs, as nothing is compared."""

    def run(
        self, feed: Values, memory: int | None = None, seconds: float | None = None
    ) -> list[Any]:
        try:
            super().run(feed, _MEMORY, _SECONDS)
        except (TooSlow, TooLarge) as error:
            raise _NotTriedError(f"a run costs too much: {error}") from error
        return []


def try_new_sizes(
    original: ir.Model, results: Sequence[ir.Model], old_sizes: Mapping[str, int]
) -> ShapesNotTried | None:
    """Raises `GoalError` if the original runs and the result does not.

    Of `results`, the first that loads is tried: a goal may ask for what onnxruntime lacks.
    Each name in `old_sizes` must run at some other size.
    """
    try:
        if problem := _problem(results, old_sizes):
            _require_running(original)
            raise GoalError(problem)
    except _NotTriedError as reason:
        return ShapesNotTried(str(reason))
    return None


def _problem(results: Sequence[ir.Model], old_sizes: Mapping[str, int]) -> str:
    for result in results:
        try:
            loaded = _load(result)
            break
        except CannotRun as error:
            problem = f"the result does not load in onnxruntime: {error}"
    else:
        return problem
    untried, problems = set(old_sizes), dict[str, str]()
    for numbers in other_sizes(old_sizes) if old_sizes else [{}]:
        changed = {name for name in untried if numbers[name] != old_sizes[name]}
        if old_sizes and not changed:
            continue
        sized = _inputs_at(result.graph, numbers)
        try:
            _run(loaded, sized)
            untried -= changed
        except CannotRun as error:
            listed = ", ".join(f"{v.name}={show(stated(v) or ())}" for v in sized.inputs)
            problem = f"the result does not run in onnxruntime with {listed}: {error}"
            if not old_sizes:
                return problem
            problems = dict.fromkeys(changed, problem) | problems
    return next((problems[name] for name in old_sizes if name in untried), "")


def _require_running(original: ir.Model) -> None:
    try:
        _run(_load(original), original.graph)
    except CannotRun as error:
        raise _NotTriedError(f"the original does not run on generated inputs ({error})") from error


def _load(model: ir.Model) -> Executor:
    tensors = (value.const_value for value in model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in tensors if tensor) > _WEIGHT_BYTES:
        raise _NotTriedError(f"its weights take more than {_WEIGHT_BYTES // 2**20} MiB")
    try:
        return _CheapRun(model).load()
    except UsageError as error:
        raise _NotTriedError(str(error)) from error


def _inputs_at(graph: ir.Graph, numbers: Mapping[str, int]) -> ir.Graph:
    """A graph of the same inputs alone, with numbers for these names."""
    inputs = []
    for value in graph.inputs:
        if not value.is_initializer() and (shape := stated(value)) is not None:
            dims = [numbers.get(dim, dim) if isinstance(dim, str) else dim for dim in shape]
            inputs.append(ir.Value(name=value.name, type=value.type, shape=ir.Shape(dims)))
    return ir.Graph(inputs, [], nodes=[])


def _run(loaded: Executor, sized: ir.Graph) -> None:
    for value in sized.inputs:
        if math.prod(d for d in stated(value) or () if isinstance(d, int)) > _INPUT_ELEMENTS:
            raise _NotTriedError(f"the input {value.name} is too large to try cheaply")
    Reference(loaded, also_for=sized).samples()
