"""What runs a whole model: a Python file with `run(path, feeds)`, or a provider of onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ..errors import UsageError
from . import runner_calls
from .child import Child
from .failures import CannotRun, NotInstalled
from .runtime import Provider, release

_LOADING_SECONDS = 180


class Runner(Protocol):
    @property
    def version(self) -> str:
        """In words, or empty. Raises `NotInstalled`."""

    def run(self, model: Path, feeds: Mapping[str, Any], seconds: float) -> list[Any]:
        """The outputs in the graph's order. Raises a kind of `CannotRun`."""

    def close(self) -> None: ...


class FileRunner:
    def __init__(self, name: str, file: Path) -> None:
        self._file = os.path.abspath(file)
        self._child = Child(name)

    @cached_property
    def version(self) -> str:
        return self._load()

    def run(self, model: Path, feeds: Mapping[str, Any], seconds: float) -> list[Any]:
        if not self._child.running:  # its imports do not count as the model's time
            self._load()
        arguments = self._file, str(model), dict(feeds)
        return self._child.call(runner_calls.run, *arguments, seconds=seconds, memory=_room())

    def close(self) -> None:
        self._child.close()

    def _load(self) -> str:
        try:
            return self._child.call(runner_calls.version, self._file, seconds=_LOADING_SECONDS)
        except NotInstalled:
            raise
        except CannotRun as error:
            raise UsageError(f"{self._file} fails to load: {error}") from None


class ProviderRunner:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self.version = f"({provider.device})"

    def run(self, model: Path, feeds: Mapping[str, Any], seconds: float) -> list[Any]:
        # onnxruntime keeps arithmetic on sizes on the CPU, even where the provider could do it.
        return self._provider.session(model, fall_back=True).run(feeds, seconds)

    def close(self) -> None:
        release()


def _room() -> int | None:
    """Half of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
