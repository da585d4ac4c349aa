"""The search from end to end: the first attempt, the samples, and what came of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from ..backends.targets import Target
from ..deadline import OutOfTime
from ..errors import GoalError
from ..harness.reference import Reference
from ..report import Unreached
from .attempts import Attempt, Settings
from .oracle import Oracle
from .samples import Expectation, expectations
from .search import Search, Stuck
from .workarounds import SearchSpace


@dataclass(frozen=True)
class RanRight:
    attempt: Attempt
    samples: list[Expectation]
    #: Why the rewritten model failed, if `attempt` is the fallback that changes least.
    instead_of: Unreached | None = None


@dataclass(frozen=True)
class GaveUp:
    attempt: Attempt  # the last one
    obstacle: Unreached


@dataclass(frozen=True)
class NotRun:
    """The back end was not asked: the attempt misses a hard goal, or no inputs could be made."""

    attempt: Attempt
    lacks_inputs: bool = False


SearchResult = RanRight | GaveUp | NotRun
#: Gives the reference for a rewritten model: the original if that runs, or else the model itself.
FindReference = Callable[[ir.Model], Reference]


def search(
    original: ir.Model, target: Target, space: SearchSpace, oracle: Oracle, reference: FindReference
) -> SearchResult:
    """Look for a rewriting that the back end runs right. The original stays as it is."""
    try:
        first = _first_attempt(original, target, space)
        if first.misses_goal:
            return NotRun(first)
        return _search(original, first, target, space, oracle, reference(first.model))
    except OutOfTime as error:
        hint = "`rewrite diagnose` names what it fails on"
        raise GoalError(f"{target.name} was not asked, as {error}; {hint}") from None


def _first_attempt(original: ir.Model, target: Target, space: SearchSpace) -> Attempt:
    """A model that cannot move to the opsets that the target file accepts may run all the same."""
    first = Attempt.of(original, Settings(), space.rewrite)
    if first.misses_goal and target.is_advisory and target.opsets and not first.lacks_proof:
        unmoved = Attempt.of(original, Settings(ignores_target_file=True), space.rewrite)
        return first if unmoved.misses_goal else unmoved
    return first


def _search(
    original: ir.Model,
    first: Attempt,
    target: Target,
    space: SearchSpace,
    oracle: Oracle,
    reference: Reference,
) -> SearchResult:
    samples = expectations(reference, oracle)
    has_no_outputs = not samples or samples[0].expected is None
    if has_no_outputs and target.is_advisory:
        raise GoalError(_why_no_outputs(target, reference))
    if not samples:
        return NotRun(first, lacks_inputs=True)
    running = Search(original, first, samples, space, oracle)
    try:
        return RanRight(running.run(), samples)
    except Stuck as stuck:
        if running.fallback:
            return RanRight(running.fallback, samples, stuck.unreached)
        if has_no_outputs and reference.given is None:  # the guessed inputs may be at fault
            return NotRun(first, lacks_inputs=True)
        return GaveUp(running.latest, stuck.unreached)


def _why_no_outputs(target: Target, reference: Reference) -> str:
    inputs = "generated inputs (give --inputs)" if reference.given is None else "these inputs"
    return (
        f"what {target.name} computes cannot be judged, "
        f"as onnxruntime does not run the model on {inputs}: {reference.failure}"
    )
