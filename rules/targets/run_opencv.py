"""Runs a model on OpenCV's dnn module."""

from collections.abc import Callable

import cv2
import numpy as np
import onnx

VERSION = cv2.__version__
_TAKES_ONLY_FLOATS = int(VERSION.partition(".")[0]) < 5
PREFERS_LOAD = True

_Feeds = dict[str, np.ndarray]


def load(path: str, feeds: _Feeds) -> Callable[[_Feeds], list[np.ndarray]]:
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(path)
    outputs = [value.name for value in onnx.load(path, load_external_data=False).graph.output]

    def run(feeds: _Feeds) -> list[np.ndarray]:
        for name, given in feeds.items():
            array = given.astype(np.float32) if _TAKES_ONLY_FLOATS else given
            # The binding would take the last of three axes for an image's channels.
            net.setInput(cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return list(net.forward(outputs))

    return run


def run(path: str, feeds: _Feeds) -> list[np.ndarray]:
    """Load and run once, for programs that import this runner."""
    return load(path, feeds)(feeds)
