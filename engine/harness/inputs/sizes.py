"""Chooses sizes for dynamic dimensions: a guess, repaired until the graph accepts it."""

from __future__ import annotations

import bisect
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...graph.body import opsets_of
from ...graph.facts import Facts
from ...graph.traversal import all_nodes
from ...operators.shapes import Fact, dims
from ...operators.shapes.polynomial import Atom, Dim, Symbolic, terms_of, unknown
from .constraints import Constraint, Relation, Size, constraints_of
from .feeds import Input, Shapes

Assignment = dict[Atom, int]

MOST_BYTES = 1 << 28  # of one tensor, unless the model needs more at its least sizes
_SCANNED = 1024  # larger sizes are found by bisection, or among the graph's own numbers
_LONGEST = 1 << 26
_MOST_TESTS = 30_000  # of constraints, to mend one guess
_MOST_FAILURES = 2  # after which a constraint is left unmet in further guesses
_DEEPEST = 50  # of an expression that is worth evaluating


class _Guess(NamedTuple):
    batch: int
    length: int
    growth: int = 0  # what each further named length adds, so that a mix-up of two shows
    only_last: bool = False  # the last axis of floats is long, as in sound; the others are batches


_SMALL = (_Guess(2, 7, growth=2), _Guess(3, 12), _Guess(2, 7), _Guess(1, 16))
# For what the facts do not see, as behind an operator without a record.
_LARGER = (
    _Guess(2, 32), _Guess(1, 64), _Guess(1, 224), _Guess(1, 256), _Guess(2, 1 << 9, only_last=True),
    _Guess(1, 1 << 14, only_last=True), _Guess(4, 4), _Guess(1, 1),
)  # fmt: skip


class _Variable(NamedTuple):
    is_batch: bool
    is_named: bool
    may_be_long: bool


