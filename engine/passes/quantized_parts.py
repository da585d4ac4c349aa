"""Changes nothing, and says so where quantization stands between the parts of a formula."""

from __future__ import annotations

import onnx_ir as ir

from ..graph.traversal import label
from ..rewriting.worklist import Rewriter

NAME = "note_quantization"
_NOTICE = (
    "nothing is fused across a QuantizeLinear and its DequantizeLinear, as after {}: "
    "they round a value that a fused operator would not; fuse first, then quantize"
)


def run(rewriter: Rewriter) -> None:
    if NAME in rewriter.run.noticed:
        return
    if source := next(filter(None, map(_rounded_by, rewriter.body.nodes())), None):
        rewriter.run.noticed.add(NAME)
        rewriter.run.report.notices.append(_NOTICE.format(label(source)))


def _rounded_by(node: ir.Node) -> ir.Node | None:
    """If this is the end of a pair, the node whose result it rounds."""
    for operator in ("DequantizeLinear", "QuantizeLinear"):
        value = node.inputs[0] if node.op_type == operator and node.inputs else None
        if value is None or (producer := value.producer()) is None:
            return None
        node = producer
    return node
