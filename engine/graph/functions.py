"""What a model-local function may take for granted about its calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from graphlib import CycleError, TopologicalSorter

import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ..errors import ModelError
from ..operators.ranges.interval import Interval, union
from ..operators.shapes import Fact
from ..operators.shapes.fact import either
from .body import Body
from .calls import Calls
from .facts import FindRecord
from .names import Namespace
from .places import ORIGINAL, is_directly_inside
from .ranges import RangeAnalysis
from .sensitivity import Exposed, Sensitivity
from .traversal import all_nodes, subgraphs

_DEEPEST_CALL = 16  # down to which the ranges of arguments are passed on


@dataclass(frozen=True)
class CallSite:
    node: ir.Node
    inputs: tuple[Fact | None, ...]  # one for each of the function's; None if left out
    attributes: dict[str, ir.Attr | None]  # likewise, with the function's defaults
    doubtful: frozenset[int]  # inputs that the caller passes on, and may lack itself
    exposed: Exposed  # what becomes of its results
    ranges: RangeAnalysis = field(compare=False)  # those of the caller's body

    @classmethod
    def of(cls, node: ir.Node, function: ir.Function, body: Body) -> CallSite:
        given = [*node.inputs, *[None] * len(function.inputs)][: len(function.inputs)]
        facts = (None if value is None else body.facts.of(value) for value in given)
        attributes = {
            name: node.attributes.get(name, None if formal.value is None else formal)
            for name, formal in function.attributes.items()
        }
        doubtful = frozenset(i for i, value in enumerate(given) if value in body.maybe_absent)
        exposed = tuple(
            (sensitivity_kind, place, end)
            for sensitivity_kind in Sensitivity
            for place, value in enumerate(node.outputs[: len(function.outputs)])
            if (end := body.sensitivity.of(value, sensitivity_kind)) is not None
        )
        inputs = tuple(f and Fact(f.dtype, f.shape) for f in facts)
        return cls(node, inputs, attributes, doubtful, exposed, body.ranges)

    @property
    def kind(self) -> object:
        """Calls of one kind can share a body that was rewritten for any of them."""
        types = [f and (f.dtype, None if f.shape is None else len(f.shape)) for f in self.inputs]
        return *types, self.doubtful, *map(_identity, self.attributes.values())


def callers_first(model: ir.Model) -> list[ir.Function]:
    functions = model.functions
    callees = {
        key: [node.op_identifier() for node in all_nodes(f) if node.op_identifier() in functions]
        for key, f in functions.items()
    }
    try:
        return [functions[key] for key in TopologicalSorter(callees).static_order()][::-1]
    except CycleError as error:
        raise ModelError(f"the function {error.args[1][0][1]} calls itself") from None


@contextmanager
def function_body(
    model: ir.Model,
    function: ir.Function,
    calls: Sequence[CallSite],
    declared: FindRecord,
    known: Calls | None = None,
) -> Iterator[Body]:
    """The body with all that its calls agree on, attributes that refer to theirs included.

    A body that no rule changed gets back its references, and the inputs that no call gives.
    """
    given, maybe_absent, omitted = {}, set(), []
    for index, formal in enumerate(function.inputs):
        facts = [fact for call in calls if (fact := call.inputs[index])]
        if len(facts) < len(calls) or any(index in call.doubtful for call in calls):
            maybe_absent.add(formal)
        if facts:
            dtype = facts[0].dtype if all(fact.dtype == facts[0].dtype for fact in facts) else None
            # Inference would draw conclusions from the shape that fail where the input is absent.
            fact = Fact() if formal in maybe_absent else reduce(either, facts)
            given[formal] = fact._replace(dtype=dtype)
        elif calls:
            omitted += [(node, position, formal) for node, position in formal.uses()]
    resolved = _resolve_references(function, calls)
    exposed = [x for call in calls for x in call.exposed]
    body = Body(model, function, given, declared, exposed, known)
    body.maybe_absent = maybe_absent
    pass_ranges(body, function, [(call.node, call.ranges) for call in calls])
    for node, position, _ in omitted:
        if _is_optional(node, position, body):
            node.replace_input_with(position, None)
    try:
        yield body
    finally:
        # A rule may rely on an attribute of a node that stays, so it is all or nothing.
        if not body.edited:
            for node, reference in resolved:
                node.attributes[reference.name] = reference
            for node, position, formal in omitted:
                if position < len(node.inputs):  # a dead node has gone, and has none
                    node.replace_input_with(position, formal)


def pass_ranges(
    body: Body, function: ir.Function, calls: Sequence[tuple[ir.Node, RangeAnalysis]]
) -> None:
    """Start the body's ranges from the arguments of all its calls."""

    def argument_ranges() -> dict[ir.Value, Interval]:
        found: dict[ir.Value, Interval] = {}
        for node, ranges in calls:
            for formal, given in zip(function.inputs, node.inputs, strict=False):
                if given is not None:
                    interval = ranges.of(given)
                    found[formal] = union(found.get(formal, interval), interval)
        return found

    depth = max((ranges.depth + 1 for _, ranges in calls), default=0)
    if depth <= _DEEPEST_CALL:
        body.ranges = RangeAnalysis(body.facts, argument_ranges, depth)


