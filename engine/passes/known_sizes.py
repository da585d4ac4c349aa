"""Makes known sizes constants, and computes once those that are provably equal."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

import onnx_ir as ir

from ..graph.body import constant_value
from ..graph.traversal import is_used
from ..operators.inference import all_numbers, array_of
from ..operators.shapes import Fact
from ..rewriting.worklist import Rewriter
from .editing import in_scope, is_live, reuse

NAME = "share_sizes"


def run(rewriter: Rewriter) -> None:
    _store_known(rewriter)
    _merge_equal(rewriter)


def is_spelled_out(fact: Fact) -> bool:
    """Whether each element is a number or an expression in sizes."""
    return fact.elements is not None and None not in fact.elements and fact.dtype is not None


def _store_known(rewriter: Rewriter) -> None:
    body = rewriter.body
    known = [
        (value, fact)
        for node in body.nodes()
        if node.op_type != "Constant"
        for value in node.outputs
        if (fact := body.facts.of(value)).elements is not None and all_numbers(fact.elements)
    ]
    # From the end, so that what only served to compute a constant is gone by its turn.
    for value, fact in reversed(known):
        if is_live(value) and is_used(value) and (array := array_of(fact)) is not None:
            # An output cannot share its constant.
            alone = value.is_graph_output()
            new = constant_value(ir.Tensor(array)) if alone else body.constant(array)
            rewriter.replace(NAME, value, new)


def _merge_equal(rewriter: Rewriter) -> None:
    facts = rewriter.body.facts
    for node, seen in in_scope(rewriter.body.graph, ChainMap[Hashable, ir.Value]()):
        if node.op_type in ("Constant", "Identity"):
            continue
        for value in node.outputs:
            if node.graph is None or not is_spelled_out(fact := facts.of(value)):
                continue
            key = fact.dtype, fact.shape, fact.elements
            first = seen.get(key)
            if first is None or not is_live(first):
                seen[key] = value
            elif is_used(value) and (len(node.outputs) == 1 or not value.is_graph_output()):
                reuse(rewriter, NAME, value, first)
