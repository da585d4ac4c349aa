"""Symbolic sizes on the runs that a rule assumes."""

from typing import Any

from onnx_rules import builds_nodes
from onnx_rules.operators.shapes import dims
from onnx_rules.operators.shapes.polynomial import Atom, Dim, Symbolic, terms_of


@builds_nodes  # Only such a function is given symbolic sizes.
def given_nonzero(op: Any, sizes: list[Dim], nonzero: list[Dim]) -> list[Dim]:
    """What `sizes` come to where none of `nonzero` is 0.

    Reshape copies a size where its target holds a 0, so a size that has been through a computed
    target is known to be the one that was asked for only if that is not 0.
    """
    count = dims.product(nonzero)

    def size(dim: Dim) -> Dim:
        terms = terms_of(dim).items()
        return sum(dims.product([factor, *map(part, atoms)]) for atoms, factor in terms)

    def part(atom: Atom) -> Dim:
        if atom.label == "nonzero_or":
            wanted = size(atom.operands[0])
            if dims.vanishes_with(count, wanted):
                return wanted
        if atom.label == "floordiv" and (divisor := size(atom.operands[1])) != 0:
            return size(atom.operands[0]) // divisor
        return Symbolic({(atom,): 1})

    return [size(dim) for dim in sizes]
