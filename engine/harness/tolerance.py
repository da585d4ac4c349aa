"""Every tolerance for comparing the outputs of two models, and the one metric that reports use.

An element may be off by a share of its scale. A `Tolerance` says which share, and of what.
`rewrite check` has a stricter judge of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .arrays import Array, arrays_in, floating, is_float, same, wide
from .difference import compare, rounding_of
from .perturbation import approximation

#: The share by which `--float16` may change an output, unless the user gives another.
FLOAT16_SHARE = 1e-2
_LEAST_SCALE = 0.01  # of the inputs' scale, as a small result may be a difference of large terms
_MOST_SCALE = 100.0  # as most of a mask's elements may be huge
_NOISE_AT_ZERO = 1e-7  # an output that is all zeros has no scale of its own

#: What more is allowed to one tensor of an output, given its index and its expected value.
Slack = Callable[[int, Array], float | Array]


def largest_magnitude(array: Array) -> float:
    magnitudes = np.abs(wide(array))
    return float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def typical_magnitude(arrays: Sequence[Array]) -> float:
    """The largest root mean square of the finite floats, up to 1. It is 1 if there are none."""
    sizes = [np.minimum(np.abs(wide(a[np.isfinite(a)])), 1e6) for a in arrays if floating(a)]
    roots = [float(np.sqrt(np.mean(np.square(size)))) for size in sizes if size.size]
    return min(1.0, max(roots, default=1.0))


def _own_magnitude(array: Array, input_scale: float = 1.0) -> Array:
    """Each element's magnitude, but at least the tensor's typical one."""
    floor = max(typical_magnitude([array]), _LEAST_SCALE * input_scale)
    return np.asarray(np.fmax(np.abs(wide(array)), floor))


def _own_or_median_magnitude(array: Array) -> Array:
    finite = np.abs(wide(array[np.isfinite(array)]))
    median = min(float(np.median(finite)), _MOST_SCALE) if finite.size else 0.0
    return np.asarray(np.maximum(_own_magnitude(array), median))


def _back_end_share(dtype: np.dtype[Any]) -> float:
    """Back ends sum in other orders than onnxruntime, and approximate functions such as Exp."""
    if not is_float(dtype):
        return 0.0
    return 1e-3 if dtype.itemsize > 2 else 2e-2


@dataclass(frozen=True)
class Tolerance:
    #: By element type, or one for all numbers.
    share: Callable[[np.dtype[Any]], float] | float
    #: What that is a share of, given the expected tensor.
    scale: Callable[[Array], float | Array] = largest_magnitude
    ignores_types: bool = False
    ignores_unit_axes: bool = False
    #: The absolute error that is allowed where the whole tensor is expected to be zero.
    at_zero: float = 0.0

    def with_share(self, share: float | None) -> Tolerance:
        """As `--tolerance` asks: a share of each output's largest magnitude, if one is given."""
        return self if share is None else replace(self, share=share, scale=largest_magnitude)

    def first_difference(
        self, names: Sequence[str], expected: Sequence[Any], actual: Sequence[Any]
    ) -> str | None:
        """Describe the first output that differs. One that is expected as None is skipped."""
        if len(actual) != len(expected):
            return f"it gives {len(actual)} outputs, not {len(expected)}"
        for name, want, got in zip(names, expected, actual, strict=True):
            if want is not None and (how := self.difference(want, got)):
                return f"in the output {name}, {how}"
        return None

    def difference(
        self, expected: Any, actual: Any, slack: Slack | None = None, within: float = 0.0
    ) -> str | None:
        """Describe how one output differs. `within` is the error bound of an approximate rule."""
        wanted, found = arrays_in(expected), arrays_in(actual)
        if len(wanted) != len(found):
            return f"there are {len(found)} tensors, not {len(wanted)}"
        for index, (want, got) in enumerate(zip(wanted, found, strict=True)):
            if not same(want, got):
                more = approximation(want, within) + (slack(index, want) if slack else 0.0)
                if how := self._tensor_difference(want, got, more):
                    return how
        return None

    def deviation(self, expected: Any, actual: Any) -> float:
        """The largest error, as a share of the largest expected magnitude in its tensor.

        It is infinite if shapes, texts or the places of NaN and infinity differ.
        """
        wanted, found = arrays_in(expected), arrays_in(actual)
        if len(wanted) != len(found):
            return math.inf
        pairs = (self._aligned(*pair) for pair in zip(wanted, found, strict=True))
        return max((_deviation(*pair) for pair in pairs if not same(*pair)), default=0.0)

    @np.errstate(all="ignore")
    def _tensor_difference(self, want: Array, got: Array, more: float | Array) -> str | None:
        share = self.share
        if callable(share):
            # A back end's outputs are judged by the original's type, two models by the coarser.
            coarsest = (want, got) if share is rounding_of else (want,)
            share = max(share(array.dtype) for array in coarsest)
        want, got = self._aligned(want, got)
        if share and _is_numeric(want):
            scale = self.scale(want)
            allowed = np.minimum(share * scale, np.finfo(np.float64).max)
            more = more + (allowed if np.any(scale) else self.at_zero)
        if (found := compare(want, got, tolerance=0, slack=more)) is None:
            return None
        if share and self.scale is largest_magnitude and (gap := _deviation(want, got)) < math.inf:
            return f"{found}; the gap is {gap:.2g} of its largest magnitude"
        return str(found)

    def _aligned(self, want: Array, got: Array) -> tuple[Array, Array]:
        """The two in one shape and one type, as far as this tolerance overlooks those."""
        if self.ignores_unit_axes and want.squeeze().shape == got.squeeze().shape:
            got = got.reshape(want.shape)
        if not self.ignores_types or want.dtype == got.dtype:
            return want, got
        if {want.dtype.kind, got.dtype.kind} <= set("OSU"):
            return want.astype(str).astype(object), got.astype(str).astype(object)
        if not {want.dtype.kind, got.dtype.kind}.isdisjoint("OSUc"):
            return want, got
        common = np.float64 if floating(want) or floating(got) else np.int64
        return want.astype(common), got.astype(common)


