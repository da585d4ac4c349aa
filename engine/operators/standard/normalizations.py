"""Softmax, the normalizations and the losses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..axis_maps import AxisMap, along_axis, same_axes
from ..call import Call
from ..computation import Computation, widened
from ..defaults import all_axes
from ..edits import NEGATIVE_AXES, either_way, never, refuse
from ..inference import Inference, like_first
from ..record import Change, Trait, define
from ..shapes.fact import Fact, Shape
from ..sizing import ANY_SIZE, Sizing, fixed_axes
from ..ties import Labelled, from_the_end, tied


def _softmax(call: Computation) -> Any:
    call.reserve(call[0].shape)
    x = widened(call[0])
    require(np.isfinite(x).all())
    axis = axis_in(call.get("axis"), x.ndim)
    axes = (axis,) if call.signature.version >= 13 else tuple(range(axis, x.ndim))
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    logarithm = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return (np.exp(logarithm) if call.signature.name == "Softmax" else logarithm).astype(
        call[0].dtype
    )


def _last_axis_only(call: Call) -> None:
    """Before 13 these work on all axes from `axis` on; from 13, on `axis` alone."""
    axis = call.get("axis")
    if axis != -1:
        shape = call.shape()
        if not -len(shape) <= axis < len(shape) or any(d != 1 for d in shape[axis:][1:]):
            refuse(call, "works on all axes from `axis` on before opset 13, and on one since")


def _softmax_axes(site: Inference) -> range:
    axis = axis_in(site.get("axis"), len(site.shape()))
    return range(axis, len(site.shape()) if site.version < 13 else axis + 1)


def _softmax_axis_map(site: Inference, result: Shape) -> AxisMap:
    if site.version >= 13:
        return along_axis(site, result)
    axes = _softmax_axes(site)
    if site.node.op_type == "Hardmax":  # the order of these axes decides which maximum is the first
        return replace(
            same_axes(site, result), allows=lambda order: order[axes.start :] == (*axes,)
        )
    return replace(same_axes(site, result), allows=lambda order: {*order[axes.start :]} == {*axes})


def _label_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from tied("channels", (0, 1), (2, 0))
    for axis in range(ranks[1]):
        yield from tied(axis, (0, axis + bool(axis)), (1, axis))


_ALONG = Sizing(along=_softmax_axes)
_ONE_AXIS = {11: NEGATIVE_AXES, 13: either_way(_last_axis_only)}
_SOFTMAX = Trait.SOFTMAX | Trait.ALONG_AXIS
_along_axis = partial(
    define, shape=like_first, sizing=_ALONG, axis_map=_softmax_axis_map, changes=_ONE_AXIS
)
_along_axis("Softmax LogSoftmax", _SOFTMAX, kernel=_softmax)
_along_axis("Hardmax", _SOFTMAX | Trait.JUMPS | Trait.EXACT)
_TOTALS = {"reduction": ("none", "sum", "mean")}
_loss = partial(define, sizing=ANY_SIZE, ties=_label_ties, choices=_TOTALS)
_loss("NegativeLogLikelihoodLoss", Trait.ONNX_INFERS)
_loss("SoftmaxCrossEntropyLoss", Trait.ONNX_INFERS | Trait.SPARE_OUTPUTS)


def _batch_shape(site: Inference) -> list[Fact]:
    x = site.inputs[0]
    return [Fact(x.dtype, x.shape), *(Fact(f.dtype, f.shape) for f in site.inputs[3:5])]


def _layer_shape(site: Inference) -> Fact | list[Fact]:
    x = site.inputs[0]
    result = Fact(x.dtype or site.inputs[1].dtype, x.shape)
    if len(site.node.outputs) == 1 or x.shape is None:
        return result
    axis = axis_in(site.get("axis"), len(x.shape))
    reduced = x.shape[:axis] + (1,) * (len(x.shape) - axis)
    return [result, *[Fact(ir.DataType(site.get("stash_type")), reduced)] * 2]


def _rms_shape(site: Inference) -> Fact:
    return Fact(site.inputs[1].dtype, site.inputs[0].shape)


def _layer_normalization(call: Computation) -> Any:
    x = widened(call[0])
    call.reserve(x.shape)
    require(x.size and np.isfinite(x).all())
    axes = tuple(range(axis_in(call.get("axis"), x.ndim), x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    spread = np.sqrt((centred**2).mean(axes, keepdims=True) + call.get("epsilon"))
    result = centred / spread * np.broadcast_to(widened(call[1]), x.shape)
    if (bias := call.optional(2)) is not None:
        result += widened(bias)
    return result.astype(call[0].dtype)


def _inference_only(call: Call) -> None:
    if call.outputs > 1:
        refuse(call, "has other training outputs before opset 14")


def _name_every_axis(call: Call) -> None:
    """The function body of opset 13 is invalid without the attribute."""
    call.arguments["axes"] = list(call.get("axes") or all_axes(call))


def _older_formula_fits(call: Call) -> None:
    """The function body before 29 has float constants, and takes the variance as E(x²) - E(x)²."""
    if call.body.opsets[""] >= 29:
        return
    if call.signature.version >= 29:
        refuse(call, "loses the variance to cancellation before opset 29")
    if call.body.facts.dtype(call.data) not in (ir.DataType.FLOAT, None):
        refuse(call, "is defined only for float before opset 29")


def _by_channel(site: Inference, ranks: list[int]) -> Labelled:
    return tied("channels", (0, 1), *((index, 0) for index in range(1, len(ranks))))


def _normalization(name: str, traits: Trait = Trait.NONE, **parts: Any) -> None:
    usual = {"shape": like_first, "sizing": ANY_SIZE}
    define(name, traits | Trait.NORMALIZES | Trait.SHORT_CUT, **usual | parts)


_normalization(
    "BatchNormalization",
    Trait.MULTIPLIES,
    shape=_batch_shape,
    updates=(3, 4),
    ties=_by_channel,
    changes={
        14: Change(_inference_only, _inference_only, {"mean": "input_mean", "var": "input_var"})
    },
)
_normalization(
    "LayerNormalization",
    Trait.ALONG_AXIS | Trait.SPARE_OUTPUTS,
    shape=_layer_shape,
    kernel=_layer_normalization,
    ties=from_the_end,
)
_normalization("RMSNormalization", Trait.ALONG_AXIS, shape=_rms_shape, ties=from_the_end)
_normalization(
    "InstanceNormalization",
    sizing=Sizing(along=lambda site: range(2, len(site.shape()))),
    ties=_by_channel,
)
_normalization(
    "GroupNormalization",
    sizing=fixed_axes(1),
    changes={21: either_way(never("scales by group in opset 18 and by channel since 21"))},
)
_normalization(
    "MeanVarianceNormalization",
    Trait.UNORDERED_AXES,
    changes={13: Change(up=_name_every_axis), 29: Change(down=_name_every_axis)},
    before_move=_older_formula_fits,
)
_normalization(
    "LpNormalization",
    Trait.ALONG_AXIS,
    sizing=Sizing(along=lambda site: [site.get("axis")]),
    axis_map=along_axis,
    choices={"p": (1, 2)},
)
_normalization("LRN")
