"""The inputs that a back end is run on, with the outputs that it must give."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from ..backends.failures import CannotRun
from ..harness.arrays import Values
from ..harness.reference import Reference
from .cases import TestCase
from .oracle import Oracle, is_deterministic


class Expectation(NamedTuple):
    feed: Values
    #: None if onnxruntime cannot run the model. An output that is random is None too.
    expected: list[Any] | None


def expectations(reference: Reference, oracle: Oracle) -> list[Expectation]:
    """If the reference does not run, there is one without outputs, or else none."""
    try:
        if reference.runs:
            samples = reference.back_end_samples
            cases = [TestCase(reference.model, sample.feed) for sample in samples]
            if is_deterministic(cases[0]):
                return [Expectation(sample.feed, sample.expected) for sample in samples]
            with suppress(CannotRun):
                return [Expectation(case.feed, oracle.expected(case)) for case in cases]
    finally:
        reference.executor.unload()
    feed = reference.unchecked_feed()
    return [] if feed is None else [Expectation(feed, None)]
