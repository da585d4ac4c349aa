"""Resize, which vision models apply to a table of positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .call import Array, Call, UndefinedError, axis_in, is_float, kernel, require, widened

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LONGEST_AXIS = 4096  # each axis takes a matrix of weights


@kernel("Resize")
def _resize(call: Call) -> Any:
    x = call[0]
    require(call.version >= 11 and is_float(x) and x.size and np.isfinite(x).all())
    require(not call.attribute("antialias") and not call.attribute("exclude_outside"))
    require(call.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
    axes = [axis_in(axis, x.ndim) for axis in call.attribute("axes", range(x.ndim))]
    require(len(set(axes)) == len(axes))
    shape, scales = list(x.shape), [1.0] * x.ndim
    for axis, (size, scale) in zip(axes, _targets(call, [shape[a] for a in axes]), strict=True):
        shape[axis], scales[axis] = size, scale
    call.reserve(np.maximum(shape, x.shape).tolist())
    result = widened(x)
    for axis, (old, new, scale) in enumerate(zip(x.shape, shape, scales, strict=True)):
        if scale != 1:
            # Runtimes differ where a scale keeps the size, and on where a lone result lies.
            require(new not in (0, 1, old) and max(old, new) <= _LONGEST_AXIS)
            weights = _weights(call, old, new, scale)
            result = np.moveaxis(np.moveaxis(result, axis, -1) @ weights.T, -1, axis)
    return result.astype(x.dtype)


def _targets(call: Call, old: list[int]) -> list[tuple[int, float]]:
    """The size and the scale of each axis."""
    scales, sizes = (None if x is None or not x.size else x for x in map(call.optional, (2, 3)))
    if sizes is not None and scales is None:
        return [(new, new / size) for size, new in zip(old, sizes.tolist(), strict=True)]
    if scales is None or sizes is not None:
        raise UndefinedError
    found = [(math.floor(size * k), k) for size, k in zip(old, scales.tolist(), strict=True)]
    require([size for size, _ in found] == np.floor(np.array(old, np.float32) * scales).tolist())
    return found


def _places(call: Call, old: int, new: int, scale: float, real: type[np.floating[Any]]) -> Any:
    """Where in the input each result lies."""
    index = np.arange(new, dtype=real)
    match call.attribute("coordinate_transformation_mode", "half_pixel"):
        case "half_pixel" | "pytorch_half_pixel":
            return (index + real(0.5)) / real(scale) - real(0.5)
        case "asymmetric":
            return index / real(scale)
        case "align_corners" if math.isclose(old * scale, new, rel_tol=1e-12):
            return index * real(old - 1) / real(new - 1)
    raise UndefinedError


def _weights(call: Call, old: int, new: int, scale: float) -> Array:
    """A row for each result, with a column for each element of the input."""
    places, mode = _places(call, old, new, scale, np.float64), call.attribute("mode", "nearest")
    if mode == "nearest":
        rounded = _ROUNDINGS[call.attribute("nearest_mode", "round_prefer_floor")]
        taps = rounded(places)[:, None]
        # Runtimes find the places in single precision.
        require((taps[:, 0] == rounded(_places(call, old, new, scale, np.float32))).all())
        shares = np.ones_like(taps)
    else:
        taps = np.floor(places)[:, None] + {"linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
        gaps = abs(taps - places[:, None])
        shares = 1 - gaps if mode == "linear" else _cubic(gaps, call)
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(np.int64)), shares)
    return weights


def _cubic(gap: Array, call: Call) -> Any:
    a = call.attribute("cubic_coeff_a", -0.75)
    near = ((a + 2) * gap - (a + 3)) * gap**2 + 1
    return np.where(gap <= 1, near, a * (gap - 1) * (gap - 2) ** 2)
