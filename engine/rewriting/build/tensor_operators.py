"""Comparisons, subscripts and typed constants, where they give tensors as they do in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial, reduce
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnx_rules.dsl.coercions import COMPARISONS, LOGIC

from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from ...operators.numbers import as_array
from .subscripts import subscript
from .values import Untyped, compare, definite, describe, now, number, truth

if TYPE_CHECKING:
    from .evaluator import Evaluator


def is_tensor_like(value: Any) -> bool:
    return is_tensor(value) or type(value) is Untyped


def comparison(symbol: str, e: Evaluator, a: Any, b: Any) -> Any:
    is_about_elements = all(is_tensor_like(v) or isinstance(v, int | float | list) for v in (a, b))
    if not (is_about_elements and any(map(is_tensor_like, (a, b)))):
        return compare(symbol, a, b, e.facts)
    if symbol == "!=":
        return negation(e, comparison("==", e, a, b))
    return _mask(e, e.builder.op(COMPARISONS[symbol], a, b))


def negation(e: Evaluator, value: Any) -> Any:
    if not _is_mask(e, value):
        return not truth(value, e.facts)
    return _mask(e, e.builder.op("Not", now(value)))


def logic(operator: str, e: Evaluator, operands: Iterable[Callable[[], Any]]) -> Any:
    """An operand that is decided at rewrite time builds nothing, and may spare the others."""
    decisive, masks, pending = operator == "or", [], None
    for operand in operands:
        try:
            value = operand()
            if _is_mask(e, value):
                masks.append(now(value))
            elif truth(value, e.facts) == decisive:
                return decisive
        except Decline as decline:
            pending = pending or decline
    if pending:
        raise pending
    join = partial(e.builder.op, LOGIC[operator])
    return _mask(e, reduce(join, masks)) if masks else not decisive


def _is_mask(e: Evaluator, value: Any) -> bool:
    return is_tensor_like(value) and e.facts.dtype(now(value)) == ir.DataType.BOOL


def _mask(e: Evaluator, mask: ir.Value) -> Untyped:
    """Beside numbers it counts as 0 and 1, as in `x * (x > 0)`."""

    def build(dtype: ir.DataType | None) -> ir.Value:
        is_wanted_as_it_is = dtype in (None, ir.DataType.BOOL)
        return mask if is_wanted_as_it_is else e.builder.op("Cast", mask, to=dtype)

    return Untyped(build, ir.DataType.BOOL)


def part_of(e: Evaluator, value: Any, *indices: Any) -> Any:
    """`x[:, a:b]`, which only a tensor can have."""
    value = now(value)
    if not is_tensor(value):
        raise Decline(Cause.VALUE, f"{describe(value)} is no tensor, so it takes one plain index")
    return subscript(e.builder, value, [now(index) for index in indices])


def as_tensor(read_part: Callable[..., Any], e: Evaluator, value: Any, *index: Any) -> Any:
    """`c[i]` or `c[a:b]` where a tensor is wanted, as a tensor and not as a list."""
    if not is_tensor(value):
        return read_part(e, value, *index)
    is_slice = len(index) > 1
    if not is_slice and len(e.facts.shape(value) or ()) <= 1 and type(index[0]) is not list:
        return read_part(e, value, *index)
    if not is_slice and is_tensor(index[0]) and e.facts.is_constant(value):
        with suppress(Decline):  # a constant of one element counts as a number
            index = (number(index[0], e.facts),)
    if not e.facts.is_constant(value):
        with suppress(Decline):  # the known sizes of a shape vector
            if not is_tensor(part := read_part(e, value, *index)):
                return definite(part, e.facts)
    tensor = part_of(e, value, slice(*map(now, index)) if is_slice else index[0])
    if not e.facts.is_constant(tensor):
        return tensor

    @cache
    def build(dtype: ir.DataType | None) -> ir.Value:
        if dtype in (None, e.facts.dtype(tensor)):
            return e.builder.tensor(tensor)
        array = e.facts.constant(tensor)
        assert array is not None and dtype is not None
        return e.builder.body.constant(as_array(array.tolist(), dtype).reshape(array.shape))

    return Untyped(build, e.facts.dtype(tensor))


def typed(dtype: ir.DataType, e: Evaluator, value: Any) -> Any:
    """`int8(0)` is a constant of that type, and `int8(x)` a Cast."""
    if type(value) is Untyped:
        value = now(value)
    if not is_tensor(value):
        return e.builder.tensor(value, dtype)
    return value if e.facts.dtype(value) == dtype else e.builder.op("Cast", value, to=dtype)
