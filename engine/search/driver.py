"""The search as a job sees it: from a model to the one to write, and what to say of it."""

from __future__ import annotations

from dataclasses import astuple, replace

import onnx_ir as ir

from ..backends.failures import CannotRun, NotInstalled
from ..backends.targets import Target
from ..errors import GoalError, UsageError
from ..graph.mending import loadable_copy
from ..report import TargetRun, Unreached
from .attempts import Attempt, Settings
from .cases import TestCase
from .oracle import Oracle, OutOfTime
from .samples import Inputs, Sample, samples
from .search import Search, Stuck
from .workarounds import SearchSpace


def fit(
    original: ir.Model, target: Target, space: SearchSpace, oracle: Oracle, inputs: Inputs
) -> Attempt:
    """The original stays as it is. If the result did not run right, its report has `unreached`."""
    try:
        first = _first_attempt(original, target, space)
        return (
            _firm(first)
            if first.misses_goal
            else _fit(original, first, target, space, oracle, inputs)
        )
    except OutOfTime as error:
        hint = "`rewrite diagnose` names what it fails on"
        raise GoalError(f"{target.name} was not asked, as {error}; {hint}") from None
    except NotInstalled as error:
        if not (target.checks or target.opsets):
            raise UsageError(f"{target.name} cannot run: {error}") from None
        first = Attempt.of(original, Settings(), space.rewrite)
        first.report.notices.append(target.on_paper(f"{error}").notice)
        return _firm(first)


def _first_attempt(original: ir.Model, target: Target, space: SearchSpace) -> Attempt:
    """A model that cannot move to the accepted opsets may run all the same."""
    first = Attempt.of(original, Settings(), space.rewrite)
    if first.misses_goal and target.is_advisory and target.opsets:
        bare = Attempt.of(original, Settings(ignores_target_file=True), space.rewrite)
        return first if bare.misses_goal else bare
    return first


def _fit(
    original: ir.Model,
    first: Attempt,
    target: Target,
    space: SearchSpace,
    oracle: Oracle,
    inputs: Inputs,
) -> Attempt:
    found = samples([loadable_copy(original), first.model], inputs, oracle)
    is_blind = not found or found[0].expected is None
    if is_blind and target.is_advisory:
        raise GoalError(_nothing_to_compare(target, first, found, oracle, inputs))
    may_change = not (target.is_advisory or is_blind) and first.report.firings
    is_changed = may_change and oracle.change(first.on(found[0].feed), found[0].expected)
    if is_changed:  # on purpose, perhaps; for a provider that is left to --verify
        found = samples([first.model], inputs, oracle)
    search = Search(original, first, found, space, oracle)
    try:
        result = search.run() if found else None
    except Stuck as stuck:
        if search.fallback is None and not (is_blind and inputs is None):
            return _failed(search.latest, target, stuck.unreached)
        if result := search.fallback:
            result.report.notices.append(
                f"it is left as it was wherever it could be, since {target.name} runs that; "
                f"after rewriting, {_in_words(stuck.unreached)}"
            )
    if result is None:  # a provider, which has loaded each node
        first.report.notices.append(
            f"nothing was run, so loading alone decided what {target.name} takes: "
            "no inputs could be made that the model runs on; give --inputs"
        )
        return first
    if is_changed:
        result.report.notices.append(
            f"the rules change the outputs, so {target.name} was held to the result on the CPU"
        )
    result.report.unreached.clear()
    result.report.target = _told(result, target, _summary(found, result.deviation))
    return result


def _firm(attempt: Attempt) -> Attempt:
    """No back end has had the last word."""
    attempt.report.unreached[:] = [Unreached(*astuple(item)) for item in attempt.report.unreached]
    return attempt


def _failed(attempt: Attempt, target: Target, unreached: Unreached) -> Attempt:
    attempt.report.unreached[:] = [
        replace(unreached, reason=f"on {target.name}, {unreached.reason}")
    ]
    attempt.report.target = replace(
        _told(attempt, target, "the model does not run"), ran_right=False
    )
    return attempt


def _told(attempt: Attempt, target: Target, summary: str) -> TargetRun:
    settings, lines = attempt.settings, []
    for learned_line in settings.learned:
        lines += [f"# {learned_line.failure}", learned_line.line]
    if settings.opset is not None:
        lines.append(f"accept opset {settings.opset}")
    undone = sorted(settings.skipped)
    if undone and not settings.ignores_target_file:
        names = undone[0] if len(undone) == 1 else "every simplification"
        attempt.report.notices.append(f"{names} was left undone, as {target.name} fails after it")
    if settings.simplifies:
        attempt.report.notices.append(f"`simplify` ran, as {target.name} fails without it")
    learned = [target.heading] * bool(lines and target.heading) + lines
    assert target.runner is not None
    return TargetRun(target.name, target.runner.version, True, summary, tuple(learned))


def _summary(found: list[Sample], deviation: float) -> str:
    runs = f"{len(found)} input{'s' * (len(found) > 1)}"
    expected = found[0].expected
    if expected is None:
        return f"it runs on {runs}; the original does not, so no output was compared"
    random = sum(output is None for output in expected)
    if random == len(expected):
        return f"it runs on {runs}; its outputs are random, so none was compared"
    unsteady = f", but for {random} random output{'s' * (random > 1)}" * bool(random)
    return f"it agrees with onnxruntime on {runs}, within {deviation:.1e}{unsteady}"


def _in_words(unreached: Unreached) -> str:
    place = f"at {unreached.node} " * bool(unreached.node)
    return f"{place}{unreached.reason}"


def _nothing_to_compare(
    target: Target, first: Attempt, found: list[Sample], oracle: Oracle, inputs: Inputs
) -> str:
    why = "its inputs are too large to generate"
    try:
        for sample in found:
            oracle.reference(TestCase(first.model, sample.feed))
    except CannotRun as error:
        why = str(error)
    given = "these inputs" if inputs is not None else "generated inputs (give --inputs)"
    return (
        f"what {target.name} computes cannot be judged, "
        f"as onnxruntime does not run the model on {given}: {why}"
    )
