"""Computes the parts of a replacement that depend on constants alone."""

import onnx_ir as ir

from onnx_rules.dsl.signatures import OLDEST_OPSET

from ...operators import record_of
from ...operators.call import Call
from ...operators.computation import MAX_ELEMENTS, evaluate
from ...operators.kinds import is_tensor
from .. import limits


class Allowance:
    """How many more elements one replacement may compute. Reading the model's earns more."""

    def __init__(self) -> None:
        self._left = limits.FOLDED_ELEMENTS
        self._counted: set[ir.Value | None] = set()

    def pay(self, call: Call, results: list[ir.Value]) -> None:
        facts = call.body.facts
        for values, worth in ((call.inputs(), 50), (results, -1)):
            for value in set(values) - self._counted:
                self._left += 0 if value is None else worth * facts.constant_size(value)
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
    if not record_of(op, call.signature.domain).kernel:
        return None
    arrays = [None if value is None else facts.constant(value) for value in inputs]
    present = [array for array in arrays if array is not None]
    attributes = {
        name: value.const_value if is_tensor(value) else value
        for name, value in call.arguments.items()
        if name in call.signature.attributes
    }
    room = limits.FOLD_GROWTH + 2 * sum(array.size for array in present)
    room = min(room, max([MAX_ELEMENTS, *(array.size for array in present)]))
    version = max(OLDEST_OPSET, call.signature.version)
    results = evaluate(op, version, arrays, attributes, call.outputs, room, is_new=True)
    return None if results is None else [call.body.constant(result) for result in results]
