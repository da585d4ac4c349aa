"""Attention nodes that older releases of onnxruntime load and then compute wrongly."""

import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir

_PACKAGES = ("onnxruntime", "onnxruntime-gpu")


def attention_notices(nodes: Sequence[ir.Node]) -> Iterator[str]:
    from importlib.metadata import distributions

    found = (package for name in _PACKAGES for package in distributions(name=name))
    if (package := next(found, None)) is None:
        return
    version = tuple(map(int, re.findall(r"\d+", package.version)[:3]))
    start = f"the installed onnxruntime {package.version}"
    if version < (1, 23, 2):
        yield f"{start} computes Attention with grouped heads wrongly; 1.23.2 does not"
    if version < (1, 27) and any(map(_caps_and_masks, nodes)):
        yield f"{start} computes Attention with a softcap and a mask wrongly; 1.27 does not"


def _caps_and_masks(node: ir.Node) -> bool:
    is_masked = any(node.inputs[3:4]) or bool(node.attributes.get_int("is_causal"))
    return node.op_type == "Attention" and is_masked and "softcap" in node.attributes
