"""Lets a model that is changed in place go back to what it was."""

import onnx_ir as ir

from .order import sort_if_needed
from .traversal import all_nodes


class Backup:
    """A copy of the graphs. Tensors are shared, as nothing edits one."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._copy = copy_of(model)

    def restore(self) -> None:
        take_graphs(self._model, self._copy)


def copy_of(model: ir.Model) -> ir.Model:
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        sort_if_needed(graph, all_nodes(graph))  # cloning needs the order
    return model.clone()


def take_graphs(model: ir.Model, copy: ir.Model) -> None:
    model.graph, model.ir_version = copy.graph, copy.ir_version
    model.functions.clear()
    model.functions.update(copy.functions)
