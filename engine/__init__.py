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
    from onnx_rules.dsl.diagnostics import RuleError

    from .jobs.api import RewritePass, rewrite
    from .jobs.batch import rewrite_files
    from .loading.ruleset import RuleSet, load, parse
    from .rewriting.python_functions import builds_nodes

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
    "RewritePass": "jobs.api",
    "RuleError": "dsl.diagnostics",
    "RuleSet": "loading.ruleset",
    "builds_nodes": "rewriting.python_functions",
    "load": "loading.ruleset",
    "parse": "loading.ruleset",
    "rewrite": "jobs.api",
    "rewrite_files": "jobs.batch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'onnx_rules' has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
