"""Numbers in a model's arithmetic that equal a function of an old size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations

import numpy as np
import onnx_ir as ir

from ...graph.traversal import reads
from ...operators import Trait, record_of
from ...operators.computation import Array
from ...operators.shapes import dims
from . import formulas, idioms
from .choices import ConstantUse, constant_uses
from .formulas import Candidate, Formulas, candidates, equals, is_commonplace
from .leftovers import Leftover
from .sizes import Extent, Sizes

_MOST_ELEMENTS = 2**16  # of a constant that is looked at
_MOST_NUMBERS = 8  # a constant with more different numbers is a table or a weight
_LONGEST_LIST = 16  # that a formula is offered for

_OF_ANY_SIZE = (formulas.WHOLE, formulas.LAST, formulas.ROOT, formulas.HALF, formulas.CENTRE)
_OF_INPUTS = (*_OF_ANY_SIZE, formulas.DOUBLE, formulas.LOGARITHM, *formulas.ANGLES)
_OF_COUNTS = (formulas.WHOLE, formulas.LAST)
_OF_INTEGERS = (*_OF_COUNTS, formulas.HALF)

# These multiply, so a reciprocal counts too.
_SCALES = frozenset(["Mul", "Div", "MatMul", "Gemm", "Expand", "Where", "Range"])
_OFFSETS = frozenset(["Concat", "Mod", "Sum", "Equal"])
_SCALING_ATTRIBUTES = frozenset(["alpha", "scale", "spatial_scale", "value"])
_HAS_SCALE = frozenset(["Gemm", "Attention", "RoiAlign", "ConstantOfShape"])
_SUMS = Trait.REDUCTION | Trait.MATRIX


class NumberSearch:
    """Visit the nodes in order. A size counts only from where the data has had it."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        shapes = [
            sizes.extents(value) for value in sizes.model.graph.inputs if not value.is_initializer()
        ]
        self._batches = {
            extent
            for shape in shapes
            for axis, extent in enumerate(shape)
            if "batch" in str(extent.size).lower() or (axis == 0 and len(shape) >= 4)
        }
        # The last axis comes first, as the width does in a pair of coordinates.
        every = [e for shape in shapes for e in shape[::-1] if e not in self._batches]
        freed = list(dict.fromkeys(extent for extent in every if extent.is_free))
        self._of_inputs = candidates(freed, _OF_INPUTS)
        images = (sides for shape in shapes for sides in _sides(shape))
        self._of_inputs += [ratio for sides in images for ratio in _ratios(sides)]
        self._of_fixed = candidates({e for e in every if not e.is_free}, _OF_ANY_SIZE)
        #: For each value, the freed sizes of the data since it last changed its resolution.
        self._recent: dict[ir.Value, dict[Candidate, None]] = {}
        self._own: dict[tuple[tuple[Extent, ...], bool], dict[Candidate, None]] = {}

    def visit(self, node: ir.Node) -> Iterator[Leftover]:
        recent = self._follow(node)
        for use in self._operands(node):
            yield from self._examine(use, node, [*self._of_inputs, *recent])

    def _follow(self, node: ir.Node) -> dict[Candidate, None]:
        sizes, recent = self._sizes, dict[Candidate, None]()
        resamples = idioms.has_window(node) and any(map(sizes.is_free, node.outputs))
        for value in () if resamples else reads(node):
            recent |= self._recent.get(value) or self._of_shape(value)
        if record_of(node).has(_SUMS) and node.inputs and node.inputs[0] in sizes.fed:
            recent |= self._of_shape(node.inputs[0], is_summed=True)
        for value in node.outputs:
            recent |= self._of_shape(value)
        self._recent.update(dict.fromkeys(node.outputs, recent))
        held = {extent for value in node.outputs for extent in sizes.extents(value)}
        # Rows do not know how many they are, so a batch counts only once it is summed away.
        return {c: None for c in recent if not (c.extent in held and c.extent in self._batches)}

    def _of_shape(self, value: ir.Value | None, is_summed: bool = False) -> dict[Candidate, None]:
        shape = tuple(self._sizes.extents(value))
        if (shape, is_summed) not in self._own:
            freed = [extent for extent in shape[::-1] if extent.is_free]
            lengths = [extent for extent in freed if extent not in self._batches]
            areas = [lengths, *_sides(shape)]
            found = candidates(freed, _OF_ANY_SIZE)
            found += candidates(_products(areas), (*_OF_COUNTS, formulas.ROOT))
            if is_summed:
                found += candidates(_products(shape[at:] for at in range(len(shape))), _OF_COUNTS)
            self._own[shape, is_summed] = dict.fromkeys(found)
        return self._own[shape, is_summed]

    def _operands(self, node: ir.Node) -> Iterator[ConstantUse]:
        """The constants that the node combines with data, or gives out."""
        sizes, name = self._sizes, node.op_type
        varies = any(value in sizes.fed or sizes.is_free(value) for value in node.outputs)
        computes = name in _SCALES | _OFFSETS or record_of(node).has(Trait.SIZE_MATH)
        for use in constant_uses(sizes, node):
            if isinstance(use.constant, str):
                scales = name in _HAS_SCALE and use.constant in _SCALING_ATTRIBUTES
                if varies and (scales or name == "Clip"):
                    yield use
            elif use.constant in node.outputs:
                if use.constant.graph is sizes.model.graph:
                    yield use
            elif varies and computes and (name != "Expand" or use.constant is node.inputs[0]):
                yield use
        for value in node.inputs if varies and computes else ():
            if value and (core := unexpanded(value)) is not value and sizes.new.is_constant(core):
                yield ConstantUse(node, core)

    def _examine(
        self, use: ConstantUse, reader: ir.Node, possible: list[Candidate]
    ) -> Iterator[Leftover]:
        """`reader` is where the constant, or one that is computed from it, meets the data."""
        pending, seen = [use], {use}
        for use in pending:
            array = self._array(use)
            if array is None or idioms.explains(self._sizes, reader, array):
                continue
            if leftover := self._match(use, array, possible):
                yield leftover
                continue
            maker = None if isinstance(use.constant, str) else use.constant.producer()
            if maker is not None and record_of(maker).has(Trait.ELEMENTWISE):
                earlier = [ConstantUse(maker, value) for value in maker.inputs if value is not None]
                pending += (other for other in earlier if other not in seen)
                seen.update(earlier)

    def _array(self, use: ConstantUse) -> Array | None:
        array: Array | None
        if isinstance(use.constant, str):
            given = use.node.attributes[use.constant].value
            is_tensor = isinstance(given, ir.TensorProtocol)
            array = given.numpy() if is_tensor else np.array(given, np.float32)
        else:
            stored = self._sizes.stored(use.constant)
            array = None if stored is None or stored.size > _MOST_ELEMENTS else np.asarray(stored)
        return None if array is None or array.dtype.kind in "bcOSU" else array

    def _match(self, use: ConstantUse, array: Array, possible: list[Candidate]) -> Leftover | None:
        numbers = [x for x in np.unique(array).astype(float).tolist() if not is_commonplace(x)]
        counts_up = array.size > 2 and np.array_equal(array.ravel(), np.arange(array.size))
        if counts_up or not 0 < len(numbers) <= _MOST_NUMBERS:
            return None
        integral, name = array.dtype.kind in "iu", use.node.op_type
        if integral:
            # A test for equality is mostly one for an id, but a loop's may be for the last index.
            tests_id = name == "Equal" and use.node.graph is self._sizes.model.graph
            forms = (formulas.WHOLE,) if tests_id else _OF_INTEGERS
            possible = [candidate for candidate in possible if candidate.form in forms]
        inverts = name in _SCALES or name in _HAS_SCALE

        def fitting(number: float, among: list[Candidate]) -> list[Candidate]:
            return [
                c
                for c in dict.fromkeys(among)
                if equals(abs(number), c.number, array.dtype)
                or (inverts and equals(abs(number), 1 / c.number, array.dtype))
            ]

        matches = {x: found for x in numbers if (found := fitting(x, possible))}
        others = [x for x in numbers if x not in matches and not fitting(x, self._of_fixed)]
        if not matches or len(others) > len(matches):
            return None
        return _leftover(use, array, matches, Formulas(self._sizes, integral))


