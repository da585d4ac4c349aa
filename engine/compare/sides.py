"""One of the two models, and the way that it is run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, NotKnown, Provider, release
from ..goals.retyping import Units
from ..graph.backup import copy_of
from ..graph.mending import mend
from ..graph.traversal import model_nodes
from ..harness.arrays import Values
from ..harness.executor import Loaded
from ..harness.stepwise import NodeExecutor


class Side:
    def __init__(self, letter: str, model: ir.Model, provider: Provider, notes: list[str]) -> None:
        self.letter, self.model, self.provider = letter, copy_of(model), provider
        self._notes = notes
        mended: list[str] = []
        mend(self.model, model_nodes(self.model), mended)
        notes += [f"to run {letter}, the comparison {what}" for what in mended]
        self.steps = NodeExecutor(self.model, provider.name)
        #: Why it does not load.
        self.fault: str | None = None
        #: Why its random draws could not be fixed, or its float16 values not rounded.
        self.doubt: str | None = None
        self._loaded: Loaded | None = None
        self._is_tried = False

    def load(self) -> Loaded | None:
        """None if it has a `fault`, or if only its nodes load, each on its own."""
        if not self._is_tried:
            self._is_tried = True
            try:
                self._loaded = Loaded(self.model, self.provider)
            except CannotRun as error:
                if isinstance(error, NotKnown) and not error.operator:
                    self._notes.append(f"{self.letter} ran node by node, as its {error}")
                else:
                    self.fault = str(error)
        return self._loaded

    def outputs(self, feeds: Sequence[Values], memory: int | None) -> list[list[Any] | CannotRun]:
        """For each feed. The session is given up, so that the other model has the memory."""
        self.load()
        has_halves = self.provider.name == "cpu" and self._has_halves()
        found: list[list[Any] | CannotRun] = []
        for feed in feeds:
            try:
                found.append(self._run(feed, memory, has_halves or self.steps.is_random))
            except CannotRun as error:
                found.append(CannotRun(str(error)))
        if has_halves and not self.doubt:
            self._notes.append(f"{self.letter} ran in true float16, with every such value rounded")
        if elsewhere := self._loaded and self._loaded.elsewhere:
            self._notes.append(f"in {self.letter}, {', '.join(elsewhere)} ran on the CPU")
        self._loaded = None
        release()
        return found

    def _run(self, feed: Values, memory: int | None, by_node: bool) -> list[Any]:
        """As a whole in any case, since that is how it must run."""
        if self._loaded is None:
            return self.steps.outputs(feed)
        whole = self._loaded.run(feed, memory)
        try:
            return self.steps.outputs(feed) if by_node else whole
        except CannotRun as error:
            self.doubt = f"{self.letter} cannot be run node by node ({error})"
            return whole

    def _has_halves(self) -> bool:
        return bool(Units(self.model, ir.DataType.FLOAT16, ir.DataType.FLOAT).maker)
