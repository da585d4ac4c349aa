"""Puts the outcome of a goal, and of the search on a back end, into words."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from ..phrases import counted, listed
from ..report import Report, TargetRun, Tuned, Unreached
from .evidence import FLOAT16, INT32

if TYPE_CHECKING:
    from ..backends.targets import Target
    from ..search.attempts import Settings
    from ..search.driver import RanRight, SearchResult
    from ..search.refusals import Refusal
    from ..search.tuning import Tuning

# So that a refusal fits on a screen.
_MOST_BLOCKERS, _MOST_LEARNED_LINES, _LONGEST_COMMENT = 6, 9, 100


def missed_goal(report: Report) -> str:
    """One entry for each operator, with its first reason; then what was learned, and what to do."""
    groups: dict[str, list[Unreached]] = {}
    for item in report.unreached:
        groups.setdefault(item.operator, []).append(item)
    lines = [f"the goal is out of reach at {counted(len(report.unreached), 'node')}:"]
    operators = sorted(groups, key=lambda operator: not any(map(_lacks_proof, groups[operator])))
    for operator in operators[:_MOST_BLOCKERS]:
        items = sorted(groups[operator], key=lambda item: not _lacks_proof(item))
        place = f" at {listed(item.node for item in items)}" if items[0].node else ""
        lines.append(f"  {operator}{place}: {items[0].reason}")
    if others := operators[_MOST_BLOCKERS:]:
        lines.append(
            f"  and {', '.join(others)}; --allow-partial --dry-run --json gives the reasons"
        )
    kept_wide = {skip.node: skip.reason for skip in report.skipped if skip.rule == INT32}
    reasons = (kept_wide[item.node] for item in report.unreached if item.node in kept_wide)
    lines += [f"  --int32 left such a node alone, as {why}" for why in dict.fromkeys(reasons)][:3]
    if report.target and report.target.learned:
        lines += ["learned, as a target file:", *_abridged(report.target.learned)]
    next_step = (report.target and report.target.next_step) or _next_step_on_paper(report)
    return "\n".join([*lines, f"next: {next_step}"])


def add_search(result: SearchResult, target: Target, report: Report) -> None:
    from ..goals.goal import Advised
    from ..search.driver import GaveUp, NotRun

    name, settings = target.name, result.attempt.settings
    if isinstance(result, NotRun):  # so what the target file says is all that is known
        if result.lacks_inputs:
            report.notices.append(
                f"nothing was run, so loading alone decided what {name} takes: "
                "no inputs could be made that the model runs on; give --inputs"
            )
        return
    assert target.runner is not None
    version, learned = target.runner.description.version, _target_file(settings, target)
    report.unreached = [item for item in report.unreached if not isinstance(item, Advised)]
    if isinstance(result, GaveUp):
        blockers, next_step = result.refusal.blockers, _next_step(result.refusal, target)
        report.unreached += [
            Unreached(b.operator, b.node, f"on {name}, {b.reason}") for b in blockers
        ]
        summary = "the model does not run"
        report.target = TargetRun(name, version, False, summary, learned, next_step=next_step)
    else:
        passed = result.attempt.passed
        assert passed is not None
        report.fallbacks = []  # the back end has named them itself
        summary = _agreement(result, in_float16=FLOAT16 in report.fired)
        report.target = TargetRun(
            name, version, True, summary, learned, passed.only_compiled, passed.on_cpu
        )
        if result.tuning:
            _add_tuning(result.tuning, name, report)
        if result.instead_of:
            report.notices.append(
                f"it is left as it was wherever it could be, since {name} runs that; "
                f"after rewriting, {at_node(result.instead_of)}"
            )
    if settings.skipped and not (settings.ignores_target_file or report.tuned):
        undone = listed(sorted(settings.skipped))
        verb = "was" if len(settings.skipped) == 1 else "were"
        report.notices.append(f"{undone} {verb} left undone, as {name} fails otherwise")
    if settings.names_sizes:
        report.notices.append(f"the free sizes were renamed, as {name} fails on their old names")
    if settings.simplifies:
        report.notices.append(f"`simplify` ran, as {name} does not take the model as it was")


def at_node(unreached: Unreached) -> str:
    return f"at {unreached.node} {unreached.reason}" if unreached.node else unreached.reason


def _add_tuning(tuning: Tuning, name: str, report: Report) -> None:
    from ..search.tuning import Obstacle

    if tuning.obstacle:
        why = {
            Obstacle.SIMULATED: f"{name} runs on a simulator here, whose time means nothing",
            Obstacle.ONLY_COMPILED: f"{name} only compiled the model, so there is nothing to time",
            Obstacle.NOT_TIMED: f"it could not be timed on {name} within the time limit",
        }[tuning.obstacle]
        report.notices.append(f"it was not tuned: {why}")
        return
    assert tuning.seconds is not None
    before, after = (seconds * 1e3 for seconds in tuning.seconds)
    report.tuned = Tuned(before, after, tuple(tuning.recipes), tuning.tried)
    if not tuning.is_complete:
        report.notices.append("--tune did not get through its recipes within the time limit")


def _lacks_proof(item: Unreached) -> bool:
    from ..goals.goal import LacksProof

    return isinstance(item, LacksProof)


def _abridged(learned: tuple[str, ...]) -> list[str]:
    """If there are many lines, their comments go first, and then the earliest lines."""
    lines = [line[:_LONGEST_COMMENT] if line.startswith("#") else line for line in learned]
    if len(lines) > _MOST_LEARNED_LINES:
        lines = [line for line in lines if not line.startswith("#")]
    if (more := len(lines) - _MOST_LEARNED_LINES) > 0:
        lines = [*lines[:_MOST_LEARNED_LINES], f"# and {more} more, which --allow-partial shows"]
    return [f"  {line}" for line in lines]


def _own_rule(operator: str) -> str:
    return (
        f"give a rule of your own, as in -e {shlex.quote(f'{operator}(x) => ...')}, "
        "or cut the model with --start-at or --end-at"
    )


def _next_step_on_paper(report: Report) -> str:
    if any(map(_lacks_proof, report.unreached)):
        return "give the option that is named above, or a rule of your own with -e"
    return f"{_own_rule(report.unreached[0].operator)}; --allow-partial writes what can be had"


def _next_step(refusal: Refusal, target: Target) -> str:
    from ..search.refusals import Remedy

    flags, own_rule = refusal.shape_flags, _own_rule(refusal.blockers[0].operator)
    diagnose = "`rewrite diagnose --save DIR` with this target keeps the smallest failing models"
    return {
        Remedy.OWN_RULE: f"{own_rule}; {diagnose}",
        Remedy.PIN_SIZES: f"pin them with {flags}",
        Remedy.RUNS_PINNED: f"it runs at fixed sizes, so add {flags}",
        Remedy.MAY_PIN_SIZES: f"it may run at fixed sizes, as with {flags}; or {own_rule}",
        Remedy.CUT_OFF_END: "end the model before that node, with --end-at "
        f"{shlex.quote(','.join(refusal.end_at))}, and compute it in your own code",
        Remedy.FREEZE: "--freeze removes an If that an input decides"
        + (f", and {flags} one that a size does" if flags else ""),
        Remedy.DECLARE_RANGE: "give the option that is named above, or a rule of your own with -e",
        Remedy.MORE_TIME: "give a longer --time-limit, and what was learned as a target file",
        Remedy.ALLOW_FALLBACK: f"leave out --no-fallback, or {own_rule}",
        Remedy.TOLERANCE: "if that gap will do, allow it with --tolerance"
        + ("" if _declares_float16(target) else '; a runner declares PRECISION = "float16"'),
        Remedy.CHECK_RULES: "if that is intended, --tolerance says how far it may differ; "
        "otherwise `rewrite check` tests your rules, and --verify names the one at fault",
        Remedy.CHECK_RUNNER: "check the back end's installation, its runner and its options",
        Remedy.TRANSPOSE_OUTPUT: "let the runner move the channels back, as your own code must too",
        Remedy.RUN_AGAIN: "check the device, and run the command again",
    }[refusal.remedy]


def _declares_float16(target: Target) -> bool:
    return target.runner is not None and target.runner.description.precision == "float16"


def _target_file(settings: Settings, target: Target) -> tuple[str, ...]:
    """What the search learned, as lines that a user can save."""
    lines = [
        text for learned in settings.learned for text in (f"# {learned.failure}", learned.line)
    ]
    if settings.opset is not None:
        lines.append(f"accept opset {settings.opset}")
    return (target.heading, *lines) if lines and target.heading else tuple(lines)


def _agreement(result: RanRight, in_float16: bool) -> str:
    samples, passed = result.acceptance.samples, result.attempt.passed
    assert passed is not None
    runs = counted(len(samples), "input")
    if samples[0].expected is None:
        return f"it runs on {runs}; the original does not, so no output was compared"
    if passed.only_compiled:
        how = "it compiles, and was not run there; on onnxruntime it agrees with the original"
    elif in_float16:
        how = "in float16 it agrees with onnxruntime's float"
    else:
        how = "it agrees with onnxruntime"
    return f"{how} on {runs}, within {passed.deviation:.1e}"
