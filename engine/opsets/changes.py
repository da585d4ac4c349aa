"""What changed between opsets, beyond what the schemas show.

The schemas tell which arguments came, went, or moved between attribute and input, and which
defaults changed; `translate` reads that from them. Here are the changes of meaning. A function
gets a call just before it crosses the change, and edits it or declines.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from ..decline import Cause, Decline
from ..graph.kinds import is_tensor
from ..shapes import dims
from .calls import Call
from .defaults import REDUCTIONS, default, equal_parts, plain_axes

Edit = Callable[[Call], None]


@dataclass(frozen=True)
class Change:
    operators: str
    opset: int
    up: Edit | None = None
    down: Edit | None = None
    renamed: tuple[tuple[str, str], ...] = ()  # old and new names of parameters


def _refuse(call: Call, what: str) -> NoReturn:
    raise Decline(Cause.OPSET, f"{call.signature} {what}")


def _never(what: str) -> Edit:
    return lambda call: _refuse(call, what)


def _lacks(name: str, *values: object) -> Edit:
    def edit(call: Call) -> None:
        if call.get(name) in values:
            _refuse(call, f"has no {name} {call.get(name)!r} there")

    return edit


def _respell(name: str, spellings: dict[str, str]) -> Edit:
    def edit(call: Call) -> None:
        call.arguments[name] = spellings.get(call.get(name), call.get(name))

    return edit


def _both(*edits: Edit) -> Edit:
    def edit(call: Call) -> None:
        for step in edits:
            step(call)

    return edit


def _last_axis_only(call: Call) -> None:
    """Before 13 these work on all axes from `axis` on; from 13, on `axis` alone."""
    axis = call.get("axis")
    if axis != -1:
        shape = call.shape()
        if not -len(shape) <= axis < len(shape) or any(d != 1 for d in shape[axis:][1:]):
            _refuse(call, "works on all axes from `axis` on before opset 13, and on one since")


def _axes_from_front(call: Call) -> None:
    """Negative axes came with opset 11."""
    name = "axes" if "axes" in call.signature.parameters else "axis"
    if call.get(name) is None:
        return
    axes = call.numbers(name)
    if np.min(axes, initial=0) < 0:
        axes = plain_axes(call, name, axes)
        if np.min(axes) < 0:
            raise Decline(Cause.UNKNOWN, "a negative axis needs opset 11, or a known rank")
        _set(call, name, axes)


def _set(call: Call, name: str, numbers: object) -> None:
    """Change an argument, keeping it the attribute or the input that it is."""
    old = call.arguments.get(name)
    if is_tensor(old):
        numbers = call.body.literal(numbers, call.body.facts.dtype(old) or ir.DataType.INT64)
    call.arguments[name] = numbers


def _indices_from_front(call: Call) -> None:
    """Negative indices came with opset 11; those that arrive at run time are the caller's."""
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is not None and (indices < 0).any():
        size = call.size(call.get("axis"))
        call.arguments["indices"] = call.body.constant(
            np.where(indices < 0, indices + size, indices)
        )


def _same_shapes(call: Call) -> None:
    shapes = [call.body.facts.shape(value) for value in call.arguments["data_0"]]
    if len(shapes) > 1 and any(shape is None or shape != shapes[0] for shape in shapes):
        _refuse(call, "does not broadcast before opset 8")


def _empty_axes(call: Call) -> None:
    """An attribute cannot be an empty list of axes, and cannot ask for doing nothing."""
    if "axes" not in call.arguments:
        return
    if call.numbers("axes"):
        call.arguments.pop("noop_with_empty_axes", None)
    elif call.signature.name in REDUCTIONS:
        del call.arguments["axes"]
    else:
        _refuse(call, "takes no empty list of axes before opset 13")


def _count_outputs(call: Call) -> None:
    if "split" not in call.arguments:
        call.arguments["num_outputs"] = call.outputs


def _spell_out_parts(call: Call) -> None:
    """Before 18 the parts must be equal; from 18 the last may be smaller."""
    if call.arguments.pop("num_outputs", None) is None or "split" in call.arguments:
        return
    size = call.shape()[call.get("axis")]
    if dims.equal(size % call.outputs, 0) is not True:
        call.arguments["split"] = call.body.literal(equal_parts(call), ir.DataType.INT64)


def _no_zero_in_target(call: Call) -> None:
    """`allowzero` makes no difference where each size is not 0, or is the one that 0 would copy."""
    if not call.arguments.pop("allowzero", 0):
        return
    facts = call.body.facts
    target, shape = facts.of(call.arguments["shape"]).elements, facts.shape(call.data) or ()
    for axis, size in enumerate([None] if target is None else target):
        copied = axis < len(shape) and size == shape[axis]
        if size is None or not (copied or dims.equal(size, 0) is False):
            _refuse(call, "has no allowzero before opset 14, and a size may be 0")


