"""What changed in standard operators up to opset 7. Nodes cross these only upwards.

Pad of opset 1 is missing, as its text and its example order the pads differently.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from .call import Call
from .edits import in_turn, never, refuse
from .kinds import is_tensor
from .record import Change, Edit

_BROADCASTING = "Add And Div Equal Greater Less Mul Or Pow Sub Xor"
_IN_PLACE = """
    Abs Add BatchNormalization Ceil Clip Div Dropout Elu Exp Floor HardSigmoid InstanceNormalization
    LeakyRelu Log Max Mean Min Mul Neg PRelu Reciprocal Relu Selu Sigmoid Sqrt Sub Sum Tanh
"""


def _dropping(name: str) -> Edit:
    """For a hint to the runtime, which does not bear on the result."""
    return lambda call: call.arguments.update({name: None})


def add_trailing_axes(call: Call, name: str, count: int) -> None:
    """Line a constant operand up with the end, where broadcasting has started since opset 7."""
    if count <= 0:
        return
    array = call.body.facts.constant(call.arguments[name])
    if array is None:
        refuse(call, f"lines {name} up with another axis before opset 7")
    call.arguments[name] = call.body.constant(array.reshape(array.shape + (1,) * count))


def _broadcast_from_the_end(call: Call) -> None:
    axis, broadcasts = call.arguments.pop("axis", None), call.arguments.pop("broadcast", 0)
    second = call.signature.inputs[1].name
    if broadcasts and axis is not None and any(size != 1 for size in call.shape(second)):
        later = call.rank() - axis % call.rank() - len(call.shape(second))
        if later < 0:
            raise call.misfit()
        add_trailing_axes(call, second, later)


def _test_mode(call: Call) -> None:
    """Converters that wrote no `is_test` meant inference, which is all that runtimes then did."""
    if call.arguments.pop("is_test", 1) == 0:
        refuse(call, "is set to train, which opset 7 leaves to the runtime")


def _type_by_number(call: Call) -> None:
    call.arguments["to"] = int(ir.DataType[call.arguments["to"].upper()])


def _channels_by_default(call: Call) -> None:
    call.arguments.setdefault("axis", 1)


def _forward_by_default(call: Call) -> None:
    """The first schema misspells its default."""
    call.arguments.setdefault("direction", None)


def _whole_power(call: Call) -> None:
    if (power := call.get("p")) != int(power):
        refuse(call, "takes only a whole p from opset 2")
    call.arguments["p"] = int(power)


def _sizes_as_attribute(call: Call) -> None:
    if is_tensor(call.arguments.get("split")):
        call.arguments["split"] = [int(size) for size in call.numbers("split")]


def _repeats_of_every_axis(call: Call) -> None:
    tiles, axis = (int(np.ravel(call.numbers(name)).item()) for name in ("tiles", "axis"))
    repeats = [1] * call.rank()
    repeats[axis] = tiles
    call.arguments.update(
        tiles=None, axis=None, repeats=call.body.literal(repeats, ir.DataType.INT64)
    )


def _scales_of_every_axis(call: Call) -> None:
    arguments = call.arguments
    arguments["scales"] = [1.0, 1.0, arguments.pop("height_scale"), arguments.pop("width_scale")]
    if arguments.get("mode") == "bilinear":
        arguments["mode"] = "linear"


_EDITS: list[tuple[int, str, Edit]] = [
    (2, "GlobalLpPool LpPool", _whole_power),
    (2, "Split", _sizes_as_attribute),
    (3, "GRU", _forward_by_default),
    (4, "Concat", _channels_by_default),
    (5, "Reshape", _dropping("consumed_inputs")),
    (6, _IN_PLACE, _dropping("consumed_inputs")),
    (6, "Cast", _type_by_number),
    (6, "Tile", _repeats_of_every_axis),
    (7, "AveragePool", in_turn()),
    (7, "BatchNormalization Dropout", _test_mode),
    (7, "GRU LSTM RNN", _dropping("output_sequence")),
    (7, "Gemm", _dropping("broadcast")),
    (7, "Upsample", _scales_of_every_axis),
    (7, _BROADCASTING, _broadcast_from_the_end),
]

#: By operator and the opset that brought the change.
EARLY_CHANGES: Mapping[tuple[str, int], Change] = {
    (name, opset): Change(edit, never(f"has another meaning before opset {opset}"))
    for opset, names, edit in _EDITS
    for name in names.split()
}
