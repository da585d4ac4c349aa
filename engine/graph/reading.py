"""Reads a node of a body as a call."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from onnx_ir import AttributeType

from onnx_rules.dsl import signatures
from onnx_rules.dsl.schemas import NEWEST_OPSET as NEWEST_OPSET
from onnx_rules.dsl.signatures import Signature

from ..operators.call import Call, read_inputs
from ..operators.decline import Cause, Decline
from ..operators.numbers import Single
from .body import Body, constant_value


def signature_at(domain: str, name: str, opset: int) -> Signature | None:
    """The operator's schema. Declines an opset that may have changed it unseen."""
    if not domain and opset > NEWEST_OPSET:
        raise Decline(Cause.UNKNOWN, f"opset {opset} is newer than the installed onnx knows")
    return signatures.signature(domain, name, opset)


def defining_opset(node: ir.Node, body: Body) -> int:
    """onnxruntime writes LayerNormalization at opsets that do not have it yet."""
    opset = body.opset_of(node)
    return max(opset, 17) if node.op_type == "LayerNormalization" and not node.domain else opset


def read_call(node: ir.Node, body: Body, declared: Signature | None = None) -> Call:
    """The node in its own opset's terms, or in those of `declared` if onnx has no schema."""
    if declared is not None and not declared.has_schema:
        signature: Signature | None = declared
    else:
        signature = signature_at(node.domain, node.op_type, defining_opset(node, body))
    if signature is None:
        raise Decline(Cause.UNKNOWN, f"opset {body.opset_of(node)} does not define {node.op_type}")
    arguments = read_inputs(signature, node.inputs)
    if body.maybe_absent and not body.maybe_absent.isdisjoint(node.inputs):
        raise Decline(
            Cause.UNKNOWN, "a caller of this function leaves out one of the node's inputs"
        )
    for name, attribute in node.attributes.data.items():
        formal = signature.attributes.get(name)
        if attribute.ref_attr_name is not None:
            raise Decline(Cause.UNKNOWN, f"{name} differs between the function's callers")
        if formal.type != attribute.type if formal else not signature.takes_any_attribute:
            raise Decline(Cause.UNKNOWN, f"{signature} has no such attribute as this {name}")
        arguments[name] = attribute_value(attribute)
    outputs = len(node.outputs)
    while (
        outputs > 1 and node.outputs[outputs - 1].name == "" and not signature.outputs[-1].variadic
    ):
        outputs -= 1
    return Call(body, signature, arguments, outputs)


def attribute_value(attribute: ir.Attr) -> Any:
    """A plain value; a tensor is a constant, and a graph or a type stays the attribute."""
    match attribute.type:
        case AttributeType.INT | AttributeType.STRING:
            return attribute.value
        case AttributeType.FLOAT:
            return Single(attribute.value)
        case AttributeType.INTS | AttributeType.STRINGS:
            return list(attribute.value)
        case AttributeType.FLOATS:
            return list(map(Single, attribute.value))
        case AttributeType.TENSOR:
            return constant_value(attribute.value)
    return attribute