def _pad_every_axis(call: Call) -> None:
    if "axes" in call.arguments:
        axes, pads, rank = call.numbers("axes"), call.numbers("pads"), call.rank()
        full = [0] * 2 * rank
        for index, axis in enumerate(axes):
            full[axis % rank], full[axis % rank + rank] = pads[index], pads[index + len(axes)]
        _set(call, "pads", full)
        del call.arguments["axes"]


def _resize_every_axis(call: Call) -> None:
    if "axes" not in call.arguments or call.get("keep_aspect_ratio_policy") != "stretch":
        return
    rank = call.rank()
    axes = [axis % rank for axis in call.arguments.pop("axes")]
    for name in ("roi", "scales", "sizes"):
        if name in call.arguments and (given := call.numbers(name)):
            # A region lists all starts, then all ends.
            halves = (
                [(0, given[: len(axes)]), (1, given[len(axes) :])]
                if name == "roi"
                else [(1, given)]
            )
            full = [
                half[axes.index(axis)]
                if axis in axes
                else call.size(axis)
                if name == "sizes"
                else unit
                for unit, half in halves
                for axis in range(rank)
            ]
            _set(call, name, full)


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
        _refuse(call, "does not say how opset 10 rounds when it shrinks")


def _resize_from_10(call: Call) -> None:
    _resize_10_is_exact(call)
    call.arguments |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    _add_empty_inputs(call)


def _resize_to_10(call: Call) -> None:
    mode = call.get("mode")
    floors = mode == "linear" or (mode == "nearest" and call.get("nearest_mode") == "floor")
    if call.get("coordinate_transformation_mode") != "asymmetric" or not floors:
        _refuse(call, "is only asymmetric, linear or rounding down, before opset 11")
    if "sizes" in call.arguments:
        _refuse(call, "takes no sizes before opset 11")
    _resize_10_is_exact(call)
    call.arguments = {name: call.get(name) for name in ("X", "scales", "mode")}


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
                _refuse(call, "keeps a window that starts in the padding before opset 22")


def _inference_only(call: Call) -> None:
    if call.outputs > 1:
        _refuse(call, "has other training outputs before opset 14")


def _no_mask(call: Call) -> None:
    if call.outputs > 1:
        _refuse(call, "leaves its mask open before opset 12")


def _dropout_is_off(call: Call) -> None:
    if "training_mode" not in call.arguments or not call.numbers("training_mode"):
        for name in ("seed", "ratio"):
            call.arguments.pop(name, None)


def _zero_bias(call: Call) -> None:
    call.arguments.setdefault("C", call.body.literal([0], call.dtype()))


def _optional_only(call: Call) -> None:
    given = call.arguments.get("input")
    maker = given and given.producer()
    if not (
        given
        and (isinstance(given.type, ir.OptionalType) or (maker and maker.op_type == "Optional"))
    ):
        _refuse(call, "takes only an optional before opset 18")


def _matrix_only(call: Call) -> None:
    if call.rank() != 2:
        _refuse(call, "takes only matrices before opset 29")


def _images_only(call: Call) -> None:
    if call.rank() != 4:
        _refuse(call, "takes only images before opset 20")


def _integer_remainder(call: Call) -> None:
    if not call.get("fmod") and call.dtype().is_floating_point():
        _refuse(call, "needs fmod=1 for floats before opset 28")


def _dft_axis(call: Call) -> None:
    call.arguments.setdefault("axis", call.body.literal(-2, ir.DataType.INT64))


def _open_bounds(call: Call) -> None:
    """A bound that is left out is that of float, not that of the input's type."""
    if not {"min", "max"} <= call.arguments.keys() and call.dtype() == ir.DataType.DOUBLE:
        _refuse(call, "has other default bounds for double before opset 11")
    for name in ("min", "max"):
        call.arguments.setdefault(name, None)


def _ordered_bounds(call: Call) -> None:
    if {"min", "max"} <= call.arguments.keys() and call.numbers("min") > call.numbers("max"):
        _refuse(call, "takes no min above its max before opset 11")


def _roi_corners(call: Call) -> None:
    call.arguments["coordinate_transformation_mode"] = "output_half_pixel"


def _only_roi_corners(call: Call) -> None:
    _lacks("coordinate_transformation_mode", "half_pixel")(call)
    del call.arguments["coordinate_transformation_mode"]


def _same_branch_shapes(call: Call) -> None:
    branches = (call.arguments[name].value.outputs for name in ("then_branch", "else_branch"))
    for first, second in zip(*branches, strict=False):
        a, b = call.body.facts.shape(first), call.body.facts.shape(second)
        differ = (
            a is not None
            and b is not None
            and (
                len(a) != len(b)
                or any(dims.equal(x, y) is False for x, y in zip(a, b, strict=True))
            )
        )
        if differ:
            _refuse(call, "needs branches of one shape before opset 11")


