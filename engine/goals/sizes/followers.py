"""Expand, lists of sizes, Squeeze and means of a value that has freed dimensions."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...operators.shapes import Dim, dims
from .edits import Edit, SizeBuilder
from .sizes import SMALL, AmbiguousNumberError, BakedError, Sizes, operand, source_of
from .slices import with_entry
from .stretching import AxisUse, Stretcher


def expand(sizes: Sizes, stretcher: Stretcher, node: ir.Node) -> list[Edit]:
    entries, extents = sizes.site(node).input(1).elements or (), sizes.extents(operand(node, 0))
    for position in range(-min(len(entries), len(extents)), 0):
        entry, extent = entries[position], extents[position]
        if extent.old == 1 or entry is None:
            continue
        if extent.is_free and entry == extent.old and None not in entries:
            return [Edit.target("free_target", node, 1, with_entry(entries, position, extent.size))]
        result = sizes.old.facts.of(operand(node, 1)).elements or entries
        if not extent.is_free and entry != extent.size and result[position] == extent.old:
            return stretcher.plan(AxisUse(node, 0, len(extents) + position), entry)
    return []


def target(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """An axis that was not resized is not resized now."""
    site, sizing, extents = sizes.site(node), sizes.sizing(node), sizes.extents(operand(node, 0))
    if not (extents and sizing and sizing.target):
        return []
    index, axes = sizing.target(site)
    entries = site.input(index).elements or ()
    for position, (axis, entry) in enumerate(zip(axes, entries, strict=False)):
        if extents[axis].is_free and entry == extents[axis].old and None not in entries:
            grown = with_entry(entries, position, extents[axis].size)
            return [Edit.target("free_target", node, index, grown)]
    return []


def squeeze(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """Without axes, the rank of the result would depend on the sizes."""
    data, site = operand(node, 0), sizes.site(node)
    if not sizes.is_free(data) or site.has(1) or site.get("axes"):
        return []
    extents = sizes.extents(data)
    axes = [axis for axis, extent in enumerate(extents) if extent.old == 1]
    for axis in (axis for axis in axes if extents[axis].is_free):
        raise BakedError(node, f"the dimension {extents[axis].size} is removed, as it was 1")

    def build(builder: SizeBuilder) -> ir.Value:
        return builder.tensor(builder.op("Squeeze", data, axes)) if axes else data

    return [Edit("free_squeeze", node, 0, build, is_result=True)]


def mean(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """A sum over freed dimensions, divided by their old size or multiplied by its reciprocal."""
    divides = node.op_type == "Div"
    for index in (1,) if divides else (0, 1):
        total, factor = source_of(operand(node, 1 - index)).producer(), operand(node, index)
        if total is None or total.op_type != "ReduceSum" or not sizes.new.is_constant(factor):
            continue
        before, after = sizes.extents(total.inputs[0]), sizes.extents(total.outputs[0])
        count, old = (
            dims.product(e[i] for e in before) // dims.product(e[i] for e in after) for i in (0, 1)
        )
        array = sizes.contents(factor)
        if isinstance(count, int) or not isinstance(old, int) or array is None or array.size != 1:
            continue
        number = float(array.item())
        if old > 1 and np.isclose(number, old if divides else 1 / old, rtol=1e-3, atol=0):
            return [_mean_edit(node, index, count)]
        fewer = old - 1  # as in an unbiased variance
        if fewer > SMALL and np.isclose(number, fewer if divides else 1 / fewer, rtol=1e-3, atol=0):
            reason = f"it is ambiguous whether {fewer} stands for {count - 1}"
            raise AmbiguousNumberError(node, reason)
    return []


def _mean_edit(node: ir.Node, index: int, count: Dim) -> Edit:
    def build(builder: SizeBuilder) -> ir.Value:
        number = builder.number(count, operand(node, index))
        return builder.tensor(number if node.op_type == "Div" else builder.op("Div", 1, number))

    return Edit("free_mean", node, index, build)
