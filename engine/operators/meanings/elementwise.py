"""The meanings of the operators that compute each element from those in the same place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import UndefinedError
from ..numbers import limits
from .operands import TermOperands, computing_sort, converted, each, means
from .terms import (
    Term,
    apply,
    at_most,
    cast,
    equal,
    extreme,
    floor,
    greater,
    inexact,
    is_finite,
    is_nan,
    less,
    maximum,
    minimum,
    opaque,
    require,
    smooth,
    sort_of,
    sqrt,
    total,
    where,
)

exp, log = partial(smooth, "exp"), partial(smooth, "log")


def _by_element(function: Callable[..., Term], call: TermOperands) -> Any:
    """Attributes come as keywords, and those that are floats as terms."""
    keywords = {
        name: call.number(name) if formal.type is ir.AttributeType.FLOAT else call.get(name)
        for name, formal in call.signature.attributes.items()
    }
    return each(partial(function, **keywords), *(call[i] for i in range(len(call.inputs))))


def _exact(name: str, function: Callable[..., Term]) -> None:
    means(name, partial(_by_element, function))


def _inexact(name: str, formula: Callable[..., Term]) -> None:
    """For an operator whose kernels round in their own ways."""

    def function(*xs: Term, **keywords: Any) -> Term:
        numbers = {key: x for key, x in keywords.items() if isinstance(x, Term)}
        switches = [x for key, x in keywords.items() if key not in numbers]
        typed = {key: cast(x, xs[0].sort) for key, x in numbers.items()}
        return inexact(
            f"{name}{switches}", formula(*xs, **keywords | typed), *xs, *numbers.values()
        )

    _exact(name, function)


def sigmoid(x: Term) -> Term:
    return 1 / (1 + exp(-x))


def tanh(x: Term) -> Term:
    return 1 - 2 / (exp(2 * x) + 1)


def _gelu(x: Term, approximate: str) -> Term:
    """With its numbers rounded to the operand's type, as in ONNX's function body."""
    if approximate == "none":
        return x * 0.5 * (1 + smooth("erf", x / math.sqrt(2)))
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def _unit_interval(x: Term) -> Term:
    return minimum(maximum(x, 0), 1)


def _elu(x: Term, alpha: Term) -> Term:
    return where(less(x, 0), alpha * (exp(x) - 1), x)


def _celu(x: Term, alpha: Term) -> Term:
    require(~equal(alpha, 0))
    return maximum(x, 0) + minimum(alpha * (exp(x / alpha) - 1), 0)


_INEXACT: dict[str, Callable[..., Term]] = {
    "Sigmoid": sigmoid,
    "Tanh": tanh,
    "Gelu": _gelu,
    "Tan": lambda x: smooth("sin", x) / smooth("cos", x),
    "Sinh": lambda x: (exp(x) - exp(-x)) * 0.5,
    "Cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "Expm1": lambda x: exp(x) - 1,
    "Log1p": lambda x: log(1 + x),
    "Softplus": lambda x: log(1 + exp(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * tanh(log(1 + exp(x))),
    "Swish": lambda x, alpha: x * sigmoid(alpha * x),
    "SwiGLU": lambda gate, x, alpha: gate * sigmoid(alpha * gate) * x,
    "GeGLU": lambda gate, x, approximate: _gelu(gate, approximate) * x,
    "HardSigmoid": lambda x, alpha, beta: _unit_interval(alpha * x + beta),
    "HardSwish": lambda x: x * _unit_interval(x / 6 + 0.5),
    "Elu": _elu,
    "Celu": _celu,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Mean": lambda *xs: total(xs) / len(xs),
}
for _name, _formula in _INEXACT.items():
    _inexact(_name, _formula)
for _name in "Exp Log Erf Sin Cos Asin Acos Atan Asinh Acosh Atanh".split():
    _exact(_name, partial(smooth, _name.lower()))


def _leaky_relu(x: Term, alpha: Term) -> Term:
    wide = computing_sort(x.sort)
    return where(less(x, 0), cast(cast(x, wide) * cast(alpha, wide), x.sort), x)


def _thresholded_relu(x: Term, alpha: Term) -> Term:
    wide = computing_sort(x.sort)
    return where(greater(cast(x, wide), cast(alpha, wide)), x, 0)


def _shrink(x: Term, bias: Term, lambd: Term) -> Term:
    if not x.sort.is_float:
        return opaque("Shrink", x, bias, lambd)
    wide, shift, bound = (cast(term, computing_sort(x.sort)) for term in (x, bias, lambd))
    above = where(greater(wide, bound), wide - shift, 0)
    return cast(where(less(wide, -bound), wide + shift, above), x.sort)


def _sign(x: Term) -> Term:
    return where(greater(x, 0), x.like(1), where(less(x, 0), x.like(-1), x))


def _mod(a: Term, b: Term, fmod: int) -> Term:
    remainder = opaque("fmod", a, b) if a.sort.is_float else a - a / b * b
    if fmod:
        return remainder
    has_other_sign = (less(remainder, 0) & greater(b, 0)) | (greater(remainder, 0) & less(b, 0))
    return where(has_other_sign, remainder + b, remainder)


def _power(x: Term, exponent: Term) -> Term:
    if exponent.equals(1):
        return x
    if exponent.op != "constant" or not x.sort.is_float:
        return opaque("Pow", x, exponent)
    size = abs(exponent.value)
    if size == 0.5:
        formula = where(less(x, 0) & ~is_finite(x), -x, sqrt(x))
    elif size in (1, 2, 3, 4):
        formula = math.prod([x] * int(size), start=x.like(1))
    else:
        return opaque("Pow", x, exponent)
    return inexact("Pow", formula if exponent.value > 0 else 1 / formula, x, exponent)


def _shift(x: Term, amount: Term, direction: str) -> Term:
    require(~less(amount, 0) & less(amount, x.sort.bits))
    return apply(direction.lower(), x, amount)


def _is_infinite(x: Term, detect_negative: int, detect_positive: int) -> Term:
    ends = [-math.inf] if detect_negative else []
    ends += [math.inf] if detect_positive else []
    return ~x.pool.every(~equal(x, end) for end in ends)


_EXACT: dict[str, Callable[..., Term]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Neg": operator.neg,
    "Abs": operator.abs,
    "Mod": _mod,
    "Pow": _power,
    "Sqrt": sqrt,
    "Reciprocal": lambda x: 1 / x,
    "Sum": lambda *xs: xs[0] + xs[1] if len(xs) == 2 else total(xs),
    "Max": lambda *xs: extreme("max", xs),
    "Min": lambda *xs: extreme("min", xs),
    "Relu": lambda x: maximum(x, 0),
    "PRelu": lambda x, slope: where(less(x, 0), x * slope, x),
    "LeakyRelu": _leaky_relu,
    "ThresholdedRelu": _thresholded_relu,
    "Shrink": _shrink,
    "Sign": _sign,
    "Floor": floor,
    "Ceil": lambda x: -floor(-x),
    "Round": partial(apply, "round"),
    "And BitwiseAnd": operator.and_,
    "Or BitwiseOr": operator.or_,
    "Xor BitwiseXor": operator.xor,
    "Not BitwiseNot": operator.invert,
    "BitShift": _shift,
    "Equal": equal,
    "Less": less,
    "Greater": greater,
    "LessOrEqual": at_most,
    "GreaterOrEqual": lambda a, b: at_most(b, a),
    "IsNaN": is_nan,
    "IsInf": _is_infinite,
    "Where": where,
}
for _name, _formula in _EXACT.items():
    _exact(_name, _formula)


def _clip(call: TermOperands) -> Any:
    """A bound that is left out is the type's limit. Runtimes differ on one that is NaN."""
    x, sort = call[0], call.sort()
    ends = limits(ir.DataType.from_numpy(sort.dtype))
    for position, name, bounded in ((1, "min", maximum), (2, "max", minimum)):
        if call.has(position):
            if call[position].size != 1:
                raise UndefinedError
            bound = call[position].item()
        elif name in call.signature.attributes:
            bound = call.number(name, sort)
        else:
            bound = call.pool.constant(ends[position - 1], sort)
        require(~is_nan(bound))
        x = each(bounded, x, bound)
    return x


def _cast(call: TermOperands) -> Any:
    is_like = call.signature.name == "CastLike"
    sort = call.sort(1) if is_like else sort_of(np.dtype(ir.DataType(call.get("to")).numpy()))
    return converted(call[0], sort)


means("Clip", _clip)
means("Cast CastLike", _cast)
