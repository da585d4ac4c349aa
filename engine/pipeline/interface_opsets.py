"""Moves a model to the opset that new nodes need, or that another model in its chain has."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import onnx_ir as ir

from ..errors import GoalError
from ..goals.goal import Goal
from ..goals.interface.domains import common_versions, import_at
from ..goals.moving import OLDEST_OPSET
from ..graph.backup import copy_of, take_graphs
from ..graph.body import Body, opsets_of, set_ir_version
from ..graph.reading import NEWEST_OPSET
from ..graph.traversal import model_nodes
from ..loading.rulebook import read
from ..report import Report, extend
from ..rewriting.driver import Program


def move(model: ir.Model, opset: int, report: Report) -> None:
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise GoalError(f"nothing can move to opset {opset}; --opset can give both models another")
    moved = Program((), goal=Goal((), None, opset, (), lambda name: read(name).rules)).run(model)
    for stuck in moved.unreached:
        place = f"{stuck.operator} at {stuck.node}"
        raise GoalError(f"{place} cannot move to opset {opset}: {stuck.reason}")
    extend(report, moved)


def prepare_for(model: ir.Model, others: Mapping[str, ir.Model], report: Report) -> None:
    """Give a model the newest opsets and IR version of itself and those that it will call.

    If it cannot move that far it keeps its opset, and the others have to come down to that.
    """
    own = _opset(model)
    opsets = {path: opset for path, other in others.items() if (opset := _opset(other))}
    if own is None and opsets:
        model.opset_imports.pop("ai.onnx", None)
        model.opset_imports[""] = max(opsets.values())
    elif own is not None and set(opsets.values()) - {own}:
        newest = max(own, OLDEST_OPSET, *opsets.values())
        with suppress(GoalError):
            if newest != own:
                move(moved := copy_of(model), newest, report)
                take_graphs(model, moved)
                chain = " and ".join(opsets)
                report.notices.append(f"moved from opset {own} to {newest}, to chain {chain}")
    import_at(model, common_versions({"the model": model, **others}))
    set_ir_version(model, max(each.ir_version for each in (model, *others.values())))


def follow(other: ir.Model, body: Body, report: Report) -> None:
    """Move a model to the opsets of the body that calls it."""
    if _opset(other) not in (None, body.opset):
        move(other, body.opset, report)
    import_at(other, body.opsets)


def _opset(model: ir.Model) -> int | None:
    """None if it has no standard node, so that any opset will do."""
    has_standard_nodes = any(not node.domain for node in model_nodes(model))
    return opsets_of(model.graph).get("") if has_standard_nodes else None
