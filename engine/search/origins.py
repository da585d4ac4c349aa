"""Records where each node of a rewritten model comes from, so that a fault can be traced back."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import onnx_ir as ir

from ..graph.body import Body
from ..graph.traversal import all_nodes, label
from ..rewriting.observer import Observer, Site

_KEY = "onnx_rules.origin"  # in a node's `meta`, which copies keep and files do not


class Origin(NamedTuple):
    source: str  # the label of the original model's node
    steps: tuple[str, ...] = ()  # the rules and passes that led from there


def origin_of(node: ir.Node) -> Origin:
    origin: Origin = node.meta.get(_KEY) or Origin(label(node))
    return origin


class OriginRecorder(Observer):
    def rewriting(self, site: Site) -> None:
        _record(all_nodes(site.nodes), site.node, site.rule.name)

    def changing(self, step: str, body: Body, old: ir.Value, new: ir.Value) -> None:
        before, after = old.producer(), new.producer()
        if before and after and not new.uses():  # a node that was built for this step
            _record([after], before, step)

    def respelling(self, step: str, body: Body, node: ir.Node) -> AbstractContextManager[None]:
        _record([node], node, step)
        return nullcontext()


def _record(nodes: Iterable[ir.Node], replaced: ir.Node, step: str) -> None:
    source, steps = origin_of(replaced)
    origin = Origin(source, tuple(dict.fromkeys([*steps, step])))
    for node in nodes:
        node.meta[_KEY] = origin
