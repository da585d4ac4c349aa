"""Arithmetic, logic and comparison, on operands that broadcast."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import require
from ..call import Call
from ..computation import Array, Computation, is_float, widened
from ..contents import OnSizes, broadcast, equal, folding, less, like_operands, negated, strict
from ..early import add_trailing_axes
from ..edits import refuse
from ..inference import Inference
from ..record import Change, Trait, define
from ..shapes import Fact, dims
from ..shapes.polynomial import Dim, exact_quotient
from ..sizing import Rebuild, Sizing
from ..ties import from_the_end
from .unary import STEP, on_elements


def _check_divisor(a: Array, b: Array) -> None:
    require(b.all())
    require(a.dtype.kind == "u" or not ((a == np.iinfo(a.dtype).min) & (b == -1)).any())


def _divide(a: Array, b: Array) -> Any:
    if is_float(a):
        return a / b
    _check_divisor(a, b)
    return (a - np.fmod(a, b)) // b


def _modulo(a: Array, b: Array, fmod: int) -> Any:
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


def _divide_sizes(a: Dim, b: Dim) -> Dim | None:
    """Division that rounds toward zero."""
    if b == 0:
        return None
    for x, x_sign in ((a, 1), (-a, -1)):
        for y, y_sign in ((b, 1), (-b, -1)):
            if dims.at_least(x, 0) and dims.at_least(y, 0):
                return x // y * (x_sign * y_sign)
    return exact_quotient(a, b)


def _modulo_of_sizes(a: Dim, b: Dim) -> Dim | None:
    """Where `fmod` makes no difference."""
    return a % b if b != 0 and dims.at_least(a, 0) and dims.at_least(b, 0) else None


def _same_shapes(call: Call) -> None:
    shapes = [call.body.facts.shape(value) for value in call.arguments["data_0"]]
    if len(shapes) > 1 and any(shape is None or shape != shapes[0] for shape in shapes):
        refuse(call, "does not broadcast before opset 8")


def _integer_remainder(call: Call) -> None:
    if not call.get("fmod") and call.dtype().is_floating_point():
        refuse(call, "needs fmod=1 for floats before opset 28")


def _slope_from_the_end(call: Call) -> None:
    slope = call.shape("slope")
    if all(size == 1 for size in slope):
        return
    if len(slope) == 1:
        add_trailing_axes(call, "slope", call.rank() - 2)
    elif len(slope) not in (call.rank() - 1, call.rank()):
        refuse(call, "has a slope for each channel before opset 7")


def _one_slope(call: Call) -> None:
    if any(size != 1 for size in call.shape("slope")):
        refuse(call, "has a slope for each channel before opset 7")


def _mod(call: Computation) -> Any:
    require(not is_float(call[0]) or call.get("fmod") or call.signature.version >= 28)
    return on_elements(_modulo)(call)


def _operator(
    names: str,
    traits: Trait,
    function: Callable[..., Any],
    on_sizes: OnSizes | None = None,
    **parts: Any,
) -> None:
    usual = {"shape": like_operands(on_sizes), "kernel": on_elements(function)}
    define(names, traits, ties=from_the_end, **usual | parts)


def _variadic(
    name: str, traits: Trait, combine: Callable[..., Any], on_sizes: Callable[[Dim, Dim], Dim]
) -> None:
    def function(*xs: Array) -> Any:
        return functools.reduce(combine, xs if traits & Trait.EXACT else map(widened, xs))

    _operator(name, traits, function, folding(on_sizes), changes=_BROADCASTS_SINCE_8)


def _test(
    name: str, traits: Trait, function: Callable[..., Any], on_sizes: OnSizes, **parts: Any
) -> None:
    shape = partial(broadcast, dtype=ir.DataType.BOOL, function=on_sizes)
    kernel = on_elements(function, typed=False)
    define(name, traits, shape=shape, kernel=kernel, ties=from_the_end, **parts)


_BROADCASTS_SINCE_8 = {8: Change(down=_same_shapes)}
_SUM = Trait.ARITHMETIC | Trait.ADDS
_PRODUCT = Trait.ARITHMETIC | Trait.MULTIPLIES | Trait.UNDERFLOWS
_EXTREME = Trait.EXACT | Trait.SIZE_MATH | Trait.PICKS_BY_ORDER
_BASIC = Trait.SIZE_MATH | Trait.ROUNDS_ONCE
_COMPARISON = STEP | Trait.SIZE_MATH

_operator("Add", _SUM | _BASIC, np.add, folding(operator.add))
_operator("Sub", _SUM | _BASIC, np.subtract, strict(operator.sub))
_MEAN = Sizing(Rebuild.MEAN)
_operator("Mul", _PRODUCT | _BASIC, np.multiply, folding(operator.mul), sizing=_MEAN)
_operator("Div", _PRODUCT | _BASIC | Trait.POLE, _divide, strict(_divide_sizes), sizing=_MEAN)
_operator(
    "Mod",
    _BASIC,
    _modulo,
    strict(_modulo_of_sizes),
    kernel=_mod,
    truncates=(0, 1),
    changes={28: Change(down=_integer_remainder)},
)
_operator("Pow", _PRODUCT | Trait.POLE, _power, shape=lambda site: broadcast(site, site.dtype))
_operator("PRelu", Trait.MULTIPLIES, _prelu, changes={7: Change(_slope_from_the_end, _one_slope)})
_operator("BitShift", Trait.NONE, _shift, choices={"direction": ("LEFT", "RIGHT")})
_operator("BitwiseAnd", Trait.NONE, np.bitwise_and)
_operator("BitwiseOr", Trait.NONE, np.bitwise_or)
_operator("BitwiseXor", Trait.NONE, np.bitwise_xor)
_operator("Mean", _SUM, lambda *xs: sum(map(widened, xs)) / len(xs), changes=_BROADCASTS_SINCE_8)
_variadic("Sum", _SUM, np.add, operator.add)
_variadic("Min", _EXTREME, np.minimum, dims.minimum)
_variadic("Max", _EXTREME, np.maximum, dims.maximum)
_test(
    "And", Trait.NONE, np.bitwise_and, lambda a, b: 0 if 0 in (a, b) else 1 if a == b == 1 else None
)
_test(
    "Or", Trait.NONE, np.bitwise_or, lambda a, b: 1 if 1 in (a, b) else 0 if a == b == 0 else None
)
_test("Xor", Trait.NONE, np.bitwise_xor, lambda a, b: negated(equal(a, b)))
_test("Equal", _COMPARISON, np.equal, equal, truncates=(0, 1))
_test("Less", _COMPARISON, np.less, less)
_test("Greater", _COMPARISON, np.greater, lambda a, b: less(b, a))
_test("LessOrEqual", _COMPARISON, np.less_equal, lambda a, b: negated(less(b, a)))
_test("GreaterOrEqual", _COMPARISON, np.greater_equal, lambda a, b: negated(less(a, b)))


def _where(condition: Dim | None, a: Dim | None, b: Dim | None) -> Dim | None:
    return a if condition == 1 or a == b else b if condition == 0 else None


def _select(site: Inference) -> Fact:
    return broadcast(site, site.inputs[1].dtype or site.inputs[2].dtype, _where)


define(
    "Where",
    Trait.EXACT,
    shape=_select,
    kernel=on_elements(np.where, typed=False),
    ties=from_the_end,
)
