"""Where there is an Attention, unnames the inner sizes that onnx's inference called `unk__N`.

onnxruntime follows such names through Attention, which it could not through the parts. It then
joins each Add and LayerNormalization into an operator of its own that is slower on the CPU.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from ..rewriting.worklist import Rewriter

NAME = "unname_sizes"
_MADE_UP = re.compile(r"unk__\d+")


def run(rewriter: Rewriter) -> None:
    graph, nodes = rewriter.body.graph, rewriter.body.nodes()
    if not any(node.op_type == "Attention" and not node.domain for node in nodes):
        return
    of_inputs = {str(dim) for value in graph.inputs for dim in value.shape or ()}

    def is_made_up(dim: int | ir.SymbolicDim) -> bool:
        return bool(_MADE_UP.fullmatch(str(dim))) and str(dim) not in of_inputs

    for value in (value for node in nodes for value in node.outputs):
        if value.shape and any(map(is_made_up, value.shape)) and not value.is_graph_output():
            value.shape = ir.Shape([None if is_made_up(dim) else dim for dim in value.shape])
            rewriter.note(NAME, str(value.name))
