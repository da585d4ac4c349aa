"""What the passes share in looking at a body and changing it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

import onnx_ir as ir

from onnx_rules.dsl.signatures import OLDEST_OPSET, signature

from ..graph.body import Body
from ..graph.reading import NEWEST_OPSET
from ..graph.traversal import all_nodes, readers, subgraphs
from ..operators.choices import unknown_choices
from ..operators.decline import Decline
from ..rewriting.build.builder import Builder
from ..rewriting.worklist import Rewriter

_T = TypeVar("_T")


class PerBody(Generic[_T]):
    """What a pass remembers from one sweep of a body to the next. It must not hold the body."""

    def __init__(self, start: Callable[[Body], _T]) -> None:
        self._start = start
        self._kept: WeakKeyDictionary[Body, _T] = WeakKeyDictionary()

    def __getitem__(self, body: Body) -> _T:
        if body not in self._kept:
            self._kept[body] = self._start(body)
        return self._kept[body]


def is_understood(node: ir.Node, body: Body) -> bool:
    """A standard operator at a known opset, whose attributes all have a known meaning."""
    if node.domain or not OLDEST_OPSET <= body.opset_of(node) <= NEWEST_OPSET:
        return False
    attributes = node.attributes.data
    if not attributes:
        return True
    if body.function is not None and any(a.is_ref() for a in attributes.values()):
        return False
    operator = signature("", node.op_type, body.opset_of(node))
    return not (operator and unknown_choices(operator, {k: a.value for k, a in attributes.items()}))


def in_scope(
    graph: ir.Graph, table: ChainMap[Hashable, _T]
) -> Iterator[tuple[ir.Node, ChainMap[Hashable, _T]]]:
    """Each node after those of its subgraphs, with a table that forgets what leaves the scope."""
    for node in list(graph):
        if node.graph is not None:
            for inner in subgraphs(node):
                yield from in_scope(inner, table.new_child())
            yield node, table


def is_live(value: ir.Value) -> bool:
    """False once its node has been removed."""
    node = value.producer()
    return node is None or node.graph is not None


def is_unshadowed(value: ir.Value, body: Body) -> bool:
    """Whether subgraphs can read the value by name, after giving it a new one if need be."""
    names = body.names.values
    if not names.is_reused(value.name):
        return True
    if value.is_graph_input() or value.is_graph_output():
        return False
    value.name = names.fresh(str(value.name))
    return True


def reuse(rewriter: Rewriter, step: str, old: ir.Value, new: ir.Value) -> bool:
    """Let a value that the body has already stand for another."""
    if new.graph is not None:
        crosses = old.graph is not new.graph or any(n.graph is not new.graph for n in readers(old))
        if crosses and not is_unshadowed(new, rewriter.body):
            return False
    return rewriter.replace(step, old, new)


def insert_copies(
    rewriter: Rewriter, after: ir.Node, originals: Sequence[ir.Node], copies: Sequence[ir.Node]
) -> None:
    """Insert copies of nodes that are about to go, with their opsets and history."""
    before, now = all_nodes(originals), all_nodes(copies)
    rewriter.body.insert(after, copies, rewriter.run.lineage.stem(after))
    for original, copy in zip(before, now, strict=True):
        copy.version = original.version
    rewriter.run.lineage.copy(before, now)


def insert_built(
    rewriter: Rewriter, after: ir.Node, build: Callable[[Builder], ir.Value]
) -> ir.Value | None:
    """The result of new nodes; None if the opset or a goal forbids them, or none was needed."""
    if not rewriter.may_change(after):
        return None
    body = rewriter.body
    builder = Builder(body)
    try:
        new = build(builder)
        nodes = builder.keep_only([new])
        if rewriter.run.veto:
            rewriter.run.veto(nodes, body)
    except Decline:
        builder.discard()
        return None
    outer = (v for node in nodes for v in node.inputs if v and v.graph not in (None, after.graph))
    if not nodes or not all(is_unshadowed(value, body) for value in outer):
        builder.discard()
        return None
    body.insert(after, nodes, rewriter.run.lineage.stem(after))
    return new


def rebuild(
    rewriter: Rewriter, step: str, old: ir.Value, build: Callable[[Builder], ir.Value]
) -> ir.Value | None:
    """Replace the only output of a node by the result of new nodes, and return that."""
    node = old.producer()
    assert node is not None
    new = insert_built(rewriter, node, build)
    if new is not None:
        rewriter.replace(step, old, new, takes_name=True)
        successor = new.producer()
        if successor is not None and node.name and successor.op_type == node.op_type:
            successor.name = node.name
    return new
