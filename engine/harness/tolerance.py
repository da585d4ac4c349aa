"""Every tolerance for comparing the outputs of two models, and the one metric that reports use.

An element may be off by a share of its scale. A `Tolerance` says which share, and gives an upper
bound on the scale. `scales.py` finds smaller ones from the graph. `rewrite check` has a stricter
judge of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, arrays_in, floating, is_float, is_numeric, same, wide
from .difference import compare, rounding_of
from .perturbation import approximation

#: The share by which `--float16` may change an output, unless the user gives another.
_FLOAT16_SHARE = 1e-2
_LEAST_SCALE = 0.01  # of the inputs' scale, as a small result may be a difference of large terms
_MOST_SCALE = 100.0  # as most of a mask's elements may be huge
_NOISE_AT_ZERO = 1e-7  # an element that must be zero has no scale of its own
# Elements count as a mask if they are all this large, and this many times larger than the others.
_LEAST_MASK, _MASK_GAP = 5e3, 30

#: What more is allowed to one tensor of an output, given its index and its expected value.
Slack = Callable[[int, Array], float | Array]


class Scaled(NamedTuple):
    """An expected tensor. `size` and `slack` broadcast to it."""

    array: Array
    size: float | Array = math.inf  # each element's scale; 0 if it must be equal
    slack: float | Array = 0.0  # the absolute error that a near tie explains


def scale_of(array: Array) -> float | Array:
    """The largest finite magnitude. A mask's elements, such as -1e9, count only for themselves."""
    magnitudes = np.abs(wide(array))
    magnitudes = np.where(np.isfinite(magnitudes), magnitudes, 0.0)
    is_huge = magnitudes >= _LEAST_MASK
    rest = float(magnitudes.max(initial=0, where=~is_huge))
    if not is_huge.any():
        return rest
    is_mask = not is_huge.all() and magnitudes[is_huge].min() > _MASK_GAP * rest
    return np.where(is_huge, magnitudes, rest) if is_mask else float(magnitudes.max())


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
    return 1e-3 if dtype.itemsize > 2 else 2e-2


