"""Mends what exporters write and tools then reject. Neither changes what a model computes."""

from collections.abc import Sequence

import onnx_ir as ir

from ..phrases import counted
from .backup import copy_of
from .names import Namespace
from .traversal import model_nodes
from .wiring import graphs_of, names_of, results_of


def mend(model: ir.Model, nodes: Sequence[ir.Node], notices: list[str]) -> None:
    """`nodes` are all those of the model."""
    notices += name_apart(nodes)
    values = results_of(nodes)
    for graph in {model.graph, *graphs_of(nodes)}:
        values += [*graph.inputs, *graph.initializers.values()]
    interface = set(model.graph.inputs)
    for value in values:
        if value.shape is not None and value not in interface:
            _forget_negative_sizes(value, value.shape)


def loadable_copy(model: ir.Model) -> ir.Model:
    """One that onnxruntime can load, if it can load what the model computes."""
    copy = copy_of(model)
    mend(copy, model_nodes(copy), [])
    return copy


def name_apart(nodes: Sequence[ir.Node]) -> list[str]:
    """Of the nodes of one graph that share a name, the first keeps it. Returns notices."""
    names = list(filter(None, names_of(nodes)))
    if len(set(names)) == len(names):
        return []
    namespace, seen, renamed = Namespace(names), set(), 0
    for node in nodes:
        if node.name and (node.graph, node.name) in seen:
            node.name = namespace.fresh(node.name)
            renamed += 1
        seen.add((node.graph, node.name))
    count = counted(renamed, "node")
    return [f"renamed {count}, as onnxruntime refuses a name that is repeated"] if renamed else []


def _forget_negative_sizes(value: ir.Value, shape: ir.Shape) -> None:
    """-1 means "unknown", but onnx's checker holds it against a size that it can work out."""
    if axes := [axis for axis, dim in enumerate(shape) if isinstance(dim, int) and dim < 0]:
        value.shape = mended = shape.copy()
        for axis in axes:
            mended[axis] = None
