"""Runs a model on tract as it is written: sizes that the file leaves free stay free."""

from importlib.metadata import version

import numpy as np
import tract

VERSION = version("tract")


def run(path: str, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    runnable = tract.onnx().load(path).into_model().into_runnable()
    return [result.to_numpy() for result in runnable.run(list(feeds.values()))]
