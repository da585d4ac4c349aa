"""Builds an engine with TensorRT-RTX, which needs no GPU, and runs it if there is one.

A free size is built for the size that it has in the feeds.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt_rtx_libs  # noqa: F401  importing it loads the libraries

# isort: split
import tensorrt_rtx_bindings as trt

_Feeds = dict[str, np.ndarray]
_latest: dict[str, Any] = {}  # for `export`


class _Cuda:
    """The few calls of CUDA's driver that running an engine takes. Raises `OSError` if no GPU."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        device, context = ctypes.c_int(), ctypes.c_void_p()
        name = ctypes.create_string_buffer(256)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self.name = name.value.decode()

    def allocate(self, size: int, until: ExitStack) -> int:
        address = ctypes.c_void_p()
        self._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        until.callback(self._driver.cuMemFree_v2, address)
        return address.value or 0

    def upload(self, array: np.ndarray, address: int) -> None:
        source, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        self._call("cuMemcpyHtoD_v2", ctypes.c_void_p(address), source, size)

    def download(self, address: int, array: np.ndarray) -> None:
        destination, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        self._call("cuMemcpyDtoH_v2", destination, ctypes.c_void_p(address), size)

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise OSError(f"{name} failed with CUDA error {status}")


class _Log(trt.ILogger):  # type: ignore[misc]
    """Keeps the errors, since a failed build returns only None."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
            self.errors.append(message)


class _Output(trt.IOutputAllocator):  # type: ignore[misc]
    """An output's size may depend on data, so the engine asks for its memory as it runs."""

    def __init__(self, allocate: Callable[[int], int]) -> None:
        trt.IOutputAllocator.__init__(self)
        self._allocate, self.address, self.shape = allocate, 0, (0,)

    def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
        self.address = self._allocate(size)
        return self.address

    def reallocate_output_async(
        self, name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(name, memory, size, alignment)

    def notify_shape(self, name: str, shape: Any) -> None:
        self.shape = tuple(shape)


try:
    _GPU: _Cuda | None = _Cuda()
except OSError:
    _GPU = None
_LOG = _Log()
VERSION = f"{trt.__version__} ({_GPU.name if _GPU else 'no GPU'})"


def load(
    path: str, feeds: _Feeds, compute_capability: str = ""
) -> Callable[[_Feeds], list[np.ndarray]] | None:
    """An engine for a named compute capability, such as 86, is only built."""
    capability = compute_capability or ("" if _GPU else "89")
    plan, names = _latest["plan"], _latest["outputs"] = _build(path, feeds, capability)
    if _GPU is None or compute_capability:
        return None
    gpu, plans = _GPU, {_shapes(feeds): plan}

    def run(feeds: _Feeds) -> list[np.ndarray]:
        if _shapes(feeds) not in plans:
            plans[_shapes(feeds)] = _build(path, feeds, capability)[0]
        return _run(gpu, plans[_shapes(feeds)], feeds, names)

    return run


def export(
    path: str, feeds: _Feeds, folder: str, compute_capability: str = ""
) -> dict[str, object]:
    Path(folder, "model.engine").write_bytes(_latest["plan"])
    built_for = f"compute capability {compute_capability or '89'}"
    return {
        "inputs": [{"shape": list(array.shape)} for array in feeds.values()],
        "notes": f"Built for {_GPU.name if _GPU and not compute_capability else built_for}. "
        "Set the address of each tensor by its name.",
    }


def supports_io(dtype: np.dtype[Any], rank: int) -> bool:
    """A short int64 tensor tends to hold sizes, which an engine does not take as an input."""
    return dtype != np.int64 or rank > 1


def _shapes(feeds: _Feeds) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in feeds.values())


def _build(path: str, feeds: _Feeds, capability: str) -> tuple[Any, list[str]]:
    """Return the serialized engine and the names of its outputs."""
    _LOG.errors.clear()
    builder = trt.Builder(_LOG)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, _LOG)
    if not parser.parse_from_file(path):
        raise RuntimeError(str(parser.get_error(0)) if parser.num_errors else _first_error())
    inputs = [network.get_input(position) for position in range(network.num_inputs)]
    if name := next((tensor.name for tensor in inputs if tensor.is_shape_tensor), None):
        raise RuntimeError(
            f"the values of the input {name} set the size of a tensor, and an engine takes only "
            f"those that it was built for; fix them with --freeze {name}=VALUE"
        )
    if free := [tensor for tensor in inputs if -1 in tuple(tensor.shape)]:
        profile = builder.create_optimization_profile()
        for tensor in free:
            profile.set_shape(tensor.name, *[feeds[tensor.name].shape] * 3)
        config.add_optimization_profile(profile)
    config.num_compute_capabilities = 1
    config.set_compute_capability(_capability(capability), 0)
    config.clear_flag(trt.BuilderFlag.TF32)  # it keeps only 10 bits of a float's mantissa
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError(_first_error())
    return plan, [network.get_output(position).name for position in range(network.num_outputs)]


def _capability(number: str) -> Any:
    known = trt.ComputeCapability.__members__
    name = f"SM{number.replace('.', '')}" if number else "CURRENT"
    if name not in known:
        choices = ", ".join(name[2:] for name in known if name.startswith("SM"))
        raise ValueError(f"compute_capability must be one of {choices}, not {number}")
    return known[name]


def _first_error() -> str:
    return _LOG.errors[0] if _LOG.errors else "it failed without a message"


def _run(gpu: _Cuda, plan: Any, feeds: _Feeds, names: list[str]) -> list[np.ndarray]:
    _LOG.errors.clear()
    runtime = trt.Runtime(_LOG)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None or (context := engine.create_execution_context()) is None:
        raise RuntimeError(_first_error())
    arrays = {
        name: np.asarray(x, trt.nptype(engine.get_tensor_dtype(name)), "C")
        for name, x in feeds.items()
    }
    with ExitStack() as allocations:
        for name, array in arrays.items():
            address = gpu.allocate(array.nbytes, allocations)
            gpu.upload(array, address)
            context.set_input_shape(name, array.shape)
            context.set_tensor_address(name, address)
        outputs = {name: _Output(lambda size: gpu.allocate(size, allocations)) for name in names}
        for name, output in outputs.items():
            context.set_output_allocator(name, output)
        if not context.execute_async_v3(0):
            raise RuntimeError(_first_error())
        gpu.synchronize()
        results = []
        for name, output in outputs.items():
            results.append(np.empty(output.shape, trt.nptype(engine.get_tensor_dtype(name))))
            gpu.download(output.address, results[-1])
        return results
