"""A node as its inference rule sees it, and the table of those rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx_ir as ir

from ...graph.constants import Array
from . import dims
from .fact import UNKNOWN, Elements, Fact, Shape
from .polynomial import Dim

if TYPE_CHECKING:
    from ...graph.facts import Facts

# Stands for an optional input that is left out. Compare with `is`.
ABSENT = Fact()

# A longer list is not a shape or a list of axes.
_MAX_RANK = 64


class NotKnownError(Exception):
    """A rule lacks what it needs for a shape. Only the outputs' dtypes are then inferred."""


class MisfitError(Exception):
    """The inputs of a node provably do not fit together."""


class Site:
    """Accessors without `maybe` in their name raise NotKnownError rather than give None."""

    __slots__ = ("facts", "inputs", "node")

    def __init__(self, facts: Facts, node: ir.Node, inputs: list[Fact]) -> None:
        self.facts = facts
        self.node = node
        self.inputs = inputs

    @property
    def version(self) -> int:
        return self.facts.constants.version(self.node)

    @property
    def dtype(self) -> ir.DataType | None:
        return self.inputs[0].dtype

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not ABSENT

    def input(self, position: int) -> Fact:
        return self.inputs[position] if position < len(self.inputs) else UNKNOWN

    def attribute(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.data.get(name)
        if attribute is not None and attribute.ref_attr_name is not None:
            attribute = self.facts.constants.resolved(attribute)
            if attribute is not None and attribute.is_ref():
                raise NotKnownError
        return default if attribute is None else attribute.value

    def shape(self, position: int = 0) -> Shape:
        shape = self.inputs[position].shape
        if shape is None:
            raise NotKnownError
        return shape

    def elements(self, position: int) -> Elements:
        """The contents of a short integer input, of which only the length need be known."""
        fact = self.inputs[position]
        if fact.elements is not None:
            return fact.elements
        size = dims.product(self.shape(position))
        if not isinstance(size, int) or size > _MAX_RANK:
            raise NotKnownError
        return (None,) * size

    def maybe_scalar(self, position: int) -> Dim | None:
        elements = self.input(position).elements
        return elements[0] if elements is not None and len(elements) == 1 else None

    def maybe_list(self, name: str, position: int) -> Elements | None:
        """A list that is an attribute in some opsets and an input in others; None if absent."""
        if self.has(position):
            return self.elements(position)
        listed = self.attribute(name)
        return None if listed is None else tuple(listed)

    def maybe_array(self, position: int) -> Array | None:
        value = self.node.inputs[position] if self.has(position) else None
        return None if value is None else self.facts.constants.small_array(value)


Rule: TypeAlias = Callable[[Site], Fact | list[Fact]]

# By operator name, which outside the default domain is `domain.Name`.
RULES: dict[str, Rule] = {}


def rule(operators: str) -> Callable[[Rule], Rule]:
    """Register a rule. It gives the first output's fact, or a list for several outputs."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def require(fits: bool) -> None:
    if not fits:
        raise MisfitError


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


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
