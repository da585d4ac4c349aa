"""Changes a case so that one of the rule's comparisons comes out another way.

The operands of a comparison are mostly numbers or options of the case itself. So they are looked up
among its choices by value, and given a value next to the other operand. That is a guess, which the
next trial tests. Fuzzers call it input-to-state correspondence.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator
from functools import lru_cache, partial
from random import Random
from typing import Any

from onnx_ir import DataType

from onnx_rules.dsl import terms as t

from .choices import Choices, Numbers, Record, distinct_places
from .conditions import Comparison
from .sizes import LONGEST_AXIS, largest_in, type_limits

#: Says whether a comparison would come out as it should with these operands.
Goal = Callable[[Any, Any], bool]

_LARGEST_FREE = 150
_USUAL_BROADCASTS = 6
_NOT_COMPARED = ("feeds", "seed", "place in", "example", "exact", "mood", "infinite", "empty")


def flipping(comparison: Comparison) -> Goal:
    return lambda a, b: comparison.result_for(a, b) is (not comparison.result)


class ComparisonSolver:
    def __init__(self, random: Random, own_numbers: Collection[int]) -> None:
        self._random = random
        self._limits = {*own_numbers, *type_limits(list(DataType))}

    def towards(
        self, choices: Choices, comparison: Comparison, goal: Goal, kept: Container[str] = ()
    ) -> Record | None:
        """The entries to change in the record, none of them in `kept`; None if it has no guess."""
        (a, b), term = comparison.operands, comparison.term
        sides: list[tuple[Any, Any, Callable[[Any], bool]]]
        sides = [(a, b, lambda new: goal(new, b)), (b, a, partial(goal, a))]
        subject = _subject(term)
        by_number, by_option = list[Record](), list[Record]()
        for (own, other, serves), written in zip(sides, term.arguments, strict=True):
            if _is_written_out(written):
                continue
            if not subject:
                values = filter(self._is_affordable, _values_near(own, other, term.function))
                serving = list(filter(serves, values))
                for group in choices.numbers.values() if serving else ():
                    by_number += _renumbered(group, own, self._random.choice(serving))
            by_option += _other_options(choices, own, serves, subject)
        kinds = [by_number, by_option]
        if _asks_for_a_shape(term):  # that of a broadcast operand is no number of the case
            kinds.insert(0 if self._random.random() < 0.25 else 2, _other_broadcasts(choices))
        for guesses in kinds:
            if free := [guess for guess in guesses if not any(x in kept for x in guess)]:
                # A size of 1 makes many a guard hold, and hides what the guard is there for.
                weights = [0.2 if guesses is by_number and 1 in x.values() else 1 for x in free]
                return self._random.choices(free, weights)[0]
        return None

    def scaled(self, choices: Choices, comparison: Comparison) -> Record:
        """A guess for an operand that is computed from a size, as `shape(x)[0] // 2` is.

        One size grows by the factor that the operand lacks.
        """
        a, b = comparison.operands
        own, bound = (b, a) if _is_written_out(comparison.term.arguments[0]) else (a, b)
        groups = (group for group in choices.numbers.values() if group.are_sizes)
        sizes = [pair for x in groups for pair in zip(x.labels, x.values, strict=True)]
        if not (sizes and type(own) is type(bound) is int and own > 0):
            return {}
        label, size = self._random.choice(sizes)
        new = -(-size * (bound + self._random.choice((0, 1))) // own)
        return {label: new} if self._is_affordable(bound) and new <= LONGEST_AXIS else {}

    def _is_affordable(self, value: int | list[int]) -> bool:
        """A large number must be near a fixed one, or two sizes could drive each other up."""
        return all(
            abs(n) <= _LARGEST_FREE or not self._limits.isdisjoint(range(abs(n) - 2, abs(n) + 3))
            for n in (value if isinstance(value, list) else [value])
        )


@lru_cache(maxsize=1024)
def _is_written_out(term: t.Term) -> bool:
    """Whether it is the same in every case."""
    return not any(
        isinstance(part, t.Variable | t.Local) or getattr(part, "function", "") == "opset"
        for part in t.walk(term)
    )


def _subject(term: t.Apply) -> str:
    """The word by which the labels of what is compared can be told, or ''."""
    functions = {part.function for part in term.arguments if isinstance(part, t.Apply)}
    return min(functions & {"rank", "opset"}, default="")


def _asks_for_a_shape(term: t.Apply) -> bool:
    return any(getattr(part, "function", "") in ("size", "rank", "shape") for part in t.walk(term))


def _other_broadcasts(choices: Choices) -> list[Record]:
    return [
        {label: place}
        for label, options in choices.offered.items()
        if " broadcast " in label
        for place in distinct_places(options)[:_USUAL_BROADCASTS]
        if options[place] != choices.chosen(label)
    ]


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _values_near(own: Any, other: Any, function: str) -> Iterator[Any]:
    """What `own` could become, to equal `other` or to lie just beside it."""
    if function in ("in", "not in"):
        for item in other if isinstance(other, list) else ():
            yield from _values_near(own, item, "==")
    elif type(other) is int and _is_numbers(own):
        for bound in (other - 1, other, other + 1):
            yield from ([max(n, bound) for n in own], [min(n, bound) for n in own])
            yield [bound] * len(own)
    elif type(other) is int and type(own) is int:
        yield from (other - 1, other, other + 1)
        if function == "%" and other > 0:
            yield from (own + 1, own + -own % other, 2 * other, 3 * other)
    elif _is_numbers(other) and _is_numbers(own) and len(own) == len(other):
        yield other
        yield from ([n + (i == place) for i, n in enumerate(other)] for place in range(len(own)))


def _renumbered(group: Numbers, old: Any, new: Any) -> Iterator[Record]:
    """For each place where the group holds the old numbers, the entries that put the new there."""
    old, new = (tuple(x) if isinstance(x, list) else (x,) for x in (old, new))
    most = largest_in(group)
    for start in range(len(group.values) if old else 0):
        if group.values[start : start + len(old)] == old:
            changes = zip(group.labels[start:], old, new, strict=False)
            guess = {label: n for label, was, n in changes if n != was}
            if guess and all(group.least <= n and abs(n) <= most for n in guess.values()):
                yield guess


def _other_options(
    choices: Choices, own: Any, serves: Callable[[Any], bool], subject: str
) -> Iterator[Record]:
    for label, options in choices.offered.items():
        chosen = choices.chosen(label)
        if subject not in label or label.startswith(_NOT_COMPARED) or type(chosen) is not type(own):
            continue
        if own is not None and chosen == own:
            places = [place for place in distinct_places(options) if serves(options[place])]
            yield from ({label: place} for place in places if options[place] != own)
