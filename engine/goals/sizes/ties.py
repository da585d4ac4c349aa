"""Which dimensions of a node's inputs must be equal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...operators.shapes.site import Site

_BROADCASTING = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual
    LayerNormalization Less LessOrEqual Max Mean Min Mod Mul Or PRelu Pow RMSNormalization Sub Sum
    Where Xor""".split()
)
_BY_CHANNEL = ("BatchNormalization", "InstanceNormalization")


class Member(NamedTuple):
    input: int
    axis: int
    #: A size of 1 here goes with any other.
    broadcasts: bool


_Labelled = Iterator[tuple[Hashable, Member]]


def ties(site: Site) -> list[list[Member]]:
    ranks = [len(fact.shape or ()) for fact in site.inputs]
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for key, (index, axis, broadcasts) in _labelled(site, ranks):
        if index < len(ranks) and -ranks[index] <= axis < ranks[index]:
            groups[key].append(Member(index, axis % ranks[index], broadcasts))
    return [group for group in groups.values() if len(group) > 1]


def is_summed_over(site: Site, member: Member) -> bool:
    """Whether the member is the axis that a matrix product runs along."""
    ranks = [len(fact.shape or ()) for fact in site.inputs]
    inner = (found for key, found in _labelled(site, ranks) if key == "inner")
    return any((found.input, found.axis % ranks[found.input]) == member[:2] for found in inner)


def broadcasts_inputs(operator: str) -> bool:
    return operator in _BROADCASTING


def _labelled(site: Site, ranks: list[int]) -> _Labelled:
    operator = site.node.op_type
    if operator in _BROADCASTING:
        yield from _from_the_end(ranks, 0)
    elif operator in ("MatMul", "MatMulInteger"):
        yield from _from_the_end(ranks[:2], 2)
        yield from _strict("inner", (0, -1), (1, -min(ranks[1], 2)))
    elif operator == "Gemm":
        a, b = site.attribute("transA", 0), site.attribute("transB", 0)
        yield from _strict("inner", (0, 1 - a), (1, b))
        yield from _strict("rows", (0, a))
        yield "rows", Member(2, -2, True)
    elif operator == "Einsum":
        yield from _letters(site.attribute("equation", ""), ranks)
    elif operator in ("Concat", "GatherElements", "ScatterElements") and ranks[0]:
        along = site.attribute("axis", 0) % ranks[0]
        for axis in range(ranks[0]):
            members = range(len(ranks)) if axis != along else range(1, 3 * (operator != "Concat"))
            yield from _strict(axis, *((index, axis) for index in members))
    elif operator in ("GatherND", "ScatterND"):
        yield from _indexed(site, ranks)
    else:
        yield from _layer(site, ranks)


def _strict(key: Hashable, *members: tuple[int, int]) -> _Labelled:
    return ((key, Member(index, axis, False)) for index, axis in members)


def _from_the_end(ranks: list[int], skipped: int) -> _Labelled:
    for index, rank in enumerate(ranks):
        yield from ((axis, Member(index, axis, True)) for axis in range(-rank, -skipped))


def _letters(equation: str, ranks: list[int]) -> _Labelled:
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for index, (term, rank) in enumerate(zip(terms, ranks, strict=False)):
        head, _, tail = term.partition("...")
        keys = [*head, *range(len(head) + len(tail) - rank, 0), *tail]
        yield from ((key, Member(index, axis, True)) for axis, key in enumerate(keys))


def _indexed(site: Site, ranks: list[int]) -> _Labelled:
    for axis in range(site.attribute("batch_dims", 0)):
        yield from _strict(axis, (0, axis), (1, axis))
    if site.node.op_type == "ScatterND" and ranks[1]:
        for axis in range(ranks[2]):
            other = (1, axis) if axis < ranks[1] - 1 else (0, axis - ranks[2])
            yield from _strict(axis, (2, axis), other)


def _layer(site: Site, ranks: list[int]) -> _Labelled:
    operator = site.node.op_type
    if operator in ("RNN", "GRU", "LSTM"):
        batch = 1 - site.attribute("layout", 0)
        yield from _strict("batch", (0, batch), (4, 0), (5, batch), (6, batch))
        yield from _strict("inner", (0, 2), (1, 2))
    elif operator == "Attention":
        yield from _strict("batch", (0, 0), (1, 0), (2, 0), (4, 0), (5, 0), (6, 0))
        yield from _strict("queries", (0, -2))
        yield from _strict("keys", (1, -2), (2, -2))
        yield from (("batch", Member(3, -4, True)), ("queries", Member(3, -2, True)))
        if not site.has(4):
            yield "keys", Member(3, -1, True)
    elif operator == "RotaryEmbedding":
        tables = (3,) if site.has(3) else (1, 2)
        yield from _strict("batch", (0, 0), *((index, 0) for index in tables))
        yield from _strict("length", (0, -2), *((index, 1) for index in tables))
    elif operator in _BY_CHANNEL:
        yield from _strict("channels", (0, 1), *((index, 0) for index in range(1, len(ranks))))
    elif operator == "GridSample":
        yield from _strict("batch", (0, 0), (1, 0))
