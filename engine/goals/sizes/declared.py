"""Reads and rewrites the shapes that a model declares for its values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import onnx_ir as ir

from ...graph.facts import Facts
from ...graph.traversal import all_nodes, reads, subgraphs
from ...graph.value_info import of_input
from ...operators.shapes import Dim

# A number, a name, or None for a dimension that has neither.
Stated: TypeAlias = tuple[int | str | None, ...]

_WORD = re.compile(r"[^\W\d][\w.]*")


def stated(value: ir.Value) -> Stated | None:
    shape = of_input(value).shape
    return None if shape is None else tuple(map(_spelled, shape))


def state(value: ir.Value, shape: Iterable[int | str | None]) -> None:
    value.shape = ir.Shape(shape)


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
    affected = downstream(graph, inputs).union(graph.outputs).difference(graph.inputs)
    shapes = {}
    for value in affected:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            found = facts.shape(value)
            known = found if found and len(found) == len(value.shape) else [None] * len(value.shape)
            shapes[value] = [
                _restated(*pair, names) for pair in zip(value.shape, known, strict=True)
            ]
    for value, shape in shapes.items():
        state(value, shape)


def _restated(
    old: int | ir.SymbolicDim, found: Dim | None, names: Mapping[str, int | str]
) -> int | str | None:
    if isinstance(found, int):
        return found
    if isinstance(old, int):
        return old
    if old.value is None:
        return None if found is None else _spelled(found)
    if old.value in names:
        return names[old.value]
    return _WORD.sub(lambda word: str(names.get(word[0], word[0])), old.value)


def _spelled(dim: Dim) -> int | str | None:
    if isinstance(dim, int):
        return dim
    return str(dim) if all(atom.label and not atom.operands for atom in dim.atoms()) else None