def unexpanded(value: ir.Value) -> ir.Value:
    node = value.producer()
    return (node.inputs[0] or value) if node and node.op_type == "Expand" else value


def _leftover(
    use: ConstantUse, array: Array, matches: dict[float, list[Candidate]], writer: Formulas
) -> Leftover:
    items = array.astype(float).ravel().tolist()
    alternatives = {
        number: list(dict.fromkeys(writer.of(c, number) for c in found if c.form == found[0].form))
        for number, found in matches.items()
    }
    first = next(number for number in items if number in matches)
    question = f"holds {first:g} for {' or '.join(alternatives[first][:2])}"
    if len(items) > _LONGEST_LIST:
        is_uniform = len(set(items)) == 1
        return Leftover(use, question, alternatives[first][0] if is_uniform else None)
    texts = []
    for index, number in enumerate(items):
        options = alternatives.get(number, [f"{number:.9g}"])[:2]
        texts.append(options[index % len(options)])  # equal sides alternate, as x and y do
    return Leftover(use, question, texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]")


def _sides(shape: Sequence[Extent]) -> list[Sequence[Extent]]:
    """The spatial axes of an image, whose channels come last if they are few and fixed."""
    if len(shape) < 4:
        return []
    has_channels_last = shape[-1].size in idioms.CHANNELS and shape[1].size not in idioms.CHANNELS
    return [shape[1:-1] if has_channels_last else shape[2:]]


def _ratios(sides: Sequence[Extent]) -> Iterator[Candidate]:
    for a, b in permutations(sides, 2):
        known = isinstance(a.old, int) and isinstance(b.old, int) and a.old > b.old > 1
        if known and (a.is_free or b.is_free):
            ratio = Candidate(formulas.WHOLE, a, b)
            if not is_commonplace(ratio.number):
                yield ratio


def _products(groups: Iterable[Iterable[Extent]]) -> Iterator[Extent]:
    for group in map(list, groups):
        if sum(extent.old != 1 for extent in group) > 1 and any(e.is_free for e in group):
            yield Extent(dims.product(e.size for e in group), dims.product(e.old for e in group))
