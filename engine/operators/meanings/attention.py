"""The meanings of Attention and RotaryEmbedding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arguments import require
from ..computation import Array
from .elementwise import tanh
from .layers import matmul
from .movement import picked_along
from .operands import TermOperands, as_terms, converted, each, means
from .terms import BOOL, FLOAT, at_most, cast, greater, unordered, where
from .totals import largest, reduced, softmax


def _by_heads(x: Array, heads: int | None) -> Array:
    """As [batch, head, position, element]."""
    require(x.size and (x.ndim == 4 or (x.ndim == 3 and heads)))
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads or 1, -1).swapaxes(1, 2)


def _like_input(y: Array, x: Array) -> Array:
    return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(*x.shape[:2], -1)


def _biases(call: TermOperands, queries: int, keys: int) -> list[Array]:
    """The mask, and -inf for each key that causality, a window or the padding hides."""
    zero = call.pool.constant(0, call.sort())

    def unless(is_seen: Array) -> Array:
        return each(lambda seen: where(seen, zero, -math.inf), is_seen)

    found = []
    if call.has(3):
        mask = unless(call[3]) if call.sort(3) == BOOL else converted(call[3], call.sort())
        require(mask.ndim and (mask.shape[-1] == keys or call.signature.version > 23))
        beyond = np.full((*mask.shape[:-1], keys - mask.shape[-1]), zero.like(-math.inf), object)
        found.append(np.concatenate([mask, beyond], -1))
    lengths = call.inputs[6].reshape(-1, 1, 1, 1) if call.has(6) else None
    offset = call.inputs[4].shape[2] if call.has(4) else 0 if lengths is None else lengths - queries
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + offset)
    left, right = call.get("left_window_size", -1), call.get("right_window_size", -1)
    seen = [ahead <= 0] if call.get("is_causal") else []
    seen += [ahead <= right] if right >= 0 else []
    seen += [ahead >= -left] if left >= 0 else []
    seen += [] if lengths is None else [np.arange(keys) < lengths]
    return found + [unless(as_terms(is_seen, call.pool)) for is_seen in seen]


def _attention(call: TermOperands) -> Any:
    sort, zero = call.sort(), call.pool.constant(0, call.sort())
    q = _by_heads(call[0], call.get("q_num_heads"))
    k, v = (_by_heads(call[position], call.get("kv_num_heads")) for position in (1, 2))
    if call.has(4):
        k, v = np.concatenate([call[4], k], 2), np.concatenate([call[5], v], 2)
    require(len(q) == len(k) and k.shape[:3] == v.shape[:3] and q.shape[1] % k.shape[1] == 0)
    all_k, all_v = (converted(x, sort).repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    default = cast(call.pool.constant(1 / math.sqrt(q.shape[3]), FLOAT), sort)
    scale = default if call.get("scale") is None else call.number("scale", sort)
    raw = matmul(q, all_k.swapaxes(2, 3), zero) * scale
    cap, is_capped = call.number("softcap", sort), greater(call.number("softcap"), 0)
    logits = capped = each(lambda x: where(is_capped, tanh(x / cap) * cap, x), raw)
    if biases := _biases(call, q.shape[2], k.shape[2]):
        bias = np.broadcast_to(sum(biases[1:], biases[0]), raw.shape)
        logits = capped + bias
    weights = softmax(logits, [3])
    if biases:  # a query that sees no key gets zeros
        lowest = float(np.finfo(sort.dtype).min)
        is_blind = each(lambda best: at_most(best, lowest), reduced(largest, bias, [3]))
        weights = each(where, is_blind, zero, weights)
    y = _like_input(matmul(weights, all_v, zero), call[0])
    return y, k, v, (raw, capped, logits, weights)[call.get("qk_matmul_output_mode")]


def _rotary_embedding(call: TermOperands) -> Any:
    x = _by_heads(call[0], call.get("num_heads"))
    half = (call.get("rotary_embedding_dim") or x.shape[3]) // 2
    cos, sin = (_angles(call, call[position])[:, None] for position in (1, 2))
    require(cos.shape[-1] == half and 2 * half <= x.shape[3])
    first, second = slice(0, half), slice(half, 2 * half)
    if call.get("interleaved"):
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    y, a, b = x.copy(), x[..., first], x[..., second]
    y[..., first], y[..., second] = (
        each(unordered, a * cos - b * sin),
        each(unordered, b * cos + a * sin),
    )
    return _like_input(y, call[0])


def _angles(call: TermOperands, table: Array) -> Array:
    """As [batch, position, angle]."""
    if not call.has(3):
        return table
    rows = [picked_along(table, position) for position in call[3].flat]
    return np.stack(rows).reshape(*call[3].shape, -1)


means("Attention", _attention, data=range(6))
means("RotaryEmbedding", _rotary_embedding, indices=3)
