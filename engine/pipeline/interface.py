"""The stage that edits a model's inputs and outputs."""

from .evidence import InterfaceCompared
from .job import Job


def edit_interface(job: Job) -> InterfaceCompared | None:
    """Afterwards, the job's inputs and shapes are those for the edited model."""
    from .interface_editor import InterfaceEditor, request_of

    options, programs = job.options, job.programs
    editor = InterfaceEditor(
        job.model, request_of(options), programs.declared, programs.opset_for(job.model), job.report
    )
    runs_original = options.verify or job.inputs is not None
    editor.run(keeps_copies=runs_original)
    job.shapes = editor.shapes
    if not runs_original:
        return None
    from .interface_checks import check

    job.inputs, compared = check(editor.edits, options, job.inputs)
    return compared
