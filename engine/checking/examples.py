"""What an `example` fixes in a case, and the variations around it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.rules import Example
from onnx_rules.dsl.terms import Term

from ..errors import UsageError
from ..operators.decline import Decline
from ..rewriting.build.evaluator import value_of
from .case import Declared, NoCase, Shape
from .choices import Choices
from .hints import RuleHints
from .sizes import SIZES

Sizes = tuple[Any, ...]  # numbers, or the names of symbolic sizes

NEW_SIZES = (*SIZES, 0)  # for a size of an example
_MOST_STRETCH = 300  # for the product of the large sizes that the search has set


@dataclass(frozen=True)
class Pin:
    """A tensor as an example gives it."""

    dtype: ir.DataType
    dimensions: Declared
    constant: bool
    value: Any
    takes_any_shape: bool = False

    def shape(self, name: str, choices: Choices, wanted: Shape) -> Shape:
        if self.takes_any_shape:
            return wanted
        if self.dimensions is None:
            return wanted if self.value is None else np.shape(self.value)
        return tuple(
            size if isinstance(size, int) else _size(size or f"{name} {axis}", choices)
            for axis, size in enumerate(self.dimensions)
        )

    def filled(self, shape: Shape) -> Any:
        try:
            array = np.asarray(self.value).astype(self.dtype.numpy())
            return np.full(shape, array) if array.size != np.prod(shape) else array.reshape(shape)
        except (OverflowError, TypeError, ValueError):
            raise NoCase(f"{self.value} does not fill the shape {list(shape)}") from None


@dataclass(frozen=True)
class Pins:
    tensors: Mapping[str, Pin] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    opset: int | None = None
    exact: bool = False  # the example itself, and no variation of it
    is_never: bool = False  # a near miss, so that computed tensors must have their shapes too

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([*self.tensors, *self.values])

    def fixes(self, name: str) -> bool:
        """Whether the name's shape or plain value is given."""
        pin = self.tensors.get(name)
        return not pin.takes_any_shape if pin else name in self.values

    @property
    def main_type(self) -> ir.DataType | None:
        tensors = sorted(self.tensors.values(), key=lambda pin: not pin.dtype.is_floating_point())
        return tensors[0].dtype if tensors else None


def pins_of(example: Example) -> Pins:
    tensors = {
        name: Pin(spec.dtype, spec.dimensions, spec.constant, spec.value and _value(spec.value))
        for name, spec in example.tensors.items()
    }
    values = {name: _value(term) for name, term in example.values.items()}
    return Pins(tensors, values, example.opset, exact=True, is_never=not example.must_fire)


def vary(pins: Pins, hints: RuleHints, choices: Choices) -> Pins:
    """Another element type, another size in place of one, near misses, and some names left free."""
    main = pins.main_type
    dtype = choices.pick("type", (main, main, main, *hints.data_types[:5]))
    written = (size for pin in pins.tensors.values() for size in pin.dimensions or ())
    sizes = sorted({size for size in written if isinstance(size, int) and size})
    old = choices.pick("resized", [0] * (2 * len(sizes) + 1) + sizes)
    proposal = [choices.pick("new size", NEW_SIZES) if size == old else size for size in sizes]
    new: dict[object, int] = dict(
        zip(sizes, _overridden("example", proposal, choices), strict=True)
    )
    names = [*pins.tensors, *pins.values]
    free = {name for name in names if choices.rarely(f"free {name}", len(names) + 2)}
    tensors = {
        name: Pin(
            dtype if dtype and pin.dtype == main and pin.dtype != ir.DataType.INT64 else pin.dtype,
            pin.dimensions and tuple(new.get(size, size) for size in pin.dimensions),
            pin.constant != choices.rarely(f"flip {name}", 4 * len(names)),
            pin.value,
        )
        for name, pin in pins.tensors.items()
        if name not in free
    }
    if choices.rarely("free shapes", 4):  # the recipes choose them, for the example's values
        tensors |= {
            name: replace(pin, dimensions=None, takes_any_shape=True)
            for name, pin in tensors.items()
            if np.size(pin.value) == 1
        }
    loose = [name for name, pin in tensors.items() if _may_bend(name, pin, hints)]
    # Without a schema nothing says which shapes are valid, and kernels take some that are not.
    if not all(node.signature.has_schema for node in hints.nodes):
        loose = []
    if one := choices.pick("bent", [None] * (len(loose) or 1) + loose):
        others = [pin.dimensions or () for name, pin in tensors.items() if name != one]
        shapes = near_miss_shapes(tensors[one].dimensions or (), others)
        tensors[one] = replace(tensors[one], dimensions=choices.pick("bent shape", shapes))
    values = {name: value for name, value in pins.values.items() if name not in free}
    whole = [name for name, x in values.items() if _has_near_misses(name, x)]
    if one := choices.pick("nudged", [None] * (2 * len(whole) or 1) + whole):
        (values[one],) = near_miss_list([values[one]], choices)
    lists = [name for name, pin in tensors.items() if _holds_positions(pin)]
    if one := choices.pick("nudged tensor", [None] * (2 * len(lists) or 1) + lists):
        tensors[one] = replace(tensors[one], value=_near_positions(tensors[one].value, choices))
    opset = pins.opset and choices.pick("own opset", (pins.opset, None, None))
    return replace(pins, tensors=tensors, values=values, opset=opset, exact=False)


