"""Rules that keep the value they match, as in `y => f(y)`, and how often each may do so.

Such a rule would match again forever. It applies once to a value, and then neither to what it has
built nor to what other rules make of that value.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.source import Span

from ..graph.body import Body, is_loose_constant
from ..graph.places import FORMER_NAME, inherit_place
from ..graph.traversal import all_nodes, defined, is_used, scopes
from .observer import Site


class Wrapped:
    """Knows for each value which rules have wrapped it. One of unknown origin is left alone."""

    def __init__(self) -> None:
        self._by: dict[ir.Value, frozenset[Span]] = {}
        self._surveyed: set[ir.Graph | None] = set()

    def allows(self, rule: Rule, values: Sequence[ir.Value], body: Body) -> bool:
        if body.graph not in self._surveyed:
            self._surveyed.add(body.graph)
            graphs = scopes(body.graph, body.nodes())
            self._by |= {value: frozenset() for graph in graphs for value in defined(graph)}
        return all(value in self._by and rule.span not in self._by[value] for value in values)

    def has_wrapped(self, rule: Rule, value: ir.Value) -> bool:
        return rule.span in self._by.get(value, ())

    def record(self, site: Site) -> None:
        """Call before the splice."""
        if site.wraps:
            for value in site.old:
                self._by[value] |= {site.rule.span}
        elif self._by:
            earlier = [self._by.get(value) for node in site.matched for value in node.outputs]
            if None not in earlier:
                rules = frozenset[Span]().union(*filter(None, earlier))
                self._by |= {v: rules for node in all_nodes(site.nodes) for v in node.outputs}

    def copy(self, nodes: Sequence[ir.Node], copies: Sequence[ir.Node]) -> None:
        if nodes and nodes[0].graph in self._surveyed:
            self._surveyed.add(copies[0].graph)
        for node, copy in zip(nodes, copies, strict=True) if self._by else ():
            pairs = zip(node.outputs, copy.outputs, strict=False)
            self._by |= {new: self._by[old] for old, new in pairs if old in self._by}


def splice_around(site: Site, stem: str) -> list[ir.Node]:
    """Give the new values to the other readers. Only a graph's output passes its name on."""
    body, wrapper = site.body, all_nodes(site.nodes)
    maker = site.old[0].producer()
    if maker is not None and site.nodes:
        body.insert(maker, site.nodes, stem)
    elif site.nodes:
        body.add(site.nodes, str(site.old[0].name), at_start=True, graph=site.old[0].graph)
        inherit_place(site.node, wrapper)
    for old, new in zip(site.old, site.new, strict=True):
        own = [(n, i) for n in wrapper for i, value in enumerate(n.inputs) if value is old]
        name, is_output, is_stored = old.name, old.is_graph_output(), is_loose_constant(new)
        for node, position in own:
            node.replace_input_with(position, None)
        body.replace(old, new, takes_name=is_output and new.producer() in site.nodes)
        for node, position in own:
            node.replace_input_with(position, old)
        if is_output and old.name == name:
            old.meta.setdefault(FORMER_NAME, name)
            old.name = body.names.values.fresh(f"{name}/unwrapped")
        if is_stored and old.is_initializer() and not is_used(old):
            body.remove_unused([old])
            new.name = name if old.graph is None else new.name
    return body.remove_unused([*site.new, *site.old])
