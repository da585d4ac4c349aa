"""The conditions that hold for a failing piece, and the `reject` line for any subset of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.builtins import LITERALS
from onnx_rules.dsl.layout import CLAUSE_KEYWORDS
from onnx_rules.dsl.signatures import Port, undeclared

from ..graph.body import Body
from ..graph.names import Namespace
from ..operators.call import Call
from ..operators.decline import Decline
from ..operators.defaults import is_default
from ..operators.inference import all_numbers, numbers
from ..operators.numbers import type_name
from ..rewriting.match.writing import callee, has_literal, literal, newest_call

_MOST_NODES = 6  # of a pattern, from its end
_MOST_VALUES = 8  # of a constant that is written out


class PredicateKind(enum.IntEnum):
    """What a predicate is about, from the least likely cause of a failure to the likeliest."""

    SHAPE = enum.auto()
    VALUES = enum.auto()  # of a constant, a list, or a setting that is the default
    ABSENCE = enum.auto()
    PRESENCE = enum.auto()
    CONSTANCY = enum.auto()
    SIGN = enum.auto()
    RANK = enum.auto()
    LENGTH = enum.auto()
    SETTING = enum.auto()
    EXTENT = enum.auto()  # more than one group, step or axis
    TYPE = enum.auto()
    #: A mode or an element type that is out of the ordinary.
    UNUSUAL = enum.auto()


@dataclass(frozen=True)
class Predicate:
    """One true statement about one argument of one node."""

    kind: PredicateKind
    node: ir.Node
    parameter: str
    #: What the argument is matched with; or else a condition, with `{}` for the argument's name.
    argument: str = ""
    guard: str = ""


class PiecePattern:
    """A piece as a pattern whose root is its last node."""

    def __init__(self, nodes: Sequence[ir.Node], body: Body) -> None:
        self._body, self._root = body, nodes[-1]
        self._calls = {self._root: self._call(self._root)}
        self._inner: dict[tuple[ir.Node, str], ir.Node] = {}
        front = [self._root]
        for user in front:
            for name, value in self._tensors(user):
                producer = value.producer()
                is_new = producer in nodes and producer not in self._calls and value.index() == 0
                if (
                    producer
                    and is_new
                    and len(front) < _MOST_NODES
                    and (user, name) not in self._inner
                ):
                    self._calls[producer], self._inner[user, name] = self._call(producer), producer
                    front.append(producer)
        self.predicates = [predicate for node in front for predicate in self._predicates(node)]

    def line(self, predicates: Collection[Predicate]) -> str:
        """The `reject` line that matches the piece under these predicates."""
        parameters = (name for call in self._calls.values() for name in call.signature.attributes)
        names = Namespace([*parameters, *LITERALS, *CLAUSE_KEYWORDS, "opset"])
        guards: list[str] = []
        pattern = self._pattern(self._root, predicates, names, guards)
        return f"reject {pattern}" + (f" when {' and '.join(guards)}" if guards else "")

    def _call(self, node: ir.Node) -> Call:
        try:
            return newest_call(node, self._body)
        except Decline:
            return Call(self._body, undeclared(node.domain, node.op_type), {}, len(node.outputs))

    def _tensors(self, node: ir.Node) -> Iterator[tuple[str, ir.Value]]:
        call = self._calls[node]
        for port in call.signature.inputs:
            given = call.arguments.get(port.name)
            for value in filter(None, (given or ()) if port.variadic else [given]):
                yield port.name, value

    def _predicates(self, node: ir.Node) -> Iterator[Predicate]:
        call, firsts = self._calls[node], dict(reversed(list(self._tensors(node))))
        for name in {**call.signature.parameters, **call.arguments}:
            parameter = call.signature.parameters.get(name)
            if (node, name) in self._inner or not name.isidentifier():
                continue
            if name not in call.arguments:
                if parameter is not call.signature.variadic:
                    yield Predicate(PredicateKind.ABSENCE, node, name, argument="none")
                continue
            if not isinstance(parameter, Port) or (parameter.optional and not parameter.variadic):
                yield Predicate(PredicateKind.PRESENCE, node, name, guard="present({})")
            if isinstance(parameter, Port) and name in firsts:
                found = self._of_tensor(
                    firsts[name], parameter, is_data=name == call.signature.inputs[0].name
                )
                yield from (Predicate(kind, node, name, guard=guard) for kind, guard in found)
            elif has_literal(value := call.arguments[name]):
                yield Predicate(_kind_of_setting(call, name), node, name, literal(value))
                yield from (
                    Predicate(kind, node, name, guard=text) for kind, text in _bounds(value)
                )

    def _of_tensor(
        self, value: ir.Value, port: Port, is_data: bool
    ) -> Iterator[tuple[PredicateKind, str]]:
        facts = self._body.facts
        dtype, shape = facts.dtype(value), facts.shape(value)
        is_constant = facts.is_constant(value)
        yield PredicateKind.CONSTANCY, "const({})" if is_constant else "not const({})"
        if dtype is not None:
            is_unusual = is_data and ir.DataType.FLOAT in (port.element_types or frozenset()) - {
                dtype
            }
            yield (
                PredicateKind.UNUSUAL if is_unusual else PredicateKind.TYPE,
                f"dtype({{}}) == {type_name(dtype)}",
            )
        if shape is None:
            return
        yield PredicateKind.RANK, f"rank({{}}) == {len(shape)}"
        if not all_numbers(shape):
            yield PredicateKind.SHAPE, "not known(shape({}))"
            return
        is_list = len(shape) == 1 and dtype is not None and dtype.is_integer() and not is_data
        if is_list:
            yield PredicateKind.LENGTH, f"len({{}}) == {shape[0]}"
            if numbers(shape)[0] > 1:
                yield PredicateKind.EXTENT, "len({}) > 1"
        elif shape:
            yield PredicateKind.SHAPE, f"shape({{}}) == {list(shape)}"
        array = facts.constant(value) if math.prod(numbers(shape)) <= _MOST_VALUES else None
        if array is not None and array.size and array.dtype.kind in "iuf":
            items: Any = array.ravel().tolist()
            yield PredicateKind.VALUES, f"values({{}}) == {literal(items)}"
            if array.dtype.kind == "i" and min(items) < 0:
                yield PredicateKind.SIGN, "min({}) < 0"

    def _pattern(
        self, node: ir.Node, predicates: Collection[Predicate], names: Namespace, guards: list[str]
    ) -> str:
        call = self._calls[node]
        positional: list[str] = []
        keywords: list[str] = []
        for name in {**call.signature.parameters, **call.arguments}:
            parameter = call.signature.parameters.get(name)
            if inner := self._inner.get((node, name)):
                text = self._pattern(inner, predicates, names, guards)
            else:
                own = [
                    c
                    for c in self.predicates
                    if c in predicates and (c.node, c.parameter) == (node, name)
                ]
                stem = name.lower() if isinstance(parameter, Port) else "given"
                text = _argument(stem, own, names, guards)
            if not isinstance(parameter, Port) or (parameter.optional and not parameter.variadic):
                if text != "_":
                    keywords.append(f"{name}={text}")
            elif parameter.variadic and inner and not call.signature.commutative:
                positional += ["*_", text, "*_"]
            else:
                positional.append(text)
        while positional and positional[-1] == "_":
            positional.pop()
        arguments = ", ".join([*positional, *keywords])
        return f"{callee(call)}({arguments})" if arguments else callee(call)


def _kind_of_setting(call: Call, name: str) -> PredicateKind:
    value = call.arguments[name]
    if type(value) is list or is_default(call, name):
        return PredicateKind.VALUES
    return PredicateKind.UNUSUAL if isinstance(value, str) else PredicateKind.SETTING


def _bounds(setting: Any) -> Iterator[tuple[PredicateKind, str]]:
    if type(setting) is int and setting < 0:
        yield PredicateKind.SIGN, "{} < 0"
    if type(setting) is int and setting > 1:
        yield PredicateKind.EXTENT, "{} > 1"
    if type(setting) is list and setting and all(type(item) is int for item in setting):
        if min(setting) < 0:
            yield PredicateKind.SIGN, "min({}) < 0"
        if max(setting) > 0:
            yield PredicateKind.SIGN, "max({}) > 0"
        if max(setting) > 1:
            yield PredicateKind.EXTENT, "max({}) > 1"


def _argument(stem: str, predicates: list[Predicate], names: Namespace, guards: list[str]) -> str:
    written = next((predicate.argument for predicate in predicates if predicate.argument), "")
    conditions = [predicate.guard for predicate in predicates if predicate.guard]
    if not conditions:
        return written or "_"
    name = names.fresh(stem)
    guards += (guard.replace("{}", name) for guard in conditions)
    if written:
        guards.append(f"{name} == {written}")
    return (
        f"{name}?"
        if any(predicate.kind is PredicateKind.PRESENCE for predicate in predicates)
        else name
    )
