"""The stages of `--shape`: one sets the shapes, and a later one tries the result at new sizes."""

from ..graph.mending import loadable_copy
from .evidence import ShapesNotTried, ShapesSet
from .job import Job


def set_shapes(job: Job) -> ShapesSet | None:
    if not job.shapes:  # their inputs were cut off
        return None
    from ..goals.sizes import ConstantChoices, Resizing

    options, model, freed = job.options, job.model, None
    choices = ConstantChoices(options.constants)
    resizing = Resizing(model, job.shapes, job.report, job.programs.declared, choices)
    original = loadable_copy(model) if resizing.needs_trial else None
    if options.verify and resizing.moves:
        # No input fits both the original and the result, but the freed model takes either.
        inputs, job.inputs = job.inputs, None
        resizing.loosen(at_old_sizes := job.start_verifier())
        freed = at_old_sizes.finish(model, job.verified_report())
        job.inputs = inputs
        job.start_verifier()
    else:
        resizing.loosen(job.start_verifier() if options.verify else None)
    resizing.settle()
    may_not_load = options.has_goal or options.rules or options.texts
    resized = [loadable_copy(model)] if original and may_not_load else []
    return ShapesSet(original, resized, resizing.to_vary, freed)


def try_new_shapes(job: Job) -> ShapesNotTried | None:
    shapes = job.found(ShapesSet)
    will_be_refused = job.report.unreached and not job.options.allow_partial
    if shapes is None or shapes.original is None or will_be_refused:
        return None
    from .shape_trial import try_new_sizes

    return try_new_sizes(shapes.original, [job.model, *shapes.resized], shapes.old_sizes)
