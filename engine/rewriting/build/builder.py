"""Makes the nodes of a replacement, at the model's opset and outside its graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import AttributeType, DataType

from onnx_rules.dsl.signatures import Port, Signature, signature

from ...graph.body import Body, constant_value, tensor_of
from ...graph.reading import signature_at
from ...graph.translate import check_type, check_types, translate
from ...graph.traversal import reads, release
from ...operators.call import Call, read_inputs
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_attribute, is_graph, is_tensor
from .. import limits
from .arguments import attribute_item, natural_type, own_type, settle_outputs, settle_padding
from .folding import Allowance, fold
from .values import Untyped, definite, describe, now, unknown, unknown_about, unless_failed

_NUMBERS = frozenset([int, float])
_VECTORS = frozenset(["axes", "ends", "K", "pads", "repeats", "shape", "split", "starts", "steps"])
_LISTS = (AttributeType.INTS, AttributeType.FLOATS, AttributeType.STRINGS)


def standard(name: str) -> Signature:
    found = signature("", name)
    assert found is not None
    return found


class Builder:
    """Collects nodes. They count as readers of their inputs until they are released."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.nodes: list[ir.Node] = []
        self._made: set[ir.Value] = set()
        self._built: dict[object, list[ir.Value]] = {}

    @cached_property
    def _allowance(self) -> Allowance:
        return Allowance()

    def op(self, name: str, *inputs: Any, **attributes: Any) -> Any:
        """The first output of a standard operator, which may still lack a type."""
        operator = standard(name)
        return self.first(operator, read_inputs(operator, inputs) | attributes)

    def first(self, operator: Signature, arguments: Mapping[str, Any]) -> Any:
        """As `call`, but a node of bare numbers waits for the type that its reader gives it."""
        typed = [x for p in operator.typed_like_result for x in _values(arguments.get(p.name), p)]
        if not typed or any(map(is_tensor, typed)):
            return self.call(operator, arguments)[0]
        own = own_type(typed, self.body.facts)
        # The type of a zero point sets the range of the result, so no reader may change it.
        if own and operator.typed_like_result[0].name == "y_zero_point":
            return self.call(operator, arguments)[0]
        return Untyped(cache(lambda dtype: self.call(operator, arguments, dtype=dtype)[0]), own)

    def call(
        self,
        operator: Signature,
        arguments: Mapping[str, Any],
        outputs: int = 1,
        dtype: DataType | None = None,
    ) -> list[ir.Value]:
        """Build a node from rewrite-time values, or compute it if they are all constant."""
        call = Call(self.body, operator, self._arguments(operator, arguments, dtype), outputs)
        if len(operator.outputs) > 1 or operator.outputs[0].variadic:
            settle_outputs(call)
        key = operator, call.outputs, *call.arguments, *map(_key, call.arguments.values())
        found = self._built.get(key)
        if found is None:
            check_types(call)
            if "auto_pad" in call.arguments:
                settle_padding(call)
            found = self._as_cast(call) if operator.name == "CastLike" else None
            if operator.name == "Constant" and operator.has_schema:
                found = [self._as_constant(call)]
            # What a node of this replacement makes is not constant, or it would have been folded.
            if found is None and self._made.isdisjoint(call.inputs()):
                found = fold(call)
                if found:
                    self._allowance.pay(call, found)
            found = self._built[key] = found or self._node(call)
        return found

    def tensor(self, value: Any, dtype: DataType | None = None) -> ir.Value:
        """A value as a tensor. `dtype` is the type for one that has none of its own."""
        if is_tensor(value):
            return value
        if type(value) is Untyped:
            return value.build(dtype)
        numbers = value if _is_plain(value) else definite(value, self.body.facts)
        if numbers is None:
            raise Decline(Cause.VALUE, "an absent value stands where a tensor is needed")
        dtype = dtype or own_type(value, self.body.facts) or natural_type(numbers)
        return self.body.literal(numbers, dtype)

    def add(self, node: ir.Node) -> None:
        """Take a node as it is."""
        self.nodes.append(node)
        self._made.update(node.outputs)
        self.body.facts.owners.note(node)
        if len(self.nodes) > limits.NODES_PER_REPLACEMENT:
            raise limits.OverLimit(
                f"a replacement is limited to {limits.NODES_PER_REPLACEMENT:,} nodes"
            )

    def keep_only(self, results: Iterable[ir.Value]) -> list[ir.Node]:
        """Release the nodes that the results do not need, and return the others in order."""
        needed = set(results)
        kept = []
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                release([node])
            else:
                kept.append(node)
                needed.update(reads(node))
        self.nodes = kept[::-1]
        return self.nodes

    def discard(self) -> None:
        self.keep_only(())

    def _arguments(
        self, operator: Signature, given: Mapping[str, Any], dtype: DataType | None
    ) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for port in operator.inputs:
            value = given.get(port.name)
            if port.variadic:
                value = list(value or ())
                if operator.has_schema and port.type_name:  # `Sum(a, b?)` with no b
                    value = [item for item in value if item is not None]
            elif port.name in _VECTORS and _takes_vectors(operator):
                value = self._vector(port.name, value)
            if value is None or (port.variadic and not value):
                if not port.optional:
                    raise Decline(Cause.VALUE, f"{operator} needs its input {port.name}")
            elif is_tensor(value):
                arguments[port.name] = value
            else:
                typed = partial(self._input, operator, port, given, dtype)
                arguments[port.name] = list(map(typed, value)) if port.variadic else typed(value)
        for name, value in given.items():
            if value is not None and type(operator.parameters.get(name)) is not Port:
                arguments[name] = self._attribute(operator, name, value)
        for name in operator.required_attributes:
            if name not in arguments:
                raise Decline(Cause.VALUE, f"{operator} needs its attribute {name}")
        return arguments

    def _vector(self, name: str, value: Any) -> Any:
        """One number stands for a list of it. Runtimes refuse a scalar here."""
        if not is_tensor(value):
            return [value] if isinstance(value, int | float) else value
        if self.body.facts.shape(value) != ():
            return value
        if (array := self.body.facts.constant(value)) is None:
            raise Decline(Cause.MISFIT, f"{name} takes a list, and {describe(value)} is a scalar")
        return self.body.constant(array.reshape(1))

    def _input(
        self,
        operator: Signature,
        port: Port,
        given: Mapping[str, Any],
        result_type: DataType | None,
        value: Any,
    ) -> ir.Value | None:
        if value is None or is_tensor(value):
            return value
        value = unless_failed(value)
        allowed = port.element_types
        if allowed is not None and len(allowed) == 1:
            return self.tensor(value, next(iter(allowed)))
        alike = [other for other in operator.inputs if other.type_name == port.type_name]
        dtype = (
            self._sibling_type(alike, given) if port.type_name or not operator.has_schema else None
        )
        if dtype is None and port.type_name == operator.outputs[0].type_name:
            dtype = result_type
        if dtype is None and operator.name == "Pow":
            dtype = self._sibling_type(operator.inputs, given)
        run = [item for other in alike for item in _values(given.get(other.name), other)]
        if dtype is None:
            own = own_type(run, self.body.facts)
            dtype = own if allowed is None or own in allowed else None
        if dtype is None and allowed is not None and DataType.FLOAT not in allowed:
            dtype = DataType.INT64 if DataType.INT64 in allowed else min(allowed)
        if dtype is None and operator.name == "CastLike":
            dtype = self._sibling_type(operator.inputs, given)
        if dtype is None and type(value) is not Untyped:
            dtype = natural_type(
                [definite(v, self.body.facts) for v in run if type(v) is not Untyped]
            )
            if dtype == DataType.FLOAT and operator.name == "Cast":
                dtype = DataType.DOUBLE  # rounded once, by the Cast
            elif allowed is not None and dtype not in allowed:
                dtype = DataType.FLOAT
        return self.tensor(value, dtype)

    def _sibling_type(self, ports: Iterable[Port], given: Mapping[str, Any]) -> DataType | None:
        tensors = [v for port in ports for v in _values(given.get(port.name), port) if is_tensor(v)]
        for tensor in tensors:
            if dtype := self.body.facts.dtype(tensor):
                return dtype
        if tensors:
            raise unknown_about(tensors[0], "the element type of {} is unknown")
        return None

    def _attribute(self, operator: Signature, name: str, value: Any) -> Any:
        value, formal = now(value), operator.attributes.get(name)
        if is_attribute(value) or is_graph(value):
            return value
        kind = formal.type if formal else None
        if kind is AttributeType.TENSOR or (kind is None and is_tensor(value)):
            value = self.tensor(value)
            array = self.body.facts.constant(value)
            if array is None:
                raise unknown(f"{name} needs a constant, and {describe(value)} is not one")
            if operator.name == "ConstantOfShape":
                if array.size != 1:
                    raise Decline(Cause.VALUE, f"{name} of {operator} is one number")
                array = array.reshape(1)
            return value if operator.name == "Constant" else constant_value(tensor_of(array))
        numbers = definite(value, self.body.facts)
        if is_tensor(value) and kind is not None:
            numbers = np.ravel(numbers).tolist()
            numbers = numbers[0] if kind not in _LISTS and len(numbers) == 1 else numbers
        items = numbers if type(numbers) is list else [numbers]
        if kind is not None and (type(numbers) is list) != (kind in _LISTS):
            raise Decline(Cause.VALUE, f"{name} cannot be {describe(numbers)}")
        checked = [attribute_item(name, kind, item) for item in items]
        if len({isinstance(item, str | bytes) for item in checked}) > 1:
            raise Decline(Cause.VALUE, f"{name} cannot mix strings and numbers")
        return checked if type(numbers) is list else checked[0]

    def _as_cast(self, call: Call) -> list[ir.Value] | None:
        """CastLike is a Cast where that spares a node or the opset lacks it."""
        if call.signature.domain:
            return None
        facts, arguments = self.body.facts, dict(call.arguments)
        dtype = facts.dtype(arguments.pop("target_type"))
        if dtype is not None and dtype == facts.dtype(call.data):
            return [call.data]
        if dtype is not None and (facts.is_constant(call.data) or self.body.opset < 15):
            return self.call(standard("Cast"), arguments | {"to": dtype})
        return None

    def _as_constant(self, call: Call) -> ir.Value:
        if len(call.arguments) != 1 or "sparse_value" in call.arguments:
            raise Decline(Cause.VALUE, "Constant takes one dense value")
        ((spelling, value),) = call.arguments.items()
        return self.tensor(value, DataType.FLOAT if "float" in spelling else None)

    def _node(self, call: Call) -> list[ir.Value]:
        operator, body = call.signature, self.body
        version = None
        if operator.has_schema and operator.domain in body.opsets:
            try:
                call = _at_opset(call, body.opsets[operator.domain])
            except Decline:
                if operator.domain or not body.defers_moves:
                    raise
                version = operator.version
        node = call.node(version)
        self.add(node)
        fact = body.facts.of(node.outputs[0])
        if fact.invalid:
            raise Decline(Cause.MISFIT, f"the inputs of the new {operator} do not fit together")
        check_type(call.signature, call.signature.outputs[0], fact)
        return list(node.outputs)


def _at_opset(call: Call, opset: int) -> Call:
    operator = call.signature
    target = signature_at(operator.domain, operator.name, opset)
    if target is None or target.deprecated:
        raise Decline(Cause.OPSET, f"opset {opset} has no {operator}")
    if target is not operator:
        call = Call(call.body, operator, dict(call.arguments), call.outputs)
        translate(call, target)
        check_types(call)
    return call


def _takes_vectors(operator: Signature) -> bool:
    return operator.has_schema and operator.name != "SplitToSequence"


def _values(given: Any, port: Port) -> list[Any]:
    if port.variadic:
        return [value for value in given or () if value is not None]
    return [] if given is None else [given]


def _is_plain(value: Any) -> bool:
    return _NUMBERS.issuperset(map(type, value)) if type(value) is list else type(value) in _NUMBERS


def _key(value: Any) -> object:
    if is_tensor(value):
        return value
    if type(value) is list:
        return tuple(map(_key, value))
    if is_attribute(value):
        return id(value)
    return repr(value) if isinstance(value, float) else value  # -0.0 is not 0.0
