"""Recipes for the operators of neural networks."""

from __future__ import annotations

import math

from onnx_ir import DataType

from onnx_rules.dsl import patterns as p

from .call import Call
from .case import Shape
from .domains import axes, axis, broadcasting, recipe, written_length

_NOT_NEGATIVE = (0, math.inf)
_EQUATIONS = {
    1: ("ij->ji", "ij->i", "ii->i", "ijk->kj", "...ij->...ji", "ij", "ji", "ii", "ij->", "ij->ij"),
    2: (
        *("ij,jk->ik", "bij,bjk->bik", "ij,ij->ij", "i,j->ij", "ij,kj->ik", "i,i->", "ij,jk"),
        *("bhid,bhjd->bhij", "...ij,...jk->...ik", "ij,j->i", "ijk,kl->lij", "ij,kl->il"),
    ),
    3: ("ij,jk,kl->il", "i,ij,j->", "bi,ij,bj->b"),
}


def _filled(call: Call, least: int, most: int = 8) -> Shape:
    """The wanted shape with no empty dimension but the batch."""
    shape = call.shape(least, most)
    return (shape[0], *(size or 1 for size in shape[1:]))


@recipe("MatMul MatMulInteger")
def _matmul(call: Call) -> None:
    *batch, rows, columns = call.shape(2)
    inner = call.pick("inner", (3, 1, 2, 4, columns, rows))
    left = (inner,) if call.pick("left vector", range(8)) == 7 else (*batch, rows, inner)
    if call.is_free(call.patterns.get("A")) and (
        right := call.given("B", (*batch, inner, columns))
    ):
        call.data((*broadcasting(call, "A", right[:-2], enlarge=True), *left[-2:-1], right[-2:][0]))
    else:
        shape = call.data(left, 1)
        outer = call.pick("outer", ((), broadcasting(call, "B", shape[:-2], enlarge=True)))
        vector = call.pick("right vector", range(8)) == 7
        call.tensor("B", shape[-1:] if vector else (*outer, shape[-1], columns))
    for name in call.ports[2:]:
        call.tensor(name, ())


@recipe("Gemm")
def _gemm(call: Call) -> None:
    rows, columns = call.shape(2, 2)
    left, right = (-1 if call.option(name, 0, 1) else 1 for name in ("transA", "transB"))
    inner = call.pick("inner", (3, 1, 2, 4, columns, rows))
    if call.is_free(call.patterns.get("A")) and (
        given := call.given("B", (inner, columns)[::right])
    ):
        inner = given[::right][0]
    rows, inner = call.data((rows, inner)[::left])[::left]
    _, columns = call.tensor("B", (inner, columns)[::right])[::right]
    call.tensor("C", broadcasting(call, "C", (rows, columns)))


@recipe("Einsum")
def _einsum(call: Call) -> None:
    has_run = any(isinstance(part, p.Run) for part in call.node.variadic)
    count = call.pick("operands", (2, 1, 2, 3)) if has_run else len(call.node.variadic)
    equation = call.option("equation", *_EQUATIONS.get(count, _EQUATIONS[2]))
    terms = equation.replace(" ", "").replace("...", "_").partition("->")[0].split(",")

    def shape_of(index: int, _: list[Shape]) -> Shape:
        letters = terms[index].replace("_", "_" * call.pick("ellipsis", (1, 0, 2)))
        return tuple(call.size(letter) for letter in letters)

    call.operands(shape_of, len(terms))


