"""Indices into a freed dimension."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...graph.traversal import ancestors
from ...operators import Trait, having
from ...operators.computation import Array
from ...operators.shapes import Dim, dims
from .edits import Edit, SizeBuilder
from .patterns import counting_axis
from .reshapes import line_up, size_of
from .sizes import BakedError, Extent, Sizes, operand
from .stretching import Stretcher

_INT64 = ir.DataType.INT64
_INDEX_ARITHMETIC = having(Trait.SIZE_MATH | Trait.REARRANGES | Trait.CASTS) - having(
    Trait.JUMPS
) | {"Where"}


def follow(sizes: Sizes, stretcher: Stretcher, node: ir.Node) -> list[Edit]:
    data, indices = operand(node, 0), operand(node, 1)
    extents, array = sizes.extents(data), sizes.contents(indices)
    axes = indexed_axes(sizes, node)
    if not any(extents[axis].is_free for axis in axes):
        return []
    if array is not None and (edit := _every_element(sizes, node, axes, array)):
        return [edit]
    grown = {}
    for column, axis in enumerate(axes):
        if array is not None and extents[axis].is_free and extents[axis].old != 1:
            picks = array[..., column] if node.op_type.endswith("ND") else array
            grown.update(_counting(sizes, node, picks, extents[axis]))
    if grown:
        return [stretcher.grow(node, 1, grown)]
    rows = (_by_rows(sizes, node, column, axis) for column, axis in enumerate(axes))
    return [edit for edit in rows if edit][:1]


def indexed_axes(sizes: Sizes, node: ir.Node) -> list[int]:
    rank, shape = len(sizes.extents(node.inputs[0])), sizes.new.shape(operand(node, 1))
    if not node.op_type.endswith("ND"):
        return [node.attributes.get_int("axis", 0) % rank] if rank else []
    first = node.attributes.get_int("batch_dims", 0)
    count = shape[-1] if shape and isinstance(shape[-1], int) else 0
    return list(range(first, min(first + count, rank)))


def _every_element(sizes: Sizes, node: ir.Node, axes: list[int], array: Array) -> Edit | None:
    """A Gather that counts through a flattened tensor, and so only gives it a shape again."""
    data, indices = operand(node, 0), operand(node, 1)
    whole, factors = sizes.extents(data)[axes[0]], sizes.factors(data, axes[0])
    if node.op_type != "Gather" or len(factors) < 2 or array.size != whole.old:
        return None
    if dims.product(sizes.new.shape(indices) or ()) == whole.size:
        return None
    groups = line_up(factors, array.shape)
    if groups is None or (array.ravel() != np.arange(array.size)).any():
        return None

    def build(builder: SizeBuilder) -> ir.Value:
        flat = builder.count(whole.size, 0, 1, ir.DataType.from_numpy(array.dtype))
        return builder.tensor(
            builder.op("Reshape", flat, builder.vector(list(map(size_of, groups))))
        )

    return Edit("free_arange", node, 1, build)


def _counting(sizes: Sizes, node: ir.Node, picks: Array, extent: Extent) -> dict[int, Dim]:
    """The axis of constant indices that counts through a freed dimension and is yet to grow."""
    indices = operand(node, 1)
    axis = counting_axis(picks, extent.old)
    if axis is not None:
        now = sizes.extents(indices)
        return {} if now[axis].is_free or size_of(now) == extent.size else {axis: extent.size}
    follows = any(part.op_type in ("Shape", "Size") for part in ancestors([indices]))
    if (follows and not sizes.new.is_constant(indices)) or not isinstance(extent.old, int):
        return {}
    last = extent.old - (1 if picks.size == 1 else 2)
    if picks.max(initial=0) >= max(last, 1) or picks.min(initial=0) <= -extent.old:
        raise BakedError(
            node,
            f"constant indices reach across a dimension of {extent.old}, "
            f"and it is ambiguous where they should point in one of {extent.size}",
        )
    return {}


def _picks_rows(sizes: Sizes, indices: ir.Value) -> bool:
    """Whether indices are the caller's, or hold a count of the rows already."""
    if indices.is_graph_input():
        return True
    values = [indices]
    for value in values:
        node = value.producer()
        if node is None:
            continue
        counts = node.op_type == "Range" and sizes.ones_in((sizes.new.shape(value) or (1,))[0])
        if counts or node.op_type == "NonZero":
            return True
        if node.op_type in _INDEX_ARITHMETIC:
            values += (source for source in node.inputs if source and source not in values)
    return False


def _by_rows(sizes: Sizes, node: ir.Node, column: int, axis: int) -> Edit | None:
    """`x[arange(batch), ...]` leaves only a 0 behind at a batch of 1: add the rows' offsets."""
    data, indices = operand(node, 0), operand(node, 1)
    (batch, *rest), is_grid = sizes.factors(data, axis), node.op_type.endswith("ND")
    size, shape = sizes.extents(data)[axis].size, sizes.new.shape(indices) or ()
    if not sizes.ones_in(size) or not (rest or is_grid) or _picks_rows(sizes, indices):
        return None
    places = shape[:-1] if is_grid else shape
    if batch.old != 1 or not (batch.size in places or places[:1] == (1,)):
        raise BakedError(node, f"it is ambiguous which rows of {size} the indices should pick")
    place = places.index(batch.size) if batch.size in places else 0
    strides: list[Dim] = [0] * (len(indexed_axes(sizes, node)))
    strides[column] = size_of(rest)

    def build(builder: SizeBuilder) -> ir.Value:
        rows = builder.count(batch.size, place, len(shape), _INT64)
        offsets = builder.op("Mul", rows, builder.vector(strides))
        offsets = builder.cast(offsets, sizes.new.dtype(indices) or _INT64)
        return builder.tensor(builder.op("Add", indices, offsets))

    return Edit("free_rows", node, 1, build)