@dataclass(frozen=True)
class Tolerance:
    """An expected output is an array, a `Scaled` one, a sequence or a map."""

    #: By float type, or one for all.
    share: Callable[[np.dtype[Any]], float] | float
    #: The most that this is a share of, given the expected tensor.
    scale: Callable[[Array], float | Array] = scale_of
    exact_whole_numbers: bool = True
    forgives_ties: bool = True
    ignores_types: bool = False
    ignores_unit_axes: bool = False

    def with_share(self, share: float | None) -> Tolerance:
        """As `--tolerance` asks, if it is given. That holds for counts and other integers too."""
        if share is None:
            return self
        return replace(
            self, share=share, scale=scale_of, exact_whole_numbers=False, forgives_ties=True
        )

    @property
    def tie_share(self) -> float:
        """By how much of their scale two floats may be apart and count as tied."""
        return self._share_for(np.zeros((), np.float32)) if self.forgives_ties else 0.0

    def first_difference(
        self, names: Sequence[str], expected: Sequence[Any], actual: Sequence[Any]
    ) -> str | None:
        """Describe the first output that differs."""
        if len(actual) != len(expected):
            return f"it gives {len(actual)} outputs, not {len(expected)}"
        for name, want, got in zip(names, expected, actual, strict=True):
            if how := self.difference(want, got):
                return f"in the output {name}, {how}"
        return None

    def difference(
        self, expected: Any, actual: Any, slack: Slack | None = None, within: float = 0.0
    ) -> str | None:
        """Describe how one output differs. `within` is the error bound of an approximate rule."""
        wanted, found = _tensors(expected), arrays_in(actual)
        if len(wanted) != len(found):
            return f"there are {len(found)} tensors, not {len(wanted)}"
        for index, (want, got) in enumerate(zip(wanted, found, strict=True)):
            if not same(want.array, got):
                more = approximation(want.array, within)
                more = more + (slack(index, want.array) if slack else 0.0)
                if how := self._tensor_difference(want, got, more):
                    return how
        return None

    def deviation(self, expected: Any, actual: Any) -> float:
        """The largest error as a share of its element's scale, apart from those at near ties.

        It is infinite if shapes, texts, exact numbers or the places of NaN and infinity differ.
        """
        wanted, found = _tensors(expected), arrays_in(actual)
        if len(wanted) != len(found):
            return math.inf
        pairs = (pair for pair in zip(wanted, found, strict=True) if not same(pair[0][0], pair[1]))
        return max((self._deviation(*pair) for pair in pairs), default=0.0)

    @np.errstate(all="ignore")
    def _tensor_difference(self, scaled: Scaled, got: Array, more: float | Array) -> str | None:
        share = self._share_for(scaled.array, got)
        want, aligned = self._aligned(scaled.array, got)
        if want.shape == aligned.shape and is_numeric(want) and is_numeric(aligned):
            allowed = _tie_slack(scaled, aligned)
            if share and want.dtype != bool:
                size = np.minimum(self.scale(want), scaled.size)
                rounding = np.minimum(share * size, np.finfo(np.float64).max)
                allowed = np.maximum(allowed, np.where(size > 0, rounding, _NOISE_AT_ZERO))
            more = more + allowed
        if (found := compare(want, aligned, tolerance=0, slack=more)) is None:
            return None
        if share and self.scale is scale_of and (gap := self._deviation(scaled, got)) < math.inf:
            return f"{found}; the gap is {gap:.2g} of its scale"
        return str(found)

    @np.errstate(all="ignore")
    def _deviation(self, scaled: Scaled, got: Array) -> float:
        want, got = self._aligned(scaled.array, got)
        if want.shape != got.shape or not (is_numeric(want) and is_numeric(got)):
            return 0.0 if same(want, got) else math.inf
        slack, size = _tie_slack(scaled, got), np.minimum(scale_of(want), scaled.size)
        want, got = wide(want), wide(got)
        error = np.nan_to_num(np.abs(want - got), nan=np.inf, posinf=np.inf)
        is_alike = (want == got) | (np.isnan(want) & np.isnan(got)) | (error <= slack)
        is_alike |= (size == 0) & (error <= _NOISE_AT_ZERO)
        return float(np.where(is_alike, 0.0, error / size).max(initial=0))

    def _share_for(self, expected: Array, actual: Array | None = None) -> float:
        if not callable(self.share):
            return 0.0 if self.exact_whole_numbers and not floating(expected) else self.share
        # A back end's outputs are judged by the original's type, two models by the coarser one.
        both = [expected, actual] if self.share is rounding_of and floating(actual) else [expected]
        return max(self.share(x.dtype) if x is not None and is_float(x.dtype) else 0 for x in both)

    def _aligned(self, want: Array, got: Array) -> tuple[Array, Array]:
        """The two in one shape and one type, as far as this tolerance overlooks those."""
        if self.ignores_unit_axes and want.squeeze().shape == got.squeeze().shape:
            got = got.reshape(want.shape)
        if not self.ignores_types or want.dtype == got.dtype:
            return want, got
        if {want.dtype.kind, got.dtype.kind} <= set("OSU"):
            return want.astype(str).astype(object), got.astype(str).astype(object)
        if not (is_numeric(want) and is_numeric(got)):
            return want, got
        common = np.float64 if floating(want) or floating(got) else np.int64
        return want.astype(common), got.astype(common)


def _tensors(expected: Any) -> list[Scaled]:
    if isinstance(expected, list):
        return [tensor for item in expected for tensor in _tensors(item)]
    return [expected] if isinstance(expected, Scaled) else list(map(Scaled, arrays_in(expected)))


def _tie_slack(scaled: Scaled, actual: Array) -> float | Array:
    """Ties that would excuse most of a tensor excuse nothing, or nothing would be compared."""
    if not np.any(scaled.slack):
        return 0.0
    is_free = np.isinf(scaled.slack)
    excused = np.count_nonzero(is_free & (wide(scaled.array) != wide(actual)))
    return (
        scaled.slack
        if excused <= max(1, actual.size // 2)
        else np.where(is_free, 0.0, scaled.slack)
    )


#: `--verify`: the two sides may differ by rounding alone. It measures the effect of ties itself.
ROUNDING = Tolerance(rounding_of, _own_magnitude, forgives_ties=False)
#: `rewrite compare`: likewise, for models whose types may differ.
TWO_MODELS = Tolerance(rounding_of, _own_or_median_magnitude, ignores_types=True)
#: `--target`. Some back ends drop axes of size 1, and give floats for all numbers.
BACK_END = Tolerance(_back_end_share, ignores_types=True, ignores_unit_axes=True)
#: `--float16`.
FLOAT16 = Tolerance(_FLOAT16_SHARE)


def on_back_end(precision: str) -> Tolerance:
    """`BACK_END` for one that computes in this float type. bfloat16 has three bits fewer."""
    shares = {"float16": _FLOAT16_SHARE, "bfloat16": 8 * _FLOAT16_SHARE}
    return replace(BACK_END, share=shares.get(precision, BACK_END.share))


def rounding_after(inputs: Sequence[Array]) -> Tolerance:
    """`ROUNDING` for a piece of a model, whose inputs may be far smaller than 1."""
    scale = partial(_own_magnitude, input_scale=typical_magnitude(inputs))
    return replace(ROUNDING, scale=scale)
