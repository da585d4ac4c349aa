"""The inputs that a conversion is measured on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..harness.arrays import Values
from ..harness.executor import Executor
from ..harness.inputs.branches import branches_of
from ..harness.inputs.generator import Sample
from ..harness.reference import Reference
from .survey import RangeSurvey


def surveyed(
    model: ir.Model, survey: RangeSurvey, feeds: Sequence[Values], are_given: bool
) -> list[Sample]:
    """The feeds with the model's outputs, and more samples for subgraphs that they do not enter."""
    found = [Sample(feed, survey.outputs(feed)) for feed in feeds]
    branches = branches_of(model, survey.block)

    def has_unrun_branch() -> bool:
        return any(branch.block not in survey.ran for branch in branches)

    if has_unrun_branch():
        reference = Reference(Executor(model))
        with suppress(CannotRun):
            found += _entering(reference.samples() if are_given else [], survey)
            if has_unrun_branch():
                found += _entering(reference.directed(branches, survey.ran), survey)
        reference.executor.unload()
    return found


def _entering(samples: Iterable[Sample], survey: RangeSurvey) -> Iterator[Sample]:
    """Yield the samples that enter a subgraph for the first time, and undo the survey of the
    others.
    """
    for sample in samples:
        before = dict(survey.peaks), set(survey.reached)
        count = len(survey.ran)
        with suppress(CannotRun):
            expected = survey.outputs(sample.feed)
            if len(survey.ran) > count:
                yield Sample(sample.feed, expected)
                continue
        survey.peaks, survey.reached = before