def _may_bend(name: str, pin: Pin, hints: RuleHints) -> bool:
    """A scalar or a tensor with given contents keeps its shape, unless it is broadcast."""
    if name in hints.broadcast_operands and pin.dimensions is not None:
        return pin.value is None or np.size(pin.value) == 1
    return bool(pin.dimensions) and pin.value is None


def _holds_positions(pin: Pin) -> bool:
    is_index = pin.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    items = np.asarray(pin.value)
    return is_index and items.dtype.kind == "i" and items.ndim == 1


def _near_positions(items: list[int], choices: Choices) -> list[int]:
    """The list moved to the end of its axis, or by one; reversed; or with one number changed."""
    moved = [[n + by for n in items] for by in (-1 - max(items), 1, -1)]
    whole = choices.pick("nudged list", (*moved, items[::-1], None))
    return whole or near_miss_list(items, choices, "nudged tensor")


def _has_near_misses(name: str, value: Any) -> bool:
    """A 0 or a 1 is mostly a flag, for which other numbers have no meaning."""
    if type(value) is int:
        return value not in (0, 1) or "axis" in name
    return isinstance(value, list) and bool(value)


def near_miss_shapes(shape: Sizes, others: Sequence[Sizes] = ()) -> list[Sizes]:
    """The near misses of a shape, such as a guard has to turn away, with the likeliest first.

    Some are ways to broadcast to the longest of the `others`.
    """
    other = max(others, key=len, default=())
    found: list[Sizes] = [(1,) * (len(other) + 1 - len(shape)) + shape, (1, *shape)]
    found += [(size, *[1] * later) for later, size in enumerate(reversed(other))]
    found += [other, other[-2:], (), (2, *shape)]
    for axis, size in enumerate(shape):
        before, after = shape[:axis], shape[axis + 1 :]
        larger = size + 1 if isinstance(size, int) else 2
        middles = (1,), (larger,), (), (size, 1), (2, size), (2,)
        found += [(*before, *middle, *after) for middle in middles]
        found.append((*before, *after[:1], size, *after[1:]))
    return [near for near in dict.fromkeys(found) if near != shape]


def near_miss_list(items: list[Any], choices: Choices, label: str = "nudged") -> list[Any]:
    """A near miss of a list of whole numbers."""
    place = choices.pick(f"{label} place", range(len(items)))
    if isinstance(item := items[place], list) and item:
        return [
            *items[:place],
            near_miss_list(item, choices, f"{label} inner"),
            *items[place + 1 :],
        ]
    if type(item) is not int:
        return items
    other = choices.pick(
        f"{label} nudge", (-item or -1, -1, item - 1, item + 1, item - 3, item - 4)
    )
    return [*items[:place], other, *items[place + 1 :]]


def _size(symbol: str, choices: Choices) -> int:
    return _overridden(f"size {symbol}", [choices.pick(f"size {symbol}", (*SIZES, 0))], choices)[0]


def _overridden(name: str, proposal: list[int], choices: Choices) -> Shape:
    """One size of an example may stand on several axes, so the search may not make it as long."""
    sizes = choices.override(name, proposal)
    if math.prod(choices.long_overrides.values()) > _MOST_STRETCH:
        raise NoCase("the model is too large")
    return sizes


def _value(term: Term) -> Any:
    try:
        return value_of(term)
    except Decline as decline:
        place = f"{term.span.source.name}:{term.span.line}"
        raise UsageError(f"{place}: `{term.span.brief}` has no value: {decline}") from None
