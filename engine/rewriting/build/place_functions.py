"""The built-ins that tell where a value lies: its name, its metadata and its module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from ...graph.places import Module, has_place, modules_of, name_of
from ...graph.traversal import readers, reads, subgraphs, with_nested
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from .values import describe, now, unknown, unknown_about

if TYPE_CHECKING:
    from .evaluator import Evaluator


def name(e: Evaluator, value: Any) -> str:
    return name_of(_in_graph(e, value))


def inside(e: Evaluator, value: Any, glob: Any) -> bool:
    """An input or an initializer lies in a module if all of its readers do."""
    tensor, places = _in_graph(e, value), e.builder.body.places
    nodes = [node] if (node := tensor.producer()) else readers(tensor)
    answers = {places.is_inside(node, _text(glob)) for node in nodes}
    if None in answers and False not in answers:
        raise unknown_about(tensor, "the function of {} is called both inside and outside")
    return answers == {True}


def metadata(e: Evaluator, value: Any, key: Any) -> str | None:
    tensor = _in_graph(e, value)
    node = tensor.producer()
    entries = {**tensor.metadata_props, **(node.metadata_props if node else {})}
    return entries.get(_text(key))


def module_inputs(e: Evaluator, value: Any, glob: Any) -> list[ir.Value]:
    """Its data, then its weights, each in the order in which the operands lead back to them."""
    result = _in_graph(e, value)
    last = result.producer()
    module = next((m for m in (modules_of(last) if last else ()) if m.matches(_text(glob))), None)
    if last is None or module is None:
        raise Decline(Cause.GUARD, f"{describe(result)} lies in no such module")
    call = _ModuleCall(e, module, last)
    if not call.is_result(result):
        raise Decline(Cause.GUARD, f"{describe(result)} is not the result of {module.path}")
    for other in (v for node in call.nodes() for v in node.outputs if v is not result):
        if call.is_result(other):
            reason = f"{module.path} has several results: {result.name} and {other.name}"
            raise Decline(Cause.VALUE, reason)
    return call.inputs()


class _ModuleCall:
    """The connected nodes of one module. One that is called twice has two such groups."""

    def __init__(self, e: Evaluator, module: Module, last: ir.Node) -> None:
        self._evaluator, self._module, self._last = e, module, last

    def is_result(self, value: ir.Value) -> bool:
        """Exporters share constants and sizes among modules, so those do not count."""
        leaves = value.is_graph_output() or not all(map(self._holds, readers(value)))
        return leaves and not (self._is_size(value) or self._evaluator.facts.is_constant(value))

    def _is_size(self, value: ir.Value) -> bool:
        """Whether it is made of numbers and of tensors' sizes, and not of their contents."""
        fact = self._evaluator.facts.of(value)
        if fact.dtype != ir.DataType.INT64 or fact.elements is None or None in fact.elements:
            return False
        return not value.is_graph_input()

    def _is_operand(self, value: ir.Value) -> bool:
        """False for what another instance may hold a copy of: a size, or an unnamed number."""
        facts = self._evaluator.facts
        if self._is_size(value):
            return False
        is_number = facts.is_constant(value) and set(facts.shape(value) or ()) <= {1}
        return not is_number or str(value.name).startswith(f"{self._module.path}.")

    def nodes(self) -> list[ir.Node]:
        found, stack = {self._last: None}, [self._last]
        while stack:
            node = stack.pop()
            computed = (v for v in reads(node) if not self._evaluator.facts.is_constant(v))
            after = (reader for value in node.outputs for reader in readers(value))
            for other in (*(value.producer() for value in computed), *after):
                if other is not None and other not in found and self._holds(other):
                    found[other] = None
                    stack.append(other)
        return list(found)

    def inputs(self) -> list[ir.Value]:
        found: dict[ir.Value, None] = {}
        seen, stack = {self._last}, reads(self._last)[::-1]
        while stack:
            node = (value := stack.pop()).producer()
            if node is None or not self._holds(node):
                is_local = value.graph is not self._last.graph and _is_nested(value, seen)
                found |= {} if is_local else {value: None}
            elif node not in seen:
                seen.add(node)
                stack += reads(node)[::-1]
        is_constant = self._evaluator.facts.is_constant
        return sorted(filter(self._is_operand, found), key=is_constant)

    def _holds(self, node: ir.Node, depth: int = 8) -> bool:
        if has_place(node):
            return any(module.path == self._module.path for module in modules_of(node))
        after = [reader for value in node.outputs for reader in readers(value)]
        return bool(after and depth) and all(self._holds(reader, depth - 1) for reader in after)


def _is_nested(value: ir.Value, nodes: set[ir.Node]) -> bool:
    """Whether it belongs to a subgraph of one of these nodes."""
    inner = (graph for node in nodes for part in with_nested(node) for graph in subgraphs(part))
    return any(value.graph is graph for graph in inner)


def _in_graph(e: Evaluator, value: Any) -> ir.Value:
    e.surroundings()
    value = now(value)
    if not is_tensor(value):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a tensor")
    if value.graph is None and value.name is None:
        raise unknown("a value that the rule builds has no name and no place yet")
    return value


def _text(value: Any) -> str:
    if not isinstance(value := now(value), str):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a string")
    return value
