"""A node as an operator and its arguments by name, which is how opsets are compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import onnx_ir as ir
from onnx_ir import AttributeType

from onnx_rules.dsl.signatures import Port, Signature

from .arguments import NamedArguments, by_name
from .computation import Array
from .decline import Cause, Decline
from .kinds import is_attribute, is_graph, is_tensor
from .shapes import Dim
from .shapes.fact import Fact, Shape

# What computing with a call's arguments raises if they do not fit, as with an axis out of range.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)


class Knowledge(Protocol):
    def of(self, value: ir.Value) -> Fact: ...
    def is_constant(self, value: ir.Value) -> bool: ...
    def dtype(self, value: ir.Value) -> ir.DataType | None: ...
    def shape(self, value: ir.Value) -> Shape | None: ...
    def constant(self, value: ir.Value) -> Array | None: ...
    def constant_size(self, value: ir.Value) -> int: ...


class Home(Protocol):
    """What a call needs of the body that it stands in."""

    opsets: dict[str, int]

    @property
    def facts(self) -> Knowledge: ...
    def constant(self, array: Array) -> ir.Value: ...
    def literal(self, numbers: Any, dtype: ir.DataType) -> ir.Value: ...


@dataclass
class Call(NamedArguments):
    body: Home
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
        # onnx counts the ports before a variadic one as required, so a Loop has two at least.
        fewest = len(self.signature.inputs) - 1 if self.signature.variadic else 0
        while len(found) > fewest and found[-1] is None:
            found.pop()
        return found

    def attributes(self, owner: ir.Node | None = None) -> list[ir.Attr]:
        """For a new node, or for `owner`, which keeps those of its own that stay as they are."""
        signature, found = self.signature, []
        for name, value in self.arguments.items():
            if type(signature.parameters.get(name)) is not Port:
                own = owner and owner.attributes.get(name)
                found.append(own if own and own is value else _attribute(name, value, signature))
                if own:
                    found[-1].doc_string = own.doc_string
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


def read_inputs(
    signature: Signature, inputs: Sequence[Any], complete: bool = True
) -> dict[str, Any]:
    """Inputs by parameter name. Declines too many, and if `complete`, too few."""
    arguments = by_name(signature, inputs)
    for port in signature.inputs if complete else ():
        if not port.optional and port.name not in arguments:
            raise Decline(Cause.VALUE, f"{signature} lacks its input {port.name}")
    if not signature.variadic and any(v is not None for v in inputs[len(signature.inputs) :]):
        raise Decline(Cause.VALUE, f"{signature} has too many inputs")
    return arguments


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
