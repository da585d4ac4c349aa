"""Makes inputs of tensors, and drops what the outputs do not need."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx_ir as ir

from ...graph.body import Body
from ...graph.functions import called_functions
from ...graph.traversal import is_used


def start_at(body: Body, values: Sequence[ir.Value]) -> None:
    """These become the first inputs. They must have been described."""
    graph = body.graph
    starts = [_as_input(value, body) for value in values]
    others = [value for value in graph.inputs if value not in starts]
    graph.inputs.clear()
    graph.inputs.extend([*starts, *others])


def _as_input(value: ir.Value, body: Body) -> ir.Value:
    name = str(value.name)
    if value.producer() is None:
        body.graph.initializers.pop(name, None)
        value.const_value = None
        return value
    new = heir_of(value, body)
    value.replace_all_uses_with(new, replace_graph_outputs=True)
    return new


def heir_of(value: ir.Value, body: Body) -> ir.Value:
    """A new value that takes this one's name and description."""
    heir = ir.Value(name=value.name, type=value.type)
    heir.shape = None if value.shape is None else value.shape.copy()
    heir.doc_string = value.doc_string
    heir.metadata_props.update(value.metadata_props)
    value.name = body.names.values.fresh(f"{value.name}/inner")
    return heir


def end_at(graph: ir.Graph, values: Sequence[ir.Value]) -> None:
    graph.outputs.clear()
    graph.outputs.extend(values)


def drop_unused(model: ir.Model, keep: Collection[str | None] = ()) -> None:
    """Nodes, weights, functions and inputs, but for the inputs to `keep`."""
    graph = model.graph
    Body(model).remove_unused([value for node in graph for value in node.outputs])
    for value in [v for v in graph.inputs if not is_used(v) and v.name not in keep]:
        graph.inputs.remove(value)
    for name, value in list(graph.initializers.items()):
        if not (is_used(value) or value.is_graph_input()):
            del graph.initializers[name]
    for key in set(model.functions) - called_functions(model, graph):
        del model.functions[key]
