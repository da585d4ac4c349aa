"""A node as its shape rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import Signature, signature, undeclared

from .arguments import NamedArguments, by_name, require
from .choices import choices
from .computation import Array
from .kinds import is_attribute
from .shapes import Dim, dims
from .shapes.fact import UNKNOWN, Elements, Fact, Shape, filled

# Stands for an optional input that is left out. Compare with `is`.
ABSENT = Fact()
# A longer list is not a shape or a list of axes.
_MAX_RANK = 64


class NotKnownError(Exception):
    """A rule lacks what it needs for a shape. Only the outputs' dtypes are then inferred."""


class Surroundings(Protocol):
    """What the body around a node knows without any inference."""

    def version(self, node: ir.Node) -> int: ...
    def resolved(self, attribute: ir.Attr) -> ir.Attr | None: ...
    def contents(self, value: ir.Value) -> object | None: ...
    def small_array(self, value: ir.Value) -> Array | None: ...


class Inference(NamedArguments):
    """Accessors without `maybe` in their name raise NotKnownError rather than give None."""

    def __init__(self, constants: Surroundings, node: ir.Node, inputs: list[Fact]) -> None:
        self.constants = constants
        self.node = node
        self.inputs = inputs

    @cached_property
    def signature(self) -> Signature:  # type: ignore[override]
        """onnxruntime writes some operators at opsets that do not have them yet."""
        key = self.node.domain, self.node.op_type
        return signature(*key, self.version) or signature(*key) or undeclared(*key)

    @cached_property
    def arguments(self) -> dict[str, Any]:  # type: ignore[override]
        found = by_name(self.signature, [None if x is ABSENT else x for x in self.inputs])
        for name, written in self.node.attributes.data.items():
            if attribute := self.constants.resolved(written):
                found[name] = attribute if attribute.ref_attr_name else attribute.value
        return found

    @property
    def version(self) -> int:
        return self.constants.version(self.node)

    @property
    def dtype(self) -> ir.DataType | None:
        return self.inputs[0].dtype

    def get(self, name: str, otherwise: Any = None) -> Any:
        value = super().get(name, otherwise)
        if is_attribute(value):  # it is up to the function's caller
            raise NotKnownError
        known = choices(self.signature).get(name)
        if known and name in self.arguments and value not in known:
            raise NotKnownError
        return value

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not ABSENT

    def input(self, position: int) -> Fact:
        return self.inputs[position] if position < len(self.inputs) else UNKNOWN

    def shape(self, position: int = 0) -> Shape:
        shape = self.inputs[position].shape
        if shape is None:
            raise NotKnownError
        return shape

    def elements(self, position: int) -> Elements:
        return _elements(self.inputs[position])

    def maybe_scalar(self, position: int) -> Dim | None:
        elements = self.input(position).elements
        return elements[0] if elements is not None and len(elements) == 1 else None

    def maybe_list(self, name: str, length: int | None = None) -> Elements | None:
        """None if absent. `length` is that of an input whose contents are not known."""
        given = self.get(name)
        if not isinstance(given, Fact):
            return None if given is None else tuple(given)
        return (
            _elements(given) if length is None or given.elements is not None else (None,) * length
        )

    def maybe_array(self, position: int) -> Array | None:
        value = self.node.inputs[position] if self.has(position) else None
        return None if value is None else self.constants.small_array(value)


# Gives the first output's fact, or a list for several outputs.
ShapeRule: TypeAlias = Callable[[Inference], Fact | list[Fact]]


def _elements(fact: Fact) -> Elements:
    """The contents of a short integer input, of which only the length need be known."""
    if fact.elements is not None:
        return fact.elements
    size = None if fact.shape is None else dims.product(fact.shape)
    if not isinstance(size, int) or size > _MAX_RANK:
        raise NotKnownError
    return (None,) * size


def like_first(site: Inference) -> Fact:
    x = site.inputs[0]
    return x if x.elements is None and not x.invalid else Fact(x.dtype, x.shape)


def numbers(elements: Iterable[Dim | None]) -> list[int]:
    found = []
    for element in elements:
        if not isinstance(element, int):
            raise NotKnownError
        found.append(element)
    return found


def all_numbers(elements: Iterable[Dim | None]) -> bool:
    return all(isinstance(element, int) for element in elements)


def same(a: Dim, b: Dim) -> Dim:
    """The clearer of two dimensions that the operator needs to be equal."""
    if a is b or a == b:
        return a
    require(not (isinstance(a, int) and isinstance(b, int)))
    return min(a, b, key=dims.vagueness)


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if len(a) < len(b):
        a, b = b, a
    extra = len(a) - len(b)
    if a[extra:] == b:
        return a
    result = list(a)
    for index, y in enumerate(b, extra):
        x = a[index]
        require(x == y or x == 1 or y == 1 or not (isinstance(x, int) and isinstance(y, int)))
        result[index] = dims.broadcast(x, y)
    return tuple(result)


def with_dim(shape: Sequence[Dim], axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def as_sizes(elements: Elements) -> Shape:
    require(not any(isinstance(size, int) and size < 0 for size in elements))
    return filled(elements)


def array_of(fact: Fact) -> Array | None:
    """What a value holds, if each element is known."""
    dtype, shape, elements = fact[:3]
    if dtype is None or shape is None or elements is None or not all_numbers(elements):
        return None
    return np.array(elements, dtype.numpy()).reshape(numbers(shape))
