"""The calls to onnxruntime itself. They run in a child process, which imports no onnx."""

from __future__ import annotations

import ctypes
import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from typing import Any, NamedTuple

from ..errors import UsageError
from . import devices
from .failures import CannotRun, InvalidModel, MissingKernel, TooLarge
from .portable import portable, restored
from .stopwatch import fastest_run

SUFFIX = "executionprovider"
_CPU = "CPUExecutionProvider"
_SILENT = 4
_CUDA_FAILURE = re.compile(r"\bCU(DA|DNN|BLAS) (failure|error)")
_OUT_OF_MEMORY = re.compile(r"ALLOC_FAILED|CUDA failure 2:|Failed to allocate memory")
# Element types that onnxruntime does not pass as NumPy arrays.
_FOREIGN = re.compile(r"tensor\((bfloat|float[468]e|u?int[24]\))")

_sessions: dict[int, tuple[Any, bool]] = {}  # each with whether it has a foreign output


class FaultOrGap(CannotRun):
    """onnxruntime gives one error for a wrong model and for one that it does not know."""


class DeviceFault(CannotRun):
    """CUDA has failed. After an illegal access, it fails every call until the process ends."""


class NotLoaded(CannotRun):
    """This process does not have the session."""


class Raw(NamedTuple):
    """A tensor of a type that NumPy lacks, in ONNX's own layout."""

    element: int
    shape: tuple[int, ...]
    data: bytes


class _Provider(NamedTuple):
    device: str
    is_gpu: bool
    full_name: str
    attach: Callable[[Any], Any]  # to a session's options; gives the session's `providers`
    unloaded: tuple[str, ...] = ()  # the libraries that it needs and could not load


def describe(name: str) -> tuple[str, bool, tuple[str, ...]]:
    """The provider's device, whether that is GPU hardware, and the libraries that it lacks."""
    provider = _open(name)
    return provider.device, provider.is_gpu, provider.unloaded


