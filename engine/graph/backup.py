"""Lets a model that is changed in place go back to what it was."""

import onnx_ir as ir

from ..collector import collector_paused
from .order import sort_if_needed
from .traversal import all_nodes, root_graphs


@collector_paused()
def copy_of(model: ir.Model) -> ir.Model:
    """A copy of the graphs. Tensors are shared, as nothing edits one."""
    for graph in root_graphs(model):
        sort_if_needed(graph, all_nodes(graph))  # cloning needs the order
    return model.clone()


def take_graphs(model: ir.Model, copy: ir.Model) -> None:
    model.graph, model.ir_version = copy.graph, copy.ir_version
    model.functions.clear()
    model.functions.update(copy.functions)
