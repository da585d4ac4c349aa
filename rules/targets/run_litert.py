"""Converts a model with onnx2tf, and runs its float32 file on LiteRT's interpreter.

onnx2tf pins its own NumPy and onnx, so this file runs under `--runner-python`.
"""

import gc
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter
from converter_errors import converting
from onnx2tf.onnx2tf import convert

VERSION = f"{version('ai-edge-litert')} (onnx2tf {version('onnx2tf')})"

_Feeds = dict[str, np.ndarray]
_Tensor = dict[str, Any]  # as the interpreter describes an input or an output
_FOLDER = tempfile.TemporaryDirectory()
# onnx2tf compiles its schema anew for each output folder, so all conversions share one.
_WORK = Path(_FOLDER.name, "work")
_CONVERTED = _WORK / "model_float32.tflite"  # of the latest model, for `export`

gc.freeze()  # each conversion collects garbage twice, which need not walk the imported modules


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    _convert(path, list(feeds))
    interpreter, shapes = _interpreter(), _output_shapes(path)
    inputs = _in_order(interpreter.get_input_details(), list(feeds))
    outputs = _in_order(interpreter.get_output_details(), list(shapes))

    def run(feeds: _Feeds) -> list[np.ndarray]:
        fed = list(zip(inputs, feeds.values(), strict=True))
        for tensor, array in fed:
            if array.ndim and -1 in tensor["shape_signature"]:
                interpreter.resize_tensor_input(tensor["index"], array.shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()  # an LSTM keeps its state from one run to the next
        for tensor, array in fed:
            shaped = array if array.ndim else array.reshape(tensor["shape"])
            interpreter.set_tensor(tensor["index"], shaped.astype(tensor["dtype"]))
        interpreter.invoke()
        arrays = [interpreter.get_tensor(tensor["index"]) for tensor in outputs]
        return [
            np.moveaxis(array, -1, 1) if _is_channels_last(list(array.shape), shape) else array
            for array, shape in zip(arrays, shapes.values(), strict=True)
        ]

    return run


def export(path: str, feeds: _Feeds, folder: str) -> dict[str, object]:
    shutil.copy(_CONVERTED, Path(folder, "model.tflite"))
    interpreter, shapes = _interpreter(), _output_shapes(path)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return {
        "inputs": [_described(tensor, inputs) for tensor in _in_order(inputs, list(feeds))],
        "outputs": [
            _described(tensor, outputs) | _layout(tensor, shape)
            for tensor, shape in zip(_in_order(outputs, list(shapes)), shapes.values(), strict=True)
        ],
        "notes": "A position counts in the interpreter's input or output details. Resize each "
        "input that has a size of -1, and call reset_all_variables before each run.",
    }


def _convert(path: str, input_names: list[str]) -> None:
    """onnx2tf writes to the model's file, so it gets a copy, which includes any external data."""
    shutil.rmtree(_WORK, ignore_errors=True)
    _WORK.mkdir()
    onnx.save(onnx.load(path), _WORK / "model.onnx")
    with converting(per_node="dispatch_node"):
        convert(
            str(_WORK / "model.onnx"),
            output_folder_path=str(_WORK),
            keep_shape_absolutely_input_names=input_names,
            tflite_backend="flatbuffer_direct",  # needs no TensorFlow
            # Otherwise a node that it cannot translate becomes a custom operator, which the
            # interpreter lacks, and the reason is lost. So they are allowed, and none is listed.
            flatbuffer_direct_allow_custom_ops=True,
            flatbuffer_direct_custom_op_allowlist=["none"],
            not_use_onnxsim=True,
            verbosity="error",
        )


def _interpreter() -> Interpreter:
    return Interpreter(model_content=_CONVERTED.read_bytes(), num_threads=1)


def _output_shapes(path: str) -> dict[str, list[int]]:
    """As the file declares them. A free size is 0."""
    outputs = onnx.load(path, load_external_data=False).graph.output
    return {v.name: [size.dim_value for size in v.type.tensor_type.shape.dim] for v in outputs}


def _in_order(tensors: list[_Tensor], names: list[str]) -> list[_Tensor]:
    """onnx2tf may reorder inputs and outputs, and changes the punctuation of their names."""
    by_name = {_letters(tensor["name"]): tensor for tensor in tensors}
    wanted = list(map(_letters, names))
    if len(by_name) == len(tensors) and by_name.keys() >= set(wanted):
        return [by_name[name] for name in wanted]
    return tensors


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _is_channels_last(actual: list[int], declared: list[int]) -> bool:
    """onnx2tf leaves some outputs channels last, and only their shapes show which.

    Where sizes are equal or free, the shapes do not show it. Such an output is taken as it is, as
    a user's code would take it.
    """
    return len(actual) > 2 and actual != declared == [actual[0], actual[-1], *actual[1:-1]]


def _layout(tensor: _Tensor, declared: list[int]) -> dict[str, object]:
    is_last = _is_channels_last(tensor["shape"].tolist(), declared)
    return {"layout": "channels last"} if is_last else {}


def _described(tensor: _Tensor, all_tensors: list[_Tensor]) -> dict[str, object]:
    return {
        "name": tensor["name"],
        "position": [other["index"] for other in all_tensors].index(tensor["index"]),
        "type": np.dtype(tensor["dtype"]).name,
        "shape": tensor["shape_signature"].tolist(),
    }
