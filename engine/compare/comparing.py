"""A comparison from end to end: the interfaces, then the outputs, then where they part."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, release
from ..graph.body import opsets_of
from ..graph.traversal import count_operators, model_nodes
from ..harness.arrays import Values
from ..harness.reference import no_values, uninformative_outputs
from ..harness.scales import ScaleAnalysis
from ..harness.tolerance import TWO_MODELS, Tolerance
from ..storage import model_digest
from .divergence import first_divergence
from .feeding import generated_feeds, given_feeds
from .interface import Pairs, pair_interfaces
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
    result = ComparisonResult(
        (count_operators(model_nodes(first)), count_operators(model_nodes(second)))
    )
    opened = Provider.open(provider)
    a, b = Side("A", first, opened, result.notes), Side("B", second, opened, result.notes)
    opsets = [opsets_of(side.model.graph) for side in (a, b)]
    for domain in sorted(opsets[0].keys() & opsets[1].keys()):
        if (mine := opsets[0][domain]) != (theirs := opsets[1][domain]):
            result.notes.append(f"A has opset {mine}{domain and f' of {domain}'}, and B {theirs}")
    if a.executor.nodes.is_random or b.executor.nodes.is_random:
        if sorted(a.executor.nodes.drawn) == sorted(b.executor.nodes.drawn):
            b.executor.nodes.drawn = a.executor.nodes.drawn
        result.notes.append("the random operators of both were made to draw the same numbers")
    try:
        _compare_outputs(a, b, inputs, TWO_MODELS.with_share(tolerance), result)
    finally:
        release()
    if result.obstacle and model_digest(first) == model_digest(second):
        result.notes.append(f"nothing was run, as {result.obstacle}")
        result.obstacle = None
    return result


def _compare_outputs(
    a: Side, b: Side, path: str | None, tolerance: Tolerance, result: ComparisonResult
) -> None:
    inputs, outputs = pair_interfaces(a.model.graph, b.model.graph, result)
    given = None if path is None else given_feeds(path, a.model.graph, b.model.graph, inputs)
    if not outputs:
        result.obstacle = "they share no output"
        return
    if a.fault:
        if b.fault:
            result.obstacle = f"neither loads. A: {a.fault}. B: {b.fault}"
        else:
            result.failure = f"B loads and A does not: {a.fault}"
        return
    try:
        for_a, for_b, memory = (
            ([given[0]], [given[1]], None) if given else generated_feeds(a, b, inputs)
        )
    except CannotRun as error:
        result.obstacle = str(error)
        return
    origin = "the given inputs" if given else f"{len(for_a)} sets of generated inputs"
    result.inputs = f"{origin}, on {a.provider.name} ({a.provider.device})"
    expected = a.outputs(for_a, memory)
    if b.fault:
        result.failure = f"A loads and B does not: {b.fault}"
        return
    actual = b.outputs(for_b, memory)
    for side in (side for side in (a, b) if side.limitation):
        if side.executor.nodes.is_random:
            result.obstacle = f"the random draws cannot be fixed: {side.limitation}"
            return
        result.notes.append(f"an overflow in float16 may be hidden, as {side.limitation}")
    runs = zip(zip(for_a, for_b, strict=True), expected, actual, strict=True)
    found: dict[ir.Value, list[tuple[float, str | None]]] = {one: [] for one, _ in outputs}
    first: tuple[_Feeds, list[ir.Value] | None] | None = None
    scales, of_a = ScaleAnalysis(a.model, tolerance), []
    for feeds, want, got in runs:
        if isinstance(want, CannotRun) and isinstance(got, CannotRun):
            result.obstacle = f"neither runs on {origin}. A: {want}. B: {got}"
        elif isinstance(want, CannotRun):
            result.failure = result.failure or f"B runs on {origin} and A does not: {want}"
        elif isinstance(got, CannotRun):
            result.failure = result.failure or f"A runs on {origin} and B does not: {got}"
            first = first or (feeds, None)
        else:
            of_a.append(want)
            want = scales.scaled(feeds[0], want)
            for value, (one, other) in _results(a, b, outputs, want, got).items():
                found[value].append(
                    (tolerance.deviation(one, other), tolerance.difference(one, other))
                )
            if wrong := [value for value, results in found.items() if results[-1][1]]:
                first = first or (feeds, wrong)
    result.outputs = [_output(value, results) for value, results in found.items() if results]
    if of_a and (blank := uninformative_outputs(a.model.graph, of_a)):
        result.obstacle = no_values(blank, origin)
    if first:
        result.parting = first_divergence(a, b, *first, tolerance)


def _results(
    a: Side, b: Side, outputs: Pairs, want: list[Any], got: list[Any]
) -> dict[ir.Value, tuple[Any, Any]]:
    held = dict(zip([*a.model.graph.outputs, *b.model.graph.outputs], [*want, *got], strict=True))
    return {one: (held[one], held[other]) for one, other in outputs}


def _output(value: ir.Value, results: list[tuple[float, str | None]]) -> OutputResult:
    deviation = max(gap for gap, _ in results)
    how = next((how for _, how in results if how), None)
    return OutputResult(str(value.name), deviation if math.isfinite(deviation) else None, how)
