"""A value that is quantized next to a tie may land on either step, by a rounding error alone.

Noise on a piece's inputs cannot show that where they are integers, as those of QLinearConv are.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..harness.arrays import Array, floating, wide
from ..harness.interpreter import Kernel
from ..harness.snapshot import Step
from . import noise

_LEAST_SHARE = 1e-3  # far above the share that does tip, so that few draws show the effect


def leaning(runner: Kernel) -> list[Kernel]:
    """Two kernels, which quantize each value as if it were a little higher, or a little lower."""

    def run(draw: int, step: Step, arguments: list[Any]) -> list[Any]:
        if str(step) == "QuantizeLinear" and floating(x := arguments[0]) and x.size:
            typical = math.sqrt(np.mean(np.square(wide(x)), where=np.isfinite(x)))
            arguments = [noise.disturbed(x, draw, floor=typical), *arguments[1:]]
        return runner(step, arguments)

    return [partial(run, draw) for draw in (0, 1)]


def settled(expected: Any, actual: Any, *leaned: Any) -> Any:
    """`actual`, with the expected integer wherever one of the leaning kernels gives that."""
    if not _is_quantized(actual) or np.shape(expected) != actual.shape:
        return actual
    return np.where(np.any([other == expected for other in leaned], axis=0), expected, actual)


def share_tipped(actual: Any, after_settling: Any) -> float:
    return float(np.mean(actual != after_settling)) if _is_quantized(actual) else 0.0


def tipped(value: Any, share: float, draw: int, salt: int) -> Any:
    """Integers of which at least that share has moved by one step."""
    if not share or not _is_quantized(value):
        return value
    random, span = np.random.default_rng([draw, salt]), np.iinfo(value.dtype)
    count = math.ceil(max(share, _LEAST_SHARE) * value.size)
    flat: Array = value.astype(np.int32).ravel()
    flat[random.choice(value.size, count, replace=False)] += random.choice((1, -1), count)
    return flat.clip(span.min, span.max).astype(value.dtype).reshape(value.shape)


def _is_quantized(value: Any) -> bool:
    is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return is_integer and value.itemsize <= 2 and value.size > 0
