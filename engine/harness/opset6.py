"""Runs the operators of opset 6, for which onnxruntime has no kernels, as those of opset 7.

It follows the specification by itself, since it judges the engine's own translation. onnx's
converter and its reference implementation both get `axis` wrong.
"""

from dataclasses import replace
from typing import Any

from onnx_rules.dsl.signatures import OLDEST_OPSET, signature

from ..backends.runtime import CannotRun
from .arrays import Array
from .snapshot import Step

_GONE = ("axis", "broadcast", "is_test", "output_sequence")


def at_opset_7(step: Step, arguments: list[Any]) -> tuple[Step, list[Any]] | None:
    """None for a step that needs no such help, or is older still."""
    if step.custom or step.opset >= OLDEST_OPSET:
        return None
    own, last, newer = (signature("", step.operator, n) for n in (step.opset, 6, OLDEST_OPSET))
    given = {attribute.name: attribute.value for attribute in step.attributes}
    if own is None or own is not last or own is newer or given.get("is_test") == 0:
        return None
    if step.operator == "PRelu" and arguments[1].ndim == 1:
        arguments = [arguments[0], _lined_up(arguments[0], arguments[1], 1)]
    elif "axis" in own.attributes and "broadcast" in own.attributes:
        a, b = arguments
        if not given.get("broadcast") and a.shape != b.shape:
            raise CannotRun(f"{step} broadcasts only if it is told to")
        arguments = [a, _lined_up(a, b, given.get("axis", a.ndim - b.ndim))]
    kept = tuple(attribute for attribute in step.attributes if attribute.name not in _GONE)
    return replace(step, opset=OLDEST_OPSET, attributes=kept), arguments


def _lined_up(a: Array, b: Array, axis: int) -> Array:
    if b.size == 1 and b.ndim <= a.ndim:
        return b.reshape(())
    place = a.shape[axis:][: b.ndim]
    if len(place) < b.ndim or any(n not in (1, m) for n, m in zip(b.shape, place, strict=True)):
        raise CannotRun(f"the shape {list(b.shape)} does not fit {list(a.shape)} at axis {axis}")
    return b.reshape(b.shape + (1,) * (len(a.shape[axis:]) - b.ndim))
