"""One of the two models, and the way that it is run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, NotKnown, Provider
from ..goals.retyping import Units
from ..graph.backup import copy_of
from ..graph.mending import mend
from ..graph.traversal import model_nodes
from ..harness.arrays import Values
from ..harness.executor import Executor


class Side:
    def __init__(self, letter: str, model: ir.Model, provider: Provider, notes: list[str]) -> None:
        self.letter, self.model, self.provider = letter, copy_of(model), provider
        self._notes = notes
        mended: list[str] = []
        mend(self.model, model_nodes(self.model), mended)
        notes += [f"to run {letter}, the comparison {what}" for what in mended]
        self.executor = Executor(self.model, provider.name)
        #: Why its random draws could not be fixed, or its float16 values not rounded.
        self.limitation: str | None = None
        self._only_nodes_load = False

    @cached_property
    def fault(self) -> str | None:
        """Why the model does not load. One that is too new for the runtime runs node by node."""
        try:
            self.executor.load()
        except CannotRun as error:
            if not isinstance(error, NotKnown) or error.operator:
                return str(error)
            self._notes.append(f"{self.letter} ran node by node, as its {error}")
            self._only_nodes_load = True
        return None

    def outputs(self, feeds: Sequence[Values], memory: int | None) -> list[list[Any] | CannotRun]:
        """For each feed. The model is then unloaded, so that the other one has the memory."""
        has_halves = self.provider.name == "cpu" and self._has_halves()
        found: list[list[Any] | CannotRun] = []
        for feed in feeds:
            try:
                found.append(self._run(feed, memory, has_halves or self.executor.nodes.is_random))
            except CannotRun as error:
                found.append(CannotRun(str(error)))
        if has_halves and not self.limitation:
            self._notes.append(f"{self.letter} ran in true float16, with every such value rounded")
        if elsewhere := self.executor.elsewhere:
            self._notes.append(f"in {self.letter}, {', '.join(elsewhere)} ran on the CPU")
        self.executor.unload()
        return found

    def _run(self, feed: Values, memory: int | None, by_node: bool) -> list[Any]:
        """The model also runs as a whole if it can, since that is how it will be used."""
        if self._only_nodes_load:
            return self.executor.nodes.outputs(feed)
        whole = self.executor.run(feed, memory)
        try:
            return self.executor.nodes.outputs(feed) if by_node else whole
        except CannotRun as error:
            self.limitation = f"{self.letter} cannot be run node by node ({error})"
            return whole

    def _has_halves(self) -> bool:
        return bool(Units(self.model, ir.DataType.FLOAT16, ir.DataType.FLOAT).maker)
