"""Runs a model on tract as it is written: sizes that the file leaves free stay free."""

from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import tract

VERSION = version("tract")
PREFERS_LOAD = True

_Feeds = dict[str, np.ndarray]


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    runnable = tract.onnx().load(path).into_model().into_runnable()
    return lambda feeds: [result.to_numpy() for result in runnable.run(list(feeds.values()))]


def run(path: str, feeds: _Feeds) -> list[np.ndarray]:
    """Load and run once, for programs that import this runner."""
    return load(path, feeds)(feeds)
