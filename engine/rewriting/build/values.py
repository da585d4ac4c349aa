"""Rewrite-time values: reading tensors as numbers, and comparing with unknowns.

A value is a number, string, element type, list, None, tensor (`ir.Value`), symbolic dimension,
`Rest` or table (a dict). What is not known raises a `Decline`; inside a list or a record it waits
as one until it is used.
"""

import operator
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.facts import Facts
from ...operators.call import Call
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_attribute, is_tensor
from ...operators.numbers import Single, as_array, type_name
from ...operators.shapes import Symbolic, dims
from .. import limits

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_RELATIVE = 1e-5  # of `~`
_UNITS_IN_LAST_PLACE = 2
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Rest:
    """A record: what `**rest` binds or `{...}` makes.

    Default attributes are kept apart, since an operator without them need not take them.
    """

    given: dict[str, Any]
    defaults: dict[str, Any]
    #: The matched node, its call in the pattern's terms, and the names that the pattern mentions.
    source: tuple[ir.Node, Call, Container[str]] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Untyped:
    """A node made of bare numbers, such as `Sqrt(2)`, whose type is up to what reads it."""

    build: Callable[[ir.DataType | None], ir.Value]
    dtype: ir.DataType | None = None  # that of its NumPy scalars, for a reader that asks for none


def unknown(reason: str) -> Decline:
    return Decline(Cause.UNKNOWN, reason)


def unknown_about(value: ir.Value, reason: str) -> Decline:
    """`reason` has `{}` for the value, which the evaluator calls by the rule's name for it."""
    decline = unknown(reason.format(describe(value)))
    decline.subject = value, reason
    return decline


def now(value: Any) -> Any:
    """The value itself, unless it is a postponed failure."""
    if isinstance(value, Decline):
        raise value.with_traceback(None)
    return value.build(None) if type(value) is Untyped else value


def unless_failed(value: Any) -> Any:
    """Like `now`, but an `Untyped` is left to take its type later."""
    return now(value) if isinstance(value, Decline) else value


def describe(value: Any) -> str:
    """A value as a rule would write it."""
    if is_tensor(value):
        tensor = value.const_value
        if value.name is None and tensor is not None and tensor.size <= 16:
            return describe(tensor.numpy().tolist())
        return value.name or "a new value"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value[:16]))}{', ...' if len(value) > 16 else ''}]"
    if isinstance(value, Rest):
        return ", ".join(f"{name}={describe(item)}" for name, item in value.given.items())
    if isinstance(value, dict):
        return "the table"
    if isinstance(value, ir.DataType):
        return type_name(value)
    if isinstance(value, ir.Attr | Decline):
        return value.name if is_attribute(value) else "?"
    return str(value).lower() if value is None or isinstance(value, bool) else repr(value)


def read(value: Any, facts: Facts) -> Any:
    """A tensor as a number or a nested list, with what is known of a shape vector."""
    value = now(value)
    if not is_tensor(value):
        return value
    fact = facts.of(value)
    if facts.is_constant(value):
        if dims.less(limits.LIST_ITEMS, dims.product(fact.shape or ())):
            raise Decline(Cause.NUMBER, f"{describe(value)} is too large to read as a list")
        array = facts.constant(value)
        assert array is not None
        return (_decoded(array) if array.dtype.kind in "OS" else array).tolist()
    if fact.shape is not None and len(fact.shape) <= 1:
        length = fact.shape[0] if fact.shape else 1
        if isinstance(length, int) and length <= 64:
            # Each gap is its own, so that no two pass for the same value.
            items = [
                unknown_about(value, "{} is not a constant") if item is None else item
                for item in fact.elements or [None] * length
            ]
            return items if fact.shape else now(items[0])
    raise unknown_about(value, "{} is not a constant")


def _decoded(array: np.ndarray) -> np.ndarray:
    try:
        texts = [text.decode() if isinstance(text, bytes) else text for text in array.flat]
    except UnicodeDecodeError:
        raise Decline(Cause.VALUE, "a string constant is not UTF-8 text") from None
    return np.array(texts, object).reshape(array.shape)


def definite(value: Any, facts: Facts) -> Any:
    """As `read`, where nothing may be unknown or symbolic."""
    value = read(value, facts)
    if type(value) is list:
        return [definite(item, facts) for item in value]
    if type(value) is Symbolic:
        raise unknown(f"the size {value} is not known until run time")
    return value


def items_of(value: Any, facts: Facts) -> list[Any]:
    items = read(value, facts)
    if not isinstance(items, list | str):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a list")
    return list(items)


def number(value: Any, facts: Facts) -> Any:
    """A number or a symbolic size; a constant of one element counts."""
    found = read(value, facts)
    while is_tensor(value) and type(found) is list and len(found) == 1:
        found = now(found[0])
    if not isinstance(found, int | float | Symbolic):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a number")
    return found


def truth(value: Any, facts: Facts) -> bool:
    if value is True or value is False:
        return value
    value = now(value)
    if is_tensor(value) or type(value) is Symbolic:
        return compare("!=", value, 0, facts)
    return bool(value)


