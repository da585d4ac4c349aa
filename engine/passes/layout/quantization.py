"""What keeps quantize pairs whole, and next to the operators that they belong to.

A runtime finds a quantized operator by the DequantizeLinears right before it and the
QuantizeLinear right after it. No new Transpose may come between those, or inside a pair.
"""

from __future__ import annotations

import onnx_ir as ir

from ...graph.body import Body
from ...graph.wiring import each_reader

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_NARROW = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)
# Between these, a dequantized integer of 16 bits neither overflows nor loses digits.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-30, 1e30


def _made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in operators and not node.domain else None


def quantizer_of(value: ir.Value) -> ir.Node | None:
    """The QuantizeLinear or DequantizeLinear that makes the value."""
    return _made_by(value, _QUANTIZE, _DEQUANTIZE)


def joins_quantized_nodes(value: ir.Value) -> bool:
    """Whether a Transpose of this value would part a pair, or a pair from its operator."""
    if quantizer_of(value):
        return any(node.op_type not in ("Transpose", "Shape") for node in each_reader(value))
    is_computed = value.producer() is not None
    return is_computed and any(node.op_type == _QUANTIZE for node in each_reader(value))


def repeatable_pair(value: ir.Value, body: Body) -> list[ir.Node]:
    """The pair that makes the value, if a copy of it after a Transpose would change no element."""
    second = _made_by(value, _DEQUANTIZE)
    first = _made_by(second.inputs[0], _QUANTIZE) if second and len(second.inputs) > 1 else None
    if first is None or second is None or first.inputs[1:] != second.inputs[1:]:
        return []
    facts, scale = body.facts, second.inputs[1]
    array = None if scale is None else facts.constant(scale)
    if array is None or array.size != 1 or not _SMALLEST_SCALE < array.item() < _LARGEST_SCALE:
        return []
    is_plain = {*first.attributes, *second.attributes} <= {"axis", "saturate"}
    is_single = facts.dtype(value) == ir.DataType.FLOAT
    fits = is_plain and is_single and facts.dtype(first.outputs[0]) in _NARROW
    return [first, second] if fits and first.graph is second.graph else []
