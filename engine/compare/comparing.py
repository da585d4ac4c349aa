"""A comparison from end to end: the interfaces, then the outputs, then where they part."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, release
from ..graph.body import opsets_of
from ..graph.traversal import count_operators, model_nodes
from ..harness import executor
from ..harness.arrays import Values
from ..storage import model_digest
from .divergence import first_divergence
from .feeding import generated_feeds, given_feeds
from .interface import Pairs, pair_interfaces
from .judging import difference
from .outcome import ComparisonResult, OutputResult
from .sides import Side

_Feeds = tuple[Values, Values]


def compare_models(
    first: ir.Model,
    second: ir.Model,
    provider: str = "cpu",
    inputs: str | None = None,
    tolerance: float | None = None,
) -> ComparisonResult:
    """The first is the reference. Neither is changed."""
    outcome = ComparisonResult(
        (count_operators(model_nodes(first)), count_operators(model_nodes(second)))
    )
    opened = Provider.open(provider)
    a, b = Side("A", first, opened, outcome.notes), Side("B", second, opened, outcome.notes)
    opsets = [opsets_of(side.model.graph) for side in (a, b)]
    for domain in sorted(opsets[0].keys() & opsets[1].keys()):
        if (mine := opsets[0][domain]) != (theirs := opsets[1][domain]):
            outcome.notes.append(f"A has opset {mine}{domain and f' of {domain}'}, and B {theirs}")
    if a.steps.is_random or b.steps.is_random:
        if sorted(a.steps.drawn) == sorted(b.steps.drawn):
            b.steps.drawn = a.steps.drawn
        outcome.notes.append("the random operators of both were made to draw the same numbers")
    try:
        _compare_outputs(a, b, inputs, tolerance, outcome)
    finally:
        release()
    if outcome.obstacle and model_digest(first) == model_digest(second):
        outcome.notes.append(f"nothing was run, as {outcome.obstacle}")
        outcome.obstacle = None
    return outcome


def _compare_outputs(
    a: Side, b: Side, path: str | None, tolerance: float | None, outcome: ComparisonResult
) -> None:
    inputs, outputs = pair_interfaces(a.model.graph, b.model.graph, outcome)
    given = None if path is None else given_feeds(path, a.model.graph, b.model.graph, inputs)
    if not outputs:
        outcome.obstacle = "they share no output"
        return
    a.load()
    if a.fault:
        b.load()
        if b.fault:
            outcome.obstacle = f"neither loads. A: {a.fault}. B: {b.fault}"
        else:
            outcome.failure = f"B loads and A does not: {a.fault}"
        return
    try:
        for_a, for_b, memory = (
            ([given[0]], [given[1]], None) if given else generated_feeds(a, b, inputs)
        )
    except CannotRun as error:
        outcome.obstacle = str(error)
        return
    origin = "the given inputs" if given else f"{len(for_a)} sets of generated inputs"
    outcome.inputs = f"{origin}, on {a.provider.name} ({a.provider.device})"
    expected = a.outputs(for_a, memory)
    b.load()
    if b.fault:
        outcome.failure = f"A loads and B does not: {b.fault}"
        return
    actual = b.outputs(for_b, memory)
    for side in (side for side in (a, b) if side.doubt):
        if side.steps.is_random:
            outcome.obstacle = f"the random draws cannot be fixed: {side.doubt}"
            return
        outcome.notes.append(f"an overflow in float16 may be hidden, as {side.doubt}")
    runs = zip(zip(for_a, for_b, strict=True), expected, actual, strict=True)
    found: dict[ir.Value, list[tuple[float, str | None]]] = {one: [] for one, _ in outputs}
    first: tuple[_Feeds, list[ir.Value] | None] | None = None
    for feeds, want, got in runs:
        if isinstance(want, CannotRun) and isinstance(got, CannotRun):
            outcome.obstacle = f"neither runs on {origin}. A: {want}. B: {got}"
        elif isinstance(want, CannotRun):
            outcome.failure = outcome.failure or f"B runs on {origin} and A does not: {want}"
        elif isinstance(got, CannotRun):
            outcome.failure = outcome.failure or f"A runs on {origin} and B does not: {got}"
            first = first or (feeds, None)
        else:
            for value, (one, other) in _results(a, b, outputs, want, got).items():
                found[value].append((executor.gap(one, other), difference(one, other, tolerance)))
            if wrong := [value for value, results in found.items() if results[-1][1]]:
                first = first or (feeds, wrong)
    outcome.outputs = [_output(value, results) for value, results in found.items() if results]
    if first:
        outcome.parting = first_divergence(a, b, *first, tolerance)


def _results(
    a: Side, b: Side, outputs: Pairs, want: list[Any], got: list[Any]
) -> dict[ir.Value, tuple[Any, Any]]:
    held = dict(zip([*a.model.graph.outputs, *b.model.graph.outputs], [*want, *got], strict=True))
    return {one: (held[one], held[other]) for one, other in outputs}


def _output(value: ir.Value, results: list[tuple[float, str | None]]) -> OutputResult:
    deviation = max(gap for gap, _ in results)
    how = next((how for _, how in results if how), None)
    return OutputResult(str(value.name), deviation if math.isfinite(deviation) else None, how)
