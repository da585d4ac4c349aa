"""Runs a model on Qualcomm's HTP through onnxruntime's QNN provider. On x86 that is a simulator."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import onnxruntime_qnn

SIMULATED = platform.machine().lower() in ("x86_64", "amd64")
VERSION = onnxruntime_qnn.__version__ + (" (simulator)" if SIMULATED else "")
PRECISION = "float16"

_Feeds = dict[str, np.ndarray]
_FOLDER = tempfile.TemporaryDirectory()
_CONTEXT = Path(_FOLDER.name, "context")  # holds the latest compiled model, for `export`
_PROVIDER = onnxruntime_qnn.EP_NAME
_SIMULATED_SOC = {"soc_model": "57"}  # the Snapdragon 8 Gen 3; the default one has no float16
_ERRORS_ONLY = 3

onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
onnxruntime.register_execution_provider_library(_PROVIDER, onnxruntime_qnn.get_library_path())


def load(
    path: str, feeds: _Feeds, **provider_options: str
) -> tuple[Callable[[_Feeds], list[np.ndarray]], list[str]]:
    _require_fixed_sizes(path)
    shutil.rmtree(_CONTEXT, ignore_errors=True)
    _CONTEXT.mkdir()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(_CONTEXT / "model_ctx.onnx"))
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]
    settings = {"backend_path": onnxruntime_qnn.get_qnn_htp_path()}
    settings |= _SIMULATED_SOC if SIMULATED else {}
    options.add_provider_for_devices(devices, settings | provider_options)
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    on_cpu = [
        node.name or node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != _PROVIDER
        for node in part.get_nodes()
    ]
    return lambda feeds: list(session.run(None, feeds)), on_cpu


def export(path: str, feeds: _Feeds, folder: str, **provider_options: str) -> dict[str, object]:
    shutil.copytree(_CONTEXT, folder, dirs_exist_ok=True)
    return {"notes": "Load model_ctx.onnx in onnxruntime with the QNN provider, and feed by name."}


def _require_fixed_sizes(path: str) -> None:
    """With a free size, the provider would leave every node to the CPU."""
    for value in onnx.load(path, load_external_data=False).graph.input:
        if not all(size.HasField("dim_value") for size in value.type.tensor_type.shape.dim):
            raise ValueError(f"QNN needs fixed sizes, and the input {value.name} has a free one")
