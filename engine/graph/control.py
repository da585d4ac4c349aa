"""If, Loop and Scan, inferred through their bodies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..operators.arguments import UndefinedError, axis_in
from ..operators.inference import Inference, NotKnownError
from ..operators.kinds import graph_in
from ..operators.shapes import dims
from ..operators.shapes.fact import Fact, Members, either, filled
from ..operators.shapes.polynomial import Dim, unknown
from .traversal import root_graphs, subgraphs

if TYPE_CHECKING:
    from .facts import Facts


_INT64, _BOOL = ir.DataType.INT64, ir.DataType.BOOL


def _captured(node: ir.Node) -> list[ir.Value]:
    """The values from outside that a node's bodies read."""
    graphs = list(subgraphs(node))
    read: dict[ir.Value, None] = {}
    own: set[ir.Value] = set()
    for graph in graphs:
        own.update(graph.inputs, graph.initializers.values())
        read.update(dict.fromkeys(graph.outputs))
        for inner in graph:
            own.update(inner.outputs)
            read.update((value, None) for value in inner.inputs if value is not None)
            graphs.extend(subgraphs(inner))
    return [value for value in read if value not in own]


def reads(node: ir.Node) -> Sequence[ir.Value | None]:
    return [*node.inputs, *_captured(node)]


class Owners:
    """Finds the node that holds a subgraph, which onnx-ir does not record."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._owners: dict[object, ir.Node | None] = {}

    def note(self, node: ir.Node) -> None:
        """Tell it of a new node, which is in no graph yet."""
        if node.op_type in RULES:
            self._owners.update(dict.fromkeys(subgraphs(node), node))

    def of(self, graph: object) -> ir.Node | None:
        if graph not in self._owners:
            graphs = root_graphs(self._model)
            if any(graph is root for root in graphs):
                graphs = []
            self._owners[graph] = None
            for outer in graphs:
                for node in outer:
                    for body in subgraphs(node) if node.op_type in RULES else ():
                        self._owners[body] = node
                        graphs.append(body)
        return self._owners[graph]


def _if(facts: Facts, site: Inference) -> list[Fact]:
    condition = site.maybe_scalar(0)
    names = ("else_branch", "then_branch")
    taken = [names[condition]] if isinstance(condition, int) else names
    results = [[facts.of(value) for value in _body(site, name).outputs] for name in taken]
    pairs = zip(results[0], results[-1], strict=True)
    return [either(a, b)._replace(invalid=False) for a, b in pairs]


def taken_branch(node: ir.Node, inputs: Sequence[ir.Value | None], facts: Facts) -> ir.Graph | None:
    """The branch that an If takes on these inputs, if that is known."""
    if node.op_type != "If" or node.domain or len(inputs) != 1 or inputs[0] is None:
        return None
    match facts.of(inputs[0]).elements:
        case (int(condition),):
            branch = graph_in(node.attributes.get("then_branch" if condition else "else_branch"))
        case _:
            return None
    fits = branch is not None and not branch.inputs and len(branch.outputs) == len(node.outputs)
    return branch if fits else None


def _body(site: Inference, name: str = "body") -> ir.Graph:
    attribute = site.node.attributes.get(name)
    if attribute is None or not isinstance(attribute.value, ir.Graph):
        raise NotKnownError
    return attribute.value


def _settle(
    facts: Facts, site: Inference, before: list[Fact], initial: list[Fact], after: list[Fact]
) -> tuple[list[Fact], list[Fact]]:
    """Facts of the body's inputs that hold in every iteration, and of its outputs under them.

    Starts from the first iteration's, and gives up each dimension that the body does not keep.
    """
    body = _body(site)
    outside = {value: facts.of(value) for value in _captured(site.node)}
    guesses = list(map(carried, initial))
    varying: set[Dim] = set()
    while True:
        inputs = [*before, *guesses, *after]
        trial = facts.beside(outside | dict(zip(body.inputs, inputs, strict=True)))
        trial.constants, trial.callers = facts.constants, facts.callers
        outputs = [trial.of(value) for value in body.outputs]
        results = outputs[1:] if before else outputs
        wider = [_widened(guess, results[index], varying) for index, guess in enumerate(guesses)]
        if wider == guesses:
            return inputs, results
        guesses = wider


def carried(initial: Fact) -> Fact:
    """What a body may keep of a value that it carries. A sequence keeps only its type."""
    if initial.members:
        return Fact(members=Members(unknown(), None, initial.members.dtype, None))
    return Fact(initial.dtype, initial.shape)


def _widened(guess: Fact, result: Fact, varying: set[Dim]) -> Fact:
    if guess.members:
        return guess
    if guess.shape is None or result.shape is None or len(guess.shape) != len(result.shape):
        return Fact(guess.dtype)
    shape = list(guess.shape)
    for axis, dim in enumerate(guess.shape):
        if dim != result.shape[axis] and dim not in varying:
            shape[axis] = unknown()
            varying.add(shape[axis])
    return Fact(guess.dtype, tuple(shape))


def _settle_loop(facts: Facts, site: Inference) -> tuple[list[Fact], list[Fact]]:
    # Runtimes pass the counter and the condition as scalars or as vectors of one, as declared.
    counter, condition = (
        (1,) * len(value.shape) if value.shape is not None and len(value.shape) <= 1 else None
        for value in _body(site).inputs[:2]
    )
    return _settle(
        facts, site, [Fact(_INT64, counter), Fact(_BOOL, condition)], site.inputs[2:], []
    )


def _settle_scan(facts: Facts, site: Inference) -> tuple[list[Fact], list[Fact], Dim]:
    if site.version < 9:
        raise NotKnownError
    count = site.get("num_scan_inputs")
    slices, length = scanned(site.inputs[-count:], site.get("scan_input_axes"))
    return *_settle(facts, site, [], site.inputs[:-count], slices), length


def scanned(inputs: Sequence[Fact], axes: Sequence[int] | None) -> tuple[list[Fact], Dim]:
    """One slice of each of a Scan's scanned inputs, and how many there are."""
    length: Dim = unknown()
    slices = []
    for fact, axis in zip(inputs, axes or (0,) * len(inputs), strict=True):
        shape = None if fact.shape is None else list(fact.shape)
        if shape is not None:
            length = min(shape.pop(axis_in(axis, len(shape))), length, key=dims.vagueness)
        slices.append(Fact(fact.dtype, None if shape is None else tuple(shape)))
    return slices, length


