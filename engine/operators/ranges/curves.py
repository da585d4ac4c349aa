"""The ranges of real functions of one element, read off their kernels at a few points."""

from __future__ import annotations

import math

import numpy as np

from ..computation import evaluate
from ..inference import NotKnownError
from ..record import Trait, record_of
from .interval import ANYTHING, Interval, epsilon, largest, of_array, padded
from .operands import Operands, transfers

# Runtimes approximate these functions, by this much relative to the result and absolutely.
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-5, 1e-6
# Where a function is defined. Beyond that it is NaN.
_DOMAINS = {
    **dict.fromkeys(("Log", "Sqrt"), (0, math.inf)),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), (-1, 1)),
    "Log1p": (-1, math.inf),
    "Acosh": (1, math.inf),
}
# These fall a little below zero before they rise, to no less than this.
_DIPS = {"Gelu": -0.171, "Mish": -0.309, "HardSwish": -0.376, "Swish": -0.279}
# Their kernels keep the sign of the exact result.
_KEEP_SIGN = ("Exp", "Sqrt", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Cosh", "Softplus")


@transfers(
    "Exp Expm1 Log Log1p Sqrt Erf Sigmoid Softplus Softsign HardSigmoid LeakyRelu ThresholdedRelu "
    "Elu Celu Selu Tanh Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Gelu Mish HardSwish Swish"
)
def _curve(x: Operands) -> Interval:
    """Each is monotone on either side of zero, but for its dip."""
    name, operand, top = x.node.op_type, x[0], largest(x.dtype)
    if operand.nan:  # which some kernels turn into a number
        operand = ANYTHING
    first, last = _DOMAINS.get(name, (-math.inf, math.inf))
    low, high = operand.clamped(max(first, -top), min(last, top))[:2]
    inner = [point for point in (-1e-300, 0, 1e-300, 1 - 2**-53, 2**-53 - 1) if low < point < high]
    at_finite = _values_at(x, [low, high, *inner])
    ends = ((-math.inf, operand.minus_inf), (math.inf, operand.plus_inf))
    at_infinite = _values_at(x, [end for end, may_be in ends if may_be])
    found = of_array(np.concatenate([at_finite, at_infinite]))
    if name in _DIPS and operand.low < 0:
        alpha = x.get("alpha") if name == "Swish" else 1
        if alpha <= 0:
            return ANYTHING
        found = found.between(min(found.low, _DIPS[name] / alpha), max(found.high, 0))
    if np.isinf(at_finite).any():  # on the way to a pole or an overflow it takes every value
        explodes = record_of(name).has(Trait.EXPLODES) or name not in _DOMAINS
        reach = top if explodes else 750
        found = found.between(
            -reach if found.minus_inf else found.low, reach if found.plus_inf else found.high
        )
    elif operand.magnitude == math.inf and not operand.extreme:
        # What grows no faster than its operand stays of ordinary size.
        low, high = (
            math.copysign(math.inf, end) if abs(end) > math.sqrt(top) / 2 else end
            for end in found[:2]
        )
        found = found.between(low, high)
    is_outside = operand.least < first or operand.greatest > last
    is_unsafe = operand.infinite or operand.extreme
    nan = found.nan or operand.nan or is_outside or (is_unsafe and name in _DIPS)
    return _with_error(found._replace(nan=nan, whole=False), x)


def _values_at(x: Operands, points: list[float]) -> np.ndarray:
    if not points:
        return np.zeros(0)
    attributes = {name: x.get(name) for name in x.site.signature.attributes}
    found = evaluate(x.node.op_type, x.site.version, [np.array(points, np.float64)], attributes)
    if found is None:
        raise NotKnownError
    return found[0]


def _with_error(exact: Interval, x: Operands) -> Interval:
    name, relative = x.node.op_type, max(_RELATIVE_ERROR, 2 * epsilon(x.dtype))
    if name == "Sqrt":
        return padded(exact, epsilon(x.dtype))
    found = padded(exact, relative, max(_ABSOLUTE_ERROR, epsilon(x.dtype)))
    if name == "Exp":  # its error is relative, until it underflows
        found = padded(exact, relative, 1e-37)
    elif name not in _KEEP_SIGN and name != "Sigmoid":
        error = max(_ABSOLUTE_ERROR, epsilon(x.dtype))
        found = found.between(
            min(found.low, exact.low - error), max(found.high, exact.high + error)
        )
    return found.clamped(0, 1) if name == "HardSigmoid" else found


@transfers("Sin Cos")
def _wave(x: Operands) -> Interval:
    return padded(Interval(-1, 1, nan=not x[0].is_finite), _RELATIVE_ERROR)


@transfers("Tan")
def _tangent(x: Operands) -> Interval:
    """No float is close enough to a pole for more, but float16 cannot hold as much."""
    return Interval(-1e19, 1e19, nan=not x[0].is_finite)


@transfers("Shrink")
def _shrink(x: Operands) -> Interval:
    reach = x[0].magnitude + abs(x.get("bias"))
    return x[0].between(-reach, reach)._replace(whole=False)
