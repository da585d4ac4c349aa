"""Resize, and the operators that sample an image."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import UndefinedError, axis_in, require
from ..axis_maps import AxisMap, by_entries
from ..call import Call
from ..computation import Array, Computation, is_float, widened
from ..defaults import all_axes
from ..edits import in_turn, refuse, set_argument
from ..inference import Inference
from ..record import Change, Edit, Trait, define
from ..shapes.fact import Fact, Shape, filled
from ..shapes.polynomial import Dim
from ..sizing import ANY_SIZE, Rebuild, SizeInput, Sizing, is_stored
from ..ties import Labelled, tied

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LONGEST_AXIS = 4096  # each axis takes a matrix of weights


def _scales(site: Inference) -> Any:
    """None if they are absent or not known."""
    scales = site.get("scales")
    return site.maybe_array(1 if site.version < 11 else 2) if isinstance(scales, Fact) else scales


def _resize_shape(site: Inference) -> Fact:
    shape: list[Dim | None] = list(site.shape())
    axes = [axis_in(axis, len(shape)) for axis in site.get("axes") or range(len(shape))]
    sizes: Sequence[Dim | None] = [None] * len(axes)
    scales = _scales(site)
    if scales is not None and len(scales):
        if site.get("coordinate_transformation_mode") != "tf_crop_and_resize":
            pairs = zip(axes, scales, strict=True)
            sizes = [_scaled(site.shape()[axis], float(scale)) for axis, scale in pairs]
    elif site.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        sizes = site.input(3).elements or sizes
    for axis, size in zip(axes, sizes, strict=True):
        shape[axis] = size
    return Fact(site.dtype, filled(shape))


def _scaled(size: Dim, scale: float) -> Dim | None:
    """floor(size * scale), where the precision that a runtime multiplies in does not matter."""
    if not 0 < scale < 2**20:
        return None
    if isinstance(size, int):
        exact = math.floor(size * scale)
        return exact if exact == int(np.float32(size) * np.float32(scale)) else None
    # Such a scale is exact in single precision for results up to 2**24.
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if max(numerator, denominator) <= 64 else None


def _resize(call: Computation) -> Any:
    x = call[0]
    require(call.signature.version >= 11 and is_float(x) and x.size and np.isfinite(x).all())
    require(not call.get("antialias") and not call.get("exclude_outside"))
    require(call.get("keep_aspect_ratio_policy", "stretch") == "stretch")
    axes = [axis_in(axis, x.ndim) for axis in call.get("axes", range(x.ndim))]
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


def _targets(call: Computation, old: list[int]) -> list[tuple[int, float]]:
    """The size and the scale of each axis."""
    scales, sizes = (None if x is None or not x.size else x for x in map(call.optional, (2, 3)))
    if sizes is not None and scales is None:
        return [(new, new / size) for size, new in zip(old, sizes.tolist(), strict=True)]
    if scales is None or sizes is not None:
        raise UndefinedError
    found = [(math.floor(size * k), k) for size, k in zip(old, scales.tolist(), strict=True)]
    require([size for size, _ in found] == np.floor(np.array(old, np.float32) * scales).tolist())
    return found


def _places(
    call: Computation, old: int, new: int, scale: float, real: type[np.floating[Any]]
) -> Any:
    """Where in the input each result lies."""
    index = np.arange(new, dtype=real)
    match call.get("coordinate_transformation_mode"):
        case "half_pixel" | "pytorch_half_pixel":
            return (index + real(0.5)) / real(scale) - real(0.5)
        case "asymmetric":
            return index / real(scale)
        case "align_corners" if math.isclose(old * scale, new, rel_tol=1e-12):
            return index * real(old - 1) / real(new - 1)
    raise UndefinedError


def _weights(call: Computation, old: int, new: int, scale: float) -> Array:
    """A row for each result, with a column for each element of the input."""
    places, mode = _places(call, old, new, scale, np.float64), call.get("mode")
    if mode == "nearest":
        rounded = _ROUNDINGS[call.get("nearest_mode")]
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


def _cubic(gap: Array, call: Computation) -> Any:
    a = call.get("cubic_coeff_a")
    near = ((a + 2) * gap - (a + 3)) * gap**2 + 1
    return np.where(gap <= 1, near, a * (gap - 1) * (gap - 2) ** 2)


def _every_axis(call: Call) -> None:
    if "axes" not in call.arguments or call.get("keep_aspect_ratio_policy") != "stretch":
        return
    rank = call.rank()
    axes = [axis % rank for axis in call.arguments.pop("axes")]

    def spread(given: list[float], other: Callable[[int], float]) -> list[float]:
        return [given[axes.index(axis)] if axis in axes else other(axis) for axis in range(rank)]

    if region := call.numbers("roi"):  # all starts, then all ends
        set_argument(
            call, "roi", spread(region, lambda _: 0) + spread(region[len(axes) :], lambda _: 1)
        )
    if scales := call.numbers("scales"):
        set_argument(call, "scales", spread(scales, lambda _: 1))
    if sizes := call.numbers("sizes"):
        set_argument(call, "sizes", spread(sizes, call.size))


def _drop_empty_inputs(call: Call) -> None:
    for name in ("roi", "scales"):
        if name in call.arguments and call.body.facts.shape(call.arguments[name]) == (0,):
            del call.arguments[name]


def _add_empty_inputs(call: Call) -> None:
    for name in ("roi", "scales"):
        call.arguments.setdefault(name, call.body.literal([], ir.DataType.FLOAT))


def _resize_10_is_exact(call: Call) -> None:
    """Opset 10 leaves the rounding of `nearest` open, and runtimes differ when shrinking."""
    if call.get("mode") == "nearest" and min(call.numbers("scales")) < 1:
        refuse(call, "does not say how opset 10 rounds when it shrinks")


def _from_10(call: Call) -> None:
    _resize_10_is_exact(call)
    call.arguments |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    _add_empty_inputs(call)


def _to_10(call: Call) -> None:
    mode = call.get("mode")
    floors = mode == "linear" or (mode == "nearest" and call.get("nearest_mode") == "floor")
    if call.get("coordinate_transformation_mode") != "asymmetric" or not floors:
        refuse(call, "is only asymmetric, linear or rounding down, before opset 11")
    if "sizes" in call.arguments:
        refuse(call, "takes no sizes before opset 11")
    _resize_10_is_exact(call)
    call.arguments = {name: call.get(name) for name in ("X", "scales", "mode")}


def _resized_axes(site: Inference) -> SizeInput:
    return SizeInput(3, site.get("axes") or range(len(site.shape())))


def _resize_axes(site: Inference, result: Shape) -> AxisMap:
    """Most kernels resize only the axes after the first two, so no others are asked of them."""
    # The first needs `roi` permuted too, and the second shifts even an axis that keeps its size.
    require(site.get(_COORDINATES) not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"))
    # onnxruntime interpolates integers with other arithmetic if the channels are last.
    require(site.get("mode") == "nearest" or (site.dtype and site.dtype.is_floating_point()))
    resized = {axis for axis, size in enumerate(site.shape()) if size != result[axis]}
    if (scales := _scales(site)) is not None:
        pairs = zip(site.get("axes") or range(len(result)), scales, strict=False)
        resized.update(axis % len(result) for axis, scale in pairs if scale != 1)
    found = by_entries(site, result, "scales", "sizes")
    return replace(found, allows=lambda order: resized.isdisjoint(order[:2]))


def _is_multiple(before: int, after: int) -> bool:
    return after % before == 0 or before % after == 0


_COORDINATES = "coordinate_transformation_mode"
_ORIGINS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize")
_NO_CUBIC = {"mode": ("nearest", "linear")}
define(
    "Resize",
    Trait.TARGETED,
    shape=_resize_shape,
    sizing=Sizing(Rebuild.TARGET, target=_resized_axes, restates=_is_multiple),
    kernel=_resize,
    axis_map=_resize_axes,
    changes={
        11: Change(_from_10, _to_10, earlier_choices=_NO_CUBIC),
        13: Change(
            _drop_empty_inputs,
            _add_empty_inputs,
            earlier_choices={_COORDINATES: (*_ORIGINS, "tf_half_pixel_for_nn")},
        ),
        18: Change(down=_every_axis),
        19: Change(earlier_choices={_COORDINATES: _ORIGINS}),
    },
    choices={
        "mode": ("nearest", "linear", "cubic"),
        _COORDINATES: (*_ORIGINS, "half_pixel_symmetric"),
        "nearest_mode": tuple(_ROUNDINGS),
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
    defaults={"axes": all_axes},
    sized_by=3,
    truncates=(1, 2),
)
define(
    "Upsample",
    shape=_resize_shape,
    sizing=ANY_SIZE,
    axis_map=_resize_axes,
    truncates=(1,),
    choices=_NO_CUBIC,
)


def _respell(name: str, spellings: dict[str, str]) -> Edit:
    def edit(call: Call) -> None:
        call.arguments[name] = spellings.get(call.get(name), call.get(name))

    return edit


def _images_only(call: Call) -> None:
    if call.rank() != 4:
        refuse(call, "takes only images before opset 20")


def _roi_corners(call: Call) -> None:
    call.arguments[_COORDINATES] = "output_half_pixel"


def _only_roi_corners(call: Call) -> None:
    if call.arguments.pop(_COORDINATES, None) != "output_half_pixel":
        refuse(call, f"has only the {_COORDINATES} 'output_half_pixel' before opset 16")


def _grid_shape(site: Inference) -> Fact:
    batch, _, *extents = site.elements(1)
    return Fact(site.dtype, filled((batch, *extents, len(extents))))


def _images_named_by(position: int) -> Sizing:
    """Stored regions say nothing of further images."""
    return Sizing(fixed=lambda site: [(0, 0)] if is_stored(site, position) else [])


def _box_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from tied("batch", (0, 0), (1, 0))
    yield from tied("boxes", (0, 1), (1, 2))


_TO_LINEAR = {"bilinear": "linear", "bicubic": "cubic"}
_FROM_LINEAR = {new: old for old, new in _TO_LINEAR.items()}
define(
    "GridSample",
    Trait.ONNX_INFERS,
    sizing=Sizing(restates=operator.eq),
    ties=lambda site, ranks: tied("batch", (0, 0), (1, 0)),
    changes={
        20: Change(
            _respell("mode", _TO_LINEAR),
            in_turn(_images_only, _respell("mode", _FROM_LINEAR)),
            earlier_choices={"mode": ("nearest", *_TO_LINEAR)},
        )
    },
    choices={"mode": ("nearest", *_FROM_LINEAR), "padding_mode": ("zeros", "border", "reflection")},
)
define(
    "AffineGrid",
    Trait.WEIGHS,
    shape=_grid_shape,
    sizing=Sizing(Rebuild.TARGET, target=lambda site: SizeInput(1, [0])),
    sized_by=1,
)
define(
    "RoiAlign",
    Trait.ONNX_INFERS,
    sizing=_images_named_by(2),
    ties=lambda site, ranks: tied("regions", (1, 0), (2, 0)),
    changes={16: Change(_roi_corners, _only_roi_corners)},
    choices={"mode": ("avg", "max"), _COORDINATES: ("half_pixel", "output_half_pixel")},
)
define("MaxRoiPool", Trait.ONNX_INFERS, sizing=_images_named_by(1))
define(
    "NonMaxSuppression",
    Trait.ONNX_INFERS,
    sizing=Sizing(counts=lambda site: [(site.maybe_scalar(2), 1)]),
    ties=_box_ties,
)