class SizeSolver:
    def __init__(self, model: ir.Model, inputs: Sequence[Input]) -> None:
        self._graph = model.graph
        self._variables: dict[Atom, _Variable] = {}
        self._shapes = [tuple(self._dim(x, axis) for axis in range(len(x.dims))) for x in inputs]
        values = {value.name: value for value in model.graph.inputs}
        pairs = list(zip(inputs, self._shapes, strict=True))
        given = {values[x.name]: Fact(x.dtype, shape) for x, shape in pairs if not x.is_sequence}
        self.facts = Facts(model, opsets_of(model.graph), given)
        self.variables_in = functools.cache(self._variables_in)
        self._constraints = functools.cache(lambda graph: constraints_of(graph, self.facts))
        results = (value for node in all_nodes(model.graph) for value in node.outputs)
        tensors = {Fact(x.dtype, shape) for x, shape in pairs}
        tensors |= {Fact(*self.facts.of(value)[:2]) for value in results}
        self._bytes = {
            dims.product([*fact.shape, math.ceil(_width(fact.dtype))])
            for fact in tensors
            if fact.shape and all(self.variables_in(dim) is not None for dim in fact.shape)
        }
        #: The largest tensor, in bytes, where each dynamic dimension is 1.
        self.least_bytes = self._largest(dict.fromkeys(self._variables, 1))
        self.capped = False  # some constraint could have been met with more memory

    def options(
        self, relations: Sequence[Relation] = (), branches: Sequence[ir.Graph] = ()
    ) -> Iterator[Shapes]:
        """Shapes for the inputs, likeliest first, for a run that goes through `branches`."""
        graphs = (self._graph, *branches) if self._variables else ()
        wanted = [*relations, *(c for graph in graphs for c in self._constraints(graph))]
        guesses = [*map(self._guessed, _SMALL), *self._sums(), *map(self._guessed, _LARGER)]
        failures: Counter[Constraint] = Counter()
        repaired = (self._repaired(guess, wanted, failures) for guess in guesses)
        seen = set()
        # The plain guesses come last, in case a constraint is too strict.
        for choices in (repaired,) if relations else (repaired, guesses):
            for choice in choices:
                size = _size_at(choice)
                shapes = tuple(tuple(_number(size(d)) for d in shape) for shape in self._shapes)
                if shapes not in seen and self._fits(choice):
                    seen.add(shapes)
                    yield shapes

    def _dim(self, x: Input, axis: int) -> Dim:
        total: Dim = 0
        for part in map(str.strip, str(x.dims[axis]).split("+")):  # as in `past_length + length`
            if part.isdecimal():
                total += int(part)
                continue
            dim = dims.named(part) if part else unknown(of_input=True)
            atom = dims.atom_of(dim)
            assert atom
            is_batch = axis == 0 or "batch" in part.lower()
            may_be_long = axis == len(x.dims) - 1 and x.dtype.is_floating_point()
            variable = _Variable(is_batch, bool(part), may_be_long)
            self._variables.setdefault(atom, variable)
            total += dim
        return total

    def _variables_in(self, dim: Dim) -> frozenset[Atom] | None:
        """None if the dimension depends on more than the inputs' sizes."""
        found: set[Atom] = set()
        for atom in dim.atoms() if isinstance(dim, Symbolic) else ():
            if atom in self._variables:
                found.add(atom)
                continue
            if not atom.operands or atom.depth > _DEEPEST:
                return None
            for inner in map(self.variables_in, atom.operands):
                if inner is None:
                    return None
                found |= inner
        return frozenset(found)

    def _guessed(self, guess: _Guess) -> Assignment:
        choice, length = {}, guess.length
        for atom, variable in self._variables.items():
            if guess.only_last:
                choice[atom] = length if variable.may_be_long else guess.batch
            elif variable.is_batch:
                choice[atom] = guess.batch
            else:
                choice[atom] = length if variable.is_named else guess.length
                length += guess.growth * variable.is_named
        return choice

    def _sums(self) -> Iterator[Assignment]:
        """One length is that of two others together, as a mask covers a cache and new tokens."""
        plain = self._guessed(_Guess(1, 5))
        lengths = [a for a, kind in self._variables.items() if kind.is_named and not kind.is_batch]
        for atom in lengths if 3 <= len(lengths) <= 5 else ():
            yield plain | {atom: 2 * plain[atom]}

    def _largest(self, choice: Assignment) -> int:
        return max(map(_number, map(_size_at(choice), self._bytes)), default=0)

    def _fits(self, choice: Assignment) -> bool:
        return self._largest(choice) <= max(MOST_BYTES, self.least_bytes)

    def _repaired(
        self, choice: Assignment, wanted: Iterable[Constraint], failures: Counter[Constraint]
    ) -> Assignment:
        """Meet each constraint in turn by the least change that keeps those before it.

        One that cannot be met is passed over: the runtime has the last word.
        """
        met: list[tuple[Constraint, set[Atom]]] = []
        tests, size = 0, _size_at(choice)
        for constraint in wanted:
            used = {a for dim in constraint.dims for a in self.variables_in(dim) or ()}
            if used and not constraint.holds(size):
                if failures[constraint] == _MOST_FAILURES:
                    continue
                for change in self._changes(choice, constraint, used):
                    if (tests := tests + 1) > _MOST_TESTS:
                        return choice
                    trial = _size_at(choice | change)
                    touched = (c for c, atoms in reversed(met) if not atoms.isdisjoint(change))
                    if constraint.holds(trial) and all(c.holds(trial) for c in touched):
                        if self._fits(choice | change):
                            choice, size = choice | change, trial
                            break
                        self.capped = True
                else:
                    failures[constraint] += 1
                    continue
            met.append((constraint, used))
        return choice

    def _changes(
        self, choice: Assignment, constraint: Constraint, used: set[Atom]
    ) -> list[Assignment]:
        """Of one variable, or of all lengths alike, as for a square image. The least come first."""
        ordered = [atom for atom in reversed(self._variables) if atom in used]
        lengths = [atom for atom in ordered if not self._variables[atom].is_batch]
        numbers = {abs(k) for dim in constraint.dims for k in terms_of(dim).values()}
        changes: list[Assignment] = []
        for group in ([lengths] if len(lengths) > 1 else []) + [[atom] for atom in ordered]:
            sizes = {*range(_SCANNED + 1), *numbers, *_crossing(constraint, choice, group)}
            changes += (dict.fromkeys(group, n) for n in sorted(sizes) if 0 < n <= _LONGEST)

        def cost(change: Assignment) -> tuple[bool, float]:
            # A size of 1 goes with any other, and so hides mistakes.
            steps = [abs(math.log(size / choice[atom])) for atom, size in change.items()]
            return 1 in change.values(), round(max(steps), 9)

        return sorted(changes, key=cost)


def _crossing(constraint: Constraint, choice: Assignment, group: Sequence[Atom]) -> list[int]:
    """Where the two sides meet as the group grows, if their gap only rises or only falls."""
    if not isinstance(constraint, Relation):
        return []

    def gap(size: int) -> int:
        at = _size_at(choice | dict.fromkeys(group, size))
        return _number(at(constraint.left)) - _number(at(constraint.right))

    way = 1 if gap(_LONGEST) >= gap(1) else -1
    return [bisect.bisect_left(range(_LONGEST), 0, 1, key=lambda size: way * gap(size))]


def _size_at(choice: Assignment) -> Size:
    substitute = functools.cache(dims.substitution(choice.get))
    return lambda dim: substitute(dim) if isinstance(dim, Symbolic) else dim


def _number(dim: Dim) -> int:
    return 0 if isinstance(dim, Symbolic) else dim


def _width(dtype: ir.DataType | None) -> float:
    return 8 if dtype in (None, ir.DataType.STRING, ir.DataType.UNDEFINED) else dtype.itemsize
