"""The stages that a model goes through, in order.

The callers read the model before, and write it after. An option may leave a stage out, but none
changes the order. A stage changes `job.model` and returns typed evidence, which `wording` turns
into the report's text.
"""

from functools import partial

from . import element_types, emitting, float_ends, interface, rewriting, shapes, verification
from .job import Job, Stage

#: One attempt. The search on a back end repeats it from the original until the result runs.
ATTEMPT = (
    Stage(element_types.replace_rejected_floats, when=lambda options: options.target is not None),
    Stage(rewriting.apply_rules_and_goal),
    Stage(element_types.narrow_to_int32, when=lambda options: options.int32),
    Stage(element_types.convert_to_float16, when=lambda options: options.float16),
    Stage(rewriting.reach_goal_again, when=lambda options: options.has_goal),
    Stage(element_types.check_float16, when=lambda options: options.float16),
    Stage(element_types.check_integer_ranges, when=lambda options: options.target is not None),
)

STAGES = (
    Stage(rewriting.check_scope, when=lambda options: bool(options.inside or options.outside)),
    Stage(interface.edit_interface, when=lambda options: options.edits_interface),
    Stage(interface.declare_input_ranges, when=lambda options: bool(options.ranges)),
    Stage(shapes.set_shapes, when=lambda options: bool(options.shapes)),
    Stage(Job.keep_original),
    Stage(float_ends.compute_in_float, when=lambda options: bool(options.retype or options.target)),
    Stage(partial(rewriting.rewrite, attempt=ATTEMPT)),
    Stage(shapes.try_new_shapes, when=lambda options: bool(options.shapes)),
    Stage(rewriting.require_goal),
    Stage(verification.verify, when=lambda options: options.verify),
    Stage(emitting.emit, when=lambda options: bool(options.emit)),
)
