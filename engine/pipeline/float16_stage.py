"""`--float16` in a job: the last step, which must leave every goal met."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, release
from ..backends.targets import Target
from ..errors import GoalError
from ..float16 import FLOAT, HALF, TOLERANCE, Conversion, Veto, objections
from ..goals.goal import is_judged
from ..goals.retyping import Units
from ..graph.backup import take_graphs
from ..graph.body import Body
from ..graph.facts import FindRecord
from ..graph.traversal import count_operators, label, model_nodes
from ..harness import executor
from ..harness.inputs.generator import Sample
from ..harness.stepwise import NodeExecutor
from ..report import Firing, Report
from ..search.cases import TestCase
from ..search.oracle import Oracle, OutOfTime
from .options import Options


def halve(
    model: ir.Model,
    options: Options,
    target: Target | None,
    declared: FindRecord,
    inputs: str | Mapping[str, Any] | None,
    report: Report,
) -> None:
    """Convert in place, or raise `GoalError` and change nothing."""
    if not Units(model, FLOAT, HALF, declared).values:
        report.notices.append("the model has no float tensor to convert to float16")
        return
    tolerance = TOLERANCE if options.tolerance is None else options.tolerance

    def veto(node: ir.Node, body: Body) -> str | None:
        objection = target.objection(node, body) if target and is_judged(node, body) else None
        return objection.reason if objection else None

    conversion = Conversion(model, inputs, tolerance, declared, veto if target else None)
    result, converted, account = conversion.run()
    if not report.unreached:
        is_firm = target is not None and not target.is_advisory
        _require_goal(result, options, veto if is_firm else None, declared)
    for provider in dict.fromkeys(map(Provider.open, ("cpu", options.provider))):
        _run_whole(result, provider, conversion.cases, tolerance)
    if target and report.target and report.target.ran_right:
        summary = _run_on_target(result, target, conversion.cases, options.time_limit, tolerance)
        report.target = replace(report.target, summary=summary)
    if found := report.verification:
        then = f"then in float16 they deviate from that by {account.deviation:.1e}"
        report.verification = replace(found, summary=f"before float16, {found.summary}; {then}")
    if conversion.assumption:
        report.assumptions["float16"] = conversion.assumption
    if not converted:
        report.notices.append("no node computes in float16")
    listed = (value for value in result.graph.inputs if value.is_initializer())
    if result.ir_version >= 4 and any(value.dtype == FLOAT for value in listed):
        report.notices.append("weights that are listed as inputs stay float; see --freeze-weights")
    take_graphs(model, result)
    report.firings += [Firing("float16", node) for node in converted]
    report.operators_after, report.float16 = count_operators(model_nodes(model)), account


def _require_goal(
    result: ir.Model, options: Options, veto: Veto | None, declared: FindRecord
) -> None:
    """A node that is refused in float16 was kept, but there is no doing without the Casts."""
    needs = "float16 needs Casts, as the inputs and outputs keep their types"
    bans_cast = any(name.replace(":", ".").split(".")[-1] == "Cast" for name in options.without)
    if bans_cast and count_operators(model_nodes(result))["Cast"]:
        raise GoalError(f"{needs}, and Cast is to be removed")
    for node, reason in objections(result, veto, declared) if veto else ():
        raise GoalError(f"{needs}; then at {label(node)}, {reason}")


def _run_whole(result: ir.Model, provider: Provider, cases: list[Sample], tolerance: float) -> None:
    """As its users will run it."""
    is_random = NodeExecutor(result).is_random
    try:
        loaded = executor.Loaded(result, provider)
        for case in cases:
            actual = loaded.run(case.feed)
            if not is_random and (gap := executor.gap(case.expected, actual)) > tolerance:
                raise GoalError(f"on {provider.name}, the float16 model is off by {gap:.1e}")
    except CannotRun as error:
        raise GoalError(f"{provider.name} does not run the float16 model: {error}") from None
    finally:
        release()


def _run_on_target(
    result: ir.Model, target: Target, cases: list[Sample], seconds: float, tolerance: float
) -> str:
    assert target.runner is not None
    bench, deviation = Oracle(target.runner, seconds, tolerance), 0.0
    try:
        for case in cases:
            specimen = TestCase(result, case.feed)
            steady = bench.reference(specimen)  # None for an output that is random
            pairs = zip(case.expected, steady, strict=True)
            if failure := bench.judge(specimen, [None if s is None else e for e, s in pairs]):
                raise GoalError(f"{target.name} runs the model in float, not in float16: {failure}")
            deviation = max(deviation, bench.deviation)
    except (OutOfTime, CannotRun) as error:
        raise GoalError(f"{target.name} did not run the float16 model: {error}") from None
    count = f"{len(cases)} input{'s' * (len(cases) > 1)}"
    return f"in float16 it agrees with onnxruntime's float on {count}, within {deviation:.1e}"
