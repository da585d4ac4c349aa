"""Settings for a process that is ours alone: the command or one of its workers."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from types import FrameType, ModuleType
from typing import NoReturn

from ..errors import Terminated
from .terminal import show_progress

# onnx-ir imports these for arithmetic on named sizes, which the engine does itself. Running them
# takes as long as all other imports together. The second reads sympy's attributes as it runs.
_SELDOM_USED = ("sympy", "onnx_ir._symbolic_shapes")


class _LazyImports:
    """Gives some modules the standard library's `LazyLoader`, which runs them on first use."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SELDOM_USED or target is not None:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.loader is not None:
            spec.loader = LazyLoader(spec.loader)
        return spec


def tune() -> None:
    """Call before numpy is imported."""
    # Idle BLAS threads spin, and models already run one to a core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A graph is a great many objects that all stay alive; searching them for garbage is wasted.
    gc.set_threshold(200_000, 5, 5)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _LazyImports())
    signal.signal(signal.SIGTERM, _unwind)
    # Under `nohup` it is ignored, and must stay so.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _unwind)
    show_progress()


def _unwind(number: int, frame: FrameType | None) -> NoReturn:
    """Leave through `finally` blocks, which remove temporary files and stop workers."""
    signal.signal(number, signal.SIG_IGN)
    raise Terminated(128 + number)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
