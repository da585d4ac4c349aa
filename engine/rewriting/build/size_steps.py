"""Finds short ways to compute a list of sizes from the values at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from typing import Any, TypeAlias

import onnx_ir as ir

from ...operators.inference import all_numbers, numbers
from ...operators.shapes import Dim, Symbolic, dims
from ...operators.shapes.fact import Shape
from ...operators.shapes.polynomial import exact_quotient, operands_of, terms_of
from .builder import Builder

_FIRST_OPSET_WITH_SHAPE_RANGE = 15

Constant: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True)
class SizeStep:
    """A node that is yet to be built. Equal steps are built once."""

    operator: str
    inputs: tuple[Recipe, ...]
    attributes: tuple[tuple[str, int], ...] = ()


Recipe: TypeAlias = SizeStep | ir.Value | Constant


def parts(recipe: Recipe) -> set[Recipe]:
    inner = recipe.inputs if isinstance(recipe, SizeStep) else ()
    return {recipe}.union(*map(parts, inner))


def cost(recipe: Recipe) -> int:
    return sum(isinstance(part, SizeStep) for part in parts(recipe))


def build(recipe: Recipe, builder: Builder) -> ir.Value:
    if isinstance(recipe, SizeStep):
        inputs = [build(part, builder) for part in recipe.inputs]
        made: ir.Value = builder.op(recipe.operator, *inputs, **dict(recipe.attributes))
        return made
    given: Any = list(recipe) if isinstance(recipe, tuple) else recipe
    return builder.tensor(given, ir.DataType.INT64)


@dataclass
class Stock:
    """The int64 values that can be read at some point, and the tensors to take a Shape of."""

    opset: int
    scalars: dict[Dim, ir.Value] = field(default_factory=dict)
    vectors: dict[Shape, ir.Value] = field(default_factory=dict)
    tensors: dict[Shape, ir.Value] = field(default_factory=dict)
    #: Finds a tensor and its axis for a size that is not in stock.
    holder: Callable[[Dim], tuple[ir.Value, int] | None] = lambda size: None

    def scalar(self, size: Dim) -> Recipe | None:
        if not isinstance(size, Symbolic):
            return size
        return self.scalars.get(size) or _cheapest(self._scalar_recipes(size))

    def vector(self, sizes: Shape) -> Recipe | None:
        if all_numbers(sizes):
            return tuple(numbers(sizes))
        if sizes in self.vectors:
            return self.vectors[sizes]
        return _cheapest([self._whole(sizes), self._joined(sizes), *self._scaled(sizes)])

    def _shapes(self) -> Iterator[tuple[Shape, Recipe]]:
        yield from self.vectors.items()
        for shape, tensor in self.tensors.items():
            yield shape, SizeStep("Shape", (tensor,))

    def _scalar_recipes(self, size: Symbolic) -> Iterator[Recipe | None]:
        for sizes, recipe in self._shapes():
            if size in sizes:
                yield SizeStep("Gather", (recipe, sizes.index(size)))
        for base, value in self.scalars.items():
            if line := _line(size, base):
                yield _affine(value, *line)

    def _whole(self, sizes: Shape) -> Recipe | None:
        """Picked out of one value."""
        found: list[Recipe | None] = []
        for shape, tensor in self.tensors.items():
            start = _find(sizes, shape)
            if shape == sizes:
                found.append(SizeStep("Shape", (tensor,)))
            elif start is not None and self.opset >= _FIRST_OPSET_WITH_SHAPE_RANGE:
                span = ("start", start), ("end", start + len(sizes))
                found.append(SizeStep("Shape", (tensor,), span))
        for shape, recipe in self._shapes():
            if all(size in shape for size in sizes):
                found.append(SizeStep("Gather", (recipe, tuple(map(shape.index, sizes)))))
        if len(sizes) == 1 and sizes[0] in self.scalars:
            found.append(SizeStep("Unsqueeze", (self.scalars[sizes[0]], (0,))))
        return _cheapest(found)

    def _joined(self, sizes: Shape) -> Recipe | None:
        """A Concat of numbers and of the runs between them."""
        pieces: list[Recipe | None] = []
        for _, group in groupby(sizes, lambda size: isinstance(size, int)):
            pieces += self._pieces(tuple(group))
        known = tuple(piece for piece in pieces if piece is not None)
        if len(known) < len(pieces):
            return None
        return known[0] if len(known) == 1 else SizeStep("Concat", known, (("axis", 0),))

    def _pieces(self, run: Shape) -> list[Recipe | None]:
        if all_numbers(run):
            return [tuple(numbers(run))]
        if run in self.vectors:
            return [self.vectors[run]]
        singles = [self._single(size) for size in run]
        whole = self._whole(run) if len(run) > 1 else None
        apart = SizeStep("Concat", tuple(single for single in singles if single is not None))
        if whole is not None and (None in singles or cost(whole) < cost(apart) - 1):
            return [whole]
        return singles

    def _single(self, size: Dim) -> Recipe | None:
        if not isinstance(size, Symbolic):
            return (size,)
        alone = (size,)
        found = self.vectors.get(alone) or _cheapest([self._whole(alone), *self._scaled(alone)])
        if found is None and (held := self.holder(size)):
            return SizeStep("Gather", (SizeStep("Shape", (held[0],)), (held[1],)))
        return found or self._computed(size)

    def _computed(self, size: Symbolic) -> Recipe | None:
        """From its parts, by sums, products and quotients."""
        if dims.atom_of(size):
            operands = operands_of(size, "floordiv")
            is_natural = operands and all(dims.at_least(part, 0) for part in operands)
            return _chain("Div", map(self._single, operands)) if is_natural else None
        terms = []
        for monomial, factor in sorted(size.terms.items()):
            factors = [self._single(Symbolic({(atom,): 1})) for atom in monomial]
            terms.append(
                _chain("Mul", factors if factor == 1 and factors else [*factors, (factor,)])
            )
        return _chain("Add", terms)

    def _scaled(self, sizes: Shape) -> Iterator[Recipe | None]:
        """Each a multiple of one size, plus a number."""
        singles = {shape[0]: value for shape, value in self.vectors.items() if len(shape) == 1}
        for base, value in (self.scalars | singles).items():
            lines = [line for size in sizes if (line := _line(size, base))]
            if len(lines) == len(sizes):
                factors, offsets = zip(*lines, strict=True)
                yield _affine(value, factors, offsets)


def _cheapest(recipes: Iterator[Recipe | None] | Sequence[Recipe | None]) -> Recipe | None:
    return min((recipe for recipe in recipes if recipe is not None), key=cost, default=None)


def _chain(operator: str, operands: Iterable[Recipe | None]) -> Recipe | None:
    def joined(a: Recipe | None, b: Recipe | None) -> Recipe | None:
        return None if a is None or b is None else SizeStep(operator, (a, b))

    return reduce(joined, operands)


def _find(run: Shape, sizes: Shape) -> int | None:
    return next((at for at in range(len(sizes)) if sizes[at : at + len(run)] == run), None)


def _line(size: Dim, base: Dim) -> tuple[int, int] | None:
    """The numbers with `size == factor * base + offset`."""
    if not isinstance(size, Symbolic):
        return 0, size
    if not isinstance(base, Symbolic) or _monomials(size.terms) != _monomials(base.terms):
        return None
    factor = exact_quotient(size - terms_of(size).get((), 0), base - terms_of(base).get((), 0))
    if not isinstance(factor, int):
        return None
    return factor, numbers([size - factor * base])[0]


def _monomials(terms: Mapping[Any, int]) -> set[Any]:
    return terms.keys() - {()}


def _affine(base: Recipe, factors: Constant, offsets: Constant) -> Recipe:
    """At least one node, which gives the result the shape of the numbers."""

    def differs(constant: Constant, neutral: int) -> bool:
        return set(constant if isinstance(constant, tuple) else [constant]) != {neutral}

    if not differs(factors, 1):
        return SizeStep("Add", (base, offsets))
    product = SizeStep("Mul", (base, factors))
    return SizeStep("Add", (product, offsets)) if differs(offsets, 0) else product
