"""The inputs that a conversion is measured on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, release
from ..errors import GoalError
from ..harness.executor import Loaded
from ..harness.inputs import feeds
from ..harness.inputs.branches import branches_of
from ..harness.inputs.generator import Sample, SampleGenerator
from ..harness.inputs.piece_inputs import ORDINARY
from .runs import RangeSurvey


def surveyed(
    model: ir.Model, survey: RangeSurvey, given: str | Mapping[str, Any] | None
) -> list[Sample]:
    """The given inputs or generated ones, and more for the subgraphs that those do not enter."""
    found = []
    try:
        if given is not None:
            feed = feeds.read_feed(given, model.graph)
            found.append(Sample(feed, survey.outputs(feed)))
        found += _generated(model, survey, only_for_branches=bool(found))
    except CannotRun as error:
        if not found:
            inputs = "generated inputs (give --inputs)" if given is None else "the given inputs"
            raise GoalError(
                f"float16 cannot be measured, as the model does not run on {inputs}: {error}"
            ) from None
    finally:
        release()
    return found


def _generated(model: ir.Model, survey: RangeSurvey, only_for_branches: bool) -> Iterator[Sample]:
    branches = branches_of(model, survey.block)
    if only_for_branches and all(branch.block in survey.ran for branch in branches):
        return
    inputs = feeds.shared_inputs(model.graph, model.graph) or []
    cases = SampleGenerator(model, inputs, Loaded(model, Provider.open("cpu")))
    usual = cases.usual(ORDINARY)
    if not only_for_branches:
        yield from (Sample(case.feed, survey.outputs(case.feed)) for case in usual)
    else:
        yield from _entering(usual, survey)
    if any(branch.block not in survey.ran for branch in branches):
        yield from _entering(cases.aimed(usual, ORDINARY, branches, survey.ran), survey)


def _entering(cases: Iterable[Sample], survey: RangeSurvey) -> Iterator[Sample]:
    """Those that enter a subgraph for the first time. The others leave no trace."""
    for case in cases:
        before = dict(survey.peaks), set(survey.reached)
        count = len(survey.ran)
        with suppress(CannotRun):
            expected = survey.outputs(case.feed)
            if len(survey.ran) > count:
                yield Sample(case.feed, expected)
                continue
        survey.peaks, survey.reached = before
