"""Reads from a model where its float inputs lie.

A model that subtracts a mean and divides by a deviation before its first layer expects inputs
around that mean. Inputs from -3 to 3 would say nothing of how it behaves on those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph.facts import Facts
from ...graph.traversal import readers
from ...operators import Trait, record_of
from ..arrays import Array, wide

_MOST_NODES = 16


class Normalization(NamedTuple):
    """The first layer reads `factor * x + offset`. Both arrays broadcast to the input x."""

    factor: Array
    offset: Array

    def undone(self, normalized: Array) -> Array:
        try:
            x = np.broadcast_to((wide(normalized) - self.offset) / self.factor, normalized.shape)
        except ValueError:  # the constants broadcast the input to a larger shape
            return normalized
        with np.errstate(over="ignore"):
            x = np.array(x, normalized.dtype)
        return x if np.isfinite(x).all() else normalized


def normalization_of(value: ir.Value, facts: Facts) -> Normalization | None:
    """The chain of constant shifts and scales from an input to a layer, if there is one."""
    factor, offset = np.ones(()), np.zeros(())
    # The input's axis for each axis of the value at hand; None once a view has mixed them.
    axes: list[int] | None = list(range(facts.rank(value) or 0))
    for _ in range(_MOST_NODES):
        nodes = [node for node in readers(value) if node.op_type not in ("Shape", "Size")]
        if any(map(_is_layer, nodes)):
            is_identity = (factor == 1).all() and not offset.any()
            return None if is_identity or not factor.all() else Normalization(factor, offset)
        if len(nodes) != 1:
            return None
        (node,) = nodes
        if node.op_type == "Transpose" and axes is not None:
            axes = [axes[i] for i in node.attributes.get_ints("perm") or range(len(axes))[::-1]]
        elif record_of(node).has(Trait.VIEW):
            axes = None
        elif node.op_type not in ("Cast", "Identity", "Pad"):
            step = _affine(node, value, facts)
            if step is None or (axes is None and max(np.size(part) for part in step) > 1):
                return None
            times, plus = (_on_input_axes(part, axes) for part in step)
            factor, offset = factor * times, offset * times + plus
        value = node.outputs[0]
    return None


def _is_layer(node: ir.Node) -> bool:
    is_classical = node.domain == "ai.onnx.ml" and node.op_type != "Scaler"
    return is_classical or record_of(node).has(Trait.LAYER)


@np.errstate(all="ignore")
def _affine(node: ir.Node, x: ir.Value, facts: Facts) -> tuple[Array, Array] | None:
    """The factor and the offset, if the node computes `factor * x + offset`."""
    known = [facts.constant(value) for value in node.inputs if value and value is not x]
    constants = [wide(array) for array in known if array is not None]
    if len(constants) != len(node.inputs) - 1:
        return None
    one, zero, is_first = np.ones(()), np.zeros(()), node.inputs[0] is x
    match node.op_type, constants:
        case "Add", [k]:
            return one, k
        case "Sub", [k]:
            return (one, -k) if is_first else (-one, k)
        case "Mul", [k]:
            return k, zero
        case "Div", [k] if is_first:
            return 1 / k, zero
        case "BatchNormalization", [_, _, mean, variance]:
            # Its own scale and bias are trained, and say nothing of the input.
            shape = (-1, *[1] * ((facts.rank(x) or 2) - 2))
            factor = 1 / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
            return factor.reshape(shape), (-mean * factor).reshape(shape)
        case "Scaler", []:
            mean, scale = (np.array(node.attributes.get_floats(n, ())) for n in ("offset", "scale"))
            return (scale, -mean * scale) if mean.size == scale.size > 0 else None
    return None


def _on_input_axes(constant: Array, axes: list[int] | None) -> Array:
    if axes is None or constant.size == 1 or constant.ndim > len(axes):
        return constant.reshape(()) if constant.size == 1 else constant
    full = constant.reshape((1,) * (len(axes) - constant.ndim) + constant.shape)
    return full.transpose(np.argsort(axes))
