"""The inputs that a back end is run on, with the outputs that it must give."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..errors import GoalError
from ..harness.arrays import Values
from ..harness.reference import Reference, no_values, uninformative_outputs
from .oracle import Oracle


class Expectation(NamedTuple):
    feed: Values
    #: None if onnxruntime cannot run the model.
    expected: list[Any] | None


def expectations(reference: Reference, oracle: Oracle) -> list[Expectation]:
    """If the reference does not run, there is one without outputs, or else none.

    Raises `GoalError` if the samples would let any back end pass.
    """
    try:
        if reference.runs:
            samples = reference.back_end_samples
            runs = [sample.expected for sample in samples]
            if blank := uninformative_outputs(reference.model.graph, runs):
                raise GoalError(
                    f"the back end cannot be judged, as {no_values(blank, reference.origin)}"
                )
            return [Expectation(s.feed, reference.scaled(s, oracle.tolerance)) for s in samples]
    finally:
        reference.executor.unload()
    feed = reference.unchecked_feed()
    return [] if feed is None else [Expectation(feed, None)]