def _carries_state(call: Call) -> None:
    if "v_initial" not in call.arguments:
        _refuse(call, "needs a carried value before opset 11")


def _scan_axes_from_front(call: Call) -> None:
    if (
        min(
            [
                0,
                *call.arguments.get("scan_input_axes", []),
                *call.arguments.get("scan_output_axes", []),
            ]
        )
        < 0
    ):
        _refuse(call, "takes no negative axes before opset 11")


def _no_negative_class(call: Call) -> None:
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is None or (indices < 0).any():
        _refuse(call, "counts negative indices from the back only since opset 11")


def _mask_spans_keys(call: Call) -> None:
    """Opset 24 pads a mask that is shorter than the keys, where 23 broadcasts it."""
    if "attn_mask" in call.arguments:
        keys = call.shape("K")[-2]
        keys += call.shape("past_key")[-2] if "past_key" in call.arguments else 0
        width = call.shape("attn_mask")[-1]
        if dims.equal(width, keys) is False or (width == 1 and keys != 1):
            _refuse(call, "reads a mask that is shorter than the keys differently since opset 24")


_SOFTMAXES = "Softmax LogSoftmax Hardmax"
_WITH_AXES = "ArgMax ArgMin Compress Concat Flatten Slice Split Squeeze Unsqueeze"
_PER_CHANNEL = _never("scales by group in opset 18 and by channel since 21")
_BATCHED_SCAN = _never("has a batch axis in opset 8")
_TO_LINEAR = {"bilinear": "linear", "bicubic": "cubic"}
_FROM_LINEAR = {new: old for old, new in _TO_LINEAR.items()}
_COORDINATES = "coordinate_transformation_mode"

CHANGES = [
    Change("Max Min Sum Mean", 8, down=_same_shapes),
    Change("Scan", 9, _BATCHED_SCAN, _BATCHED_SCAN),
    Change("Dropout", 10, _no_mask, _no_mask),
    Change("TopK", 10, renamed=(("k", "K"),)),
    Change(" ".join([_SOFTMAXES, _WITH_AXES, *REDUCTIONS]), 11, down=_axes_from_front),
    Change("Clip", 11, up=_open_bounds, down=_both(_ordered_bounds, _open_bounds)),
    Change("Gather", 11, down=_both(_axes_from_front, _indices_from_front)),
    Change("Gemm", 11, down=_zero_bias),
    Change("If", 11, down=_same_branch_shapes),
    Change("Loop", 11, down=_carries_state),
    Change("OneHot", 11, _no_negative_class, _no_negative_class),
    Change("Pad", 11, renamed=(("value", "constant_value"),)),
    Change("Resize", 11, _resize_from_10, _resize_to_10),
    Change("Scan", 11, down=_scan_axes_from_front),
    Change("Dropout", 12, _no_mask, _both(_no_mask, _dropout_is_off)),
    Change(_SOFTMAXES, 13, _last_axis_only, _last_axis_only),
    Change("ReduceSum Squeeze Unsqueeze", 13, down=_empty_axes),
    Change(
        "Resize",
        13,
        up=_both(_lacks(_COORDINATES, "tf_half_pixel_for_nn"), _drop_empty_inputs),
        down=_add_empty_inputs,
    ),
    Change(
        "BatchNormalization",
        14,
        _inference_only,
        _inference_only,
        renamed=(("mean", "input_mean"), ("var", "input_var")),
    ),
    Change("Reshape", 14, down=_no_zero_in_target),
    Change("RoiAlign", 16, _roi_corners, _only_roi_corners),
    Change(" ".join(op for op in REDUCTIONS if op != "ReduceSum"), 18, down=_empty_axes),
    Change("OptionalGetElement OptionalHasElement", 18, down=_optional_only),
    Change("Pad", 18, down=_pad_every_axis),
    Change("Resize", 18, down=_resize_every_axis),
    Change("ScatterElements ScatterND", 18, down=_lacks("reduction", "max", "min")),
    Change("Split", 18, _count_outputs, _spell_out_parts),
    Change("Pad", 19, down=_lacks("mode", "wrap")),
    Change("Resize", 19, down=_lacks(_COORDINATES, "half_pixel_symmetric")),
    Change("DFT", 20, down=_dft_axis),
    Change(
        "GridSample",
        20,
        up=_respell("mode", _TO_LINEAR),
        down=_both(_images_only, _respell("mode", _FROM_LINEAR)),
    ),
    Change("GroupNormalization", 21, _PER_CHANNEL, _PER_CHANNEL),
    Change("AveragePool MaxPool", 22, _windows_start_inside, _windows_start_inside),
    Change("Attention", 24, _mask_spans_keys, _mask_spans_keys),
    Change("Mod", 28, down=_integer_remainder),
    Change("Gemm", 29, down=_matrix_only),
]
