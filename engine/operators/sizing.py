"""How a size that `--shape` changes passes an operator. Without a `Sizing` it does not."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import onnx_ir as ir

if TYPE_CHECKING:
    from .inference import Inference
    from .shapes.polynomial import Dim


class Rebuild(enum.Enum):
    """Where a node may have an old size written in it. `goals.sizes` rebuilds each kind."""

    RESHAPE = enum.auto()
    FLATTEN = enum.auto()
    CONCAT = enum.auto()
    SQUEEZE = enum.auto()
    SLICE = enum.auto()
    EXPAND = enum.auto()
    TARGET = enum.auto()  # a list of the result's sizes, in the input that `Sizing.target` names
    INDICES = enum.auto()
    POSITION = enum.auto()  # in a sequence
    DEPTH = enum.auto()
    MEAN = enum.auto()
    LENGTHS = enum.auto()
    WINDOW = enum.auto()
    DRAW = enum.auto()  # the `shape` of a random tensor
    BRANCHES = enum.auto()
    LOOP = enum.auto()
    SCAN = enum.auto()


class Lengths(NamedTuple):
    """An input that says, for each row of another, how much of it counts."""

    input: int
    data: int
    time_axis: int
    batch_axis: int


class SizeInput(NamedTuple):
    """An input that lists sizes of the result, and the first input's axes that they stand for."""

    input: int
    axes: Iterable[int]


Counts: TypeAlias = Callable[["Inference"], Iterable[tuple["Dim | None", int]]]


def _nothing(site: Inference) -> Iterable[Any]:
    return ()


@dataclass(frozen=True)
class Sizing:
    """A size may change on any axis, along with the record's `ties`, except as said here."""

    rebuild: Rebuild | None = None
    #: The inputs and axes whose size the node holds on to.
    fixed: Callable[[Inference], Iterable[tuple[int, int]]] = _nothing
    #: Numbers that may have been computed from an axis of the first input, each with that axis.
    counts: Counts = _nothing
    #: The axes of the first input along which it normalizes, and so does nothing at a size of 1.
    along: Callable[[Inference], Iterable[int]] = _nothing
    #: Whether a fixed size of the result may have been computed from that of the first input.
    restates: Callable[[int, int], bool] | None = None
    lengths: Callable[[Inference], Lengths] | None = None
    target: Callable[[Inference], SizeInput] | None = None


#: Nothing in the node depends on a size, or shape inference shows where one does not fit.
ANY_SIZE = Sizing()


def fixed_axes(*axes: int) -> Sizing:
    """Of the first input."""
    return Sizing(fixed=lambda site: ((0, axis) for axis in axes))


def is_stored(site: Inference, position: int) -> bool:
    """Whether an input is a small constant."""
    return site.maybe_array(position) is not None


def _integers_given(site: Inference) -> Iterator[tuple[Dim | None, int]]:
    for fact in site.inputs[1:]:
        if fact.elements and fact.dtype in (ir.DataType.INT32, ir.DataType.INT64):
            yield from product(set(fact.elements), range(len(site.shape())))


#: For an operator that an `op` declares. Its `gives` says nothing of what its integers mean.
AS_DECLARED = Sizing(counts=_integers_given)
