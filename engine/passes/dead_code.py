"""Removes nodes, initializers and optional outputs that nothing reads."""

from __future__ import annotations

import onnx_ir as ir

from ..graph.traversal import is_used, scopes
from ..operators import Trait, record_of
from ..rewriting.worklist import Rewriter
from .editing import insert_copies, is_understood

NAME = "remove_dead_code"


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    nodes = body.nodes()
    for node in reversed(nodes):
        outputs = node.outputs
        if node.graph is None or all(map(is_used, outputs)) or not rewriter.may_change(node):
            continue
        if not any(map(is_used, outputs)):
            rewriter.remove_unused(NAME, outputs)
        elif record_of(node).has(Trait.SPARE_OUTPUTS) and is_understood(node, body):
            _drop_last_outputs(rewriter, node)
        elif node.op_type == "If" and is_understood(node, body):
            _narrow_if(rewriter, node)
    for graph in scopes(body.graph, nodes):
        for value in [value for value in graph.initializers.values() if not is_used(value)]:
            rewriter.remove_unused(NAME, [value])


def _drop_last_outputs(rewriter: Rewriter, node: ir.Node) -> None:
    count = 1 + max(index for index, value in enumerate(node.outputs) if is_used(value))
    if count < len(node.outputs):
        rewriter.respell(NAME, node, node.inputs, list(node.attributes.values()), count)
        rewriter.body.touched.append(node)


def _narrow_if(rewriter: Rewriter, node: ir.Node) -> None:
    """Put an If with the used outputs alone in its place."""
    kept = [index for index, value in enumerate(node.outputs) if is_used(value)]
    if any(
        attribute.type != ir.AttributeType.GRAPH
        or len(attribute.value.outputs) != len(node.outputs)
        for attribute in node.attributes.values()
    ):
        return
    branches = []
    for name, attribute in node.attributes.items():
        branch = attribute.value.clone(allow_outer_scope_values=True)
        for index in reversed(range(len(node.outputs))):
            if index not in kept:
                branch.outputs.pop(index)
        branches.append(ir.AttrGraph(name, branch))
    narrow = ir.Node("", "If", node.inputs, branches, num_outputs=len(kept), name=node.name)
    insert_copies(rewriter, node, [node], [narrow])
    for old, new in zip([node.outputs[index] for index in kept], narrow.outputs, strict=True):
        rewriter.replace(NAME, old, new, takes_name=True)
