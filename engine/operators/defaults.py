"""Defaults that the specification gives only in words, and which arguments name axes."""

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import onnx_ir as ir

from .call import MALFORMED, Call
from .decline import Cause, Decline
from .kinds import is_tensor
from .numbers import Single, limits

REDUCTIONS = """
ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
ReduceSum ReduceSumSquare
""".split()
_CONVOLUTIONS = {
    "Conv": "W",
    "ConvTranspose": "W",
    "ConvInteger": "w",
    "QLinearConv": "w",
    "DeformConv": "W",
}
_WINDOWS = [*_CONVOLUTIONS, "AveragePool", "MaxPool", "LpPool", "MaxUnpool", "Col2Im"]
_ACTIVATIONS = {"GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "RNN": ["Tanh"]}
_TYPED_LIKE_INPUT = ["Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"]
_UNORDERED_AXES = frozenset([*REDUCTIONS, "Squeeze", "Unsqueeze", "MeanVarianceNormalization"])


def _all_axes(call: Call) -> list[int]:
    return list(range(call.rank()))


def _length(call: Call, name: str) -> int:
    value = call.arguments[name]
    if not is_tensor(value):
        return len(value)
    shape = call.shape(name)
    if len(shape) != 1 or not isinstance(shape[0], int):
        raise Decline(Cause.UNKNOWN, f"the length of {name} is unknown")
    return shape[0]


def _spatial_rank(call: Call) -> int:
    if call.signature.name == "Col2Im":
        return _length(call, "image_shape")
    for name in ("kernel_shape", "strides", "dilations"):
        if name in call.arguments:
            return len(call.arguments[name])
    return len(call.shape(_CONVOLUTIONS.get(call.signature.name))) - 2


def _window_pads(call: Call) -> list[int]:
    if call.get("auto_pad") not in (None, "NOTSET", "VALID") or "output_shape" in call.arguments:
        raise Decline(Cause.UNKNOWN, "the padding follows from auto_pad or output_shape")
    return [0, 0] * _spatial_rank(call)


def _kernel_shape(call: Call) -> list[Any]:
    if "kernel_shape" in call.arguments:  # a valid node repeats its weight's shape
        return list(call.arguments["kernel_shape"])
    return _whole(list(call.shape(_CONVOLUTIONS[call.signature.name])[2:]), "the kernel's shape")


def _whole(sizes: list[Any], what: str) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        raise Decline(Cause.UNKNOWN, f"{what} is unknown")
    return sizes


def _unit_axes(call: Call) -> list[int]:
    sizes = _whole(list(call.shape()), "the shape of Squeeze's input")
    return [axis for axis, size in enumerate(sizes) if size == 1]


def equal_parts(call: Call) -> list[int]:
    size = call.size(call.get("axis"))
    part = -(-size // call.outputs)
    return [max(0, min(part, size - index * part)) for index in range(call.outputs)]


def _attention_scale(call: Call) -> float:
    heads = (call.get("q_num_heads") or 1) if call.rank() == 3 else 1
    return Single(1 / math.sqrt(max(1, call.size(-1) // heads)))


def _activations(call: Call) -> list[str]:
    names = _ACTIVATIONS[call.signature.name]
    return names * (2 if call.get("direction") == "bidirectional" else 1)


def _typed(make: Callable[[ir.DataType], Any]) -> Callable[[Call], ir.Value]:
    return lambda call: call.body.literal(make(call.dtype()), call.dtype())


_IN_WORDS: dict[tuple[str, str], Callable[[Call], Any]] = {
    **{
        (op, "axes"): lambda call: [] if call.get("noop_with_empty_axes") else _all_axes(call)
        for op in REDUCTIONS
    },
    **{(op, "strides"): lambda call: [1] * _spatial_rank(call) for op in _WINDOWS},
    **{(op, "dilations"): lambda call: [1] * _spatial_rank(call) for op in _WINDOWS},
    **{(op, "pads"): _window_pads for op in _WINDOWS},
    **{(op, "kernel_shape"): _kernel_shape for op in _CONVOLUTIONS},
    **{(op, "activations"): _activations for op in _ACTIVATIONS},
    **{(op, "dtype"): Call.dtype for op in _TYPED_LIKE_INPUT},
    ("ConvTranspose", "output_padding"): lambda call: [0] * _spatial_rank(call),
    ("Attention", "scale"): _attention_scale,
    ("CenterCropPad", "axes"): _all_axes,
    ("Clip", "min"): _typed(lambda dtype: limits(dtype)[0]),
    ("Clip", "max"): _typed(lambda dtype: limits(dtype)[1]),
    ("ConstantOfShape", "value"): lambda call: call.body.constant(np.zeros(1, np.float32)),
    ("DFT", "axis"): lambda call: -2,
    ("Dropout", "ratio"): lambda call: call.body.literal(0.5, ir.DataType.FLOAT),
    ("Dropout", "training_mode"): lambda call: call.body.literal(False, ir.DataType.BOOL),
    ("Pad", "axes"): _all_axes,
    ("Pad", "constant_value"): _typed(lambda dtype: "" if dtype == ir.DataType.STRING else 0),
    ("Resize", "axes"): _all_axes,
    ("Shape", "end"): Call.rank,
    ("Slice", "axes"): lambda call: list(range(_length(call, "starts"))),
    ("Slice", "steps"): lambda call: [1] * _length(call, "starts"),
    ("Split", "num_outputs"): lambda call: call.outputs,
    ("Split", "split"): equal_parts,
    ("Squeeze", "axes"): _unit_axes,
    ("Transpose", "perm"): lambda call: _all_axes(call)[::-1],
    ("Trilu", "k"): lambda call: 0,
}


def default(call: Call, name: str) -> Any:
    """What an absent argument stands for: None if nothing. Declines if that is unknown."""
    signature = call.signature
    attribute = signature.attributes.get(name)
    rule = None if signature.domain else _IN_WORDS.get((signature.name, name))
    # RNN's schema lists activations for two directions, whatever the node has.
    if attribute is not None and attribute.default is not None and rule is not _activations:
        return Single(attribute.default) if type(attribute.default) is float else attribute.default
    try:
        value = rule(call) if rule else None
    except MALFORMED:
        raise call.misfit() from None
    if value is None or attribute is not None or is_tensor(value):
        return value
    return call.body.literal(value, index_type(call, name))


def index_type(call: Call, name: str) -> ir.DataType:
    """int64, unless the input shares its type with one that has another."""
    ports = call.signature.inputs
    shared = next(port.type_name for port in ports if port.name == name)
    for port in ports:
        if port.type_name == shared and is_tensor(value := call.arguments.get(port.name)):
            return call.body.facts.dtype(value) or ir.DataType.INT64
    return ir.DataType.INT64


def is_default(call: Call, name: str) -> bool:
    """Whether an argument that is there is known to say no more than its absence would."""
    try:
        wanted = default(call, name)
        if is_tensor(wanted):
            wanted = call.body.facts.constant(wanted)
            wanted = None if wanted is None else wanted.tolist()
        if wanted is None:
            return False
        given = call.numbers(name)
    except Decline:
        return False
    if names_axes(call, name):
        return bool(plain_axes(call, name, given) == plain_axes(call, name, wanted))
    if isinstance(wanted, Single):
        return bool(np.float32(given) == np.float32(wanted))
    return bool(given == wanted or given == [wanted])


def names_axes(call: Call, name: str) -> bool:
    signature = call.signature
    if signature.domain or not signature.has_schema or "Sequence" in signature.name:
        return False
    return name in ("axis", "axes") or (signature.name == "Shape" and name in ("start", "end"))


def plain_axes(call: Call, name: str, axes: Any) -> Any:
    """An axis or a list of them, counted from the front where the rank is known."""
    op = call.signature.name
    items = axes if isinstance(axes, list) else [axes]
    if not all(isinstance(axis, int) for axis in items):
        return axes
    try:
        rank = call.rank() + (_length(call, name) if op == "Unsqueeze" else op == "OneHot")
        items = [axis + rank if -rank <= axis < 0 else axis for axis in items]
    except Decline:
        pass
    if not isinstance(axes, list):
        return items[0]
    return sorted(items) if op in _UNORDERED_AXES else items


def drop_idle_arguments(call: Call, mentioned: Container[str] = ()) -> None:
    """Leave out what is there and says nothing, so that a pattern need not know the spelling."""
    if call.signature.domain or not call.signature.has_schema:
        return
    op, arguments = call.signature.name, call.arguments
    if arguments.get("auto_pad") == "VALID" and "auto_pad" not in mentioned:
        has_effect = any(np.any(call.get(name)) for name in ("pads", "ceil_mode", "output_shape"))
        if not has_effect:
            del arguments["auto_pad"]
    for name in ("axes",) if op in REDUCTIONS else ("roi", "scales") if op == "Resize" else ():
        try:
            length = _length(call, name) if name in arguments else None
        except Decline:
            continue
        if length == 0 and (name == "axes" or call.signature.version >= 13):
            del arguments[name]
        elif length:
            arguments.pop("noop_with_empty_axes", None)
