"""Makes test cases of the subgraphs and function bodies inside a piece, on their real values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.failures import CannotRun
from ..graph.traversal import subgraphs
from .cases import TestCase, is_constant_node
from .oracle import Oracle


def subgraph_cases(piece: TestCase, oracle: Oracle) -> Iterator[TestCase]:
    """Yield those that onnxruntime can run. A branch that is not taken may not fit the values."""
    if piece.model.functions:
        from onnx_ir.passes.common import InlinePass

        inlined = piece.model.clone()
        InlinePass()(inlined)
        yield TestCase(inlined, piece.feed)
        return
    for node in piece.nodes:
        for graph in subgraphs(node):
            with suppress(CannotRun, IndexError):
                if nodes := [inner for inner in graph if not is_constant_node(inner)]:
                    case = piece.cut(nodes, _first_iteration_values(piece, node, graph, oracle))
                    oracle.outputs_on_cpu(case)
                    yield case


def _first_iteration_values(
    piece: TestCase, node: ir.Node, graph: ir.Graph, oracle: Oracle
) -> dict[ir.Value, Any]:
    """The values that the body reads from outside, and its own inputs in the first iteration."""
    found = oracle.values(piece, piece.missing([node]))

    def held(value: ir.Value | None) -> Any:
        assert value is not None
        given = found.get(value, piece.feed.get(str(value.name)))
        return piece.known(value) if given is None else given

    inputs: list[Any] = []
    if node.op_type == "Loop":
        inputs = [np.array(0, np.int64), np.array(True), *map(held, node.inputs[2:])]
    elif node.op_type == "Scan":
        count = node.attributes.get_int("num_scan_inputs", 0)
        axes = node.attributes.get_ints("scan_input_axes", [0] * count)
        pairs = zip(node.inputs[-count:], axes, strict=True)
        inputs = [*map(held, node.inputs[:-count]), *(held(x).take(0, axis) for x, axis in pairs)]
    elif graph.inputs:
        raise CannotRun(f"what {node.op_type} gives its body is unknown")
    return found | dict(zip(graph.inputs, inputs, strict=False))
