"""onnxruntime, set up to run a model as it is written and to say where each node ran."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import RewriteError, UsageError
from . import devices

_CPU = "CPUExecutionProvider"
_SUFFIX = "executionprovider"
_SILENT = 4
_OLD_IR = 8  # an IR version that every release loads
# Element types that onnxruntime does not pass as NumPy arrays, by the name that it gives them.
_FOREIGN = {
    f"tensor({name.lower()})": number
    for name, number in onnx.TensorProto.DataType.items()
    if name.startswith(("BFLOAT", "FLOAT8"))
}
_PROBE = '<ir_version: 8, opset_import: ["" : 13]> g(float[2] x) => (float[2] y) { y = Relu(x) }'


class CannotRun(RewriteError):
    """onnxruntime refuses a model or its inputs. The message is the runtime's reason."""


class TooSlow(CannotRun):
    """A run was stopped at its time limit."""


class InvalidModel(CannotRun):
    """A node breaks its operator's schema."""


class NotKnown(CannotRun):
    """The model may be right, but has an operator, opset or IR version that the runtime lacks."""


class Session:
    """A loaded model. `elsewhere` lists the operators that do not run on the provider."""

    def __init__(self, session: Any, elsewhere: list[str]) -> None:
        self._session = session
        self.elsewhere = elsewhere
        ends = (*session.get_inputs(), *session.get_outputs())
        self._foreign = any(end.type in _FOREIGN for end in ends)

    def run(self, feed: Mapping[str, Any], seconds: float | None = None) -> list[Any]:
        """All outputs: arrays, and a list for a sequence, a dict for a map, None if absent."""
        if seconds is None:
            return self._run(feed, None)
        options = _runtime("cpu").RunOptions()
        options.log_severity_level = _SILENT
        timer = threading.Timer(seconds, setattr, [options, "terminate", True])
        timer.start()
        try:
            return self._run(feed, options)
        except CannotRun as error:
            if options.terminate:
                raise TooSlow(f"it was still running after {seconds:g} seconds") from error
            raise
        finally:
            timer.cancel()

    def _run(self, feed: Mapping[str, Any], options: Any) -> list[Any]:
        try:
            if not self._foreign:
                return list(self._session.run(None, dict(feed), options))
            values = {name: _to_runtime(array) for name, array in feed.items()}
            return list(map(_to_array, self._session.run_with_ort_values(None, values, options)))
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise CannotRun(_reason(error)) from error


