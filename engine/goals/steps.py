"""What the planner needs to know of one step of a chain: its cost, and which nodes it removes."""

from collections.abc import Iterator
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.terms import Literal

from ..graph.body import Body
from ..graph.reading import read_call
from ..graph.traversal import all_nodes, ancestors, readers, reads, subgraphs
from ..operators import Trait, record_of
from ..operators.decline import Decline
from ..operators.defaults import is_default
from ..operators.shapes import dims
from ..rewriting.observer import Site

LEAST_COST = 0.5  # that of a view
_NODES_AROUND = 12


def rule_cost(rule: Rule) -> float:
    """Exact rules come first, then those with the smallest error bound.

    Shorter chains break ties.
    """
    tolerance = rule.tolerance.value if isinstance(rule.tolerance, Literal) else None
    return 0.01 + (100 if rule.caveat else 0) + 1e6 * (tolerance or 0)


def node_cost(node: ir.Node, site: Site) -> float:
    """A node counts as one, and more if its result is larger than the one that is replaced."""
    if record_of(node).has(Trait.VIEW):
        return LEAST_COST
    shapes = [site.body.facts.shape(value) for value in (node.outputs[0], *site.old[:1])]
    new, old = (dims.product(shape or ()) for shape in (shapes[0], shapes[-1]))
    return max(1.0, new / max(old, 1) / 4) if isinstance(new, int) and isinstance(old, int) else 1.0


def nodes_saved(site: Site) -> int:
    matched = set(site.matched)
    going = (n for n in matched if all(matched.issuperset(readers(v)) for v in n.outputs))
    return len({site.node, *going})


def inherited_operators(site: Site) -> set[ir.OperatorIdentifier]:
    """What a step only copies: the plain nodes of a body, and a loop that it passes through."""
    holders = [node for node in site.matched if subgraphs(node)]
    inside = (node for node in all_nodes(holders) if not subgraphs(node))
    return {node.op_identifier() for node in (*inside, *holders) if node is not site.node}


def carries_sequence(loop: ir.Node, maker: ir.Node, body: Body) -> bool:
    given = (value for value in maker.outputs if value in loop.inputs)
    return bool(subgraphs(loop)) and any(body.facts.of(value).members for value in given)


def only_unrolls(site: Site) -> bool:
    """Whether its nodes with bodies are all of kinds that the replaced node held."""
    nested = {node.op_type for node in all_nodes([site.node])[1:]}
    return all(node.op_type in nested for node in site.nodes if subgraphs(node))


def only_respells_defaults(site: Site) -> bool:
    """Whether the step rebuilds its node with nothing but defaults written out or left out."""
    if [node.op_identifier() for node in site.nodes] != [site.node.op_identifier()]:
        return False
    try:
        old, new = (read_call(node, site.body) for node in (site.node, site.nodes[0]))
    except Decline:
        return False
    return all(
        all(name not in call.arguments or is_default(call, name) for call in (old, new))
        for name in {*old.arguments, *new.arguments}
        if old.arguments.get(name) != new.arguments.get(name)
    )


def kind(node: ir.Node, body: Body) -> object:
    """A key that is equal for nodes of one replacement that can be lowered alike."""
    if is_adapter(node) or subgraphs(node):  # what becomes of these depends on more
        return node
    facts, settings = body.facts, repr([(a.name, a.value) for a in node.attributes.values()])
    inputs = ((facts.of(v), facts.is_constant(v), _maker(v)) if v else None for v in node.inputs)
    return node.op_identifier(), settings, *inputs


def _maker(value: ir.Value) -> str | None:
    node = value.producer()
    return None if node is None else node.op_type


def surroundings(node: ir.Node, body: Body) -> object:
    """The node's context. While that stays the same, a node without a lowering still has none."""
    near = [
        *islice(ancestors(reads(node)), _NODES_AROUND),
        *islice(descendants(node), _NODES_AROUND),
    ]
    known = [(body.facts.of(value), body.facts.is_constant(value)) for value in reads(node)]
    return known, [(other, other.version, tuple(other.inputs)) for other in (node, *near)]


def is_adapter(node: ir.Node) -> bool:
    """Whether the node only changes shape or type.

    Two adapters may cancel, and take a rejected value with them.
    """
    return record_of(node).has(Trait.VIEW | Trait.CASTS)


def ends_in_adapter(site: Site, node: ir.Node) -> bool:
    """Whether the node is the adapter that gives a rejected result to the readers that still need
    it.
    """
    return is_adapter(node) and node.outputs[0] in site.new and not is_adapter(site.node)


def is_cast(node: ir.Node) -> bool:
    return record_of(node).has(Trait.CASTS)


def across_cast(site: Site, node: ir.Node) -> list[ir.Node] | None:
    """If the node is a Cast at the border of a replacement, the nodes on its far side."""
    if not is_cast(node):
        return None
    if node.outputs[0] in site.new and not is_cast(site.node):
        old = site.old[site.new.index(node.outputs[0])]
        return None if old.is_graph_output() else list(readers(old))
    source = node.inputs[0]
    maker = source.producer() if source else None
    is_same = is_cast(site.node) and source is site.node.inputs[0]
    return None if maker is None or maker in site.nodes or is_same else [maker]


def reads_through_adapters(site: Site, source: ir.Node) -> bool:
    direct = (node for node in site.nodes if not set(source.outputs).isdisjoint(reads(node)))
    return all(map(is_adapter, direct))


def does_without(unwanted: ir.Node, site: Site) -> bool:
    read = [*site.new, *(value for node in site.nodes for value in reads(node))]
    return unwanted in site.matched and set(unwanted.outputs).isdisjoint(read)


def absorbs(unwanted: ir.Node, site: Site) -> bool:
    """Whether the node goes with the match, and so do those between it and the match's end."""
    between = (node for node in site.matched if node is not site.node)
    inner = [n for n in between if n is unwanted or unwanted in _upstream_in(site, n)]
    return does_without(unwanted, site) and all(
        does_without(node, site)
        and not value.is_graph_output()
        and set(readers(value)) <= set(site.matched)
        for node in inner
        for value in node.outputs
    )


def _upstream_in(site: Site, node: ir.Node) -> list[ir.Node]:
    found = [node]
    for later in found:
        sources = (value.producer() for value in reads(later))
        found += [n for n in dict.fromkeys(sources) if n and n in site.matched and n not in found]
    return found


def descendants(node: ir.Node) -> Iterator[ir.Node]:
    """Yield the node's descendants, the nearest first."""
    found = [node]
    for earlier in found:
        for later in (reader for value in earlier.outputs for reader in readers(value)):
            if later not in found:
                found.append(later)
                yield later
