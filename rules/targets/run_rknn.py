"""Builds a model with Rockchip's RKNN-Toolkit2, without quantization, and runs it on its simulator.

The toolkit pins old versions of NumPy and onnx, so this file runs under `--runner-python`.
"""

import ctypes
import logging
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.metadata import version
from pathlib import Path

import numpy as np
from rknn.api import RKNN

from onnx_rules.errors import UsageError

VERSION = f"{version('rknn-toolkit2')} (simulator)"
PRECISION = "float16"
SIMULATED = True

_Feeds = dict[str, np.ndarray]
_FOLDER = tempfile.TemporaryDirectory()  # holds the latest build, for `export`
_BUILT, _LOG = Path(_FOLDER.name, "model.rknn"), Path(_FOLDER.name, "build.log")
_CHIPS = "rk2118, rk3562, rk3566, rk3568, rk3576, rk3588 or rv1126b"

# A row of the verbose log's table of layers: number, operator, type, device, ..., `Operator:name`.
_LAYER_ON_CPU = re.compile(r"\] \d+ +(\w+) +\w+ +CPU .*? \1:(.*?) *$", re.M)
# These layers compute nothing. The toolkit adds them to move data into and out of the NPU's layout.
_NO_COMPUTATION = ("InputOperator", "OutputOperator", "Reshape")
_CUSTOM_LAYER = re.compile(r"^No lowering found for: (.*), node type = ", re.M)
_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")


def load(
    path: str, feeds: _Feeds, chip: str = "rk3588"
) -> tuple[Callable[[_Feeds], list[np.ndarray]], list[str]]:
    _BUILT.unlink(missing_ok=True)
    with _logged():
        toolkit = RKNN(verbose=True)
        _configure(toolkit, chip)
        if (
            toolkit.load_onnx(path)
            or toolkit.build(do_quantization=False)
            or toolkit.export_rknn(str(_BUILT))
            or toolkit.init_runtime()
        ):
            raise RuntimeError

    def run(feeds: _Feeds) -> list[np.ndarray]:
        with _logged():
            return list(toolkit.inference(list(feeds.values()), data_format=["nchw"] * len(feeds)))

    return run, _layers_on_cpu(_printed())


def export(path: str, feeds: _Feeds, folder: str, chip: str = "rk3588") -> dict[str, object]:
    shutil.copy(_BUILT, folder)
    return {
        "notes": f"Built for the {chip}. Give `inference` the inputs as a list in this order, with "
        "data_format='nchw': without that, it takes inputs of rank 4 to be channels last."
    }


def supports_io(dtype: np.dtype[np.generic], rank: int) -> bool:
    return rank > 0


def _configure(toolkit: RKNN, chip: str) -> None:
    try:
        toolkit.config(target_platform=chip)
    except ValueError:
        raise UsageError(f"RKNN-Toolkit2 knows no chip {chip!r}; try {_CHIPS}") from None


def _layers_on_cpu(log: str) -> list[str]:
    custom = set(_CUSTOM_LAYER.findall(log))
    return [
        f"{name} ({kind}, a custom operator)" if name in custom else f"{name} ({kind})"
        for kind, name in _LAYER_ON_CPU.findall(log)
        if kind not in _NO_COMPUTATION
    ]


def _printed() -> str:
    return _COLOR_CODE.sub("", _LOG.read_text(errors="replace"))


@contextmanager
def _logged() -> Iterator[None]:
    folder, standard_output = os.getcwd(), os.dup(1)
    with _LOG.open("w") as log:
        os.chdir(_FOLDER.name)  # a verbose build writes its intermediate models there
        os.dup2(log.fileno(), 1)
        try:
            with redirect_stderr(sys.stdout):
                yield
        except UsageError:
            raise
        except Exception as error:
            ctypes.CDLL(None).fflush(None)
            raise RuntimeError(str(error)[-250:] + "|||" + "|".join(l for l in _printed().splitlines() if l.startswith("E ") and "Unkown op t" not in l)[:400])
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(standard_output, 1)
            os.close(standard_output)
            os.chdir(folder)
