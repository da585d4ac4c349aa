"""What a goal or a back end has against a node."""

from typing import NamedTuple, Protocol

import onnx_ir as ir

from ..graph.body import Body


class Objection(NamedTuple):
    reason: str
    #: Nodes before it, without which it would be taken.
    predecessors: tuple[ir.Node, ...] = ()
    #: It is to a result, such as its rank, whatever computes that.
    is_to_value: bool = False
    #: The back end would still run the node, but on the CPU.
    falls_back: bool = False


class NodeCheck(Protocol):
    def objection(self, node: ir.Node, body: Body) -> Objection | None: ...
