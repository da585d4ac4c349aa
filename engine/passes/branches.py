"""Replaces an If whose condition is known by the branch that it takes."""

from __future__ import annotations

import onnx_ir as ir

from ..graph import value_info
from ..graph.body import Body, constant_value
from ..graph.control import taken_branch
from ..graph.traversal import is_used
from ..rewriting.worklist import Rewriter
from .editing import insert_copies, is_understood, reuse

NAME = "inline_known_branch"


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    pending = [node for node in reversed(body.nodes()) if node.op_type == "If"]
    inlined = False
    while pending:
        node = pending.pop()
        is_open = node.graph is not None and rewriter.may_change(node)
        if is_open and (branch := _taken(node, body)) is not None:
            copies = _inline(rewriter, node, branch)
            pending += [copy for copy in reversed(copies) if copy.op_type == "If"]
            inlined = True
    # Where its branches differ, an If hides shapes, so nothing checked those declared behind it.
    for value in (value for node in body.nodes() for value in node.outputs) if inlined else ():
        value_info.correct_shape(value, body.facts.shape(value))


def _taken(node: ir.Node, body: Body) -> ir.Graph | None:
    return taken_branch(node, node.inputs, body.facts) if is_understood(node, body) else None


def _inline(rewriter: Rewriter, node: ir.Node, branch: ir.Graph) -> list[ir.Node]:
    """Works on a copy, since an observer is shown the If as it was."""
    body = rewriter.body
    copies, results = _taken_apart(branch.clone(allow_outer_scope_values=True))
    for copy in copies:
        if body.names.nodes.is_reused(copy.name):
            copy.name = None
        for value in copy.outputs:
            if value.name and body.names.values.is_reused(value.name):
                value.name = body.names.values.fresh(value.name)
    insert_copies(rewriter, node, list(branch), copies)
    unclaimed = {value for copy in copies for value in copy.outputs}
    for old, new in [pair for pair in zip(node.outputs, results, strict=True) if is_used(pair[0])]:
        if new in unclaimed:
            unclaimed.remove(new)
            rewriter.replace(NAME, old, new, takes_name=True)
        elif not reuse(rewriter, NAME, old, new):
            alias = ir.Node("", "Identity", [new])
            body.insert(copies[-1] if copies else node, [alias], str(old.name))
            rewriter.replace(NAME, old, alias.outputs[0], takes_name=True)
    body.remove_unused([*node.outputs, *unclaimed])
    return copies


def _taken_apart(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
    """Its nodes and its results, set free. Its initializers become constants of no graph."""
    nodes, results = list(graph), list(graph.outputs)
    graph.outputs.clear()
    graph.remove(nodes)
    loose = {}
    for value in graph.initializers.values():
        assert value.const_value is not None
        loose[value] = constant_value(value.const_value)
        loose[value].meta.update(value.meta)
        value.replace_all_uses_with(loose[value])
    return nodes, [loose.get(value, value) for value in results]
