"""Brings the tensors of an If's branch into the main graph, so that the flags can name them.

Unlike the pass `inline_known_branch`, this keeps the name of every tensor in the branch.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from ...errors import GoalError
from ...graph import value_info
from ...graph.body import Body
from ...graph.control import taken_branch
from ...graph.facts import Facts, FindRecord
from ...graph.traversal import all_nodes, ancestors, defined, label, reads, scopes, subgraphs
from ...operators.shapes.fact import followed_size
from ...report import Firing
from .naming import listed, make_room, tensors

_Path = Sequence[tuple[ir.Node, ir.Graph]]  # each node with its subgraph, outermost first
_MOST_TRIALS = 256  # of values for the inputs that decide a branch


def inline_holders(model: ir.Model, names: Collection[str], declared: FindRecord) -> list[Firing]:
    """Replace each If by the branch that it is known to take, if that holds one of these names."""
    graph, firings = model.graph, list[Firing]()
    while wanted := set(names) - tensors(graph).keys():
        body = Body(model, declared=declared)
        taken = ((node, taken_branch(node, node.inputs, body.facts)) for node in graph)
        found = {
            (node, branch): held
            for node, branch in taken
            if branch is not None and (held := sorted(wanted & _names_within(branch)))
        }
        if not found:
            break
        for name, count in Counter(itertools.chain(*found.values())).items():
            if count > 1:
                raise GoalError(f"the branches of {count} Ifs each have a tensor named {name!r}")
        for node, branch in found:
            firings.append(Firing("inline_known_branch", label(node)))
            _inline(Body(model, declared=declared), node, branch, wanted)
    # Where its branches differ, an If hides shapes, so nothing checked those declared behind it.
    facts = Body(model, declared=declared).facts
    for value in (value for node in graph for value in node.outputs) if firings else ():
        value_info.correct_shape(value, facts.shape(value))
    return firings


def _names_within(graph: ir.Graph) -> set[str]:
    return {name for scope in scopes(graph, all_nodes(graph)) for name in tensors(scope)}


def _paths(graph: ir.Graph, name: str) -> Iterator[_Path]:
    """The ways into the subgraphs that have a tensor of this name."""
    for node in graph:
        for inner in subgraphs(node):
            if name in tensors(inner):
                yield [(node, inner)]
            yield from ([(node, inner), *rest] for rest in _paths(inner, name))


def _inline(body: Body, node: ir.Node, branch: ir.Graph, wanted: set[str]) -> None:
    graph, outer = body.graph, tensors(body.graph)
    moved, nodes, results = defined(branch), list(branch), list(branch.outputs)
    names = make_room(graph, {str(v.name) for v in moved if v.name} - outer.keys(), keep=moved)
    for value in (value for value in moved if value.name in outer):
        value.name = names.values.fresh(str(value.name))
    node_names = {other.name for other in graph}
    for part in (part for part in nodes if part.name and part.name in node_names):
        part.name = names.nodes.fresh(str(part.name))
    branch.outputs.clear()
    branch.remove(nodes)
    graph.insert_before(node, nodes)
    for name in list(branch.initializers):
        body.store(branch.initializers.pop(name), name)
    unclaimed = {value for part in nodes for value in part.outputs if value.name not in wanted}
    for old, new in zip(node.outputs, results, strict=True):
        if not old.name:
            continue
        if new not in unclaimed:
            alias = ir.Node("", "Identity", [new], name=names.nodes.fresh(f"{label(node)}/result"))
            graph.insert_before(node, alias)
            new = alias.outputs[0]
        unclaimed.discard(new)
        new.name, new.type, new.shape = old.name, old.type or new.type, old.shape or new.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    body.remove_unused(node.outputs)


def why_out_of_reach(body: Body, name: str, frozen: Collection[str]) -> str | None:
    """For a tensor that lies in a subgraph: where, and which flag would bring it out."""
    paths = list(_paths(body.graph, name))
    if not paths:
        return None
    through_ifs = [path for path in paths if all(node.op_type == "If" for node, _ in path)]
    if not through_ifs:
        node = next(node for node, _ in paths[0] if node.op_type != "If")
        return f"{_inside(name, node)}, out of the main graph's reach"
    place = _inside(name, through_ifs[0][0][0])
    if flags := list(dict.fromkeys(filter(None, (_freezing(body, p) for p in through_ifs)))):
        return f"{place}; {' or '.join(flags)} takes its branch, and brings it into reach"
    path, graph = through_ifs[0], body.graph
    deciding = _upstream(path)
    inputs = listed(value.name or "" for value in graph.inputs if value in deciding)
    if inputs and not any(taken_branch(n, n.inputs, body.facts) not in (None, b) for n, b in path):
        return f"{place}; its branch must be decided first, by --freeze or --shape for {inputs}"
    values = listed(name for name in frozen if graph.initializers.get(name) in deciding)
    advice = f"; give --freeze another value for {values}" if values else ""
    return f"{place}, in a branch that is not known to be taken{advice}"


def _inside(name: str, node: ir.Node) -> str:
    return f"the tensor {name!r} lies inside the {node.op_type} at {label(node)}"


def _upstream(path: _Path) -> set[ir.Value]:
    """The conditions of these Ifs, and all that they are computed from."""
    conditions = [value for node, _ in path for value in node.inputs if value]
    return {*conditions, *(value for node in ancestors(conditions) for value in reads(node))}


def _freezing(body: Body, path: _Path) -> str | None:
    """The `--freeze` flags with which these branches are taken, if single numbers can do that."""
    facts, deciding = body.facts, _upstream(path)
    compared = {n for v in deciding for n in facts.of(v).elements or () if isinstance(n, int)}
    numbers = sorted({0, 1, *compared, *(number + 1 for number in compared)}, key=abs)
    choices = {
        value: [0, 1] if value.dtype == ir.DataType.BOOL else numbers
        for value in body.graph.inputs
        if value in deciding and followed_size(value.dtype, facts.shape(value)) == 1
    }
    for chosen in itertools.islice(itertools.product(*choices.values()), _MOST_TRIALS):
        values = dict(zip(choices, chosen, strict=True))
        if values and _takes(path, facts, values):
            return " ".join(
                f"--freeze {v.name}={('false', 'true')[n] if v.dtype == ir.DataType.BOOL else n}"
                for v, n in values.items()
            )
    return None


def _takes(path: _Path, facts: Facts, values: dict[ir.Value, int]) -> bool:
    frozen = facts.beside({v: facts.of(v)._replace(elements=(n,)) for v, n in values.items()})
    return all(taken_branch(node, node.inputs, frozen) is branch for node, branch in path)
