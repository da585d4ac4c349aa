"""Makes constants of inputs, as `--freeze` and `--freeze-weights` ask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest

from ..errors import GoalError
from ..graph import value_info
from ..graph.body import set_ir_version, tensor_of
from ..operators.decline import Decline
from ..operators.numbers import as_array, type_name
from ..report import Firing

_FIRST_IR_WITH_UNLISTED_INITIALIZERS = 4


def freeze(model: ir.Model, wanted: Sequence[tuple[str, Any]]) -> list[Firing]:
    """Nothing changes unless all can."""
    graph = model.graph
    inputs = {str(value.name): value for value in graph.inputs}
    for name in (name for name, _ in wanted if name not in inputs):
        fed = [name for name, value in inputs.items() if not value.is_initializer()]
        hint = nearest(name, inputs) or f"it takes {', '.join(fed) or 'none'}"
        raise GoalError(f"the model has no input {name!r}; {hint}")
    arrays = {inputs[name]: _contents(inputs[name], given) for name, given in wanted}
    for value, array in arrays.items():
        value.const_value, value.shape = tensor_of(array), ir.Shape(array.shape)
        graph.inputs.remove(value)
        graph.register_initializer(value)
    if arrays and model.ir_version < _FIRST_IR_WITH_UNLISTED_INITIALIZERS:
        set_ir_version(model, _FIRST_IR_WITH_UNLISTED_INITIALIZERS)
    return [Firing("freeze", name) for name, _ in wanted]


def freeze_weights(model: ir.Model) -> list[Firing]:
    """Take the initializers off the list of inputs."""
    inputs = model.graph.inputs
    weights = [value for value in inputs if value.is_initializer()]
    if weights:
        inputs[:] = [value for value in inputs if not value.is_initializer()]
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_UNLISTED_INITIALIZERS)
    return [Firing("freeze_weights", str(value.name)) for value in weights]


def _contents(value: ir.Value, given: Any) -> np.ndarray:
    """One number fills an input of fixed size."""
    if not isinstance(value.type, ir.TensorType):
        raise GoalError(f"the input {value.name} is not a tensor, so it cannot be frozen")
    dtype = value.type.dtype
    is_exact = isinstance(given, np.ndarray) and given.dtype == dtype.numpy()
    try:
        array = given if is_exact else as_array(np.asarray(given).tolist(), dtype)
    except (Decline, ValueError) as error:
        raise GoalError(f"the input {value.name} is of type {type_name(dtype)}: {error}") from None
    shape = value_info.of_input(ir.Value(shape=value.shape)).shape
    if shape is None:
        return np.array(array)
    sizes = [size if isinstance(size, int) else None for size in shape]
    if array.ndim == 0 and None not in sizes:
        return np.full([size for size in sizes if size is not None], array, array.dtype)
    pairs = zip(sizes, array.shape, strict=False)
    if len(sizes) != array.ndim or any(size not in (None, given) for size, given in pairs):
        raise GoalError(
            f"the input {value.name} has the shape {value.shape}, "
            f"and the value to freeze it at has {list(array.shape)}"
        )
    return np.array(array)
