"""Brings nodes into an order in which they can run."""

import onnx_ir as ir

from ..errors import ModelError
from .traversal import label
from .wiring import first_out_of_order


def sort_if_needed(graph: ir.Graph, nodes: list[ir.Node]) -> None:
    """`nodes` are all those of the graph and its subgraphs."""
    late = first_out_of_order(nodes)
    if late is None:
        return
    try:
        graph.sort()
    except ValueError:
        raise ModelError(f"the graph has a cycle, at or after the node {label(late)}") from None
