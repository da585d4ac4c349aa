"""Operators that pick or place elements by index."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..axis_maps import AxisMap, without_axes
from ..call import Call
from ..computation import Array, Computation
from ..contents import moved
from ..edits import NEGATIVE_AXES, axes_from_front, in_turn, refuse
from ..inference import Inference, all_numbers, like_first, numbers, with_dim
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Fact, Shape, unknowns
from ..shapes.polynomial import unknown
from ..sizing import ANY_SIZE, Rebuild, Sizing
from ..ties import Labelled, beside_axis, tied

_BY_INDICES = Sizing(Rebuild.INDICES)
_gathering = partial(define, traits=Trait.GATHERS | Trait.EXACT, sizing=_BY_INDICES)


def _gather_shape(site: Inference) -> Fact | list[Fact]:
    (dtype, _, elements, *_), shape = site.inputs[0], site.shape()
    axis = axis_in(site.get("axis"), len(shape))
    result = (*shape[:axis], *site.shape(1), *shape[axis + 1 :])
    indices = site.inputs[1].elements
    if elements is None or indices is None or len(shape) > 1 or not all_numbers(indices):
        return moved(site, [Fact(dtype, result)])
    return Fact(dtype, result, tuple(elements[axis_in(i, len(elements))] for i in numbers(indices)))


def _check_indices(indices: Array, size: int) -> None:
    require(not indices.size or -size <= indices.min() <= indices.max() < size)


def _gather(call: Computation) -> Any:
    x, indices = call[0], call[1]
    axis = axis_in(call.get("axis"), x.ndim)
    call.reserve(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    _check_indices(indices, x.shape[axis])
    return np.take(x, indices, axis)


def _indices_from_front(call: Call) -> None:
    """Negative indices came with opset 11; those that arrive at run time are the caller's."""
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is not None and (indices < 0).any():
        size = call.size(call.get("axis"))
        call.arguments["indices"] = call.body.constant(
            np.where(indices < 0, indices + size, indices)
        )


def _gather_axes(site: Inference, result: Shape) -> AxisMap:
    rank, index_rank = len(site.shape()), len(site.shape(1))
    require(index_rank <= 1)
    return without_axes(rank, "axis", axis_in(site.get("axis"), rank), keeps=index_rank == 1)


_NEGATIVE_INDICES = Change(down=in_turn(axes_from_front, _indices_from_front))
_gathering(
    "Gather",
    shape=_gather_shape,
    kernel=_gather,
    axis_map=_gather_axes,
    changes={11: _NEGATIVE_INDICES},
)


def _gather_elements_shape(site: Inference) -> list[Fact]:
    shape = site.inputs[1].shape
    return moved(site, [Fact(site.dtype, shape or unknowns(len(site.shape())))])


def _gather_nd_shape(site: Inference) -> list[Fact]:
    shape, indices = site.shape(), site.shape(1)
    used = site.get("batch_dims", 0) + numbers(indices[-1:])[0]
    require(used <= len(shape))
    return moved(site, [Fact(site.dtype, (*indices[:-1], *shape[used:]))])


def _scatter_nd_shape(site: Inference) -> list[Fact]:
    results = [Fact(site.dtype, site.inputs[0].shape)]
    if site.inputs[0].elements is None or site.get("reduction", "none") != "none":
        return results
    return moved(site, results, (0, 2))


def _along_axis(call: Computation) -> tuple[Array, ...]:
    """The index arrays of the places that GatherElements and ScatterElements name."""
    x, indices = call[0], call[1]
    require(x.ndim == indices.ndim)
    axis = axis_in(call.get("axis"), x.ndim)
    _check_indices(indices, x.shape[axis])
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def _gather_elements(call: Computation) -> Any:
    call.reserve(call[1].shape)
    return call[0][_along_axis(call)]


def _by_tuples(call: Computation, batch: int) -> tuple[Array, ...]:
    """The index arrays of the places that GatherND and ScatterND name."""
    x, indices = call[0], call[1]
    require(0 <= batch < indices.ndim and x.shape[:batch] == indices.shape[:batch])
    require(1 <= indices.shape[-1] <= x.ndim - batch)
    return (*np.indices(indices.shape[:-1], sparse=True)[:batch], *np.moveaxis(indices, -1, 0))


def _gather_nd(call: Computation) -> Any:
    places = _by_tuples(call, call.get("batch_dims", 0))
    call.reserve(call[1].shape[:-1] + call[0].shape[len(places) :])
    return call[0][places]


def _scatter(call: Computation) -> Any:
    x, updates = call[0], call[2]
    call.reserve(x.shape)
    places = _by_tuples(call, 0) if call.signature.name == "ScatterND" else _along_axis(call)
    require(x[places].shape == updates.shape)
    result, reduction = x.copy(), call.get("reduction", "none")
    if reduction == "none":
        # Which of two updates to one place wins is not defined.
        hits = np.zeros(x.shape[: len(places)], bool)
        hits[places] = True
        require(hits.sum() == np.broadcast(*places).size)
        result[places] = updates
    else:
        require(not np.isnan(x).any() and not np.isnan(updates).any())
        combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[reduction].at(result, places, updates)
    return result


