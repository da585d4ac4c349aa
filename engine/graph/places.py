"""Which modules of the source network a node lies in, by its name and its exporter's metadata."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

import onnx_ir as ir

from .control import Owners
from .traversal import label, model_nodes

# Each holds the text of a Python list: an entry for every enclosing module, then one for the node.
_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^']*)'")
#: In the `meta` of a function's copy, the function that it was made from.
ORIGINAL = "onnx_rules.original"
#: In the `meta` of a wrapped output, the name that it has passed on.
FORMER_NAME = "onnx_rules.former_name"


@dataclass(frozen=True)
class Module:
    path: str  # such as `encoder.layer.0`
    aliases: tuple[str, ...]  # its class, or the start that it gives to node names

    def matches(self, glob: str) -> bool:
        return any(matches(name, glob) for name in (self.path, *self.aliases))


def name_of(value: ir.Value) -> str:
    return str(value.meta.get(FORMER_NAME, value.name))


def matches(name: str, glob: str) -> bool:
    """A name with brackets in it also matches itself."""
    return name == glob or fnmatchcase(name, glob)


def modules_of(node: ir.Node) -> tuple[Module, ...]:
    """The outermost first."""
    if scopes := node.metadata_props.get(_SCOPES):
        return _modules_in_metadata(scopes, node.metadata_props.get(_CLASSES, ""))
    return _modules_in_name(label(node).rpartition("/")[0])


def has_place(node: ir.Node) -> bool:
    """False for the helper nodes that an exporter adds without saying where."""
    return _SCOPES in node.metadata_props or "/" in label(node)


def place_in(node: ir.Node, paths: Iterable[str]) -> None:
    """State the modules of a node, as torch's exporter does."""
    node.metadata_props[_SCOPES] = repr([*paths, node.op_type])


def inherit_place(original: ir.Node, nodes: Iterable[ir.Node]) -> None:
    """New nodes lie in the modules of the node that they are built for."""
    stated = original.metadata_props
    for node in nodes if _SCOPES in stated else ():
        for key in (_SCOPES, _CLASSES) if _SCOPES not in node.metadata_props else ():
            if key in stated:
                node.metadata_props[key] = stated[key]


@lru_cache(maxsize=4096)
def _modules_in_metadata(scopes: str, classes: str) -> tuple[Module, ...]:
    paths, kinds = _QUOTED.findall(scopes)[:-1], _QUOTED.findall(classes)
    kinds += [""] * (len(paths) - len(kinds))
    return tuple(
        Module(path, (kind, kind.rpartition(".")[2]) if kind else ())
        for path, kind in zip(paths, kinds, strict=False)
    )


@lru_cache(maxsize=4096)
def _modules_in_name(prefix: str) -> tuple[Module, ...]:
    found, path, steps = [], list[str](), prefix.split("/")
    for count, step in enumerate(steps, 1):
        # torch names the members of a Sequential with their owner: `/layer1/layer1.0/`.
        if path and step.startswith(f"{path[-1]}."):
            path.pop()
        if step:
            path.append(step)
            found.append(Module(".".join(path), ("/".join(steps[:count]),)))
    return tuple(found)


def is_directly_inside(node: ir.Node, glob: str) -> bool:
    """`backbone.*` also holds the nodes that `backbone` computes itself."""
    in_module = (m.matches(glob) or matches(f"{m.path}.", glob) for m in modules_of(node))
    return matches(label(node), glob) or any(in_module)


class Places:
    """A node also lies where the If or Loop around it does, and the calls of its function."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._owners = model, Owners(model)
        self._of_graphs: dict[tuple[ir.Graph, str], bool | None] = {}

    def is_inside(self, node: ir.Node, glob: str) -> bool | None:
        """None in a function that is called both inside and outside."""
        if is_directly_inside(node, glob):
            return True
        graph = node.graph
        if graph is None or graph is self._model.graph:
            return False
        if (graph, glob) not in self._of_graphs:
            self._of_graphs[graph, glob] = False  # a function may call itself, to be refused later
            answers = {self.is_inside(outer, glob) for outer in self._around(graph)} or {False}
            self._of_graphs[graph, glob] = answers.pop() if len(answers) == 1 else None
        return self._of_graphs[graph, glob]

    def _around(self, graph: ir.Graph) -> list[ir.Node]:
        for function in self._model.functions.values():
            if function.graph is graph:
                called = function
                while called.identifier() not in self._calls and ORIGINAL in called.meta:
                    called = called.meta[ORIGINAL]
                return self._calls.get(called.identifier(), [])
        owner = self._owners.of(graph)
        return [owner] if owner else []

    @cached_property
    def _calls(self) -> dict[ir.OperatorIdentifier, list[ir.Node]]:
        found: dict[ir.OperatorIdentifier, list[ir.Node]] = {}
        for node in model_nodes(self._model):
            if node.op_identifier() in self._model.functions:
                found.setdefault(node.op_identifier(), []).append(node)
        return found


@dataclass(frozen=True)
class Scope:
    """The part of a model that `--inside` and `--outside` leave open to change."""

    inside: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.inside or self.outside)

    def holds(self, node: ir.Node, places: Places) -> bool:
        is_in = not self.inside or any(places.is_inside(node, glob) for glob in self.inside)
        return is_in and all(places.is_inside(node, glob) is False for glob in self.outside)


def place_names(model: ir.Model) -> Iterator[str]:
    """The paths and classes of all modules, and the names of all nodes."""
    nodes = model_nodes(model)
    for module in dict.fromkeys(module for node in nodes for module in modules_of(node)):
        yield from filter(None, (module.path, *module.aliases[-1:]))
    yield from map(label, nodes)
