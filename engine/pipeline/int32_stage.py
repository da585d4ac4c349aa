"""`--int32` in a job: it follows the rules and the goal, whose work may bring int64 of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..errors import VerificationError
from ..goals.goal import Goal
from ..goals.int32 import NAME, Veto, narrow
from ..goals.moving import awaits_move
from ..graph.traversal import model_nodes
from ..report import Report, Verification
from ..rewriting.driver import Program

if TYPE_CHECKING:
    from ..verify import Verifier


def narrow_after(program: Program, model: ir.Model, report: Report) -> None:
    """`report` is that of the program's run. No observer sees this: its pieces keep their types."""
    if any(map(awaits_move, model_nodes(model))):  # no valid model, and it will not be written
        return
    goal = program.goal
    veto: Veto = goal.objection if isinstance(goal, Goal) else lambda node, body: None
    narrow(model, program.declared, veto, report)
    if report.unreached and NAME in report.fired:  # int64 may be what stood in the way
        again = Program((), goal=goal).run(model)
        report.firings += again.firings
        report.assumptions |= again.assumptions
        report.unreached, report.undecided = again.unreached, again.undecided
        report.operators_after = again.operators_after


def verify_narrowed(verifier: Verifier, model: ir.Model, report: Report) -> Verification:
    """Only the comparison of the whole model covers it."""
    try:
        verification = verifier.finish(model, report)
    except VerificationError as error:
        if NAME not in report.assumptions:
            raise
        raise VerificationError(f"{error}. --int32 {report.assumptions[NAME]}") from error
    if verification.whole_model or NAME not in report.fired:
        return verification
    summary = f"{verification.summary}; nothing compared the change to int32"
    return replace(verification, summary=summary, verdict="inconclusive")
