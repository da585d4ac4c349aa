"""Matrix products, convolutions, pools, resizing, normalization, attention and quantization."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from . import dims
from .fact import Fact, Shape, filled, unknowns
from .polynomial import Dim, unknown
from .site import NotKnownError, Site, axis_in, broadcast_shapes, require, rule, same

_T = ir.DataType


def _product_shape(a: Shape, b: Shape) -> Shape:
    require(bool(a and b))
    if len(b) <= 2:
        same(a[-1], b[0])
        return a[:-1] + b[1:]
    same(a[-1], b[-2])
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[-1:]


@rule("MatMul")
def _matmul(site: Site) -> Fact:
    a, b = site.inputs
    shape = None if a.shape is None or b.shape is None else _product_shape(a.shape, b.shape)
    return Fact(a.dtype or b.dtype, shape)


@rule("MatMulInteger")
def _matmul_integer(site: Site) -> Fact:
    return Fact(_T.INT32, _product_shape(site.shape(0), site.shape(1)))


@rule("QLinearMatMul")
def _matmul_quantized(site: Site) -> Fact:
    return Fact(site.inputs[7].dtype, _product_shape(site.shape(0), site.shape(3)))


@rule("com.microsoft.FusedMatMul")
def _fused_matmul(site: Site) -> Fact:
    shapes = []
    for fact, side in zip(site.inputs, "AB", strict=True):
        shape = fact.shape
        if shape is None or site.attribute(f"transBatch{side}", 0):
            return Fact(site.dtype)
        swap = site.attribute(f"trans{side}", 0) and len(shape) > 1
        shapes.append((*shape[:-2], shape[-1], shape[-2]) if swap else shape)
    return Fact(site.dtype, _product_shape(*shapes))


@rule("com.microsoft.MatMulNBits")
def _matmul_bits(site: Site) -> Fact:
    shape = site.inputs[0].shape
    return Fact(site.dtype, shape and filled((*shape[:-1], site.attribute("N"))))


@rule("Gemm")
def _gemm(site: Site) -> Fact:
    a, b = (unknowns(2) if fact.shape is None else fact.shape for fact in site.inputs[:2])
    if site.version >= 29:
        a = site.shape()
    require(len(b) == 2 and (len(a) == 2 or site.version >= 29))
    a = a[:-2] + a[-2:][::-1] if site.attribute("transA", 0) else a
    shape = _product_shape(a, b[::-1] if site.attribute("transB", 0) else b)
    if (bias := site.input(2).shape) is not None:
        require(len(bias) <= len(shape))
        for dim, wanted in zip(bias[::-1], shape[::-1], strict=False):
            if dim != 1:
                same(dim, wanted)
    return Fact(site.dtype or site.inputs[1].dtype, shape)


@rule("Einsum")
def _einsum(site: Site) -> Fact:
    left, arrow, right = site.attribute("equation", "").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for position, term in enumerate(left.split(",")):
        shape = site.shape(position)
        head, dots, tail = term.partition("...")
        stop = len(shape) - len(tail)
        require(len(head) <= stop if dots else len(head) == stop)
        batch = broadcast_shapes(batch, shape[len(head) : stop])
        for letter, dim in zip(head + tail, shape[: len(head)] + shape[stop:], strict=True):
            (sizes[letter],) = broadcast_shapes((sizes.get(letter, 1),), (dim,))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    head, dots, tail = right.partition("...")
    found = (*map(sizes.get, head), *(batch if dots else ()), *map(sizes.get, tail))
    return Fact(site.dtype, filled(found))


def _geometry(site: Site, kernel: Sequence[Dim]) -> list[tuple[Dim, int, int, int]]:
    """For each spatial axis: the window's extent, the stride, and the padding before and after."""
    count = len(kernel)
    strides = site.attribute("strides") or (1,) * count
    dilations = site.attribute("dilations") or (1,) * count
    pads = site.attribute("pads") or (0,) * (2 * count)
    if any(pads) and site.attribute("auto_pad", "NOTSET") != "NOTSET":
        raise NotKnownError
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:count], pads[count:], strict=True))


