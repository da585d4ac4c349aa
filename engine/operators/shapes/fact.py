"""What is known of one value, and how two such statements combine."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from . import dims
from .polynomial import Dim, unknown

Shape: TypeAlias = tuple[Dim, ...]
Elements: TypeAlias = tuple[Dim | None, ...]

# The contents of integer and bool tensors up to this size are followed, one by one.
MAX_FOLLOWED = 64

_T = ir.DataType
INTEGER_RANGES: dict[ir.DataType | None, tuple[int, int]] = {
    _T.BOOL: (0, 1),
    **{_T.__members__[f"INT{n}"]: (-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    **{_T.__members__[f"UINT{n}"]: (0, 2**n - 1) for n in (8, 16, 32, 64)},
}


class Fact(NamedTuple):
    """What holds of a value on every run that does not fail. None is "not known"."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    #: The flat contents of a small integer or bool tensor.
    elements: Elements | None = None
    #: The inputs of the value's node provably do not fit together.
    invalid: bool = False
    #: A sequence has no dtype and shape of its own, but members.
    members: Members | None = None


class Members(NamedTuple):
    """The tensors of a sequence."""

    length: Dim
    #: One fact a member, where the length is a small number.
    each: tuple[Fact, ...] | None
    dtype: ir.DataType | None
    #: None in place of a dimension that may differ between members.
    shape: tuple[Dim | None, ...] | None


UNKNOWN = Fact()


def unknowns(rank: int) -> Shape:
    return tuple(unknown() for _ in range(rank))


def filled(shape: Iterable[Dim | None]) -> Shape:
    return tuple(unknown() if dim is None else dim for dim in shape)


def followed_size(dtype: ir.DataType | None, shape: Shape | None) -> int | None:
    """The number of elements of a tensor whose contents are followed, else None."""
    if dtype not in INTEGER_RANGES or shape is None:
        return None
    numbers = [dim for dim in shape if isinstance(dim, int)]
    if len(numbers) < len(shape) or math.prod(numbers) > MAX_FOLLOWED:
        return None
    return math.prod(numbers)


def either(a: Fact, b: Fact) -> Fact:
    """What holds of a value that is one of two."""
    if a == b:
        return a
    dtype = a.dtype or b.dtype
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Fact(dtype)
    shape = filled(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
    if a.shape != b.shape or a.elements is None or b.elements is None:
        return Fact(dtype, shape)
    pairs = zip(a.elements, b.elements, strict=True)
    return Fact(dtype, shape, tuple(x if x == y else None for x, y in pairs))


def both(a: Fact, b: Fact) -> Fact | None:
    """What holds of a value of which both hold, in the terms of `a` unless `b` says more.

    None if they contradict each other.
    """
    if a == b:
        return a
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return None
    if _contradict(a.shape, b.shape) or _contradict(a.elements, b.elements):
        return None
    shape = _clearest(a.shape, b.shape)
    members = b.members if a.members is None or a.members.each is None else None
    return Fact(
        a.dtype or b.dtype,
        None if shape is None else filled(shape),
        _clearest(a.elements, b.elements),
        shape is None and (a.invalid or b.invalid),
        members if members and (members.each or not a.members) else a.members,
    )


def _contradict(a: Elements | None, b: Elements | None) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(
        isinstance(x, int) and isinstance(y, int) and x != y for x, y in zip(a, b, strict=True)
    )


def _clearest(a: Elements | None, b: Elements | None) -> Elements | None:
    if a is None or b is None:
        return b if a is None else a
    return tuple(
        y if x is None else x if y is None else min(x, y, key=dims.vagueness)
        for x, y in zip(a, b, strict=True)
    )
