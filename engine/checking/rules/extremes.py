"""Runs that prove nothing: the language allows them to differ, or ONNX does not define them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...backends.runtime import CannotRun
from ...operators import Trait
from ..arrays import Array, arrays_in, floating
from ..frozen import Step
from ..machine import Machine
from .plan import Trace

_SUMS_AND_PRODUCTS = Trait.ADDS | Trait.MULTIPLIES
_MODERATE = 1024
_SQUARES_FIT = 1e18  # in float32, which most kernels compute in
_EXACT_INTEGERS = 2**24


def undefined(trace: Trace) -> bool:
    """Whether a float is cast to an integer type that cannot hold it, or infinity is weighed."""
    for step, arguments, results in trace.calls:
        if step.has(Trait.WEIGHS) and not _finite(arguments):
            return True
        if (step.has(Trait.CASTS) or step.operator == "Pow") and results[0].dtype.kind in "iu":
            exact = _in_floats(step, arguments)
            limits = np.iinfo(results[0].dtype)
            if exact is not None and not np.all(
                (exact > limits.min - 1.0) & (exact < limits.max + 1.0)
            ):
                return True
    return False


def _in_floats(step: Step, arguments: list[Any]) -> Array | None:
    value: Array = (
        arguments[0].astype(np.float64) if arguments[0].dtype.kind != "O" else arguments[0]
    )
    if step.operator == "Pow":
        return np.asarray(value ** arguments[1].astype(np.float64))
    return value if floating(arguments[0]) else None


def overflows(trace: Trace, machine: Machine) -> bool:
    """Whether a sum or a product left the range of its type, at either end."""
    for step, arguments, results in trace.calls:
        inside = step.has(_SUMS_AND_PRODUCTS | Trait.NORMALIZES) or step.custom
        if inside and not step.has(Trait.ARITHMETIC) and extreme(arguments):
            return True
        if not step.has(Trait.EXACT) and _beyond_doubles(arguments):
            return True
        try:
            if inside and _leaves_range(step, arguments, results[0], machine):
                return True
        except CannotRun:
            continue
    return False


def must_not_overflow(original: Trace) -> bool:
    """With moderate values and no sum or product of its own, it has no overflow point to move."""
    if any(s.has(_SUMS_AND_PRODUCTS) or s.custom for s in original.plan.steps):
        return False
    inputs = _magnitudes([*original.feed.values(), *original.plan.constants.values()])
    moderate = np.all((inputs <= _MODERATE) & (inputs >= 1 / _MODERATE))
    return bool(moderate and np.all(_magnitudes(original.results) <= 8 * _MODERATE))


def made_infinite(trace: Trace) -> bool:
    """Whether a step made an infinity or NaN out of finite operands."""
    return any(_finite(arguments) and not _finite(results) for _, arguments, results in trace.calls)


def unusual(arguments: list[Any]) -> bool:
    """Whether kernels are known to go wrong on such operands and results."""
    arrays = arrays_in(arguments)
    integers = _magnitudes([array for array in arrays if array.dtype.kind in "iu"])
    empty = any(array.size == 0 for array in arrays)
    return (
        empty or not _finite(arrays) or extreme(arrays) or bool(np.any(integers > _EXACT_INTEGERS))
    )


def _leaves_range(step: Step, arguments: list[Any], result: Any, machine: Machine) -> bool:
    if not floating(result):
        if result.dtype.kind not in "iu" or step.operator == "Div":
            return False
        return _wraps(step, arguments, result, machine)
    if np.all(np.isfinite(result) & (result != 0)):
        return False
    # Infinities, NaN and zeros among the operands would explain the same results.
    plain = [
        np.where(np.isfinite(a) & (a != 0), a, 1).astype(a.dtype) if floating(a) else a
        for a in arguments
    ]
    again = machine.run(step, plain)[0]
    underflows = step.operator in ("Mul", "Div", "Pow", "ReduceProd") and not np.all(again)
    return underflows or bool(np.isinf(again).any())


def _wraps(step: Step, arguments: list[Any], result: Array, machine: Machine) -> bool:
    wide = [
        a if a is None or (index and step.has(Trait.STEERED)) else a.astype(np.float64)
        for index, a in enumerate(arguments)
    ]
    exact, limits = machine.run(step, wide)[0], np.iinfo(result.dtype)
    return not np.all((exact >= max(limits.min, -(2**53))) & (exact <= min(limits.max, 2**53 - 1)))


def _beyond_doubles(arguments: list[Any]) -> bool:
    """Some integer kernels compute in float64."""
    integers = [array for array in arrays_in(arguments) if array.dtype.kind in "iu"]
    return bool(np.any(_magnitudes(integers) >= 2**53))


def _finite(values: list[Any]) -> bool:
    return all(np.isfinite(array).all() for array in arrays_in(values) if floating(array))


def _magnitudes(values: list[Any]) -> Array:
    """Of all elements that are finite and not zero."""
    numeric = [a for a in arrays_in(values) if floating(a) or a.dtype.kind in "iu"]
    sizes = np.abs(np.concatenate([np.zeros(0), *(a.astype(np.float64).ravel() for a in numeric)]))
    return np.asarray(sizes[np.isfinite(sizes) & (sizes > 0)])


def extreme(values: list[Any]) -> bool:
    sizes = _magnitudes([array for array in arrays_in(values) if floating(array)])
    return bool(np.any((sizes > _SQUARES_FIT) | (sizes < 1 / _SQUARES_FIT)))
