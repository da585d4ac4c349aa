"""Decides a rule's `assumes` from the ranges of values and the bounds of sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.terms import Term

from ...graph.ranges import Interval, RangeAnalysis
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from ...operators.ranges.interval import exactly, largest, of_array
from ...operators.ranges.sizes import is_filled, of_size, with_filled_axes
from ...operators.shapes import Symbolic, dims
from .builder import Builder
from .builtins import FUNCTIONS
from .evaluator import Evaluator
from .values import COMPARISONS, compare, now, number

_PROPERTIES: dict[str, Callable[[Interval], bool]] = {
    "finite": lambda interval: interval.is_finite,
    "whole": lambda interval: (
        interval.is_finite
        and (interval.whole or interval.low == interval.high == int(interval.low))
    ),
}


class OutOfRange(Decline):
    """A value's range does not show what is assumed of it."""

    def __init__(self, value: ir.Value, interval: Interval) -> None:
        super().__init__(Cause.UNKNOWN, f"{_name(value)} may be {interval}")
        self.interval = interval


def prove(assumption: Term, evaluator: Evaluator, ranges: RangeAnalysis) -> None:
    """Declines unless the assumption follows. The nodes that its formula builds are released."""
    builder = Builder(evaluator.builder.body)
    try:
        if not evaluator.apart(builder, _functions(ranges)).holds(assumption):
            raise Decline(Cause.ASSUMPTION, "it is false")
    finally:
        builder.discard()


def _functions(ranges: RangeAnalysis) -> Mapping[str, Callable[..., Any]]:
    comparisons = {symbol: partial(_comparison, ranges, symbol) for symbol in COMPARISONS}
    properties = {name: partial(_has_property, ranges, name) for name in _PROPERTIES}
    return FUNCTIONS | comparisons | properties | {"abs": _abs, "size": _size}


def _is_computed(e: Evaluator, value: Any) -> bool:
    return is_tensor(value) and not e.facts.is_constant(value)


def _range(ranges: RangeAnalysis, e: Evaluator, value: Any) -> Interval:
    if not is_tensor(value):
        found = number(value, e.facts)
        return of_size(found) if isinstance(found, Symbolic) else exactly(found)
    if (array := e.facts.constant(value)) is not None:
        return of_array(array)
    e.surroundings()  # the range depends on all that lies upstream
    return ranges.of(value)


def _has_property(ranges: RangeAnalysis, name: str, e: Evaluator, value: Any) -> bool:
    value = now(value)
    if not _is_computed(e, value):
        return bool(FUNCTIONS[name](e, value))
    if not _PROPERTIES[name](interval := _range(ranges, e, value)):
        raise OutOfRange(value, interval)
    return True


def _abs(e: Evaluator, value: Any) -> Any:
    """Integers become doubles first, since the lowest one has no magnitude in its own type."""
    value = now(value)
    if not _is_computed(e, value):
        return FUNCTIONS["abs"](e, value)
    dtype = e.facts.dtype(value)
    if dtype and not dtype.is_floating_point():
        value = e.builder.op("Cast", value, to=ir.DataType.DOUBLE)
    return e.builder.op("Abs", value)


def _size(e: Evaluator, value: Any) -> Any:
    shape = e.facts.shape(value) if is_tensor(value) else None
    if shape is None:
        return FUNCTIONS["size"](e, value)
    return dims.product(dims.maximum(size, 1) if is_filled(size) else size for size in shape)


def _comparison(ranges: RangeAnalysis, symbol: str, e: Evaluator, *sides: Any) -> bool:
    a, b = map(now, sides)
    try:
        return compare(symbol, a, b, e.facts)
    except Decline:
        computed = [side for side in (a, b) if _is_computed(e, side)]
        if not computed:
            return compare(symbol, _with_filled_axes(a), _with_filled_axes(b), e.facts)
    intervals = [_range(ranges, e, side) for side in (a, b)]
    if not _follows(symbol, *map(partial(_of_ordinary_size, e), (a, b), intervals)):
        raise OutOfRange(computed[0], intervals[0 if computed[0] is a else 1])
    return True


def _with_filled_axes(value: Any) -> Any:
    if type(value) is list:
        return list(map(_with_filled_axes, value))
    return with_filled_axes(value) if isinstance(value, Symbolic) else value


def _of_ordinary_size(e: Evaluator, value: Any, interval: Interval) -> Interval:
    """A float without a bound is at least small enough for its square to be finite."""
    dtype = e.facts.dtype(value) if _is_computed(e, value) else None
    if dtype is None or not dtype.is_floating_point():
        return interval
    is_ordinary = not interval.extreme and dtype != ir.DataType.FLOAT16
    reach = math.sqrt(largest(dtype)) if is_ordinary else largest(dtype)
    return interval.clamped(-reach, reach)


def _follows(symbol: str, a: Interval, b: Interval) -> bool:
    """Whether the comparison holds of any element of `a` with any of `b`."""
    if symbol in (">", ">="):
        return _follows(symbol.replace(">", "<"), b, a)
    (a_least, a_greatest), (b_least, b_greatest) = _ends(a), _ends(b)
    if symbol == "!=":
        return a_greatest < b_least or b_greatest < a_least
    if a.nan or b.nan:
        return False
    if symbol == "==":
        return a_least == a_greatest == b_least == b_greatest
    return bool(COMPARISONS[symbol](a_greatest, b_least))


def _ends(interval: Interval) -> tuple[float, float]:
    if interval in (exactly(math.inf), exactly(-math.inf)):  # the rule's own `inf`
        end = math.inf if interval.plus_inf else -math.inf
        return end, end
    return interval.least, interval.greatest


def _name(value: ir.Value) -> str:
    """What the formula has built itself has no name, and Abs and Cast add nothing to one."""
    node = value.producer()
    if value.name or node is None:
        return value.name or "a new value"
    if node.op_type in ("Abs", "Cast") and node.inputs[0] is not None:
        inner = _name(node.inputs[0])
        return inner if node.op_type == "Cast" else f"the magnitude of {inner}"
    return f"the result of {node.op_type}"
