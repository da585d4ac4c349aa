"""How long a run on the back end may take before it counts as hanging."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from ..graph.traversal import model_nodes

_SECONDS, _SECONDS_A_NODE, _SECONDS_A_MEGABYTE = 2.0, 0.2, 0.3


class Timeouts:
    """A few times as long as the first, simplest model took, and more for a larger model."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._overhead: float | None = None
        #: The search raises this when a large piece hangs, as it may only be slow.
        self.factor = 1.0

    def allowed(self, model: ir.Model, path: Path, seconds_on_cpu: float) -> float:
        if self._overhead is None:
            return max(_SECONDS, self._time_limit / 8)
        megabytes = sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
        work = _SECONDS_A_NODE * len(model_nodes(model)) + _SECONDS_A_MEGABYTE * megabytes
        return self.factor * (_SECONDS + 4 * self._overhead + 20 * seconds_on_cpu + work)

    @contextmanager
    def calibrating(self, allowed: float) -> Iterator[None]:
        """Time the first run. Its lazy imports count, since they are repeated after a crash."""
        started = time.monotonic()
        try:
            yield
        finally:
            if self._overhead is None:
                self._overhead = min(time.monotonic() - started, allowed / 4)