def decide(outcomes: Iterable[Callable[[], bool]], decisive: bool) -> bool:
    """`any` if `decisive` is true, else `all`. One decisive outcome overrules unknown ones."""
    pending = None
    for outcome in outcomes:
        try:
            if outcome() == decisive:
                return decisive
        except Decline as decline:
            pending = pending or decline
    if pending:
        raise pending
    return not decisive


def compare(op: str, a: Any, b: Any, facts: Facts) -> bool:
    a, b = now(a), now(b)
    if a is None or b is None or (a is b and is_tensor(a) and op in ("==", "!=")):
        if op not in ("==", "!="):
            raise Decline(Cause.VALUE, "an absent value has no order")
        return (a is b) == (op == "==")
    if is_tensor(b) and not is_tensor(a):
        op, a, b = MIRRORED.get(op, op), b, a
    if is_tensor(a):
        return _compare_tensor(op, a, b, facts)
    if type(a) is list and type(b) is list:
        return _compare_lists(op, a, b, facts)
    if type(a) is list or type(b) is list:
        pairs = ((item, b) for item in a) if type(a) is list else ((a, item) for item in b)
        return decide((partial(compare, op, *pair, facts) for pair in pairs), False)
    if type(a) is Symbolic or type(b) is Symbolic:
        return _compare_sizes(op, a, b)
    if Single in (type(a), type(b)) and isinstance(a, int | float) and isinstance(b, int | float):
        a, b = _rounded(a, ir.DataType.FLOAT), _rounded(b, ir.DataType.FLOAT)
    try:
        return bool(COMPARISONS[op](a, b))
    except TypeError:
        raise Decline(Cause.VALUE, f"{describe(a)} and {describe(b)} have no order") from None


def _compare_tensor(op: str, tensor: ir.Value, other: Any, facts: Facts) -> bool:
    dtype = facts.dtype(tensor)
    if is_tensor(other):
        other = read(other, facts)
    elif dtype is not None and dtype.is_floating_point():
        other = _rounded(other, dtype)
    if isinstance(other, int | float) and dtype != ir.DataType.STRING:
        array = facts.constant(tensor)
        if array is not None:
            is_real = isinstance(other, float) or array.dtype.kind == "f"
            wide = array.astype(np.float64) if is_real else array
            return bool(np.all(COMPARISONS[op](wide, other)))
    return compare(op, read(tensor, facts), other, facts)


def _rounded(value: Any, dtype: ir.DataType) -> Any:
    """A number as a constant of this type would hold it, if it can."""
    if type(value) is list:
        return [_rounded(item, dtype) for item in value]
    if not isinstance(value, int | float):
        return value
    try:
        return float(as_array(value, dtype))
    except Decline:
        return value


def _compare_lists(op: str, a: list[Any], b: list[Any], facts: Facts) -> bool:
    if op in ("==", "!="):
        pairs = zip(a, b, strict=False)
        alike = len(a) == len(b) and _nested(a) == _nested(b)
        same = alike and decide((partial(compare, "==", *pair, facts) for pair in pairs), False)
        return same == (op == "==")
    for x, y in zip(a, b, strict=False):
        if not compare("==", x, y, facts):
            return compare(op, x, y, facts)
    return bool(COMPARISONS[op](len(a), len(b)))


def _nested(items: list[Any]) -> bool:
    return list in map(type, items)


def _compare_sizes(op: str, a: Any, b: Any) -> bool:
    answer = None
    if isinstance(a, int | Symbolic) and isinstance(b, int | Symbolic):
        if op in ("==", "!="):
            answer = dims.equal(a, b)
        else:
            answer = dims.less(a, b) if op in ("<", ">=") else dims.less(b, a)
    if answer is None:
        reason = f"whether {a} {op} {b} is not known until run time"
        if type(a) is type(b) is Symbolic and dims.by_name(a) == dims.by_name(b):
            reason += "; sizes of one name may differ, unless --shape names them alike"
        raise unknown(reason)
    return answer == (op in ("==", "<", ">"))


def is_near(value: Any, wanted: Any, facts: Facts) -> bool:
    """Whether every element is within the tolerance of `~wanted`."""
    dtype = facts.dtype(value) if is_tensor(value) else ir.DataType.FLOAT
    found = facts.constant(value) if is_tensor(value) else now(value)
    is_numeric = isinstance(found, int | float | np.ndarray) and isinstance(wanted, int | float)
    if not (is_numeric and dtype and dtype.is_floating_point()):
        return compare("==", value, wanted, facts)
    with np.errstate(all="ignore"):
        unit = float(np.spacing(np.abs(as_array(wanted, dtype))))
        allowed = max(_RELATIVE * abs(wanted), _UNITS_IN_LAST_PLACE * unit)
        wide = np.asarray(found).astype(np.float64)
        return bool(np.all((wide == wanted) | (np.abs(wide - wanted) / allowed <= 1)))


def same_tensor(a: ir.Value, b: ir.Value, facts: Facts) -> bool:
    """One value, or two constants that hold the same."""
    if a is b:
        return True
    if not (facts.is_constant(a) and facts.is_constant(b)) or facts.of(a) != facts.of(b):
        return False
    first, second = facts.constant(a), facts.constant(b)
    assert first is not None and second is not None
    if first.dtype.kind == "O":
        return bool(np.array_equal(first, second))
    return first.tobytes() == second.tobytes()
