"""What an absent argument stands for, and which arguments name axes."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np
import onnx_ir as ir

from .call import MALFORMED, Call
from .decline import Cause, Decline
from .kinds import is_tensor
from .numbers import Single
from .record import Trait, record_of


def all_axes(call: Call) -> list[int]:
    return list(range(call.rank()))


def length_of(call: Call, name: str) -> int:
    value = call.arguments[name]
    if not is_tensor(value):
        return len(value)
    shape = call.shape(name)
    if len(shape) != 1 or not isinstance(shape[0], int):
        raise Decline(Cause.UNKNOWN, f"the length of {name} is unknown")
    return shape[0]


def whole_sizes(sizes: list[Any], what: str) -> list[int]:
    if not all(isinstance(size, int) for size in sizes):
        raise Decline(Cause.UNKNOWN, f"{what} is unknown")
    return sizes


def default(call: Call, name: str) -> Any:
    """What an absent argument stands for: None if nothing. Declines if that is unknown."""
    signature = call.signature
    attribute = signature.attributes.get(name)
    in_words = record_of(signature.name, signature.domain).defaults.get(name)
    # RNN's schema lists activations for two directions, whatever the node has.
    if (
        attribute is not None
        and attribute.default is not None
        and not (in_words and name == "activations")
    ):
        return Single(attribute.default) if type(attribute.default) is float else attribute.default
    try:
        value = in_words(call) if in_words else None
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
            given, dtype = call.arguments.get(name), call.body.facts.dtype
            is_attribute = name in call.signature.attributes  # whose type is that of the result
            if is_attribute and is_tensor(given) and dtype(given) != dtype(wanted):
                return False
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
        rank = call.rank() + (length_of(call, name) if op == "Unsqueeze" else op == "OneHot")
        items = [axis + rank if -rank <= axis < 0 else axis for axis in items]
    except Decline:
        pass
    if not isinstance(axes, list):
        return items[0]
    return sorted(items) if record_of(op).has(Trait.REDUCTION | Trait.UNORDERED_AXES) else items


def drop_idle_arguments(call: Call, mentioned: Container[str] = ()) -> None:
    """Leave out what is there and says nothing, so that a pattern need not know the spelling."""
    if call.signature.domain or not call.signature.has_schema:
        return
    op, arguments = call.signature.name, call.arguments
    if arguments.get("auto_pad") == "VALID" and "auto_pad" not in mentioned:
        has_effect = any(np.any(call.get(name)) for name in ("pads", "ceil_mode", "output_shape"))
        if not has_effect:
            del arguments["auto_pad"]
    reduces = record_of(op).has(Trait.REDUCTION)
    for name in ("axes",) if reduces else ("roi", "scales") if op == "Resize" else ():
        try:
            length = length_of(call, name) if name in arguments else None
        except Decline:
            continue
        if length == 0 and (name == "axes" or call.signature.version >= 13):
            del arguments[name]
        elif length and "noop_with_empty_axes" not in mentioned:
            arguments.pop("noop_with_empty_axes", None)
