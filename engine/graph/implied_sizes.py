"""Finds sizes that the nodes of a graph force to be equal, wherever in the graph they are read.

Some operators take only equal sizes. Exporters also split heads with a target such as
`[batch, length, -1, 64]`, and read `length` from another input than the data's. The -1 is then a
ratio of sizes, and only the nodes further on show that it is a number.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations

import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET, OLDEST_OPSET

from ..operators import Trait, record_of
from ..operators.inference import Inference
from ..operators.shapes import Dim, Symbolic, dims
from ..operators.shapes.polynomial import Atom, Monomial, operands_of, terms_of
from ..operators.ties import ties
from .facts import Facts
from .traversal import ancestors

# The factors of a numerator and of a denominator. None of those of the denominator is 0.
_Ratio = tuple[Monomial, Monomial]
# These fail unless their tied sizes are equal. Concat does not, if one of its inputs is empty.
_STRICT = frozenset(["MatMul", "Gemm", "ScatterND"])


def implied_sizes(graph: ir.Graph, facts: Facts) -> dict[Atom, Dim]:
    """What some atoms equal on every run of the main graph that does not fail."""
    if not (OLDEST_OPSET <= facts.opsets[""] <= LANGUAGE_OPSET and _has_namesakes(graph, facts)):
        return {}
    # A node of a subgraph may never run, and a runtime may skip one that no output needs.
    needed = set(ancestors(graph.outputs))
    nodes = [node for node in graph if node in needed and not node.domain]
    quotients = _quotients(nodes, facts)
    possible: dict[_Ratio, set[Fraction]] = {}
    for node in nodes if quotients else ():
        for size, numbers in _demands(facts.site(node)):
            (atoms, factor), *others = size.terms.items()
            if not others and len(atoms) == 1 and atoms[0] in quotients:
                scale, ratio = quotients[atoms[0]]
                values = {number / (factor * scale) for number in numbers}
                possible[ratio] = possible.get(ratio, values) & values
    known = {ratio: min(values) for ratio, values in possible.items() if len(values) == 1}
    found: dict[Atom, Dim] = {}
    for atom, (scale, ratio) in quotients.items():
        if ratio in known and (quotient := scale * known[ratio]).denominator == 1:
            found[atom] = int(quotient)
    ones = [ratio for ratio, value in known.items() if value == 1]
    ones += (pair for node in nodes if node.op_type in _STRICT for pair in _tied(facts.site(node)))
    return found | _equal_factors(list(dict.fromkeys(ones)))


def _has_namesakes(graph: ir.Graph, facts: Facts) -> bool:
    """Whether the inputs have sizes that are likely to be equal, so that the search may pay."""
    sizes = {size for value in graph.inputs for size in facts.shape(value) or ()}
    return len(set(map(dims.by_name, sizes))) < len(sizes)


def _tied(site: Inference) -> Iterator[_Ratio]:
    for tie in ties(site):
        sizes = {site.shape(m.input)[m.axis] for m in tie if not m.broadcasts}
        atoms = sorted(atom for atom in map(dims.atom_of, sizes) if atom and not atom.age)
        yield from (((atoms[0],), (other,)) for other in atoms[1:])


def _quotients(nodes: list[ir.Node], facts: Facts) -> dict[Atom, tuple[Fraction, _Ratio]]:
    """Each -1 that is no polynomial, as a number times a ratio. Reshape leaves no remainder."""
    found = {}
    for node in nodes:
        if node.op_type != "Reshape" or len(node.inputs) != 2:
            continue
        site, shape = facts.site(node), facts.shape(node.outputs[0])
        before, target = site.inputs[0].shape, site.inputs[1].elements
        if before is None or shape is None or target is None or -1 not in target:
            continue
        axis = target.index(-1)
        operands = dims.product(before), dims.product(shape[:axis] + shape[axis + 1 :])
        atom = dims.atom_of(shape[axis])
        if atom is None or atom.age or operands_of(shape[axis], "floordiv") != operands:
            continue
        if all(len(terms_of(operand)) == 1 for operand in operands):
            (above, a), (below, b) = (next(iter(terms_of(x).items())) for x in operands)
            found[atom] = Fraction(a, b), _reduced(above, below)
    return found


def _reduced(above: Monomial, below: Monomial) -> _Ratio:
    left, right = [], list(below)
    for atom in above:
        if atom in right:
            right.remove(atom)
        else:
            left.append(atom)
    return tuple(left), tuple(right)


def _demands(site: Inference) -> Iterator[tuple[Symbolic, set[int]]]:
    """Sizes of the node's inputs, each with the only numbers at which the node runs."""
    groups: list[list[tuple[Dim | None, bool]]] = []  # sizes, and whether a 1 broadcasts there
    if record_of(site.node).has(Trait.BROADCASTING) or site.node.op_type == "MatMul":
        for tie in ties(site):
            groups.append([(site.shape(m.input)[m.axis], m.broadcasts) for m in tie])
    elif site.node.op_type == "Expand":
        shape, target = site.input(0).shape or (), site.input(1).elements or ()
        groups = [[(a, True), (b, True)] for a, b in zip(shape[::-1], target[::-1], strict=False)]
    for group in groups:
        for (size, broadcasts), (number, _) in permutations(group, 2):
            if isinstance(size, Symbolic) and isinstance(number, int) and number > 1:
                yield size, {1, number} if broadcasts else {number}


def _equal_factors(ratios: list[_Ratio]) -> dict[Atom, Dim]:
    """Pair up the factors of ratios that are 1. One that is solved may settle another."""
    found: dict[Atom, Atom] = {}

    def resolved(atom: Atom) -> Atom:
        while atom in found:
            atom = found[atom]
        return atom

    solved = -1
    while solved < len(found):
        solved = len(found)
        for above, below in ratios:
            left, right = _reduced(tuple(map(resolved, above)), tuple(map(resolved, below)))
            for pair in _pairs(left, right):
                simpler, other = sorted(map(resolved, pair), key=lambda x: (x.depth, x.serial))
                if simpler is not other:
                    found[other] = simpler
    return {atom: dims.size_of(resolved(atom)) for atom in found}


def _pairs(left: Monomial, right: Monomial) -> list[tuple[Atom, Atom]]:
    """The factors that must be equal if the two products are equal and positive."""
    if len(left) == len(right) == 1:
        return [(left[0], right[0])]
    # A positive broadcast is at least each of its operands, and no factor can make up for that.
    rest, pairs = list(right), []
    for atom in left:
        operands = operands_of(dims.size_of(atom), "broadcast")
        operand = next((other for other in rest if dims.size_of(other) in operands), None)
        if operand is None:
            return []
        rest.remove(operand)
        pairs.append((atom, operand))
    return [] if rest else pairs
