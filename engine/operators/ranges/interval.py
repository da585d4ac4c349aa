"""What is known of the elements of a tensor, and arithmetic on such statements.

The arithmetic here is exact. `fitted` then accounts for an element type: it rounds outward, and
notes an overflow of floats or a wrap-around of integers.
"""

from __future__ import annotations

import math
from functools import cache, reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from ..computation import Array
from ..numbers import limits

_USUAL_FLOATS = frozenset(ir.DataType[name] for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"))
_EXTREME_HALF = 2**12


class Interval(NamedTuple):
    """What holds of every element of a value, on every run that does not fail.

    `low` and `high` bound the finite elements. For an integer type they are Python integers. For a
    float type they may be infinite, which means that no bound is known: whether an element can be
    infinite is told by `minus_inf` and `plus_inf` alone.
    """

    low: float = -math.inf
    high: float = math.inf
    nan: bool = False
    minus_inf: bool = False
    plus_inf: bool = False
    #: Every finite element is a whole number.
    whole: bool = False
    #: It may come near the limit of its float type. Other values without a bound are taken to be of
    #: ordinary size, so that their sums and products are finite.
    extreme: bool = False
    #: The model's inputs for which a narrower range could narrow this one.
    inputs: frozenset[str] = frozenset()
    #: Whether fixed sizes could narrow it.
    sizes: bool = False

    @property
    def infinite(self) -> bool:
        """Whether an element may be infinite."""
        return self.minus_inf or self.plus_inf

    @property
    def is_finite(self) -> bool:
        return not (self.nan or self.minus_inf or self.plus_inf)

    @property
    def least(self) -> float:
        """The lower bound of all elements but NaN."""
        return -math.inf if self.minus_inf else self.low

    @property
    def greatest(self) -> float:
        """The upper bound of all elements but NaN."""
        return math.inf if self.plus_inf else self.high

    @property
    def magnitude(self) -> float:
        """The largest magnitude of a finite element."""
        return max(-self.low, self.high)

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def lies_within(self, low: float, high: float) -> bool:
        """Whether every element is a finite number between these two."""
        return self.is_finite and low <= self.low and self.high <= high

    def holds(self, array: Array) -> bool:
        """Whether it is true of these elements."""
        found = of_array(array)
        if (
            found.nan > self.nan
            or found.minus_inf > self.minus_inf
            or found.plus_inf > self.plus_inf
        ):
            return False
        if not np.isfinite(array).any():
            return True
        return self.low <= found.low and found.high <= self.high and found.whole >= self.whole

    def between(self, low: float, high: float) -> Interval:
        """The same with other bounds."""
        return self._replace(low=low, high=high)

    def clamped(self, low: float, high: float) -> Interval:
        """The same with its bounds moved into these."""
        return self.between(min(max(self.low, low), high), max(min(self.high, high), low))

    def __str__(self) -> str:
        bounds = "any finite number"
        if math.isfinite(self.low) and math.isfinite(self.high):
            bounds = f"{self.low:g} to {self.high:g}"
        elif math.isfinite(self.low):
            bounds = f"{self.low:g} or more"
        elif math.isfinite(self.high):
            bounds = f"{self.high:g} or less"
        others = {"-inf": self.minus_inf, "inf": self.plus_inf, "NaN": self.nan}
        return " or ".join([bounds, *(name for name, may_be in others.items() if may_be)])


FINITE = Interval()
ANYTHING = Interval(nan=True, minus_inf=True, plus_inf=True, extreme=True)
TRUTH = Interval(0, 1, whole=True)


def exactly(number: float) -> Interval:
    if math.isfinite(number):
        return Interval(number, number, whole=number == int(number))
    return Interval(0, 0, math.isnan(number), number < 0, number > 0, whole=True)


def integers(low: float, high: float) -> Interval:
    return Interval(low, high, whole=True)


def of_array(array: Array) -> Interval:
    """Where it has no finite element, the bounds are 0."""
    if array.dtype.kind in "OSUc":
        return ANYTHING
    if array.dtype.kind in "iub":
        return integers(int(array.min()), int(array.max())) if array.size else exactly(0)
    if array.dtype.kind != "f":
        array = array.astype(np.float32)
    is_finite = np.isfinite(array)
    finite, others = (array, array.ravel()[:0]) if is_finite.all() else (array[is_finite], array)
    return Interval(
        float(finite.min()) if finite.size else 0,
        float(finite.max()) if finite.size else 0,
        bool(np.isnan(others).any()),
        bool(np.isneginf(others).any()),
        bool(np.isposinf(others).any()),
        bool((finite == np.floor(finite)).all()),
    )


@cache
def of_type(dtype: ir.DataType | None) -> Interval:
    """All that the type can hold."""
    return integers(*limits(dtype)) if dtype is not None and is_discrete(dtype) else ANYTHING


def is_discrete(dtype: ir.DataType | None) -> bool:
    return dtype is not None and (dtype == ir.DataType.BOOL or dtype.is_integer())


def union(first: Interval, *others: Interval) -> Interval:
    """What holds of a value whose elements come from any of these."""
    return reduce(_union, others, first)


def _union(a: Interval, b: Interval) -> Interval:
    return Interval(
        min(a.low, b.low),
        max(a.high, b.high),
        a.nan or b.nan,
        a.minus_inf or b.minus_inf,
        a.plus_inf or b.plus_inf,
        a.whole and b.whole,
        a.extreme or b.extreme,
        a.inputs if b.inputs <= a.inputs else a.inputs | b.inputs,
        a.sizes or b.sizes,
    )


def intersection(a: Interval, b: Interval) -> Interval:
    """What holds of a value of which both hold. It depends on what `a` depends on."""
    return a.clamped(b.low, b.high)._replace(
        nan=a.nan and b.nan,
        minus_inf=a.minus_inf and b.minus_inf,
        plus_inf=a.plus_inf and b.plus_inf,
        whole=a.whole or b.whole,
        extreme=a.extreme and b.extreme,
    )


def negative(x: Interval) -> Interval:
    return x._replace(low=-x.high, high=-x.low, minus_inf=x.plus_inf, plus_inf=x.minus_inf)


def absolute(x: Interval) -> Interval:
    low = max(x.low, -x.high, 0)
    return x._replace(low=low, high=x.magnitude, minus_inf=False, plus_inf=x.infinite)


def add(a: Interval, b: Interval) -> Interval:
    low, high = a.low + b.low, a.high + b.high
    overflows = a.extreme and b.extreme
    return Interval(
        low,
        high,
        a.nan or b.nan or (a.plus_inf and b.minus_inf) or (a.minus_inf and b.plus_inf),
        a.minus_inf or b.minus_inf or (overflows and low == -math.inf and max(a.low, b.low) < 0),
        a.plus_inf or b.plus_inf or (overflows and high == math.inf and min(a.high, b.high) > 0),
        a.whole and b.whole,
        a.extreme or b.extreme,
    )._replace(**_overflow_of_double(a, b, low, high))


def multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = min(corners), max(corners)
    overflows = (a.extreme and b.magnitude > 1) or (b.extreme and a.magnitude > 1)
    minus_inf, plus_inf = overflows and low == -math.inf, overflows and high == math.inf
    for x, y in ((a, b), (b, a)):
        minus_inf |= (x.plus_inf and y.least < 0) or (x.minus_inf and y.greatest > 0)
        plus_inf |= (x.plus_inf and y.greatest > 0) or (x.minus_inf and y.least < 0)
    nan = a.nan or b.nan or (a.infinite and b.may_be_zero) or (b.infinite and a.may_be_zero)
    return Interval(
        low, high, nan, minus_inf, plus_inf, a.whole and b.whole, a.extreme or b.extreme
    )._replace(**_overflow_of_double(a, b, low, high))


def _overflow_of_double(a: Interval, b: Interval, low: float, high: float) -> dict[str, Any]:
    """Where bounds that are known give one that is infinite, Python's own floats overflowed."""
    if math.inf in (a.magnitude, b.magnitude):
        return {}
    ends = {"minus_inf": low == -math.inf, "plus_inf": high == math.inf}
    return {name: True for name, is_infinite in ends.items() if is_infinite}


def square(x: Interval) -> Interval:
    size = absolute(x)
    return multiply(size, size)._replace(nan=x.nan)


def maximum(a: Interval, b: Interval) -> Interval:
    """Runtimes differ on whether NaN or the other operand is the result."""
    every = union(a, b)
    low = max(a.least if not a.nan else -math.inf, b.least if not b.nan else -math.inf, every.low)
    minus_inf = every.minus_inf and (a.minus_inf or a.nan) and (b.minus_inf or b.nan)
    return every._replace(low=low, minus_inf=minus_inf)


def minimum(a: Interval, b: Interval) -> Interval:
    return negative(maximum(negative(a), negative(b)))


def padded(x: Interval, relative: float, absolute: float = 0) -> Interval:
    """Wider by the error of a computation, which changes no sign."""
    low = x.low - abs(x.low) * relative - absolute if math.isfinite(x.low) else x.low
    high = x.high + abs(x.high) * relative + absolute if math.isfinite(x.high) else x.high
    return x.between(max(low, 0) if x.low >= 0 else low, min(high, 0) if x.high <= 0 else high)


@cache
def epsilon(dtype: ir.DataType | None) -> float:
    """The gap between 1 and the next number."""
    return float(ml_dtypes.finfo(dtype.numpy()).eps) if dtype in _USUAL_FLOATS and dtype else 1.0


@cache
def largest(dtype: ir.DataType | None) -> float:
    """The largest finite float. Of an unknown type, that of float."""
    return float(limits(dtype if dtype and dtype.is_floating_point() else ir.DataType.FLOAT)[1])


def is_extreme(magnitude: float, dtype: ir.DataType | None) -> bool:
    """Whether its square overflows. In float16, which holds little, it takes more than that."""
    return magnitude >= (
        _EXTREME_HALF if dtype == ir.DataType.FLOAT16 else math.sqrt(largest(dtype))
    )


def fitted(x: Interval, dtype: ir.DataType | None) -> Interval:
    """What holds once the elements are stored in this type."""
    if dtype is None or not (is_discrete(dtype) or dtype in _USUAL_FLOATS):
        return ANYTHING
    if is_discrete(dtype):
        every = of_type(dtype)
        if not x.lies_within(every.low, every.high):
            return every
        return integers(math.floor(x.low), math.ceil(x.high))
    top = largest(dtype)
    # A little beyond the largest number still rounds to it.
    edge = top * (1 + epsilon(dtype) / 8)
    low, high = _rounded(x.low, dtype, -math.inf), _rounded(x.high, dtype, math.inf)
    known = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0)
    if dtype == ir.DataType.FLOAT16:  # a runtime may go on in float with what would overflow
        low, high = -math.inf if x.low < -edge else low, math.inf if x.high > edge else high
    return Interval(
        low,
        high,
        x.nan,
        x.minus_inf or -math.inf < x.low < -edge or x.high < -edge,
        x.plus_inf or math.inf > x.high > edge or x.low > edge,
        x.whole,
        is_extreme(known, dtype) or (x.extreme and math.inf in (-low, high)),
    )


def _rounded(end: float, dtype: ir.DataType, toward: float) -> float:
    """The nearest finite number of the type in that direction, or else the last one."""
    top = largest(dtype)
    if end == toward or end == 0:
        return float(end)
    if abs(end) >= top:
        return top if end > 0 else -top
    scalar = dtype.numpy().type
    near = scalar(float(end))
    falls_short = float(near) < end if toward > 0 else float(near) > end
    with np.errstate(all="ignore"):
        return float(np.nextafter(near, scalar(toward)) if falls_short else near)
