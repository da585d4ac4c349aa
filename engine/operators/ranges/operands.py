"""A node as its transfer function sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import onnx_ir as ir

from ..inference import Inference
from ..record import RECORDS
from ..shapes import Dim, Fact
from .interval import Interval
from .sizes import count_of, of_axis


class Operands:
    """It notes what is read, since the result depends on the same inputs and sizes as that."""

    def __init__(
        self,
        site: Inference,
        results: list[Fact],
        range_of: Callable[[ir.Value], Interval],
        first_column: Callable[[ir.Value], Interval] | None = None,
    ) -> None:
        self.site = site
        self.node = site.node
        self.results = results
        self.read: list[Interval] = []
        self._range_of = range_of
        self._first_column = first_column or range_of

    def __getitem__(self, position: int) -> Interval:
        value = self.node.inputs[position]
        if value is None:
            raise IndexError(position)
        return self.of(value)

    def of(self, value: ir.Value) -> Interval:
        """The range of an input, or of a value that an input is computed from."""
        return self._noted(self._range_of(value))

    def first_column(self) -> Interval:
        """The range of the first input's elements that come first along its last axis."""
        value = self.node.inputs[0]
        if value is None:
            raise IndexError(0)
        return self._first_column(value)

    def given(self) -> list[Interval]:
        """The ranges of all inputs that are there."""
        return [self[place] for place in range(len(self.node.inputs)) if self.site.has(place)]

    def optional(self, position: int, otherwise: Interval) -> Interval:
        return self[position] if self.site.has(position) else otherwise

    def get(self, name: str, otherwise: Any = None) -> Any:
        return self.site.get(name, otherwise)

    @property
    def dtype(self) -> ir.DataType | None:
        """That of the first output."""
        return element_type(self.results[0])

    def count(self, axes: Iterable[Dim] | None) -> Interval:
        """How many elements these axes hold together, where no axis of an input is empty."""
        return self._noted(count_of(axes))

    def length(self, axis: Dim) -> Interval:
        return self._noted(of_axis(axis))

    def _noted(self, interval: Interval) -> Interval:
        self.read.append(interval)
        return interval


#: Gives the first output's range, or a list for several outputs, in exact arithmetic.
Transfer: TypeAlias = Callable[[Operands], Interval | list[Interval]]


def transfers(names: str) -> Callable[[Transfer], Transfer]:
    """Enters a function in the records of these operators."""

    def enter(function: Transfer) -> Transfer:
        for name in names.split():
            assert RECORDS[name].transfer is None, f"{name} has a transfer function already"
            RECORDS[name] = replace(RECORDS[name], transfer=function)
        return function

    return enter


def element_type(fact: Fact) -> ir.DataType | None:
    """The range of a sequence is that of its members' elements."""
    return fact.members.dtype if fact.members else fact.dtype


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node that computes the value, if it is one of these standard operators."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in operators and not node.domain else None
