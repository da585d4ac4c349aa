"""Which dimensions of a node's inputs must be equal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeAlias

from .inference import Inference
from .record import record_of


class Member(NamedTuple):
    input: int
    axis: int
    #: A size of 1 here goes with any other.
    broadcasts: bool


# Members with one label are tied. A record's function gets the ranks of the inputs.
Labelled: TypeAlias = Iterator[tuple[Hashable, Member]]
Ties: TypeAlias = Callable[[Inference, list[int]], Labelled]


def ties(site: Inference) -> list[list[Member]]:
    ranks = [len(fact.shape or ()) for fact in site.inputs]
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for key, (index, axis, broadcasts) in _labelled(site, ranks):
        if index < len(ranks) and -ranks[index] <= axis < ranks[index]:
            groups[key].append(Member(index, axis % ranks[index], broadcasts))
    return [group for group in groups.values() if len(group) > 1]


def is_summed_over(site: Inference, member: Member) -> bool:
    """Whether the member is the axis that a matrix product runs along."""
    ranks = [len(fact.shape or ()) for fact in site.inputs]
    inner = (found for key, found in _labelled(site, ranks) if key == "inner")
    return any((found.input, found.axis % ranks[found.input]) == member[:2] for found in inner)


def tied(key: Hashable, *members: tuple[int, int]) -> Labelled:
    """Inputs and axes whose sizes must be equal."""
    return ((key, Member(index, axis, False)) for index, axis in members)


def from_the_end(site: Inference, ranks: list[int], skipped: int = 0) -> Labelled:
    """The inputs broadcast together."""
    for index, rank in enumerate(ranks):
        yield from ((axis, Member(index, axis, True)) for axis in range(-rank, -skipped))


def beside_axis(site: Inference, ranks: list[int], along: tuple[int, ...] = ()) -> Labelled:
    """All inputs agree on each axis but `axis`, where only those in `along` do."""
    for axis in range(ranks[0]):
        members = along if axis == site.get("axis") % ranks[0] else range(len(ranks))
        yield from tied(axis, *((index, axis) for index in members))


def _labelled(site: Inference, ranks: list[int]) -> Labelled:
    label = record_of(site.node).ties
    return label(site, ranks) if label else iter(())
