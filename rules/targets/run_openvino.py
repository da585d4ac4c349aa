"""Runs a model on OpenVINO's CPU device as it is written: free sizes stay free."""

import os
from collections.abc import Callable

import numpy as np

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # the import itself would report

import openvino

VERSION = openvino.__version__.partition("-")[0]
# On some processors it would compute in bfloat16.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
PREFERS_LOAD = True

_Feeds = dict[str, np.ndarray]


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    core = openvino.Core()
    model = core.read_model(path)
    kept = {name for port in model.inputs for name in port.names}  # it drops unread inputs
    compiled = core.compile_model(model, "CPU", _SETTINGS)
    return lambda feeds: list(compiled({k: x for k, x in feeds.items() if k in kept}).to_tuple())


def run(path: str, feeds: _Feeds) -> list[np.ndarray]:
    """Load and run once, for programs that import this runner."""
    return load(path, feeds)(feeds)
