"""The search from end to end: the first attempt, the samples, and what came of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_ir as ir

from .. import progress
from ..backends.targets import Target
from ..deadline import OutOfTime
from ..errors import GoalError
from ..graph.traversal import model_nodes
from ..harness.reference import Reference
from ..report import Unreached
from .attempts import Attempt, Settings
from .cpu_nodes import with_fewer_cpu_nodes
from .oracle import Oracle
from .refusals import Refusal
from .samples import expectations
from .search import Search
from .space import Acceptance, SearchSpace
from .tuning import Tuning

# How long the first attempt may be planned before the back end is asked about the model as it is.
_PLANNING_SECONDS, _PLANNING_SECONDS_A_NODE, _PLANNING_SHARE = 20, 0.005, 0.25
_SHARE_FOR_CPU_NODES = 1 / 8  # of the time limit


@dataclass(frozen=True)
class RanRight:
    attempt: Attempt
    acceptance: Acceptance
    #: Why the rewritten model failed, if `attempt` is the one that changes least.
    instead_of: Unreached | None = None
    tuning: Tuning | None = None


@dataclass(frozen=True)
class GaveUp:
    attempt: Attempt  # the last one
    refusal: Refusal


@dataclass(frozen=True)
class NotRun:
    """The back end was not asked: the attempt misses a hard goal, or no inputs could be made."""

    attempt: Attempt
    lacks_inputs: bool = False


SearchResult = RanRight | GaveUp | NotRun
#: Gives the reference for a rewritten model: the original if that runs, or else the model itself.
FindReference = Callable[[ir.Model], Reference]


def search(
    target: Target, space: SearchSpace, oracle: Oracle, reference: FindReference
) -> SearchResult:
    """Look for a rewriting that the back end runs right. The original stays as it is."""
    try:
        first = _planned_quickly(target, space, oracle)
        if first is None:
            if unchanged := _as_it_is(target, space, oracle, reference):
                return unchanged
            first = _first_attempt(target, space, Settings(simplifies=True))
        if first.misses_goal:
            return NotRun(first)
        return _search(first, target, space, oracle, reference(first.model))
    except OutOfTime as error:
        hint = "`rewrite diagnose` names what it fails on"
        raise GoalError(f"no way onto {target.name} was planned, as {error}; {hint}") from None


def _planned_quickly(target: Target, space: SearchSpace, oracle: Oracle) -> Attempt | None:
    """None if planning takes long. Only a target file's changes could then be left out."""
    if not (target.is_advisory and target.checks):
        return _first_attempt(target, space, Settings())
    seconds = _PLANNING_SECONDS + _PLANNING_SECONDS_A_NODE * len(model_nodes(space.original))
    with oracle.deadline.at_most(min(seconds, oracle.deadline.seconds * _PLANNING_SHARE)):
        return _first_attempt(target, space, Settings())
    return None


def _first_attempt(target: Target, space: SearchSpace, settings: Settings) -> Attempt:
    """If it misses a hard goal, the simplified model may meet it.

    A model that cannot move to the opsets that the target file accepts may run all the same.
    """
    first = Attempt.of(space.original, settings, space.rewrite)
    if not first.misses_goal:
        return first
    if not settings.simplifies and (other := space.feasible(replace(settings, simplifies=True))):
        return other
    if target.is_advisory and target.opsets and not first.lacks_proof:
        return space.feasible(replace(settings, ignores_target_file=True)) or first
    return first


def _as_it_is(
    target: Target, space: SearchSpace, oracle: Oracle, reference: FindReference
) -> RanRight | None:
    progress.tell("planning takes long; trying the model without the target file's changes")
    if (plain := space.feasible(Settings(ignores_target_file=True))) is None:
        return None
    acceptance = _acceptance(target, oracle, reference(plain.model))
    if acceptance.failure_of(plain) or not _overrules_file(plain, target):
        return None
    return RanRight(plain, acceptance, Unreached("the model", "", "planning took too long"))


def _search(
    first: Attempt, target: Target, space: SearchSpace, oracle: Oracle, reference: Reference
) -> SearchResult:
    acceptance = _acceptance(target, oracle, reference)
    if not acceptance.samples:
        return NotRun(first, lacks_inputs=True)
    running = Search(first, space, acceptance)
    found = running.run()
    if isinstance(found, Refusal):
        if running.least_changed and _overrules_file(running.least_changed, target):
            return RanRight(running.least_changed, acceptance, found.blockers[0])
        if acceptance.samples[0].expected is None and reference.given is None:
            return NotRun(first, lacks_inputs=True)  # the guessed inputs may be at fault
        return GaveUp(running.latest, found)
    if not _overrules_file(found, target):
        with_file = replace(found.settings, ignores_target_file=False)
        if (attempt := Attempt.of(space.original, with_file, space.rewrite)).report.unreached:
            return NotRun(attempt)
    if target.is_advisory:  # a provider's file has avoided what it can
        with oracle.deadline.at_most(oracle.deadline.seconds * _SHARE_FOR_CPU_NODES):
            for better in with_fewer_cpu_nodes(found, space, acceptance):
                found = better
    return RanRight(found, acceptance)


def _overrules_file(attempt: Attempt, target: Target) -> bool:
    """Whether an attempt that passed may keep what the target file rejects.

    A back end that only compiles may take a node and ignore one of its attributes.
    """
    assert attempt.passed is not None
    keeps_rejected = attempt.report.unreached or (
        attempt.settings.ignores_target_file and target.checks
    )
    return not (attempt.passed.only_compiled and keeps_rejected)


def _acceptance(target: Target, oracle: Oracle, reference: Reference) -> Acceptance:
    samples = expectations(reference, oracle)
    if target.is_advisory and (not samples or samples[0].expected is None):
        inputs = "generated inputs (give --inputs)" if reference.given is None else "these inputs"
        raise GoalError(
            f"what {target.name} computes cannot be judged, "
            f"as onnxruntime does not run the model on {inputs}: {reference.failure}"
        )
    return Acceptance(oracle, samples)
