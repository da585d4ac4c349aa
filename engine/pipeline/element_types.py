"""The stages that change element types.

Those of `--int32` and `--float16` follow the rules and the goal, whose work may bring wide types of
its own. No observer sees any of them, so `--verify` covers them by comparing the whole model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..backends.failures import CannotRun
from ..errors import GoalError
from ..goals.moving import awaits_move
from ..graph.backup import copy_of, take_graphs
from ..graph.traversal import count_operators, label, model_nodes, operator_name
from ..report import Unreached
from ..rewriting.driver import Program
from . import wording
from .evidence import Converted, GoalReachedAgain
from .job import Job

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..goals.objections import Veto
    from ..harness.arrays import Values
    from ..harness.inputs.generator import Sample


class Float16Error(GoalError):
    """The model cannot be converted to float16. It may be fine in float."""


def replace_rejected_floats(job: Job) -> None:
    from ..goals.single_precision import compute_in_float, rejected_types

    for old in rejected_types(job.model, veto_of(job.program)):
        compute_in_float(job.model, old, job.program.declared, job.report)


def narrow_to_int32(job: Job) -> None:
    from ..goals.int32 import narrow

    if _is_valid(job.model):
        narrow(
            job.model, job.program.declared, veto_of(job.program), job.report, job.programs.scope
        )


def convert_to_float16(job: Job) -> Converted | None:
    from ..float16 import FLOAT, HALF, Conversion
    from ..goals.retyping import Units
    from ..harness.tolerance import FLOAT16

    model, options, declared = job.model, job.options, job.programs.declared
    missed = _firmly_missed(job)
    may_meet_goal = options.int32 or all(item.operator == "Cast" for item in missed)
    if not _is_valid(model) or not (may_meet_goal or options.allow_partial):
        return None
    if not Units(model, FLOAT, HALF, declared).values:
        return Converted(None)
    tolerance = FLOAT16.with_share(options.tolerance)
    are_given, veto = job.inputs is not None, veto_of(job.program) if job.programs.target else None
    try:
        conversion = Conversion(
            model,
            _feeds(job),
            are_given,
            tolerance,
            declared,
            veto,
            job.deadline,
            job.programs.scope,
        )
        result, nodes, measured = conversion.run()
    except CannotRun as error:
        raise Float16Error(wording.cannot_measure(are_given, error)) from None
    except GoalError as error:
        raise Float16Error(str(error)) from None
    job.float_model = copy_of(model) if job.verifier else None
    take_graphs(model, result)
    job.report.operators_after = count_operators(model_nodes(model))
    listed = (value for value in model.graph.inputs if value.is_initializer())
    return Converted(
        measured,
        nodes,
        conversion.samples,
        has_listed_weights=model.ir_version >= 4 and any(v.dtype == FLOAT for v in listed),
        missed_before=frozenset(item.node for item in missed),
    )


def check_float16(job: Job) -> None:
    """The converted model must meet the goal, and run right as a whole."""
    converted, again = job.found(Converted), job.found(GoalReachedAgain)
    if converted is None or converted.measured is None:
        return
    from ..harness.executor import Executor

    missed = _firmly_missed(job)
    if missed and converted.missed_before.isdisjoint(item.node for item in missed):
        raise Float16Error(wording.needs_casts(missed[0]))
    share = converted.measured.tolerance
    for provider in dict.fromkeys(("cpu", job.options.provider)):
        executor = Executor(job.model, provider)
        try:
            if executor.load().nodes.is_random:  # only a run node by node repeats the draws
                for sample in converted.samples:
                    executor.run(sample.feed)
            else:
                _deviation(executor.run, converted.samples, share, f"on {provider}")
            if provider == "cpu" and again and again.changed:
                what = "after the goal was reached again"
                deviation = _deviation(executor.nodes.outputs, converted.samples, share, what)
                job.report.float16 = replace(converted.measured, deviation=deviation)
        except CannotRun as error:
            raise Float16Error(f"{provider} does not run the float16 model: {error}") from None
        finally:
            executor.unload()


def check_integer_ranges(job: Job) -> None:
    """The back end must hold the model's integers, also those that no sample has."""
    from ..goals.goal import LacksProof
    from ..goals.objections import objections

    model, limits = job.model, job.programs.target and job.programs.target.range_limits
    if limits and any(value.dtype and value.dtype.is_integer() for value in model.graph.inputs):
        found = objections(model, limits.objection, job.program.declared)
        job.report.unreached += [LacksProof(operator_name(n), label(n), why) for n, why in found]


def _deviation(
    run: Callable[[Values], object], samples: Sequence[Sample], share: float, where: str
) -> float:
    from ..harness.tolerance import FLOAT16

    deviation = max(FLOAT16.deviation(sample.expected, run(sample.feed)) for sample in samples)
    if deviation > share:
        raise Float16Error(f"{where}, the float16 model is off by {deviation:.1e}")
    return deviation


def _feeds(job: Job) -> list[Values]:
    """With a back end, the conversion is measured on all that the back end is run on."""
    reference = job.references[0]
    if reference.given is not None and not job.programs.runs_target:
        return [reference.given]
    reference = job.reference_for(job.model)
    try:
        if reference.load_error:
            raise reference.load_error
        samples = reference.back_end_samples if job.programs.runs_target else reference.samples()
    finally:
        reference.executor.unload()
    return [sample.feed for sample in samples]


def veto_of(program: Program) -> Veto:
    goal = program.goal
    return goal.objection if goal else lambda node, body: None


def _firmly_missed(job: Job) -> list[Unreached]:
    from ..goals.goal import Advised

    return [item for item in job.report.unreached if not isinstance(item, Advised)]


def _is_valid(model: ir.Model) -> bool:
    """A model in which a node is stuck at its old opset is invalid, and will not be written."""
    return not any(map(awaits_move, model_nodes(model)))
