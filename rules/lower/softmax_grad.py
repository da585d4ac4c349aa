"""The gradients of Softmax and LogSoftmax: as replacements, and as NumPy for checking them."""

from typing import Any

import numpy as np
from onnxscript import opset18 as op
from onnxscript import script
from onnxscript.onnx_types import FLOAT, INT64


@script()
def softmax_grad(dy: FLOAT, y: FLOAT, axes: INT64) -> FLOAT:
    return op.Mul(y, op.Sub(dy, op.ReduceSum(op.Mul(dy, y), axes)))


@script()
def log_softmax_grad(dy: FLOAT, y: FLOAT, axes: INT64) -> FLOAT:
    return op.Sub(dy, op.Mul(op.Exp(y), op.ReduceSum(dy, axes)))


def _sum(values: np.ndarray, axes: tuple[int, ...]) -> Any:
    return values.sum(axes, keepdims=True)


def _trailing(y: np.ndarray, axis: int) -> tuple[int, ...]:
    return tuple(range(axis % y.ndim, y.ndim))


def softmax_grad_on_axis(dy: np.ndarray, y: np.ndarray, axis: int) -> Any:
    return y * (dy - _sum(dy * y, (axis,)))


def softmax_grad_from_axis(dy: np.ndarray, y: np.ndarray, axis: int) -> Any:
    return y * (dy - _sum(dy * y, _trailing(y, axis)))


def log_softmax_grad_on_axis(dy: np.ndarray, y: np.ndarray, axis: int) -> Any:
    return dy - np.exp(y) * _sum(dy, (axis,))


def log_softmax_grad_from_axis(dy: np.ndarray, y: np.ndarray, axis: int) -> Any:
    return dy - np.exp(y) * _sum(dy, _trailing(y, axis))