def _tuple_ties(site: Inference, ranks: list[int]) -> Labelled:
    for axis in range(site.get("batch_dims", 0)):
        yield from tied(axis, (0, axis), (1, axis))
    if site.node.op_type == "ScatterND" and ranks[1]:
        for axis in range(ranks[2]):
            other = (1, axis) if axis < ranks[1] - 1 else (0, axis - ranks[2])
            yield from tied(axis, (2, axis), other)


def _mean_is_new(call: Call) -> None:
    if call.get("reduction") == "mean":
        refuse(call, "has no reduction 'mean' before opset 29, where onnxruntime overwrites")


_ELEMENT_TIES = partial(beside_axis, along=(1, 2))
_REDUCTIONS = {"reduction": ("none", "add", "mul", "max", "min", "mean")}
_FEWER_REDUCTIONS = {
    18: Change(earlier_choices={"reduction": ("none", "add", "mul")}),
    29: Change(_mean_is_new, earlier_choices={"reduction": ("none", "add", "mul", "max", "min")}),
}
_gathering(
    "GatherElements", shape=_gather_elements_shape, kernel=_gather_elements, ties=_ELEMENT_TIES
)
_gathering("GatherND", shape=_gather_nd_shape, kernel=_gather_nd, ties=_tuple_ties)
_scattering = partial(
    define, sizing=_BY_INDICES, kernel=_scatter, changes=_FEWER_REDUCTIONS, choices=_REDUCTIONS
)
_scattering("ScatterElements", shape=like_first, ties=_ELEMENT_TIES)
_scattering("ScatterND", shape=_scatter_nd_shape, ties=_tuple_ties)
define("Scatter", shape=like_first, sizing=_BY_INDICES, ties=_ELEMENT_TIES)


def _cache_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from beside_axis(site, ranks[:2])
    yield from tied(0, (2, 0))


define(
    "TensorScatter",
    shape=like_first,
    sizing=ANY_SIZE,
    ties=_cache_ties,
    choices={"mode": ("linear", "circular")},
)


def _compress_shape(site: Inference) -> Fact:
    axis = site.get("axis")
    if axis is None:
        return Fact(site.dtype, unknowns(1))
    return Fact(site.dtype, with_dim(site.shape(), axis_in(axis, len(site.shape())), unknown()))


def _non_zero_shape(site: Inference) -> Fact:
    shape = site.inputs[0].shape
    # Runtimes differ on a scalar.
    return Fact(ir.DataType.INT64, (len(shape) if shape else unknown(), unknown()))


def _unique_shape(site: Inference) -> list[Fact]:
    axis, count = site.get("axis"), unknown()
    shape = site.shape()
    values = (count,) if axis is None else with_dim(shape, axis_in(axis, len(shape)), count)
    sizes = (count, dims.product(shape) if axis is None else shape[axis], count)
    return [Fact(site.dtype, values), *(Fact(ir.DataType.INT64, (size,)) for size in sizes)]


def _compress(call: Computation) -> Any:
    x, condition, axis = call[0], call[1], call.get("axis")
    length = x.size if axis is None else x.shape[axis_in(axis, x.ndim)]
    require(x.ndim and condition.ndim == 1 and len(condition) <= length)
    call.reserve([x.size // length * int(condition.sum())])
    return np.compress(condition, x, axis)


def _non_zero(call: Computation) -> Any:
    require(call[0].ndim)
    call.reserve([call[0].ndim, int(np.count_nonzero(call[0]))])
    return np.array(np.nonzero(call[0]), np.int64)


def _condition_ties(site: Inference, ranks: list[int]) -> Labelled:
    if (axis := site.get("axis", 0 if ranks[0] == 1 else None)) is not None:
        yield from tied(axis, (0, axis), (1, 0))


def _flattened_under_a_constant(site: Inference) -> list[tuple[int, int]]:
    rank = len(site.shape())
    is_flattened = site.get("axis") is None and rank > 1 and all_numbers(site.shape(1))
    return [(0, axis) for axis in range(rank) if is_flattened]


_SELECTS = Trait.EXACT | Trait.SIZED_BY_DATA
define(
    "Compress",
    _SELECTS,
    shape=_compress_shape,
    sizing=Sizing(fixed=_flattened_under_a_constant),
    ties=_condition_ties,
    kernel=_compress,
    changes={11: NEGATIVE_AXES},
)
define("NonZero", _SELECTS | Trait.JUMPS, shape=_non_zero_shape, sizing=ANY_SIZE, kernel=_non_zero)
define(
    "Unique",
    Trait.EXACT | Trait.SPARE_OUTPUTS,
    shape=_unique_shape,
    sizing=ANY_SIZE,
    truncates=(0,),
)
