"""Rewrite rules for ONNX graphs that read like formulas.

The names in `__all__` are the whole public interface.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import (
    GoalError,
    ModelError,
    RewriteError,
    TerminationError,
    UsageError,
    VerificationError,
)
from .report import Report

if TYPE_CHECKING:
    from .api import RewritePass, rewrite
    from .batch import rewrite_files
    from .dsl.diagnostics import RuleError
    from .python_functions import builds_nodes
    from .ruleset import RuleSet, load, parse

__all__ = [
    "GoalError",
    "ModelError",
    "Report",
    "RewriteError",
    "RewritePass",
    "RuleError",
    "RuleSet",
    "TerminationError",
    "UsageError",
    "VerificationError",
    "builds_nodes",
    "load",
    "parse",
    "rewrite",
    "rewrite_files",
]

# Imported on first use, so that `rewrite --help` does not wait for onnx.
_HOMES = {
    "RewritePass": "api",
    "RuleError": "dsl.diagnostics",
    "RuleSet": "ruleset",
    "builds_nodes": "python_functions",
    "load": "ruleset",
    "parse": "ruleset",
    "rewrite": "api",
    "rewrite_files": "batch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'onnx_rules' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