@dataclass(frozen=True)
class Provider:
    """An execution provider that has been seen to run a node by itself."""

    name: str
    device: str  # in words
    is_gpu: bool  # known to be GPU hardware
    _full_name: str = field(repr=False)
    _attach: Callable[[Any], Any] = field(repr=False, compare=False)

    @staticmethod
    def open(name: str) -> Provider:
        """`cpu`, `cuda`, `webgpu`, or any other that onnxruntime has, by its short or full name."""
        return _open(name.lower().removesuffix(_SUFFIX))

    def session(self, model: onnx.ModelProto | Path, *, fall_back: bool = True) -> Session:
        """Load a model. Without `fall_back`, a node that needs the CPU raises `CannotRun`."""
        try:
            return self._load(model, fall_back)
        except CannotRun as error:
            if not _is_a(error.__cause__, "Fail"):  # which stands for faults and gaps alike
                raise
            proto = onnx.load(model, load_external_data=False) if isinstance(model, Path) else model
            if gap := _gap(self, proto):
                raise NotKnown(gap) from error
            raise

    def _load(self, model: onnx.ModelProto | Path, fall_back: bool) -> Session:
        ort, on_cpu = _runtime(self.name), self._full_name == _CPU
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _SILENT
        options.enable_cpu_mem_arena = False  # a session that is kept would keep its largest run
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not isinstance(model, Path):
            options.intra_op_num_threads = 1  # a thread pool costs more than a small model
        if not on_cpu:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            options.add_session_config_entry("session.disable_cpu_ep_fallback", f"{1 - fall_back}")
        source = str(model) if isinstance(model, Path) else model.SerializeToString()
        try:
            providers = self._attach(options)
            session = ort.InferenceSession(source, options, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no narrower base
            failure = InvalidModel if _is_a(error, "InvalidGraph") else CannotRun
            raise failure(_reason(error)) from error
        if self._full_name not in session.get_providers():
            raise CannotRun(f"onnxruntime could not start {self._full_name}")
        return Session(session, [] if on_cpu else self._elsewhere(session))

    def accepts(self, model: onnx.ModelProto) -> bool:
        """Whether the provider loads every node of the model itself."""
        try:
            self._load(model, fall_back=False)
        except CannotRun:
            return False
        return True

    def _elsewhere(self, session: Any) -> list[str]:
        parts = session.get_provider_graph_assignment_info()
        others = (part for part in parts if part.ep_name != self._full_name)
        return sorted({node.op_type for part in others for node in part.get_nodes()})


@functools.cache
def _open(name: str) -> Provider:
    ort = _runtime(name)
    if name == "cpu":
        return Provider(name, "the CPU", False, _CPU, lambda _: [_CPU])
    with devices.silenced():
        provider = _webgpu(ort) if name == "webgpu" else _built_in(ort, name)
        try:
            _anchor(provider).run({"x": np.zeros(2, np.float32)})
        except CannotRun as error:
            raise UsageError(f"the provider {name} does not work here: {error}") from error
    return provider


@functools.cache
def _anchor(provider: Provider) -> Session:
    """A session that proves the provider works, kept so that its device stays open."""
    return provider.session(onnx.parser.parse_model(_PROBE), fall_back=False)


def _is_a(error: BaseException | None, kind: str) -> bool:
    """Whether it is of this one of onnxruntime's classes. Their wording changes with releases."""
    return isinstance(error, getattr(_runtime("cpu").capi.onnxruntime_pybind11_state, kind))


def _gap(provider: Provider, model: onnx.ModelProto) -> str:
    """What the model needs and the runtime does not know, if anything."""
    if model.ir_version > _OLD_IR and _probe(_open("cpu"), "", 13, ir_version=model.ir_version):
        return f"IR version {model.ir_version} is too new"
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for domain, version in opsets.items():
        if _probe(_open("cpu"), domain, version):
            return f"opset {version}{domain and f' of {domain}'} is too new"
    bodies = {(f.domain, f.name, f.overload): list(f.node) for f in model.functions}
    nodes = list(model.graph.node)
    for node in nodes:  # grows meanwhile
        nodes += (inner for a in node.attribute for g in (a.g, *a.graphs) for inner in g.node)
        domain, operator = node.domain, node.op_type
        if (key := (domain, operator, node.overload)) in bodies:
            nodes += bodies[key]
            bodies[key] = []
        elif domain and _probe(provider, domain, opsets.get(domain, 1), operator) is CannotRun:
            return f"{domain}.{operator} is not an operator that onnxruntime knows"
    return ""


@functools.cache
def _probe(
    provider: Provider, domain: str, opset: int, operator: str = "", ir_version: int = _OLD_IR
) -> type[CannotRun] | None:
    """How a model fails to load that has no node, or one without outputs.

    Only a runtime that knows the operator can call that node invalid.
    """
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}> g(float x) => (float x) {{}}")
    model.opset_import.add(domain=domain, version=opset)
    if operator:
        model.graph.node.append(onnx.helper.make_node(operator, ["x"], [], domain=domain))
    try:
        provider._load(model, fall_back=True)
    except CannotRun as error:
        return type(error)
    return None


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


def _built_in(ort: Any, name: str) -> Provider:
    known = {full.lower().removesuffix(_SUFFIX): full for full in ort.get_available_providers()}
    if name == "cuda":
        if name not in known:
            missing = _missing("onnxruntime's CUDA provider", "cuda")
            raise UsageError(f"{missing}, after uninstalling onnxruntime, which it replaces")
        ort.preload_dlls()
        chosen = [(known[name], {"use_tf32": "0"})]
        return Provider(name, devices.cuda_device(), True, known[name], lambda _: chosen)
    if name not in known:
        names = ", ".join(sorted({*known, "cuda", "webgpu"}))
        raise UsageError(f"onnxruntime has no provider {name!r}. Choose from: {names}")
    return Provider(name, "its default device", False, known[name], lambda _: [known[name]])


def _webgpu(ort: Any) -> Provider:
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
    return Provider(
        "webgpu", device, is_gpu, full_name, lambda to: to.add_provider_for_devices(found[:1], {})
    )


@functools.cache
def _register(library: str) -> None:
    try:
        _runtime("webgpu").register_execution_provider_library("onnx_rules.webgpu", library)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise UsageError(f"the provider webgpu does not load: {_reason(error)}") from error


def _to_runtime(array: Any) -> Any:
    wrap = _runtime("cpu").OrtValue
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if element in _FOREIGN.values():
        return wrap.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), element)
    return wrap.ortvalue_from_numpy(array)


def _to_array(value: Any) -> Any:
    if value.data_type() not in _FOREIGN:
        return value.numpy()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(_FOREIGN[value.data_type()])
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, dtype).reshape(value.shape())


def _reason(error: Exception) -> str:
    """The runtime's message on one line, without its codes, C++ locations and scratch paths."""
    text = re.sub(
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", str(error)
    )
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ [^()]*\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return " ".join(text.split())
