"""Compiles a model with TVM's Relax front end as it is written, and runs it on the CPU."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

os.environ.setdefault("TVM_NUM_THREADS", "1")

import tvm
from converter_errors import converting
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

VERSION = tvm.__version__

_Feeds = dict[str, np.ndarray]
_Run = Callable[[_Feeds], list[np.ndarray]]
_latest: dict[str, Any] = {}  # for `export`


def load(path: str, feeds: _Feeds, target: str = "llvm") -> _Run:
    _latest.clear()
    with converting(per_node="_convert_operator"):
        module = relax.transform.DecomposeOpsForInference()(from_onnx(onnx.load(path)))
        executable = tvm.compile(module, target=target)
        run = _main(executable)
    _latest.update(executable=executable, run=run)
    return run


def export(path: str, feeds: _Feeds, folder: str, target: str = "llvm") -> dict[str, object]:
    """What ran was compiled in memory, so the library is loaded and must give the same outputs."""
    library = str(Path(folder, "model.so"))
    _latest["executable"].export_library(library)
    outputs = _main(tvm.runtime.load_module(library))(feeds)
    for output, checked in zip(outputs, _latest["run"](feeds), strict=True):
        np.testing.assert_allclose(output, checked, 1e-5, err_msg="the library gives other outputs")
    return {
        "notes": "Give tvm.runtime.load_module of the library to relax.VirtualMachine, and call "
        "`main` with the inputs in this order."
    }


def _main(executable: Any) -> _Run:
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]

    def run(feeds: _Feeds) -> list[np.ndarray]:
        result = main(*(tvm.runtime.tensor(array) for array in feeds.values()))
        is_single = isinstance(result, tvm.runtime.Tensor | tvm.runtime.ShapeTuple)
        return [
            item.numpy() if isinstance(item, tvm.runtime.Tensor) else np.array(item)
            for item in ([result] if is_single else result)
        ]

    return run
