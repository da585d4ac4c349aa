"""Gives random operators the same draw on every runtime, so that their models can be compared.

Seeds cannot do that, since each runtime has its own generator. Instead each distribution is
narrowed to one point that is not its centre. The operator stays, and the back end still runs it.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from ..graph.backup import copy_of
from ..graph.body import Body
from ..graph.traversal import model_nodes
from ..operators import Trait, record_of

_DEVIATIONS = 0.5  # above the mean, for a normal distribution
_QUANTILE = 0.7  # for a uniform one
_NARROWING = 1e-9  # a factor on the deviation, since some back ends refuse 0


def draws_randomly(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and not node.domain and node.inputs[2:] and node.inputs[2]:
        mode = ir.convenience.get_const_tensor(node.inputs[2])
        return mode is None or bool(mode.numpy().any())
    return record_of(node).has(Trait.RANDOM)


def fixed_draw(operator: str, attributes: Iterable[ir.Attr]) -> float | None:
    """The point that this operator is narrowed to; None unless it is RandomNormal or its like."""
    given = {attribute.name: attribute.value for attribute in attributes}
    if operator in ("RandomNormal", "RandomNormalLike"):
        return float(given.get("mean", 0.0) + _DEVIATIONS * given.get("scale", 1.0))
    if operator in ("RandomUniform", "RandomUniformLike"):
        low = given.get("low", 0.0)
        return float(low + _QUANTILE * (given.get("high", 1.0) - low))
    return None


def with_fixed_draws(model: ir.Model) -> ir.Model:
    """A copy that gives the same outputs in every run; or the model itself, if it does already."""
    if not any(map(draws_randomly, model_nodes(model))):
        return model
    copy = inlined_copy(model)
    body = Body(copy)
    for node in filter(draws_randomly, body.nodes()):
        if (point := fixed_draw(node.op_type, node.attributes.values())) is not None:
            _narrow(node, point)
        elif node.op_type == "Dropout":
            node.resize_inputs(2)  # without `training_mode` it passes its input on
        else:
            _replace_sampling(node, body)
    return copy


def inlined_copy(model: ir.Model) -> ir.Model:
    copy = copy_of(model)
    if copy.functions:
        from onnx_ir.passes.common import InlinePass

        InlinePass()(copy)
    return copy


def _narrow(node: ir.Node, point: float) -> None:
    if "Normal" in node.op_type:
        deviation = max(_NARROWING * node.attributes.get_float("scale", 1.0), 1e-30)
        settings = {"mean": point, "scale": deviation}
    else:
        settings = {"low": point, "high": float(np.nextafter(np.float32(point), np.inf))}
    for name, value in settings.items():
        node.attributes.add(ir.AttrFloat32(name, value))


def _replace_sampling(node: ir.Node, body: Body) -> None:
    """Bernoulli compares with a fixed number, and Multinomial takes the likeliest class."""
    x, name = node.inputs[0], node.outputs[0].name
    assert x is not None and node.graph is not None
    dtype = body.facts.dtype(x) or ir.DataType.FLOAT
    if node.op_type == "Bernoulli":  # onnxruntime gives 1 where its draw is above x
        draw = ir.tensor(np.array(_QUANTILE, dtype.numpy()))
        nodes = [constant := ir.node("Constant", [], {"value": draw})]
        nodes.append(ir.node("Greater", [constant.outputs[0], x]))
    else:
        dtype = ir.DataType.INT32
        nodes = [likeliest := ir.node("ArgMax", [x], {"axis": 1})]
        count = node.attributes.get_int("sample_size", 1)
        nodes.append(ir.node("Concat", [likeliest.outputs[0]] * count, {"axis": 1}))
    for index, new in enumerate(nodes):
        new.outputs[0].name = f"{name}/fixed_draw_{index}"
    node.graph.insert_before(node, nodes)
    to = node.attributes.get_int("dtype", dtype.value)
    node.op_type = "Cast"
    node.attributes.clear()
    node.attributes.add(ir.AttrInt64("to", to))
    node.replace_input_with(0, nodes[-1].outputs[0])
