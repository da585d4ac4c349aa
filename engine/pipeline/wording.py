"""Puts the stages' evidence into the report, and their refusals into words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ..phrases import counted, listed
from ..report import Emitted, Firing, Report, Unreached, Verification
from .evidence import (
    FLOAT16,
    INT32,
    Converted,
    Evidence,
    InterfaceCompared,
    KeptDouble,
    NothingEmitted,
    ResultVerified,
    Rewritten,
    ShapesNotTried,
    ShapesSet,
)
from .target_wording import add_search, at_node

if TYPE_CHECKING:
    from ..backends.targets import Target
    from ..verify.evidence import Verified


def add_to_report(evidence: Evidence, report: Report) -> None:
    match evidence:
        case ShapesSet(freed=freed) if freed:
            verdict, summary = _verdict(freed.is_conclusive), "; ".join(_compared(freed))
            report.notices.append(
                f"before it was pinned again, the freed model was {verdict}: {summary}"
            )
        case ShapesNotTried(reason):
            report.notices.append(f"the result was not tried at a new size, as {reason}")
        case KeptDouble(reason):
            report.notices.append(f"the model still computes in double, as {reason}")
        case Converted():
            _add_conversion(evidence, report)
        case Rewritten():
            _add_rewriting(evidence, report)
        case Emitted():
            report.emitted = evidence
        case NothingEmitted():
            report.notices.append("--emit wrote nothing, as the model did not run on the back end")
        case ResultVerified():
            report.verification = _verification(evidence, report)


def cannot_measure(are_given: bool, error: Exception) -> str:
    inputs = "the given inputs" if are_given else "generated inputs (give --inputs)"
    return f"float16 cannot be measured, as the model does not run on {inputs}: {error}"


def needs_casts(missed: Unreached) -> str:
    return (
        "float16 needs Casts, as the inputs and outputs keep their types; "
        f"then at {missed.node}, {missed.reason}"
    )


def fails_only_in_float16(target: Target, obstacle: Unreached) -> str:
    return f"{target.name} runs the model in float, not in float16: {at_node(obstacle)}"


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
        add_search(rewritten.search, target, report)
    elif target and target.notice:
        report.notices.append(target.notice)
    if opset := rewritten.abandoned_opset:
        report.notices.append(f"the model keeps its opset, as not all of it can move to {opset}")
    if rewritten.float16_failure:
        report.unreached.append(Unreached("float", "the whole model", rewritten.float16_failure))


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
    if compared.chained_models and not compared.obstacles:
        models = listed(compared.chained_models, 8)
        parts.append(f"the chain gives the values of {models} run on the same tensors")
    if compared.new_outputs and not compared.obstacles:
        parts.append(f"the original has nothing to hold {listed(compared.new_outputs, 8)} to")
    if compared.inputs_from_original:
        parts.append("the inputs were given by a run of the original")
    return parts