def _image(call: Call) -> Shape:
    listed = written_length(call, "kernel_shape", "strides", "dilations")
    rank = 2 + (listed or (written_length(call, "pads") or 0) // 2)
    rank = rank if rank > 2 else call.pick("rank", (4, 3, 4, 4, 4, 5))
    batch, channels, *spatial = _filled(call, rank, rank)
    more = call.pick("more", (2, 0, 3)) if rank < 5 else 1
    return (min(batch, 2), min(channels, 6), *(min(size, 4) + more for size in spatial))


def _window(call: Call, kernel: Shape) -> None:
    def each(name: str, options: tuple[int, ...], times: int = 1) -> list[int]:
        return [call.pick(f"{name} {i}", options) for i in range(len(kernel) * times)]

    call.setting("strides", each("stride", (1, 1, 2)))
    mode = call.option("auto_pad", *["NOTSET"] * 4, "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode in (None, "NOTSET"):
        pads = zip(each("pad", (0, 1, 1, 0, 2), 2), kernel * 2, strict=True)
        call.setting("pads", [min(pad, size - 1) for pad, size in pads])
    call.setting("dilations", each("dilation", (1,) if "SAME" in str(mode) else (1, 1, 1, 2)))
    call.done.update(("pads", "output_shape", "output_padding", "storage_order"))


@recipe("Conv ConvTranspose ConvInteger")
def _convolution(call: Call) -> None:
    image, weights = _image(call), call.ports[1]
    transposed = call.operator == "ConvTranspose"
    group = call.known("group") or 1
    if call.is_free(call.patterns.get(call.ports[0])) and (given := call.pinned(weights)):
        image = (
            image[0],
            given[0] if transposed else given[1] * group,
            *(n + 2 for n in given[2:]),
        )
    elif image[1] % group:
        image = (image[0], image[1] * group, *image[2:])
    _, channels, *spatial = call.data(image, 3)
    if (given := call.pinned(weights)) and not transposed:
        group = call.setting(
            "group", channels // given[1], needed=channels != given[1] and call.may("group")
        )
    else:
        group = call.option("group", 1, *(n for n in range(1, 7) if channels % n == 0))
    sizes = [call.pick(f"kernel {i}", (2, 1, 3, 1, 3)) for i in range(len(spatial))]
    kernel = call.known("kernel_shape") or map(min, sizes, spatial)
    each = call.pick("filters", (2, 1, 3, *call.want.shape[1:2])) or 1
    leading = (channels, each) if transposed else (each * group, channels // group)
    shape = call.tensor(weights, (*leading, *kernel))
    call.tensor("B", (shape[1] * group if transposed else shape[0],))
    call.setting("kernel_shape", list(shape[2:]))
    for name in call.ports[2:]:
        call.tensor(name, ())
    _window(call, shape[2:])


@recipe("MaxPool AveragePool LpPool")
def _pool(call: Call) -> None:
    spatial = call.data(_image(call), 3)[2:]
    sizes = [min(call.pick(f"kernel {i}", (2, 1, 3, n)), n) for i, n in enumerate(spatial)]
    _window(call, tuple(call.setting("kernel_shape", sizes)))


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(call: Call) -> None:
    call.data(_image(call), 3)


@recipe("MaxRoiPool RoiAlign")
def _regions(call: Call) -> None:
    batch, *_ = call.data(tuple(size or 1 for size in call.shape(4, 4)), 4)
    aligned = call.operator == "RoiAlign"
    call.setting("rois", [[0, 0, 1, 1] if aligned else [0, 0, 0, 1, 1]], dtype=call.type_of_data())
    call.tensor("batch_indices", (1,), bounds=(0, batch - 1))
    call.option("pooled_shape", [1, 1], [2, 2])
    call.option("spatial_scale", 1.0, 0.5)
    for name in ("output_height", "output_width", "sampling_ratio"):
        call.option(name, 1, 2)
    call.option("mode", "avg", "max")
    call.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel")


@recipe("LRN")
def _lrn(call: Call) -> None:
    call.data(_filled(call, 4, 4), 4)


@recipe("BatchNormalization InstanceNormalization GroupNormalization")
def _by_channel(call: Call) -> None:
    least = 2 if call.operator == "BatchNormalization" else 3
    channels = call.data(_filled(call, least), least)[1]
    groups = call.option("num_groups", *(n for n in range(1, 7) if channels % n == 0))
    call.option("spatial", 1)
    for name in call.ports[1:]:
        size = groups if groups and call.draft.opset < 21 else channels
        call.tensor(name, (size,), bounds=_NOT_NEGATIVE if name == "input_var" else None)


@recipe("LayerNormalization RMSNormalization")
def _by_layer(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    normalized = shape[axis(call, len(shape)) :]
    for name in call.ports[1:]:
        call.tensor(name, normalized, dtype=call.type_of_data())


@recipe("MeanVarianceNormalization")
def _by_axes(call: Call) -> None:
    axes(call, len(call.data(_filled(call, 4))))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(call: Call) -> None:
    batch, classes, *others = call.data(tuple(size or 1 for size in call.shape(2)), 2)
    call.tensor(call.ports[1], (batch, *others), bounds=(0, classes - 1))
    call.tensor(call.ports[2], (classes,), bounds=_NOT_NEGATIVE)
    call.option("ignore_index", 0, classes - 1, -100)


@recipe("GridSample")
def _grid_sample(call: Call) -> None:
    rank = call.pick("rank", (4, 4, 4, 5)) if call.draft.opset >= 20 else 4
    batch, _, *spatial = call.data(tuple(min(n, 4) or 1 for n in call.shape(rank, rank)), 4)
    sizes = (call.size(f"grid {i}") for i in range(len(spatial)))
    call.tensor("grid", (batch, *sizes, len(spatial)), bounds=(-3, 3), dtype=call.type_of_data())
    prefix = "" if call.draft.opset >= 20 else "bi"
    call.option("mode", f"{prefix}linear", "nearest", f"{prefix}cubic")


@recipe("AffineGrid")
def _affine_grid(call: Call) -> None:
    rank = call.pick("rank", (2, 3))
    batch, rank, _ = call.data((call.size("batch"), rank, rank + 1))
    call.setting("size", [batch, 1, *(call.size(str(i)) + 1 for i in range(rank))])


@recipe("Attention")
def _attention(call: Call) -> None:
    batch, length, width, keys, past = (min(call.size(label), 4) for label in "BLDSP")
    shared = call.known("kv_num_heads") or call.pick("shared", (2, 1))
    heads = call.known("q_num_heads") or shared * call.pick("group", (1, 1, 2))
    flat = call.may("q_num_heads") and call.pick("flat", (False, True))

    def laid_out(count: int, steps: int, size: int) -> Shape:
        return (batch, steps, count * size) if flat else (batch, count, steps, size)

    query = call.data(laid_out(heads, length, width), 3)
    if flat := len(query) == 3:
        heads = call.setting("q_num_heads", heads, needed=True)
        shared = call.setting("kv_num_heads", shared, needed=True)
        batch, length, width = *query[:2], query[2] // heads
    else:
        batch, heads, length, width = query
        shared = shared if heads % shared == 0 else heads
    key = call.tensor("K", laid_out(shared, keys, width))
    shared, keys = (shared, key[1]) if flat else key[1:3]
    value = call.tensor("V", laid_out(shared, keys, call.pick("value", (width, 2))))
    past = call.tensor("past_key", (batch, shared, past, width))[2]
    call.tensor("past_value", (batch, shared, past, value[-1] // (shared if flat else 1)))
    total = keys + (0 if call.value_of("past_key") is None else past)
    outer = call.pick("mask", ((), (batch, heads), (batch, 1), (1, 1)))
    dtype = call.pick("mask type", (call.type_of_data(), DataType.BOOL))
    call.tensor("attn_mask", (*outer, length, total), dtype=dtype)
    call.tensor("nonpad_kv_seqlen", (batch,), bounds=(1, keys))
    call.done.update(("q_num_heads", "kv_num_heads"))


@recipe("RotaryEmbedding")
def _rotary(call: Call) -> None:
    batch, heads, length = (min(call.size(label), 3) for label in "BHL")
    width = call.pick("width", (4, 2, 6))
    flat = call.may("num_heads") and call.pick("flat", (False, True))
    shape = call.data((batch, length, heads * width) if flat else (batch, heads, length, width))
    heads = call.setting("num_heads", shape[1] if len(shape) == 4 else heads, needed=flat)
    length, width = (shape[2], shape[3]) if len(shape) == 4 else (shape[1], shape[2] // heads)
    half = (call.option("rotary_embedding_dim", 0, width, 2) or width) // 2
    positioned = call.draft.resolve(call.patterns.get("position_ids")) is not None
    cache = call.tensor("cos_cache", (5, half) if positioned else (shape[0], length, half))
    call.tensor("sin_cache", cache)
    call.tensor("position_ids", (shape[0], length), bounds=(0, cache[0] - 1))
