"""Converts a model with pnnx as it is written, with its free sizes, and runs it on ncnn."""

import shutil
import signal
import subprocess
import tempfile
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


def run(path: str, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    net = ncnn.Net()
    net.opt.num_threads = 1
    for narrow in ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{narrow}", False)
    with tempfile.TemporaryDirectory() as folder:
        parameters, weights = _convert(Path(path), Path(folder))
        if net.load_param(str(parameters)) or net.load_model(str(weights)):
            raise RuntimeError("ncnn cannot load what pnnx made of the model")
    count = len(onnx.load(path, load_external_data=False).graph.output)
    with net.create_extractor() as extractor:
        for position, array in enumerate(feeds.values()):
            data = _without_batch(array)
            extractor.input(f"in{position}", ncnn.Mat(data).clone())
        results = [extractor.extract(f"out{position}") for position in range(count)]
    if any(status for status, _ in results):
        raise RuntimeError("ncnn did not compute an output")
    return [np.array(result) for _, result in results]


def _convert(model: Path, folder: Path) -> tuple[Path, Path]:
    """pnnx writes several files beside the model, so it gets a folder of links."""
    for file in model.parent.iterdir():  # with its external data
        (folder / ("model.onnx" if file == model else file.name)).symlink_to(file.absolute())
    command = [str(_PNNX), "model.onnx", "fp16=0"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    last = " ".join(done.stderr.strip().splitlines()[-3:])
    if done.returncode < 0:
        raise RuntimeError(f"pnnx crashed with {signal.Signals(-done.returncode).name}: {last}")
    if done.returncode:
        raise RuntimeError(f"pnnx failed: {last}")
    return folder / "model.ncnn.param", folder / "model.ncnn.bin"


def _without_batch(array: np.ndarray) -> np.ndarray:
    """ncnn has no batch axis, no scalars and no 64-bit numbers."""
    narrow = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return np.atleast_1d(narrow[0] if narrow.ndim > 1 and len(narrow) == 1 else narrow)
