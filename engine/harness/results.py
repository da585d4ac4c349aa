"""Judges whole results, where rounding depends on a tensor's scale and on what it went through."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, arrays_in, floating, is_float, same, wide
from .perturbation import approximation, distance, moved
from .tolerance import compare_all, tolerance_of

DRAWS = 4
_MARGIN = 2  # on how far noise moved a result
_NOISE = 0.1  # of the tolerance: far above one rounding, so that few draws show its effect
_LEAST_SCALE = 0.01  # of the inputs' scale: a small result may be a difference of large terms


def scale(arrays: Sequence[Array]) -> float:
    """The root mean square of the finite floats, up to 1. It is 1 if there are none."""
    sizes = [np.minimum(np.abs(wide(a[np.isfinite(a)])), 1e6) for a in arrays if floating(a)]
    roots = [float(np.sqrt(np.mean(np.square(size)))) for size in sizes if size.size]
    return min(1.0, max(roots, default=1.0))


def says_nothing(outputs: Sequence[Any]) -> bool:
    """Whether the outputs hold floats, all of them NaN, and nothing else."""
    arrays = [array for array in arrays_in(list(outputs)) if array.size]
    return bool(arrays) and all(is_float(a.dtype) and np.isnan(a).all() for a in arrays)


def difference(
    expected: Any,
    actual: Any,
    *,
    input_scale: float = 1.0,
    within: float = 0.0,
    slack: Callable[[int, Array], float | Array] = lambda index, array: 0.0,
) -> str | None:
    """How one output differs. `slack` gives what more is allowed to each of its tensors."""

    def allowance(index: int, want: Array) -> tuple[float, float, float | Array]:
        floor = max(scale([want]), _LEAST_SCALE * input_scale)
        return tolerance_of(want.dtype), floor, slack(index, want)

    found = compare_all(arrays_in(expected), arrays_in(actual), allowance, within)
    return str(found) if found else None


@np.errstate(all="ignore")
def deviation(expected: Any, actual: Any) -> float:
    """The largest gap between finite floats, as a share of `max(1, abs(expected))`."""
    gaps = [0.0]
    for want, got in zip(arrays_in(expected), arrays_in(actual), strict=False):
        if want.shape == got.shape and is_float(want.dtype) and not same(want, got):
            relative = distance(want, got, jumps=False) / np.fmax(1, np.abs(wide(want)))
            gaps.append(float(np.max(relative, initial=0)))
    return max(gaps)


def disturbed(value: Any, draw: int, within: float = 0.0, salt: int = 0, floor: float = 0.0) -> Any:
    """Floats moved as by rounding, or by an approximation: all up, all down, then at random."""
    if not floating(value):
        return value
    random = np.random.default_rng([draw, salt])
    signs = (1, -1)[draw] if draw < 2 else random.choice((1, -1), value.shape)
    error = signs * _NOISE * tolerance_of(value.dtype)
    return moved(value, error, floor, more=signs * approximation(value, within))


def slack(shaken: Sequence[Any], index: int, steady: Array) -> Array:
    """How far each element of one tensor may be off, given where noise moved it.

    An integer that moved at all may be anything.
    """
    others = (array for result in shaken for array in arrays_in(result)[index : index + 1])
    alike = (array for array in others if array.shape == steady.shape)
    gaps = [_MARGIN * distance(steady, array, jumps=not floating(steady)) for array in alike]
    return np.asarray(np.max([np.zeros(steady.shape), *gaps], axis=0))


def with_nan_of(expected: list[Any], actual: list[Any]) -> list[Any]:
    """`actual` with NaN wherever that is expected: some providers give a number there."""

    def patched(want: Any, got: Any) -> Any:
        if not floating(want) or want.shape != got.shape:
            return got
        return np.where(np.isnan(want), want, got)

    return list(map(patched, expected, actual))
