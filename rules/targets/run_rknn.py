"""Builds a model with Rockchip's RKNN-Toolkit2, without quantization, and runs it on its simulator.

The toolkit pins old versions of NumPy and onnx, so this file runs under `--runner-python`.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
from rknn.api import RKNN

VERSION = f"{version('rknn-toolkit2')} (simulator)"
PRECISION = "float16"
SIMULATED = True

_Feeds = dict[str, np.ndarray]
_FOLDER = tempfile.TemporaryDirectory()  # holds the latest build, for `export`
_BUILT, _LOG = Path(_FOLDER.name, "model.rknn"), Path(_FOLDER.name, "build.log")
# A row of the verbose log's table of layers: number, operator, type, device, ..., `Operator:name`.
_LAYER_ON_CPU = re.compile(r"\] \d+ +(\w+) +\w+ +CPU .* (\S+) *$", re.M)
_ENDS = ("InputOperator", "OutputOperator")


def load(
    path: str, feeds: _Feeds, chip: str = "rk3588"
) -> tuple[Callable[[_Feeds], list[np.ndarray]], list[str]]:
    os.chdir(_FOLDER.name)  # a verbose build writes its intermediate models there
    toolkit = RKNN(verbose=True)
    printed = _build(toolkit, path, chip)
    layers = _LAYER_ON_CPU.findall(printed)
    on_cpu = [name.removeprefix(f"{kind}:") for kind, name in layers if kind not in _ENDS]

    def run(feeds: _Feeds) -> list[np.ndarray]:
        return list(toolkit.inference(list(feeds.values()), data_format=["nchw"] * len(feeds)))

    return run, on_cpu


def export(path: str, feeds: _Feeds, folder: str, chip: str = "rk3588") -> dict[str, object]:
    shutil.copy(_BUILT, folder)
    return {
        "notes": f"Built for the {chip}. Give `inference` the inputs as a list in this order, with "
        "data_format='nchw': without that, it takes inputs of rank 4 to be channels last."
    }


def supports_io(dtype: np.dtype[np.generic], rank: int) -> bool:
    return rank > 0


def _build(toolkit: RKNN, path: str, chip: str) -> str:
    """Return what the build printed. Its native code prints past Python's streams."""
    steps = {
        "config": lambda: toolkit.config(target_platform=chip),
        "load_onnx": lambda: toolkit.load_onnx(path),
        "build": lambda: toolkit.build(do_quantization=False),
        "export_rknn": lambda: toolkit.export_rknn(str(_BUILT)),
        "init_runtime": toolkit.init_runtime,
    }
    standard_output = os.dup(1)
    with _LOG.open("w+", errors="replace") as log:
        os.dup2(log.fileno(), 1)
        try:
            for name, step in steps.items():
                if step():
                    raise RuntimeError(f"{name} failed")
        finally:
            os.dup2(standard_output, 1)
            os.close(standard_output)
        log.seek(0)
        return log.read()