def _is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "bOSUc"


@np.errstate(all="ignore")
def _deviation(expected: Array, actual: Array) -> float:
    kinds = {expected.dtype.kind, actual.dtype.kind}
    if expected.shape != actual.shape or not kinds.isdisjoint("OSUc"):
        return math.inf
    want, got = wide(expected), wide(actual)
    finite = np.isfinite(want) & np.isfinite(got)
    if not np.array_equal(want[~finite], got[~finite], equal_nan=True):
        return math.inf
    error = float(np.abs(want - got)[finite].max(initial=0))
    if scale := largest_magnitude(want):
        return error / scale
    return 0.0 if error < _NOISE_AT_ZERO else 1.0


#: `--verify`: the two sides may differ by rounding alone.
ROUNDING = Tolerance(rounding_of, _own_magnitude)
#: `rewrite compare`: likewise, for models whose types may differ.
TWO_MODELS = Tolerance(rounding_of, _own_or_median_magnitude, ignores_types=True)
#: `--target`. Some back ends drop axes of size 1, and give floats for all numbers.
BACK_END = Tolerance(
    _back_end_share, ignores_types=True, ignores_unit_axes=True, at_zero=_NOISE_AT_ZERO
)
#: `--float16`.
FLOAT16 = Tolerance(FLOAT16_SHARE, at_zero=_NOISE_AT_ZERO)


def rounding_after(inputs: Sequence[Array]) -> Tolerance:
    """`ROUNDING` for a piece of a model, whose inputs may be far smaller than 1."""
    scale = partial(_own_magnitude, input_scale=typical_magnitude(inputs))
    return replace(ROUNDING, scale=scale)