def _pads_to_same(site: Site) -> bool:
    return site.attribute("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _operands(site: Site, weights: int) -> tuple[Shape, Shape]:
    x, w = site.inputs[0].shape, site.inputs[weights].shape
    rank = len(x or site.shape(weights))
    x, w = x or unknowns(rank), w or unknowns(rank)
    require(len(x) == len(w) > 2)
    return x, (*w[:2], *(site.attribute("kernel_shape") or w[2:]))


@rule("Conv ConvInteger QLinearConv com.microsoft.FusedConv")
def _conv(site: Site) -> Fact:
    quantized = site.node.op_type == "QLinearConv"
    x, w = _operands(site, 3 if quantized else 1)
    same(x[1], w[1] * site.attribute("group", 1))
    shape = [x[0], w[0]]
    for size, (extent, stride, before, after) in zip(x[2:], _geometry(site, w[2:]), strict=True):
        span = size - 1 if _pads_to_same(site) else size + (before + after - extent)
        require(not isinstance(span, int) or span >= -stride)
        shape.append((span + stride) // stride)
    dtype = _T.INT32 if site.node.op_type == "ConvInteger" else site.dtype or site.inputs[1].dtype
    return Fact(site.inputs[7].dtype if quantized else dtype, tuple(shape))


@rule("ConvTranspose")
def _conv_transpose(site: Site) -> Fact:
    x, w = _operands(site, 1)
    count = len(x) - 2
    shape = [x[0], w[1] * site.attribute("group", 1)]
    if stated := site.attribute("output_shape"):
        return Fact(site.dtype, (*shape, *stated[-count:]))
    extras = site.attribute("output_padding") or (0,) * count
    for size, extra, window in zip(x[2:], extras, _geometry(site, w[2:]), strict=True):
        extent, stride, before, after = window
        if not _pads_to_same(site):
            shape.append((size - 1) * stride + extra + extent - before - after)
        else:
            # Runtimes differ where this would take negative padding.
            covered = dims.at_least(extent + extra, stride) and not extra
            shape.append(size * stride if covered else unknown())
    return Fact(site.dtype or site.inputs[1].dtype, tuple(shape))


@rule("MaxPool AveragePool LpPool")
def _pool(site: Site) -> list[Fact]:
    kernel = site.attribute("kernel_shape")
    x = site.inputs[0].shape or unknowns(len(kernel) + 2)
    require(len(x) == len(kernel) + 2)
    windows = zip(x[2:], _geometry(site, kernel), strict=True)
    shape = filled((*x[:2], *(_pooled(site, size, *window) for size, window in windows)))
    return [Fact(site.dtype, shape), Fact(_T.INT64, shape)]


def _pooled(site: Site, size: Dim, extent: Dim, stride: int, before: int, after: int) -> Dim | None:
    ceil = site.attribute("ceil_mode", 0)
    if _pads_to_same(site):
        dilated = any(dilation != 1 for dilation in site.attribute("dilations", ()))
        return None if dilated or ceil else dims.ceil_divide(size, stride)
    slack = before + after - extent
    if isinstance(size, int) and not dims.at_least(size + slack, 0):
        return None  # Runtimes differ on an input that is smaller than the window.
    if ceil:
        # A window that would start in the padding at the end is dropped.
        slack = dims.minimum(slack + stride - 1, before - 1)
    span = size + slack
    if ceil or stride == 1:
        return span // stride + 1
    # Where the input is smaller than the window, onnxruntime rounds toward zero.
    return dims.maximum(span, 0) // stride - dims.maximum(-span, 0) // stride + 1


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(site: Site) -> Fact:
    shape = site.shape()
    return Fact(site.dtype, shape[:2] + (1,) * (len(shape) - 2))


@rule("Resize Upsample")
def _resize(site: Site) -> Fact:
    shape: list[Dim | None] = list(site.shape())
    axes = [axis_in(axis, len(shape)) for axis in site.attribute("axes") or range(len(shape))]
    sizes: Sequence[Dim | None] = [None] * len(axes)
    scales = site.attribute("scales") or site.maybe_array(1 if site.version < 11 else 2)
    if scales is not None and len(scales):
        if site.attribute("coordinate_transformation_mode") != "tf_crop_and_resize":
            pairs = zip(axes, scales, strict=True)
            sizes = [_scaled(site.shape()[axis], float(scale)) for axis, scale in pairs]
    elif site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch":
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


@rule("BatchNormalization")
def _batch_normalization(site: Site) -> list[Fact]:
    x = site.inputs[0]
    return [Fact(x.dtype, x.shape), *(Fact(f.dtype, f.shape) for f in site.inputs[3:5])]


@rule("LayerNormalization")
def _layer_normalization(site: Site) -> Fact | list[Fact]:
    x = site.inputs[0]
    result = Fact(x.dtype or site.inputs[1].dtype, x.shape)
    if len(site.node.outputs) == 1 or x.shape is None:
        return result
    axis = axis_in(site.attribute("axis", -1), len(x.shape))
    reduced = x.shape[:axis] + (1,) * (len(x.shape) - axis)
    return [result, *[Fact(_T(site.attribute("stash_type", 1)), reduced)] * 2]


@rule("RMSNormalization SimplifiedLayerNormalization")
def _rms_normalization(site: Site) -> Fact:
    return Fact(site.inputs[1].dtype, site.inputs[0].shape)


@rule("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_normalization(site: Site) -> list[Fact]:
    result = Fact(site.dtype, site.inputs[0].shape)
    return [result, Fact(), Fact(), result]


@rule("Attention")
def _attention(site: Site) -> list[Fact]:
    q, k, v = (
        _by_heads(site, position, name)
        for position, name in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    total = k[2] + ((site.inputs[4].shape or unknowns(4))[2] if site.has(4) else 0)
    flat = len(site.shape()) == 3
    return [
        Fact(site.dtype, (q[0], q[2], q[1] * v[3]) if flat else (*q[:3], v[3])),
        Fact(site.dtype, (*k[:2], total, k[3])),
        Fact(site.inputs[2].dtype, (*v[:2], total, v[3])),
        Fact(site.dtype, (*q[:3], total)),
    ]


def _by_heads(site: Site, position: int, attribute: str) -> Shape:
    shape = site.inputs[position].shape or unknowns(len(site.shape()))
    require(len(shape) in (3, 4))
    if len(shape) == 4:
        return shape
    heads = site.attribute(attribute)
    return shape[0], heads, shape[1], shape[2] // heads


@rule("RNN GRU LSTM")
def _recurrent(site: Site) -> list[Fact]:
    first, second, _ = site.inputs[0].shape or unknowns(3)
    directions = 2 if site.attribute("direction") == "bidirectional" else 1
    hidden = site.attribute("hidden_size") or site.shape(2)[2]
    steps: Shape
    state: Shape
    if site.attribute("layout", 0):
        steps, state = (first, second, directions, hidden), (first, directions, hidden)
    else:
        steps, state = (first, directions, second, hidden), (directions, second, hidden)
    return [Fact(site.dtype, shape) for shape in (steps, state, state)]


@rule("STFT")
def _stft(site: Site) -> Fact:
    batch, length, _ = site.inputs[0].shape or unknowns(3)
    step, frame = site.maybe_scalar(1), site.maybe_scalar(3)
    if frame is None and site.input(2).shape:
        frame = site.shape(2)[0]
    frames = None if step is None or frame is None else (length - frame) // step + 1
    bins = frame // 2 + 1 if frame is not None and site.attribute("onesided", 1) else frame
    return Fact(site.dtype, filled((batch, frames, bins, 2)))


@rule("QuantizeLinear")
def _quantize(site: Site) -> Fact:
    dtype = site.inputs[2].dtype if site.has(2) else _T(site.attribute("output_dtype") or _T.UINT8)
    return Fact(dtype, site.inputs[0].shape)


@rule("DequantizeLinear")
def _dequantize(site: Site) -> Fact:
    return Fact(_T(site.attribute("output_dtype", 0)) or site.inputs[1].dtype, site.inputs[0].shape)


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(site: Site) -> list[Fact]:
    return [Fact(_T.UINT8, site.inputs[0].shape), Fact(_T.FLOAT, ()), Fact(_T.UINT8, ())]
