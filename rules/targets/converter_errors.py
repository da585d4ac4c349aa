"""Shortens the error of a converter that is written in Python, for the runners beside this file."""

import io
import itertools
import re
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx

_LONGEST_MESSAGE = 300
_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")


class ConversionError(Exception):
    pass


@contextmanager
def converting(per_node: str) -> Iterator[None]:
    """Hides what the converter prints, and turns its failure into one line that names the node.

    `per_node` is the converter's function that translates one node. Its caller holds that node in
    a variable called `node`.
    """
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            yield
    except MemoryError:
        raise
    except SystemExit:  # it has printed the reason
        lines = _COLOR_CODE.sub("", printed.getvalue()).strip().splitlines() or ["it gave up"]
        raise ConversionError(lines[-1]) from None
    except Exception as error:
        raise ConversionError(_summary(error, per_node)) from None


def _summary(error: BaseException, per_node: str) -> str:
    place = ""
    while True:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        for caller, frame in itertools.pairwise(frames):
            node = caller.f_locals.get("node") if frame.f_code.co_name == per_node else None
            if isinstance(node, onnx.NodeProto):
                place = f"at the {node.op_type} {node.name or node.output[0]}: "
        if (cause := error.__cause__ or error.__context__) is None:
            return place + textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_MESSAGE)
        error = cause
