"""Back ends, as the question "would you take this node?"."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from ..errors import UsageError
from ..graph.body import Body
from .operator_lists import read_operator_list

_LISTED = {"coreml": "coreml_supported_mlprogram_ops.md", "nnapi": "nnapi_supported_ops.md"}
_PROVIDERS = ("cpu", "cuda", "webgpu")


class Target(Protocol):
    warnings: list[str]

    def objection(self, node: ir.Node, body: Body) -> str:
        """Why the back end would reject the node; empty if it would not."""


class ListedTarget:
    def __init__(self, name: str, path: Path) -> None:
        self._name = name
        self._list = read_operator_list(path)
        self.warnings = self._list.warnings

    def objection(self, node: ir.Node, body: Body) -> str:
        return "" if self._list.has(node.domain, node.op_type) else f"{self._name} does not list it"


def open_target(spec: str) -> Target:
    """A name wins over a file of that name."""
    if spec in _PROVIDERS:
        from .provider_target import ProviderTarget

        return ProviderTarget(spec)
    if spec in _LISTED:
        return ListedTarget(spec, _onnxruntime_list(spec))
    if not os.path.exists(spec):
        names = ", ".join([*_LISTED, *_PROVIDERS])
        raise UsageError(f"the target {spec!r} is neither a file nor one of {names}")
    return ListedTarget(Path(spec).name, Path(spec))


def _onnxruntime_list(name: str) -> Path:
    package = importlib.util.find_spec("onnxruntime")
    if package is None or package.origin is None:
        raise UsageError(f"the list for {name} comes with onnxruntime; install the extra `cpu`")
    return Path(package.origin).parent / "tools" / "mobile_helpers" / _LISTED[name]
