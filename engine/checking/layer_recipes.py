"""Recipes for the operators of neural networks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx_ir import DataType

from onnx_rules.dsl import patterns as p

from .case import NoCase, Shape
from .domains import axes, axis, broadcasting, recipe, written_length
from .node_form import NodeForm

_NOT_NEGATIVE = (0, math.inf)
_EQUATIONS = {
    1: ("ij->ji", "ij->i", "ii->i", "ijk->kj", "...ij->...ji", "ij", "ji", "ii", "ij->", "ij->ij"),
    2: (
        *("ij,jk->ik", "bij,bjk->bik", "ij,ij->ij", "i,j->ij", "ij,kj->ik", "i,i->", "ij,jk"),
        *("bhid,bhjd->bhij", "...ij,...jk->...ik", "ij,j->i", "ijk,kl->lij", "ij,kl->il"),
    ),
    3: ("ij,jk,kl->il", "i,ij,j->", "bi,ij,bj->b"),
}


def _filled(form: NodeForm, least: int, most: int = 8) -> Shape:
    """The wanted shape with no empty dimension but the batch."""
    shape = form.shape(least, most)
    return (shape[0], *(size or 1 for size in shape[1:]))


#: Processors without VNNI saturate the sum of two products with larger signed weights.
UNSATURATED_WEIGHTS = (-64, 63)


def _inner(form: NodeForm, rows: int, columns: int) -> int:
    """The length of the sums in a product of matrices."""
    return form.maker.sizes.draw(form.label("size inner"), (3, 1, 2, 4, columns, rows))


@recipe("MatMul MatMulInteger")
def _matmul(form: NodeForm) -> None:
    *batch, rows, columns = form.shape(2)
    inner = _inner(form, rows, columns)
    left = (inner,) if form.pick("left vector", range(8)) == 7 else (*batch, rows, inner)
    if form.is_free(form.patterns.get("A")) and (
        right := form.given("B", (*batch, inner, columns))
    ):
        form.data((*broadcasting(form, "A", right[:-2], enlarge=True), *left[-2:-1], right[-2:][0]))
    else:
        shape = form.data(left, 1)
        outer = broadcasting(form, "B", shape[:-2], enlarge=True, mostly_absent=True)
        vector = form.pick("right vector", range(8)) == 7
        right = shape[-1:] if vector else (*outer, shape[-1], *form.sizes("columns", [columns]))
        if form.operator == "MatMulInteger":
            form.tensor("B", right, bounds=UNSATURATED_WEIGHTS)
        else:
            form.tensor("B", right)
    for name in form.ports[2:]:
        form.tensor(name, ())


@recipe("Gemm")
def _gemm(form: NodeForm) -> None:
    rows, columns = form.shape(2, 2)
    left, right = (-1 if form.option(name, 0, 1) else 1 for name in ("transA", "transB"))
    inner = _inner(form, rows, columns)
    if form.is_free(form.patterns.get("A")) and (
        given := form.given("B", (inner, columns)[::right])
    ):
        inner = given[::right][0]
    rows, inner = form.data((rows, inner)[::left])[::left]
    _, columns = form.tensor("B", (inner, *form.sizes("columns", [columns]))[::right])[::right]
    form.tensor("C", broadcasting(form, "C", (rows, columns)))


@recipe("GroupedMatMul")
def _grouped_matmul(form: NodeForm) -> None:
    tokens, inner = form.data(tuple(size or 1 for size in form.shape(2, 2)), 2)
    groups, columns = form.size("groups"), form.size("columns")
    order = -1 if form.option("transB", 0, 1) else 1
    form.tensor("weights", (groups, *(inner, columns)[::order]))
    form.tensor("group_indices", (tokens, form.size("selections")), bounds=(0, groups - 1))
    form.tensor("bias", (groups, columns))


@recipe("Einsum")
def _einsum(form: NodeForm) -> None:
    has_run = any(isinstance(part, p.Run) for part in form.node.variadic)
    count = form.pick("operands", (2, 1, 2, 3)) if has_run else len(form.node.variadic)
    equation = form.option("equation", *_EQUATIONS.get(count, _EQUATIONS[2]))
    terms = equation.replace(" ", "").replace("...", "_").partition("->")[0].split(",")

    def shape_of(index: int, _: list[Shape]) -> Shape:
        letters = terms[index].replace("_", "_" * form.pick("ellipsis", (1, 0, 2)))
        return tuple(form.size(letter) for letter in letters)

    form.operands(shape_of, len(terms))


def image_shape(form: NodeForm) -> Shape:
    listed = written_length(form, "kernel_shape", "strides", "dilations")
    rank = 2 + (listed or (written_length(form, "pads") or 0) // 2)
    rank = rank if rank > 2 else form.pick("rank", (4, 3, 4, 4, 4, 5))
    batch, channels, *spatial = _filled(form, rank, rank)
    if form.maker.sizes.style != "free" and batch:
        first, second, *_ = ordered = sorted((batch, channels, *spatial))
        return (first, second, *form.pick("order", (ordered[2:], ordered[:1:-1])))
    more = form.pick("more", (2, 0, 3)) if rank < 5 else 1
    return (min(batch, 2), min(channels, 6), *(min(size, 4) + more for size in spatial))


def window(
    form: NodeForm, kernel: Shape, strides: tuple[int, ...] = (1, 1, 2, 2, 3)
) -> tuple[list[int], list[int]]:
    """Set how a window moves, and give its strides and its dilations."""

    def each(name: str, options: tuple[int, ...], times: int = 1) -> list[int]:
        return [form.pick(f"{name} {i}", options) for i in range(len(kernel) * times)]

    steps = form.setting("strides", each("stride", strides))
    mode = form.option("auto_pad", *["NOTSET"] * 4, "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode in (None, "NOTSET"):
        pads = each("pad", (0, 1, 1, 0, 2), 2)
        if "Pool" in form.operator:  # onnxruntime wants a window to reach beyond the padding
            pads = [min(pad, size - 1) for pad, size in zip(pads, kernel * 2, strict=True)]
        form.setting("pads", pads)
    gaps = each("dilation", (1,) if "SAME" in str(mode) else (1, 1, 2))
    dilations = form.setting("dilations", gaps)
    form.done.add("pads")
    return steps or [1] * len(kernel), dilations or [1] * len(kernel)


@recipe("Conv ConvTranspose ConvInteger")
def _convolution(form: NodeForm) -> None:
    image, weights = image_shape(form), form.ports[1]
    transposed = form.operator == "ConvTranspose"
    group = form.known("group") or 1
    if form.is_free(form.patterns.get(form.ports[0])) and (given := form.pinned(weights)):
        image = (
            image[0],
            given[0] if transposed else given[1] * group,
            *(n + 2 for n in given[2:]),
        )
    elif image[1] % group:
        image = (image[0], image[1] * group, *image[2:])
    _, channels, *spatial = form.data(image, 3)
    if (given := form.pinned(weights)) and not transposed:
        group = form.setting(
            "group", channels // given[1], needed=channels != given[1] and form.may("group")
        )
    else:
        divisors = (n for n in range(2, 7) if channels % n == 0 and n < channels)
        group = form.option("group", 1, 1, channels or 1, *divisors)
    sizes = [form.pick(f"kernel {i}", (2, 1, 3, 1, 3)) for i in range(len(spatial))]
    kernel = form.known("kernel_shape") or form.sizes("kernel", [*map(min, sizes, spatial)])
    each = form.size("filters", (2, 1, 3, *form.want.shape[1:2])) or 1
    leading = (channels, each) if transposed else (each * group, channels // group)
    bounds = {"bounds": UNSATURATED_WEIGHTS} if form.operator == "ConvInteger" else {}
    shape = form.tensor(weights, (*leading, *kernel), **bounds)
    form.tensor("B", (shape[1] * group if transposed else shape[0],))
    form.setting("kernel_shape", list(shape[2:]))
    for name in form.ports[2:]:
        form.tensor(name, ())
    strides, dilations = window(form, shape[2:])
    if transposed:
        extra = [form.pick(f"output_padding {i}", range(n)) for i, n in enumerate(strides)]
        form.setting("output_padding", extra)
        spans = [(n - 1) * d + 1 for n, d in zip(shape[2:], dilations, strict=True)]
        whole = [(n - 1) * s + span for n, s, span in zip(spatial, strides, spans, strict=True)]
        cropped = [
            max(n - form.pick(f"output_shape {i}", (0, 1, 2)), 1) for i, n in enumerate(whole)
        ]
        if form.pick("with output_shape", (False, False, False, True)):
            form.setting("output_shape", cropped)
        form.done.add("output_shape")


@recipe("DeformConv")
def _deformed_convolution(form: NodeForm) -> None:
    batch, channels, *spatial = form.data(tuple(n or 1 for n in form.shape(4, 4)), 4)
    divisors = [n for n in (1, 2, 3) if channels % n == 0]
    group, offset_group = (form.option(name, *divisors) for name in ("group", "offset_group"))
    sizes = [min(form.pick(f"kernel {i}", (2, 1, 3)), n) for i, n in enumerate(spatial)]
    filters, _, *kernel = form.tensor(
        "W", (group * form.size("filters"), channels // group, *sizes)
    )
    form.setting("kernel_shape", kernel)
    places = _window_places(form, spatial, kernel)
    taps = offset_group * math.prod(kernel)
    form.tensor("offset", (batch, 2 * taps, *places), bounds=(-3, 3))
    form.tensor("B", (filters,))
    form.tensor("mask", (batch, taps, *places))


@recipe("CausalConvWithState")
def _causal_convolution(form: NodeForm) -> None:
    batch, channels, _ = form.data(_filled(form, 3, 3), 3)
    kernel = form.tensor("weight", (channels, 1, form.pick("kernel", (2, 1, 3))))[-1]
    form.tensor("bias", (channels,))
    form.tensor(
        "past_state", (batch, channels, (kernel - 1) * (form.option("dilation", 1, 2) or 1))
    )
    form.option("activation", "none", "silu")


@recipe("MaxPool AveragePool LpPool")
def _pool(form: NodeForm) -> None:
    image = image_shape(form)
    if written := form.known("kernel_shape"):
        least = (n + form.pick(f"beyond {i}", range(2 * n)) for i, n in enumerate(written))
        image = (*image[:2], *map(max, image[2:], least))
    spatial = form.data(image, 3)[2:]
    sizes = [min(form.pick(f"kernel {i}", (2, 1, 3, n)), n) for i, n in enumerate(spatial)]
    pool_window(form, tuple(form.setting("kernel_shape", sizes)))


def pool_window(form: NodeForm, kernel: Shape) -> None:
    rounds_up = form.option("ceil_mode", 0, 1, 1)  # it shows only where a stride leaves a remainder
    window(form, kernel, strides=(2, 3, 1, 3) if rounds_up else (1, 1, 2, 2, 3))


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(form: NodeForm) -> None:
    form.data(image_shape(form), 3)


@recipe("MaxRoiPool RoiAlign")
def _regions(form: NodeForm) -> None:
    batch, *_ = form.data(tuple(size or 1 for size in form.shape(4, 4)), 4)
    aligned = form.operator == "RoiAlign"
    form.setting("rois", [[0, 0, 1, 1] if aligned else [0, 0, 0, 1, 1]], dtype=form.type_of_data())
    form.tensor("batch_indices", (1,), bounds=(0, batch - 1))
    form.option("pooled_shape", [1, 1], [2, 2])
    form.option("spatial_scale", 1.0, 0.5)
    for name in ("output_height", "output_width", "sampling_ratio"):
        form.option(name, 1, 2)
    form.option("mode", "avg", "max")
    form.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel")


@recipe("LRN")
def _lrn(form: NodeForm) -> None:
    form.data(_filled(form, 4, 4), 4)


@recipe("BatchNormalization InstanceNormalization GroupNormalization")
def _by_channel(form: NodeForm) -> None:
    least = 2 if form.operator == "BatchNormalization" else 3
    channels = form.data(_filled(form, least), least)[1]
    groups = form.option("num_groups", *(n for n in range(1, 7) if channels % n == 0))
    form.option("spatial", 1)
    for name in form.ports[1:]:
        size = groups if groups and form.maker.opset < 21 else channels
        form.tensor(name, (size,), bounds=_NOT_NEGATIVE if name == "input_var" else None)


@recipe("LayerNormalization RMSNormalization")
def _by_layer(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    normalized = shape[axis(form, len(shape)) :]
    for name in form.ports[1:]:
        is_usual = form.pick(f"usual {name}", (True, True, True, False))
        own = normalized if is_usual else broadcasting(form, name, shape)
        form.tensor(name, own, dtype=form.type_of_data())


@recipe("MeanVarianceNormalization")
def _by_axes(form: NodeForm) -> None:
    axes(form, len(form.data(_filled(form, 4))))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(form: NodeForm) -> None:
    batch, classes, *others = form.data(tuple(size or 1 for size in form.shape(2)), 2)
    form.tensor(form.ports[1], (batch, *others), bounds=(0, classes - 1))
    form.tensor(form.ports[2], (classes,), bounds=_NOT_NEGATIVE)
    form.option("ignore_index", 0, classes - 1, -100)


@recipe("GridSample")
def _grid_sample(form: NodeForm) -> None:
    rank = form.pick("rank", (4, 4, 4, 5)) if form.maker.opset >= 20 else 4
    batch, _, *spatial = form.data(tuple(min(n, 4) or 1 for n in form.shape(rank, rank)), 4)
    sizes = (form.size(f"grid {i}") for i in range(len(spatial)))
    form.tensor("grid", (batch, *sizes, len(spatial)), bounds=(-3, 3), dtype=form.type_of_data())
    prefix = "" if form.maker.opset >= 20 else "bi"
    form.option("mode", f"{prefix}linear", "nearest", f"{prefix}cubic")


@recipe("AffineGrid")
def _affine_grid(form: NodeForm) -> None:
    rank = form.pick("rank", (2, 3))
    batch, rank, _ = form.data((form.size("batch"), rank, rank + 1))
    form.setting("size", [batch, 1, *(form.size(str(i)) + 1 for i in range(rank))])


@recipe("Attention")
def _attention(form: NodeForm) -> None:
    batch, length, width, keys, past = (form.size(label, most=4) for label in "BLDSP")
    shared = form.known("kv_num_heads") or form.pick("shared", (2, 1))
    heads = form.known("q_num_heads") or shared * form.pick("group", (1, 1, 2))
    flat = form.may("q_num_heads") and form.pick("flat", (False, True))

    def laid_out(count: int, steps: int, size: int) -> Shape:
        return (batch, steps, count * size) if flat else (batch, count, steps, size)

    query = form.data(laid_out(heads, length, width), 3)
    if flat := len(query) == 3:
        heads = form.setting("q_num_heads", heads, needed=True)
        shared = form.setting("kv_num_heads", shared, needed=True)
        batch, length, width = *query[:2], query[2] // heads
    else:
        batch, heads, length, width = query
        shared = shared if heads % shared == 0 else heads
    key = form.tensor("K", laid_out(shared, keys, width))
    shared, keys = (shared, key[1]) if flat else key[1:3]
    value = form.tensor("V", laid_out(shared, keys, form.pick("value", (width, 2))))
    past = form.tensor("past_key", (batch, shared, past, width))[2]
    form.tensor("past_value", (batch, shared, past, value[-1] // (shared if flat else 1)))
    total = keys + (0 if form.value_of("past_key") is None else past)
    outer = form.pick("mask", ((), (batch, heads), (batch, 1), (1, 1)))
    dtype = form.pick("mask type", (form.type_of_data(), DataType.BOOL))
    form.tensor("attn_mask", (*outer, length, total), dtype=dtype)
    form.tensor("nonpad_kv_seqlen", (batch,), bounds=(1, keys))
    form.done.update(("q_num_heads", "kv_num_heads"))


@recipe("RotaryEmbedding")
def _rotary(form: NodeForm) -> None:
    batch, heads, length = (form.size(label, most=3) for label in "BHL")
    width = form.pick("width", (4, 2, 6))
    flat = form.may("num_heads") and form.pick("flat", (False, True))
    shape = form.data((batch, length, heads * width) if flat else (batch, heads, length, width))
    heads = form.setting("num_heads", shape[1] if len(shape) == 4 else heads, needed=flat)
    length, width = (shape[2], shape[3]) if len(shape) == 4 else (shape[1], shape[2] // heads)
    half, odd = divmod(form.option("rotary_embedding_dim", 0, width, 2) or width, 2)
    if odd:  # the kernel leaves such a result partly unwritten
        raise NoCase("RotaryEmbedding turns an even number of elements")
    positioned = form.maker.resolve(form.patterns.get("position_ids")) is not None
    cache = form.tensor("cos_cache", (5, half) if positioned else (shape[0], length, half))
    form.tensor("sin_cache", cache)
    form.tensor("position_ids", (shape[0], length), bounds=(0, cache[0] - 1))


@recipe("RNN GRU LSTM")
def _recurrent(form: NodeForm) -> None:
    steps, batch, features = form.data(tuple(size or 1 for size in form.shape(3, 3)), 3)
    direction = form.option("direction", "forward", "reverse", "bidirectional")
    ways, hidden = 2 if direction == "bidirectional" else 1, form.size("hidden")
    rows = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[form.operator]
    form.setting("hidden_size", hidden, needed=True)
    form.option("layout", 0)  # onnxruntime has no other
    form.tensor("W", (ways, rows, features))
    form.tensor("R", (ways, rows, hidden))
    form.tensor("B", (ways, 2 * rows))
    form.tensor("sequence_lens", (batch,), bounds=(1, steps))
    form.tensor("initial_h", (ways, batch, hidden))
    form.tensor("initial_c", (ways, batch, hidden))
    form.tensor("P", (ways, 3 * hidden))
    form.option("clip", 3.0, 0.5)
    form.done |= {"activations", "activation_alpha", "activation_beta"}


def _each_axis(form: NodeForm, name: str, options: tuple[int, ...], count: int = 2) -> list[int]:
    """Set a list with numbers for the axes of an image. The first option is the default."""
    proposal = [form.pick(f"{name} {axis}", options) for axis in range(count)]
    return form.setting(name, proposal) or [options[0]] * count


def _window_places(form: NodeForm, image: Sequence[int], kernel: Sequence[int]) -> list[int]:
    """Set how a window moves over an image, and give the number of its places along both axes."""
    strides, dilations = _each_axis(form, "strides", (1, 2)), _each_axis(form, "dilations", (1, 2))
    pads = _each_axis(form, "pads", (0, 1), 4)
    places = [
        (image[i] + pads[i] + pads[i + 2] - dilations[i] * (kernel[i] - 1) - 1) // strides[i] + 1
        for i in range(2)
    ]
    if min(places) < 1:
        raise NoCase(f"the window of {form.operator} is larger than its image")
    return places


@recipe("Col2Im")
def _col2im(form: NodeForm) -> None:
    block = _each_axis(form, "block_shape", (2, 1, 3))
    places = _window_places(form, _each_axis(form, "image_shape", (5, 6, 7)), block)
    form.data((form.size("batch"), form.size("channels") * math.prod(block), math.prod(places)), 3)
