"""A pool whose window is as long as a freed dimension was."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ...graph.traversal import is_used, readers
from ...operators import Trait, record_of
from ...operators.inference import Inference
from .edits import Edit, SizeBuilder
from .sizes import SMALL, BakedError, Sizes, operand

_REDUCTIONS = {
    ("MaxPool", None): "ReduceMax",
    ("AveragePool", None): "ReduceMean",
    ("LpPool", 1): "ReduceL1",
    ("LpPool", 2): "ReduceL2",
}


def window(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """It stays one window over the whole axis, unless the model shows that it is meant to slide."""
    site, data = sizes.site(node), operand(node, 0)
    extents, whole = sizes.extents(data)[2:], _whole_axes(sizes, node)
    freed = [axis for axis in whole if extents[axis].is_free and extents[axis].old != 1]
    if not freed or _slides_elsewhere(sizes, node):
        return []
    # Halving is so common that it counts as global only if the axis is then shaped away.
    kernel, strides = site.get("kernel_shape"), site.get("strides")
    halves = strides and all(kernel[axis] == strides[axis] == SMALL for axis in freed)
    if halves and not any(record_of(r).has(Trait.VIEW) for r in readers(node.outputs[0])):
        return []
    reduction = _REDUCTIONS.get((node.op_type, site.get("p")))
    is_global = len(whole) == len(extents)
    if any(map(is_used, node.outputs[1:])) or not (reduction or is_global):
        size = extents[freed[0]].size
        raise BakedError(node, f"its window is as long as {size} was, and cannot follow it")
    # The global pools take only floats, and runtimes lack the newer GlobalLpPool.
    has_global = node.op_type != "LpPool" and site.dtype and site.dtype.is_floating_point()

    def build(builder: SizeBuilder) -> ir.Value:
        if is_global and (has_global or not reduction):
            power = {} if reduction else {"p": site.get("p")}
            return builder.tensor(builder.op(f"Global{node.op_type}", data, **power))
        reduced = builder.op(str(reduction), data, [axis + 2 for axis in whole], keepdims=1)
        rest = _without(site, whole)
        if set(rest["kernel_shape"] + rest["strides"]) == {1} and not any(site.get("pads", ())):
            return builder.tensor(reduced)
        return builder.tensor(builder.op(node.op_type, reduced, **rest))

    return [Edit("free_pool", node, 0, build, is_result=True)]


def _whole_axes(sizes: Sizes, node: ir.Node) -> list[int]:
    """The spatial axes that one window covered exactly. Windows that overlap in steps slide."""
    site = sizes.old.facts.site(node)  # the new facts must not run ahead of the walk
    kernel, shape = site.get("kernel_shape", ()), (site.input(0).shape or ())[2:]
    count = len(kernel)
    strides, dilations = (site.get(name) or (1,) * count for name in ("strides", "dilations"))
    pads = site.get("pads") or (0,) * (2 * count)
    pads_itself = str(site.get("auto_pad")).startswith("SAME")
    return [
        axis
        for axis, (width, size) in enumerate(zip(kernel, shape, strict=False))
        if width == size
        and (dilations[axis], pads[axis], pads[axis + count]) == (1, 0, 0)
        and (strides[axis] >= width or (strides[axis] == 1 and not pads_itself))
    ]


def _slides_elsewhere(sizes: Sizes, node: ir.Node) -> bool:
    """Whether it is the last of several equal pools, which happens to leave one element."""

    def settings(pool: ir.Node) -> object:
        return [tuple(pool.attributes.get_ints(name, ())) for name in ("kernel_shape", "strides")]

    pools = (other for other in sizes.body.nodes() if other.op_type == node.op_type)
    return any(
        settings(other) == settings(node)
        and not any(other.attributes.get_ints("pads", ()))
        and len(_whole_axes(sizes, other)) < len(_whole_axes(sizes, node))
        for other in pools
    )


def _without(site: Inference, axes: list[int]) -> dict[str, Any]:
    """The pool's attributes, with a window of one element on these axes."""
    found = {name: site.get(name) for name in site.node.attributes}
    for name in ("kernel_shape", "strides"):
        given = site.get(name) or (1,) * len(site.get("kernel_shape"))
        found[name] = [1 if axis in axes else entry for axis, entry in enumerate(given)]
    return {name: list(v) if isinstance(v, tuple) else v for name, v in found.items()}
