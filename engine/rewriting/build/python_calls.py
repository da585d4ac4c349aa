"""Calls the three kinds of imported function: onnxscript, node-building and plain."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import mistake
from onnx_rules.dsl.signatures import signature
from onnx_rules.dsl.terms import PythonCall

from ...errors import RewriteError, Terminated
from ...operators.call import read_inputs
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from ...operators.numbers import TypedNumber, as_array, with_type
from ..limits import OverLimit
from ..python_functions import BUILDS_NODES, resolve
from .builder import Builder
from .outlining import as_function_call
from .scripts import inline_script
from .values import Rest, definite, now


class Operators:
    """The `op` that a `builds_nodes` function gets: `op.MatMul(a, b)`, as a rule would write it.

    With `outputs=N` a call gives a list. Lower-case methods tell what is known of a tensor.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    @property
    def opset(self) -> int:
        return self._builder.body.opset

    def shape(self, value: ir.Value) -> list[int | None] | None:
        shape = self._builder.body.facts.shape(value)
        return None if shape is None else [d if isinstance(d, int) else None for d in shape]

    def same_size(self, a: ir.Value, a_axis: int, b: ir.Value, b_axis: int) -> bool:
        """Whether two axes are known to be equally long, symbolic ones included."""
        first, second = map(self._builder.body.facts.shape, (a, b))
        return first is not None and second is not None and first[a_axis] == second[b_axis]

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self._builder.body.facts.dtype(value)

    def constant(self, value: ir.Value) -> np.ndarray | None:
        return self._builder.body.facts.constant(value)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        operator = signature("", name)
        if operator is None:
            raise AttributeError(f"there is no operator {name}")

        def build(*inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
            if stray := keywords.keys() - operator.parameters.keys():
                raise TypeError(f"{name} has no attribute or input {min(stray)}")
            named = read_inputs(operator, inputs, complete=False) | keywords
            arguments = {key: _inward(value, self._builder) for key, value in named.items()}
            if outputs is None:
                return self._builder.first(operator, arguments)
            return self._builder.call(operator, arguments, outputs)

        return build


def call_python(
    term: PythonCall,
    arguments: list[Any],
    keywords: dict[str, Any],
    builder: Builder,
    keep_functions: bool,
) -> Any:
    function, name = resolve(term.function), term.function.name
    try:
        if hasattr(function, "to_function_proto"):
            if keep_functions:
                return as_function_call(
                    name, builder, lambda inner: inline_script(function, arguments, keywords, inner)
                )
            return inline_script(function, arguments, keywords, builder)
        if getattr(function, BUILDS_NODES, False):
            result = function(Operators(builder), *arguments, **keywords)
            if result is None:
                raise Decline(Cause.VALUE, f"{name} does not handle this case")
        else:
            named = {key: _outward(value, builder) for key, value in keywords.items()}
            result = function(*(_outward(value, builder) for value in arguments), **named)
        return _inward(result, builder)
    except (Decline, OverLimit, RewriteError, Terminated):
        raise
    except (Exception, SystemExit) as error:
        message = f"{name} raised {type(error).__name__}: {error}"
        raise mistake(term.span, message, f"it is in {term.function.path}") from error


def _outward(value: Any, builder: Builder) -> Any:
    """A plain function gets constants as arrays, and nothing that is unknown."""
    value, facts = now(value), builder.body.facts
    if is_tensor(value):
        array = facts.constant(value)
        return np.array(definite(value, facts)) if array is None else array
    if isinstance(value, TypedNumber):
        return as_array(value, value.dtype)[()]
    if isinstance(value, Rest):
        return {name: _outward(v, builder) for name, v in (value.defaults | value.given).items()}
    return [_outward(v, builder) for v in value] if type(value) is list else definite(value, facts)


def _inward(value: Any, builder: Builder) -> Any:
    if isinstance(value, np.ndarray):
        return builder.body.constant(value.copy())
    if isinstance(value, list | tuple | range):
        return [_inward(item, builder) for item in value]
    if not isinstance(value, np.generic):
        return value
    if isinstance(value, np.character):
        return value.item()
    return with_type(value.item(), ir.DataType.from_numpy(value.dtype))
