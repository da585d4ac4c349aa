"""Compiles a model with TVM's Relax front end as it is written, and runs it on the CPU."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

os.environ.setdefault("TVM_NUM_THREADS", "1")

import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERSION = tvm.__version__

_Feeds = dict[str, np.ndarray]
_latest: dict[str, Any] = {}  # for `export`


def load(path: str, feeds: _Feeds, target: str = "llvm") -> Callable[[_Feeds], list[np.ndarray]]:
    module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path)))
    executable = _latest["executable"] = tvm.compile(module, target=target)
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]

    def run(feeds: _Feeds) -> list[np.ndarray]:
        result = main(*(tvm.runtime.tensor(array) for array in feeds.values()))
        is_single = isinstance(result, tvm.runtime.Tensor | tvm.runtime.ShapeTuple)
        return [
            item.numpy() if isinstance(item, tvm.runtime.Tensor) else np.array(item)
            for item in ([result] if is_single else result)
        ]

    return run


def export(path: str, feeds: _Feeds, folder: str, target: str = "llvm") -> dict[str, object]:
    _latest["executable"].export_library(str(Path(folder, "model.so")))
    return {
        "notes": "Give the library to relax.VirtualMachine, and call `main` with the inputs in "
        "this order."
    }
