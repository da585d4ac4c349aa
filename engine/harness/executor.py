"""Runs a model on onnxruntime: as a whole, the way its users will, or node by node."""

from __future__ import annotations

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider, Session, release, scratch_folder
from ..graph.traversal import model_nodes
from ..storage import write_scratch
from .arrays import Values
from .draws import with_fixed_draws
from .erfc import with_erfc_by_erf
from .stepwise import NodeExecutor

_LOOP_SECONDS = 30  # generated inputs may keep a Loop from ever ending


class Executor:
    """One model of any size. Loading and running raise `CannotRun`.

    The model is loaded on the first of the `providers` that takes it, by default on the CPU.
    `path` is a file that holds the model, if it has been written already.
    """

    def __init__(self, model: ir.Model, *providers: str, path: Path | None = None) -> None:
        self.model, self._path = model, path
        self._providers = list(dict.fromkeys(providers or ["cpu"]))
        self._session: Session | None = None
        self._folder: Path | None = None
        #: The operators that the provider leaves to the CPU. It is known after loading.
        self.elsewhere: list[str] = []

    def load(self) -> Self:
        self._loaded()
        return self

    def unload(self) -> None:
        """Free the session's memory. Another run would load the model again."""
        self._session = None
        release()

    def run(
        self, feed: Values, memory: int | None = None, seconds: float | None = None
    ) -> list[Any]:
        """Run the whole model. Random operators give a fixed draw, the same in every model.

        A generated feed comes with a limit on `memory`, in bytes.
        """
        session = self._loaded()
        if seconds is None and memory and self._has_loops:
            seconds = _LOOP_SECONDS
        # A GPU's driver maps the device's memory into the process, so no limit would hold.
        return session.run(feed, seconds, memory if self._providers[0] == "cpu" else None)

    @cached_property
    def nodes(self) -> NodeExecutor:
        """Runs the same model node by node."""
        return NodeExecutor(self.model, self._providers[0])

    @cached_property
    def _has_loops(self) -> bool:
        return any(node.op_type == "Loop" for node in model_nodes(self.model))

    def _loaded(self) -> Session:
        """The file is not kept, so it is written again once the runtime's process has died."""
        if self._session is None or self._folder != scratch_folder():
            self._folder = scratch_folder()
            with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as inner:
                self._session = self._open(self._written(inner))
            self.elsewhere = self._session.elsewhere
        return self._session

    def _written(self, folder: str) -> Path:
        fixed = with_erfc_by_erf(with_fixed_draws(self.model))
        return self._path if self._path and fixed is self.model else write_scratch(fixed, folder)

    def _open(self, path: Path) -> Session:
        while True:
            try:
                return Provider.open(self._providers[0]).session(path)
            except CannotRun:
                if len(self._providers) == 1:
                    raise
                del self._providers[0]
