"""Inputs for a whole model: the user's, or guesses from the inputs' names, types and uses."""

import math
import re
import zipfile
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...errors import UsageError
from ...graph import value_info
from ...graph.facts import Facts
from ...graph.ranges import declared_ranges
from ...operators import Trait, record_of
from ...operators.numbers import limits
from ..arrays import Array, Values, floating, wide
from ..random_values import ORDINARY, Interval, spread
from .normalization import Normalization, normalization_of

#: The user's inputs: an .npz file, or arrays by name.
Given = str | Mapping[str, Any]
Shapes = tuple[tuple[int, ...], ...]  # one for each input

_MOST_SETTINGS = 8  # an input with no more elements is taken for settings, and is not varied
_SAMPLE_RATE = 16_000
INTEGERS = ((0, 256), (0, 2), (1, 2))


@dataclass(frozen=True)
class Input:
    name: str
    dtype: ir.DataType
    dims: tuple[int | str, ...]  # a nameless dynamic dimension is ""
    is_sequence: bool
    rows: int | None  # of the smallest table that it indexes
    declared: tuple[float, float] | None = None  # its range
    normalization: Normalization | None = None

    def within_range(self, array: Array) -> Array:
        if self.declared is None or self.dtype == ir.DataType.BOOL:
            return array
        return np.asarray(np.clip(array, *_ends(self))).astype(array.dtype)


def read_arrays(given: Given) -> Values:
    return dict(given) if isinstance(given, Mapping) else read_npz(given)


def read_feed(given: Given, graph: ir.Graph, spare: Container[str | None] = ()) -> Values:
    """The user's inputs, checked against the model's and cast to their types.

    The `spare` ones may be missing.
    """
    feed = read_arrays(given)
    inputs = {str(value.name): value for value in graph.inputs}
    for name in feed.keys() & graph.initializers.keys() - inputs.keys():  # as after --freeze
        stored = graph.initializers[name].const_value
        if stored is None or not np.array_equal(stored.numpy(), feed.pop(name)):
            raise UsageError(f"the inputs give {name} another value than it is fixed at")
    needed = [name for name, value in inputs.items() if not value.is_initializer()]
    if unknown := [name for name in feed if name not in inputs]:
        raise UsageError(f"the model has no input {unknown[0]!r}; it takes {', '.join(needed)}")
    if missing := [name for name in needed if name not in feed and name not in spare]:
        raise UsageError(f"the inputs to verify on lack {', '.join(missing)}")
    return {name: _cast(name, data, inputs[name]) for name, data in feed.items()}


def read_npz(path: str) -> Values:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise UsageError(f"{path}: not an .npz file; write one with numpy.savez")
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _cast(name: str, data: Any, declared: ir.Value) -> Any:
    if not isinstance(declared.type, ir.TensorType):
        return data
    array, dtype = np.asarray(data), declared.type.dtype.numpy()
    if dtype.kind == "V" and declared.type.dtype.is_integer():  # an .npz file has no 4-bit type
        if array.dtype.kind in "iuV" and np.array_equal(array.astype(dtype).astype(int), array):
            return array.astype(dtype)
        raise UsageError(f"the input {name} has values that {dtype} does not hold")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise UsageError(f"the input {name} is given as {array.dtype}; the model takes {dtype}")
    with np.errstate(over="ignore"):
        cast = array.astype(dtype, copy=False)
    if cast is not array and array.dtype.kind in "iuf":
        is_lost = np.isinf(cast) & np.isfinite(array) if floating(cast) else cast != array
        if is_lost.any():
            raise UsageError(
                f"the input {name} has {array[is_lost][0]}, which {dtype} does not hold"
            )
    return cast


def check_ranges(feed: Values, model: ir.Model) -> None:
    """The rewrites rely on declared ranges, so the result need not be right outside them."""
    for name, (low, high) in declared_ranges(model).items():
        if isinstance(array := feed.get(name), np.ndarray):
            # An end such as 0.1 stands for the nearest number of the input's type.
            ends = np.array([low, high]).astype(array.dtype) if floating(array) else (low, high)
            if (outside := array[(array < ends[0]) | (array > ends[1])]).size:
                declared = f"its declared range of {low} to {high}"
                raise UsageError(f"the input {name} has {outside[0]}, outside {declared}")


