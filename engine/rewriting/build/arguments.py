"""Brings the arguments of a new node into a form that runtimes accept."""

from typing import Any

import numpy as np
from onnx_ir import AttributeType, DataType

from ...operators.call import Call
from ...operators.decline import Cause, Decline
from ...operators.kinds import graph_in
from ...operators.numbers import as_array
from .. import limits
from .values import describe


def natural_type(numbers: Any) -> DataType:
    kinds, stack = set(), [numbers]
    while stack:
        item = stack.pop()
        if type(item) is list:
            stack += item
        else:
            kinds.add(type(item))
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
