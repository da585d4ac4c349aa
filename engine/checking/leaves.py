"""The inputs and initializers of a case: their shapes, and their first values."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx_ir import DataType

from onnx_rules.dsl import patterns as p

from ..harness import random_values
from ..harness.arrays import Array, floating
from ..operators import Trait, having
from .case import UNKNOWN, Declared, Leaf, NoCase, Shape, Want
from .choices import Choices
from .sizes import SIZES

if TYPE_CHECKING:
    from .case_maker import CaseMaker

_CONSTANT_MOODS = ("positive", "ordinary", "ordinary", "ordinary", "ties", "own", "one", "zero")
_MOST_ELEMENTS = 30_000
_MOST_IF_STRETCHED = 300_000
#: Which sizes of the inputs a model declares. With "batch", all but the first.
SHAPE_STYLES = ("static",) * 8 + ("some", "some", "named", "batch", "?", "...")


class Leaves:
    def __init__(self, maker: CaseMaker) -> None:
        self._maker = maker
        self._hints, self._pins, self._choices = maker.hints, maker.pins, maker.choices
        self.made: list[Leaf] = []

    def constant(self, value: Any, want: Want) -> str:
        """A number or list that the pattern has written out."""
        array = _array(value, want.dtype)
        if not array.ndim and want.shape:
            is_unusual = not want.fixed and self._choices.rarely(f"spread {len(self.made)}", 8)
            if want.fixed or is_unusual == want.broadcasts:
                array = np.full(want.shape, array)
        return self._add(Leaf(self._maker.fresh("c"), array, True, array.shape, fixed=True))

    def named(self, name: str, want: Want) -> str:
        """A new input or initializer for one of the rule's names."""
        pin = self._pins.tensors.get(name.partition("[")[0])
        given = UNKNOWN if pin else self._maker.known(p.Bind(self._hints.rule.span, name))
        if pin:
            is_open = pin.takes_any_shape and want.value is None and not want.rigid
            shape = self._wished_shape(name, want) if is_open else want.shape
            shape = pin.shape(name, self._choices, shape)
            if want.value is not None and want.value.shape != shape:
                want = replace(want, value=np.resize(want.value, shape))
            keeps_type = want.has_one_type and not self._pins.exact
            want = replace(want, dtype=want.dtype if keeps_type else pin.dtype, shape=shape)
            want = want if pin.value is None else replace(want, value=pin.filled(shape))
        elif given is not UNKNOWN and given is not None:
            value = _array(given, want.dtype)
            if not value.ndim and name not in self._pins.names:
                value = np.full(want.shape, value)
            want = replace(want, shape=value.shape, value=value)
        elif want.value is None and not want.rigid:
            want = replace(want, shape=self._wished_shape(name, want))
        constant = (
            pin.constant if pin else name in self._pins.names or self._is_constant(name, want)
        )
        sample = self._sample(name, want, constant)
        declared = self._declared(sample.shape, want.fixed)
        is_symbolic = pin and not pin.takes_any_shape and pin.dimensions != sample.shape
        if pin and (self._pins.exact or is_symbolic):
            declared = pin.dimensions
        fixed = want.fixed or (pin is not None and pin.value is not None and self._pins.exact)
        return self._add(
            Leaf(self._maker.fresh(name), sample, constant, declared, fixed, want.bounds)
        )

    def _wished_shape(self, name: str, want: Want) -> Shape:
        shape, wished = want.shape, self._maker.guard_hint(name, "shape")
        if isinstance(wished, list) and all(type(size) is int and size >= 0 for size in wished):
            return tuple(wished)
        if self._maker.guard_hint(name, "size") == 1:
            shape = (1,) * len(shape)
        rank = self._maker.guard_hint(name, "rank")
        if type(rank) is int and 0 <= rank <= 8:
            shape = self._maker.with_rank(shape, rank)
        return self._stretched(name, shape) if want.free and not want.fixed else shape

    def _stretched(self, name: str, shape: Shape) -> Shape:
        """The shape with the sizes that the search has set. Beside a long axis, others shrink."""
        sizes = self._choices.override(name, shape)
        if sizes == shape or math.prod(sizes) <= _MOST_ELEMENTS // 10:
            return sizes
        most = 2 if max(sizes) < 1000 else 1
        shorter = [min(n, most) if n <= max(SIZES) else n for n in shape]
        return self._choices.override(name, shorter)

    def _is_constant(self, name: str, want: Want) -> bool:
        if want.is_often_input:
            return self._choices.pick(f"constant {name}", (False, True))
        likely = want.fixed or name.partition("[")[0] in self._hints.read
        return likely != self._choices.rarely(f"constant {name}", 10 if likely else 6)

    def _sample(self, name: str, want: Want, constant: bool) -> Array:
        if want.value is not None:
            return want.value.astype(want.dtype.numpy())
        most = _MOST_IF_STRETCHED if self._choices.has_overrides else _MOST_ELEMENTS
        if math.prod(want.shape) > most and (self._choices.has_overrides or not self._pins.exact):
            raise NoCase("the model is too large")
        dtype, distribution, seed = want.dtype.numpy(), "positive", 0
        if constant:
            # Bounds and masks may be anything. Weights that were would drown each result.
            weight = any(
                node.signature.name in having(Trait.MULTIPLIES) for node in self._hints.nodes
            )
            distributions = _CONSTANT_MOODS + (() if weight else ("large", "infinite", "tiny"))
            distribution = self._choices.pick(f"mood {name}", distributions)
            seed = self._choices.pick(f"seed {name}", range(64))
        own = random_values.around(self._hints.numbers, dtype) if distribution == "own" else None
        values = random_values.within(
            random_values.pool(dtype, distribution) if own is None else own, want.bounds
        )
        if not len(values):
            values = random_values.within(random_values.pool(dtype, "ordinary"), want.bounds)
        if not len(values):
            raise NoCase(f"{name} has no valid value")
        rng = np.random.default_rng(zlib.crc32(name.encode(), seed))
        sample = random_values.draw(rng, values, want.shape)
        return with_infinity(name, sample, self._choices, want.bounds) if constant else sample

    def _declared(self, shape: Shape, fixed: bool) -> Declared:
        style = self._choices.pick("shapes", SHAPE_STYLES)
        if style == "static" or fixed:
            return shape
        if style == "...":
            return None
        if style == "batch":
            return (*(f"n{n}" for n in shape[:1]), *shape[1:])
        hidden = {n for n in shape if style == "named" or self._choices.rarely(f"hide {n}", 2)}
        return tuple(n if n not in hidden else None if style == "?" else f"n{n}" for n in shape)

    def _add(self, leaf: Leaf) -> str:
        self.made.append(leaf)
        self._maker.values[leaf.name] = leaf.sample
        return leaf.name


def with_infinity(
    name: str, sample: Array, choices: Choices, bounds: random_values.Interval | None = None
) -> Array:
    """Now and then a constant has one infinite element: more would turn most results to NaN."""
    if not (floating(sample) and sample.size):
        return sample
    sign = choices.pick(f"infinite {name}", (0,) * 30 + (1, -1))
    if not sign or not len(random_values.within(np.array([sign * np.inf]), bounds)):
        return sample
    changed = sample.copy()
    changed.flat[choices.pick(f"place in {name}", range(sample.size))] = sign * np.inf
    return changed


def _array(value: Any, dtype: DataType) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.array(value, dtype.numpy())
    except (OverflowError, TypeError, ValueError):
        raise NoCase(f"{dtype.name.lower()} cannot hold {value}") from None
