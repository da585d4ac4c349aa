"""Computes once what several nodes compute from the same inputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

import onnx_ir as ir

from ..graph.body import Body
from ..graph.purity import is_pure
from ..graph.reading import NEWEST_OPSET
from ..graph.traversal import is_used, subgraphs
from ..operators import Trait, having
from ..rewriting.worklist import Rewriter
from ..storage import digest
from .editing import in_scope, reuse

NAME = "merge_duplicates"

_COMMUTATIVE = having(Trait.COMMUTATIVE) - having(Trait.PICKS_BY_ORDER)
# Constants have their own pass, and an Identity that stays is there for its name.
_NEVER_MERGED = frozenset(("Constant", "Identity"))


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    if body.opset > NEWEST_OPSET:
        return
    for node, seen in in_scope(body.graph, ChainMap[Hashable, ir.Node]()):
        if node.op_type in _NEVER_MERGED or subgraphs(node):
            continue
        # Attributes are looked at only where two nodes apply one operator to the same inputs.
        call = _call(node)
        first = next((table[call] for table in seen.maps if call in table), None)
        if first is None:
            seen[call] = node
            continue
        seen.setdefault((call, _details(first, body)), first)
        key = call, _details(node, body)
        twin = seen.get(key)
        if twin is None or twin.graph is None:
            seen[key] = node
        elif is_pure(node, body.facts):
            _merge(rewriter, node, twin)


def _call(node: ir.Node) -> Hashable:
    inputs = tuple(node.inputs)
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    if node.op_type in _COMMUTATIVE and len(inputs) == 2 and not (node.domain or node.attributes):
        return node.op_type, frozenset(inputs)
    return node.op_type, inputs


def _details(node: ir.Node, body: Body) -> Hashable:
    outputs = tuple(bool(value.name) for value in node.outputs)
    attributes = frozenset((name, _contents(value)) for name, value in node.attributes.items())
    return node.op_identifier(), body.opset_of(node), outputs, attributes


def _contents(attribute: ir.Attr) -> Hashable:
    if attribute.is_ref():
        return "reference", attribute.ref_attr_name
    if attribute.type == ir.AttributeType.TENSOR:
        return digest(attribute.value)
    if attribute.type.name.removesuffix("S") in ("INT", "FLOAT", "STRING"):
        return attribute.type, repr(attribute.value)  # 0.0 == -0.0
    return id(attribute)


def _merge(rewriter: Rewriter, node: ir.Node, twin: ir.Node) -> None:
    # Each graph output keeps its name by an Identity.
    if sum(value.is_graph_output() for value in node.outputs) > 1:
        return
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        if is_used(old):
            reuse(rewriter, NAME, old, new)
