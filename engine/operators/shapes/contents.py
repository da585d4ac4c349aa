"""Following the elements of small integer tensors through operators."""

from collections.abc import Callable, Container, Iterable

import numpy as np
import onnx_ir as ir

from ...graph.constants import Array
from .. import kernels
from .fact import INTEGER_RANGES, Elements, Fact, Shape, followed_size
from .polynomial import Dim, Symbolic, bounds
from .site import ABSENT, Site, all_numbers, numbers

_WIDE = (ir.DataType.INT32, ir.DataType.INT64)


def holding(dtype: ir.DataType | None, shape: Shape | None, elements: Iterable[Dim | None]) -> Fact:
    """A fact with those of `elements` that do not overflow `dtype`."""
    if followed_size(dtype, shape) is None:
        return Fact(dtype, shape)
    kept = tuple(x if x is not None and _fits(x, dtype) else None for x in elements)
    return Fact(dtype, shape, None if kept and kept.count(None) == len(kept) else kept)


def _fits(dim: Dim, dtype: ir.DataType | None) -> bool:
    if isinstance(dim, Symbolic) and dtype in _WIDE:
        # Arithmetic on sizes is taken not to overflow, unless it has a huge number in it.
        limit = 2**20 if dtype == ir.DataType.INT32 else 2**40
        return all(abs(factor) < limit for factor in dim.terms.values())
    (low, high), (least, greatest) = bounds(dim), INTEGER_RANGES[dtype]
    return least <= low and high <= greatest


def mapped(site: Site, result: Fact, function: Callable[..., Dim | None]) -> Fact:
    """`result` with `function` of its broadcast inputs' elements, unknown ones being None."""
    size = followed_size(result.dtype, result.shape)
    if size is None or all(fact.elements is None for fact in site.inputs):
        return result
    columns = [_stretched(fact, result.shape or (), size) for fact in site.inputs]
    return holding(result.dtype, result.shape, map(function, *columns))


def _stretched(fact: Fact, shape: Shape, size: int) -> Elements:
    elements = fact.elements
    if elements is None or fact.shape is None:
        return (None,) * size
    if len(elements) in (1, size):
        return elements if len(elements) == size else elements * size
    places = np.arange(len(elements)).reshape(numbers(fact.shape))
    return tuple(elements[place] for place in np.broadcast_to(places, numbers(shape)).flat)


def moved(site: Site, results: list[Fact], data: Container[int] = (0,)) -> list[Fact]:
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
    attributes = {
        name: x for name in site.node.attributes if (x := site.attribute(name)) is not None
    }
    places = kernels.evaluate(site.node.op_type, site.version, arrays, attributes, len(results))
    if places is None:
        return results
    return [
        Fact(fact.dtype, found.shape, tuple(pool[place] for place in found.ravel().tolist()))
        for fact, found in zip(results, places, strict=True)
    ]
