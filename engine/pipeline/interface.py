"""The stages that edit a model's inputs and outputs, and declare the ranges of its inputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..errors import GoalError, UsageError
from ..graph.ranges.declared import declare_ranges
from ..report import Report, extend
from . import shapes, verification
from .evidence import InterfaceCompared
from .job import Job, Stage
from .options import Options

if TYPE_CHECKING:
    from ..goals.interface.request import Request, Shapes

#: For a model that has to take other sizes before something is joined to it.
_RESIZING = (
    Stage(shapes.set_shapes),
    Stage(shapes.try_new_shapes),
    Stage(verification.verify, when=lambda options: options.verify),
)


def request_of(options: Options) -> Request:
    from ..goals.interface import request

    prepend = request.appendices(options.prepend, "prepend")
    append = request.appendices(options.append, "append")
    return request.Request(
        options.start_at,
        options.end_at,
        options.expose,
        request.new_inputs(options.input),
        prepend,
        append,
        options.freeze,
        options.freeze_weights,
        options.shapes,
        dict(options.ranges),
        {name: request.element_type(given) for name, given in options.retype},
        dict(options.rename),
        request.called_models([*prepend, *append], options.working_folder),
    )


def declare_input_ranges(job: Job) -> None:
    """Like `--shape`, `--range` goes by the names from before `--rename`."""
    new_names = dict(job.options.rename)
    ranges = {new_names.get(name, name): ends for name, ends in job.options.ranges}
    try:
        declare_ranges(job.model, ranges)
    except UsageError as error:  # it is about this model, and the next one may fit
        raise GoalError(str(error)) from None


def edit_interface(job: Job) -> InterfaceCompared | None:
    """Afterwards, the job's inputs and shapes are those for the edited model."""
    from .interface_editor import InterfaceEditor

    options, programs, unverified = job.options, job.programs, list[str]()
    runs_original = options.verify or job.inputs is not None
    editor = InterfaceEditor(
        job.model,
        request_of(options),
        programs.declared,
        programs.opset_for(job.model),
        job.report,
        partial(_resize, job, unverified),
        keeps_copies=runs_original,
    )
    editor.run()
    job.shapes = editor.shapes
    if not runs_original:
        return None
    from .interface_checks import check

    job.inputs, compared = check(editor.edits, options, job.inputs)
    compared.obstacles = [*unverified, *compared.obstacles]
    return compared


def _resize(job: Job, unverified: list[str], model: ir.Model, wanted: Shapes) -> None:
    """Run the stages of `--shape` on the job's model, or on one that it calls."""
    options = job.options if model is job.model else replace(job.options, constants=())
    report = Report()
    fresh = Job(options, job.programs, job.deadline, model, report, None, wanted, job.resources)
    fresh.run(_RESIZING)
    extend(job.report, report)
    if report.verification and report.verification.verdict != "verified":
        unverified.append(f"a change of sizes is unverified: {report.verification.summary}")
