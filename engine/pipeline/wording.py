"""Puts the stages' evidence into the report, and their refusals into words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ..phrases import counted, listed
from ..report import Firing, Report, TargetRun, Unreached, Verification
from .evidence import (
    Converted,
    Evidence,
    InterfaceCompared,
    ResultVerified,
    Rewritten,
    ShapesNotTried,
    ShapesSet,
)

if TYPE_CHECKING:
    from ..backends.targets import Target
    from ..search.attempts import Settings
    from ..search.driver import RanRight, SearchResult
    from ..verify.evidence import Verified

INT32, FLOAT16 = "int32", "float16"  # as steps in a report


def add_to_report(evidence: Evidence, report: Report) -> None:
    match evidence:
        case ShapesSet(freed=freed) if freed:
            verdict, summary = _verdict(freed.is_conclusive), "; ".join(_compared(freed))
            report.notices.append(
                f"before it was pinned again, the freed model was {verdict}: {summary}"
            )
        case ShapesNotTried(reason):
            report.notices.append(f"the result was not tried at a new size, as {reason}")
        case Converted():
            _add_conversion(evidence, report)
        case Rewritten():
            _add_rewriting(evidence, report)
        case ResultVerified():
            report.verification = _verification(evidence, report)


def missed_goal(report: Report) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for item in report.unreached:
        groups.setdefault((item.operator, item.reason), []).append(item.node)
    lines = [f"the goal is out of reach at {counted(len(report.unreached), 'node')}:"]
    for (operator, reason), nodes in groups.items():
        place = f" at {listed(nodes)}" if any(nodes) else ""
        lines.append(f"  {operator}{place}: {reason}")
    kept_wide = {skip.node: skip.reason for skip in report.skipped if skip.rule == INT32}
    reasons = (kept_wide[item.node] for item in report.unreached if item.node in kept_wide)
    lines += [f"  --int32 left such a node alone, as {why}" for why in dict.fromkeys(reasons)][:3]
    if report.target and report.target.learned:
        lines += ["learned, as a target file:", *(f"  {line}" for line in report.target.learned)]
    return "\n".join(lines)


def cannot_measure(are_given: bool, error: Exception) -> str:
    inputs = "the given inputs" if are_given else "generated inputs (give --inputs)"
    return f"float16 cannot be measured, as the model does not run on {inputs}: {error}"


def needs_casts(missed: Unreached) -> str:
    return (
        "float16 needs Casts, as the inputs and outputs keep their types; "
        f"then at {missed.node}, {missed.reason}"
    )


def fails_only_in_float16(target: Target, obstacle: Unreached) -> str:
    return f"{target.name} runs the model in float, not in float16: {_at_node(obstacle)}"


def _add_conversion(converted: Converted, report: Report) -> None:
    report.float16 = converted.measured
    report.firings += [Firing(FLOAT16, node) for node in converted.nodes]
    if converted.measured is None:
        report.notices.append("the model has no float tensor to convert to float16")
    elif not converted.nodes:
        report.notices.append("no node computes in float16")
    if converted.has_listed_weights:
        report.notices.append("weights that are listed as inputs stay float; see --freeze-weights")


def _add_rewriting(rewritten: Rewritten, report: Report) -> None:
    target = rewritten.target
    if target and rewritten.search:
        _add_search(rewritten.search, target, report)
    elif target and target.notice:
        report.notices.append(target.notice)
    if opset := rewritten.abandoned_opset:
        report.notices.append(f"the model keeps its opset, as not all of it can move to {opset}")
    if rewritten.float16_failure:
        report.unreached.append(Unreached("float", "the whole model", rewritten.float16_failure))


def _add_search(result: SearchResult, target: Target, report: Report) -> None:
    from ..goals.goal import Advised
    from ..search.driver import GaveUp, NotRun

    name, settings = target.name, result.attempt.settings
    firm = [item for item in report.unreached if not isinstance(item, Advised)]
    if isinstance(result, NotRun):  # so what the target file says is all that is known
        report.unreached = [Unreached(u.operator, u.node, u.reason) for u in report.unreached]
        if result.lacks_inputs:
            report.notices.append(
                f"nothing was run, so loading alone decided what {name} takes: "
                "no inputs could be made that the model runs on; give --inputs"
            )
        return
    if isinstance(result, GaveUp):
        obstacle, summary = result.obstacle, "the model does not run"
        firm.append(Unreached(obstacle.operator, obstacle.node, f"on {name}, {obstacle.reason}"))
    else:
        summary = _agreement(result, in_float16=FLOAT16 in report.fired)
        if result.instead_of:
            report.notices.append(
                f"it is left as it was wherever it could be, since {name} runs that; "
                f"after rewriting, {_at_node(result.instead_of)}"
            )
    if settings.skipped and not settings.ignores_target_file:
        undone = min(settings.skipped) if len(settings.skipped) == 1 else "every simplification"
        report.notices.append(f"{undone} was left undone, as {name} fails after it")
    if settings.names_sizes:
        report.notices.append(f"the free sizes were renamed, as {name} fails on their old names")
    if settings.simplifies:
        report.notices.append(f"`simplify` ran, as {name} fails without it")
    assert target.runner is not None
    ran_right, learned = not isinstance(result, GaveUp), _target_file(settings, target)
    report.target = TargetRun(name, target.runner.description.version, ran_right, summary, learned)
    report.unreached = firm


def _target_file(settings: Settings, target: Target) -> tuple[str, ...]:
    """What the search learned, as lines that a user can save."""
    lines = [
        text for learned in settings.learned for text in (f"# {learned.failure}", learned.line)
    ]
    if settings.opset is not None:
        lines.append(f"accept opset {settings.opset}")
    return (target.heading, *lines) if lines and target.heading else tuple(lines)


def _agreement(result: RanRight, in_float16: bool) -> str:
    runs, expected = counted(len(result.samples), "input"), result.samples[0].expected
    if expected is None:
        return f"it runs on {runs}; the original does not, so no output was compared"
    how = (
        "in float16 it agrees with onnxruntime's float"
        if in_float16
        else "it agrees with onnxruntime"
    )
    return f"{how} on {runs}, within {result.attempt.deviation:.1e}"


def _at_node(unreached: Unreached) -> str:
    return f"at {unreached.node} {unreached.reason}" if unreached.node else unreached.reason


def _verification(evidence: ResultVerified, report: Report) -> Verification:
    verified, interface = evidence.verified, evidence.interface
    parts, is_conclusive = _compared(verified), verified.is_conclusive
    if INT32 in report.fired and not verified.whole_model:
        parts.append("nothing compared the change to int32")
        is_conclusive = False
    if evidence.before_float16 and report.float16:
        parts[0] = f"before float16, {parts[0]}"
        parts.append(f"then in float16 they deviate from that by {report.float16.deviation:.1e}")
    if interface:
        parts += _interface_compared(interface)
        is_conclusive = is_conclusive and not interface.obstacles
    provider, summary = verified.provider, "; ".join(parts)
    return Verification(
        verified.whole_model, provider.name, provider.device, summary, _verdict(is_conclusive)
    )


def _verdict(is_conclusive: bool) -> Literal["verified", "inconclusive"]:
    return "verified" if is_conclusive else "inconclusive"


def _compared(verified: Verified) -> list[str]:
    provider, obstacle = verified.provider, verified.obstacle
    pieces = f"{verified.agreeing_pieces} of {verified.pieces} rewritten pieces"
    where = f"on {provider.name} ({provider.device})"
    if obstacle and not verified.pieces:
        parts = [f"nothing was compared, as nothing changed and {obstacle}"]
    elif obstacle:
        parts = [f"only {pieces}, each on its own, {where}, since {obstacle}"]
    else:
        what = f"the whole model and {pieces}"
        if verified.tolerance is not None:
            what = f"the outputs alone, to {verified.tolerance:g} of their scales"
        parts = [f"{what}, with {verified.origin}, {where}"]
        parts.append(f"the outputs deviate by at most {verified.deviation:.1e}")
    if verified.approximate_rules:
        parts.append(f"allowing for the approximation in {', '.join(verified.approximate_rules)}")
    if verified.ran_on_cpu:
        parts.append(f"{', '.join(verified.ran_on_cpu)} ran on the CPU")
    if verified.provider_differs:
        parts.append(f"{provider.name} differs from the CPU in places, by its own doing")
    if floats := verified.floats:
        parts.append(f"inputs were kept in [{floats[0]:g}, {floats[1]:g}] for `assumes`")
    if verified.needed_noise:
        parts.append("the original moves as far when its own values are rounded")
    if verified.unrun_branches:
        parts.append(f"{listed(verified.unrun_branches)} never ran")
    if verified.unstable:
        parts.append(
            "the pieces agree, but the outputs are too unstable to tell; real --inputs may be "
            "steadier, and --tolerance says how far they may differ"
        )
    if verified.blank_outputs:
        parts.append(verified.blank_outputs)
    if unseen := verified.unseen:
        why = next(iter(unseen.values()))
        parts.append(f"nothing compared {listed(unseen, 1)}, as {why}; real --inputs may reach it")
    return parts


def _interface_compared(compared: InterfaceCompared) -> list[str]:
    parts = [f"the new interface was not compared, as {why}" for why in compared.obstacles]
    if compared.shared_outputs and not compared.obstacles:
        outputs = counted(len(compared.shared_outputs), "output")
        parts.append(f"the new interface gives the original's values in {outputs}")
    if compared.new_outputs and not compared.obstacles:
        parts.append(f"the original has nothing to hold {listed(compared.new_outputs, 8)} to")
    if compared.inputs_from_original:
        parts.append("the inputs were given by a run of the original")
    return parts