def copy_for(function: ir.Function, model: ir.Model) -> ir.Function:
    """A copy under a new name, in the model."""
    copy = function.clone()
    copy.name = Namespace(other.name for other in model.functions.values()).fresh(function.name)
    copy.meta[ORIGINAL] = function
    model.functions[copy.identifier()] = copy
    return copy


def separate_calls(model: ir.Model, globs: Sequence[str]) -> None:
    """Give a function a copy for each combination of these places in which it is called."""
    calls: dict[ir.OperatorIdentifier, dict[tuple[bool, ...], list[ir.Node]]] = {}

    def note_calls(graph: Iterable[ir.Node], outer: Sequence[bool]) -> None:
        for node in graph:
            own = (
                is_in or is_directly_inside(node, g) for is_in, g in zip(outer, globs, strict=True)
            )
            kind = tuple(own)
            if node.op_identifier() in model.functions:
                calls.setdefault(node.op_identifier(), {}).setdefault(kind, []).append(node)
            for inner in subgraphs(node):
                note_calls(inner, kind)

    note_calls(model.graph, [False] * len(globs))
    for function in callers_first(model):
        for number, (kind, nodes) in enumerate(calls.get(function.identifier(), {}).items()):
            own = copy_for(function, model) if number else function
            for node in nodes:
                node.op_type = own.name
            note_calls(own, kind)


def called_functions(model: ir.Model, start: Iterable[ir.Node]) -> set[ir.OperatorIdentifier]:
    """The functions that these nodes reach."""
    reached: set[ir.OperatorIdentifier] = set()
    nodes = all_nodes(start) if model.functions else []
    while nodes:
        key = nodes.pop().op_identifier()
        if key in model.functions and key not in reached:
            reached.add(key)
            nodes += all_nodes(model.functions[key])
    return reached


def _is_optional(node: ir.Node, position: int, body: Body) -> bool:
    if node.op_identifier() in body.model.functions:
        return True
    operator = signature(node.domain, node.op_type, body.opset_of(node))
    ports = operator.inputs[position:] if operator else ()
    return bool(ports) and ports[0].optional and not ports[0].variadic


def _resolve_references(
    function: ir.Function, calls: Sequence[CallSite]
) -> list[tuple[ir.Node, ir.Attr]]:
    resolved = []
    for node in all_nodes(function):
        for reference in [
            attribute for attribute in node.attributes.values() if attribute.is_ref()
        ]:
            values = [call.attributes.get(str(reference.ref_attr_name)) for call in calls]
            if len(set(map(_identity, values))) != 1 or (values[0] and values[0].is_ref()):
                continue
            if values[0] is None:
                del node.attributes[reference.name]
            elif values[0].type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                node.attributes[reference.name] = ir.Attr(
                    reference.name, values[0].type, values[0].value
                )
            resolved.append((node, reference))
    return resolved


def _identity(attribute: ir.Attr | None) -> object:
    if attribute is None or attribute.is_ref():
        return attribute and id(attribute)
    plain = attribute.type.name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "STRINGS")
    return (attribute.type, repr(attribute.value)) if plain else id(attribute.value)
