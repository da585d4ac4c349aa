"""Runs a model on tract, at the sizes of the inputs."""

from importlib.metadata import version
from typing import Any

import numpy as np
import tract

VERSION = version("tract")


def run(path: str, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        typed = _at_sizes(tract.onnx().load(path), feeds).into_model()
    except tract.TractError:
        # It holds the symbolic sizes that a file declares inside against the fixed ones.
        typed = tract.onnx().load(path).into_model()
    return [result.to_numpy() for result in typed.into_runnable().run(list(feeds.values()))]


def _at_sizes(model: Any, feeds: dict[str, np.ndarray]) -> Any:
    for position, array in enumerate(feeds.values()):
        element = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
        model.set_input_fact(position, "".join(f"{size}," for size in array.shape) + element)
    for position in range(model.output_count()):
        model.set_output_fact(position, None)
    return model
