"""Differences in a back end's outputs that are no fault of any node, and so teach nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.failures import CannotRun
from ..harness.arrays import arrays_in, floating
from ..harness.interpreter import Environment
from ..harness.stepwise import NodeExecutor
from ..harness.tolerance import Tolerance
from .cases import TestCase

# A back end rounds in other places than the simulation, so its error may be a few times as large.
_MOST_TIMES_SIMULATED = 3
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


def with_channels_first(
    case: TestCase, expected: list[Any], actual: list[Any], tolerance: Tolerance
) -> tuple[list[Any], list[str]]:
    """The outputs, with those moved back that agree only so; and the names of those.

    The result of a Transpose is not moved, as the back end may have left that node out.
    """
    moved, names = list(actual), []
    for position, (value, want, got) in enumerate(
        zip(case.model.graph.outputs, expected, actual, strict=False)
    ):
        producer = value.producer()
        if isinstance(got, np.ndarray) and got.ndim > 2 and producer:
            back = np.moveaxis(got, -1, 1)
            agrees_only_so = tolerance.difference(want, got) and not tolerance.difference(
                want, back
            )
            if agrees_only_so and producer.op_type != "Transpose":
                moved[position] = back
                names.append(str(value.name))
    return moved, names


def explained_by_rounding(
    case: TestCase, expected: list[Any], actual: list[Any], tolerance: Tolerance
) -> bool:
    """Whether onnxruntime is about as far off when every value is rounded to float16."""
    if len(actual) != len(expected) or not _is_finite(actual):
        return False
    try:
        simulated = _RoundingEveryValue(case.model).outputs(case.feed)
    except CannotRun:
        return False
    for want, got, rounded in zip(expected, actual, simulated, strict=True):
        if tolerance.difference(want, got) and tolerance.difference(rounded, got):
            gap, by_rounding = tolerance.deviation(want, got), tolerance.deviation(want, rounded)
            if not gap <= _MOST_TIMES_SIMULATED * by_rounding < math.inf:
                return False
    return True


class _RoundingEveryValue(NodeExecutor):
    """Values beyond float16's range stay as they are: another spelling may avoid an overflow."""

    def read(self, value: ir.Value | None, scope: Environment) -> Any:
        return _rounded(super().read(value, scope))


def _rounded(data: Any) -> Any:
    if not (isinstance(data, np.ndarray) and data.dtype == np.float32):
        return data
    fits = np.abs(data) <= _LARGEST_FLOAT16
    return np.where(fits, np.where(fits, data, 0).astype(np.float16), data)


def _is_finite(outputs: list[Any]) -> bool:
    return all(np.isfinite(array).all() for array in arrays_in(outputs) if floating(array))
