"""Element-wise mathematics, logic, comparison and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from .call import Array, Call, axis_in, is_float, kernel, require, widened

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str = "none") -> Any:
    require(approximate in ("none", "tanh"))
    if approximate == "none":
        return x * (1 + _erf(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


# Functions of real numbers, computed in double precision. Attributes come as keywords.
_REAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Exp", "Log", "Sqrt")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{f}": getattr(np, f"arc{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Reciprocal": np.reciprocal,
    "Erf": _erf,
    "Gelu": _gelu,
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Swish": lambda x, alpha=1.0: x * _sigmoid(alpha * x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "Celu": lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0),
    "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: (
        gamma * np.where(x > 0, x, alpha * np.expm1(x))
    ),
    "Shrink": lambda x, bias=0.0, lambd=0.5: np.select(
        [x < -lambd, x > lambd], [x + bias, x - bias]
    ),
    "Mean": lambda *xs: sum(xs) / len(xs),
}


def _operands(call: Call) -> list[Array]:
    arrays = call.arrays()
    call.reserve(np.broadcast_shapes(*(x.shape for x in arrays)))
    return arrays


@kernel(" ".join(_REAL))
def _real(call: Call) -> Any:
    require(is_float(call[0]))
    keywords = {name: call.attribute(name) for name in call.attributes}
    result = _REAL[call.op_type](*map(widened, _operands(call)), **keywords)
    return np.asarray(result).astype(call[0].dtype)


def _check_divisor(a: Array, b: Array) -> None:
    require(b.all())
    require(a.dtype.kind == "u" or not ((a == np.iinfo(a.dtype).min) & (b == -1)).any())


def _divide(a: Array, b: Array) -> Any:
    if is_float(a):
        return a / b
    _check_divisor(a, b)
    return (a - np.fmod(a, b)) // b


def _modulo(a: Array, b: Array, fmod: int = 0) -> Any:
    if not is_float(a):
        _check_divisor(a, b)
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _power(a: Array, b: Array) -> Any:
    real = np.power(a.astype(np.float64), b.astype(np.float64))
    if not is_float(a):
        # Runtimes take integer powers in floating point, which is exact only this far.
        require((b >= 0).all() and (b == np.floor(b)).all())
        require((abs(real) <= min(np.iinfo(a.dtype).max, 2**53)).all())
        return np.power(a, b.astype(np.int64))
    return real


def _shift(a: Array, b: Array, direction: str) -> Any:
    require(((b >= 0) & (b < 8 * a.itemsize)).all())
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](a, b)


def _prelu(x: Array, slope: Array) -> Any:
    return np.where(x < 0, x * np.broadcast_to(slope, x.shape), x)


def _sign(x: Array) -> Any:
    require(not np.isnan(x).any())
    return np.sign(x)


# Functions that are computed in their first operand's type.
_EXACT: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": _modulo,
    "Pow": _power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": _sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Relu": lambda x: np.maximum(x, np.zeros((), x.dtype)),
    "PRelu": _prelu,
    "Sum": lambda *xs: functools.reduce(np.add, map(widened, xs)),
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "BitShift": _shift,
    **dict.fromkeys(("Not", "BitwiseNot"), np.invert),
    **dict.fromkeys(("And", "BitwiseAnd"), np.bitwise_and),
    **dict.fromkeys(("Or", "BitwiseOr"), np.bitwise_or),
    **dict.fromkeys(("Xor", "BitwiseXor"), np.bitwise_xor),
}

# Functions whose result has the type that NumPy gives it.
_TESTS: dict[str, Callable[..., Any]] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))
    ),
    "Where": np.where,
}


@kernel(" ".join(_EXACT))
def _exact(call: Call) -> Any:
    keywords = {name: call.attribute(name) for name in call.attributes}
    if call.op_type == "Mod" and is_float(call[0]):
        require(keywords.get("fmod") or call.version >= 28)
    result = _EXACT[call.op_type](*_operands(call), **keywords)
    return np.asarray(result).astype(call[0].dtype, copy=False)


@kernel(" ".join(_TESTS))
def _test(call: Call) -> Any:
    return _TESTS[call.op_type](*_operands(call), **call.attributes)


@kernel("Clip")
def _clip(call: Call) -> Any:
    x = call[0]
    call.reserve(x.shape)
    for position, name, function in ((1, "min", np.maximum), (2, "max", np.minimum)):
        limit = call.attribute(name, call.optional(position))
        if limit is None:
            # The default is the largest finite number, which not every runtime clips to.
            require(not (np.isinf(x) & ((x < 0) == (name == "min"))).any())
            continue
        limit = np.asarray(limit).astype(x.dtype).reshape(())
        require(not np.isnan(limit))
        x = function(x, limit)
    return x


# The narrower types have rounding and saturation modes of their own.
_CASTABLE = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@kernel("Cast CastLike")
def _cast(call: Call) -> Any:
    x = call[0]
    call.reserve(x.shape)
    if call.op_type == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call.attribute("to"))
    else:
        dtype = call[1].dtype
    if dtype == x.dtype:
        return x
    require(x.dtype.name in _CASTABLE and dtype.name in _CASTABLE)
    if is_float(x) and dtype.kind in "iu":
        whole, limits = np.trunc(widened(x)), np.iinfo(dtype)
        require(((whole >= limits.min) & (whole < float(limits.max + 1))).all())
    result = x.astype(dtype)
    if is_float(result) and dtype.itemsize == 2 and x.itemsize >= 4 and x.dtype != np.float32:
        # Some runtimes round twice, by way of float.
        require(np.array_equal(result, x.astype(np.float32).astype(dtype), equal_nan=True))
    return result


@kernel("Softmax LogSoftmax")
def _softmax(call: Call) -> Any:
    call.reserve(call[0].shape)
    x = widened(call[0])
    require(np.isfinite(x).all())
    axis = axis_in(call.attribute("axis", -1 if call.version >= 13 else 1), x.ndim)
    axes = (axis,) if call.version >= 13 else tuple(range(axis, x.ndim))
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    logarithm = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return (np.exp(logarithm) if call.op_type == "Softmax" else logarithm).astype(call[0].dtype)
