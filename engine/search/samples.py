"""The inputs that a back end is tried on, with what the original gives for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.failures import CannotRun
from ..backends.runtime import Provider
from ..graph.body import opsets_of
from ..harness.arrays import Values, floating
from ..harness.executor import Loaded
from ..harness.inputs import feeds
from ..harness.inputs.branches import branches_of
from ..harness.inputs.generator import SampleGenerator
from ..harness.inputs.piece_inputs import ORDINARY
from ..harness.snapshot import Snapshotter
from .cases import TestCase
from .oracle import Oracle

Inputs = str | Mapping[str, Any] | None

_MOST_AIMED = 4
_SETTINGS = 8  # an input with no more elements is taken for settings, and is not varied


@dataclass(frozen=True)
class Sample:
    feed: Values
    #: None if onnxruntime cannot run the model. An output that is random is None too.
    expected: list[Any] | None


def samples(models: Sequence[ir.Model], given: Inputs, oracle: Oracle) -> list[Sample]:
    """From the first of these models that onnxruntime runs. With none, one without an answer."""
    feed = None if given is None else feeds.read_feed(given, models[0].graph)
    for model in models:
        with suppress(CannotRun):
            first, *others = _generated(model) if feed is None else [feed, *_varied(feed)]
            found = [Sample(first, oracle.reference(TestCase(model, first)))]
            with suppress(CannotRun):
                found += [
                    Sample(other, oracle.reference(TestCase(model, other))) for other in others
                ]
            return found
    feed = _guessed(models[0]) if feed is None else feed
    return [] if feed is None else [Sample(feed, None)]


def _generated(model: ir.Model) -> list[Values]:
    """Two, and more that lead into the model's branches."""
    cases = _cases(model, Loaded(model, Provider.open("cpu")))
    usual = cases.usual(ORDINARY)
    branches = branches_of(model, Snapshotter(model).graph(model.graph, opsets_of(model.graph)))
    aimed = islice(cases.aimed(usual, ORDINARY, branches, ()), min(len(branches), _MOST_AIMED))
    return [case.feed for case in (*usual, *aimed)]


def _guessed(model: ir.Model) -> Values | None:
    with suppress(CannotRun):
        return _cases(model, None).usual(ORDINARY)[0].feed
    return None


def _cases(model: ir.Model, loaded: Loaded | None) -> SampleGenerator:
    return SampleGenerator(model, feeds.shared_inputs(model.graph, model.graph) or [], loaded)


def _varied(feed: Values) -> list[Values]:
    """The same elements in other places, so that a result cannot be right by luck."""
    random, other = np.random.default_rng(0), dict(feed)
    for name, array in feed.items():
        if isinstance(array, np.ndarray) and array.size > _SETTINGS:
            other[name] = np.roll(array, 1 + array.shape[-1] // 3, -1)
            if floating(array) and not array.any():  # a state, which a back end might ignore
                other[name] = np.asarray(random.uniform(0, 0.1, array.shape), array.dtype)
    return [other] if any(other[name] is not feed[name] for name in feed) else []
