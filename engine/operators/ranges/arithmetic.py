"""The ranges of arithmetic, comparisons, selections and casts."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
import onnx_ir as ir

from ..numbers import limits
from .interval import (
    ANYTHING,
    TRUTH,
    Interval,
    absolute,
    add,
    epsilon,
    exactly,
    fitted,
    integers,
    intersection,
    is_discrete,
    is_extreme,
    largest,
    maximum,
    minimum,
    multiply,
    negative,
    of_type,
    padded,
    square,
    union,
)
from .operands import Operands, made_by, transfers

_ZERO = exactly(0)
_ORDERS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
# The magnitude that a float16 value without a bound is taken to stay below.
_ORDINARY_HALF = 2**7
# A tensor of ordinary size is all zeros, and gets the scale 1, or else gets a larger one than this.
_LEAST_SCALE = 2**-99


def sum_of(a: Interval, b: Interval, dtype: ir.DataType | None) -> Interval:
    total = add(a, b)
    if dtype == ir.DataType.FLOAT16 and total.extreme:
        # The type is so narrow that an ordinary value takes its lowest number to -inf.
        ordinary = [
            x.clamped(-_ORDINARY_HALF, _ORDINARY_HALF) if not x.extreme else x for x in (a, b)
        ]
        found = fitted(add(*ordinary), dtype)
        total = total._replace(
            minus_inf=total.minus_inf or found.minus_inf, plus_inf=total.plus_inf or found.plus_inf
        )
    return total if is_discrete(dtype) else fitted(total, dtype)


@transfers("Add Sum")
def _add(x: Operands) -> Interval:
    return reduce(lambda a, b: sum_of(a, b, x.dtype), x.given())


@transfers("Sub")
def _subtract(x: Operands) -> Interval:
    return sum_of(x[0], negative(x[1]), x.dtype)


@transfers("Mean")
def _mean(x: Operands) -> Interval:
    total = reduce(lambda a, b: sum_of(a, b, x.dtype), x.given())
    return padded(multiply(total, exactly(1 / len(x.node.inputs))), 2 * epsilon(x.dtype))


@transfers("Mul")
def _multiply(x: Operands) -> Interval:
    return square(x[0]) if x.node.inputs[0] is x.node.inputs[1] else multiply(x[0], x[1])


def reciprocal(x: Interval, dtype: ir.DataType | None) -> Interval:
    if x.may_be_zero:  # which may be -0, whatever the bounds
        return ANYTHING._replace(nan=x.nan)
    low, high = 1 / x.high, 1 / x.low
    found = Interval(low, high, x.nan, extreme=is_extreme(max(-low, high), dtype))
    return union(found, _ZERO) if x.infinite else found


def quotient(a: Interval, b: Interval, dtype: ir.DataType | None) -> Interval:
    """Of floats. A runtime may multiply by the reciprocal, which rounds once more."""
    if b.may_be_zero:
        return ANYTHING._replace(nan=a.nan or b.nan or a.may_be_zero or (a.infinite and b.infinite))
    return padded(multiply(a, reciprocal(b, dtype)), 2 * epsilon(dtype))._replace(whole=False)


@transfers("Reciprocal")
def _reciprocal(x: Operands) -> Interval:
    return padded(reciprocal(x[0], x.dtype), epsilon(x.dtype))


@transfers("Div")
def _divide(x: Operands) -> Interval:
    a, b = x[0], x[1]
    if not is_discrete(x.dtype):
        return quotient(a, b, x.dtype)
    # A run fails where the divisor is 0.
    divisors = [end for end in (b.low, -1, 1, b.high) if end and b.low <= end <= b.high] or [1]
    corners = [_cut_quotient(int(n), int(d)) for n in (a.low, a.high) for d in divisors]
    return integers(min(corners), max(corners))


def _cut_quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))


@transfers("Mod")
def _modulo(x: Operands) -> Interval:
    a, b = x[0], x[1]
    is_whole = is_discrete(x.dtype)
    reach = max(b.magnitude - 1, 0) if is_whole else absolute(b).greatest
    if x.get("fmod"):  # it has the sign of the dividend
        low, high = max(min(a.low, 0), -reach), min(max(a.high, 0), reach)
    else:
        low, high = -reach if b.least < 0 else 0, reach if b.greatest > 0 else 0
        high = min(high, a.high) if min(a.low, b.least) >= 0 else high
    if is_whole:
        return integers(low, high)
    nan = not a.is_finite or b.nan or b.may_be_zero
    found = Interval(low, high, nan, whole=a.whole and b.whole, extreme=a.extreme or b.extreme)
    return found if x.get("fmod") else found._replace(minus_inf=b.minus_inf, plus_inf=b.plus_inf)


@transfers("Pow")
def _power(x: Operands) -> Interval:
    base, exponent = x[0], x[1]
    if not exponent.is_finite:
        return ANYTHING
    is_fixed = exponent.low == exponent.high
    if is_fixed and exponent.whole and 1 <= abs(exponent.low) <= 8:
        count = int(abs(exponent.low))
        found = reduce(multiply, [square(base)] * (count // 2) + [base] * (count % 2))
        if is_discrete(x.dtype):  # runtimes take integer powers in floating point
            return found if exponent.low > 0 and found.magnitude <= 2**53 else ANYTHING
        found = fitted(padded(found, 8 * epsilon(x.dtype)), x.dtype)
        if exponent.low > 0:
            return found
        return padded(reciprocal(found, x.dtype), 8 * epsilon(x.dtype))
    if is_discrete(x.dtype) or base.least < 0 or not base.is_finite:
        return ANYTHING
    if base.low == 0 and exponent.low < 0:
        return ANYTHING._replace(nan=False)
    with np.errstate(all="ignore"):
        corners = np.power.outer([float(base.low), base.high], [float(exponent.low), exponent.high])
    low, high = float(corners.min()), float(corners.max())
    is_root = exponent.low >= 0 and exponent.high <= 1
    overflows = high == math.inf and not is_root
    found = Interval(min(low, largest(x.dtype)), high, plus_inf=overflows)
    return padded(found._replace(extreme=overflows or base.extreme), 8 * epsilon(x.dtype))


@transfers("PRelu")
def _prelu(x: Operands) -> Interval:
    return union(maximum(x[0], _ZERO), multiply(minimum(x[0], _ZERO), x[1]))


transfers("Max")(lambda x: reduce(maximum, x.given()))
transfers("Min")(lambda x: reduce(minimum, x.given()))
transfers("Neg")(lambda x: negative(x[0]))
transfers("Abs")(lambda x: absolute(x[0]))
transfers("Relu")(lambda x: maximum(x[0], _ZERO))


@transfers("Clip")
def _clip(x: Operands) -> Interval:
    found = x[0]
    for position, name, limit in ((1, "min", maximum), (2, "max", minimum)):
        if x.site.has(position):
            found = limit(found, x[position])
        elif name in x.site.arguments:
            found = limit(found, exactly(x.get(name)))
    if found.infinite:  # a bound that is left out may be the largest finite number
        top = largest(x.dtype) if x.site.version >= 11 else largest(None)
        ends = [end for end, may_be in ((-top, found.minus_inf), (top, found.plus_inf)) if may_be]
        return union(found, *map(exactly, ends))
    return found


@transfers("Floor Ceil Round")
def _round(x: Operands) -> Interval:
    step = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}[x.node.op_type]
    low, high = (float(step(float(end))) for end in x[0][:2])
    return x[0].between(low, high)._replace(whole=True)


@transfers("Sign")
def _sign(x: Operands) -> Interval:
    if x[0].nan:
        return integers(-1, 1)._replace(nan=True)
    return integers(*((end > 0) - (end < 0) for end in (x[0].least, x[0].greatest)))


@transfers("BitwiseAnd")
def _bitwise_and(x: Operands) -> Interval:
    highs = [operand.high for operand in x.given() if operand.low >= 0]
    return integers(0, min(highs)) if highs else _within_bits(x)


def _within_bits(x: Operands) -> Interval:
    every = union(*x.given())
    bits = int(max(every.high, -every.low - 1)).bit_length()
    return integers(0 if every.low >= 0 else -(2**bits), 2**bits - 1)


transfers("BitwiseOr BitwiseXor")(_within_bits)
transfers("BitwiseNot")(lambda x: integers(-x[0].high - 1, -x[0].low - 1))


@transfers("BitShift")
def _shift(x: Operands) -> Interval:
    a, by = x[0], x[1]
    if x.dtype is None or min(a.low, by.low) < 0 or by.high >= x.dtype.bitwidth:
        return ANYTHING
    if x.get("direction") == "LEFT":
        return integers(int(a.low) << int(by.low), int(a.high) << int(by.high))
    return integers(int(a.low) >> int(by.high), int(a.high) >> int(by.low))


def _truth(may_fail: bool, may_hold: bool) -> Interval:
    return TRUTH if may_fail == may_hold else exactly(int(may_hold))


transfers("And")(lambda x: minimum(x[0], x[1]))
transfers("Or")(lambda x: maximum(x[0], x[1]))
transfers("Not")(lambda x: integers(1 - x[0].high, 1 - x[0].low))
transfers("IsNaN")(lambda x: _truth(True, x[0].nan))
transfers("IsInf")(lambda x: _truth(True, x[0].infinite))


@transfers(" ".join(_ORDERS))
def _order(x: Operands) -> Interval:
    a, b = (x[0], x[1]) if x.node.op_type.startswith("Less") else (x[1], x[0])
    nan = a.nan or b.nan
    if x.node.op_type.endswith("OrEqual"):
        return _truth(nan or a.greatest > b.least, a.least <= b.greatest)
    return _truth(nan or a.greatest >= b.least, a.least < b.greatest)


@transfers("Equal")
def _equal(x: Operands) -> Interval:
    return _truth(True, x[0].least <= x[1].greatest and x[1].least <= x[0].greatest)


@transfers("Where")
def _where(x: Operands) -> Interval:
    condition = x[0]
    sides = [(1, True)] if condition.high else []
    sides += [] if condition.low else [(2, False)]
    return union(*(_given_condition(x, place, holds) for place, holds in sides))


def _given_condition(x: Operands, place: int, holds: bool) -> Interval:
    """The range of one side of a Where at the elements that are taken from it."""
    found, side, condition = x[place], x.node.inputs[place], x.node.inputs[0]
    if negation := made_by(condition, "Not"):
        condition, holds = negation.inputs[0], not holds
    test = made_by(condition, "IsNaN", "IsInf", "Equal", *_ORDERS)
    if test is None or side not in test.inputs:
        return found
    if test.op_type == "IsNaN":
        return found if holds else found._replace(nan=False)
    if test.op_type == "Equal":
        return found._replace(nan=False) if holds else found
    if test.op_type == "IsInf":
        ends = {"minus_inf": "detect_negative", "plus_inf": "detect_positive"}
        for end, name in ends.items():
            detects = test.attributes.get(name)
            if not holds and (detects is None or detects.value):
                found = found._replace(**{end: False})  # type: ignore[arg-type]
        return found
    is_first = test.inputs[0] is side
    other = test.inputs[1 if is_first else 0]
    bound = ANYTHING if other is None else x.of(other)
    if bound.nan and not holds:
        return found
    is_below = (test.op_type.startswith("Less") == is_first) == holds
    if is_below:
        allowed = ANYTHING._replace(high=bound.greatest, plus_inf=bound.plus_inf)
    else:
        allowed = ANYTHING._replace(low=bound.least, minus_inf=bound.minus_inf)
    return intersection(found, allowed._replace(nan=not holds))


@transfers("Cast CastLike")
def _cast(x: Operands) -> Interval:
    source = x[0]
    if x.dtype == ir.DataType.BOOL:
        return _truth(source.may_be_zero, source.magnitude > 0 or not source.is_finite)
    if is_discrete(x.dtype):
        if not source.is_finite or source.magnitude == math.inf:
            return ANYTHING
        if x.dtype and x.dtype.bitwidth < 8:  # runtimes round these in their own ways
            return source
        return integers(math.trunc(source.low), math.trunc(source.high))
    before = x.site.dtype
    if source.extreme and largest(before) > largest(x.dtype):
        return source.clamped(-largest(before), largest(before))
    return source


@transfers("QuantizeLinear")
def _quantize(x: Operands) -> Interval:
    return of_type(x.dtype)


@transfers("DynamicQuantizeLinear")
def _dynamic_quantize(x: Operands) -> list[Interval]:
    byte = integers(*limits(ir.DataType.UINT8))
    is_safe = x[0].is_finite and not x[0].extreme
    return [byte, Interval(_LEAST_SCALE, max(x[0].magnitude, 1)) if is_safe else ANYTHING, byte]


@transfers("DequantizeLinear")
def _dequantize(x: Operands) -> Interval:
    steps = add(x[0], negative(x.optional(2, _ZERO)))
    return padded(multiply(steps, x[1]), 2 * epsilon(x.dtype))
