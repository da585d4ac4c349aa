"""Converts a model with pnnx as it is written, with its free sizes, and runs it on ncnn."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution, version
from importlib.util import find_spec
from pathlib import Path

import ncnn
import numpy as np
import onnx

VERSION = version("ncnn")
if find_spec("pnnx") is None:
    raise ModuleNotFoundError("No module named 'pnnx'", name="pnnx")
# The program itself, since the package around it imports torch.
_PNNX = shutil.which("pnnx", path=str(distribution("pnnx").locate_file("pnnx")))
PREFERS_LOAD = True

_Feeds = dict[str, np.ndarray]
_FOLDER = tempfile.TemporaryDirectory()
_WORK = Path(_FOLDER.name, "work")  # holds the latest conversion, for `export`
_PARAMETERS, _WEIGHTS = _WORK / "model.ncnn.param", _WORK / "model.ncnn.bin"
_NARROW_FLOATS = ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage")


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    _convert(Path(path))
    net, count = _network(), _count_outputs(path)
    return lambda feeds: _run(net, feeds, count)


def run(path: str, feeds: _Feeds) -> list[np.ndarray]:
    """Convert and run once, for programs that import this runner."""
    return load(path, feeds)(feeds)


def export(path: str, feeds: _Feeds, folder: str) -> dict[str, object]:
    for file in (_PARAMETERS, _WEIGHTS):
        shutil.copy(file, folder)
    inputs = [_without_batch(array) for array in feeds.values()]
    outputs = _run(_network(), feeds, _count_outputs(path))
    options = ", ".join(f"use_{name}" for name in _NARROW_FLOATS)
    return {
        "inputs": [_described(f"in{position}", x) for position, x in enumerate(inputs)],
        "outputs": [_described(f"out{position}", x) for position, x in enumerate(outputs)],
        "notes": f"A Mat has no batch axis. It was checked with {options} off.",
    }


def _convert(model: Path) -> None:
    """pnnx writes several files beside the model, so it gets a folder of links."""
    shutil.rmtree(_WORK, ignore_errors=True)
    _WORK.mkdir()
    for file in model.parent.iterdir():  # with its external data
        (_WORK / ("model.onnx" if file == model else file.name)).symlink_to(file.absolute())
    command = [str(_PNNX), "model.onnx", "fp16=0"]
    subprocess.run(command, cwd=_WORK, capture_output=True, check=True)


def _network() -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = 1
    for name in _NARROW_FLOATS:
        setattr(net.opt, f"use_{name}", False)
    if net.load_param(str(_PARAMETERS)) or net.load_model(str(_WEIGHTS)):
        raise RuntimeError("ncnn cannot load what pnnx made of the model")
    return net


def _run(net: ncnn.Net, feeds: _Feeds, count: int) -> list[np.ndarray]:
    with net.create_extractor() as extractor:
        for position, array in enumerate(feeds.values()):
            data = _without_batch(array)
            extractor.input(f"in{position}", ncnn.Mat(data).clone())
        results = [extractor.extract(f"out{position}") for position in range(count)]
    if any(status for status, _ in results):
        raise RuntimeError("ncnn did not compute an output")
    return [np.array(result) for _, result in results]


def _count_outputs(path: str) -> int:
    return len(onnx.load(path, load_external_data=False).graph.output)


def _without_batch(array: np.ndarray) -> np.ndarray:
    """ncnn has no batch axis, no scalars and no 64-bit numbers."""
    narrow = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return np.atleast_1d(narrow[0] if narrow.ndim > 1 and len(narrow) == 1 else narrow)


def _described(name: str, array: np.ndarray) -> dict[str, object]:
    return {"name": name, "type": array.dtype.name, "shape": list(array.shape)}
