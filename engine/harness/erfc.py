"""Runs Erfc, which tf2onnx writes although ONNX lacks it, so that such a model has a reference."""

import math

import numpy as np
import onnx_ir as ir

from ..graph.body import Body
from ..graph.traversal import model_nodes
from .arrays import Array
from .draws import inlined_copy


def is_erfc(domain: str, operator: str) -> bool:
    return operator == "Erfc" and not domain


def erfc(x: Array) -> Array:
    return np.array([math.erfc(item) for item in x.flat]).astype(x.dtype).reshape(x.shape)


def with_erfc_by_erf(model: ir.Model) -> ir.Model:
    """A copy that onnxruntime can load; or the model itself, if it has no Erfc."""
    if not any(is_erfc(node.domain, node.op_type) for node in model_nodes(model)):
        return model
    copy = inlined_copy(model)
    body = Body(copy)
    for node in body.nodes():
        if is_erfc(node.domain, node.op_type) and node.graph is not None and (x := node.inputs[0]):
            dtype = body.facts.dtype(x) or ir.DataType.FLOAT
            one = ir.node("Constant", [], {"value": ir.tensor(np.ones((), dtype.numpy()))})
            erf = ir.node("Erf", [x])
            for new in (one, erf):
                new.outputs[0].name = f"{node.outputs[0].name}/stand_in_{new.op_type}"
            node.graph.insert_before(node, [one, erf])
            node.op_type = "Sub"
            node.attributes.clear()
            node.resize_inputs(2)
            for place, new in enumerate((one, erf)):
                node.replace_input_with(place, new.outputs[0])
    return copy
