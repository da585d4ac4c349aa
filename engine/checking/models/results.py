"""Judges whole results, where rounding depends on a tensor's scale and on what it went through."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compare import compare, is_float, tolerance_of

Array = NDArray[Any]

DRAWS = 4
_MARGIN = 2  # on how far noise moved a result
_NOISE = 0.1  # of the tolerance: far above one rounding, so that few draws show its effect
_LEAST_SCALE = 0.01  # of the inputs' scale: a small result may be a difference of large terms


def tensors(value: Any) -> list[Array]:
    """The tensors of an output, which may be a sequence, a map or absent."""
    if isinstance(value, dict):
        items = np.array(list(value.values()))
        return [np.array(list(value)), items.astype(np.float32) if is_float(items.dtype) else items]
    if isinstance(value, list):
        return [array for item in value for array in tensors(item)]
    return [] if value is None else [np.asarray(value)]


def scale(arrays: Sequence[Array]) -> float:
    """The root mean square of the finite floats, up to 1. It is 1 if there are none."""
    sizes = [np.minimum(_magnitudes(a), 1e6) for a in arrays if is_float(a.dtype)]
    roots = [float(np.sqrt(np.mean(np.square(size)))) for size in sizes if size.size]
    return min(1.0, max(roots, default=1.0))


def says_nothing(outputs: Sequence[Any]) -> bool:
    """Whether the outputs hold floats, all of them NaN, and nothing else."""
    arrays = [array for array in tensors(list(outputs)) if array.size]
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
    wanted, found = tensors(expected), tensors(actual)
    if len(wanted) != len(found):
        return f"it holds {len(found)} tensors, not {len(wanted)}"
    for index, (want, got) in enumerate(zip(wanted, found, strict=True)):
        if same(want, got):
            continue
        floor, more = max(scale([want]), _LEAST_SCALE * input_scale), slack(index, want)
        if within and is_float(want.dtype):
            more = more + within * np.maximum(1, np.nan_to_num(np.abs(_wide(want)), posinf=0))
        if wrong := compare(want, got, floor=floor, slack=more):
            return str(wrong)
    return None


def same(want: Array, got: Array) -> bool:
    return want.dtype == got.dtype and np.array_equal(want, got)


def deviation(expected: Any, actual: Any) -> float:
    """The largest gap between finite floats, as a share of `max(1, abs(expected))`."""
    gaps = [0.0]
    for want, got in zip(tensors(expected), tensors(actual), strict=False):
        if want.shape == got.shape and is_float(want.dtype) and not same(want, got):
            relative = _gaps(want, got) / np.fmax(1, np.abs(_wide(want)))
            gaps.append(float(np.max(relative, initial=0)))
    return max(gaps)


def disturbed(value: Any, draw: int, within: float = 0.0, salt: int = 0) -> Any:
    """Floats moved as by rounding, or by an approximation: all up, all down, then at random."""
    if not isinstance(value, np.ndarray) or not is_float(value.dtype):
        return value
    random = np.random.default_rng([draw, salt])
    signs = (1, -1)[draw] if draw < 2 else random.choice((1, -1), value.shape)
    size = np.abs(_wide(value))
    with np.errstate(all="ignore"):
        noise = _NOISE * tolerance_of(value.dtype) * size + within * np.maximum(1, size)
        moved = np.asarray(_wide(value) + signs * noise).astype(value.dtype)
    return np.where(np.isfinite(moved), moved, value)


def slack(shaken: Sequence[Any], index: int, steady: Array) -> Array:
    """How far each element of one tensor may be off, given where noise moved it.

    An integer that moved at all may be anything.
    """
    moved = (array for result in shaken for array in tensors(result)[index : index + 1])
    alike = [array for array in moved if array.shape == steady.shape]
    if is_float(steady.dtype):
        gaps = [_MARGIN * _gaps(steady, array) for array in alike]
    else:
        gaps = [np.where(array == steady, 0, np.inf) for array in alike]
    return np.asarray(np.max([np.zeros(steady.shape), *gaps], axis=0))


def with_nan_of(expected: list[Any], actual: list[Any]) -> list[Any]:
    """`actual` with NaN wherever that is expected: some providers give a number there."""

    def patched(want: Any, got: Any) -> Any:
        if not isinstance(want, np.ndarray) or not is_float(want.dtype) or want.shape != got.shape:
            return got
        return np.where(np.isnan(want), want, got)

    return list(map(patched, expected, actual))


def _gaps(want: Array, got: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(_wide(got) - _wide(want)), posinf=0))


def _magnitudes(array: Array) -> Array:
    sizes = np.abs(_wide(array))
    return np.asarray(sizes[np.isfinite(sizes)])


def _wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.float64)
