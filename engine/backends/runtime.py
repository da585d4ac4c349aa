"""onnxruntime, set up to run a model as it is written and to say where each node ran.

It runs in a child process, one for each thread. After a crash, a session loads again when used.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import ModelError, UsageError
from . import runtime_calls as calls
from .child import Child
from .failures import CannotRun, Crashed, InvalidModel, MissingKernel, NotKnown, TooLarge, TooSlow
from .portable import portable, restored

__all__ = [
    "CannotRun",
    "Crashed",
    "InvalidModel",
    "NotKnown",
    "Provider",
    "Session",
    "TooLarge",
    "TooSlow",
    "in_this_process",
    "release",
    "scratch_folder",
]

_OLD_IR = 8  # an IR version that every release loads
_PROBE = '<ir_version: 8, opset_import: ["" : 13]> g(float[2] x) => (float[2] y) { y = Relu(x) }'
_USER_DEFINED = 2  # `dtype.isbuiltin` of the types that ml_dtypes adds to NumPy


class _Thread(threading.local):
    def __init__(self) -> None:
        self.child = Child("onnxruntime")
        self.call: Callable[..., Any] = self.child.call
        self.unused: list[int] = []  # a finalizer may run during a call, so it only takes note


_thread = _Thread()
_keys = itertools.count()


def scratch_folder() -> Path:
    """A place for models to load, which is removed even if this process is killed."""
    return _thread.child.folder


@contextmanager
def in_this_process() -> Iterator[None]:
    """For a worker that may die. A round trip costs several times as much as a tiny run."""
    before, _thread.call = _thread.call, lambda function, *arguments, **limits: function(*arguments)
    try:
        yield
    finally:
        _thread.call = before


def release() -> None:
    """Free the sessions that nothing refers to any more."""
    keys = [_thread.unused.pop() for _ in range(len(_thread.unused))]
    calls.drop(keys)
    if keys and _thread.child.running:
        _thread.child.call(calls.drop, keys)


def _call(function: Callable[..., Any], *arguments: Any, **limits: Any) -> Any:
    """After a fault of the device, the next call starts a new process."""
    try:
        return _thread.call(function, *arguments, **limits)
    except calls.DeviceFault:
        _thread.child.close()
        raise


class Session:
    """A loaded model. `elsewhere` lists the operators that do not run on the provider."""

    def __init__(
        self, provider: str, model: onnx.ModelProto | Path, fall_back: bool, optimized: bool = False
    ) -> None:
        source = str(model.absolute()) if isinstance(model, Path) else model.SerializeToString()
        self._key, self._recipe = next(_keys), (provider, source, fall_back, optimized)
        self.elsewhere = self._load()

    def _load(self) -> list[str]:
        release()
        weakref.finalize(self, _thread.unused.append, self._key)
        elsewhere: list[str] = _call(calls.load, self._key, *self._recipe)
        return elsewhere

    def run(
        self, feed: Mapping[str, Any], seconds: float | None = None, memory: int | None = None
    ) -> list[Any]:
        """All outputs: arrays, and a list for a sequence, a dict for a map, None if absent."""
        return list(map(_from_raw, self._call(calls.run, feed, seconds=seconds, memory=memory)))

    def time(self, feed: Mapping[str, Any], seconds: float) -> float:
        """How many seconds a run takes."""
        return float(self._call(calls.time, feed, seconds=seconds))

    def _call(self, function: Callable[..., Any], feed: Mapping[str, Any], **limits: Any) -> Any:
        values = {name: _to_raw(value) for name, value in feed.items()}
        try:
            return _call(function, self._key, values, **limits)
        except calls.NotLoaded:
            self._load()
            return _call(function, self._key, values, **limits)


@dataclass(frozen=True)
class Provider:
    """An execution provider that has been seen to run a node by itself."""

    name: str
    device: str  # in words
    is_gpu: bool  # known to be GPU hardware

    @staticmethod
    def open(name: str) -> Provider:
        """`cpu`, `cuda`, `webgpu`, or any other that onnxruntime has, by its short or full name."""
        return _open(name.lower().removesuffix(calls.SUFFIX))

    def session(
        self, model: onnx.ModelProto | Path, *, fall_back: bool = True, optimized: bool = False
    ) -> Session:
        """Load a model. Without `fall_back`, a node that needs the CPU raises `CannotRun`.

        An `optimized` session is for timing: it has onnxruntime's optimizations, and one thread.
        """
        try:
            return Session(self.name, model, fall_back, optimized)
        except calls.FaultOrGap as error:
            proto = onnx.load(model, load_external_data=False) if isinstance(model, Path) else model
            raise _gap(self, proto) or CannotRun(str(error)) from error

    def accepts(self, model: onnx.ModelProto) -> bool:
        """Whether the provider loads every node of the model itself.

        A device that is out of memory says nothing of that, so it is asked once more.
        """
        for _ in range(2):
            try:
                Session(self.name, model, fall_back=False)
                return True
            except TooLarge as error:
                shortage = error
            except CannotRun:
                return False
        raise ModelError(f"{self.name} is out of memory even for a model of one node: {shortage}")


@functools.cache
def _open(name: str) -> Provider:
    unloaded: tuple[str, ...] = ()
    try:
        device, is_gpu, unloaded = _thread.call(calls.describe, name)
        provider = Provider(name, device, is_gpu)
        if name != "cpu":
            _anchor(provider).run({"x": np.zeros(2, np.float32)})
    except CannotRun as error:
        cause = str(error)
        if unloaded:
            advice = f"install them with: pip install 'onnx-rules[{name}]'"
            cause = f"these libraries do not load: {', '.join(unloaded)}; {advice}"
        raise UsageError(f"the provider {name} does not work here: {cause}") from error
    return provider


@functools.cache
def _anchor(provider: Provider) -> Session:
    """A session that proves the provider works, kept so that its device stays open."""
    return provider.session(onnx.parser.parse_model(_PROBE), fall_back=False)


def _gap(provider: Provider, model: onnx.ModelProto) -> NotKnown | None:
    """What the model needs and the runtime does not know, if anything."""
    if model.ir_version > _OLD_IR and _probe(_open("cpu"), "", 13, ir_version=model.ir_version):
        return NotKnown(f"IR version {model.ir_version} is too new")
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for domain, version in opsets.items():
        if _probe(_open("cpu"), domain, version):
            return NotKnown(f"opset {version}{domain and f' of {domain}'} is too new")
    bodies = {(f.domain, f.name, f.overload): list(f.node) for f in model.functions}
    nodes = list(model.graph.node)
    for node in nodes:  # grows meanwhile
        nodes += (inner for a in node.attribute for g in (a.g, *a.graphs) for inner in g.node)
        domain, operator = node.domain, node.op_type
        if (key := (domain, operator, node.overload)) in bodies:
            nodes += bodies[key]
            bodies[key] = []
        elif domain and _probe(provider, domain, opsets.get(domain, 1), operator) is CannotRun:
            name = f"{domain}.{operator}"
            return NotKnown(f"{name} is not an operator that onnxruntime knows", name)
    return None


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
        Session(provider.name, model, fall_back=True)
    except CannotRun as error:
        return CannotRun if isinstance(error, calls.FaultOrGap | MissingKernel) else type(error)
    return None


def _to_raw(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.isbuiltin != _USER_DEFINED:
        return portable(value)
    tensor = onnx.numpy_helper.from_array(value)
    return calls.Raw(tensor.data_type, value.shape, tensor.raw_data)


def _from_raw(value: Any) -> Any:
    if not isinstance(value, calls.Raw):
        return restored(value)
    tensor = onnx.TensorProto(data_type=value.element, dims=value.shape, raw_data=value.data)
    return onnx.numpy_helper.to_array(tensor)
