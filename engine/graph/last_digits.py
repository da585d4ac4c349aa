"""Whether a constant may be computed here although it goes on to be truncated or compared.

Kernels work in double and round once. A runtime's Log, or its order of summing, may give the
neighbouring number, and `Floor(Log(8) / Log(2))` is then another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import ml_dtypes
import numpy as np
import onnx_ir as ir

from ..operators import Trait, record_of
from ..operators.computation import Array, is_float
from .traversal import readers

_SLACK = 16  # units in the last place, by which a runtime's kernel may be off
_MOST_FOLLOWED = 32  # values between a constant and its step
_SHORT_BITS = 12  # the product of two such mantissas fits in a float


class Exposure(Protocol):
    """What this module needs of a body's `SensitivityAnalysis`."""

    def step(self, value: ir.Value) -> ir.Node | None: ...
    def is_learned(self, start: ir.Value) -> bool: ...


def may_differ(node: ir.Node, result: Array) -> bool:
    """Whether a runtime is free to give another last digit."""
    record = record_of(node)
    if record.has(Trait.EXACT) or not is_float(result):
        return False
    # Runtimes may keep a chain of half-precision steps in float.
    return result.itemsize == 2 or not record.has(Trait.ROUNDS_ONCE)


def is_exact(node: ir.Node, inputs: Sequence[Array | None], result: Array, wide: Array) -> bool:
    """Whether short numbers add or multiply to a short one. `wide` is the result in double."""
    exact_on_short = Trait.ADDS | Trait.MULTIPLIES | Trait.ROUNDS_ONCE
    if not record_of(node).has(exact_on_short) and node.op_type != "Range":
        return False
    floats = [x for x in (*inputs, wide) if x is not None and is_float(x)]
    return np.array_equal(result, wide) and all(map(_is_short, floats))


def _is_short(x: Array) -> bool:
    x = x.astype(np.float64)
    digits = np.ldexp(np.frexp(x)[0], _SHORT_BITS)
    return bool(((digits == np.floor(digits)) | ((x == np.floor(x)) & (abs(x) < 2**24))).all())


def is_far_from_steps(
    node: ir.Node,
    inputs: Sequence[Array | None],
    result: Array,
    exposure: Exposure,
    compute: Callable[[Mapping[ir.Value, Array | None], ir.Value], Array | None],
) -> bool:
    """Whether its neighbours lead to the same constants as the result.

    `compute` gives a value with some others set, of which those set to None are computed anew.
    """
    between = [node.outputs[0]]
    ends: list[ir.Value] = []
    for value in between:
        if value.is_graph_output() or len(between) + len(ends) > _MOST_FOLLOWED:
            return False
        for reader in readers(value):
            record = record_of(reader)
            is_step = bool(record.truncates) or record.has(Trait.JUMPS | Trait.DECIDES)
            if (is_step or record.has(Trait.ARITHMETIC)) and any(
                map(exposure.is_learned, filter(None, reader.inputs))
            ):
                continue  # from here on the last digit is the runtime's choice anyway
            if not record.kernel:
                return False
            made = [output for output in reader.outputs if output not in between]
            if is_step or not any(map(exposure.step, reader.outputs)):
                ends += made if is_step or record.has(Trait.CASTS) else []
            else:
                between += made
    outcomes = []
    for moved in _neighbours(node, inputs, result):
        given = {**dict.fromkeys([*between, *ends]), node.outputs[0]: moved}
        outcomes.append([compute(given, end) for end in ends])
    return all(
        low is not None and high is not None and np.array_equal(low, high)
        for low, high in zip(*outcomes, strict=True)
    )


def _neighbours(node: ir.Node, inputs: Sequence[Array | None], result: Array) -> list[Array]:
    record, wide = record_of(node), result.astype(np.float64)
    scale = abs(wide)
    if not record.has(Trait.ELEMENTWISE):  # terms may cancel
        scale = scale + max(
            (float(abs(x).max(initial=0)) for x in inputs if x is not None), default=0
        )
    elif not record.has(Trait.RELATIVE | Trait.MULTIPLIES):
        scale = scale + 1
    slack = (
        scale * float(ml_dtypes.finfo(result.dtype).eps) * (_SLACK if result.itemsize > 2 else 1)
    )
    with np.errstate(all="ignore"):
        return [np.asarray(wide + side * slack).astype(result.dtype) for side in (-1, 1)]
