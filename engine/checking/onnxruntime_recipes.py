"""Recipes for what onnxruntime's optimizers write. Its kernels trust shapes, so these must fit."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from .domains import broadcasting, recipe
from .layer_recipes import image_shape, window
from .node_form import NodeForm
from .quantized_recipes import (
    byte,
    each_or_one,
    in_runtime,
    parameters,
    real_type,
    together,
    weight_bounds,
)

_CONV_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Silu", "HardSwish"), ()),
    "LeakyRelu": (0.3,),
    "Clip": (-0.5, 6.0),
    "HardSigmoid": (0.3, 0.4),
}
_GEMM_ACTIVATIONS = """Relu Tanh Sigmoid Softplus Softsign LeakyRelu Elu ThresholdedRelu HardSigmoid
Selu ScaledTanh ParametricSoftplus""".split()
_TURNS = (-1, 1)  # of cosines and sines
_TABLE_ROWS = 12
_FLAG = (0, 1, 1, 2)  # these kernels take 2 for false


def _plain(form: NodeForm, names: str) -> None:
    """Leave out the inputs and attributes of forms that have no recipe."""
    for name in names.split():
        form.settle(name, present=False)
        form.done.add(name)


@recipe(in_runtime("FusedConv"))
def _fused_conv(form: NodeForm) -> None:
    batch, channels, *spatial = image_shape(form)
    form.data((batch or 1, channels, *spatial))
    group = form.option("group", 1, channels) or 1
    filters = group * form.pick("filters", (2, 1, 3))
    is_added = together(form, "z")
    sizes = (min(form.pick(f"kernel {i}", (2, 1, 3)), n) for i, n in enumerate(spatial))
    kernel = tuple(1 if is_added else size for size in sizes)
    form.tensor("w", (filters, channels // group, *kernel))
    form.tensor("b", (filters,))
    form.tensor("z", (batch or 1, filters, *spatial))
    form.setting("kernel_shape", list(kernel))
    if is_added:
        _plain(form, "auto_pad dilations pads strides")
    else:
        window(form, kernel)
    numbers = _CONV_ACTIVATIONS.get(form.option("activation", *_CONV_ACTIVATIONS))
    form.settle("activation_params", present=bool(numbers))
    form.setting("activation_params", list(numbers or ()), needed=bool(numbers))


@recipe(in_runtime("FusedGemm"))
def _fused_gemm(form: NodeForm) -> None:
    rows, inner, columns = map(form.size, ("rows", "inner", "columns"))
    left, right = (-1 if form.option(name, 0, 1) else 1 for name in ("transA", "transB"))
    form.data((rows, inner)[::left])
    form.tensor("b", (inner, columns)[::right])
    form.tensor("c", broadcasting(form, "c", (rows, columns)))
    form.option("activation", *_GEMM_ACTIVATIONS)


@recipe(in_runtime("FusedMatMul TransposeMatMul"))
def _fused_matmul(form: NodeForm) -> None:
    """All axes have one size, so that the operands fit however they are transposed."""
    size, rank = form.pick("size", (2, 3)), form.pick("rank", (2, 3, 4, 1))
    form.data((size,) * rank, dtype=real_type(form))
    form.tensor("b", (size,) * form.pick("other rank", (rank, 1, 2)))
    for name in ("transA", "transB", "transBatchA", "transBatchB"):
        form.option(name, 0, 1)
    form.option("alpha", 1.0, 0.5, -2.0)


@recipe(in_runtime("EmbedLayerNormalization QEmbedLayerNormalization"))
def _embedding(form: NodeForm) -> None:
    tokens, width = (form.size("batch"), form.size("length")), form.size("width") + 1
    is_quantized = form.operator.startswith("Q")
    dtype = byte(form) if is_quantized else real_type(form)
    together(form, "segment_ids segments segments_scale segments_zero")
    for name in ("ids", "segment_ids", "position_ids", "mask"):
        rows = form.pick("shared", (tokens[0], 1)) if name == "position_ids" else tokens[0]
        bounds = (0, 1 if name == "mask" else _TABLE_ROWS - 1)
        form.tensor(name, (rows, tokens[1]), dtype=DataType.INT32, bounds=bounds)
    for name in ("words", "positions", "segments", "gamma", "beta"):
        form.tensor(name, (_TABLE_ROWS, width) if name.endswith("s") else (width,), dtype=dtype)
        parameters(form, name, dtype)
    form.option("epsilon", 1e-5, 1e-3, 0.25)
    form.option("mask_index_type", 1)


def _sizes(form: NodeForm) -> tuple[int, int, int, int]:
    """Of the batch, the heads, the new tokens and the cached ones."""
    batch, heads, length, past = (min(form.size(label), 3) for label in "BHLP")
    return batch, form.setting("num_heads", heads, needed=True), length, past


def _masks(form: NodeForm, batch: int, heads: int, length: int, keys: int, real: DataType) -> None:
    kinds = [(batch, keys), (batch,), (batch, length, keys)]
    shape = form.pick(
        "mask", kinds if "Multi" in form.operator else [*kinds, (2 * batch,), (batch, 1)]
    )
    form.tensor("mask", shape, dtype=DataType.INT32, bounds=(0, keys if len(shape) == 1 else 1))
    outer = form.pick("bias", ((batch, heads), (1, heads), (batch, 1), (1, 1)))
    form.tensor("attention_bias", (*outer, length, keys), dtype=real)
    form.option("scale", 0.5, 0.0, 1.0)
    form.option("mask_filter_value", -10000.0, -100.0, float(np.finfo(np.float32).min), -np.inf)
    form.option("unidirectional", *_FLAG)


@recipe(in_runtime("Attention QAttention"))
def _attention(form: NodeForm) -> None:
    batch, heads, length, past = _sizes(form)
    size, inner = form.size("head"), form.size("inner")
    is_quantized, real = form.operator == "QAttention", DataType.FLOAT
    widths = [heads * size] * 3
    is_cached = together(form, "past")
    together(form, "attention_bias", possible=not is_cached)
    form.run_length = 2 if is_cached else form.pick("outputs", (1, 2))
    if form.run_length == 1 and not is_quantized and form.pick("other values", (False, True)):
        form.settle("qkv_hidden_sizes", present=True)
        widths = form.setting("qkv_hidden_sizes", [*widths[:2], heads * 2], needed=True)
    weights = byte(form) if is_quantized else real
    form.data((batch, length, inner), dtype=DataType.UINT8 if is_quantized else real)
    form.tensor("w", (inner, sum(widths)), dtype=weights, bounds=weight_bounds(weights))
    form.settle("bias", present=True)  # the kernel reads it without looking
    form.tensor("bias", (sum(widths),), dtype=real)
    parameters(form, "x", DataType.UINT8)
    parameters(form, "w", weights, each_or_one(form, sum(widths)))
    form.tensor("past", (2, batch, heads, past, size), dtype=real)
    _masks(form, batch, heads, length, length + past * is_cached, real)
    _plain(form, "qkv_hidden_sizes past_length do_rotary past_present_share_buffer")
    _plain(form, "rotary_embedding_dim")


@recipe(in_runtime("MultiHeadAttention"))
def _multi_head(form: NodeForm) -> None:
    batch, heads, length, past = _sizes(form)
    size, is_cached = form.size("head"), together(form, "past_k past_v")
    keys = length if is_cached else form.pick("keys", (length, 4, 1))
    value_size = size if is_cached else form.pick("value", (size, 2))
    heads_first = not is_cached and form.pick("heads first", (False, False, True))
    form.run_length = 3 if is_cached else 1 if heads_first else form.pick("outputs", (1, 3))
    form.data((batch, length, heads * size), dtype=real_type(form))
    for name, own in (("k", size), ("v", value_size)):
        form.settle(name, present=True)
        form.tensor(name, (batch, heads, keys, own) if heads_first else (batch, keys, heads * own))
        form.tensor(f"past_{name}", (batch, heads, past, own))
    form.tensor("bias", (heads * (2 * size + value_size),))
    _masks(form, batch, heads, length, keys + past * is_cached, form.type_of_data())
    _plain(form, "past_length cache_indirection")


@recipe(in_runtime("RotaryEmbedding"))
def _rotary(form: NodeForm) -> None:
    batch, heads, length = (min(form.size(label), 3) for label in "BHL")
    size, is_flat = form.pick("head", (4, 2, 6)), form.pick("flat", (True, False))
    form.data(
        (batch, length, heads * size) if is_flat else (batch, heads, length, size),
        dtype=real_type(form),
    )
    width = form.option("rotary_embedding_dim", 0, size, 2)
    form.settle("num_heads", present=bool(width) or form.pick("with heads", (False, True)))
    form.setting("num_heads", heads, needed=bool(width))
    ids = form.pick("ids", ((batch, length), (1,)))
    form.tensor("position_ids", ids, dtype=DataType.INT64, bounds=(0, _TABLE_ROWS - length))
    for name in ("cos", "sin"):
        form.tensor(name, (_TABLE_ROWS, (width or size) // 2), bounds=_TURNS)
    form.option("scale", 1.0)
    form.option("interleaved", *_FLAG)
    _plain(form, "is_packed_batching")


@recipe(in_runtime("GroupQueryAttention"))
def _grouped(form: NodeForm) -> None:
    batch, length, past = (min(form.size(label), 3) for label in "BLP")
    shared = form.setting("kv_num_heads", form.pick("shared", (1, 2)))
    heads, size = form.setting("num_heads", shared * form.pick("group", (2, 1))), 32
    is_cached = together(form, "past_k past_v")
    past *= is_cached and form.pick("later call", (True, True, False))
    batch = 1 if past and length > 1 else batch  # the kernel takes no other
    is_apart, total = together(form, "k v"), past + length
    form.data(
        (batch, length, size * (heads if is_apart else heads + 2 * shared)), dtype=real_type(form)
    )
    capacity = form.pick("capacity", (past, total + 2))
    for name in "kv":
        form.tensor(name, (batch, length, size * shared))
        form.tensor(f"past_{name}", (batch, shared, capacity, size))
    shorter = form.pick("ragged", (0, 1, 2))
    ends = [max(total - shorter * row, 1) - 1 for row in range(batch)]
    form.setting("lengths", ends, dtype=DataType.INT32)
    form.setting("total_length", total, dtype=DataType.INT32)
    turns = together(form, "cos sin do_rotary")
    form.option("do_rotary", 1, 1, 2)
    form.option("rotary_interleaved", *_FLAG)
    for name in ("cos", "sin"):
        form.tensor(name, (_TABLE_ROWS, form.pick("turned", (16, 8))), bounds=_TURNS)
    together(form, "position_ids", possible=turns)
    places = (0, _TABLE_ROWS - length)
    form.tensor("position_ids", (batch, length), dtype=DataType.INT64, bounds=places)
    outer = form.pick("bias", ((batch, heads), (1, heads), (batch, 1)))
    form.tensor("attention_bias", (*outer, length, total))
    form.tensor("head_sink", (heads,))
    form.option("scale", 0.125, 0.0, 0.5)
    form.option("softcap", 0.0, 2.0, -2.0)
    form.option("smooth_softmax", -1, 1, 0)
    form.option("local_window_size", -1, *((1, 2) if form.option("causal", 1, 1, 0) else ()))
    form.run_length = 3
    _plain(form, "k_scale v_scale q_norm k_norm query_lengths qk_output sliding_window_cache")
    _plain(form, "k_quant_type v_quant_type kv_cache_bit_width")
    _plain(form, "qk_norm_epsilon q_norm_epsilon k_norm_epsilon")
