"""The edits that `changes` lists. Each gets a call just before it crosses a change of meaning,
and says the same in the other side's terms or declines."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from .call import Call
from .decline import Cause, Decline
from .defaults import REDUCTIONS, default, equal_parts, plain_axes
from .kinds import is_tensor
from .shapes import dims

Edit = Callable[[Call], None]


def _refuse(call: Call, what: str) -> NoReturn:
    raise Decline(Cause.OPSET, f"{call.signature} {what}")


def never(what: str) -> Edit:
    return lambda call: _refuse(call, what)


def lacks(name: str, *values: object) -> Edit:
    def edit(call: Call) -> None:
        if call.get(name) in values:
            _refuse(call, f"has no {name} {call.get(name)!r} there")

    return edit


def respell(name: str, spellings: dict[str, str]) -> Edit:
    def edit(call: Call) -> None:
        call.arguments[name] = spellings.get(call.get(name), call.get(name))

    return edit


def both(*edits: Edit) -> Edit:
    def edit(call: Call) -> None:
        for step in edits:
            step(call)

    return edit


def last_axis_only(call: Call) -> None:
    """Before 13 these work on all axes from `axis` on; from 13, on `axis` alone."""
    axis = call.get("axis")
    if axis != -1:
        shape = call.shape()
        if not -len(shape) <= axis < len(shape) or any(d != 1 for d in shape[axis:][1:]):
            _refuse(call, "works on all axes from `axis` on before opset 13, and on one since")


def axes_from_front(call: Call) -> None:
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


def indices_from_front(call: Call) -> None:
    """Negative indices came with opset 11; those that arrive at run time are the caller's."""
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is not None and (indices < 0).any():
        size = call.size(call.get("axis"))
        call.arguments["indices"] = call.body.constant(
            np.where(indices < 0, indices + size, indices)
        )


def same_shapes(call: Call) -> None:
    shapes = [call.body.facts.shape(value) for value in call.arguments["data_0"]]
    if len(shapes) > 1 and any(shape is None or shape != shapes[0] for shape in shapes):
        _refuse(call, "does not broadcast before opset 8")


def empty_axes(call: Call) -> None:
    """An attribute cannot be an empty list of axes, and cannot ask for doing nothing."""
    if "axes" not in call.arguments:
        return
    if call.numbers("axes"):
        call.arguments.pop("noop_with_empty_axes", None)
    elif call.signature.name in REDUCTIONS:
        del call.arguments["axes"]
    else:
        _refuse(call, "takes no empty list of axes before opset 13")


def count_outputs(call: Call) -> None:
    if "split" not in call.arguments:
        call.arguments["num_outputs"] = call.outputs


def spell_out_parts(call: Call) -> None:
    """Before 18 the parts must be equal; from 18 the last may be smaller."""
    if call.arguments.pop("num_outputs", None) is None or "split" in call.arguments:
        return
    size = call.shape()[call.get("axis")]
    if dims.equal(size % call.outputs, 0) is not True:
        call.arguments["split"] = call.body.literal(equal_parts(call), ir.DataType.INT64)


def no_zero_in_target(call: Call) -> None:
    """`allowzero` makes no difference where each size is not 0, or is the one that 0 would copy."""
    if not call.arguments.pop("allowzero", 0):
        return
    facts = call.body.facts
    target, shape = facts.of(call.arguments["shape"]).elements, facts.shape(call.data) or ()
    for axis, size in enumerate([None] if target is None else target):
        copied = axis < len(shape) and size == shape[axis]
        if size is None or not (copied or dims.equal(size, 0) is False):
            _refuse(call, "has no allowzero before opset 14, and a size may be 0")


def pad_every_axis(call: Call) -> None:
    if "axes" in call.arguments:
        axes, pads, rank = call.numbers("axes"), call.numbers("pads"), call.rank()
        full = [0] * 2 * rank
        for index, axis in enumerate(axes):
            full[axis % rank], full[axis % rank + rank] = pads[index], pads[index + len(axes)]
        _set(call, "pads", full)
        del call.arguments["axes"]


def resize_every_axis(call: Call) -> None:
    if "axes" not in call.arguments or call.get("keep_aspect_ratio_policy") != "stretch":
        return
    rank = call.rank()
    axes = [axis % rank for axis in call.arguments.pop("axes")]

    def spread(given: list[float], other: Callable[[int], float]) -> list[float]:
        return [given[axes.index(axis)] if axis in axes else other(axis) for axis in range(rank)]

    if region := call.numbers("roi"):  # all starts, then all ends
        _set(call, "roi", spread(region, lambda _: 0) + spread(region[len(axes) :], lambda _: 1))
    if scales := call.numbers("scales"):
        _set(call, "scales", spread(scales, lambda _: 1))
    if sizes := call.numbers("sizes"):
        _set(call, "sizes", spread(sizes, call.size))


def drop_empty_inputs(call: Call) -> None:
    for name in ("roi", "scales"):
        if name in call.arguments and call.body.facts.shape(call.arguments[name]) == (0,):
            del call.arguments[name]


def add_empty_inputs(call: Call) -> None:
    for name in ("roi", "scales"):
        call.arguments.setdefault(name, call.body.literal([], ir.DataType.FLOAT))


