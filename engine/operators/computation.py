"""An operator on NumPy arrays. Every constant is computed here, under one policy on range."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET, OLDEST_OPSET, Signature, signature

from .arguments import NamedArguments, UndefinedError, by_name, require
from .choices import unknown_choices
from .decline import Cause, Decline
from .record import Trait, record_of

Array: TypeAlias = np.ndarray[Any, Any]

MAX_ELEMENTS = 2**28
_WRAPPING = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


class Computation(NamedArguments):
    """One use of an operator, as its kernel sees it."""

    def __init__(
        self,
        operator: Signature,
        inputs: Sequence[Array | None],
        attributes: Mapping[str, Any],
        outputs: int,
        max_elements: int,
    ) -> None:
        require(operator.attributes.keys() >= attributes.keys())
        require(operator.variadic or len(inputs) <= len(operator.inputs))
        bound: dict[str, np.dtype[Any]] = {}
        for position, x in enumerate(inputs):
            if x is not None:
                port = operator.inputs[min(position, len(operator.inputs) - 1)]
                require(x.dtype.kind not in "OSU")
                require(ir.DataType.from_numpy(x.dtype) in (port.element_types or ()))
                require(bound.setdefault(port.type_name, x.dtype) == x.dtype)
        texts = {name: v.decode() for name, v in attributes.items() if isinstance(v, bytes)}
        self.signature, self.inputs = operator, inputs
        self.arguments = {**by_name(operator, inputs), **attributes, **texts}
        require(all(port.optional or port.name in self.arguments for port in operator.inputs))
        require(not unknown_choices(operator, self.arguments))
        self.outputs, self.max_elements = outputs, max_elements

    def __getitem__(self, position: int) -> Array:
        x = self.optional(position)
        if x is None:
            raise UndefinedError
        return x

    def optional(self, position: int) -> Array | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def arrays(self) -> list[Array]:
        return [self[position] for position in range(len(self.inputs))]

    def integers(self, name: str) -> list[int] | None:
        given = self.get(name)
        if not isinstance(given, np.ndarray):
            return None if given is None else list(given)
        require(given.ndim == 1 or (given.ndim == 0 and self.signature.name == "Unsqueeze"))
        return list(given.ravel().tolist())

    def needed(self, name: str) -> list[int]:
        found = self.integers(name)
        if found is None:
            raise UndefinedError
        return found

    def reserve(self, shape: Sequence[int]) -> None:
        """Call before making a result of this shape."""
        require(min(shape, default=0) >= 0 and math.prod(shape) <= self.max_elements)


def evaluate(
    op_type: str,
    opset: int,
    inputs: Sequence[Array | None],
    attributes: Mapping[str, Any],
    outputs: int = 1,
    max_elements: int = MAX_ELEMENTS,
    *,
    is_new: bool = False,
) -> list[Array] | None:
    """The outputs of an operator, which may be views of its inputs.

    None if it has no kernel, the call is invalid, a result is undefined or differs between
    runtimes, or a result would have more than `max_elements` elements.

    A result that leaves the range of its type is what a runtime gives too, except in float16,
    which runtimes may compute in float. If the node `is_new`, the model never computed it, and it
    is declined.
    """
    kernel, operator = record_of(op_type).kernel, signature("", op_type, opset)
    if kernel is None or operator is None or not OLDEST_OPSET <= opset <= LANGUAGE_OPSET:
        return None
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            found = kernel(Computation(operator, arrays, attributes, outputs, max_elements))
        results = [np.asarray(x) for x in (found if isinstance(found, list) else [found])]
    except (UndefinedError, ArithmeticError, LookupError, MemoryError, TypeError, ValueError):
        # NumPy refuses what ONNX does: shapes that do not fit, axes and indices out of range.
        return None
    if len(results) != outputs or any(x.size > max_elements for x in results):
        return None
    is_half = results[0].dtype == np.float16 and not record_of(op_type).has(Trait.CASTS)
    if is_new or is_half:
        fault = _range_fault(op_type, [x for x in arrays if x is not None], results[0])
        if fault and is_new:
            raise Decline(Cause.NUMBER, f"{op_type} of these constants {fault}")
        if fault == "overflows":
            return None
    return results


def _range_fault(op_type: str, inputs: list[Array], result: Array) -> str:
    record = record_of(op_type)
    if result.dtype.kind in "iub":
        exact = _WRAPPING.get(op_type)
        wraps = exact and not np.array_equal(exact(*(x.astype(object) for x in inputs)), result)
        return "overflows" if wraps else ""
    may_overflow = record.has(Trait.CASTS) or not record.has(Trait.EXACT)
    if may_overflow and not np.isfinite(result).all():
        finite = [np.isfinite(x) for x in inputs]
        if all(mask.all() for mask in finite):
            return "overflows"
        paired = record.has(Trait.ELEMENTWISE) and len(inputs) <= 2
        if paired and ((finite[0] & finite[-1]) > np.isfinite(result)).any():
            return "overflows"
    if not record.has(Trait.UNDERFLOWS) or result.any():
        return ""
    ordinary = [np.isfinite(x) & (x != 0) for x in inputs]
    return "underflows to zero" if (ordinary[0] & ordinary[-1]).any() else ""


def is_float(x: Array) -> bool:
    return x.dtype.name in ("float16", "bfloat16", "float32", "float64")


def widened(x: Array) -> Array:
    """Floats as doubles, so that a result is rounded once and depends little on the machine."""
    return x.astype(np.float64, copy=False) if is_float(x) else x
