"""Loads what `from "file.py" import` names. Nothing else runs a rule author's code."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.signatures import PythonFunction

from ..errors import Terminated, UsageError

_Function = TypeVar("_Function", bound=Callable[..., Any])
BUILDS_NODES = "_onnx_rules_builds_nodes"


def builds_nodes(function: _Function) -> _Function:
    """Mark a function that makes a replacement's nodes itself, in a loop if it likes.

    It is called with an `op` object first, then with the rule's arguments, tensors among them.
    It returns the result, or None to leave the graph alone.
    """
    setattr(function, BUILDS_NODES, True)
    return function


def resolve(function: PythonFunction) -> Any:
    try:
        status = os.stat(function.path)
    except OSError as error:
        raise UsageError(f"{function.path}: {error.strerror}") from None
    module = _module(function.path, status.st_mtime_ns, status.st_size)
    found = getattr(module, function.name, None)
    if not callable(found):
        hint = nearest(function.name, vars(module))
        problem = f"{function.path} has no function {function.name}"
        raise UsageError(f"{problem}; {hint}" if hint else problem)
    return found


@cache
def _module(path: str, *stamp: int) -> ModuleType:
    name = f"_onnx_rules_import_{abs(hash((path, stamp)))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise UsageError(f"{path} is not a Python file")
    # onnxscript finds a function's source through its module.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with open(path, "rb") as file:  # no bytecode is cached beside the user's rules
            exec(compile(file.read(), path, "exec"), vars(module))
    except Terminated:
        raise
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UsageError(f"{path} fails to load: {type(error).__name__}: {error}") from error
    return module
