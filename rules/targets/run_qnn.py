"""Runs a model on Qualcomm's HTP through onnxruntime's QNN provider. On x86 that is a simulator."""

import functools
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from onnx_rules.errors import UsageError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import onnxruntime_qnn

SIMULATED = platform.machine().lower() in ("x86_64", "amd64")
VERSION = onnxruntime_qnn.__version__ + (" (simulator)" if SIMULATED else "")
PRECISION = "float16"

_Feeds = dict[str, np.ndarray]
_Options = tuple[tuple[str, str], ...]
_FOLDER = tempfile.TemporaryDirectory()
_CONTEXT = Path(_FOLDER.name, "context")  # holds the latest compiled model, for `export`
_PROVIDER = onnxruntime_qnn.EP_NAME
_DEFAULTS = {
    "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
    # The provider would leave the first QuantizeLinear and the last DequantizeLinear to the CPU.
    "offload_graph_io_quantization": "0",
    # The simulator has no chip to ask. In QNN's QnnTypes.h, 57 is the SM8650 (Snapdragon 8 Gen 3).
    **({"soc_model": "57"} if SIMULATED else {}),
}
_FATAL_ONLY = 4  # the errors that onnxruntime logs only repeat what it raises
_SIMPLEST = (
    '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Add(x, x) }'
)

onnxruntime.set_default_logger_severity(_FATAL_ONLY)
onnxruntime.register_execution_provider_library(_PROVIDER, onnxruntime_qnn.get_library_path())


def load(
    path: str, feeds: _Feeds, **provider_options: str
) -> tuple[Callable[[_Feeds], list[np.ndarray]], list[str]]:
    options = tuple(provider_options.items())
    _require_usable(options)
    _require_fixed_sizes(path)
    try:
        session = _compile(path, options)
    except Exception as error:
        raise RuntimeError(_explained(str(error))) from None
    return lambda feeds: list(session.run(None, feeds)), _nodes_on_cpu(session)


def export(path: str, feeds: _Feeds, folder: str, **provider_options: str) -> dict[str, object]:
    if not any(_CONTEXT.iterdir()):
        raise ValueError("no node runs on the HTP, so QNN has compiled nothing")
    shutil.copytree(_CONTEXT, folder, dirs_exist_ok=True)
    options = (_DEFAULTS | provider_options).items()
    listed = ", ".join(f"{key}={value}" for key, value in options if key != "backend_path")
    return {
        "notes": "Load model_ctx.onnx in onnxruntime with the QNN provider and its HTP back end, "
        f"and feed it by name. It was compiled with {listed}."
    }


def _compile(path: str, options: _Options) -> onnxruntime.InferenceSession:
    shutil.rmtree(_CONTEXT, ignore_errors=True)
    _CONTEXT.mkdir()
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_session_config_entry("ep.context_enable", "1")
    settings.add_session_config_entry("ep.context_file_path", str(_CONTEXT / "model_ctx.onnx"))
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]
    settings.add_provider_for_devices(devices, _DEFAULTS | dict(options))
    return onnxruntime.InferenceSession(path, settings, enable_fallback=False)


def _nodes_on_cpu(session: onnxruntime.InferenceSession) -> list[str]:
    return [
        node.name or node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != _PROVIDER
        for node in part.get_nodes()
    ]


def _explained(message: str) -> str:
    """Replace the two messages of onnxruntime that hide their cause."""
    if refused := re.search(r"Node '(.*?)(?:_token_\d+)?' OpType:(\w+) .* NHWC format", message):
        return f"the HTP does not take the {refused[2]} {refused[1]}".strip()
    # QNN gives this status also where its compiler cannot create an operator.
    if "Failed to finalize" in message and "QNN_COMMON_ERROR_MEM_ALLOC" in message:
        return "the HTP's compiler fails to finalize the graph (status 1002), and names no node"
    return message


@functools.cache
def _require_usable(options: _Options) -> None:
    """With a chip that it does not know, the provider would silently leave all to the CPU."""
    path = Path(_FOLDER.name, "simplest.onnx")
    onnx.save(onnx.parser.parse_model(_SIMPLEST), path)
    if options and _nodes_on_cpu(_compile(str(path), options)):
        listed = ", ".join(f"{key}={value}" for key, value in options)
        raise UsageError(
            f"with {listed}, QNN does not even take an Add of floats; "
            "soc_model must name a chip that has float16, such as SM8650"
        )


def _require_fixed_sizes(path: str) -> None:
    """With a free size, the provider would leave every node to the CPU."""
    for value in onnx.load(path, load_external_data=False).graph.input:
        if not all(size.HasField("dim_value") for size in value.type.tensor_type.shape.dim):
            raise ValueError(f"QNN needs fixed sizes, and the input {value.name} has a free one")
