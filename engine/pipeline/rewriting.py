"""The stages that apply the rules and reach the goal, and the choice among attempts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest

from ..backends.old_faults import attention_notices
from ..deadline import NO_DEADLINE, Deadline
from ..errors import GoalError
from ..goals.moving import awaits_move
from ..graph.backup import copy_of, take_graphs
from ..graph.places import Places, matches, place_names
from ..graph.traversal import model_nodes
from ..loading.packs import pack_names
from ..phrases import listed
from ..report import Report, extend
from ..rewriting.driver import Program
from ..rewriting.observer import Observer
from . import wording
from .element_types import Float16Error
from .evidence import INT32, Converted, GoalReachedAgain, Rewritten
from .job import Job, Stage
from .options import Options
from .target_wording import missed_goal

if TYPE_CHECKING:
    from ..backends.runners import Runner
    from ..search.attempts import Settings
    from ..search.driver import SearchResult
    from ..search.oracle import Oracle


def check_scope(job: Job) -> None:
    """A glob that matches nothing would silently change too little, or too much."""
    places, nodes = Places(job.model), model_nodes(job.model)
    for flag, globs in (("--inside", job.options.inside), ("--outside", job.options.outside)):
        for glob in (g for g in globs if all(places.is_inside(n, g) is False for n in nodes)):
            names = list(dict.fromkeys(place_names(job.model)))
            holding = [name for name in names if matches(name, f"*{glob}")]
            hint = f"did you mean {holding[0]}?" if holding else nearest(glob, names)
            hint = hint or f"the model has {listed(names, 5)}"
            raise GoalError(f"{flag} {glob} matches no module and no node; {hint}")


def apply_rules_and_goal(job: Job) -> None:
    extend(job.report, job.program.run(job.model, job.observer))


def reach_goal_again(job: Job) -> GoalReachedAgain | None:
    """New element types may have removed what stood in the way, or have brought Casts."""
    was_narrowed = job.report.unreached and INT32 in job.report.fired
    if not (was_narrowed or job.found(Converted)):
        return None
    again = Program((), goal=job.program.goal).run(job.model)
    extend(job.report, again)
    return GoalReachedAgain(changed=bool(again.firings))


def require_goal(job: Job) -> None:
    """Also warns if the installed onnxruntime is known to miscompute an operator that was built."""
    report = job.report
    if report.unreached and not job.options.allow_partial:
        raise GoalError(missed_goal(report))
    if report.operators_after["Attention"] > report.operators_before["Attention"]:
        report.notices += attention_notices(model_nodes(job.model))


def rewrite(job: Job, attempt: Sequence[Stage]) -> Rewritten:
    """Make one attempt in place, or make several on copies and keep one."""
    programs = job.programs
    may_give_up_a_part = job.options.float16 or programs.opset_for(job.model) is not None
    if not (programs.runs_target or (job.options.allow_partial and may_give_up_a_part)):
        job.program, job.observer = programs.for_model(job.model), job.verifier
        job.run(attempt)
        return Rewritten(programs.target)
    kept, evidence = _best_attempt(job, attempt)
    if job.verifier:  # it must see the rewrites of the attempt that is kept, and of no other
        again = _attempt(_in_float(job), attempt, job.model, kept.program, job.verifier)
        job.float_model = copy_of(again.model) if kept.report.float16 else None
    take_graphs(job.model, kept.model)
    extend(job.report, kept.report)
    return evidence


def _best_attempt(job: Job, attempt: Sequence[Stage]) -> tuple[Job, Rewritten]:
    """`--allow-partial` gives up float16, or the move to another opset, if that fails."""
    try:
        kept, search = _search(job, attempt) if job.programs.runs_target else _once(job, attempt)
    except Float16Error as error:
        if not job.options.allow_partial:
            raise
        kept, evidence = _best_attempt(_in_float(job), attempt)
        return kept, replace(evidence, float16_failure=str(error))
    opset = job.programs.opset_for(job.model)
    if job.options.allow_partial and opset and any(map(awaits_move, model_nodes(kept.model))):
        # A model has one opset, and under the new one these nodes would mean something else.
        unmoved = kept.report.unreached
        kept, evidence = _best_attempt(replace(job, programs=job.programs.keeping_opset()), attempt)
        kept.report.unreached = list(dict.fromkeys([*unmoved, *kept.report.unreached]))
        return kept, replace(evidence, abandoned_opset=opset)
    return kept, Rewritten(job.programs.target, search)


def _once(job: Job, attempt: Sequence[Stage]) -> tuple[Job, None]:
    return _attempt(job, attempt, copy_of(job.model), job.programs.for_model(job.model)), None


def oracle_for(
    runner: Runner, options: Options, deadline: Deadline, widened: ir.DataType | None = None
) -> Oracle:
    """An original that computes in the `widened` type is itself no more precise than that."""
    from ..harness.tolerance import on_back_end
    from ..search.oracle import Oracle

    precision = runner.description.precision
    if options.float16 and precision == "float32":
        precision = "float16"
    elif widened and precision == "float32":
        precision = widened.name.lower()
    tolerance = on_back_end(precision).with_share(options.tolerance)
    return Oracle(runner, tolerance, deadline, options.no_fallback)


def _search(job: Job, attempt: Sequence[Stage]) -> tuple[Job, SearchResult]:
    from ..search.driver import GaveUp, RanRight, search
    from ..search.space import SearchSpace
    from ..search.tuning import tune

    options, programs, target = job.options, job.programs, job.programs.target
    assert target is not None and target.runner is not None

    def run(
        stages: Sequence[Stage], model: ir.Model, settings: Settings, observer: Observer
    ) -> Report:
        program = programs.for_attempt(model, settings, job.deadline)
        return _attempt(job, stages, model, program, observer).report

    space = SearchSpace(
        original=job.model,
        rewrite=partial(run, attempt),
        respell=partial(run, [Stage(apply_rules_and_goal)]),
        spellings=programs.spellings,
        optimizations=programs.optimizations,
        opsets=programs.searchable_opsets,
    )
    oracle = oracle_for(target.runner, options, job.deadline, job.widened)
    job.resources.callback(oracle.close)
    result = search(target, space, oracle, job.reference_for)
    if options.tune and isinstance(result, RanRight):
        extra = [name for name in pack_names() if name.startswith("tune/")]
        tuning = tune(result.attempt, space, result.acceptance, extra)
        result = replace(result, attempt=tuning.attempt, tuning=tuning)
    found = result.attempt
    if isinstance(result, GaveUp) and found.report.float16:
        try:
            runs_in_float = isinstance(_search(_in_float(job), attempt)[1], RanRight)
        except GoalError:
            runs_in_float = False
        if runs_in_float:
            raise Float16Error(wording.fails_only_in_float16(target, result.refusal.blockers[0]))
    program = programs.for_attempt(job.model, found.settings, NO_DEADLINE)
    return replace(job, model=found.model, report=found.report, program=program), result


def _attempt(
    job: Job,
    stages: Sequence[Stage],
    model: ir.Model,
    program: Program,
    observer: Observer | None = None,
) -> Job:
    """Run the stages on `model`, with a report of their own."""
    fresh = replace(job, model=model, report=Report(), evidence=[], verifier=None)
    fresh.program, fresh.observer = program, observer
    fresh.run(stages)
    return fresh


def _in_float(job: Job) -> Job:
    return replace(job, options=replace(job.options, float16=False))