def body_inputs(facts: Facts, site: Inference) -> list[Fact]:
    try:
        return (
            _settle_loop(facts, site)[0]
            if site.node.op_type == "Loop"
            else _settle_scan(facts, site)[0]
        )
    except (NotKnownError, UndefinedError, IndexError, TypeError, ValueError):
        return []


def _loop(facts: Facts, site: Inference) -> list[Fact]:
    inputs, results = _settle_loop(facts, site)
    final, trips = inputs[2:], site.maybe_scalar(0)
    starts = not site.has(1) or site.maybe_scalar(1) == 1
    runs = starts and (not site.has(0) or (trips is not None and dims.at_least(trips, 1)))
    body = _body(site)
    length: Dim = unknown()
    if starts and trips is not None and _never_stops(facts, body):
        length = dims.maximum(trips, 0)
    stacks = []
    for fact, value in zip(results[len(final) :], body.outputs[len(final) + 1 :], strict=True):
        shape = fact.shape if runs else _even_if_empty(fact, value)
        stacks.append(Fact(fact.dtype, None if shape is None else (length, *shape)))
    return final + stacks


def _never_stops(facts: Facts, body: ir.Graph) -> bool:
    value: ir.Value | None = body.outputs[0]
    node = body.outputs[0].producer()
    if node is not None and node.op_type == "Identity" and not node.domain:
        value = node.inputs[0]
    array = None if value is None else facts.constants.small_array(value)
    return value is body.inputs[1] or (array is not None and bool(array.all()))


def _even_if_empty(fact: Fact, value: ir.Value) -> tuple[Dim, ...] | None:
    """The shape of one stacked slice. Without iterations, a runtime goes by its declaration."""
    if fact.shape is None or value.shape is None or len(value.shape) != len(fact.shape):
        return None
    pairs = zip(fact.shape, value.shape, strict=True)
    return filled(
        dim if isinstance(stated, int) and dim == stated else None for dim, stated in pairs
    )


def _scan(facts: Facts, site: Inference) -> list[Fact]:
    inputs, results, length = _settle_scan(facts, site)
    found = inputs[: -site.get("num_scan_inputs")]
    slices = results[len(found) :]
    axes = site.get("scan_output_axes") or (0,) * len(slices)
    for fact, axis in zip(slices, axes, strict=True):
        shape = None if fact.shape is None else list(fact.shape)
        if shape is not None:
            shape.insert(axis_in(axis, len(shape) + 1), length)
        found.append(Fact(fact.dtype, None if shape is None else tuple(shape)))
    return found


RULES = {"If": _if, "Loop": _loop, "Scan": _scan}
