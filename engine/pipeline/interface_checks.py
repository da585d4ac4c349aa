"""Carries the user's inputs through the edits of an interface, and verifies those edits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from ..backends import runtime
from ..backends.runtime import CannotRun, Provider
from ..goals.interface.naming import listed
from ..goals.interface.request import InterfaceEdit
from ..harness.arrays import Values
from ..harness.executor import Loaded
from ..harness.inputs import feeds
from ..harness.inputs.generator import SampleGenerator
from ..harness.inputs.piece_inputs import ORDINARY
from ..report import Verification
from ..verify.interface import SharedParts
from .options import Options


@dataclass
class Checked:
    feed: Values | None = None  # for the edited model
    findings: list[str] = field(default_factory=list)
    is_sure: bool = True

    def added_to(self, verification: Verification) -> Verification:
        """`verification` is of the rewrites that came after the edits."""
        return replace(
            verification,
            summary="; ".join([verification.summary, *self.findings]),
            verdict=verification.verdict if self.is_sure else "inconclusive",
        )


def check(
    edits: Sequence[InterfaceEdit], options: Options, given: str | Mapping[str, Any] | None
) -> Checked:
    """Raises `VerificationError` if an edited model differs from the one before it."""
    stages = [SharedParts(edit, options.provider) for edit in edits]
    checked = Checked(None if given is None else stages[0].read(given))
    tried = [] if checked.feed is None else [checked.feed]
    try:
        for stage in stages:
            if checked.feed is not None:
                checked.feed = stage.carry(checked.feed)
            tried = _compare(stage, tried, options, checked) if options.verify else []
        if options.verify and checked.is_sure:
            _conclude(stages, checked)
        guesses_less = bool(options.start_at or options.rename)  # the inputs' names were its clues
        if (
            given is None
            and tried
            and guesses_less
            and not (options.shapes or _takes_any(edits[-1].after))
        ):
            checked.feed = tried[0]
            checked.findings.append("the inputs were given by a run of the original")
    finally:
        runtime.release()
    return checked


def _compare(
    stage: SharedParts, tried: list[Values], options: Options, checked: Checked
) -> list[Values]:
    """Inputs at the sizes of `--shape` may not fit the original, so generated ones follow."""
    for some in (tried, []) if tried else ([],):
        try:
            return stage.compare(some, options.tolerance)
        except CannotRun as error:
            obstacle = str(error)
    checked.is_sure = False
    checked.findings.append(f"the new interface was not compared, as {obstacle}")
    return []


def _conclude(stages: Sequence[SharedParts], checked: Checked) -> None:
    if count := len(stages[0].shared):
        outputs = f"{count} output{'s' * (count > 1)}"
        checked.findings.append(f"the new interface gives the original's values in {outputs}")
    if stages[0].new:
        checked.findings.append(f"the original has nothing to hold {listed(stages[0].new)} to")


def _takes_any(model: ir.Model) -> bool:
    """Whether the model runs on inputs that are generated for it alone."""
    try:
        inputs = feeds.shared_inputs(model.graph, model.graph) or []
        SampleGenerator(model, inputs, Loaded(model, Provider.open("cpu"))).usual(ORDINARY)
    except CannotRun:
        return False
    return True
