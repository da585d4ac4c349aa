"""Random inputs: from an interval, or from the pool of a named distribution such as "huge"."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from .arrays import Array, is_float
from .perturbation import limits

Interval = tuple[float, float]
#: Where generated floats lie, unless something speaks against it.
ORDINARY: Interval = (-3.0, 3.0)

_INF, _NAN = float("inf"), float("nan")


def _signed(*magnitudes: float) -> list[float]:
    return [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]


_WORDS = ("a", "b", "two words")
_SPREAD = np.random.default_rng(0).uniform(0.03, 1, 96)
_FLOATS: dict[str, Sequence[float]] = {
    "ordinary": [*(_SPREAD[:32] * 4), *(_SPREAD[32:64] * -4), *_signed(*_SPREAD[64:80])],
    "positive": [*_SPREAD[:16], *(_SPREAD[16:32] * 4)],
    "ties": [*_signed(0.0, 1, 2, 3, 0.5, 1.5, 2.5), 0, 1],
    "large": [*_signed(0.7, 5, 7, 9, 12, 17, 25, 40, 70, 90, 110, 300, 800, 1000)],
    "huge": [*_signed(1, 3e3, 6e4, 1e5, 2**23 + 1, 2**24 + 1, 3e9, 1e19, 1e30, 3e38, 1e60)],
    "tiny": [0, *_signed(1e-2, 1e-3, 1e-4, 1e-6, 1e-8, 1e-12, 1e-20, 1e-30, 1e-60)],
    "infinite": [*_signed(_INF, _INF, 1, 2.5), 0, 0],
    "nan": [_NAN, _NAN, 0, 1, -2, 0.5],
    "zero": [0],
    "one": [1],
}
_INTEGERS: dict[str, Sequence[float]] = {
    "ordinary": _signed(*range(1, 10)),
    "positive": list(range(1, 8)),
    "ties": [0, 0, 1, -1, 2, -2],
    "large": _signed(1, 17, 100, 127, 128, 200, 255, 256, 300, 1000),
    "huge": _signed(1, 2049, 2**15, 2**16 + 1, 2**24 + 1, 2**31 - 1, 2**32 + 1, 2**53 + 1),
    "zero": [0],
    "one": [1],
}


@cache
def pool(dtype: np.dtype[Any], distribution: str) -> Array:
    """The values of a distribution that the type holds.

    Integers have ties where floats have NaN, and their boundary values where floats are infinite.
    """
    if dtype.kind in "iu" and distribution == "infinite":
        return boundary_values(dtype)
    table = _FLOATS if is_float(dtype) else _INTEGERS
    largest = _signed(limits(dtype)[1]) if is_float(dtype) and distribution == "huge" else []
    return held([*table.get(distribution, table["ties"]), *largest], dtype)


@cache
def boundary_values(dtype: np.dtype[Any]) -> Array:
    """The integers around 0, the ends of this type and of the narrower ones, half its range, and
    the points from which float16, float and double skip integers.
    """
    bits = 8 * dtype.itemsize
    powers = _signed(*(2**n for n in (7, 8, 11, 15, 16, 24, 31, 32, 53, bits - 2, bits - 1, bits)))
    near = {n + step for n in (*powers, -2, 0, 2) for step in (-1, 0, 1)}
    return held(sorted(near), dtype)


def is_small(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= 2 and dtype.kind not in "SU"


@cache
def every(dtype: np.dtype[Any]) -> Array:
    """Each value of a small type, with both zeros and one NaN."""
    if dtype.kind == "b":
        return np.array([False, True])
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if not is_float(dtype):
        return np.unique(values)
    with np.errstate(invalid="ignore"):
        numbers = values[~np.isnan(values)]
    return numbers if len(numbers) == len(values) else np.append(numbers, np.array(_NAN, dtype))


def around(numbers: Iterable[float], dtype: np.dtype[Any]) -> Array:
    """The numbers, their negatives and their neighbours on both sides."""
    if is_float(dtype):
        near = [n * factor for n in numbers for factor in (1, 1, 1, -1, 0.998, 1.002, -0.998)]
    else:
        near = [v for n in numbers if abs(n) < _INF for v in (n, n, -n, n - 1, n + 1)]
    return held([0, *near], dtype)


def held(numbers: Iterable[Any], dtype: np.dtype[Any]) -> Array:
    """The numbers that the type holds without overflow and without becoming subnormal."""
    if dtype.kind == "b":
        return np.array([number > 0 for number in numbers])
    if dtype.kind in "OSU":
        return np.array([str(number) for number in numbers], object)
    if is_float(dtype):
        least, most = limits(dtype)
        kept = [n for n in numbers if not (0 < abs(n) < least or most < abs(n) < _INF)]
        return np.array(kept, np.float64).astype(dtype)
    info = ml_dtypes.iinfo(dtype)
    return np.array([int(n) for n in numbers if info.min <= n <= info.max], dtype)


def draw(rng: np.random.Generator, values: Array, shape: tuple[int, ...]) -> Array:
    # Indexing with a 0-d array would give a scalar, which the runtime does not take.
    return values[(rng.random((1, *shape)) * len(values)).astype(np.intp)].reshape(shape)


def spread(
    rng: np.random.Generator,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    floats: Interval,
    integers: tuple[int, int],
) -> Array:
    """Floats lie in their interval; integers run from the first bound to below the second."""
    if dtype.kind in "bO":
        return draw(rng, np.array([True, False] if dtype.kind == "b" else _WORDS, dtype), shape)
    data = rng.uniform(*floats, shape) if is_float(dtype) else rng.integers(*integers, shape)
    return np.asarray(data).astype(dtype)


def within(values: Array, bounds: Interval | None) -> Array:
    """The values inside an operator's own domain; for indices, all of that domain."""
    if bounds is None:
        return values
    low, high = bounds
    if values.dtype.kind in "iu" and high < _INF:
        return held(range(int(low), int(high) + 1), values.dtype)
    return values[(values >= low) & (values <= high)]
