"""What runs a whole model: a runner's Python file, or a provider of onnxruntime."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ..errors import UsageError
from . import runner_calls
from .child import Child
from .failures import CannotRun, NotInstalled, Raised
from .portable import portable, restored
from .runtime import Provider, Session, release

_T = TypeVar("_T")
_LOADING_SECONDS = 180
_PRECISIONS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class RunnerSettings:
    """`--runner-python` and `--target-option`."""

    python: str | None = None
    options: tuple[tuple[str, str], ...] = ()


class Description(NamedTuple):
    version: str  # in words, or empty
    precision: str = "float32"
    is_simulated: bool = False  # so its run time means nothing
    warnings: tuple[str, ...] = ()


class Run(NamedTuple):
    #: In the graph's order. None if the back end compiled the model and cannot run it.
    outputs: list[Any] | None
    #: The nodes that fell back to the CPU, as the back end names them.
    on_cpu: tuple[str, ...] = ()


class Timing(NamedTuple):
    seconds: float
    outputs: list[Any] | None  # only the first time that a model is timed


class Runner(Protocol):
    @property
    def description(self) -> Description:
        """Raises `NotInstalled`."""

    def run(
        self, model: Path, feeds: Mapping[str, Any], seconds: float, is_loaded: bool = False
    ) -> Run:
        """`is_loaded` says that the previous call ran this very file. Raises `CannotRun`."""

    def time(self, model: Path, feeds: Mapping[str, Any], rival: Path, seconds: float) -> Timing:
        """Time a run as in use. The model and its `rival` stay loaded. Raises `CannotRun`."""

    def export(
        self, model: Path, feeds: Mapping[str, Any], folder: Path, seconds: float
    ) -> dict[str, Any] | None:
        """Write the back end's own files for the model that has just run, and describe them.

        None if the back end loads the ONNX file itself. Raises `CannotRun`.
        """

    def supports_io(self, dtype: np.dtype[Any], rank: int) -> bool:
        """False if the runner declares that a piece cannot have such an input or output."""

    def close(self) -> None: ...


class FileRunner:
    def __init__(self, name: str, file: Path, settings: RunnerSettings) -> None:
        self._file, self._options = os.path.abspath(file), dict(settings.options)
        self._child = Child(name, settings.python)
        self._where = f" in {settings.python}" if settings.python else ""

    @cached_property
    def description(self) -> Description:
        return self._import()

    def run(
        self, model: Path, feeds: Mapping[str, Any], seconds: float, is_loaded: bool = False
    ) -> Run:
        arguments = str(model), _portable(feeds), self._options, is_loaded
        outputs, on_cpu = self._call(runner_calls.run, *arguments, seconds=seconds)
        return Run(restored(outputs), tuple(on_cpu))

    def time(self, model: Path, feeds: Mapping[str, Any], rival: Path, seconds: float) -> Timing:
        arguments = str(model), _portable(feeds), self._options, str(rival)
        took, outputs = self._call(runner_calls.time, *arguments, seconds=seconds)
        return Timing(took, restored(outputs))

    def export(
        self, model: Path, feeds: Mapping[str, Any], folder: Path, seconds: float
    ) -> dict[str, Any] | None:
        arguments = str(model), _portable(feeds), self._options, str(folder)
        return self._call(runner_calls.export, *arguments, seconds=seconds)

    def supports_io(self, dtype: np.dtype[Any], rank: int) -> bool:
        try:
            return self._call(runner_calls.supports_io, dtype.str, rank, seconds=_LOADING_SECONDS)
        except CannotRun as error:
            raise UsageError(f"`supports_io` of {self._file} fails: {error}") from None

    def close(self) -> None:
        self._child.close()

    def _call(self, function: Callable[..., _T], *arguments: Any, seconds: float) -> _T:
        if not self._child.running:  # its imports do not count as the model's time
            self._import()
        try:
            return self._child.call(
                function, self._file, *arguments, seconds=seconds, memory=_room()
            )
        except Raised as error:  # some back ends print the cause, and return only a status
            raise Raised(f"{error}{self._child.last_words()}") from None

    def _import(self) -> Description:
        try:
            arguments = self._file, self._options
            found = self._child.call(runner_calls.describe, *arguments, seconds=_LOADING_SECONDS)
        except NotInstalled:
            raise
        except CannotRun as error:
            raise UsageError(f"{self._file} fails to load{self._where}: {error}") from None
        version, precision, is_simulated = found
        if precision in _PRECISIONS:
            return Description(version, precision, is_simulated)
        choices = ", ".join(_PRECISIONS)
        warning = f"PRECISION of {self._file} is none of {choices}, so float32 is assumed"
        return Description(version, is_simulated=is_simulated, warnings=(warning,))


class ProviderRunner:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._session: Session | None = None
        self._timed: dict[Path, Session] = {}
        is_software = provider.name == "webgpu" and not provider.is_gpu
        self.description = Description(f"({provider.device})", is_simulated=is_software)

    def run(
        self, model: Path, feeds: Mapping[str, Any], seconds: float, is_loaded: bool = False
    ) -> Run:
        if not (is_loaded and self._session):
            self._session = None  # so that two models never take up the device's memory
            # onnxruntime keeps arithmetic on sizes on the CPU, even where the provider could do it.
            self._session = self._provider.session(model, fall_back=True)
        return Run(self._session.run(feeds, seconds), tuple(self._session.elsewhere))

    def time(self, model: Path, feeds: Mapping[str, Any], rival: Path, seconds: float) -> Timing:
        self._timed = {path: self._timed[path] for path in self._timed.keys() & {model, rival}}
        outputs = None
        if model not in self._timed:
            session = self._provider.session(model, optimized=True)
            outputs, self._timed[model] = session.run(feeds, seconds), session
        return Timing(self._timed[model].time(feeds, seconds), outputs)

    def export(self, model: Path, feeds: Mapping[str, Any], folder: Path, seconds: float) -> None:
        return None

    def supports_io(self, dtype: np.dtype[Any], rank: int) -> bool:
        return True

    def close(self) -> None:
        self._session, self._timed = None, {}
        release()


def _portable(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: portable(value) for name, value in feeds.items()}


def _room() -> int | None:
    """Half of the machine's memory."""
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