def variations(feed: Values) -> list[Values]:
    """The same elements in other places, if the feed has enough of them."""
    random, other = np.random.default_rng(0), dict(feed)
    for name, array in feed.items():
        if isinstance(array, np.ndarray) and array.size > _MOST_SETTINGS:
            other[name] = np.roll(array, 1 + array.shape[-1] // 3, -1)
            if floating(array) and not array.any():  # a state, which a back end might ignore
                other[name] = np.asarray(random.uniform(0, 0.1, array.shape), array.dtype)
    return [other] if any(other[name] is not feed[name] for name in feed) else []


def shared_inputs(original: ir.Graph, result: ir.Graph) -> list[Input] | None:
    """The inputs with dimensions that both graphs accept; None if there are no such."""
    after = {value.name: value for value in result.inputs}
    inputs, pinned = [], {}
    for value in (value for value in original.inputs if not value.is_initializer()):
        old, new = _dims(value), _dims(after.get(value.name, value))
        old = (new if new is not None else ("", "")) if old is None else old
        dims: list[int | str] = []
        for a, b in zip(old, old if new is None or len(new) != len(old) else new, strict=True):
            number, other = (a, b) if isinstance(a, int) else (b, a)
            if isinstance(other, int) and other != number:
                return None
            if isinstance(number, int) and other:
                pinned[other] = number
            dims.append(number or other if isinstance(number, str) else number)
        sequence = isinstance(value.type, ir.SequenceType)
        dtype = value.dtype or ir.DataType.FLOAT
        inputs.append(Input(str(value.name), dtype, tuple(dims), sequence, _table_rows(value)))
    return [replace(x, dims=tuple(pinned.get(dim, dim) for dim in x.dims)) for x in inputs]


def with_ranges(inputs: Sequence[Input], model: ir.Model, facts: Facts) -> list[Input]:
    """The inputs with what the user has declared of their values, and what the model shows."""
    declared, values = declared_ranges(model), {value.name: value for value in model.graph.inputs}

    def normalization(x: Input) -> Normalization | None:
        is_float = x.dtype.is_floating_point() and not x.is_sequence
        try:
            return normalization_of(values[x.name], facts) if is_float else None
        except (ValueError, IndexError):  # its constants or its perm do not fit together
            return None

    return [
        replace(x, declared=declared.get(x.name), normalization=normalization(x)) for x in inputs
    ]


def _ends(x: Input) -> tuple[Any, Any]:
    """The declared range, with the type's limits for open ends."""
    assert x.declared
    lowest, highest = limits(x.dtype)
    return max(x.declared[0], lowest), min(x.declared[1], highest)


def _dims(value: ir.Value) -> tuple[int | str, ...] | None:
    """Of a tensor, or of each one in a sequence."""
    shape = value_info.of_input(ir.Value(shape=value.shape)).shape
    dims = (dim if isinstance(dim, int) else min(dim.atoms()).label for dim in shape or ())
    return None if shape is None else tuple(dims)


def _table_rows(value: ir.Value) -> int | None:
    rows, pending = [], [value]
    while pending:
        for node, index in pending.pop().uses():
            table = node.inputs[0]
            if index == 0 and record_of(node).has(Trait.REARRANGES | Trait.CASTS):
                pending += node.outputs
            elif node.op_type == "Gather" and index == 1 and table and table.shape:
                axis = node.attributes.get_int("axis", 0)
                rows += [table.shape[axis]] if abs(axis) < len(table.shape) else []
    return min((count for count in rows if isinstance(count, int) and count > 0), default=None)


def generate(
    inputs: Sequence[Input], shapes: Shapes, floats: Interval, seed: int
) -> Iterator[Values]:
    """Feeds of these shapes, with ever more cautious integers."""
    length = next((shape[1] for shape in shapes if len(shape) > 1), 1)
    has_integers = any(x.dtype.is_integer() for x in inputs)
    for integers in INTEGERS if has_integers else INTEGERS[:1]:
        random, feed = np.random.default_rng(seed), Values()
        for x, shape in zip(inputs, shapes, strict=True):
            bounds = (0, x.rows) if x.rows and integers == INTEGERS[0] else integers
            members = [spread(random, x.dtype.numpy(), shape, floats, bounds) for _ in range(2)]
            if floats == ORDINARY and x.dtype.is_floating_point() and members[0].size == 1:
                # A lone float is often a factor or a divisor, and near 0 it can make a run endless.
                members = [np.where(abs(v) < 1, np.sign(v), v).astype(v.dtype) for v in members]
            if integers != INTEGERS[-1] and (meant := _by_name(x, shape, length)) is not None:
                members = [np.broadcast_to(meant, shape).astype(x.dtype.numpy(), order="C")] * 2
            if x.normalization and floats == ORDINARY:
                members = list(map(x.normalization.undone, members))
            elif x.declared and integers == INTEGERS[0] and floats == ORDINARY:
                members = [_across_range(x, member, random, seed) for member in members]
            members = list(map(x.within_range, members))
            feed[x.name] = members if x.is_sequence else members[0]
        yield feed


def _across_range(x: Input, usual: Array, random: np.random.Generator, seed: int) -> Array:
    """Values from all over the declared range, both ends included."""
    assert x.declared
    low, high = x.declared
    if x.dtype == ir.DataType.BOOL:
        return np.asarray((usual | bool(low)) & bool(high))
    if math.inf in (-low, high):  # the usual values, moved into the range if they lie outside
        if low <= usual.min(initial=0) and usual.max(initial=0) <= high:
            return usual
        moved = low + np.abs(wide(usual)) if high == math.inf else high - np.abs(wide(usual))
        return np.asarray(np.clip(moved, *_ends(x))).astype(usual.dtype)
    if not x.dtype.is_integer():
        values = np.asarray(random.uniform(low / 2, high / 2, usual.shape) * 2).astype(usual.dtype)
    elif _by_name(x, usual.shape, 1) is not None and seed % 2 == 0:
        return usual  # every other feed is what the input's name suggests
    else:
        high = min(high, x.rows - 1) if x.rows and low < x.rows else high
        wide_type = np.uint64 if high >= 2**63 else np.int64
        values = np.asarray(random.integers(int(low), int(high), usual.shape, wide_type, True))
        values = values.astype(usual.dtype)
    if values.size:
        values.flat[0], values.flat[-1] = (low, high) if seed % 2 else (high, low)
    return values


def _by_name(x: Input, shape: tuple[int, ...], length: int) -> Array | None:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", x.name).lower()))
    if "mask" in words and len(shape) == 2:
        mask = np.ones(shape)
        mask[1:, max(1, shape[1] - 2) :] = 0  # padding, but never a whole row
        return mask
    if not x.dtype.is_integer():
        return None
    if words & {"position", "positions"} and shape:
        return np.arange(shape[-1])
    if words & {"length", "lengths", "len", "lens"}:
        return np.array(length)
    return np.array(_SAMPLE_RATE) if words & {"sr", "rate"} else None
