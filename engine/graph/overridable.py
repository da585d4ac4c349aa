"""Initializers that are inputs too. A caller may feed them, so they are no constants."""

import onnx_ir as ir

from ..operators import Trait, record_of
from .constants import Constants
from .traversal import readers


def blocking_weights(model: ir.Model) -> list[ir.Value]:
    """Those that keep a node from being computed, or from being folded into the layer before it."""
    weights = [value for value in model.graph.inputs if value.is_initializer()]
    if model.ir_version < 4 or not weights:
        return []
    constants = Constants(model, {})

    def is_stored(value: ir.Value | None) -> bool:
        return value is None or value.is_initializer() or constants.stored(value) is not None

    def would_fold(node: ir.Node) -> bool:
        fed = [value for value in node.inputs if value and not is_stored(value)]
        if not fed:
            return record_of(node).kernel is not None
        layer = fed[0].producer()
        if fed[1:] or layer is None or not record_of(layer).has(Trait.LAYER):
            return False
        scales = node.op_type == "BatchNormalization" or (
            node.op_type in ("Add", "Mul") and layer.op_type != "MatMul"
        )
        return scales and all(map(is_stored, layer.inputs[1:]))

    return [value for value in weights if any(map(would_fold, readers(value)))]
