"""Operators of the default domain on NumPy arrays, for computing constants."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import arithmetic, movement, reductions, resampling
from .call import KERNELS, Array, Call, UndefinedError
from .movement import sliced_range

__all__ = ["MAX_ELEMENTS", "can_evaluate", "evaluate", "sliced_range"]

# Importing these fills KERNELS.
_KERNEL_MODULES = (arithmetic, movement, reductions, resampling)

MAX_ELEMENTS = 2**28
_OPSETS = range(7, 30)


def can_evaluate(op_type: str) -> bool:
    return op_type in KERNELS


def evaluate(
    op_type: str,
    version: int,
    inputs: Sequence[Array | None],
    attributes: Mapping[str, Any],
    outputs: int = 1,
    max_elements: int = MAX_ELEMENTS,
) -> list[Array] | None:
    """The outputs of an operator at opset `version`, which may be views of its inputs.

    None if the operator is not supported, the call is invalid, a result is undefined or differs
    between runtimes, or a result would have more than `max_elements` elements.
    """
    kernel = KERNELS.get(op_type)
    if kernel is None or version not in _OPSETS:
        return None
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    call = Call(op_type, version, arrays, attributes, outputs, max_elements)
    try:
        call.check_signature()
        with np.errstate(all="ignore"):
            found = kernel(call)
        results = [np.asarray(x) for x in (found if isinstance(found, list) else [found])]
    except (UndefinedError, ArithmeticError, LookupError, MemoryError, TypeError, ValueError):
        # NumPy refuses what ONNX does: shapes that do not fit, axes and indices out of range.
        return None
    fits = len(results) == outputs and all(x.size <= max_elements for x in results)
    return results if fits else None
