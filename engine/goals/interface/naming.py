"""Finds the tensors that a user names, and renames inputs and outputs."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

import onnx_ir as ir

from onnx_rules.dsl.dotted_names import suggestion

from ... import phrases
from ...errors import GoalError
from ...graph.names import Names
from ...graph.traversal import all_nodes, defined, scopes

_OFFERED = 3  # near names
_LISTED = 8
_T = TypeVar("_T")


def tensors(graph: ir.Graph) -> dict[str, ir.Value]:
    return {value.name: value for value in defined(graph) if value.name}


def interface(graph: ir.Graph) -> dict[str, ir.Value]:
    return {str(value.name): value for value in (*graph.inputs, *graph.outputs)}


def require_tensors(graph: ir.Graph, names: Iterable[str], more: Iterable[str] = ()) -> None:
    """Each name must be that of a tensor of the main graph, or one of `more`."""
    known = [*tensors(graph), *more]
    present = set(known)
    if problems := [_lacking(name, graph, known) for name in names if name not in present]:
        raise GoalError("\n".join(dict.fromkeys(problems)))


def _lacking(name: str, graph: ir.Graph, known: list[str]) -> str:
    for node in (node for node in graph if node.name == name):
        made = listed(value.name for value in node.outputs if value.name)
        return f"{name!r} is a node, not a tensor; it computes {made}"
    if name.rpartition(".")[0] in known and (spelled := suggestion(name)):
        return f"the model has no tensor {name!r}; in an expression, write {spelled}"
    hint = nearest_names(name, known) or f"its inputs and outputs are {listed(interface(graph))}"
    return f"the model has no tensor {name!r}; {hint}"


def pick(name: str, among: Mapping[str, _T], what: str) -> _T:
    """`what` says what they are, such as "input"."""
    if name not in among:
        hint = nearest_names(name, among) or f"it has {listed(among) or 'none'}"
        raise GoalError(f"the model has no {what} {name!r}; {hint}")
    return among[name]


def nearest_names(name: str, known: Iterable[str]) -> str:
    """Exporters' names are long, so those that hold the given one count too."""
    wanted, by_lower = name.lower()[:200], {other.lower(): other for other in known}
    holding = sorted((other for other in by_lower if wanted in other), key=len)
    close = difflib.get_close_matches(wanted, by_lower, _OFFERED)
    offered = list(dict.fromkeys([*close[:1], *holding, *close]))[:_OFFERED]
    return f"did you mean {' or '.join(by_lower[other] for other in offered)}?" if offered else ""


def listed(names: Iterable[str]) -> str:
    return phrases.listed(names, _LISTED)


def rename(graph: ir.Graph, wanted: Mapping[str, str]) -> None:
    """All at once, so that two can swap. A value inside that has a new name gives way."""
    ends = interface(graph)
    renamed = {pick(old, ends, "input or output"): new for old, new in wanted.items()}
    for name, count in Counter(wanted.get(name, name) for name in ends).items():
        if count > 1:
            raise GoalError(f"two of the model's inputs and outputs would be named {name!r}")
    taken = set(wanted.values())
    names = make_room(graph, taken, keep=renamed)
    for value in renamed:
        value.name = names.values.fresh(f"{value.name}/renamed")
    for value, name in renamed.items():
        value.name = name


def make_room(graph: ir.Graph, wanted: set[str], keep: Iterable[ir.Value] = ()) -> Names:
    """Give other names to the values that have these, in any scope."""
    nodes, kept = all_nodes(graph), set(keep)
    names = Names(graph, nodes)
    for name in sorted(wanted):
        names.values.fresh(name)
    for scope in scopes(graph, nodes):
        for value in defined(scope):
            if value.name in wanted and value not in kept:
                value.name = names.values.fresh(value.name)
    return names
