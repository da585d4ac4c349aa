"""Asks a check about every node of a finished model, without changing anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import onnx_ir as ir

from ..graph.body import Body
from ..graph.facts import FindRecord
from ..rewriting.objection import Objection
from .retyping import Units

#: What a goal has against a node.
Veto = Callable[[ir.Node, Body], Objection | None]


def objections(model: ir.Model, veto: Veto, declared: FindRecord) -> Iterator[tuple[ir.Node, str]]:
    """Each node that it objects to, with the reason. A function is judged with its calls' types."""
    for body in Units(model, ir.DataType.FLOAT16, ir.DataType.FLOAT, declared).bodies:
        for node in body.nodes():
            if objection := veto(node, body):
                yield node, objection.reason
