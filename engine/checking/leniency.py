"""Uses of operators that the specification rules out, although onnxruntime gives them a result.

A replacement that depends on one agrees with the original here, and may not on another runtime.
"""

from __future__ import annotations

from typing import Any

from ..harness.snapshot import Step
from ..operators import Trait
from .plan import Trace


def new_violation(before: Trace, after: Trace) -> str:
    """What the replacement does against the specification, unless the original does too; or ""."""
    found = _violation(after)
    return "" if not found or _violation(before) else found


def _violation(trace: Trace) -> str:
    if not any(result.size for result in trace.results):
        return ""
    found = (_of_call(*call) for call in trace.calls)
    return next(filter(None, found), "")


def _of_call(step: Step, arguments: list[Any], results: list[Any]) -> str:
    averages = step.operator == "ReduceMean" or step.has(Trait.NORMALIZES)
    if averages and not arguments[0].size and any(result.size for result in results):
        return f"{step.operator} of no elements is undefined"
    pads = [n for x in step.attributes if x.name == "pads" and not step.custom for n in x.value]
    if step.operator != "Pad" and min(pads, default=0) < 0:
        return f"the pads of {step.operator} may not be negative"
    if step.operator == "GroupNormalization" and any(x.ndim != 1 for x in arguments[1:]):
        return "the scale and the bias of GroupNormalization must be vectors"
    if step.operator in ("QuantizeLinear", "DequantizeLinear") and arguments[1].shape == (1,):
        settings = {attribute.name: attribute.value for attribute in step.attributes}
        shape, axis = arguments[0].shape, settings.get("axis", 1)
        fits = step.opset >= 13 and -len(shape) <= axis < len(shape) and shape[axis] == 1
        if not fits and not settings.get("block_size"):
            return f"the scale of {step.operator} must be a scalar, or as long as its axis"
    return ""
