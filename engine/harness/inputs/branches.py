"""The subgraphs of the original, each both as it is analysed and as it is run."""

from typing import NamedTuple

import onnx_ir as ir

from ...graph.traversal import label
from ..snapshot import GraphSnapshot


class Branch(NamedTuple):
    node: ir.Node
    name: str
    block: GraphSnapshot
    outer: GraphSnapshot

    @property
    def graph(self) -> ir.Graph:
        return self.node.attributes[self.name].as_graph()

    def __str__(self) -> str:
        return f"the {self.name.replace('_', ' ')} of {label(self.node)}"


def branches_of(model: ir.Model, frozen: GraphSnapshot) -> list[Branch]:
    """Outer ones first. `frozen` is a copy of the model's graph."""
    found, pairs, called = [], [(model.graph, frozen)], set()
    for graph, block in pairs:  # grows meanwhile
        for node, op in zip(graph, block.ops, strict=True):
            for name, body in op.bodies.items():
                found.append(Branch(node, name, body, block))
                pairs.append((found[-1].graph, body))
            if op.function and op.function not in called:
                called.add(op.function)
                pairs.append((model.functions[node.op_identifier()].graph, op.function))
    return found
