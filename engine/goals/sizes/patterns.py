"""Constants whose contents say how they go on: uniform, counting and triangular ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...operators.computation import Array
from ...operators.shapes import Dim
from .edits import SizeBuilder

_INT64 = ir.DataType.INT64
_SHORTEST_RAMP = 3  # any two numbers are evenly spaced


@dataclass(frozen=True)
class SizePattern:
    """A constant, and the sizes that some of its axes are to have."""

    array: Array
    grown: Mapping[int, Dim]

    @property
    def shape(self) -> list[Dim]:
        return [self.grown.get(axis, size) for axis, size in enumerate(self.array.shape)]

    @property
    def step(self) -> str:
        return "free_uniform"

    def ambiguity(self, old_sizes: Mapping[str, int]) -> str:
        """Why it may depend on a size in yet another way, once all its axes have grown."""
        first = _first(self.array, self.grown)
        for name, old in old_sizes.items() if first.dtype != bool else ():
            for number in (old, 1 / old) if old > 2 else ():
                if np.allclose(first.astype(float), number, rtol=1e-3, atol=0):
                    return f"a constant is {number:g} throughout, which may follow from {name}"
        return ""

    def build(self, builder: SizeBuilder) -> ir.Value:
        core = self._core(builder)
        if list(builder.body.facts.shape(core) or ()) == self.shape:
            return core
        return builder.tensor(builder.op("Expand", core, builder.vector(self.shape)))

    def _core(self, builder: SizeBuilder) -> ir.Value:
        return builder.body.constant(_first(self.array, self.grown).copy())


@dataclass(frozen=True)
class Ramp(SizePattern):
    """Its first elements, plus a stride for each step along a grown axis."""

    strides: Mapping[int, Array]

    @property
    def step(self) -> str:
        return "free_arange"

    def ambiguity(self, old_sizes: Mapping[str, int]) -> str:
        parts = [_first(self.array, self.grown), *self.strides.values()]
        numbers = {abs(number) for part in parts for number in part.ravel().tolist()}
        for name, old in old_sizes.items():
            if numbers & {old, old - 1} - {0, 1, 2}:
                return (
                    f"a constant counts from or by {old} or {old - 1}, which may stand for {name}"
                )
        return ""

    def _core(self, builder: SizeBuilder) -> ir.Value:
        first, dtype = _first(self.array, self.grown), ir.DataType.from_numpy(self.array.dtype)
        total = builder.body.constant(first.copy()) if first.any() else None
        for axis, stride in self.strides.items():
            term = builder.count(self.grown[axis], axis, first.ndim, dtype)
            if (stride != 1).any():
                term = builder.op("Mul", term, builder.body.constant(stride))
            total = term if total is None else builder.op("Add", total, term)
        return builder.tensor(total)


@dataclass(frozen=True)
class Triangle(SizePattern):
    """One number where `column OPERATOR row + offset`, and another elsewhere."""

    axes: tuple[int, int]
    operator: str
    offset: int  # from the diagonal that ends in the last corner

    @property
    def step(self) -> str:
        return "free_triangle"

    def ambiguity(self, old_sizes: Mapping[str, int]) -> str:
        whole = all(axis in self.grown for axis in self.axes)
        return "" if whole else "a triangular constant would grow on one side only"

    def _core(self, builder: SizeBuilder) -> ir.Value:
        (rows, columns), shape, rank = self.axes, self.shape, self.array.ndim
        row, column = (builder.count(shape[axis], axis, rank, _INT64) for axis in self.axes)
        if (shift := shape[columns] - shape[rows] + self.offset) != 0:
            row = builder.op("Add", row, builder.scalar(shift))
        inside = builder.op(self.operator, column, row)
        where = _side(self.array.shape, self.axes, self.operator, self.offset)
        yes, no = (np.array(self.array[mask][0]) for mask in (where, ~where))
        if self.array.dtype == bool:
            return builder.tensor(inside if yes else builder.op("Not", inside))
        return builder.tensor(builder.op("Where", inside, *map(builder.body.constant, (yes, no))))


def recognize(array: Array, grown: Mapping[int, Dim]) -> SizePattern | None:
    if array.size == 0 or array.dtype.kind in "OSUc":
        return None
    if (array == _first(array, grown)).all():
        return SizePattern(array, grown)
    return _ramp(array, grown) or _triangle(array, grown)


def _first(array: Array, axes: Mapping[int, Dim], moved: int | None = None) -> Array:
    """The elements at index 0 of these axes, or at index 1 of the one that is `moved`."""
    starts = {axis: int(axis == moved) for axis in axes}
    picks = (
        slice(starts[a], starts[a] + 1) if a in starts else slice(None) for a in range(array.ndim)
    )
    return array[tuple(picks)]


def _ramp(array: Array, grown: Mapping[int, Dim]) -> Ramp | None:
    if array.dtype == bool or not np.isfinite(array).all():
        return None
    first, strides = _first(array, grown), {}
    total = first
    for axis in (axis for axis in grown if array.shape[axis] > 1):
        stride = _first(array, grown, axis) - first
        if array.shape[axis] < _SHORTEST_RAMP and (
            array.dtype.kind not in "iu" or stride.min() < 0
        ):
            if stride.any():
                return None
        elif stride.any():
            strides[axis] = stride
            total = total + _positions(array.shape, axis).astype(array.dtype) * stride
    if array.dtype.kind not in "iu" and not all(map(_is_one_integer, (first, *strides.values()))):
        return None  # a table of weights, or a grid whose spacing follows from the size
    return Ramp(array, grown, strides) if (total == array).all() else None


def _is_one_integer(array: Array) -> bool:
    return bool((array == int(array.flat[0])).all())


def _triangle(array: Array, grown: Mapping[int, Dim]) -> Triangle | None:
    varying = [axis for axis in range(array.ndim) if (array != _first(array, {axis: 1})).any()]
    if len(varying) != 2 or min(array.shape[axis] for axis in varying) < _SHORTEST_RAMP:
        return None
    axes = varying[0], varying[1]
    for operator, offset in (("Less", 1), ("Less", 0), ("Equal", 0)):
        where = _side(array.shape, axes, operator, offset)
        if all((part == part[0]).all() for part in (array[where], array[~where])):
            return Triangle(array, grown, axes, operator, offset)
    return None


def _side(shape: tuple[int, ...], axes: tuple[int, int], operator: str, offset: int) -> Array:
    row, column = (_positions(shape, axis) for axis in axes)
    row = row + shape[axes[1]] - shape[axes[0]] + offset
    return np.broadcast_to(column < row if operator == "Less" else column == row, shape)


def _positions(shape: tuple[int, ...], axis: int) -> Array:
    return np.arange(shape[axis]).reshape([-1 if a == axis else 1 for a in range(len(shape))])


def counting_axis(array: Array, size: Dim) -> int | None:
    """The axis along which an array is 0, 1, ..., size - 1, if it is the same along the others."""
    axes = (axis for axis, length in enumerate(array.shape) if length == size)
    return next((axis for axis in axes if (array == _positions(array.shape, axis)).all()), None)
