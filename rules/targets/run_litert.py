"""Converts a model with onnx2tf, and runs its float32 file on LiteRT's interpreter.

onnx2tf pins its own NumPy and onnx, so this file runs under `--runner-python`.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx2tf
from ai_edge_litert.interpreter import Interpreter

VERSION = f"{version('ai-edge-litert')} (onnx2tf {version('onnx2tf')})"

_Feeds = dict[str, np.ndarray]
_Tensor = dict[str, Any]  # as the interpreter describes an input or an output
_FOLDER = tempfile.TemporaryDirectory()
_WORK = Path(_FOLDER.name, "work")  # holds the latest conversion, for `export`
_CONVERTED = _WORK / "out" / "model_float32.tflite"


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    _convert(Path(path), list(feeds))
    interpreter, shapes = Interpreter(str(_CONVERTED), num_threads=1), _output_shapes(path)
    inputs = _in_order(interpreter.get_input_details(), list(feeds))
    outputs = _in_order(interpreter.get_output_details(), list(shapes))

    def run(feeds: _Feeds) -> list[np.ndarray]:
        fed = list(zip(inputs, feeds.values(), strict=True))
        for tensor, array in fed:
            if array.ndim and -1 in tensor["shape_signature"]:
                interpreter.resize_tensor_input(tensor["index"], array.shape)
        interpreter.allocate_tensors()
        for tensor, array in fed:
            shaped = array if array.ndim else array.reshape(tensor["shape"])
            interpreter.set_tensor(tensor["index"], shaped.astype(tensor["dtype"]))
        interpreter.invoke()
        arrays = [interpreter.get_tensor(tensor["index"]) for tensor in outputs]
        return [
            np.moveaxis(array, -1, 1) if _is_channels_last(array.shape, shape) else array
            for array, shape in zip(arrays, shapes.values(), strict=True)
        ]

    return run


def export(path: str, feeds: _Feeds, folder: str) -> dict[str, object]:
    shutil.copy(_CONVERTED, Path(folder, "model.tflite"))
    interpreter, shapes = Interpreter(str(_CONVERTED)), _output_shapes(path)
    inputs = _in_order(interpreter.get_input_details(), list(feeds))
    outputs = _in_order(interpreter.get_output_details(), list(shapes))
    return {
        "inputs": [_described(tensor, interpreter.get_input_details()) for tensor in inputs],
        "outputs": [
            _described(tensor, interpreter.get_output_details())
            | ({"layout": "channels last"} if _is_channels_last(tensor["shape"], shape) else {})
            for tensor, shape in zip(outputs, shapes.values(), strict=True)
        ],
    }


def _convert(model: Path, input_names: list[str]) -> None:
    """onnx2tf may write to the model's file and to the working folder, so it gets copies."""
    os.chdir(_FOLDER.name)
    shutil.rmtree(_WORK, ignore_errors=True)
    shutil.copytree(model.parent, _WORK)  # with its external data
    os.chdir(_WORK)
    os.rename(model.name, "model.onnx")
    onnx2tf.convert(
        "model.onnx",
        output_folder_path=_CONVERTED.parent.name,
        keep_shape_absolutely_input_names=input_names,
        tflite_backend="flatbuffer_direct",  # needs no TensorFlow
        not_use_onnxsim=True,
        verbosity="error",
    )


def _output_shapes(path: str) -> dict[str, list[int]]:
    """A free size is 0."""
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


def _is_channels_last(actual: tuple[int, ...], declared: list[int]) -> bool:
    """onnx2tf leaves some outputs channels last, and only their shapes show which."""

    def fits(shape: list[int]) -> bool:
        return all(want in (0, got) for want, got in zip(declared, shape, strict=True))

    if not 2 < len(actual) == len(declared):
        return False
    return not fits(list(actual)) and fits([actual[0], actual[-1], *actual[1:-1]])


def _described(tensor: _Tensor, all_tensors: list[_Tensor]) -> dict[str, object]:
    return {
        "name": tensor["name"],
        "position": [other["index"] for other in all_tensors].index(tensor["index"]),
        "type": np.dtype(tensor["dtype"]).name,
        "shape": tensor["shape_signature"].tolist(),
    }
