"""What a comparison that found no difference has covered."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from ..backends.runtime import Provider
from ..errors import VerificationError
from ..graph.traversal import count_operators, model_nodes
from ..harness.inputs.branches import Branch
from ..harness.random_values import Interval
from ..harness.snapshot import blocks_in
from ..report import Report
from .comparison import ModelComparison
from .piece_checker import Agrees, NotCompared
from .pieces import Piece


@dataclass(frozen=True)
class Verified:
    """What was compared, and on what. The pipeline puts it into words."""

    provider: Provider
    origin: str  # of the inputs, in words
    tolerance: float | None
    #: Why the whole model was not compared; empty if it was.
    obstacle: str
    deviation: float
    pieces: int
    agreeing_pieces: int
    #: The pieces that nothing compared, each with the reason.
    unseen: dict[str, str]
    unrun_branches: list[str]
    approximate_rules: list[str]
    ran_on_cpu: list[str]  # operators that the provider lacks
    provider_differs: bool
    floats: Interval | None
    needed_noise: bool
    unstable: bool
    #: Why some outputs say nothing, as when they are all NaN.
    blank_outputs: str

    @property
    def whole_model(self) -> bool:
        return not self.obstacle

    @property
    def is_conclusive(self) -> bool:
        return not (self.unstable or self.unseen or self.blank_outputs) and (
            self.whole_model or self.pieces > 0
        )


def evidence_of(comparison: ModelComparison, report: Report) -> Verified:
    """Raises `VerificationError` for a change that nothing compared."""
    ran, checker = comparison.ran, comparison.checker
    unrun = [b for b in comparison.branches if b.outer in ran and b.block not in ran]
    unseen = _unseen(comparison, unrun)
    _require_evidence(comparison, report, unseen)
    return Verified(
        comparison.provider,
        comparison.origin,
        comparison.tolerance,
        comparison.obstacle,
        comparison.deviation,
        pieces=len(comparison.results),
        agreeing_pieces=sum(isinstance(found, Agrees) for found in comparison.results.values()),
        unseen={str(piece): why for piece, why in unseen.items()},
        unrun_branches=list(map(str, unrun)),
        approximate_rules=sorted({piece.name for piece, bound in checker.within.items() if bound}),
        ran_on_cpu=sorted(set(checker.fallback.elsewhere.values())),
        provider_differs=checker.provider_differs,
        floats=comparison.floats,
        needed_noise=comparison.needed_noise,
        unstable=comparison.unstable,
        blank_outputs=comparison.blank_outputs,
    )


def _unseen(comparison: ModelComparison, unrun: list[Branch]) -> dict[Piece, str]:
    """Pieces that were compared neither alone nor as a part of the whole model, with the reason."""
    entered = {block.graph for block in comparison.ran}
    idle = {block.graph for branch in unrun for block in blocks_in(branch.block)} - entered
    return {
        piece: outcome.reason
        for piece, outcome in comparison.results.items()
        if isinstance(outcome, NotCompared) and (comparison.obstacle or piece.graph in idle)
    }


def _require_evidence(
    comparison: ModelComparison, report: Report, unseen: dict[Piece, str]
) -> None:
    """Each rule or step that changed the model must have been compared at some node."""
    obstacle = comparison.obstacle
    if obstacle and comparison.tolerance is not None:
        raise VerificationError(f"cannot verify: a tolerance judges the outputs, and {obstacle}")
    compared = {piece.name for piece in comparison.results if piece not in unseen}
    for piece, why in unseen.items():
        if piece.name not in compared and (obstacle or piece.rule):
            where = obstacle or "no input takes the branch"
            raise VerificationError(
                f"cannot verify: {where}, and {piece} cannot be compared alone: {why}"
            )
    if obstacle and not compared:
        changed = report.firings or _outline(comparison.original) != _outline(comparison.result)
        if changed or not comparison.loads:
            raise VerificationError(f"cannot verify: {obstacle}, and it has no rewritten piece")


def _outline(model: ir.Model) -> object:
    """The parts of a model that may change without a firing in the report."""
    ends = [(value.name, value.type, str(value.shape)) for value in model.graph.inputs]
    return model.opset_imports.get(""), ends, count_operators(model_nodes(model))
