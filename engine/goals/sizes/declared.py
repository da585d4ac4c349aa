"""Reads and rewrites the shapes that a model declares for its values."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping
from typing import TypeAlias

import onnx_ir as ir

from ...graph.facts import Facts
from ...graph.traversal import all_nodes, reads, subgraphs
from ...graph.value_info import of_input
from ...operators.shapes import Dim, dims

# A number, a name, or None for a dimension that has neither.
Stated: TypeAlias = tuple[int | str | None, ...]

_WORD = re.compile(r"[^\W\d][\w.]*")


def stated(value: ir.Value) -> Stated | None:
    shape = of_input(value).shape
    return None if shape is None else tuple(map(spelled, shape))


def state(value: ir.Value, shape: Iterable[int | str | None]) -> None:
    """Each axis keeps its denotation."""
    sizes, old = list(shape), value.shape
    same_axes = old is not None and len(old) == len(sizes)
    denotations = list(map(old.get_denotation, range(len(old)))) if old and same_axes else None
    value.shape = ir.Shape(sizes, denotations)


def is_name(text: str) -> bool:
    """False for what reads as a number, or as an exporter's word for "no name"."""
    return bool(_WORD.fullmatch(text)) and stated(ir.Value(shape=ir.Shape([text]))) == (text,)


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def downstream(graph: ir.Graph, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    """The inputs and the values whose shapes may follow from theirs."""
    found = set(inputs)
    for node in all_nodes(graph):
        if not found.isdisjoint(reads(node)):
            found.update(node.outputs, *(body.inputs for body in subgraphs(node)))
    return found


def blank(graph: ir.Graph, inputs: Iterable[ir.Value]) -> None:
    """Keep only the ranks of what follows from the inputs."""
    for value in downstream(graph, inputs).difference(graph.inputs):
        if value.shape is not None:
            state(value, [None] * len(value.shape))


def restate(
    graph: ir.Graph, facts: Facts, inputs: Iterable[ir.Value], names: Mapping[str, int | str]
) -> None:
    """Declare what inference finds now that the inputs changed, and else follow `names`."""
    changed = downstream(graph, inputs)
    shapes = {}
    for value in changed.union(graph.outputs).difference(graph.inputs):
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            found = facts.shape(value)
            known = found if found and len(found) == len(value.shape) else [None] * len(value.shape)
            # Numbers alone behind a symbolic input may date from before it was made so.
            is_stale = value in changed and value.shape.is_static()
            shapes[value] = [
                _restated(*pair, names, is_stale) for pair in zip(value.shape, known, strict=True)
            ]
    for value, shape in shapes.items():
        state(value, shape)


def _restated(
    old: int | ir.SymbolicDim, found: Dim | None, names: Mapping[str, int | str], is_stale: bool
) -> int | str | None:
    if isinstance(found, int):
        return found
    word = None if found is None else spelled(found)
    if isinstance(old, int):
        return word or (None if is_stale else old)
    if old.value is None:
        return word
    if isinstance(new := names.get(old.value), int):
        return word  # a runtime relies on a declared number, and a shared name proves none
    if new is not None:
        return new
    return _WORD.sub(lambda word: str(names.get(word[0], word[0])), old.value)


def spelled(dim: Dim) -> int | str | None:
    """A size as a model declares it. Names may stand for several sizes, but numbers are exact."""
    if isinstance(dim, int):
        return dim
    named = dims.by_name(dim)
    if isinstance(named, int) or any(atom.operands or not atom.label for atom in named.atoms()):
        return None
    return str(named)


def unname(graph: ir.Graph, names: Container[str]) -> None:
    """Declare the dimensions of these names as unknown, each on its own."""
    for value in downstream(graph, graph.inputs).union(graph.outputs):
        if (shape := stated(value)) and any(dim in names for dim in shape):
            state(value, (None if dim in names else dim for dim in shape))
