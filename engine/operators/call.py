"""A node as an operator and its arguments by name, which is how opsets are compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import AttributeType

from onnx_rules.dsl import signatures
from onnx_rules.dsl.signatures import Port, Signature

from ..graph.body import Body, constant_value
from .decline import Cause, Decline
from .kinds import is_attribute, is_graph, is_tensor
from .numbers import Single
from .shapes import Dim

NEWEST_OPSET = onnx.defs.onnx_opset_version()
# What computing with a call's arguments raises if they do not fit, as with an axis out of range.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)


@dataclass(slots=True)
class Call:
    """Absent arguments are left out. Inputs are values; a variadic one is a list of them."""

    body: Body
    signature: Signature
    arguments: dict[str, Any]
    outputs: int

    @property
    def data(self) -> ir.Value:
        """The first input."""
        first = self.arguments[self.signature.inputs[0].name]
        value: ir.Value = first[0] if type(first) is list else first
        return value

    def shape(self, name: str | None = None) -> tuple[Dim, ...]:
        """The shape of an input, by default of the first."""
        name = name or self.signature.inputs[0].name
        value = self.arguments[name]
        for item in value if type(value) is list else [value]:
            if (shape := self.body.facts.shape(item)) is not None:
                return shape
        raise Decline(Cause.UNKNOWN, f"the rank of {self.signature}'s {name} is unknown")

    def rank(self) -> int:
        return len(self.shape())

    def size(self, axis: int) -> int:
        """One dimension of the first input."""
        shape = self.shape()
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        if not isinstance(size, int):
            raise Decline(Cause.UNKNOWN, f"the size of axis {axis} of {self.signature} is unknown")
        return size

    def dtype(self) -> ir.DataType:
        dtype = self.body.facts.dtype(self.data)
        if dtype is None:
            raise Decline(Cause.UNKNOWN, f"the element type of {self.signature} is unknown")
        return dtype

    def misfit(self) -> Decline:
        return Decline(Cause.MISFIT, f"the arguments of {self.signature} do not fit together")

    def get(self, name: str) -> Any:
        """An argument, or the default that the schema gives it."""
        if name in self.arguments:
            return self.arguments[name]
        attribute = self.signature.attributes.get(name)
        return None if attribute is None else _single(attribute.default)

    def numbers(self, name: str) -> Any:
        """An argument as a number or a list, be it an attribute or an input."""
        value = self.get(name)
        if not is_tensor(value):
            return value
        if (array := self.body.facts.constant(value)) is not None:
            return array.tolist()
        fact = self.body.facts.of(value)
        if fact.elements is not None and all(type(item) is int for item in fact.elements):
            return fact.elements[0] if fact.shape == () else list(fact.elements)
        raise Decline(Cause.UNKNOWN, f"{name} of {self.signature} is not a constant")

    def inputs(self) -> list[ir.Value | None]:
        """In the node's order, without absent ones at the end."""
        found: list[ir.Value | None] = []
        for port in self.signature.inputs:
            if port.variadic:
                found += self.arguments.get(port.name, ())
            else:
                found.append(self.arguments.get(port.name))
        while found and found[-1] is None:
            found.pop()
        return found

    def attributes(self, owner: ir.Node | None = None) -> list[ir.Attr]:
        """For a new node, or for `owner`, which keeps those of its own that stay as they are."""
        signature, found = self.signature, []
        for name, value in self.arguments.items():
            if type(signature.parameters.get(name)) is not Port:
                own = owner and owner.attributes.get(name)
                found.append(own if own and own is value else _attribute(name, value, signature))
        return found

    def node(self, version: int | None = None) -> ir.Node:
        """A node that is in no graph yet. With a `version` it awaits a move from that opset."""
        signature = self.signature
        if signature.domain not in self.body.opsets:  # the body imports the domain at this one
            version = signature.version
        return ir.Node(
            signature.domain,
            signature.name,
            self.inputs(),
            self.attributes(),
            num_outputs=self.outputs,
            version=version,
        )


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


def read_inputs(
    signature: Signature, inputs: Sequence[Any], complete: bool = True
) -> dict[str, Any]:
    """Inputs by parameter name."""
    ports = signature.inputs
    arguments: dict[str, Any] = {}
    for index, port in enumerate(ports):
        value: Any
        if port.variadic:
            value = list(inputs[index:]) or None
        else:
            value = inputs[index] if index < len(inputs) else None
        if value is not None:
            arguments[port.name] = value
        elif complete and not port.optional:
            raise Decline(Cause.VALUE, f"{signature} lacks its input {port.name}")
    if not signature.variadic and any(value is not None for value in inputs[len(ports) :]):
        raise Decline(Cause.VALUE, f"{signature} has too many inputs")
    return arguments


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


def _single(default: Any) -> Any:
    return Single(default) if type(default) is float else default


def _attribute(name: str, value: Any, signature: Signature) -> ir.Attr:
    if is_attribute(value):
        if value.type is AttributeType.GRAPH:  # two nodes cannot own one graph
            return ir.AttrGraph(name, value.value.clone(allow_outer_scope_values=True))
        return ir.Attr(name, value.type, value.value)
    if is_graph(value):
        return ir.AttrGraph(name, value)
    if is_tensor(value):
        return ir.Attr(name, AttributeType.TENSOR, value.const_value)
    formal = signature.attributes.get(name)
    return ir.Attr(name, formal.type if formal else attribute_type(value), value)


def attribute_type(value: Any) -> AttributeType:
    """The type for an attribute that no schema describes."""
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, str | bytes) for item in items):
        name = "STRING"
    else:
        name = "INT" if all(isinstance(item, int) for item in items) else "FLOAT"
    return AttributeType[name + "S" if isinstance(value, list) else name]