def _resize_10_is_exact(call: Call) -> None:
    """Opset 10 leaves the rounding of `nearest` open, and runtimes differ when shrinking."""
    if call.get("mode") == "nearest" and min(call.numbers("scales")) < 1:
        _refuse(call, "does not say how opset 10 rounds when it shrinks")


def resize_from_10(call: Call) -> None:
    _resize_10_is_exact(call)
    call.arguments |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    add_empty_inputs(call)


def resize_to_10(call: Call) -> None:
    mode = call.get("mode")
    floors = mode == "linear" or (mode == "nearest" and call.get("nearest_mode") == "floor")
    if call.get("coordinate_transformation_mode") != "asymmetric" or not floors:
        _refuse(call, "is only asymmetric, linear or rounding down, before opset 11")
    if "sizes" in call.arguments:
        _refuse(call, "takes no sizes before opset 11")
    _resize_10_is_exact(call)
    call.arguments = {name: call.get(name) for name in ("X", "scales", "mode")}


def windows_start_inside(call: Call) -> None:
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


def inference_only(call: Call) -> None:
    if call.outputs > 1:
        _refuse(call, "has other training outputs before opset 14")


def no_mask(call: Call) -> None:
    if call.outputs > 1:
        _refuse(call, "leaves its mask open before opset 12")


def dropout_is_off(call: Call) -> None:
    if "training_mode" not in call.arguments or not call.numbers("training_mode"):
        for name in ("seed", "ratio"):
            call.arguments.pop(name, None)


def zero_bias(call: Call) -> None:
    call.arguments.setdefault("C", call.body.literal([0], call.dtype()))


def optional_only(call: Call) -> None:
    given = call.arguments.get("input")
    maker = given and given.producer()
    if not (
        given
        and (isinstance(given.type, ir.OptionalType) or (maker and maker.op_type == "Optional"))
    ):
        _refuse(call, "takes only an optional before opset 18")


def matrix_only(call: Call) -> None:
    if call.rank() != 2:
        _refuse(call, "takes only matrices before opset 29")


def images_only(call: Call) -> None:
    if call.rank() != 4:
        _refuse(call, "takes only images before opset 20")


def integer_remainder(call: Call) -> None:
    if not call.get("fmod") and call.dtype().is_floating_point():
        _refuse(call, "needs fmod=1 for floats before opset 28")


def dft_axis(call: Call) -> None:
    call.arguments.setdefault("axis", call.body.literal(-2, ir.DataType.INT64))


def open_bounds(call: Call) -> None:
    """A bound that is left out is that of float, not that of the input's type."""
    if not {"min", "max"} <= call.arguments.keys() and call.dtype() == ir.DataType.DOUBLE:
        _refuse(call, "has other default bounds for double before opset 11")
    for name in ("min", "max"):
        call.arguments.setdefault(name, None)


def half_bounds(bound: float) -> Edit:
    """Before 12, runtimes give float16 the default bounds of float, which leave its infinities."""

    def edit(call: Call) -> None:
        if call.body.facts.dtype(call.data) == ir.DataType.FLOAT16:
            for name, value in (("min", -bound), ("max", bound)):
                call.arguments.setdefault(name, call.body.literal(value, ir.DataType.FLOAT16))

    return edit


def ordered_bounds(call: Call) -> None:
    if {"min", "max"} <= call.arguments.keys() and call.numbers("min") > call.numbers("max"):
        _refuse(call, "takes no min above its max before opset 11")


def roi_corners(call: Call) -> None:
    call.arguments["coordinate_transformation_mode"] = "output_half_pixel"


def only_roi_corners(call: Call) -> None:
    lacks("coordinate_transformation_mode", "half_pixel")(call)
    del call.arguments["coordinate_transformation_mode"]


def same_branch_shapes(call: Call) -> None:
    branches = (call.arguments[name].value.outputs for name in ("then_branch", "else_branch"))
    for first, second in zip(*branches, strict=False):
        a, b = call.body.facts.shape(first), call.body.facts.shape(second)
        if a is None or b is None:
            continue
        if len(a) != len(b) or False in map(dims.equal, a, b):
            _refuse(call, "needs branches of one shape before opset 11")


def carries_state(call: Call) -> None:
    if "v_initial" not in call.arguments:
        _refuse(call, "needs a carried value before opset 11")


def scan_axes_from_front(call: Call) -> None:
    axes = [*(call.get("scan_input_axes") or ()), *(call.get("scan_output_axes") or ())]
    if min(axes, default=0) < 0:
        _refuse(call, "takes no negative axes before opset 11")


def no_negative_class(call: Call) -> None:
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is None or (indices < 0).any():
        _refuse(call, "counts negative indices from the back only since opset 11")


def one_scale(call: Call) -> None:
    if any(size != 1 for size in call.shape(call.signature.inputs[1].name)):
        _refuse(call, "takes one scale for the whole tensor before opset 13")
    call.arguments.pop("axis", None)


def mask_spans_keys(call: Call) -> None:
    """Opset 24 pads a mask that is shorter than the keys, where 23 broadcasts it."""
    if "attn_mask" in call.arguments:
        keys = call.shape("K")[-2]
        keys += call.shape("past_key")[-2] if "past_key" in call.arguments else 0
        width = call.shape("attn_mask")[-1]
        if dims.equal(width, keys) is False or (width == 1 and keys != 1):
            _refuse(call, "reads a mask that is shorter than the keys differently since opset 24")
