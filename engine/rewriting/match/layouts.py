"""The ways in which inputs or list items can be dealt out to patterns, runs among them."""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from typing import Any

from onnx_rules.dsl import patterns as p

_MOST_ORDERS = 5040  # of a commutative operator's inputs


def lay_out(parts: Sequence[p.Pattern], items: list[Any]) -> Iterator[tuple[Any, ...]]:
    """For each way, what each part gets: an item, a list of them, or None."""
    flexible = next((i for i, part in enumerate(parts) if isinstance(part, p.Run | p.Maybe)), None)
    if flexible is None:
        if len(parts) == len(items):
            yield tuple(items)
        return
    if len(items) < flexible:
        return
    head, items = items[:flexible], items[flexible:]
    later = parts[flexible + 1 :]
    least, most = _capacity(later, len(items))
    is_run = isinstance(parts[flexible], p.Run)
    counts = range(max(0, len(items) - most), len(items) - least + 1)
    for count in counts if is_run else [count for count in (1, 0) if count in counts]:
        taken = items[:count] if is_run else items[0] if count else None
        for tail in lay_out(later, items[count:]):
            yield (*head, taken, *tail)


def reorderings(parts: Sequence[p.Pattern], given: list[Any]) -> Iterator[list[Any]]:
    """The written order first. What a run takes keeps its order; two runs keep all of it."""
    yield given
    runs = [index for index, part in enumerate(parts) if isinstance(part, p.Run)]
    least, most = _capacity(parts, len(given))
    if len(runs) > 1 or not least <= len(given) <= most:
        return
    written = list(range(len(given)))
    run, singles = min(runs, default=0), min(len(given), len(parts) - len(runs))
    for chosen in islice(permutations(written, singles), _MOST_ORDERS):
        order = [*chosen[:run], *(i for i in written if i not in chosen), *chosen[run:]]
        if order != written:
            yield [given[index] for index in order]


def _capacity(parts: Sequence[p.Pattern], available: int) -> tuple[int, int]:
    """How many items the parts take, at least and at most."""
    least = sum(not isinstance(part, p.Run | p.Maybe) for part in parts)
    return least, available if any(isinstance(part, p.Run) for part in parts) else len(parts)
