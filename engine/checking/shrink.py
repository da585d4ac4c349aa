"""Makes a counterexample small: first the choices behind the model, then the input values."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..harness.arrays import Array, Values
from .choices import Choices
from .plan import Plan
from .trial import Trial, TrialResult

_MODEL_ATTEMPTS = 80
_VALUE_ATTEMPTS = 40


def shrink(trial: Trial, outcome: TrialResult) -> TrialResult:
    return outcome if outcome.final else _plainer_values(trial, _smaller_model(trial, outcome))


def _smaller_model(trial: Trial, best: TrialResult) -> TrialResult:
    attempts = 0
    labels = sorted(best.choices.made, key=lambda name: not name.startswith(("rank", "size")))
    for label in labels * 2:  # one step may open the way for an earlier one
        # Sizes and ranks list the usual one first, and the smallest next.
        for index in (2, 1, 0) if label == "rank" else (1, 0) if "size" in label else (0,):
            if label == "feeds" or best.choices.made.get(label, index) == index:
                continue
            if (attempts := attempts + 1) > _MODEL_ATTEMPTS:
                return best
            choices = Choices({**best.choices.made, label: index})
            other = trial.compare(trial.rewrite(choices), rounds=3)
            if other.fault and _cost(other) < _cost(best):
                best = other
    return best


def _cost(outcome: TrialResult) -> tuple[bool, int, int]:
    assert outcome.case
    constants = Plan(outcome.case.model(False)).constants
    samples = [*(leaf.sample for leaf in outcome.case.inputs), *constants.values()]
    size = sum(sample.size + sample.ndim for sample in samples)
    # An empty tensor is small, but says less than a value does.
    empty = any(sample.size == 0 for sample in samples)
    return empty, size, sum(index > 0 for index in outcome.choices.made.values())


def _plainer_values(trial: Trial, outcome: TrialResult) -> TrialResult:
    assert outcome.case and outcome.fault
    fault, attempts = outcome.fault, 0
    for leaf in outcome.case.inputs:
        if fault.feed is None or leaf.fixed or leaf.bounds or leaf.sample.dtype.kind not in "fiu":
            continue
        parts = [np.arange(leaf.sample.size)]
        while parts and fault.feed and (attempts := attempts + 1) <= _VALUE_ATTEMPTS:
            part = parts.pop(0)
            feeds = _with_plain(fault.feed, leaf.name, part)
            found = next(filter(None, (trial.try_feed(outcome, feed) for feed in feeds)), None)
            if found is None and len(part) > 1:
                parts += np.array_split(part, 2)
            fault = found or fault
    return replace(outcome, fault=fault)


def _with_plain(feed: Values, name: str, part: Array) -> list[Values]:
    """The feed with these elements of one input zero, one, or rounded."""
    feeds = []
    for value in (0, 1, np.round(feed[name].flat[part])):
        array = feed[name].copy()
        array.flat[part] = value
        feeds.append(feed | {name: array})
    return feeds if len(part) == 1 else feeds[:2]
