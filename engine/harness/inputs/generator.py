"""Generates feeds that a model accepts, and runs it on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...backends.runtime import CannotRun, Crashed, TooLarge, TooSlow
from ...graph.traversal import model_nodes
from ..arrays import Values, arrays_in, is_all_nan, is_float
from ..executor import Executor
from ..random_values import ORDINARY, Interval
from ..snapshot import GraphSnapshot
from . import feeds
from .branches import Branch
from .feeds import Input, Shapes
from .sizes import MOST_BYTES, SizeSolver
from .steering import Steer, Steering

_POSITIVE: Interval = (0.1, 1.0)
_RUN_BYTES = 8 * MOST_BYTES  # that a run may take, beyond what the least sizes call for
_MOST_CRASHES = 3  # crashes, and runs out of memory
_DIRECTED_NODES = 20_000  # in all directed feeds together, as each costs a run node by node
_DIRECTED_FEEDS = (3, 96)  # at least and at most
_MOST_ELEMENTS = 1 << 29  # of all inputs together
_FEW_SIZES = 4
_FIRST_FURTHER_SEED = 1000  # beyond those of the usual and the directed samples
_DIRECTED_SIZES = 8  # to try for one steer


@dataclass(frozen=True, eq=False)
class Sample:
    """One set of inputs, and the outputs that the model gave for it."""

    feed: Values
    expected: list[Any]
    memory: int | None = None  # a limit for runs on it; given inputs have none


class _GiveUp(CannotRun):
    pass


class SampleGenerator:
    """Without an `original` to run, every feed counts as accepted."""

    def __init__(self, model: ir.Model, inputs: Sequence[Input], original: Executor | None) -> None:
        self._sizes = SizeSolver(model, inputs)
        self._inputs, self._original = feeds.with_ranges(inputs, model, self._sizes.facts), original
        self._steering = Steering(model, inputs, self._sizes)
        self._memory = _RUN_BYTES + 32 * self._sizes.least_bytes
        least, most = _DIRECTED_FEEDS
        self._most_directed = min(
            max(_DIRECTED_NODES // (len(model_nodes(model)) + 1), least), most
        )
        self._start = Steer()
        self._shapes: Shapes = ()  # that the original is known to take
        self._crashes = 0

    def usual(self, floats: Interval) -> list[Sample]:
        """Two samples, at two sizes if the model takes two. Raises `CannotRun` if there is none."""
        first: CannotRun | None = None
        starts = [Steer(), *self._steering.openings()]
        # Small sizes that suit one branch are better than large ones that happen to run.
        for most, start in itertools.product((_FEW_SIZES, None) if starts[1:] else (None,), starts):
            self._start = start
            try:
                return self._two(floats, most)
            except (_GiveUp, TooSlow) as error:
                raise first or error from None
            except CannotRun as error:
                first = first or error
        capped = "; the sizes that it asks for take too much memory" if self._sizes.capped else ""
        raise CannotRun(f"{first}{capped}")

    def directed(
        self,
        usual: Sequence[Sample],
        floats: Interval,
        branches: Sequence[Branch],
        ran: Collection[GraphSnapshot],
    ) -> Iterator[Sample]:
        """Yield further samples.

        The caller runs each, and adds the subgraphs that it entered to `ran`.
        """
        at_branches = self._steering.at_branches(branches, ran, self._start)
        at_values = self._steering.at_values([sample.feed for sample in usual])
        mixed = (replace(self._start, mixed=steer.mixed) for steer in at_values)
        steers = (itertools.islice(some, self._most_directed) for some in (at_branches, mixed))
        for seed, steer in enumerate(itertools.chain(*steers), len(usual)):
            options: Iterable[Shapes] = [] if steer.relations else [self._shapes]
            if steer.branches:
                solved = self._sizes.options(steer.relations, steer.branches)
                options = itertools.chain(options, itertools.islice(solved, _DIRECTED_SIZES))
            try:
                _, sample = next(self._accepted(options, steer, floats, seed))
            except (_GiveUp, TooSlow):
                return
            except CannotRun:
                continue
            yield sample

    def further(self, count: int, floats: Interval) -> Iterator[Sample]:
        """Yield up to `count` more samples like the usual ones, which must have been made."""
        for seed in range(_FIRST_FURTHER_SEED, _FIRST_FURTHER_SEED + count):
            try:
                _, sample = next(self._accepted([self._shapes], self._start, floats, seed))
            except CannotRun:
                return
            yield sample

    def _two(self, floats: Interval, most: int | None) -> list[Sample]:
        found: list[Sample] = []
        options = itertools.islice(self._sizes.options(branches=self._start.branches), most)
        try:
            for shapes, sample in self._accepted(options, self._start, floats, 0):
                self._shapes = self._shapes if found else shapes
                found.append(sample)
                if len(found) == 2:
                    return found
        except CannotRun:
            if not found:
                raise
        with suppress(CannotRun):
            found.append(self._sample(self._shapes, self._start, floats, 1))
        return found

    def _accepted(
        self, options: Iterable[Shapes], steer: Steer, floats: Interval, seed: int
    ) -> Iterator[tuple[Shapes, Sample]]:
        """Yield a sample at each of these sizes that has one. Then raise the first refusal."""
        refusals = []
        for shapes in options:
            try:
                yield shapes, self._sample(shapes, steer, floats, seed)
                seed += 1
            except (_GiveUp, TooSlow):
                raise
            except CannotRun as refusal:
                refusals.append(refusal)
        raise refusals[0] if refusals else CannotRun("its inputs are too large to generate")

    def _sample(self, shapes: Shapes, steer: Steer, floats: Interval, seed: int) -> Sample:
        """A feed of these shapes that runs, with finite outputs if possible."""
        if sum(map(math.prod, shapes)) > _MOST_ELEMENTS:
            raise _GiveUp("its inputs are too large to generate in memory, at over 2^29 elements")
        found: list[Sample] = []
        error = CannotRun("it gives nothing but NaN")
        has_floats = any(x.dtype.is_floating_point() for x in self._inputs)
        for interval in (floats, _POSITIVE) if floats == ORDINARY and has_floats else (floats,):
            for feed in feeds.generate(self._inputs, shapes, interval, seed):
                try:
                    sample = self._run(self._steered(feed, steer))
                except (_GiveUp, TooSlow):
                    raise
                except CannotRun as refusal:
                    error = refusal
                    continue
                arrays = arrays_in(sample.expected)
                if not any(is_float(a.dtype) and np.isnan(a).any() for a in arrays):
                    return sample
                found += [] if is_all_nan(sample.expected) else [sample]
        if not found:
            raise error
        return found[0]

    def _run(self, feed: Values) -> Sample:
        try:
            expected = self._original.run(feed, self._memory) if self._original else []
        except (Crashed, TooLarge) as error:
            self._crashes += 1
            if self._crashes >= _MOST_CRASHES:
                raise _GiveUp(str(error)) from error
            raise
        # A lowering may well take more memory than the operator that it replaces.
        return Sample(feed, expected, 4 * self._memory)

    def _steered(self, feed: Values, steer: Steer) -> Values:
        for name, value in steer.fills.items():
            feed[name][...] = value
        for name, values in steer.mixed.items():
            array = feed[name]
            for place, value in zip(range(array.size - 1, -1, -2), values, strict=False):
                array.flat[place] = value
        return feed | {x.name: x.within_range(feed[x.name]) for x in self._inputs if x.declared}
