"""What a meaning is given: an operator's arguments, with arrays of terms in place of its data."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx_rules.dsl.signatures import Signature

from ..arguments import NamedArguments, by_name
from ..computation import Array
from ..record import RECORDS
from .terms import FLOAT, NoMeaning, Pool, Sort, Term, cast, sort_of

_EVERY = range(2**31)


@dataclass(frozen=True)
class Meaning:
    #: Gives an array of terms or of numbers for each output, as a tuple if there are several.
    #: It raises `UndefinedError` for arguments that ONNX gives no single result for.
    function: Callable[[TermOperands], Any]
    #: The positions of the inputs that may hold terms. The others say how to treat those.
    data: Container[int] = _EVERY
    #: The input that holds indices. It is data only if it is not a constant.
    indices: int | None = None


def means(names: str, function: Callable[[TermOperands], Any], **parts: Any) -> None:
    for name in names.split():
        assert RECORDS[name].meaning is None, f"{name} has a meaning already"
        RECORDS[name] = replace(RECORDS[name], meaning=Meaning(function, **parts))


class TermOperands(NamedArguments):
    """A tensor is an array of numbers or of terms, and a sequence is a list of tensors."""

    def __init__(
        self,
        operator: Signature,
        inputs: Sequence[Any],
        sorts: Sequence[Sort | None],
        attributes: Mapping[str, Any],
        outputs: int,
        pool: Pool,
    ) -> None:
        self.signature, self.inputs, self.attributes = operator, inputs, attributes
        self.arguments = {**by_name(operator, inputs), **attributes}
        self.outputs, self.pool, self._sorts = outputs, pool, sorts

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def __getitem__(self, position: int) -> Array:
        return as_terms(self.inputs[position], self.pool)

    def sort(self, position: int = 0) -> Sort:
        if (sort := self._sorts[position]) is None:
            raise NoMeaning(f"an input of {self.signature} has no known element type")
        return sort

    def integers(self, name: str) -> list[int]:
        """A list that is an attribute or an input; empty if it is absent."""
        return list(np.ravel(self.get(name, ())).tolist())

    def number(self, name: str, sort: Sort = FLOAT) -> Term:
        """A float attribute."""
        value = self.get(name)
        return cast(value if isinstance(value, Term) else self.pool.constant(value, FLOAT), sort)


def each(function: Callable[..., Term], *arrays: Any) -> Array:
    """The function of each element, as the arrays broadcast."""
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def as_terms(array: Array, pool: Pool) -> Array:
    if array.dtype == object:
        return array
    sort = sort_of(array.dtype)
    return each(lambda number: pool.constant(number, sort), array)


def converted(array: Array, sort: Sort) -> Array:
    return each(lambda x: cast(x, sort), array)


def computing_sort(sort: Sort) -> Sort:
    """Kernels compute float16 in float."""
    return sort if sort.is_float and sort.bits > 32 else FLOAT


def rows(array: Array, axes: Sequence[int]) -> Array:
    """The array with these axes merged into one, which comes last."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    kept = array.ndim - len(axes)
    return moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:])))


def each_row(function: Callable[[list[Term]], Term], array: Array) -> Array:
    """One term for each run along the last axis."""
    result = np.empty(array.shape[:-1], object)
    for place in np.ndindex(result.shape):
        result[place] = function(array[place].tolist())
    return result
