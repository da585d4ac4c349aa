"""Detects runs that prove nothing: the language allows them to differ, or ONNX does not define
them.

Each test marks elements. In an ordinary run one mark is enough. In a run of many separate points,
the marks count point by point.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..backends.runtime import CannotRun
from ..harness.arrays import Array, arrays_in, floating, wide
from ..harness.kernels import KernelRunner
from ..harness.snapshot import Step
from ..operators import Trait
from .plan import Trace

_SUMS_AND_PRODUCTS = Trait.ADDS | Trait.MULTIPLIES
_MODERATE = 1024
_SQUARES_FIT = 1e18  # in float32, which most kernels compute in
_EXACT_INTEGERS = 2**24
_KEY_LENGTHS = 6  # the place of `nonpad_kv_seqlen` among the inputs of Attention
_TAKE_MAGNITUDES = ("Abs", "Normalizer")
# These mix integers with float attributes, so onnx's reference implementation rounds them too.
_COMPUTE_IN_FLOATS = ("Shrink", "Gemm")

Marks = Iterable[Array]


def anywhere(marks: Marks) -> Array:
    return np.asarray(any(mark.any() for mark in marks))


def proves_nothing(
    kernels: KernelRunner,
    before: Trace,
    after: Trace | None = None,
    gather: Callable[[Marks], Array] = anywhere,
) -> Array:
    """Whether the original is undefined or overflows, or the replacement overflows and may.

    Only floats may: integers that wrap around in the replacement have to give the same result.
    """
    found = gather(_undefined(before)) | gather(_overflows(before, kernels))
    found = found | gather(_integer_overflows(before, kernels))
    if after and not found.all():
        found = found | (gather(_overflows(after, kernels)) & gather(_may_overflow(before)))
    return np.asarray(found)


def _undefined(trace: Trace) -> Iterator[Array]:
    """Where a float is cast to an integer type that cannot hold it, or infinity is weighed."""
    for step, arguments, results in trace.calls:
        if step.has(Trait.WEIGHS):
            yield from _not_finite(arguments)
        # If all of a query's scores are -inf, the kernel attends to the padding, the reference
        # implementation gives 0, and the function body NaN.
        if str(step) == "Attention" and any(step.inputs[_KEY_LENGTHS:]):
            yield from map(np.isinf, arguments[:2])
        power = step.operator == "Pow"
        casts = step.has(Trait.CASTS) and floating(arguments[0])
        if (power or casts) and results[0].dtype.kind in "iu":
            exact = wide(arguments[0]) ** wide(arguments[1]) if power else wide(arguments[0])
            limits = np.iinfo(results[0].dtype)
            yield ~((exact > limits.min - 1.0) & (exact < limits.max + 1.0))


def _overflows(trace: Trace, kernels: KernelRunner) -> Iterator[Array]:
    """Where a sum or a product of floats left the range of its type, at either end."""
    for step, arguments, results in trace.calls:
        inside = step.has(_SUMS_AND_PRODUCTS | Trait.NORMALIZES) or step.custom
        if inside and not step.has(Trait.ARITHMETIC):
            yield from extreme(arguments, also_tiny=not _hides_underflow(trace, step, results[0]))
        with suppress(CannotRun):
            if inside and floating(results[0]):
                yield from _out_of_range(step, arguments, results[0], kernels)


def _hides_underflow(trace: Trace, step: Step, result: Any) -> bool:
    """Whether the result is an output of ordinary size, in which a lost tiny term cannot show."""
    if step.custom or step.has(Trait.NORMALIZES) or not any(result is x for x in trace.results):
        return False
    return floating(result) and bool(np.any(np.isfinite(result) & (np.abs(result) > 1 / _MODERATE)))


def _integer_overflows(trace: Trace, kernels: KernelRunner) -> Iterator[Array]:
    """Where a sum, a product or a magnitude of integers left the range of its type."""
    for step, arguments, results in trace.calls:
        if step.operator in _TAKE_MAGNITUDES and arguments[0].dtype.kind == "i":
            yield arguments[0] == np.iinfo(arguments[0].dtype).min
        if step.operator == "Normalizer" and _squares_integers(step, arguments[0]):
            yield wide(arguments[0]) ** 2 > np.iinfo(arguments[0].dtype).max
        if step.operator in _COMPUTE_IN_FLOATS or (
            step.operator == "Pow" and floating(arguments[1])
        ):
            yield from (size >= 2**53 for size in _magnitudes([*arguments, *results], "iu"))
        computes = step.has(_SUMS_AND_PRODUCTS) or step.custom
        if computes and step.operator != "Div" and results[0].dtype.kind in "iu":
            with suppress(CannotRun):
                yield _wraps(step, arguments, results[0], kernels)


def _squares_integers(normalizer: Step, data: Array) -> bool:
    return data.dtype.kind == "i" and any(x.value == "L2" for x in normalizer.attributes)


def _may_overflow(original: Trace) -> Iterator[Array]:
    """Whether the replacement's floats may overflow: not if the original has no floats, or has
    moderate values and no sum or product.
    """
    if not any(map(floating, arrays_in([values for _, *values in original.calls]))):
        return
    sums = _SUMS_AND_PRODUCTS | Trait.RECURRENT
    yield np.asarray(any(step.has(sums) or step.custom for step in original.plan.steps))
    for size in _magnitudes([*original.feed.values(), *original.plan.constants.values()]):
        yield (size > _MODERATE) | (size < 1 / _MODERATE)
    yield from (size > 8 * _MODERATE for size in _magnitudes(original.results))


def made_infinite(trace: Trace, gather: Callable[[Marks], Array] = anywhere) -> Array:
    """Whether a step made an infinity or NaN out of finite operands."""
    found = gather(())
    for _, arguments, results in trace.calls:
        if (made := gather(_not_finite(results))).any():
            found = found | (made & ~gather(_not_finite(arguments)))
    return found


def unusual(arguments: list[Any]) -> bool:
    """Whether kernels are known to go wrong on such operands and results."""
    large = (size > _EXACT_INTEGERS for size in _magnitudes(arguments, "iu"))
    empty = any(array.size == 0 for array in arrays_in(arguments))
    return empty or any(map(anywhere, (_not_finite(arguments), extreme(arguments), large)))


def extreme(values: list[Any], also_tiny: bool = True) -> Iterator[Array]:
    for size in _magnitudes(values, "f"):
        yield (size > _SQUARES_FIT) | (also_tiny & (size < 1 / _SQUARES_FIT))


def _out_of_range(step: Step, arguments: list[Any], result: Any, kernels: KernelRunner) -> Marks:
    if not np.all(np.isfinite(result) & (result != 0)):
        # Infinities, NaN and zeros among the operands would explain the same results.
        plain = [
            np.where(np.isfinite(a) & (a != 0), a, 1).astype(a.dtype) if floating(a) else a
            for a in arguments
        ]
        again = kernels.run(step, plain)[0]
        yield np.isinf(again)
        if step.operator in ("Mul", "Div", "Pow", "ReduceProd"):
            yield again == 0


def _wraps(step: Step, arguments: list[Any], result: Array, kernels: KernelRunner) -> Array:
    doubles = [
        a if a is None or (index and step.has(Trait.STEERED)) else wide(a)
        for index, a in enumerate(arguments)
    ]
    exact, limits = kernels.run(step, doubles)[0], np.iinfo(result.dtype)
    # Doubles cannot tell the last 64-bit integer from the next, but a wrapped result is far off.
    largest = max(size.max(initial=1) for size in _magnitudes([*arguments, result]))
    is_near = np.abs(wide(result) - exact) <= 1 + largest * 2**-40
    return np.asarray(~(is_near & (exact >= float(limits.min)) & (exact <= float(limits.max))))


def _not_finite(values: list[Any]) -> Iterator[Array]:
    return (~np.isfinite(array) for array in arrays_in(values) if floating(array))


def _magnitudes(values: list[Any], kinds: str = "fiu") -> Iterator[Array]:
    """Of each tensor of these kinds, with 1 for what is zero or not finite."""
    for array in arrays_in(values):
        if ("f" if floating(array) else array.dtype.kind) in kinds:
            sizes = np.abs(wide(array))
            yield np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
