"""The decisions that make a case, kept by label so that they can be replayed, varied and shrunk."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

_T = TypeVar("_T")

Record = Mapping[str, int]

_ALWAYS = ("feeds", "edit")  # these have no plain answer


class Choices:
    """Replays the decisions in `given`.

    Any other is random with the probability `randomness`, or else the plainest option.
    """

    def __init__(
        self, given: Record, random: Random | None = None, randomness: float = 1.0
    ) -> None:
        self._given = given
        self._random = random
        self._daring = randomness
        self.made: dict[str, int] = {}
        self.offered: dict[str, Sequence[object]] = {}

    def pick(self, label: str, options: Sequence[_T]) -> _T:
        """One of `options`: the plainest comes first, and repeats weigh more."""
        index = self.made.get(label, self._given.get(label))
        if index is None:
            random = self._random
            randomness = random and (label.startswith(_ALWAYS) or random.random() < self._daring)
            index = random.randrange(len(options)) if random and randomness else 0
        self.made[label] = index = index % len(options)
        self.offered[label] = options
        return options[index]

    def rarely(self, label: str, one_in: int) -> bool:
        return self.pick(label, (False,) * (one_in - 1) + (True,))

    def chosen(self, label: str) -> object:
        return self.offered[label][self.made[label]] if label in self.made else None
