"""Keeps a graph's `quantization_annotation` true while the graph changes.

An annotation gives a tensor's scale and zero point by name, and no node need read those. During a
rewrite each such name is tied to its value by a mark in `meta`, which clones of the value share.
"""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import onnx_ir as ir

from .names import Names
from .traversal import HELD, all_nodes, defined, is_flat, is_used, root_graphs, subgraphs
from .wiring import has_mark, has_marks, with_marks

_NAMES = "quant_parameter_tensor_names"  # onnx-ir's key in `meta`: the parameters' names by role
_MARKS = "onnx_rules.parameters"  # their marks by role; each parameter has its marks under HELD
_FREE_INITIALIZERS = 4  # the first IR version in which an initializer need not be an input


@dataclass(frozen=True, eq=False)
class _Mark:
    name: str
    tensor: ir.TensorProtocol | None  # to store it again where it is out of reach


@contextmanager
def following_annotations(model: ir.Model, notices: list[str]) -> Iterator[None]:
    """Inside, parameters count as used. Afterwards every annotation names values that exist."""
    before = sum(map(_tie, root_graphs(model)))
    try:
        yield
    finally:
        if before and (lost := before - sum(_untie(g, model) for g in root_graphs(model))) > 0:
            notices.append(
                f"{lost} of {before} quantization annotations went with the tensors that they name"
            )


def is_annotated(value: ir.Value) -> bool:
    return has_mark(value, _NAMES)


def are_annotated_apart(old: ir.Value, new: ir.Value) -> bool:
    """Whether these are equal stored numbers that stand for different real ones."""
    if not (old.is_initializer() and has_marks(old) and has_marks(new)):
        return False
    return _NAMES in old.meta and _NAMES in new.meta and old.meta[_NAMES] != new.meta[_NAMES]


def pass_annotations(old: ir.Value, new: ir.Value) -> None:
    """`new` is about to stand for `old`."""
    if not has_marks(old):
        return
    if HELD in old.meta and old.producer() is not None:  # an initializer can stay as it is
        new.meta[HELD] = new.meta.get(HELD, frozenset()) | old.meta.pop(HELD)
    # What one branch says of a tensor need not hold outside it, unless that is a constant.
    is_alike = new.graph is old.graph or new.const_value is not None
    if _MARKS in old.meta and _NAMES not in new.meta and is_alike:
        new.meta.update({key: old.meta[key] for key in (_NAMES, _MARKS)})


def _scopes(graph: ir.Graph, *outer: ir.Graph) -> Iterator[tuple[ir.Graph, ...]]:
    """Each graph with those around it, innermost first."""
    yield graph, *outer
    for node in () if is_flat(graph) else graph:
        for inner in subgraphs(node):
            yield from _scopes(inner, graph, *outer)


def _tie(root: ir.Graph) -> int:
    """Mark the parameters, and count the annotations."""
    scopes = list(_scopes(root))
    annotated = [
        (value, scope)
        for scope in scopes
        for value in with_marks(defined(scope[0]))
        if value.meta.get(_NAMES)
    ]
    if not annotated:
        return 0
    named = {graph: {value.name: value for value in defined(graph)} for graph, *_ in scopes}
    for value, scope in annotated:
        # One that was written in a subgraph, of an outer tensor, may name that subgraph's values.
        found = ChainMap(*(named[graph] for graph in scope), *named.values())
        value.meta[_MARKS] = {
            role: _hold(found[name]) if name and name in found else _Mark(name, None)
            for role, name in value.meta[_NAMES].items()
        }
        if value.is_initializer() and not is_used(value):
            value.meta[_MARKS][None] = _hold(value)  # it is there for the annotation alone
    return len(annotated)


def _hold(value: ir.Value) -> _Mark:
    if HELD not in value.meta:
        tensor = None if value.is_graph_input() else value.const_value
        value.meta[HELD] = frozenset([_Mark(str(value.name), tensor)])
    mark: _Mark = next(iter(value.meta[HELD]))
    return mark


def _untie(root: ir.Graph, model: ir.Model) -> int:
    """Write today's names into the annotations, and count those that are left."""
    names = Names(root, all_nodes(root)).values
    held: dict[ir.Graph, dict[_Mark, ir.Value]] = {}
    needed: set[ir.Value] = set()
    count = 0
    for scope in _scopes(root):
        graph, values = scope[0], with_marks(defined(scope[0]))
        held[graph] = {mark: value for value in values for mark in value.meta.pop(HELD, ())}
        visible = ChainMap(*(held[around] for around in scope))
        for value in values:
            if (marks := value.meta.pop(_MARKS, None)) is None:
                continue
            missing = [mark for mark in dict.fromkeys(marks.values()) if mark not in visible]
            can_store = model.ir_version >= _FREE_INITIALIZERS and (
                len(scope) > 1 or root is model.graph
            )
            if missing and not (can_store and all(mark.tensor is not None for mark in missing)):
                del value.meta[_NAMES]
                continue
            for mark in missing:
                visible[mark] = ir.Value(name=names.fresh(mark.name), const_value=mark.tensor)
                graph.register_initializer(visible[mark])
            needed.update(visible[mark] for mark in marks.values())
            value.meta[_NAMES] = {role: visible[marks[role]].name for role in value.meta[_NAMES]}
            count += 1
    for graph, parameters in held.items():
        for value in set(parameters.values()) - needed:
            if value.is_initializer() and not (is_used(value) or value.is_graph_input()):
                del graph.initializers[str(value.name)]
    return count
