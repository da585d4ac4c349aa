"""Computes what depends on constants alone, unless the file would grow notably.

Nodes that share a weight or feed each other are weighed together: the slices of one weight are
each a copy, but together they take its place, and a large mask may be cut down to a small one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ..graph.body import Body, constant_value
from ..graph.constants import SMALL
from ..graph.sensitivity import why_sensitive
from ..graph.traversal import is_used, label, readers, scopes
from ..operators import Trait, record_of
from ..operators.computation import MAX_ELEMENTS, Array
from ..report import Skip
from ..rewriting.worklist import Rewriter
from ..storage import spill
from .editing import PerBody, is_understood

NAME = "fold_constants"

_NODE_BYTES = 128  # about what a node takes in a file, with its names
_GROWTH_BYTES = 1 << 16  # what folding may add to any model,
_GROWTH_SHARE = 0.015  # and this share of its weights
_SCRATCH_BYTES = 1 << 26  # how far a result on the way may exceed the weights that it comes from
_LONGEST_CHAIN = 32  # of nodes too large to fold, that is followed to a small result
_QUANTIZED_FROM = 16  # elements; fewer are a zero point or an index


@dataclass
class _Ledger:
    """How much the body may still grow, and which calls have no result."""

    room: float
    reserve: float = _SCRATCH_BYTES  # more room, for a back end that cannot compute constants
    undefined: set[tuple[object, ...]] = field(default_factory=set)
    noted: set[ir.Node] = field(default_factory=set)  # in the report, as left to the runtime

    @classmethod
    def of(cls, body: Body) -> _Ledger:
        nodes = body.nodes()
        values = [
            value for graph in scopes(body.graph, nodes) for value in graph.initializers.values()
        ]
        values += [value for node in nodes if node.op_type == "Constant" for value in node.outputs]
        weights = sum(_stored_bytes(value, body) for value in values)
        return cls(weights * _GROWTH_SHARE + (_GROWTH_BYTES if body.function is None else 0))


_LEDGERS = PerBody(_Ledger.of)


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    foldable = _foldable(body)
    if not foldable:
        return
    groups = [(_growth(group, _results(group), body), group) for group in _groups(foldable, body)]
    # The room goes to those that remove the most nodes for it.
    for _, group in sorted(groups, key=lambda pair: max(pair[0], 0) / len(pair[1])):
        if not _fold(rewriter, group, _results(group)) and len(group) > 1:
            for node in group:
                if node.graph is not None and (chain := _chain(node, foldable)):
                    _fold(rewriter, chain, [value for value in node.outputs if is_used(value)])


def run_despite_growth(rewriter: Rewriter) -> None:
    ledger = _LEDGERS[rewriter.body]
    ledger.room, ledger.reserve = ledger.room + ledger.reserve, 0
    run(rewriter)


def _foldable(body: Body) -> dict[ir.Node, int]:
    """The nodes that depend on constants alone, each with its place in their order."""
    found: dict[ir.Node, int] = {}
    tensor = body.facts.tensor
    for node in body.nodes():
        for value in node.inputs:
            if value is not None and value.producer() not in found and tensor(value) is None:
                break
        else:
            if _may_fold(node, body):
                found[node] = len(found)
    return found


def _may_fold(node: ir.Node, body: Body) -> bool:
    if not record_of(node).kernel or not is_understood(node, body):
        return False
    if node.op_type == "Identity" and any(value.is_graph_output() for value in node.outputs):
        return False
    return (node, *node.inputs) not in _LEDGERS[body].undefined and not _dequantizes(node, body)


def _dequantizes(node: ir.Node, body: Body) -> bool:
    """A Cast that widens a weight of small integers, as DequantizeLinear would."""
    if not record_of(node).has(Trait.CASTS) or not node.inputs or node.inputs[0] is None:
        return False
    before, after = body.facts.dtype(node.inputs[0]), body.facts.dtype(node.outputs[0])
    if before is None or not before.is_integer() or before.bitwidth > 8:
        return False
    narrows = after is not None and after.is_integer() and after.bitwidth < before.bitwidth
    return (
        not narrows
        and after not in (before, ir.DataType.BOOL)
        and _bytes(node.inputs[0], body) / before.itemsize >= _QUANTIZED_FROM
    )


def _groups(foldable: dict[ir.Node, int], body: Body) -> list[list[ir.Node]]:
    """The nodes that are joined by their results or by a weight, each group in order."""
    groups, placed, followed = [], set(), set()
    for first in foldable:
        if first in placed:
            continue
        group = [first]
        placed.add(first)
        for node in group:
            for value in (*node.inputs, *node.outputs):
                if value is None or value in followed:
                    continue
                followed.add(value)
                if value.producer() in foldable or _stored_bytes(value, body) > _NODE_BYTES:
                    for other in (value.producer(), *readers(value)):
                        if other in foldable and other not in placed:
                            placed.add(other)
                            group.append(other)
        groups.append(sorted(group, key=foldable.__getitem__))
    return groups


def _chain(last: ir.Node, foldable: dict[ir.Node, int]) -> list[ir.Node]:
    """A node after those unfolded ones that it needs; nothing if they are many."""
    chain = [last]
    for node in chain:
        for value in node.inputs:
            producer = value and value.producer()
            if producer in foldable and producer not in chain:
                chain.append(producer)
        if len(chain) > _LONGEST_CHAIN:
            return []
    return sorted(chain, key=foldable.__getitem__)


def _results(group: Sequence[ir.Node]) -> list[ir.Value]:
    """What the rest of the body reads of a group."""
    inside = set(group)
    return [
        value
        for node in group
        for value in node.outputs
        if value.is_graph_output() or not inside.issuperset(readers(value))
    ]


def _growth(nodes: Sequence[ir.Node], results: Sequence[ir.Value], body: Body) -> float:
    """The bytes that storing `results` adds. A weight that others read stays."""
    replaced = set(results)
    gone: set[ir.Node] = set()

    def goes(value: ir.Value) -> bool:
        return not value.is_graph_output() and gone.issuperset(readers(value))

    for node in reversed(nodes):
        if all(value in replaced or goes(value) for value in node.outputs):
            gone.add(node)
    sizes = {value: _stored_bytes(value, body) for value in _inputs(gone)}
    freed = sum(size for value, size in sizes.items() if size > _NODE_BYTES and goes(value))
    return sum(_bytes(value, body) for value in results) - freed - _NODE_BYTES * len(gone)


def _inputs(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    return {value for node in nodes for value in node.inputs if value is not None}


def _stored_bytes(value: ir.Value, body: Body) -> int:
    tensor = body.facts.tensor(value)
    return 0 if tensor is None else tensor.nbytes


def _bytes(value: ir.Value, body: Body) -> float:
    """Infinite if not known."""
    dtype, shape = body.facts.dtype(value), body.facts.shape(value)
    sizes = [size for size in shape or () if isinstance(size, int)]
    if dtype in (None, ir.DataType.STRING) or shape is None or len(sizes) < len(shape):
        return math.inf
    return math.prod(sizes) * dtype.itemsize


def _fold(rewriter: Rewriter, nodes: Sequence[ir.Node], results: Sequence[ir.Value]) -> bool:
    body = rewriter.body
    ledger = _LEDGERS[body]
    growth = _growth(nodes, results, body)
    if growth > ledger.room:
        return False
    limit = _SCRATCH_BYTES + 2 * sum(_stored_bytes(value, body) for value in _inputs(nodes))
    computed: dict[ir.Value, ir.TensorProtocol] = {}
    for node in nodes:
        call = (node, *node.inputs)
        if call in ledger.undefined or any(_bytes(v, body) > limit for v in node.outputs):
            return False
        tensors = _evaluate(node, computed, body)
        if tensors is None:
            ledger.undefined.add(call)
            _note_if_delicate(rewriter, node)
            return False
        computed.update(zip(node.outputs, tensors, strict=True))
    ledger.room -= growth
    for value in results:
        rewriter.replace(NAME, value, constant_value(computed[value]))
    return True


def _note_if_delicate(rewriter: Rewriter, node: ir.Node) -> None:
    body = rewriter.body
    end = body.sensitivity.step(node.outputs[0])
    if (
        end is not None
        and node in body.facts.constants.sensitive
        and node not in _LEDGERS[body].noted
    ):
        _LEDGERS[body].noted.add(node)
        reason = f"a runtime may round it otherwise, and {why_sensitive(end)}"
        rewriter.run.report.skipped.append(Skip(NAME, label(node), reason))


def _evaluate(
    node: ir.Node, computed: dict[ir.Value, ir.TensorProtocol], body: Body
) -> list[ir.TensorProtocol] | None:
    """Large results go to a temporary file, so that one weight at a time is in memory."""

    def array(value: ir.Value) -> Array | None:
        return computed[value].numpy() if value in computed else body.facts.constant(value)

    inputs = [None if value is None else array(value) for value in node.inputs]
    arrays = body.facts.constants.computed(node, inputs, MAX_ELEMENTS)
    if arrays is None:
        return None
    # A small view would keep the whole weight alive.
    return [spill(array.copy() if array.size <= 16 * SMALL else array) for array in arrays]
