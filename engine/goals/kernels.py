"""Tells of the nodes that the installed onnxruntime cannot load once a model has moved."""

import importlib.util

import onnx
import onnx_ir as ir

from onnx_rules.dsl.signatures import versions

from ..backends.provider_target import ProviderCheck
from ..backends.runtime import Provider
from ..errors import UsageError
from ..graph.body import Body
from ..graph.traversal import subgraphs
from ..operators.numbers import type_name

_TRIVIAL = '<ir_version: 4, opset_import: ["" : %d]> g(float x) => (float y) { y = Neg(x) }'


def missing_kernels(body: Body) -> list[str]:
    """Notices. One node is asked about for each operator and set of element types."""
    if importlib.util.find_spec("onnxruntime") is None:
        return []
    try:
        cpu = ProviderCheck(Provider.open("cpu"))
    except UsageError:  # a move needs no runtime that works
        return []
    if not Provider.open("cpu").accepts(onnx.parser.parse_model(_TRIVIAL % body.opset)):
        return [f"the installed onnxruntime does not load opset {body.opset}"]
    samples = {
        (node.op_type, types): node
        for node in body.nodes()
        if _stands_alone(node) and (types := _types(node, body))
    }
    return [
        f"the installed onnxruntime has no CPU kernel for {operator} on "
        f"{', '.join(dict.fromkeys(types))} at opset {body.opset}; "
        "`--target cpu` looks for a way round"
        for (operator, types), node in samples.items()
        if cpu.objection(node, body)
    ]


def _stands_alone(node: ir.Node) -> bool:
    """Whether it is a standard operator that has moved, and can be put in a model of its own."""
    if node.domain or node.op_type == "Constant" or node.version or not versions("", node.op_type):
        return False
    return not subgraphs(node) and not any(a.is_ref() for a in node.attributes.values())


def _types(node: ir.Node, body: Body) -> tuple[str, ...]:
    """Of its inputs and its first output; none if any is unknown."""
    found = [body.facts.dtype(v) for v in (*node.inputs, *node.outputs[:1]) if v is not None]
    return () if None in found else tuple(type_name(dtype) for dtype in found if dtype)
