"""The places in a model that can take another element type, and those that must do so together."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from onnx_rules.dsl.signatures import Port, Signature, signature

from ...graph.body import Body
from ...graph.facts import FindRecord
from ...graph.functions import callers_first, pass_ranges
from ...graph.order import sort_if_needed
from ...graph.places import Scope
from ...graph.reading import NEWEST_OPSET
from ...graph.traversal import all_nodes, root_graphs, scopes, subgraphs
from ...operators import Trait, record_of
from ...operators.numbers import type_name
from ...operators.shapes import Fact
from .onnxruntime_types import FLOAT_PORTS, declared_signature

#: Where a value is read: an input of a node, or an output of a graph.
Slot: TypeAlias = tuple[ir.Node | ir.Graph, int]

TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype")
_CONTAINER = "it works on a sequence or an optional"


@dataclass(eq=False)
class Unit:
    """Slots and values that have one element type, whichever it is.

    Those of one node, or a junction: a value that passes into or out of a subgraph or a function.
    """

    node: ir.Node  # of a function's junction, the first call
    slots: list[Slot] = field(default_factory=list)
    results: list[ir.Value] = field(default_factory=list)
    is_junction: bool = False

    @property
    def reads(self) -> list[ir.Value]:
        return [value for slot in self.slots if (value := value_at(slot)) is not None]


class Units(Sequence[Unit]):
    """All units of a model, in an order that is the same for each copy of it.

    A node is one unit. With `apart`, each type variable of its schema is one, so that Gather may
    change its indices and keep its data. The model's inputs and outputs are in none. With
    `sequences`, those count as values of their members' type; see `would_cast_sequence`.
    """

    def __init__(
        self,
        model: ir.Model,
        old: ir.DataType,
        new: ir.DataType,
        declared: FindRecord = record_of,
        *,
        apart: bool = False,
        sequences: bool = False,
    ) -> None:
        self.model, self.old, self.new, self._apart = model, old, new, apart
        self._with_sequences = sequences
        #: Every tensor that is known to have the old type, with the body that it is in.
        self.values: dict[ir.Value, Body] = {}
        #: Why a node that has such values is in no unit.
        self.obstacles: dict[ir.Node, str] = {}
        self.bodies: list[Body] = []
        self._units: list[Unit] = []
        self._calls: dict[ir.OperatorIdentifier, list[tuple[ir.Node, Body]]] = {}
        for graph in root_graphs(model):
            sort_if_needed(graph, all_nodes(graph))
        self._walk(Body(model, declared=declared))
        for function in callers_first(model):
            if calls := self._calls.get(function.identifier()):
                self._enter(function, calls, declared)
        self.maker = {value: unit for unit in self._units for value in unit.results}
        self.taker = {slot: unit for unit in self._units for slot in unit.slots}
        self._ends: dict[ir.Value, list[Slot]] = {}
        for body in self.bodies:
            for graph in scopes(body.graph, body.nodes()):
                for index, value in enumerate(graph.outputs):
                    self._ends.setdefault(value, []).append((graph, index))

    def __len__(self) -> int:
        return len(self._units)

    def __getitem__(self, index: int) -> Unit:  # type: ignore[override]
        return self._units[index]

    def __iter__(self) -> Iterator[Unit]:
        return iter(self._units)

    def slots_of(self, value: ir.Value) -> list[Slot]:
        """Those that read it and mind its type. One that has no `taker` needs the old type."""
        uses = (use for use in value.uses() if use.node.graph is not None)
        minding = [(node, index) for node, index in uses if not self._takes_either(node, index)]
        return [*minding, *self._ends.get(value, ())]

    def beyond(self, scope: Scope) -> list[Unit]:
        """The units that `--inside` and `--outside` exclude."""
        places = self.bodies[0].places
        return [unit for unit in self._units if not scope.holds(unit.node, places)] if scope else []

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor of an initializer or a Constant, which needs no unit to change its type."""
        return self.values[value].facts.tensor(value)

    def would_cast_sequence(self, chosen: Container[Unit]) -> bool:
        """Whether a sequence's maker and readers would differ in type, which no Cast can mend."""
        sequences = (v for v, body in self.values.items() if body.facts.of(v).members is not None)
        sides = ([self.maker.get(v), *map(self.taker.get, self.slots_of(v))] for v in sequences)
        return any(len({unit in chosen for unit in units}) > 1 for units in sides)

    def _takes_either(self, node: ir.Node, index: int) -> bool:
        record = record_of(node)
        if not (record.has(Trait.CASTS) or record.unread == index):
            return False
        found = signature("", node.op_type, self.bodies[0].opset_of(node))
        return found is not None and self._takes(found.inputs[index])

    def _takes(self, port: Port) -> bool:
        return self.new in (port.element_types or ())

    def _enter(
        self, function: ir.Function, calls: list[tuple[ir.Node, Body]], declared: FindRecord
    ) -> None:
        """A function has one body for all its calls, so they change together."""
        given, absent = {}, set()
        for index, formal in enumerate(function.inputs):
            actual = [(_at(node.inputs, index), body) for node, body in calls]
            if any(value is None or value in body.maybe_absent for value, body in actual):
                absent.add(formal)
            elif len(types := {self._type(value, body) for value, body in actual if value}) == 1:
                given[formal] = Fact(types.pop())
        body, nodes = Body(self.model, function, given, declared), [node for node, _ in calls]
        body.maybe_absent = absent
        pass_ranges(body, function, [(node, caller.ranges) for node, caller in calls])
        for index, formal in enumerate(function.inputs):
            if formal in given and given[formal].dtype == self.old:
                self._join(nodes[0], body, [(node, index) for node in nodes], [formal])
        self._walk(body)
        for index, end in enumerate(function.outputs):
            results = [value for node in nodes if (value := _at(node.outputs, index)) is not None]
            if results and end not in absent and all(value in self.values for value in results):
                self._join(nodes[0], body, [(function.graph, index)], results)

    def _walk(self, body: Body) -> None:
        self.bodies.append(body)
        self._note([*body.graph.inputs, *body.graph.outputs], body)
        for node in body.nodes():
            ends = [v for graph in subgraphs(node) for v in (*graph.inputs, *graph.outputs)]
            has_old = self._note([*node.inputs, *node.outputs, *ends], body)
            if node.op_identifier() in self.model.functions:
                self._calls.setdefault(node.op_identifier(), []).append((node, body))
            elif has_old and (obstacle := self._add(node, body)):
                self.obstacles[node] = obstacle

    def _note(self, values: Iterable[ir.Value | None], body: Body) -> bool:
        found = [v for v in values if v and v.name != "" and self._type(v, body) == self.old]
        for value in found:
            self.values.setdefault(value, body)
        return bool(found)

    def _type(self, value: ir.Value, body: Body) -> ir.DataType | None:
        if value in self.values:
            return self.old
        members = body.facts.of(value).members if self._with_sequences else None
        return body.facts.dtype(value) if members is None else members.dtype

    def _add(self, node: ir.Node, body: Body) -> str | None:
        """Make the node's units, or say why it has none."""
        if not body.maybe_absent.isdisjoint(node.inputs):
            return "a call of its function leaves out an input"
        is_float = self.new in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
        if is_float and (declared := declared_signature(node)):
            return self._add_whole(node, body, declared)
        found = signature(node.domain, node.op_type, body.opset_of(node))
        if found is None or (not node.domain and body.opset_of(node) > NEWEST_OPSET):
            return "the types that the operator takes are not known"
        if found.name == "Constant":
            return None
        if record_of(node).has(Trait.HAS_BODIES):
            return self._add_junctions(node, body, found)
        if found.name == "BitCast" or subgraphs(node):
            return "its meaning depends on the type"
        if found.name.startswith("Optional"):
            return _CONTAINER
        variables: dict[str, Unit] = {}
        refusing = set()
        for index, value, port, is_input in _ports(node, found):
            if _is_container(value, port, body):
                return self._add_whole(node, body, found) if self._with_sequences else _CONTAINER
            if is_input and self._takes_either(node, index):
                continue
            name = port.type_name or f"{port.name} {index}"
            unit = variables.setdefault(name, Unit(node))
            unit.slots += [(node, index)] if is_input else []
            unit.results += [] if is_input else [value]
            refusing |= set() if self._takes(port) else {name}
        own = [n for n, unit in variables.items() if not self.values.keys().isdisjoint(_all(unit))]
        units = [variables[name] for name in own if name not in refusing]
        if any(not unit.slots for unit in units) and not _names_result_type(node, found):
            return "it cannot be told the type of its result"
        if own and not units:
            return f"the operator does not take {type_name(self.new)} in opset {body.opset}"
        for unit in units:  # those of unknown type are tied to one that has the old type
            self.values.update((v, body) for v in _all(unit) if v not in self.values)
        # Without `dtype`, the result has the type of an input of another variable.
        if units[1:] and (not self._apart or "dtype" in found.attributes):
            slots = [slot for unit in units for slot in unit.slots]
            units = [Unit(node, slots, [value for unit in units for value in unit.results])]
        self._units += units
        return None

    def _add_whole(self, node: ir.Node, body: Body, found: Signature) -> str | None:
        """One unit of all that has the old type: for onnxruntime's operators, and on sequences."""
        unit = Unit(node)
        for index, value, port, is_input in _ports(node, found):
            dtype = self._type(value, body)
            if dtype is None:
                return f"the type of {value.name} is not known"
            if dtype != self.old or (dtype == ir.DataType.FLOAT and port.name in FLOAT_PORTS):
                continue
            if is_input:
                unit.slots.append((node, index))
            else:
                unit.results.append(value)
        if unit.slots or unit.node.op_type == "SequenceEmpty":
            self._units.append(unit)
        return None

    def _add_junctions(self, node: ir.Node, body: Body, found: Signature) -> str | None:
        graphs = subgraphs(node)
        is_plain = found.name in ("If", "Loop") or (found.name == "Scan" and found.version >= 9)
        is_whole = len(graphs) == 1 + (found.name == "If") and all(map(len, graphs))
        if not (is_plain and is_whole and self._takes(found.outputs[0])):
            return "the types that its subgraph passes cannot be changed"
        inner = graphs[0]
        skipped = 2 if found.name == "Loop" else 0  # the count and the condition
        entering = [
            ([(node, index)], [inner.inputs[index]]) for index in range(skipped, len(inner.inputs))
        ]
        carried = len(entering) - node.attributes.get_int("num_scan_inputs", 0)
        for slots, results in entering[carried:]:
            self._join(node, body, slots, results)
        for index, result in enumerate(node.outputs):
            first, formals = entering[index] if index < carried else ([], [])
            ends: list[Slot] = [(graph, index + skipped // 2) for graph in graphs]
            self._join(node, body, [*first, *ends], [*formals, result])
        return None

    def _join(
        self, node: ir.Node, body: Body, slots: Sequence[Slot], results: list[ir.Value]
    ) -> None:
        unit = Unit(node, list(slots), results, is_junction=True)
        if not self.values.keys().isdisjoint(_all(unit)):
            self.values.update((v, body) for v in _all(unit) if v not in self.values)
            self._units.append(unit)


def value_at(slot: Slot) -> ir.Value | None:
    holder, index = slot
    return holder.inputs[index] if isinstance(holder, ir.Node) else holder.outputs[index]


def type_attribute(found: Signature) -> str | None:
    """The attribute that says the element type of the result."""
    return next((name for name in TYPE_ATTRIBUTES if name in found.attributes), None)


def _names_result_type(node: ir.Node, found: Signature) -> bool:
    name = "value" if found.name == "ConstantOfShape" else type_attribute(found)
    written = node.attributes.get(name or "")
    return found.name == "CastLike" or (name is not None and not (written and written.is_ref()))


def _ports(node: ir.Node, found: Signature) -> Iterator[tuple[int, ir.Value, Port, bool]]:
    for values, ports in ((node.inputs, found.inputs), (node.outputs, found.outputs)):
        for index, value in enumerate(values):
            if value is not None and value.name != "" and ports:
                yield index, value, ports[min(index, len(ports) - 1)], ports is found.inputs


def _is_container(value: ir.Value, port: Port, body: Body) -> bool:
    return not port.takes_tensors or body.facts.of(value).members is not None


def _all(unit: Unit) -> list[ir.Value]:
    return [*unit.reads, *unit.results]


def _at(values: Sequence[ir.Value | None], index: int) -> ir.Value | None:
    value = values[index] if index < len(values) else None
    return None if value is None or value.name == "" else value
