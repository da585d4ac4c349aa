"""Inputs for a piece that agree with all that the engine knew of them."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.terms import Literal, walk

from ..harness.random_values import ORDINARY, Interval, spread
from ..operators.shapes import Fact, dims
from ..operators.shapes.fact import filled
from ..operators.shapes.polynomial import Atom, Dim

MOST_ELEMENTS = 1 << 24
_USUAL = ((0.1, 1.0), (-1.0, -0.1), (-0.01, 0.01))
_BESIDE = ((-0.9, 0.9), (0.9, 0.99), (1.01, 1.1), (-0.99, -0.9), (-1.1, -1.01))
# For each try: the size of the first unknown dimension, what each further one adds, the rank of a
# tensor that has no known one, and the range of integers.
_TRIES = (
    (3, 1, 3, (1, 3)), (6, 0, 2, (1, 3)), (2, 0, 4, (0, 2)), (16, 0, 3, (0, 2)), (4, 0, 2, (0, 1)),
    (1, 0, 2, (0, 1)), (5, 0, 1, (1, 2)), (32, 0, 4, (1, 3)), (600, 0, 2, (1, 3)),
    (1, 0, 0, (0, 2)),
)  # fmt: skip


def intervals(rules: Iterable[Rule]) -> list[Interval]:
    """Ranges to draw floats from: the ordinary one, then some beside the assumptions' numbers."""
    terms = list(walk(*(term for rule in rules for term in rule.assumptions)))
    numbers = (term.value for term in terms if isinstance(term, Literal))
    bounds = sorted({abs(n) for n in numbers if type(n) in (int, float) and 0 < abs(n) < 1e30})
    beside = [(low * bound, high * bound) for bound in bounds for low, high in _BESIDE]
    return [ORDINARY, *_USUAL, *beside] if terms else [ORDINARY]


def piece_inputs(facts: Mapping[ir.Value, Fact], floats: Interval) -> Iterator[dict[ir.Value, Any]]:
    """Inputs of several sizes, of which a piece may refuse some."""
    for seed, (first, growth, rank, integers) in enumerate(_TRIES):
        maker = _Maker(seed, itertools.count(first, growth), rank, floats, integers)
        try:
            yield {value: maker.make(fact) for value, fact in facts.items()}
        except (ArithmeticError, ValueError):  # these sizes make another negative, or too large
            continue


class _Maker:
    def __init__(
        self,
        seed: int,
        sizes: Iterator[int],
        rank: int,
        floats: Interval,
        integers: tuple[int, int],
    ) -> None:
        self._random = np.random.default_rng(seed)
        self._sizes, self._rank, self._floats, self._integers = sizes, rank, floats, integers
        self._substituted = dims.substitution(self._pick)
        self._usual = next(sizes)

    def make(self, fact: Fact) -> Any:
        if (members := fact.members) is not None:
            if members.each is not None:
                return [self.make(member) for member in members.each]
            shape = None if members.shape is None else filled(members.shape)
            return [
                self.make(Fact(members.dtype, shape)) for _ in range(self._size(members.length))
            ]
        sizes = [self._usual] * self._rank if fact.shape is None else [*map(self._size, fact.shape)]
        if math.prod(sizes) > MOST_ELEMENTS:
            raise OverflowError
        dtype = fact.dtype or ir.DataType.FLOAT
        array = spread(self._random, dtype.numpy(), tuple(sizes), self._floats, self._integers)
        for index, element in enumerate(fact.elements or ()):
            if element is not None:
                array.flat[index] = self._size(element)
        return array

    def _size(self, dim: Dim) -> int:
        if not isinstance(size := self._substituted(dim), int):
            raise ArithmeticError  # such as a division by a size of 0
        return size

    def _pick(self, atom: Atom) -> int | None:
        return None if atom.operands else int(min(max(next(self._sizes), atom.low), atom.high))
