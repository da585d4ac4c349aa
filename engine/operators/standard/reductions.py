"""Reductions, running totals and TopK."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..axis_maps import AxisMap, along_axis, from_front, same_axes, without_axes
from ..call import Call
from ..computation import Array, Computation, is_float, widened
from ..contents import folding, holding
from ..defaults import all_axes
from ..edits import AXES_AS_INPUT, NEGATIVE_AXES, refuse
from ..inference import Inference, all_numbers, like_first, numbers, with_dim
from ..record import Change, Trait, define
from ..shapes import Dim, dims
from ..shapes.fact import Fact, Shape, filled
from ..sizing import ANY_SIZE, Sizing


def _reduce_shape(fold: Callable[[Dim, Dim], Dim] | None, site: Inference) -> Fact:
    x, keep = site.inputs[0], site.get("keepdims")
    if site.has(1) and site.inputs[1].shape is None:
        axes: tuple[Dim | None, ...] | None = (None,) if keep else site.elements(1)
    else:
        axes = site.maybe_list("axes")
    if not axes and site.get("noop_with_empty_axes"):
        return Fact(x.dtype, x.shape)
    if not axes and not keep:
        shape: Shape = ()
    elif axes and not all_numbers(axes):
        if not keep and len(axes) > 1:
            return Fact(x.dtype)  # An axis may be listed twice.
        kept = [1 if dim == 1 else None for dim in site.shape()]
        shape = filled(kept if keep else [None] * (len(kept) - 1))
    else:
        rank = len(site.shape())
        shape = _reduced(site.shape(), numbers(axes or range(rank)), keep)
    if x.elements and fold and dims.product(shape) == 1:
        return holding(x.dtype, shape, [folding(fold)(*x.elements)])
    return Fact(x.dtype, shape)


def _reduced(shape: Shape, axes: list[int], keep: int) -> Shape:
    gone = [axis_in(axis, len(shape)) for axis in axes]
    if keep:
        return tuple([1 if axis in gone else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in gone])


def _reduce(function: Callable[..., Any], call: Computation) -> Any:
    x, name = call[0], call.signature.name.removeprefix("Reduce")
    listed = call.integers("axes")
    if not listed and call.get("noop_with_empty_axes"):
        # Whether the others still square, or take a logarithm, differs between runtimes.
        require(name in ("Sum", "Prod", "Max", "Min", "Mean"))
        return x
    axes = tuple(axis_in(axis, x.ndim) for axis in listed or range(x.ndim))
    call.reserve([size for axis, size in enumerate(x.shape) if axis not in axes])
    require(x.size)  # So does the shape of an empty tensor's reduction.
    keepdims = bool(call.get("keepdims"))
    if name in ("Max", "Min"):
        require(not np.isnan(x).any())
        return function(x, axis=axes, keepdims=keepdims)
    result = np.asarray(function(x.astype(np.float64, copy=False), axis=axes, keepdims=keepdims))
    if not is_float(x):
        # Runtimes differ once integers overflow or leave the range that a double holds exactly.
        limit = min(np.iinfo(x.dtype).max, 2**53 - 1)
        require(name in ("Sum", "Prod", "Mean", "L1", "SumSquare"))
        require(abs(x.astype(np.float64)).sum() <= limit and (abs(result) <= limit).all())
    return result.astype(x.dtype)


def _log_sum_exp(x: Array, **where: Any) -> Any:
    require(np.isfinite(x).all())
    peak = x.max(where["axis"], keepdims=True)
    total = np.exp(x - peak).sum(**where)
    return np.log(total) + peak.reshape(np.shape(total))


def _reduced_axes(call: Call) -> list[int]:
    return [] if call.get("noop_with_empty_axes") else all_axes(call)


def _reduce_axes(site: Inference, result: Shape) -> AxisMap:
    rank, axes = len(site.shape()), site.maybe_list("axes")
    require(axes or not site.get("noop_with_empty_axes"))
    reduced = from_front(axes or range(rank), rank)
    found = without_axes(rank, "axes", reduced, keeps=site.get("keepdims"))
    return found if axes else replace(found, named={})


def _keeps_its_kernel(call: Call) -> None:
    """onnxruntime 1.32 has none at 28, and runs a function body that gives infinity for 1000."""
    if call.signature.version < 28 <= call.body.opsets[""]:
        refuse(call, "may overflow in onnxruntime from opset 28")


def _reduction(
    name: str,
    traits: Trait,
    function: Callable[..., Any],
    on_sizes: Callable[[Dim, Dim], Dim] | None = None,
    **parts: Any,
) -> None:
    define(
        name,
        traits | Trait.STEERED,
        shape=partial(_reduce_shape, on_sizes),
        kernel=partial(_reduce, function),
        axis_map=_reduce_axes,
        changes={11: NEGATIVE_AXES, 13 if name == "ReduceSum" else 18: AXES_AS_INPUT},
        defaults={"axes": _reduced_axes},
        **parts,
    )


_reduction("ReduceSum", Trait.ADDS, np.sum, operator.add)
_reduction("ReduceProd", Trait.MULTIPLIES, np.prod, operator.mul)
_reduction("ReduceMax", Trait.EXACT, np.max, dims.maximum)
_reduction("ReduceMin", Trait.EXACT, np.min, dims.minimum)
_reduction("ReduceMean", Trait.ADDS, np.mean)
_reduction("ReduceL1", Trait.ADDS, lambda x, **where: np.sum(abs(x), **where))
_reduction("ReduceL2", Trait.MULTIPLIES, lambda x, **where: np.sqrt(np.sum(x * x, **where)))
_reduction("ReduceSumSquare", Trait.MULTIPLIES, lambda x, **where: np.sum(x * x, **where))
_reduction("ReduceLogSum", Trait.ADDS, lambda x, **where: np.log(np.sum(x, **where)))
_reduction("ReduceLogSumExp", Trait.SHORT_CUT, _log_sum_exp, before_move=_keeps_its_kernel)


def _arg_extreme_shape(site: Inference) -> Fact:
    axes = [site.get("axis")]
    return Fact(ir.DataType.INT64, _reduced(site.shape(), axes, site.get("keepdims")))


def _arg_extreme_axes(site: Inference, result: Shape) -> AxisMap:
    rank = len(site.shape())
    return without_axes(rank, "axis", axis_in(site.get("axis"), rank), keeps=site.get("keepdims"))


def _top_k_shape(site: Inference) -> list[Fact]:
    [(k, axis)] = _top_count(site)
    shape = with_dim(site.shape(), axis_in(axis, len(site.shape())), *filled([k]))
    return [Fact(site.dtype, shape), Fact(ir.DataType.INT64, shape)]


def _top_count(site: Inference) -> list[tuple[Dim | None, int]]:
    return [(site.maybe_scalar(1) if site.has(1) else site.get("k"), site.get("axis"))]


def _arg_extreme(call: Computation) -> Any:
    x = call[0]
    require(x.size and not np.isnan(x).any())
    axis, last = axis_in(call.get("axis"), x.ndim), call.get("select_last_index")
    call.reserve(x.shape[:axis] + x.shape[axis + 1 :])
    find = np.argmax if call.signature.name == "ArgMax" else np.argmin
    found = find(np.flip(x, axis) if last else x, axis, keepdims=bool(call.get("keepdims")))
    return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)


define(
    "ArgMax ArgMin",
    Trait.JUMPS | Trait.EXACT,
    shape=_arg_extreme_shape,
    sizing=ANY_SIZE,
    kernel=_arg_extreme,
    axis_map=_arg_extreme_axes,
    changes={11: NEGATIVE_AXES},
)
define(
    "TopK",
    Trait.EXACT | Trait.STEERED | Trait.DECIDES,
    shape=_top_k_shape,
    sizing=Sizing(counts=_top_count),
    axis_map=along_axis,
    changes={10: Change(renamed={"k": "K"})},
)


def _cumulative(call: Computation) -> Any:
    call.reserve(call[0].shape)
    axis = axis_in(call[1].item(), call[0].ndim)
    order = slice(None, None, -1 if call.get("reverse") else 1)
    x = np.moveaxis(widened(call[0]), axis, 0)[order]
    step = np.add if call.signature.name == "CumSum" else np.multiply
    start = np.full((1, *x.shape[1:]), step.identity, x.dtype)
    totals = np.concatenate([start, step.accumulate(x, dtype=x.dtype)])
    totals = totals[:-1] if call.get("exclusive") else totals[1:]
    return np.moveaxis(totals[order], 0, axis).astype(call[0].dtype)


def _cumulative_axes(site: Inference, result: Shape) -> AxisMap:
    (axis,) = from_front(site.maybe_list("axis") or (), len(result))
    return replace(same_axes(site, result), named={"axis": axis})


_running = partial(define, shape=like_first, sizing=ANY_SIZE)
_running("CumSum", Trait.ADDS | Trait.STEERED, kernel=_cumulative, axis_map=_cumulative_axes)
_running("CumProd", Trait.MULTIPLIES | Trait.STEERED, kernel=_cumulative, axis_map=_cumulative_axes)
_running("LogCumSumExp")
