"""Inputs for a case: one feed for each input distribution, all within the rule's `assumes`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_rules.dsl.terms import conjuncts

from ..harness import random_values
from ..harness.arrays import Array, Values, is_float
from ..harness.claims import hold, variables
from .case import Leaf
from .hints import RuleHints
from .plan import Plan

_INTEGER_DISTRIBUTIONS = ("ordinary", "positive", "ties", "own", "large", "huge", "level", "mixed")
DISTRIBUTIONS = (*_INTEGER_DISTRIBUTIONS, "tiny", "infinite", "nan")
# In a mixed feed each input has a distribution of its own, which may also be one of these.
_MIXED = (*DISTRIBUTIONS[:-4], *DISTRIBUTIONS[-3:], "ordinary", "level", "zero")
# These put integers at their boundary values: all at random, all next to the same one, or a single
# element among small ones, so that a sum in the original does not overflow.
_BOUNDARIES = ("ends", "neighbours", "outlier")
_LONG = 100


class Feeds:
    def __init__(self, hints: RuleHints) -> None:
        self._hints = hints
        self._assumptions = conjuncts(*hints.rule.assumptions)
        self._admitted: dict[tuple[str, np.dtype[Any], bytes], bool] = {}
        self._pools: dict[tuple[str, np.dtype[Any], str], Array] = {}

    def of(
        self, inputs: Sequence[Leaf], plan: Plan, rng: np.random.Generator, most: int | None
    ) -> Iterator[Values]:
        """The ordinary feed, and at `most` so many of the others."""
        free = [leaf for leaf in inputs if not leaf.fixed and leaf.sample.size]
        fixed = {leaf.name: leaf.sample for leaf in inputs}
        own = [*self._hints.numbers, *_numbers_in(plan)]
        floats = any(is_float(leaf.sample.dtype) for leaf in free)
        first, *others = (
            (DISTRIBUTIONS if floats else _INTEGER_DISTRIBUTIONS) if free else DISTRIBUTIONS[:1]
        )
        integers = [leaf for leaf in free if leaf.sample.dtype.kind in "iu" and not leaf.bounds]
        if integers:
            others += _BOUNDARIES
        for distribution in (
            first,
            *(others if most is None else rng.permutation(others)[:most].tolist()),
        ):
            drawn = "ties" if distribution in _BOUNDARIES else distribution
            feed = fixed | {leaf.name: self._draw(leaf, drawn, own, rng) for leaf in free}
            if distribution in _BOUNDARIES:
                feed |= self._at_boundaries(integers, distribution, feed, rng)
            yield feed
        if any(max(leaf.sample.shape, default=0) > _LONG for leaf in free):
            # Only in sorted values does the largest or the smallest come late on a long axis.
            ordinary = {leaf.name: self._draw(leaf, first, own, rng) for leaf in free}
            for step in (1, -1):
                yield fixed | {x.name: _sorted(x, ordinary[x.name], step) for x in free}
            # A sum of ones is as large as the axis is long, whatever the type.
            numbers = (x for x in free if not x.bounds and x.sample.dtype != object)
            yield fixed | {x.name: np.ones_like(x.sample) for x in numbers}

    def _at_boundaries(
        self, integers: Sequence[Leaf], distribution: str, small: Values, rng: np.random.Generator
    ) -> Values:
        """New values for some of the integer inputs of the feed `small`."""
        chosen = integers[int(rng.integers(len(integers)))]
        values = self._pool(chosen.name, chosen.sample.dtype, "infinite")
        if not len(values):
            return {}
        # Most faults show only at the very ends, so these come up half of the time.
        boundary = int(rng.choice(values[[0, -1]] if rng.random() < 0.5 else values))
        if distribution == "outlier":
            array = small[chosen.name].copy()
            array.flat[rng.integers(array.size)] = boundary
            return {chosen.name: array}
        found = {}
        for leaf in integers:
            values = self._pool(leaf.name, leaf.sample.dtype, "infinite")
            if distribution == "neighbours":
                values = values[[abs(value - boundary) <= 2 for value in values.tolist()]]
            if len(values):
                found[leaf.name] = random_values.draw(rng, values, leaf.sample.shape)
        return found

    def beside(self, columns: Values, others: Sequence[Leaf]) -> Iterator[Values]:
        """Yield the columns several times, each time with other samples for the other inputs."""
        if not others:
            yield columns
            return
        rng = np.random.default_rng(0)
        shape = (max(map(len, columns.values()), default=1),)

        def drawn(leaf: Leaf, values: Array) -> Array:
            values = random_values.within(values, leaf.bounds)
            return random_values.draw(rng, values if len(values) else leaf.sample.ravel(), shape)

        def pooled(leaf: Leaf, distributions: Sequence[str]) -> Array:
            pools = [
                self._pool(leaf.name, leaf.sample.dtype, distribution)
                for distribution in distributions
            ]
            return drawn(leaf, np.concatenate(pools))

        for distributions in (("ordinary",), ("level", "huge", "tiny", "nan")):
            yield columns | {leaf.name: pooled(leaf, distributions) for leaf in others}
        for place in range(5):
            yield columns | {leaf.name: drawn(leaf, _edge(leaf, place)) for leaf in others}
        alike = {column.dtype: column for column in columns.values()}
        if any(leaf.sample.dtype in alike for leaf in others):
            yield columns | {
                leaf.name: alike.get(leaf.sample.dtype, pooled(leaf, ["ties"])) for leaf in others
            }

    def _draw(
        self, leaf: Leaf, distribution: str, own: list[float], rng: np.random.Generator
    ) -> Array:
        dtype = leaf.sample.dtype
        if distribution == "mixed":
            distribution = _MIXED[rng.integers(len(_MIXED))]
        if distribution == "own":
            values = self._admissible(leaf.name, random_values.around(own, dtype))
        else:
            values = self._pool(leaf.name, dtype, distribution)
        values = random_values.within(values, leaf.bounds)
        if not len(values):
            values = random_values.within(self._pool(leaf.name, dtype, "level"), leaf.bounds)
        if not len(values):
            return leaf.sample
        if distribution == "level":
            values = random_values.draw(rng, values, (1,))
        return random_values.draw(rng, values, leaf.sample.shape)

    def _pool(self, name: str, dtype: np.dtype[Any], distribution: str) -> Array:
        if (name, dtype, distribution) not in self._pools:
            if distribution == "level":
                kinds = [random_values.pool(dtype, kind) for kind in ("ties", "large", "infinite")]
                values = np.concatenate([*kinds, random_values.around(self._hints.numbers, dtype)])
            else:
                values = random_values.pool(dtype, distribution)
            self._pools[name, dtype, distribution] = self._admissible(name, values)
        return self._pools[name, dtype, distribution]

    def _admissible(self, name: str, values: Array) -> Array:
        """The values that meet every assumption which is about this name alone."""
        name = name.partition("[")[0]
        terms = [term for term in self._assumptions if variables(term) == {name}]
        if not terms:
            return values
        kept = np.zeros(len(values), bool)
        for index in range(len(values)):
            one = values[index : index + 1]
            key = name, values.dtype, one.tobytes()
            if key not in self._admitted:
                self._admitted[key] = hold(terms, {name: one}.get) is not False
            kept[index] = self._admitted[key]
        return values[kept]


def _sorted(leaf: Leaf, array: Array, step: int) -> Array:
    """The elements in ascending or descending order.

    The largest and the smallest come last, and only there. Indices reach the last two places.
    """
    flat = np.sort(array, axis=None)[::step].copy()
    if leaf.bounds and array.dtype.kind in "iu" and leaf.bounds[0] < leaf.bounds[1] < np.inf:
        places = random_values.within(flat, leaf.bounds)
        flat[-1] = places[-1:][0] if step > 0 else places[-2:][0]
    elif len(inner := np.unique(flat)[1:-1]):
        extremes = flat[[0, -1]]
        flat = np.clip(flat, inner[0], inner[-1]) if flat.dtype != object else flat
        flat[-2:] = extremes
    return flat.astype(array.dtype).reshape(array.shape)  # np.clip widens bfloat16


def _edge(leaf: Leaf, place: int) -> Array:
    """0, 1, -1, or an end of a small type, if the leaf's type has it."""
    dtype = leaf.sample.dtype
    values = (
        random_values.every(dtype)
        if random_values.is_small(dtype)
        else random_values.pool(dtype, "large")
    )
    finite = values[np.isfinite(values)].astype(np.float64)
    return random_values.held([(0, 1, -1, finite.min(), finite.max())[place]], dtype)


def _numbers_in(plan: Plan) -> list[float]:
    """The float attributes and small constants of a model."""
    values = [attribute.value for step in plan.steps for attribute in step.attributes]
    small = [array for array in plan.constants.values() if array.dtype.kind in "fiu"]
    return [v for v in values if isinstance(v, float)] + [
        value for array in small for value in array.ravel()[:2].tolist()
    ]