def load(key: int, name: str, source: str | bytes, fall_back: bool, optimized: bool) -> list[str]:
    """Keep a session for a file or a small model. Gives the operators left to the CPU."""
    ort, provider = _runtime(name), _open(name)
    on_cpu = provider.full_name == _CPU
    tells = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")  # from 1.24 on
    if fall_back and not (on_cpu or tells):
        with suppress(CannotRun):
            return load(key, name, source, False, optimized)
    options = ort.SessionOptions()
    options.log_severity_level = _SILENT
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # a session that is kept would keep its largest run
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if optimized or isinstance(source, bytes):  # a thread pool costs more than a small model
        options.intra_op_num_threads = 1
    if not on_cpu:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry("session.disable_cpu_ep_fallback", f"{1 - fall_back}")
    try:
        providers = provider.attach(options)
        session = ort.InferenceSession(source, options, providers, enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base
        kinds = ort.capi.onnxruntime_pybind11_state  # their wording changes with releases
        failure = {
            kinds.InvalidGraph: InvalidModel,
            kinds.NotImplemented: MissingKernel,
            kinds.Fail: FaultOrGap,
        }.get(type(error))
        raise (_device_failure(error) or failure or CannotRun)(_reason(error)) from error
    if provider.full_name not in session.get_providers():
        raise CannotRun(f"onnxruntime could not start {provider.full_name}")
    _sessions[key] = session, any(_FOREIGN.match(end.type) for end in session.get_outputs())
    if on_cpu or not tells:
        return ["some operators"] if fall_back and not on_cpu else []
    parts = session.get_provider_graph_assignment_info()
    others = (part for part in parts if part.ep_name != provider.full_name)
    return sorted({node.op_type for part in others for node in part.get_nodes()})


def drop(keys: Iterable[int]) -> None:
    for key in keys:
        _sessions.pop(key, None)


def run(key: int, feed: Mapping[str, Any]) -> list[Any]:
    if key not in _sessions:
        raise NotLoaded("onnxruntime's process ended between two calls")
    session, foreign = _sessions[key]
    try:
        values = {
            name: _to_runtime(value) if foreign or isinstance(value, Raw) else restored(value)
            for name, value in feed.items()
        }
        if foreign:
            return list(map(_from_runtime, session.run_with_ort_values(None, values)))
        return list(map(portable, session.run(None, values)))
    except Exception as error:  # onnxruntime's errors share no narrower base
        if isinstance(error, MemoryError) or "bad_alloc" in str(error):
            raise TooLarge("it ran out of memory") from error
        raise (_device_failure(error) or CannotRun)(_reason(error)) from error


def time(key: int, feed: Mapping[str, Any]) -> float:
    return fastest_run(lambda: run(key, feed))


def _device_failure(error: Exception) -> type[CannotRun] | None:
    """onnxruntime tells these from a missing kernel only by its message."""
    if _OUT_OF_MEMORY.search(str(error)):
        return TooLarge
    return DeviceFault if _CUDA_FAILURE.search(str(error)) else None


def _to_runtime(value: Any) -> Any:
    wrap = _runtime("cpu").OrtValue
    if not isinstance(value, Raw):
        return wrap.ortvalue_from_numpy(restored(value))
    tensor = wrap.ortvalue_from_shape_and_type(value.shape, value.element)
    if tensor.tensor_size_in_bytes() != len(value.data):
        raise CannotRun(f"onnxruntime lays out a {tensor.data_type()} in another way than ONNX")
    ctypes.memmove(tensor.data_ptr(), value.data, len(value.data))
    return tensor


def _from_runtime(value: Any) -> Any:
    if not _FOREIGN.match(value.data_type()):
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return Raw(value.element_type(), tuple(value.shape()), data)


@functools.cache
def _open(name: str) -> _Provider:
    ort = _runtime(name)
    ort.set_default_logger_severity(_SILENT)  # some kernels warn past their session's logger
    if name == "cpu":
        return _Provider("the CPU", False, _CPU, lambda _: [_CPU])
    return _webgpu(ort) if name == "webgpu" else _built_in(ort, name)


def _runtime(name: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise _missing("onnxruntime", name if name in ("cuda", "webgpu") else "cpu") from error
    return onnxruntime


def _missing(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} is not installed. Install it with: pip install 'onnx-rules[{extra}]'"
    )


def _built_in(ort: Any, name: str) -> _Provider:
    known = {full.lower().removesuffix(SUFFIX): full for full in ort.get_available_providers()}
    if name == "cuda":
        if name not in known:
            missing = _missing("onnxruntime's CUDA provider", "cuda")
            raise UsageError(f"{missing}, after uninstalling onnxruntime, which it replaces")
        with redirect_stdout(io.StringIO()) as printed:  # it prints what it cannot load
            ort.preload_dlls()
        unloaded = tuple(re.findall(r"Failed to load (.+?): ", printed.getvalue()))
        chosen = [(known[name], {"use_tf32": "0"})]
        return _Provider(devices.cuda_device(), True, known[name], lambda _: chosen, unloaded)
    if name not in known:
        names = ", ".join(sorted({*known, "cuda", "webgpu"}))
        raise UsageError(f"onnxruntime has no provider {name!r}. Choose from: {names}")
    return _Provider("its default device", False, known[name], lambda _: [known[name]])


def _webgpu(ort: Any) -> _Provider:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise _missing("onnxruntime's WebGPU provider", "webgpu") from error
    full_name = plugin.get_ep_name()
    if not any(device.ep_name == full_name for device in ort.get_ep_devices()):
        _register(plugin.get_library_path())
    found = [device for device in ort.get_ep_devices() if device.ep_name == full_name]
    if not found:
        raise UsageError(
            "the provider webgpu finds no GPU. To run its kernels on a software Vulkan device "
            "such as lavapipe, set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1"
        )
    device, is_gpu = devices.webgpu_device(found[0].device)
    return _Provider(
        device, is_gpu, full_name, lambda to: to.add_provider_for_devices(found[:1], {})
    )


@functools.cache
def _register(library: str) -> None:
    try:
        _runtime("webgpu").register_execution_provider_library("onnx_rules.webgpu", library)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise UsageError(f"the provider webgpu does not load: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    """The runtime's message on one line, without its codes, C++ locations and scratch paths."""
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", str(error)
    )
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ [^()]*\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return " ".join(text.split())
