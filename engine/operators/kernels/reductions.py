"""Reductions, running sums and matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .call import Array, Call, axis_in, is_float, kernel, require, widened

_MOST_PRODUCTS = 2**28  # in one Einsum, which takes about a second


def _log_sum_exp(x: Array, **where: Any) -> Any:
    require(np.isfinite(x).all())
    peak = x.max(where["axis"], keepdims=True)
    total = np.exp(x - peak).sum(**where)
    return np.log(total) + peak.reshape(np.shape(total))


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceMean": np.mean,
    "ReduceL1": lambda x, **where: np.sum(abs(x), **where),
    "ReduceL2": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
    "ReduceSumSquare": lambda x, **where: np.sum(x * x, **where),
    "ReduceLogSum": lambda x, **where: np.log(np.sum(x, **where)),
    "ReduceLogSumExp": _log_sum_exp,
}


@kernel(" ".join(_REDUCTIONS))
def _reduce(call: Call) -> Any:
    x, name = call[0], call.op_type.removeprefix("Reduce")
    listed = call.integers(1, "axes")
    if not listed and call.attribute("noop_with_empty_axes"):
        # Whether the others still square, or take a logarithm, differs between runtimes.
        require(name in ("Sum", "Prod", "Max", "Min", "Mean"))
        return x
    axes = tuple(axis_in(axis, x.ndim) for axis in listed or range(x.ndim))
    call.reserve([size for axis, size in enumerate(x.shape) if axis not in axes])
    require(x.size)  # So does the shape of an empty tensor's reduction.
    function, keepdims = _REDUCTIONS[call.op_type], bool(call.attribute("keepdims", 1))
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


@kernel("ArgMax ArgMin")
def _arg_extreme(call: Call) -> Any:
    x = call[0]
    require(x.size and not np.isnan(x).any())
    axis, last = axis_in(call.attribute("axis", 0), x.ndim), call.attribute("select_last_index")
    call.reserve(x.shape[:axis] + x.shape[axis + 1 :])
    find = np.argmax if call.op_type == "ArgMax" else np.argmin
    found = find(
        np.flip(x, axis) if last else x, axis, keepdims=bool(call.attribute("keepdims", 1))
    )
    return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)


@kernel("CumSum CumProd")
def _cumulative(call: Call) -> Any:
    call.reserve(call[0].shape)
    axis = axis_in(call[1].item(), call[0].ndim)
    order = slice(None, None, -1 if call.attribute("reverse") else 1)
    x = np.moveaxis(widened(call[0]), axis, 0)[order]
    running = np.cumulative_sum if call.op_type == "CumSum" else np.cumulative_prod
    totals = running(x, axis=0, dtype=x.dtype, include_initial=True)
    totals = totals[:-1] if call.attribute("exclusive") else totals[1:]
    return np.moveaxis(totals[order], 0, axis).astype(call[0].dtype)


@kernel("MatMul")
def _matmul(call: Call) -> Any:
    a, b = call[0], call[1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    call.reserve(batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
    return np.asarray(widened(a) @ widened(b)).astype(a.dtype)


@kernel("Gemm")
def _gemm(call: Call) -> Any:
    a = call[0].T if call.attribute("transA") else call[0]
    b = call[1].T if call.attribute("transB") else call[1]
    require(a.ndim == b.ndim == 2 and is_float(a))
    call.reserve((a.shape[0], b.shape[1]))
    result = call.attribute("alpha", 1.0) * (widened(a) @ widened(b))
    if (bias := call.optional(2)) is not None:
        beta = call.attribute("beta", 1.0)
        require(beta or np.isfinite(bias).all())  # A runtime may skip a bias scaled by 0.
        result += beta * widened(bias)
    return result.astype(a.dtype)


@kernel("Einsum")
def _einsum(call: Call) -> Any:
    """With the result's letters given, and no `...`."""
    equation = call.attribute("equation").replace(" ", "")
    terms, result = equation.split("->")
    require(is_float(call[0]) and "." not in equation)
    sizes: dict[str, int] = {}
    for term, x in zip(terms.split(","), call.arrays(), strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            require(sizes.setdefault(letter, size) == size)
    call.reserve([sizes[letter] for letter in result])
    require(math.prod(sizes.values()) <= _MOST_PRODUCTS)
    return np.asarray(np.einsum(equation, *map(widened, call.arrays()))).astype(call[0].dtype)


@kernel("LayerNormalization")
def _layer_normalization(call: Call) -> Any:
    x = widened(call[0])
    call.reserve(x.shape)
    require(x.size and np.isfinite(x).all())
    axes = tuple(range(axis_in(call.attribute("axis", -1), x.ndim), x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    spread = np.sqrt((centred**2).mean(axes, keepdims=True) + call.attribute("epsilon", 1e-5))
    result = centred / spread * np.broadcast_to(widened(call[1]), x.shape)
    if (bias := call.optional(2)) is not None:
        result += widened(bias)
    return result.astype(call[0].dtype)
