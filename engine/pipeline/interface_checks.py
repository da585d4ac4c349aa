"""Carries the user's inputs through the edits of an interface, and verifies those edits."""

from __future__ import annotations

from collections.abc import Sequence

from ..backends.runtime import CannotRun, release
from ..goals.interface.request import InterfaceEdit
from ..harness.arrays import Values
from ..harness.executor import Executor
from ..harness.inputs.feeds import Given, read_arrays, read_feed
from ..harness.reference import Reference
from ..verify.interface import SharedParts
from .evidence import InterfaceCompared
from .options import Options


def check(
    edits: Sequence[InterfaceEdit], options: Options, given: Given | None
) -> tuple[Values | None, InterfaceCompared]:
    """Return the inputs for the edited model, if there are any, and what was compared.

    Raises `VerificationError` if an edited model differs from the one before it.
    """
    steps = [SharedParts(edit, options.provider) for edit in edits]
    compared = _summary(steps)
    arrays = {} if given is None else read_arrays(given)
    own = [step.take(arrays) for step in reversed(steps)][::-1]
    feed = None if given is None else steps[0].read(arrays)
    computed = {name for edit in edits for name in edit.computed}
    tried: list[Values] = []
    try:
        for edit, step, more in zip(edits, steps, own, strict=True):
            if feed is not None:
                feed |= more
                tried, feed = [feed], step.carry(feed, computed)
            elif edit.added or edit.computed:
                tried = []
            tried = _compare(step, tried, options.tolerance, compared) if options.verify else []
        if feed is not None:
            read_feed(feed, edits[-1].after.graph)  # which says if any is missing
        # The generator goes by the inputs' names, and these edits have changed them.
        has_new_names = bool(options.start_at or options.rename) and not options.shapes
        if given is None and tried and has_new_names:
            compared.inputs_from_original = not Reference(Executor(edits[-1].after)).runs
    finally:
        release()
    return tried[0] if compared.inputs_from_original else feed, compared


def _summary(steps: Sequence[SharedParts]) -> InterfaceCompared:
    """The outputs go by their names from before `--rename`."""
    chained = {name: path for step in steps for name, path in step.chained.items()}
    new = {name for step in steps for name in step.new}
    outputs = [*steps[-1].shared, *steps[-1].new]
    return InterfaceCompared(
        [name for name in outputs if name not in new],
        [name for name in outputs if name in new and name not in chained],
        chained_models=list(dict.fromkeys(chained.values())),
    )


def _compare(
    step: SharedParts, tried: list[Values], tolerance: float | None, compared: InterfaceCompared
) -> list[Values]:
    """Inputs at the sizes of `--shape` may not fit the original, so generated ones follow."""
    for feeds in (tried, []) if tried else ([],):
        try:
            return step.compare(feeds, tolerance)
        except CannotRun as error:
            obstacle = str(error)
    compared.obstacles = [*compared.obstacles, obstacle]
    return []
