"""Questions about dimensions, and the functions of them that no polynomial says.

A dimension may be 0. Every answer holds on each run on which the model does not fail.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable

from .polynomial import (
    Atom,
    Dim,
    Symbolic,
    bounds,
    exact_quotient,
    opaque,
    operands_of,
    terms_of,
    unknown,
)

_PROOF_DEPTH = 3
_MAX_OPERANDS = 8


def named(name: str) -> Dim:
    """The one size of this name, wherever it occurs."""
    return opaque(name, (), 0, math.inf)


def labelled(name: str) -> Dim:
    """A new size of an input. It is shown by this name, and equals no other size that is."""
    return size_of(Atom(name))


def by_name(dim: Dim) -> Dim:
    """What a size would be if all sizes of one name were equal, which nothing guarantees."""
    return substitution(lambda a: named(a.label) if a.label and not a.operands else None)(dim)


def product(dims: Iterable[Dim]) -> Dim:
    number, symbols = 1, []
    for dim in dims:
        if isinstance(dim, Symbolic):
            symbols.append(dim)
        else:
            number *= dim
    result: Dim = number
    for symbol in symbols:
        result = symbol * result
    return result


def equal(a: Dim, b: Dim) -> bool | None:
    """Whether a == b; None if that is not known."""
    if a == b:
        return True
    gap = a - b
    if not isinstance(gap, Symbolic):
        return gap == 0
    stride = math.gcd(*(factor for monomial, factor in gap.terms.items() if monomial))
    if gap.terms.get((), 0) % stride or at_least(gap, 1) or at_least(-gap, 1):
        return False
    return None


def less(a: Dim, b: Dim) -> bool | None:
    """Whether a < b; None if that is not known."""
    if at_least(b - a, 1):
        return True
    return False if at_least(a - b, 0) else None


def at_least(dim: Dim, floor: int, depth: int = _PROOF_DEPTH) -> bool:
    """Whether dim >= floor is proven."""
    low, high = bounds(dim)
    if low >= floor or high < floor or not depth:
        return low >= floor
    for monomial, factor in terms_of(dim).items():
        if len(monomial) != 1 or not monomial[0].operands:
            continue
        (atom,) = monomial
        rest = dim - Symbolic({monomial: factor})
        if atom.label in ("min", "max", "broadcast"):
            # The atom is one of its operands; a minimum or maximum is also bounded by each.
            # A broadcast that is not 0 is a maximum.
            kind = "max" if atom.label == "broadcast" and atom.low > 0 else atom.label
            bounded = kind == ("max" if factor > 0 else "min")
            cases = (at_least(rest + factor * x, floor, depth - 1) for x in atom.operands)
            if any(cases) if bounded else all(cases):
                return True
        elif atom.label == "floordiv" and isinstance(by := atom.operands[1], int):
            least = atom.operands[0] - (by - 1 if factor > 0 else 0)
            if at_least(rest * by + factor * least, (floor - 1) * by + 1, depth - 1):
                return True
    return False


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b - a, 0):
        return a
    if at_least(a - b, 0):
        return b
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _symmetric("min", a, b, min(lows), min(highs))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a - b, 0):
        return a
    if at_least(b - a, 0):
        return b
    lows, highs = zip(bounds(a), bounds(b), strict=True)
    return _symmetric("max", a, b, max(lows), max(highs))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that a and b broadcast to, given that they do. Not their maximum: 0 and 1 give 0."""
    if a is b or b == 1 or a == b:
        return a
    if a == 1 or not isinstance(b, Symbolic):
        return b
    if not isinstance(a, Symbolic) or _absorbs(a, b):
        return a
    if _absorbs(b, a):
        return b
    fixed = [dim for dim in (a, b) if equal(dim, 1) is False]
    if fixed:
        return min(fixed, key=vagueness)
    return _symmetric("broadcast", a, b, 0, math.inf)


def _absorbs(a: Dim, b: Dim) -> bool:
    """Whether b is 1 wherever a is 1, so that broadcasting them can only give a."""
    within = operands_of(a, "broadcast")
    if within and all(x in within for x in operands_of(b, "broadcast") or (b,)):
        return True
    if a in (operands := operands_of(b, "min")):
        return all(x == a or at_least(x, 1) for x in operands)
    if operands := operands_of(b, "nonzero_or"):
        return operands[0] == a
    return False


def stays_in_broadcast(had: Dim, size: Dim) -> bool:
    """Whether `had` must equal `size` if it broadcasts to it, as it is 1 only where that is."""
    operands = operands_of(had, "min")
    return had == size or (size in operands and all(x == size or at_least(x, 2) for x in operands))


def vanishes_with(a: Dim, b: Dim) -> bool:
    """Whether a is proven to be 0 wherever b is."""
    if a == b or exact_quotient(a, b) is not None:
        return True
    if not isinstance(b, Symbolic):
        return False
    rest: Dim = b
    for atom in set(b.atoms()):
        factor = Symbolic({(atom,): 1})
        while exact_quotient(a, factor) is not None and (part := exact_quotient(rest, factor)):
            rest = part
    return equal(rest, 0) is False


def nonzero_or(a: Dim, b: Dim) -> Dim:
    """`a or b` for two sizes: what Reshape makes of a target that may be 0."""
    if a == 0:
        return b
    if a == b or b == 0 or at_least(a, 1):
        return a
    return opaque("nonzero_or", (a, b), 1 if at_least(b, 1) else 0, math.inf)


def _symmetric(label: str, a: Dim, b: Dim, low: float, high: float) -> Dim:
    operands = {x for dim in (a, b) for x in operands_of(dim, label) or (dim,)}
    if len(operands) > _MAX_OPERANDS:
        return unknown(low, high)
    return opaque(label, tuple(sorted(operands, key=_order)), low, high)


def _order(dim: Dim) -> list[tuple[list[int], int]]:
    return sorted(([atom.serial for atom in m], k) for m, k in terms_of(dim).items())[::-1]


def vagueness(dim: Dim) -> tuple[int, int]:
    """Of two ways to write one number, the less vague says more."""
    if not isinstance(dim, Symbolic):
        return 0, 0
    return max(atom.age for atom in dim.atoms()), max(atom.depth for atom in dim.atoms())


def ceil_divide(a: Dim, b: int) -> Dim:
    return (a + b - 1) // b if b > 0 else (-a - b - 1) // -b


def atom_of(dim: Dim) -> Atom | None:
    """The atom that a size is, if it is no more than one."""
    atom = next(iter(dim.atoms())) if isinstance(dim, Symbolic) else None
    return atom if atom and terms_of(dim) == {(atom,): 1} else None


def size_of(atom: Atom) -> Symbolic:
    return Symbolic({(atom,): 1})


def substitution(replace: Callable[[Atom], Dim | None]) -> Callable[[Dim], Dim]:
    """Says sizes anew with atoms replaced. For None an atom stays, with its operands said anew."""

    @functools.cache
    def part(atom: Atom) -> Dim:
        if (found := replace(atom)) is not None:
            return found
        operands = tuple(map(size, atom.operands))
        with contextlib.suppress(ZeroDivisionError):
            if operands != atom.operands:
                return functools.reduce(_FUNCTIONS[atom.label], operands)
        return Symbolic({(atom,): 1})

    def size(dim: Dim) -> Dim:
        terms = terms_of(dim).items()
        return sum(product([factor, *map(part, atoms)]) for atoms, factor in terms)

    return size


# What the labels of atoms mean. A `value` has one operand, which it equals.
_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "nonzero_or": nonzero_or,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "value": operator.add,
}
