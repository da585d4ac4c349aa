"""What a comparison that found no difference amounts to."""

from __future__ import annotations

import onnx_ir as ir

from ..errors import VerificationError
from ..graph.traversal import count_operators, model_nodes
from ..harness.inputs.branches import Branch
from ..harness.snapshot import blocks_in
from ..report import Report, Verification
from .comparison import ModelComparison
from .piece_checker import Agrees, NotCompared
from .pieces import Piece

_NAMED_BRANCHES = 3


def verdict_on(comparison: ModelComparison, report: Report) -> Verification:
    """Raises `VerificationError` for a change that nothing compared."""
    ran = comparison.ran
    unrun = [b for b in comparison.branches if b.outer in ran and b.block not in ran]
    unseen = _unseen(comparison, unrun)
    _require_evidence(comparison, report, unseen)
    parts = _compared(comparison)
    if unrun:
        more = f" and {len(unrun) - _NAMED_BRANCHES} more" * (len(unrun) > _NAMED_BRANCHES)
        parts.append(f"{', '.join(map(str, unrun[:_NAMED_BRANCHES]))}{more} never ran")
    doubts = []
    if comparison.unstable:
        doubts.append(
            "the pieces agree, but the outputs are too unstable to tell; real --inputs may be "
            "steadier, and --tolerance says how far they may differ"
        )
    if unseen:
        piece, why = next(iter(unseen.items()))
        others = f" and {len(unseen) - 1} more" * (len(unseen) > 1)
        doubts.append(f"nothing compared {piece}{others}, as {why}; real --inputs may reach it")
    is_sure = not doubts and bool(comparison.outcomes or not comparison.obstacle)
    return Verification(
        not comparison.obstacle,
        comparison.provider.name,
        comparison.provider.device,
        "; ".join([*parts, *doubts]),
        "verified" if is_sure else "inconclusive",
    )


def _unseen(comparison: ModelComparison, unrun: list[Branch]) -> dict[Piece, str]:
    """Pieces that were compared neither alone nor as a part of the whole model, with the reason."""
    entered = {block.graph for block in comparison.ran}
    idle = {block.graph for branch in unrun for block in blocks_in(branch.block)} - entered
    return {
        piece: outcome.reason
        for piece, outcome in comparison.outcomes.items()
        if isinstance(outcome, NotCompared) and (comparison.obstacle or piece.graph in idle)
    }


def _require_evidence(
    comparison: ModelComparison, report: Report, unseen: dict[Piece, str]
) -> None:
    """Each rule or step that changed the model must have been compared at some node."""
    obstacle = comparison.obstacle
    if obstacle and comparison.tolerance is not None:
        raise VerificationError(f"cannot verify: a tolerance judges the outputs, and {obstacle}")
    compared = {piece.name for piece in comparison.outcomes if piece not in unseen}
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
    """What may change without a rule or a step that says so."""
    ends = [(value.name, value.type, str(value.shape)) for value in model.graph.inputs]
    return model.opset_imports.get(""), ends, count_operators(model_nodes(model))


def _compared(comparison: ModelComparison) -> list[str]:
    outcomes, obstacle, checker = comparison.outcomes, comparison.obstacle, comparison.checker
    count = sum(isinstance(outcome, Agrees) for outcome in outcomes.values())
    pieces = f"{count} of {len(outcomes)} rewritten pieces"
    where = f"on {comparison.provider.name} ({comparison.provider.device})"
    if obstacle and not outcomes:
        parts = [f"nothing was compared, as nothing changed and {obstacle}"]
    elif obstacle:
        parts = [f"only {pieces}, each on its own, {where}, since {obstacle}"]
    else:
        what = f"the whole model and {pieces}"
        if comparison.tolerance is not None:
            what = f"the outputs alone, to {comparison.tolerance:g} of their largest magnitudes"
        parts = [f"{what}, with {comparison.origin}, {where}"]
        parts.append(f"the outputs deviate by at most {comparison.deviation:.1e}")
    if approximate := sorted({piece.name for piece, bound in checker.within.items() if bound}):
        parts.append(f"allowing for the approximation in {', '.join(approximate)}")
    if elsewhere := sorted(set(checker.fallback.elsewhere.values())):
        parts.append(f"{', '.join(elsewhere)} ran on the CPU")
    if checker.provider_differs:
        parts.append(f"{comparison.provider.name} differs from the CPU in places, by its own doing")
    return [*parts, *comparison.notes]
