"""The meanings of quantization to integers of 8 and 16 bits, and of the layers on such integers."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in
from ..computation import Array
from . import terms
from .layers import convolve, matmul
from .operands import TermOperands, converted, each, means
from .terms import FLOAT, NoMeaning, Sort, Term, apply, cast, inexact, maximum, minimum

_INT32 = Sort("i", 32)


def _spread(call: TermOperands, position: int) -> Array:
    """A scale or a zero point, shaped to broadcast with the data."""
    shape, entries = call.inputs[0].shape, call[position]
    if entries.size == 1 and not call.get("block_size"):
        return entries.reshape(())
    axis = axis_in(call.get("axis"), len(shape))
    if block := call.get("block_size"):
        return np.asarray(entries.take(np.arange(shape[axis]) // block, axis))
    return entries.reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def _named_sort(call: TermOperands, name: str, otherwise: Sort) -> Sort:
    number = call.get(name)
    return terms.sort_of(np.dtype(ir.DataType(number).numpy())) if number else otherwise


def _quantize(call: TermOperands) -> Any:
    sort = call.sort(2) if call.has(2) else _named_sort(call, "output_dtype", Sort("u", 8))
    precision = (
        FLOAT if call.signature.version < 23 else _named_sort(call, "precision", call.sort(1))
    )
    if not precision.is_float:
        raise NoMeaning("QuantizeLinear has a meaning for the solver only if it divides floats")

    def quantized(x: Term, scale: Term, zero: Term) -> Term:
        steps = cast(apply("round", cast(x, precision) / cast(scale, precision)), FLOAT)
        return cast(minimum(maximum(steps + cast(zero, FLOAT), sort.span[0]), sort.span[1]), sort)

    zero = _spread(call, 2) if call.has(2) else call.pool.constant(0, sort)
    return each(quantized, call[0], _spread(call, 1), zero)


def _centred(call: TermOperands, data: int, zero: int, shape: tuple[int, ...]) -> Array:
    """The integers less their zero point, which takes this shape unless it is one number."""
    x = converted(call[data], _INT32)
    if not call.has(zero):
        return x
    point = converted(call[zero], _INT32)
    return x - point.reshape(shape if point.size > 1 and point.ndim == 1 else point.shape)


def _dequantize(call: TermOperands) -> Any:
    sort, x = _named_sort(call, "output_dtype", call.sort(1)), converted(call[0], _INT32)
    if call.has(2):
        x = x - converted(_spread(call, 2), _INT32)

    def dequantized(steps: Term, scale: Term) -> Term:
        y = cast(cast(steps, FLOAT) * cast(scale, FLOAT), sort)
        return y if sort == FLOAT else inexact("DequantizeLinear", y, steps, scale)

    return each(dequantized, x, _spread(call, 1))


def _matmul_integer(call: TermOperands) -> Any:
    a, b = _centred(call, 0, 2, (-1, 1)), _centred(call, 1, 3, (-1,))
    return matmul(a, b, call.pool.constant(0, _INT32))


def _conv_integer(call: TermOperands) -> Any:
    x, w = _centred(call, 0, 2, ()), _centred(call, 1, 3, (-1, *[1] * (call[1].ndim - 1)))
    return convolve(call, x, w, call.pool.constant(0, _INT32))


means("QuantizeLinear", _quantize)
means("DequantizeLinear", _dequantize)
means("MatMulInteger", _matmul_integer)
means("ConvInteger", _conv_integer)
