"""Writes a part of a graph as a pattern that matches it, to start a rule from."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.signatures import Port

from ..errors import UsageError
from ..graph.body import Body
from ..graph.names import Namespace
from ..graph.traversal import is_used, label
from ..operators.call import Call
from ..operators.decline import Decline
from ..operators.defaults import drop_idle_arguments, is_default
from ..operators.numbers import type_name
from ..rewriting.driver import Program
from ..rewriting.match.equality import Place, equals
from ..rewriting.match.writing import callee, has_literal, literal, newest_call
from ..rewriting.worklist import Rewriter
from .explain import find_node

_LISTED_ITEMS = 8  # a longer constant is a name
_INLINE_WIDTH = 60  # a longer part gets a `where`
_TYPE_ATTRIBUTES = ("to", "dtype", "stash_type")


def as_pattern(model: ir.Model, name: str, depth: int) -> str:
    """The node of this name and those up to `depth` - 1 steps before it."""
    node, texts = find_node(model, name), []

    def write(rewriter: Rewriter) -> None:
        if node in rewriter.body.nodes():
            texts.append(_PatternWriter(rewriter.body, node, depth).text())

    Program([]).run(model, settled=write)
    return texts[-1] if texts else ""


class _PatternWriter:
    def __init__(self, body: Body, root: ir.Node, depth: int) -> None:
        self._body, self._root = body, root
        self._names = Namespace(())
        self._written: dict[ir.Value, str] = {}
        self._wheres: list[str] = []
        try:
            self._calls = {root: _call(root, body)}
        except Decline as decline:
            raise UsageError(f"no pattern can match {label(root)}: {decline}") from None
        front = [root]
        for _ in range(depth - 1):
            front = [node for user in front for node in self._producers(user)]
        self._reads = Counter(value for call in self._calls.values() for value in call.inputs())

    def text(self) -> str:
        values = [value for value in self._root.outputs if is_used(value)] or self._root.outputs[:1]
        roots = [self._value(value) for value in values]
        pattern = roots[0] if len(roots) == 1 else f"({', '.join(roots)})"
        return "\n".join([pattern, *(f"    where {where}" for where in self._wheres)])

    def _producers(self, user: ir.Node) -> list[ir.Node]:
        found = []
        for value in self._calls[user].inputs():
            node = value and not self._body.facts.is_constant(value) and value.producer()
            if node and node not in self._calls:
                try:
                    self._calls[node] = _call(node, self._body)
                except Decline:
                    continue
                found.append(node)
        return found

    def _value(self, value: ir.Value) -> str:
        node = value.producer()
        if value in self._written:
            return self._written[value]
        if node is None or node not in self._calls:
            stem = "c" if self._body.facts.is_constant(value) else "x"
            return self._written.setdefault(value, self._names.fresh(stem))
        text = self._node(node)
        if any(map(is_used, node.outputs[1:])):
            names = [self._names.fresh("y") if output.name else "_" for output in node.outputs]
            self._written.update(zip(node.outputs, names, strict=True))
            self._wheres.append(f"{', '.join(names)} = {text}")
        elif self._reads[value] > 1 or (node is not self._root and len(text) > _INLINE_WIDTH):
            self._written[value] = self._names.fresh("y")
            self._wheres.append(f"{self._written[value]} = {text}")
        return self._written.get(value, text)

    def _node(self, node: ir.Node) -> str:
        call = self._calls[node]
        operator, parts = call.signature, []
        for port in operator.inputs:
            given = call.arguments.get(port.name)
            if port.variadic:
                parts += [self._argument(value, call, port.name) for value in given or ()]
            elif not port.optional or operator.variadic:
                parts.append(self._argument(given, call, port.name))
            elif given is not None:
                parts.append(f"{port.name}={self._argument(given, call, port.name)}")
        for name, value in call.arguments.items():
            if not isinstance(operator.parameters.get(name), Port) and not is_default(call, name):
                parts.append(
                    f"{name}={self._attribute(value, call, name)}" if name.isidentifier() else "**_"
                )
        return f"{callee(call)}({', '.join(parts)})"

    def _argument(self, value: ir.Value | None, call: Call, name: str) -> str:
        if value is None:
            return "none"
        facts = self._body.facts
        shape = facts.shape(value)
        is_short = shape in ((), *((n,) for n in range(_LISTED_ITEMS + 1)))
        if facts.is_constant(value) and is_short and facts.dtype(value) != ir.DataType.STRING:
            array = facts.constant(value)
            assert array is not None
            # NumPy prints the shortest digits that give the constant back in its own type.
            items = [float(str(x)) if array.dtype.kind == "f" else x.item() for x in array.flat]
            wanted = items if shape else items[0]
            if not any(map(math.isnan, items)) and equals(
                value, wanted, False, Place(call, name), facts
            ):
                return literal(wanted)
        return self._value(value)

    def _attribute(self, value: Any, call: Call, name: str) -> str:
        if not has_literal(value):
            return self._names.fresh(name if name[0].islower() else "a")
        if name in _TYPE_ATTRIBUTES and call.signature.has_schema and value in set(ir.DataType):
            return type_name(ir.DataType(value))
        return literal(value)


def _call(node: ir.Node, body: Body) -> Call:
    call = newest_call(node, body)
    drop_idle_arguments(call)
    return call
