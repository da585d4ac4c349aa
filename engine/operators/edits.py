"""The edits that several operators' changes between opsets are made of."""

from __future__ import annotations

from typing import NoReturn

import numpy as np
import onnx_ir as ir

from .call import Call
from .decline import Cause, Decline
from .defaults import plain_axes
from .kinds import is_tensor
from .record import Change, Edit, Trait, record_of


def refuse(call: Call, what: str) -> NoReturn:
    raise Decline(Cause.OPSET, f"{call.signature} {what}")


def never(what: str) -> Edit:
    return lambda call: refuse(call, what)


def where_known(edit: Edit) -> Edit:
    """A call passes if what the edit asks about is unknown."""

    def lenient(call: Call) -> None:
        try:
            edit(call)
        except Decline as decline:
            if decline.cause is not Cause.UNKNOWN:
                raise

    return lenient


def in_turn(*edits: Edit) -> Edit:
    def edit(call: Call) -> None:
        for step in edits:
            step(call)

    return edit


def set_argument(call: Call, name: str, numbers: object) -> None:
    """Change an argument, keeping it the attribute or the input that it is."""
    old = call.arguments.get(name)
    if is_tensor(old):
        numbers = call.body.literal(numbers, call.body.facts.dtype(old) or ir.DataType.INT64)
    call.arguments[name] = numbers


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
        set_argument(call, name, axes)


def empty_axes(call: Call) -> None:
    """An attribute cannot be an empty list of axes, and cannot ask for doing nothing."""
    if "axes" not in call.arguments:
        return
    if call.numbers("axes") != []:
        call.arguments.pop("noop_with_empty_axes", None)
    elif record_of(call.signature.name).has(Trait.REDUCTION):
        del call.arguments["axes"]
    else:
        refuse(call, "takes no empty list of axes before opset 13")


def either_way(edit: Edit) -> Change:
    return Change(edit, edit)


NEGATIVE_AXES = Change(down=axes_from_front)
AXES_AS_INPUT = Change(down=empty_axes)
