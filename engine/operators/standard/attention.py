"""Attention, and the recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..arguments import require
from ..call import Call
from ..edits import either_way, refuse, where_known
from ..inference import Inference, like_first
from ..numbers import Single
from ..record import Trait, define
from ..shapes import dims
from ..shapes.fact import Fact, Shape, unknowns
from ..sizing import ANY_SIZE, Lengths, Rebuild, Sizing, fixed_axes
from ..ties import Labelled, Member, tied


def _attention_shape(site: Inference) -> list[Fact]:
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


def _by_heads(site: Inference, position: int, attribute: str) -> Shape:
    shape = site.inputs[position].shape or unknowns(len(site.shape()))
    require(len(shape) in (3, 4))
    if len(shape) == 4:
        return shape
    heads = site.get(attribute)
    return shape[0], heads, shape[1], shape[2] // heads


def _attention_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from tied("batch", (0, 0), (1, 0), (2, 0), (4, 0), (5, 0), (6, 0))
    yield from tied("queries", (0, -2))
    yield from tied("keys", (1, -2), (2, -2))
    yield from (("batch", Member(3, -4, True)), ("queries", Member(3, -2, True)))
    if not site.has(4):
        yield "keys", Member(3, -1, True)


def _keys_under_a_fixed_mask(site: Inference) -> Iterator[tuple[int, int]]:
    """With a cache, no one input is as long as the mask, and a short mask is padded."""
    width = (site.input(3).shape or (1,))[-1]
    if site.has(4) and isinstance(width, int) and width != 1:
        yield from ((1, -2), (4, -2))


_ATTENTION_SIZING = Sizing(
    Rebuild.LENGTHS,
    fixed=_keys_under_a_fixed_mask,
    along=lambda site: (-2, -1),
    lengths=lambda site: Lengths(6, 1, -2, 0),
)


def _attention_scale(call: Call) -> float:
    heads = (call.get("q_num_heads") or 1) if call.rank() == 3 else 1
    return Single(1 / math.sqrt(max(1, call.size(-1) // heads)))


def _mask_spans_keys(call: Call) -> None:
    """Opset 24 pads a mask that is shorter than the keys, where 23 broadcasts it."""
    if "attn_mask" in call.arguments:
        keys = call.shape("K")[-2]
        keys += call.shape("past_key")[-2] if "past_key" in call.arguments else 0
        width = call.shape("attn_mask")[-1]
        if dims.equal(width, keys) is False or (width == 1 and keys != 1):
            refuse(call, "reads a mask that is shorter than the keys differently since opset 24")


def _mask_fits_kernel(call: Call) -> None:
    """onnxruntime 1.32 pads a short mask at 25, by the function body, but not in its kernel."""
    if call.signature.version > 24 and call.body.opsets[""] == 24:
        _mask_spans_keys(call)


define(
    "Attention",
    Trait.MULTIPLIES | Trait.NORMALIZES,
    shape=_attention_shape,
    sizing=_ATTENTION_SIZING,
    ties=_attention_ties,
    changes={24: either_way(_mask_spans_keys)},
    before_move=where_known(_mask_fits_kernel),
    choices={"qk_matmul_output_mode": (0, 1, 2, 3)},
    defaults={"scale": _attention_scale},
)


def _rotary_ties(site: Inference, ranks: list[int]) -> Labelled:
    tables = (3,) if site.has(3) else (1, 2)
    yield from tied("batch", (0, 0), *((index, 0) for index in tables))
    yield from tied("length", (0, -2), *((index, 1) for index in tables))


define("RotaryEmbedding", shape=like_first, sizing=ANY_SIZE, ties=_rotary_ties)


def _linear_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from tied("batch", *((index, 0) for index in range(len(ranks))))
    yield from tied("length", *((index, 1) for index in range(len(ranks)) if index != 3))


define(
    "LinearAttention",
    sizing=fixed_axes(2),
    ties=_linear_ties,
    choices={"update_rule": ("linear", "gated", "delta", "gated_delta")},
)


def _recurrent_shape(site: Inference) -> list[Fact]:
    first, second, _ = site.inputs[0].shape or unknowns(3)
    directions = 2 if site.get("direction") == "bidirectional" else 1
    hidden = site.get("hidden_size") or site.shape(2)[2]
    steps: Shape
    state: Shape
    if site.get("layout", 0):
        steps, state = (first, second, directions, hidden), (first, directions, hidden)
    else:
        steps, state = (first, directions, second, hidden), (directions, second, hidden)
    return [Fact(site.dtype, shape) for shape in (steps, state, state)]


def _recurrent_ties(site: Inference, ranks: list[int]) -> Labelled:
    batch = 1 - site.get("layout", 0)
    yield from tied("batch", (0, batch), (4, 0), (5, batch), (6, batch))
    yield from tied("inner", (0, 2), (1, 2))


def _recurrent_lengths(site: Inference) -> Lengths:
    layout = site.get("layout", 0)
    return Lengths(4, 0, layout, 1 - layout)


def _recurrent(name: str, *activations: str) -> None:
    def for_each_direction(call: Call) -> list[str]:
        return [*activations] * (2 if call.get("direction") == "bidirectional" else 1)

    define(
        name,
        Trait.LAYER | Trait.RECURRENT | Trait.SPARE_OUTPUTS,
        shape=_recurrent_shape,
        sizing=Sizing(Rebuild.LENGTHS, lengths=_recurrent_lengths),
        ties=_recurrent_ties,
        defaults={"activations": for_each_direction},
    )


_recurrent("RNN", "Tanh")
_recurrent("GRU", "Sigmoid", "Tanh")
_recurrent("LSTM", "Sigmoid", "Tanh", "Tanh")
