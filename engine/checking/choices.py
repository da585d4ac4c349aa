"""The decisions that make a case, kept by label so that they can be replayed, varied and shrunk."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

_T = TypeVar("_T")

#: By label, the place of the option that was picked, or the value that a number was given.
Record = Mapping[str, int]

_LONG = 12
_ALWAYS = ("feeds", "edit")  # these have no plain answer


@dataclass(frozen=True)
class Numbers:
    """Whole numbers of a case that belong together, such as a shape or the strides of a Conv.

    A record may give each of them any value from `least` on.
    """

    labels: tuple[str, ...]
    values: tuple[int, ...]
    least: float
    are_sizes: bool

    @property
    def only_select(self) -> bool:
        """Whether they are positions, such as the bounds of a Slice, which enlarge nothing."""
        return self.least == -math.inf


class Choices:
    """Replays the decisions in `given`.

    Any other is random with the probability `randomness`, or else the plainest option.
    """

    def __init__(
        self, given: Record, random: Random | None = None, randomness: float = 1.0
    ) -> None:
        self._given = given
        self._random = random
        self._randomness = randomness
        self.made: dict[str, int] = {}
        self.offered: dict[str, Sequence[object]] = {}
        self.numbers: dict[str, Numbers] = {}

    def pick(self, label: str, options: Sequence[_T]) -> _T:
        """One of `options`: the plainest comes first, and repeats weigh more."""
        index = self.made.get(label, self._given.get(label))
        if index is None:
            random = self._random
            is_random = random and (label.startswith(_ALWAYS) or random.random() < self._randomness)
            index = random.randrange(len(options)) if random and is_random else 0
        self.made[label] = index = index % len(options)
        self.offered[label] = options
        return options[index]

    def rarely(self, label: str, one_in: int) -> bool:
        return self.pick(label, (False,) * (one_in - 1) + (True,))

    def override(
        self, name: str, proposal: Sequence[int], least: float = 1, are_sizes: bool = True
    ) -> tuple[int, ...]:
        """The proposal, but for the numbers to which the record gives other values."""
        labels = tuple(f"= {name} {place}" for place in range(len(proposal)))
        given = {label: self._given[label] for label in labels if label in self._given}
        given = {label: value for label, value in given.items() if value >= least}
        self.made |= given
        values = tuple(given.get(label, int(n)) for label, n in zip(labels, proposal, strict=True))
        self.numbers[name] = Numbers(labels, values, least, are_sizes)
        return values

    def chosen(self, label: str) -> object:
        """The option that was picked; None if there was no such choice."""
        return self.offered[label][self.made[label]] if label in self.offered else None

    def other_places(self, label: str) -> list[int]:
        """The places of the options that were not picked, each option once."""
        options, chosen = self.offered[label], self.chosen(label)
        return [place for place in distinct_places(options) if options[place] is not chosen]

    @property
    def long_overrides(self) -> dict[str, int]:
        """The large numbers that the record has set, but for those that only select elements."""
        groups = (group for group in self.numbers.values() if not group.only_select)
        labels = (label for group in groups for label in group.labels)
        return {label: self.made[label] for label in labels if self.made.get(label, 0) > _LONG}

    @property
    def has_overrides(self) -> bool:
        return len(self.made) > len(self.offered)


def distinct_places(options: Sequence[object]) -> list[int]:
    """The place of each option, without the repeats that only give weight."""
    return sorted({id(option): index for index, option in reversed([*enumerate(options)])}.values())
