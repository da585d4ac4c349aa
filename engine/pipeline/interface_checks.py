"""Carries the user's inputs through the edits of an interface, and verifies those edits."""

from __future__ import annotations

from collections.abc import Sequence

from ..backends.runtime import CannotRun, release
from ..goals.interface.request import InterfaceEdit
from ..harness.arrays import Values
from ..harness.executor import Executor
from ..harness.inputs.feeds import Given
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
    compared = InterfaceCompared(steps[0].shared, steps[0].new)
    feed = None if given is None else steps[0].read(given)
    tried = [] if feed is None else [feed]
    try:
        for step in steps:
            feed = None if feed is None else step.carry(feed)
            tried = _compare(step, tried, options.tolerance, compared) if options.verify else []
        # The generator goes by the inputs' names, and these edits have changed them.
        has_new_names = bool(options.start_at or options.rename) and not options.shapes
        if given is None and tried and has_new_names:
            compared.inputs_from_original = not Reference(Executor(edits[-1].after)).runs
    finally:
        release()
    return tried[0] if compared.inputs_from_original else feed, compared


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
