"""The stages that edit a model's inputs and outputs, and declare the ranges of its inputs."""

from ..errors import GoalError, UsageError
from ..graph.ranges.declared import declare_ranges, declared_ranges, store_ranges
from .evidence import InterfaceCompared
from .job import Job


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
    from .interface_editor import InterfaceEditor, request_of

    options, programs = job.options, job.programs
    editor = InterfaceEditor(
        job.model, request_of(options), programs.declared, programs.opset_for(job.model), job.report
    )
    runs_original = options.verify or job.inputs is not None
    declared, new_names = declared_ranges(job.model), dict(options.rename)
    editor.run(keeps_copies=runs_original)
    store_ranges(job.model, {new_names.get(name, name): ends for name, ends in declared.items()})
    store_ranges(job.model, declared_ranges(job.model))  # without the inputs that are gone
    job.shapes = editor.shapes
    if not runs_original:
        return None
    from .interface_checks import check

    job.inputs, compared = check(editor.edits, options, job.inputs)
    return compared
