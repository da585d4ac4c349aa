"""Lets a model that is changed in place go back to what it was."""

import onnx_ir as ir

from .order import sort_if_needed
from .traversal import all_nodes


class Backup:
    """A copy of the graphs. Tensors are shared, as nothing edits one."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            sort_if_needed(graph, all_nodes(graph))  # cloning needs the order
        self.copy = model.clone()

    def restore(self) -> None:
        model = self._model
        model.graph, model.ir_version = self.copy.graph, self.copy.ir_version
        model.functions.clear()
        model.functions.update(self.copy.functions)
