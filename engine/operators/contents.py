"""Following the elements of small integer tensors through operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import OLDEST_OPSET

from .computation import Array, evaluate
from .inference import ABSENT, Inference, all_numbers, broadcast_shapes, numbers
from .shapes import dims
from .shapes.fact import INTEGER_RANGES, Elements, Fact, Shape, followed_size
from .shapes.polynomial import Atom, Dim, Symbolic, bounds, terms_of

# Sums and small multiples of sizes are taken to fit in int32. Products of sizes are not.
_LONGEST = 2**26
_DEEPEST = 4
# An elementwise operator on single sizes. None is "not known", and truth is 0 and 1.
OnSizes: TypeAlias = Callable[..., Dim | None]


def strict(function: Callable[..., Any]) -> OnSizes:
    """`function`, unknown where an argument is."""

    def lifted(*arguments: Dim | None) -> Dim | None:
        result = None if None in arguments else function(*arguments)
        return int(result) if isinstance(result, bool) else result

    return lifted


def folding(function: Callable[[Dim, Dim], Dim]) -> OnSizes:
    return strict(lambda *arguments: functools.reduce(function, arguments))


equal, less, negated = strict(dims.equal), strict(dims.less), strict(lambda a: 1 - a)


def holding(dtype: ir.DataType | None, shape: Shape | None, elements: Iterable[Dim | None]) -> Fact:
    """A fact with those of `elements` that do not overflow `dtype`."""
    if followed_size(dtype, shape) is None:
        return Fact(dtype, shape)
    kept = tuple(x if x is not None and _fits(x, dtype) else None for x in elements)
    return Fact(dtype, shape, None if kept and kept.count(None) == len(kept) else kept)


def _fits(dim: Dim, dtype: ir.DataType | None) -> bool:
    (low, high), (least, greatest) = bounds(dim), INTEGER_RANGES[dtype]
    if least <= low and high <= greatest:
        return True
    if not isinstance(dim, Symbolic):
        return False
    if dtype == ir.DataType.INT32:
        return dim.is_length or _largest(dim) <= greatest
    # In 64 bits arithmetic on sizes is taken not to overflow, unless it has a huge number in it.
    return dtype == ir.DataType.INT64 and all(abs(factor) < 2**40 for factor in dim.terms.values())


def _largest(dim: Dim) -> float:
    """A bound on its magnitude, if no unknown in it exceeds `_LONGEST`."""

    def of_atom(atom: Atom) -> float:
        operands = [*map(_largest, atom.operands if atom.depth <= _DEEPEST else ())] or [_LONGEST]
        if atom.label == "floordiv" and isinstance(atom.operands[1], int) and len(operands) > 1:
            return operands[0] / operands[1] + 1
        if atom.label == "min" and atom.low >= 0:
            return min(operands)
        return min(max(atom.high, -atom.low), max(operands))

    terms = terms_of(dim).items()
    return sum(abs(factor) * math.prod(map(of_atom, monomial)) for monomial, factor in terms)


def broadcast(site: Inference, dtype: ir.DataType | None, function: OnSizes | None = None) -> Fact:
    """The result of an elementwise operator, with `function` of its inputs' elements."""
    first = site.inputs[0]
    shape = first.shape
    if len(site.inputs) == 2 and site.version < OLDEST_OPSET and not site.node.domain:
        return Fact(dtype, shape)  # the second operand lined up otherwise, and never enlarged it
    for fact in site.inputs[1:]:
        if shape is None or fact.shape is None:
            return Fact(dtype)
        if fact.shape is not shape:
            shape = broadcast_shapes(shape, fact.shape)
    size = followed_size(dtype, shape)
    if function and size is not None and any(fact.elements is not None for fact in site.inputs):
        columns = [_stretched(fact, shape or (), size) for fact in site.inputs]
        return holding(dtype, shape, map(function, *columns))
    unchanged = shape is first.shape and dtype is first.dtype
    return first if unchanged and first.elements is None and shape else Fact(dtype, shape)


def like_operands(function: OnSizes | None = None) -> Callable[[Inference], Fact]:
    """The shape rule of an elementwise operator whose inputs and result have one type."""
    return lambda site: broadcast(site, site.dtype or site.inputs[-1].dtype, function)


def _stretched(fact: Fact, shape: Shape, size: int) -> Elements:
    elements = fact.elements
    if elements is None or fact.shape is None:
        return (None,) * size
    if len(elements) in (1, size):
        return elements if len(elements) == size else elements * size
    places = np.arange(len(elements)).reshape(numbers(fact.shape))
    return tuple(elements[place] for place in np.broadcast_to(places, numbers(shape)).flat)


def moved(site: Inference, results: list[Fact], data: Container[int] = (0,)) -> list[Fact]:
    """`results` with their elements, for an operator that only moves those of its `data` inputs.

    The operator's kernel is run on the elements' places, which tells where each one goes.
    """
    if all(fact.elements is None for index, fact in enumerate(site.inputs) if index in data):
        return results
    if any(followed_size(fact.dtype, fact.shape) is None for fact in results):
        return results
    pool: list[Dim | None] = []
    arrays: list[Array | None] = []
    for index, fact in enumerate(site.inputs):
        if fact is ABSENT:
            arrays.append(None)
            continue
        size = followed_size(fact.dtype, fact.shape)
        if size is None:
            return results
        elements = fact.elements or (None,) * size
        if index in data:
            array = np.arange(len(pool), len(pool) + size, dtype=np.int64)
            pool += elements
        elif all_numbers(elements):
            array = np.array(elements, np.int64)
        else:
            return results
        arrays.append(array.reshape(numbers(fact.shape or ())))
    attributes = {name: x for name in site.node.attributes if (x := site.get(name)) is not None}
    places = evaluate(site.node.op_type, site.version, arrays, attributes, len(results))
    if places is None:
        return results
    return [
        Fact(fact.dtype, found.shape, tuple(pool[place] for place in found.ravel().tolist()))
        for fact, found in zip(results, places, strict=True)
    ]
