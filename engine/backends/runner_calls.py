"""The calls to a runner's file. They run in a child process, which imports no onnx by itself.

That process may be another interpreter, so this module keeps to Python 3.10 and NumPy.
"""

import functools
import importlib.util
import inspect
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import UsageError
from .failures import Crashed, NotInstalled, Raised
from .portable import portable, restored
from .stopwatch import fastest_run

_Feeds = dict[str, Any]
_Options = dict[str, str]
_LAST_LINES = 3  # of what a failed program printed

#: What `load` gave for the latest model: the function that runs it, and the nodes on the CPU.
_loaded: list[tuple[Callable[[_Feeds], Any] | None, list[str]]] = []
#: The functions that run the models which are being timed, by path.
_timed: dict[str, Callable[[_Feeds], Any]] = {}


def describe(file: str, options: _Options) -> tuple[str, str, bool]:
    """Import the runner, and return its `VERSION`, `PRECISION` and `SIMULATED`."""
    module = _module(file)
    if options:
        _check_options(_entry(module), options)
    version, precision = getattr(module, "VERSION", ""), getattr(module, "PRECISION", "float32")
    return str(version), str(precision), getattr(module, "SIMULATED", False) is True


def run(
    file: str, model: str, feeds: _Feeds, options: _Options, is_loaded: bool
) -> tuple[list[Any] | None, list[str]]:
    """Return the outputs, or None if it only compiles; and the nodes that fell back to the CPU."""
    with _as_failures(file):
        if not (is_loaded and _loaded):
            _loaded.clear()
            _loaded.append(_load(_module(file), model, feeds, options))
        function, on_cpu = _loaded[0]
        if function is None:
            return None, on_cpu
        outputs = function(_writable(feeds))
    return _portable_outputs(outputs), on_cpu


def time(
    file: str, model: str, feeds: _Feeds, options: _Options, rival: str
) -> tuple[float, list[Any] | None]:
    """The seconds that a run takes, and the outputs if the model had to be loaded.

    The model and its `rival` stay loaded.
    """
    for other in _timed.keys() - {model, rival}:
        del _timed[other]
    arrays, outputs = _writable(feeds), None
    with _as_failures(file):
        if model not in _timed:
            _loaded.clear()  # a runner's files may hold only the latest build
            if (function := _load(_module(file), model, feeds, options)[0]) is None:
                raise Raised("it only compiles this model")
            outputs, _timed[model] = _portable_outputs(function(_writable(feeds))), function
        return fastest_run(lambda: _timed[model](arrays)), outputs


def export(
    file: str, model: str, feeds: _Feeds, options: _Options, folder: str
) -> dict[str, Any] | None:
    """Return what the runner says of the files that it wrote, or None if it has no `export`."""
    if (function := getattr(_module(file), "export", None)) is None:
        return None
    with _as_failures(file):
        described = function(model, _writable(feeds), folder, **options)
    return described if isinstance(described, dict) else {}


def supports_io(file: str, dtype: str, rank: int) -> bool:
    function = getattr(_module(file), "supports_io", None)
    return function is None or bool(function(np.dtype(dtype), rank))


def _check_options(entry: Callable[..., Any], options: _Options) -> None:
    parameters = list(inspect.signature(entry).parameters.values())[2:]
    known = [parameter.name for parameter in parameters]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if (unknown := options.keys() - known) and not takes_any:
        takes = ", ".join(known) or "none"
        raise UsageError(f"the target has no option {min(unknown)!r}; it takes {takes}")


def _load(
    module: ModuleType, model: str, feeds: _Feeds, options: _Options
) -> tuple[Callable[[_Feeds], Any] | None, list[str]]:
    if _entry(module) is not getattr(module, "load", None):
        return functools.partial(module.run, model, **options), []
    loaded = module.load(model, _writable(feeds), **options)
    function, on_cpu = loaded if isinstance(loaded, tuple) else (loaded, [])
    if function is not None and not callable(function):
        raise Raised(f"`load` gave a {type(function).__name__}, not a function or None")
    return function, list(map(str, on_cpu))


def _entry(module: ModuleType) -> Any:
    """`run` comes first, as a file that has it may well have a helper that is called `load`."""
    run = getattr(module, "run", None)
    prefers_load = getattr(module, "PREFERS_LOAD", False) or not callable(run)
    return getattr(module, "load", None) if prefers_load else run


def _writable(feeds: _Feeds) -> _Feeds:
    """Pieces are fed with constants too, whose arrays are read-only. OpenVINO refuses those."""
    arrays = {name: restored(value) for name, value in feeds.items()}
    return {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in arrays.items()}


def _portable_outputs(outputs: Any) -> list[Any]:
    if not isinstance(outputs, list | tuple):
        raise Raised(f"the runner gave a {type(outputs).__name__}, not a list of arrays")
    return [portable(_plain(output)) for output in outputs]


def _plain(output: Any) -> Any:
    """The caller need not be able to import a back end's own classes."""
    if isinstance(output, list):
        return list(map(_plain, output))
    return output if output is None or type(output) is dict else np.array(output)


@contextmanager
def _as_failures(file: str) -> Iterator[None]:
    """A program that the runner starts fails with its own last words, or crashes."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f"{file} cannot run: {error}") from None
    except subprocess.CalledProcessError as error:
        program = os.path.basename(error.cmd if isinstance(error.cmd, str) else error.cmd[0])
        printed = error.stderr or error.stdout or ""
        text = printed if isinstance(printed, str) else printed.decode(errors="replace")
        words = "".join(f": {line}" for line in text.strip().splitlines()[-_LAST_LINES:])
        if error.returncode < 0:
            name = signal.Signals(-error.returncode).name
            raise Crashed(f"{program} crashed with {name}{words}") from None
        raise Raised(f"{program} ended with status {error.returncode}{words}") from None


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
    if not callable(_entry(module)):
        raise UsageError(f"{file} has no function run(path, feeds) or load(path, feeds)")
    return module


def _is_own_import(error: Exception, file: str) -> bool:
    """Whether a whole package that the file imports is missing, and not something inside one."""
    if not isinstance(error, ModuleNotFoundError) or "." in (error.name or ""):
        return False
    return traceback.extract_tb(error.__traceback__)[-1].filename == file
