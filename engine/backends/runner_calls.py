"""The calls to a runner's file. They run in a child process, which imports no onnx by itself."""

import functools
import importlib.util
import os
import sys
import traceback
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import UsageError
from .failures import NotInstalled, Raised


def version(file: str) -> str:
    """Load the runner. What it calls `VERSION`, if anything."""
    return str(getattr(_module(file), "VERSION", ""))


def run(file: str, model: str, feeds: dict[str, Any]) -> list[Any]:
    # Pieces are fed with constants too, whose arrays are read-only. OpenVINO refuses those.
    feeds = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
    try:
        outputs = _module(file).run(model, feeds)
    except ModuleNotFoundError as error:
        raise UsageError(f"{file} cannot run: {error}") from None
    if not isinstance(outputs, list | tuple):
        raise Raised(f"`run` gave a {type(outputs).__name__}, not a list of arrays")
    return list(map(_plain, outputs))


def _plain(output: Any) -> Any:
    """The caller need not be able to import a back end's own classes."""
    if isinstance(output, list):
        return list(map(_plain, output))
    return output if output is None or type(output) is dict else np.array(output)


@functools.cache
def _module(file: str) -> ModuleType:
    for switch in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"):
        os.environ.setdefault(switch, "1")
    sys.path.append(os.path.dirname(file))
    spec = importlib.util.spec_from_file_location("_onnx_rules_runner", file)
    if spec is None:
        raise UsageError(f"{file} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with open(file, "rb") as source:  # no bytecode is cached beside the user's files
            exec(compile(source.read(), file, "exec"), vars(module))
    except Exception as error:
        if _is_own_import(error, file):
            raise NotInstalled(str(error)) from None
        raise UsageError(f"{file} fails to load: {type(error).__name__}: {error}") from None
    if not callable(getattr(module, "run", None)):
        raise UsageError(f"{file} has no function run(path, feeds)")
    return module


def _is_own_import(error: Exception, file: str) -> bool:
    """Whether a whole package that the file imports is missing, and not something inside one."""
    if not isinstance(error, ModuleNotFoundError) or "." in (error.name or ""):
        return False
    return traceback.extract_tb(error.__traceback__)[-1].filename == file
