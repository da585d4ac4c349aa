"""Computes a formula for each element of a value, from the meanings of the operators before it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import OLDEST_OPSET

from ..graph.facts import Facts
from ..operators import meanings, record_of  # noqa: F401
from ..operators.arguments import UndefinedError
from ..operators.call import MALFORMED, Call
from ..operators.computation import Array, evaluate
from ..operators.early import EARLY_CHANGES
from ..operators.kinds import is_tensor
from ..operators.meanings.operands import Meaning, TermOperands, as_terms
from ..operators.meanings.terms import (
    NoMeaning,
    Pool,
    Requirement,
    Sort,
    Term,
    TooManyTerms,
    sort_of,
)
from .numbers import Number

_MOST_ELEMENTS = 20_000  # of one tensor


def meaning_of(call: Call) -> Meaning:
    operator = call.signature
    meaning = record_of(operator.name, operator.domain).meaning
    if meaning is None or not operator.has_schema:
        raise NoMeaning(f"{operator} has no meaning for the solver")
    changes = [
        *record_of(operator.name).changes,
        *(n for x, n in EARLY_CHANGES if x == operator.name),
    ]
    if any(operator.version < opset <= OLDEST_OPSET for opset in changes):
        raise NoMeaning(f"{operator} has no meaning for the solver before opset 7")
    return meaning


class Tensors:
    """A value is an array of numbers, an array of terms, or a list of those for a sequence."""

    def __init__(self, pool: Pool, facts: Facts) -> None:
        self.pool, self.facts = pool, facts
        #: How the values of the pattern and of the replacement are computed.
        self.calls: dict[ir.Value, Call] = {}
        #: Those that hold terms and that no call computes.
        self.symbolic: dict[ir.Value, None] = {}
        self._values: dict[ir.Value, Any] = {}
        self._requirements: dict[ir.Value, list[Requirement]] = {}

    def enter(self, value: ir.Value, array: Any) -> None:
        self._values[value] = array
        if isinstance(array, np.ndarray) and array.dtype == object:
            self.symbolic[value] = None

    def new(self, array: Array, dtype: ir.DataType) -> ir.Value:
        """A value that holds these terms, and that is in no graph."""
        value = ir.Value(type=ir.TensorType(dtype), shape=ir.Shape(array.shape))
        self.enter(value, array)
        return value

    def __getitem__(self, value: ir.Value) -> Any:
        for part in self.upstream([value]):
            if part not in self._values:
                self._compute(part)
        return self._values[value]

    def terms(self, value: ir.Value) -> Array:
        if isinstance(found := self[value], list):
            raise NoMeaning("a sequence stands where the solver takes only a tensor")
        return as_terms(found, self.pool)

    def requirements(self, values: Iterable[ir.Value]) -> list[Requirement]:
        """What must hold for these values to be defined. They must have been computed."""
        parts = self.upstream(values)
        return [*dict.fromkeys(x for part in parts for x in self._requirements.get(part, ()))]

    def upstream(self, values: Iterable[ir.Value], contents: bool = False) -> list[ir.Value]:
        """The values and what they are computed from, operands first.

        With `contents`, an operand does not count if only its type and its shape are read.
        """
        found: dict[ir.Value, None] = {}
        stack = [(value, False) for value in values]
        while stack:
            value, is_ready = stack.pop()
            if is_ready or value not in self.calls:
                found[value] = None
            elif value not in found:
                stack.append((value, True))
                stack += [(x, False) for x in _operands(self.calls[value], contents)]
        return list(found)

    def is_symbolic(self, value: ir.Value) -> bool:
        """Whether its elements depend on variables."""
        parts = self.upstream([value], contents=True)
        calls = (self.calls[part] for part in parts if part in self.calls)
        numbers = (x for call in calls for x in call.arguments.values() if isinstance(x, Number))
        return any(part in self.symbolic for part in parts) or any(True for _ in numbers)

    def sort(self, value: ir.Value | None) -> Sort | None:
        dtype = None if value is None else self.facts.dtype(value)
        return None if dtype is None else sort_of(np.dtype(dtype.numpy()))

    def _compute(self, value: ir.Value) -> None:
        if (call := self.calls.get(value)) is None:
            if (array := self.facts.constant(value)) is None:
                raise NoMeaning("the rule reads a value that its pattern does not bind")
            self._values[value] = array
            return
        node, self.pool.requirements = value.producer(), []
        assert node is not None
        for output, result in zip(node.outputs, self._results(call), strict=False):
            self._values[output] = self._checked(result, output)
            self._requirements[output] = self.pool.requirements
        self.pool.requirements = []
        if value not in self._values:
            raise NoMeaning(f"an output of {call.signature} has no meaning for the solver")

    def _results(self, call: Call) -> tuple[Any, ...]:
        meaning, given = meaning_of(call), call.inputs()
        inputs = [None if x is None else self._checked(self._values[x], x) for x in given]
        for position, x in enumerate(inputs):
            if position not in meaning.data and x is not None and x.dtype == object:
                raise NoMeaning(
                    f"the solver needs numbers for input {position} of {call.signature}"
                )
        attributes = {
            name: x.term if isinstance(x, Number) else self._values[x] if is_tensor(x) else x
            for name, x in call.arguments.items()
            if name in call.signature.attributes
        }
        if "value" not in attributes and all(map(_is_plain, [*inputs, *attributes.values()])):
            version = max(call.signature.version, OLDEST_OPSET)
            if found := evaluate(
                call.signature.name, version, inputs, attributes, call.outputs, _MOST_ELEMENTS
            ):
                return tuple(found)
        sorts = list(map(self.sort, given))
        operands = TermOperands(call.signature, inputs, sorts, attributes, call.outputs, self.pool)
        try:
            with np.errstate(all="ignore"):
                results = meaning.function(operands)
        except MALFORMED as error:  # NumPy refuses what ONNX does
            raise UndefinedError from error
        return results if isinstance(results, tuple) else (results,)

    def _checked(self, result: Any, value: ir.Value) -> Any:
        """The result as an array, of numbers if it depends on no variable."""
        if isinstance(result, list):
            return result
        array = np.asarray(result, object if isinstance(result, Term) else None)
        if array.size > _MOST_ELEMENTS:
            raise TooManyTerms
        if array.dtype != object or (sort := self.sort(value)) is None:
            return array
        if array.size and array.flat[0].sort != sort:
            raise NoMeaning("a value has another type than the solver would give it")
        if all(term.op == "constant" for term in array.flat):
            return np.array([term.value for term in array.flat], sort.dtype).reshape(array.shape)
        return array


def _is_plain(argument: Any) -> bool:
    """Whether it holds no term, and is no sequence."""
    if isinstance(argument, list):
        return bool(argument) and not isinstance(argument[0], np.ndarray)
    return not isinstance(argument, Term) and getattr(argument, "dtype", None) != np.dtype(object)


def _operands(call: Call, contents: bool) -> Iterator[ir.Value]:
    unread = record_of(call.signature.name).unread if contents else None
    yield from (x for place, x in enumerate(call.inputs()) if x is not None and place != unread)
    attributes = call.signature.attributes
    yield from (x for name, x in call.arguments.items() if name in attributes and is_tensor(x))
