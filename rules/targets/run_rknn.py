"""Builds a model with Rockchip's RKNN-Toolkit2, without quantization, and runs it on its simulator.

The toolkit pins old versions of NumPy and onnx, so this file runs under `--runner-python`.
"""

import ctypes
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
import onnx

from onnx_rules.errors import UsageError

with redirect_stderr(sys.stdout):  # its logger keeps the stream that it finds now
    from rknn.api import RKNN

VERSION = f"{version('rknn-toolkit2')} (simulator)"
PRECISION = "float16"
SIMULATED = True

_Feeds = dict[str, np.ndarray]
_FOLDER = tempfile.TemporaryDirectory()  # holds the latest build, for `export`
_BUILT = Path(_FOLDER.name, "model.rknn")
_BUILD_LOG, _RUN_LOG = Path(_FOLDER.name, "build.log"), Path(_FOLDER.name, "run.log")
_CHIPS = "rk3562, rk3566, rk3568, rk3576, rk3588 or rv1126b"

# A row of the verbose log's table of layers: number, operator, type, device, ..., `Operator:name`.
_LAYER_ON_CPU = re.compile(r"\] \d+ +(\w+) +\w+ +CPU .*? \1:(.*?) *$", re.M)
# These layers compute nothing. The toolkit adds them to move data into and out of the NPU's layout.
_NO_COMPUTATION = ("InputOperator", "OutputOperator", "Reshape")
# What the toolkit appends to the name of a node that it converts, as in `y_2sl` and `y#1`.
_CONVERSION_SUFFIX = re.compile(r"(_2[a-z]\w*|#\d+)+$")
_CUSTOM_LAYER = re.compile(r"^No lowering found for: .*, node type = (\w+)", re.M)
_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
_LOGGED_ERROR = re.compile(r"^E (?!RKNN|rknn-toolkit2)(.*)", re.M)
_FRAME = re.compile(r'^  File ".*", line \d+, in (\S+)\n(?:    .*\n)*', re.M)

warnings.filterwarnings("ignore", "pkg_resources is deprecated")


def load(
    path: str, feeds: _Feeds, chip: str = "rk3588"
) -> tuple[Callable[[_Feeds], list[np.ndarray]], list[str]]:
    for name, x in feeds.items():
        if not supports_io(x.dtype, x.ndim):
            kind = x.dtype.name if x.ndim else "a scalar"
            raise ValueError(f"the simulator cannot be fed the input {name}, which is {kind}")
    _BUILT.unlink(missing_ok=True)
    with _logged(_BUILD_LOG):
        toolkit = RKNN(verbose=True)
        _configure(toolkit, chip)
        failed = (
            toolkit.load_onnx(path)
            or toolkit.build(do_quantization=False)
            or toolkit.export_rknn(str(_BUILT))
            or toolkit.init_runtime()
        )
    if failed:
        cause = _first_error(_BUILD_LOG)
        if "not support do_quantization" in cause:
            raise UsageError(f"the {chip} runs only quantized models; try {_CHIPS}")
        raise RuntimeError(cause)
    graph = onnx.load(path, load_external_data=False).graph

    def run(feeds: _Feeds) -> list[np.ndarray]:
        with _logged(_RUN_LOG):
            outputs = toolkit.inference(list(feeds.values()), data_format=["nchw"] * len(feeds))
        if outputs is None:
            raise RuntimeError(_first_error(_RUN_LOG))
        if len(outputs) < len(graph.output):
            raise RuntimeError(f"the toolkit keeps {len(outputs)} of {len(graph.output)} outputs")
        return list(outputs)

    return run, _nodes_on_cpu(graph)


def export(path: str, feeds: _Feeds, folder: str, chip: str = "rk3588") -> dict[str, object]:
    shutil.copy(_BUILT, folder)
    notes = (
        f"Built for the {chip}. Give `inference` the inputs as a list in this order, with "
        "data_format='nchw': without that, it takes inputs of rank 4 to be channels last."
    )
    if custom := sorted(set(_CUSTOM_LAYER.findall(_text_of(_BUILD_LOG)))):
        notes += f" A board loads it only with custom operators for {', '.join(custom)}."
    return {"notes": notes}


def supports_io(dtype: np.dtype[np.generic], rank: int) -> bool:
    return rank > 0 and dtype != np.float64


def _configure(toolkit: RKNN, chip: str) -> None:
    try:
        toolkit.config(target_platform=chip)
    except ValueError:
        raise UsageError(f"RKNN-Toolkit2 knows no chip {chip!r}; try {_CHIPS}") from None


def _nodes_on_cpu(graph: onnx.GraphProto) -> list[str]:
    """A layer is named after its node, or after the node's result if the node has no name.

    A layer that the toolkit adds by itself is listed with its operator and its own name.
    """
    known = {node.name or name for node in graph.node for name in node.output}
    found = []
    for operator, layer in _LAYER_ON_CPU.findall(_text_of(_BUILD_LOG)):
        if operator not in _NO_COMPUTATION:
            name = layer if layer in known else _CONVERSION_SUFFIX.sub("", layer)
            found.append(name if name in known else f"{operator} {layer}")
    return list(dict.fromkeys(found))


def _text_of(log: Path) -> str:
    return _COLOR_CODE.sub("", log.read_text(errors="replace"))


def _first_error(log: Path) -> str:
    """For the failures that the toolkit reports by a status."""
    found = _LOGGED_ERROR.search(_text_of(log))
    return found[1] if found else "the toolkit failed without a message"


def _without_traceback(message: str) -> str:
    """The toolkit's exceptions hold a whole traceback.

    Its own checks name the node. Of an internal error, only the function hints at the cause.
    """
    if not (frames := list(_FRAME.finditer(message))):
        return message
    cause, functions = message[frames[-1].end() :].strip(), [frame[1] for frame in frames]
    if functions[-1].endswith("RKNNLog.e"):
        return cause.removeprefix("ValueError: ")
    own = [name for name in functions if name.startswith("rknn.")]
    rules = [name for name in own if ".rules." in name]
    return f"in {(rules or own or functions)[-1].rpartition('.')[2]}: {cause}"


@contextmanager
def _logged(log: Path) -> Iterator[None]:
    """Keep what the toolkit prints and writes, and shorten what it raises.

    Only the native code's standard error passes, since that explains a crash.
    """
    folder, standard_output = os.getcwd(), os.dup(1)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
    os.chdir(_FOLDER.name)  # a verbose build writes its intermediate models there
    try:
        with redirect_stderr(sys.stdout):
            yield
    except ValueError as error:
        raise RuntimeError(_without_traceback(str(error))) from None
    finally:
        ctypes.CDLL(None).fflush(None)  # or the native code's lines would end up in a later log
        os.dup2(standard_output, 1)
        os.close(standard_output)
        os.chdir(folder)
