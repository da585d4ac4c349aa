"""Which of onnxruntime's own operators take float16 as well as float, and at which ports.

The ports have the names of the declarations in `rules/_operators/`. A test compares these lists
with onnxruntime's schemas.
"""

from __future__ import annotations

from functools import cache

import onnx_ir as ir

from onnx_rules.dsl.signatures import Signature

from ...graph.traversal import operator_name
from ...rewriting.declared import shipped_declarations


def _in_onnxruntime_domain(names: str) -> frozenset[str]:
    return frozenset(f"com.microsoft.{name}" for name in names.split())


#: Those that sum many products, or look up trained weights.
LAYERS = _in_onnxruntime_domain(
    "Attention MultiHeadAttention GroupQueryAttention FusedMatMul TransposeMatMul FusedGemm "
    "GemmFastGelu FusedConv NhwcConv MatMulNBits MatMulBnb4 MoE QMoE EmbedLayerNormalization "
    "GatherBlockQuantized"
)
#: Those that quantize their activations, or read quantized ones.
QUANTIZED = _in_onnxruntime_domain(
    "QuantizeLinear DequantizeLinear QAttention MatMulIntegerToFloat"
)
_OTHERS = _in_onnxruntime_domain(
    "Gelu BiasGelu FastGelu QuickGelu BiasSplitGelu BiasAdd BiasSoftmax RotaryEmbedding Trilu "
    "Inverse SkipLayerNormalization SkipSimplifiedLayerNormalization GroupNorm SkipGroupNorm"
)
_IN_DEFAULT_DOMAIN = frozenset(
    "SimplifiedLayerNormalization Affine Scale ImageScaler ScaledTanh ParametricSoftplus "
    "Crop".split()
)
TAKE_FLOAT16 = LAYERS | QUANTIZED | _OTHERS | _IN_DEFAULT_DOMAIN

#: The ports that take no float16, whatever the type of the others.
FLOAT_PORTS = frozenset(
    "mean inv_std k_scale v_scale global_scale1 global_scale2 input_scale1 input_scale2".split()
)


def declared_signature(node: ir.Node) -> Signature | None:
    """The signature of one of these operators, unless the node has ports that it lacks."""
    name = operator_name(node)
    found = _signatures()[name] if name in TAKE_FLOAT16 else None
    if found is None or any(node.inputs[len(found.inputs) :]):
        return None
    return found if len(node.outputs) <= len(found.outputs) else None


@cache
def _signatures() -> dict[str, Signature]:
    return {str(stated.signature): stated.signature for stated in shipped_declarations()}
