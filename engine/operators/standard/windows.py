"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx_ir as ir

from ..arguments import require
from ..call import Call
from ..decline import Cause, Decline
from ..defaults import default, length_of, whole_sizes
from ..edits import either_way, refuse, where_known
from ..inference import Inference, NotKnownError, all_numbers, same
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Fact, Shape, filled, unknowns
from ..shapes.polynomial import Dim, unknown
from ..sizing import ANY_SIZE, Rebuild, SizeInput, Sizing, fixed_axes, is_stored
from ..ties import tied


def _geometry(site: Inference, kernel: Sequence[Dim]) -> list[tuple[Dim, int, int, int]]:
    """For each spatial axis: the window's extent, the stride, and the padding before and after."""
    count = len(kernel)
    strides = site.get("strides") or (1,) * count
    dilations = site.get("dilations") or (1,) * count
    pads = site.get("pads") or (0,) * (2 * count)
    if any(pads) and site.get("auto_pad") != "NOTSET":
        raise NotKnownError
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:count], pads[count:], strict=True))


def _pads_to_same(site: Inference) -> bool:
    return site.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _operands(site: Inference, weights: int) -> tuple[Shape, Shape]:
    x, w = site.inputs[0].shape, site.inputs[weights].shape
    rank = len(x or site.shape(weights))
    x, w = x or unknowns(rank), w or unknowns(rank)
    require(len(x) == len(w) > 2)
    return x, (*w[:2], *(site.get("kernel_shape") or w[2:]))


