"""Brings the arguments of a new node into a form that runtimes accept."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx_ir import AttributeType, DataType

from ...graph.facts import Facts
from ...operators.call import Call
from ...operators.decline import Cause, Decline
from ...operators.kinds import graph_in, is_tensor
from ...operators.numbers import TypedNumber, as_array
from .. import limits
from .values import Untyped, describe


def _leaves(numbers: Any) -> Iterator[Any]:
    stack = [numbers]
    while stack:
        item = stack.pop()
        if type(item) is list:
            stack += item
        else:
            yield item


def own_type(numbers: Any, facts: Facts) -> DataType | None:
    """The type that the NumPy scalars or constants in a nested list have, if it holds all of it."""
    items = list(_leaves(numbers))
    types = {facts.dtype(item) for item in items if is_tensor(item)}
    types |= {item.dtype for item in items if isinstance(item, TypedNumber | Untyped)}
    types.discard(None)
    if len(types) != 1 or (dtype := types.pop()) is None:
        return None
    try:
        as_array([item for item in items if isinstance(item, int | float)], dtype)
    except Decline:
        return None
    return dtype


def natural_type(numbers: Any) -> DataType:
    """The type of plain numbers that nothing else gives one."""
    kinds = set(map(type, _leaves(numbers)))
    if kinds == {bool}:
        return DataType.BOOL
    if str in kinds:
        return DataType.STRING
    return DataType.FLOAT if any(issubclass(kind, float) for kind in kinds) else DataType.INT64


def attribute_item(name: str, kind: AttributeType | None, item: Any) -> Any:
    if isinstance(item, str | bytes) and kind in (
        None,
        AttributeType.STRING,
        AttributeType.STRINGS,
    ):
        return item
    if isinstance(item, int | float):
        whole = isinstance(item, int) if kind is None else kind.name.startswith("INT")
        if whole:
            return (
                int(item)
                if isinstance(item, int) and abs(item) < 2**63
                else int(as_array(item, DataType.INT64))
            )
        if kind in (None, AttributeType.FLOAT, AttributeType.FLOATS):
            return float(as_array(item, DataType.FLOAT))
    raise Decline(Cause.VALUE, f"{name} cannot hold {describe(item)}")


def settle_outputs(call: Call) -> None:
    """Give a node all the outputs that it must have, whichever of them are wanted."""
    operator, arguments = call.signature, call.arguments
    if operator.name == "Split" and not operator.domain:
        if "split" in arguments:
            arguments.pop("num_outputs", None)
            sizes = arguments["split"]
            shape = (len(sizes),) if type(sizes) is list else call.shape("split")
            if len(shape) != 1:
                raise call.misfit()
            (count,) = shape
            call.outputs = count if isinstance(count, int) else call.outputs
        elif "num_outputs" in operator.attributes:
            call.outputs = arguments.setdefault("num_outputs", call.outputs)
    elif operator.outputs[-1].variadic:
        graph = graph_in(arguments.get("then_branch", arguments.get("body")))
        if graph is not None and operator.has_schema:
            call.outputs = len(graph.outputs) - (operator.name == "Loop")  # less its condition
    else:
        call.outputs = max(call.outputs, sum(not port.optional for port in operator.outputs))
    if not 0 < call.outputs <= limits.NODES_PER_REPLACEMENT:
        raise Decline(Cause.VALUE, f"{operator} cannot have {call.outputs} outputs")


def settle_padding(call: Call) -> None:
    """Runtimes refuse `pads` beside `auto_pad`, or ignore them."""
    is_automatic = call.signature.has_schema and call.arguments["auto_pad"] != "NOTSET"
    if is_automatic and np.any(call.arguments.pop("pads", 0)):
        raise Decline(Cause.VALUE, f"{call.signature} cannot have both pads and auto_pad")
