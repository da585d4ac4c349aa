"""Common uses of a number that have nothing to do with a freed size, even if they equal one.

Each is recognized by where the number flows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import onnx_ir as ir

from ...graph.traversal import readers
from ...operators import Trait, record_of
from ...operators.computation import Array
from ...operators.shapes import dims
from ...operators.ties import is_summed_over, ties
from . import formulas
from .formulas import Form, equals
from .sizes import Sizes

_MOST_STEPS = 64  # nodes that are looked at around one use
_ROOTS = formulas.ROOT, formulas.FOURTH_ROOT
_PASSES_ON = Trait.ELEMENTWISE | Trait.VIEW
_MOVES = frozenset(["Transpose", "Slice", "Split", "Concat", "Expand", "RotaryEmbedding"])
_PIXEL_RANGES = 127.5, 128, 255, 256
CHANNELS = 1, 3, 4
_RELU6 = 6


def has_window(node: ir.Node) -> bool:
    return "Conv" in node.op_type or "kernel_shape" in node.attributes


def explains(sizes: Sizes, node: ir.Node, array: Array) -> bool:
    """Whether the constant that a node combines with its data is one of these idioms."""
    if not array.size or (array != array.flat[0]).any():
        return False
    number = abs(float(array.flat[0]))

    def is_one_of(numbers: Iterable[float]) -> bool:
        return any(equals(number, x, array.dtype) for n in numbers for x in (n, 1 / n))

    return (
        (is_one_of([_RELU6, _RELU6 / 2]) and _is_activation(sizes, node))
        or (is_one_of(_PIXEL_RANGES) and _is_image(sizes, node, is_one_of([128, 256])))
        or is_one_of(form.of(width) for form, width in _fixed_widths(sizes, node) if width > 1)
    )


def _is_activation(sizes: Sizes, node: ir.Node) -> bool:
    """ReLU6, and the hard sigmoid `Clip(x + 3, 0, 6) / 6` with what is built from it."""
    if _is_relu6(sizes, node):
        follows = _reached(node, _after)
        shifted = any(maker.op_type == "Add" for maker in _before(node))
        return shifted or sizes.is_free(node.outputs[0]) or any(map(_mixes, follows))
    near = [*_after(node)] if node.op_type == "Add" else [*_before(node)]
    if node.op_type != "Add":
        near += [far for maker in near if maker.op_type == "Mul" for far in _before(maker)]
    return any(_is_relu6(sizes, other) for other in near)


def _is_relu6(sizes: Sizes, node: ir.Node) -> bool:
    if node.op_type not in ("Clip", "Min"):
        return False
    limits = [sizes.new.constant(value) for value in node.inputs if value is not None]
    limits.append(np.asarray(node.attributes.get_float("max", 0)))
    return any(limit is not None and bool((limit == _RELU6).all()) for limit in limits)


def _is_image(sizes: Sizes, node: ir.Node, only_as_input: bool) -> bool:
    """Pixels on their way in from an input, or out to an output, with no layer in between."""
    shape = sizes.extents(node.outputs[0])
    channels = [extent.size for extent in (*shape[-3:-2], *shape[-1:])]
    if len(shape) < 3 or not sizes.is_free(node.outputs[0]) or node.outputs[0] not in sizes.fed:
        return False
    if not any(size in CHANNELS for size in channels):
        return False
    if any(other.op_type == "GridSample" for other in _reached(node, _after)):
        return False
    return not only_as_input or not any(map(_mixes, _reached(node, _before)))


def _mixes(node: ir.Node) -> bool:
    return record_of(node).has(Trait.LAYER)


def _fixed_widths(sizes: Sizes, node: ir.Node) -> Iterator[tuple[Form, int]]:
    """The fixed sizes that a factor here may be made of: a head's, an embedding's, a sum's."""
    earlier = list(_reached(node, _before))
    for other in earlier:
        if other.op_type == "Gather" and other.inputs[0] not in sizes.fed:
            width = (sizes.new.shape(other.outputs[0]) or (0,))[-1]
            yield from [(formulas.ROOT, width)] if isinstance(width, int) else []
        elif record_of(other).has(Trait.REDUCTION):
            before, after = (sizes.new.shape(v) for v in (other.inputs[0], other.outputs[0]) if v)
            if before is not None and after is not None and 0 not in after:
                count = dims.product(before) // dims.product(after)
                forms = formulas.WHOLE, formulas.LAST, formulas.ROOT
                yield from ((form, count) for form in forms if isinstance(count, int))
    for other in (node, *earlier, *_reached(node, _after)):
        yield from ((form, width) for width in _head_sizes(sizes, other) for form in _ROOTS)


def _head_sizes(sizes: Sizes, node: ir.Node) -> Iterator[int]:
    """The fixed lengths along which a node multiplies two computed tensors."""
    if len(node.inputs) < 2 or not sizes.fed.issuperset(node.inputs[:2]):
        return
    site, widths = sizes.site(node), []
    if node.op_type == "Attention" and (shape := site.input(0).shape):
        widths = [shape[-1] // (site.get("q_num_heads") or 1) if len(shape) == 3 else shape[-1]]
    elif node.op_type in ("MatMul", "Gemm", "Einsum"):
        members = (member for tie in ties(site) for member in tie)
        summed = (m for m in members if node.op_type == "Einsum" or is_summed_over(site, m))
        widths = [site.shape(member.input)[member.axis] for member in summed]
    yield from (width for width in widths if isinstance(width, int))


def _before(node: ir.Node) -> Iterator[ir.Node]:
    data = node.inputs[:1] if record_of(node).has(Trait.VIEW | Trait.STEERED) else node.inputs
    return filter(None, (value.producer() for value in data if value is not None))


def _after(node: ir.Node) -> Iterator[ir.Node]:
    return (reader for value in node.outputs for reader in readers(value))


def _reached(node: ir.Node, step: Callable[[ir.Node], Iterator[ir.Node]]) -> Iterator[ir.Node]:
    """The first nodes in one direction that do more than move elements or act on each alone."""
    pending, seen = [node], {node}
    for current in islice(pending, _MOST_STEPS):
        for other in step(current):
            if other not in seen:
                seen.add(other)
                if other.op_type in _MOVES or record_of(other).has(_PASSES_ON):
                    pending.append(other)
                else:
                    yield other