def _conv_shape(site: Inference) -> Fact:
    quantized = site.node.op_type == "QLinearConv"
    x, w = _operands(site, 3 if quantized else 1)
    same(x[1], w[1] * site.get("group"))
    shape = [x[0], w[0]]
    for size, (extent, stride, before, after) in zip(x[2:], _geometry(site, w[2:]), strict=True):
        span = size - 1 if _pads_to_same(site) else size + (before + after - extent)
        require(not isinstance(span, int) or span >= -stride)
        shape.append((span + stride) // stride)
    dtype = (
        ir.DataType.INT32
        if site.node.op_type == "ConvInteger"
        else site.dtype or site.inputs[1].dtype
    )
    return Fact(site.inputs[7].dtype if quantized else dtype, tuple(shape))


def _conv_transpose_shape(site: Inference) -> Fact:
    x, w = _operands(site, 1)
    count = len(x) - 2
    shape = [x[0], w[1] * site.get("group")]
    if stated := site.get("output_shape"):
        return Fact(site.dtype, (*shape, *stated[-count:]))
    extras = site.get("output_padding") or (0,) * count
    for size, extra, window in zip(x[2:], extras, _geometry(site, w[2:]), strict=True):
        extent, stride, before, after = window
        if not _pads_to_same(site):
            shape.append((size - 1) * stride + extra + extent - before - after)
        else:
            # Runtimes differ where this would take negative padding.
            covered = dims.at_least(extent + extra, stride) and not extra
            shape.append(size * stride if covered else unknown())
    return Fact(site.dtype or site.inputs[1].dtype, tuple(shape))


def _spatial_rank(call: Call) -> int:
    if call.signature.name == "Col2Im":
        return length_of(call, "image_shape")
    for name in ("kernel_shape", "strides", "dilations"):
        if name in call.arguments:
            return len(call.arguments[name])
    return len(call.shape(_weights(call))) - 2


def _window_pads(call: Call) -> list[int]:
    if call.get("auto_pad") not in (None, "NOTSET", "VALID") or "output_shape" in call.arguments:
        raise Decline(Cause.UNKNOWN, "the padding follows from auto_pad or output_shape")
    return [0, 0] * _spatial_rank(call)


def _kernel_shape(call: Call) -> list[Any]:
    if "kernel_shape" in call.arguments:  # a valid node repeats its weight's shape
        return list(call.arguments["kernel_shape"])
    return whole_sizes(list(call.shape(_weights(call))[2:]), "the kernel's shape")


def _weights(call: Call) -> str | None:
    return next((name for name in ("W", "w") if name in call.signature.parameters), None)


def _fixed_channels(site: Inference) -> list[tuple[int, int]]:
    weights = site.shape(3 if site.node.op_type == "QLinearConv" else 1)
    return [(0, 1)] if all_numbers(weights[:2]) or site.get("group") != 1 else []


def _averaging_kernel(site: Inference) -> list[tuple[Dim, int]]:
    """Equal weights without padding are a pool, and may be meant to span an axis."""
    weights = None if any(site.get("pads", ())) or _pads_to_same(site) else site.maybe_array(1)
    if weights is None or not weights.size:
        return []
    axes = (a for a in range(2, weights.ndim) if (weights == weights.take([0], a)).all())
    return [(weights.shape[axis], axis) for axis in axes]


def _always(before: int, after: int) -> bool:
    return True


_WINDOW = {
    "strides": lambda call: [1] * _spatial_rank(call),
    "dilations": lambda call: [1] * _spatial_rank(call),
    "pads": _window_pads,
}
_CONVOLUTION = {**_WINDOW, "kernel_shape": _kernel_shape}
_CHANNELS = Sizing(fixed=_fixed_channels)
_AVERAGES = Sizing(fixed=_fixed_channels, counts=_averaging_kernel)
_convolution = partial(define, shape=_conv_shape, defaults=_CONVOLUTION)
_convolution("Conv", Trait.LAYER | Trait.MULTIPLIES, sizing=_AVERAGES)
_convolution("ConvInteger QLinearConv", sizing=_CHANNELS)
define(
    "ConvTranspose",
    Trait.LAYER | Trait.MULTIPLIES,
    shape=_conv_transpose_shape,
    sizing=Sizing(fixed=_fixed_channels, restates=_always),
    defaults={**_CONVOLUTION, "output_padding": lambda call: [0] * _spatial_rank(call)},
)
define(
    "DeformConv",
    Trait.LAYER | Trait.ONNX_INFERS,
    sizing=_CHANNELS,
    ties=lambda site, ranks: tied("batch", (0, 0), (2, 0), (4, 0)),
    defaults=_CONVOLUTION,
)
define(
    "CausalConvWithState",
    sizing=fixed_axes(1),
    ties=lambda site, ranks: tied("batch", (0, 0), (3, 0)),
    choices={"activation": ("none", "silu", "swish")},
)
define(
    "Col2Im",
    Trait.ONNX_INFERS,
    sizing=Sizing(fixed=lambda site: [(0, 2)] if is_stored(site, 1) else []),
    defaults=_WINDOW,
)


def _pool_shape(site: Inference) -> list[Fact]:
    kernel = site.get("kernel_shape")
    x = site.inputs[0].shape or unknowns(len(kernel) + 2)
    require(len(x) == len(kernel) + 2)
    windows = zip(x[2:], _geometry(site, kernel), strict=True)
    shape = filled((*x[:2], *(_pooled(site, size, *window) for size, window in windows)))
    return [Fact(site.dtype, shape), Fact(ir.DataType.INT64, shape)]


def _pooled(
    site: Inference, size: Dim, extent: Dim, stride: int, before: int, after: int
) -> Dim | None:
    ceil = site.get("ceil_mode")
    if _pads_to_same(site):
        dilated = any(dilation != 1 for dilation in site.get("dilations", ()))
        return None if dilated or ceil else dims.ceil_divide(size, stride)
    slack = before + after - extent
    if isinstance(size, int) and not dims.at_least(size + slack, 0):
        # Runtimes differ on an input that is smaller than the window, unless `ceil_mode` rounds
        # that up to one window.
        return 1 if ceil and size > 0 and dims.at_least(size + slack + stride, 1) else None
    if ceil:
        # A window that would start in the padding at the end is dropped.
        slack = dims.minimum(slack + stride - 1, before - 1)
    span = size + slack
    if ceil or stride == 1:
        return span // stride + 1
    # Where the input is smaller than the window, onnxruntime rounds toward zero.
    return dims.maximum(span, 0) // stride - dims.maximum(-span, 0) // stride + 1


def _unpool_shape(site: Inference) -> Fact:
    if site.has(2):
        return Fact(site.dtype, filled(site.elements(2)))
    x, kernel = site.shape(), site.get("kernel_shape")
    strides, pads = site.get("strides") or (1,) * len(kernel), site.get("pads") or (0,)
    if any(pads):
        raise NotKnownError
    spans = zip(x[2:], strides, kernel, strict=True)
    return Fact(site.dtype, (*x[:2], *((size - 1) * step + width for size, step, width in spans)))


def _global_pool_shape(site: Inference) -> Fact:
    shape = site.shape()
    return Fact(site.dtype, shape[:2] + (1,) * (len(shape) - 2))


def _windows_start_inside(call: Call) -> None:
    """Opset 22 drops a last window that would start in the padding."""
    if not call.get("ceil_mode"):
        return
    kernel = call.arguments["kernel_shape"]
    strides, pads = (call.get(name) or default(call, name) for name in ("strides", "pads"))
    dilations = call.get("dilations") or [1] * len(kernel)
    for axis, stride in enumerate(strides):
        before, after = pads[axis], pads[axis + len(kernel)]
        extent = (kernel[axis] - 1) * dilations[axis] + 1
        if stride + after > extent:
            size = call.size(axis + 2) + before
            if -((extent - size - after) // stride) * stride >= size:
                refuse(call, "keeps a window that starts in the padding before opset 22")


# LpPool's text is the same at 22, but onnx counts that window before, if it knows the size.
_INFERRED_WINDOW = {22: Change(down=where_known(_windows_start_inside))}
_LAST_WINDOW = {22: either_way(_windows_start_inside)}
_pool = partial(define, shape=_pool_shape, sizing=Sizing(Rebuild.WINDOW), defaults=_WINDOW)
_pool("MaxPool", Trait.EXACT | Trait.SPARE_OUTPUTS | Trait.SIDE_OUTPUT, changes=_LAST_WINDOW)
_pool("AveragePool", Trait.ADDS, changes=_LAST_WINDOW)
_pool("LpPool", Trait.MULTIPLIES, changes=_INFERRED_WINDOW)
define(
    "MaxUnpool",
    shape=_unpool_shape,
    sizing=Sizing(Rebuild.TARGET, target=lambda site: SizeInput(2, [0, 1]), restates=_always),
    defaults={name: _WINDOW[name] for name in ("strides", "pads")},
)
define("GlobalMaxPool", Trait.EXACT, shape=_global_pool_shape, sizing=ANY_SIZE)
define("GlobalAveragePool", Trait.ADDS, shape=_global_pool_shape, sizing=ANY_SIZE)
define("GlobalLpPool", Trait.MULTIPLIES, shape=_global_pool_shape, sizing=ANY_SIZE)
