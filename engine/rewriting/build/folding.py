"""Computes the parts of a replacement that depend on constants alone."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ...operators import kernels
from ...operators.call import Call
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from .. import limits

_CAN_OVERFLOW = frozenset(
    """Add Sub Mul Div Pow Exp Log Sqrt Reciprocal Cast Sum Mean MatMul Gemm Sinh Cosh CumSum
    ReduceSum ReduceProd ReduceSumSquare ReduceL1 ReduceL2""".split()
)
_CAN_UNDERFLOW = frozenset(["Mul", "Div", "Pow", "Exp", "Reciprocal", "Cast"])
_INTEGER_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


class Allowance:
    """How many more elements one replacement may compute. Reading the model's earns more."""

    def __init__(self) -> None:
        self._left = limits.FOLDED_ELEMENTS
        self._counted: set[ir.Value | None] = set()

    def pay(self, call: Call, results: list[ir.Value]) -> None:
        facts = call.body.facts
        for values, worth in ((call.inputs(), 50), (results, -1)):
            for value in set(values) - self._counted:
                array = None if value is None else facts.constant(value)
                self._left += 0 if array is None else worth * array.size
                self._counted.add(value)
        if self._left < 0:
            raise limits.OverLimit(
                f"computed constants are limited to {limits.FOLDED_ELEMENTS:,} elements"
            )


def fold(call: Call) -> list[ir.Value] | None:
    """The outputs as constants; None if the node has to be built."""
    facts, op, inputs = call.body.facts, call.signature.name, call.inputs()
    for value in inputs:
        if value is not None and not facts.is_constant(value):
            return None
    if call.signature.domain or not kernels.can_evaluate(op):
        return None
    arrays = [None if value is None else facts.constant(value) for value in inputs]
    present = [array for array in arrays if array is not None]
    attributes = {
        name: value.const_value if is_tensor(value) else value
        for name, value in call.arguments.items()
        if name in call.signature.attributes
    }
    room = limits.FOLD_GROWTH + 2 * sum(array.size for array in present)
    room = min(room, max([kernels.MAX_ELEMENTS, *(array.size for array in present)]))
    version = max(7, call.signature.version)
    results = kernels.evaluate(op, version, arrays, attributes, call.outputs, room)
    if results is None:
        return None
    if fault := _range_fault(op, present, results[0]):
        raise Decline(Cause.NUMBER, f"{op} of these constants {fault}")
    return [call.body.constant(result) for result in results]


def _range_fault(op: str, inputs: list[Any], result: Any) -> str:
    if result.dtype.kind in "iu" and op in _INTEGER_ARITHMETIC:
        exact = _INTEGER_ARITHMETIC[op](*(array.astype(object) for array in inputs))
        return "" if np.array_equal(exact, result) else "overflows"
    if op not in _CAN_OVERFLOW or any(a.dtype.kind in "OSU" for a in (result, *inputs)):
        return ""
    if result.dtype.kind in "iub":
        return ""
    if not np.isfinite(result).all():
        finite = [np.isfinite(array) for array in inputs]
        if all(mask.all() for mask in finite):
            return "overflows"
        if (
            op in ("Add", "Sub", "Mul", "Div", "Cast")
            and (_everywhere(finite) > np.isfinite(result)).any()
        ):
            return "overflows"
    if op not in _CAN_UNDERFLOW or result.any():
        return ""
    ordinary = _everywhere([np.isfinite(array) & (array != 0) for array in inputs])
    return "underflows to zero" if ordinary.any() else ""


def _everywhere(masks: list[Any]) -> Any:
    return masks[0] & masks[-1]
