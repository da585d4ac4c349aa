"""Operators that reorder, repeat, join and part tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import axis_in, require
from ..axis_maps import AxisMap, along_axis, by_entries
from ..call import Call
from ..computation import Computation
from ..contents import moved
from ..defaults import all_axes
from ..edits import NEGATIVE_AXES
from ..inference import Inference, as_sizes, broadcast_shapes, like_first, same, with_dim
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import Fact, Shape, followed_size, unknowns
from ..shapes.polynomial import Dim, unknown
from ..sizing import ANY_SIZE, Lengths, Rebuild, Sizing
from ..ties import beside_axis, tied

_REARRANGES = Trait.REARRANGES | Trait.EXACT


def _transpose_shape(site: Inference) -> list[Fact]:
    shape, perm = site.inputs[0].shape, site.get("perm")
    if perm is None:
        return moved(site, [Fact(site.dtype, site.shape()[::-1])])
    shape = unknowns(len(perm)) if shape is None else shape
    require(sorted(perm) == list(range(len(shape))))
    return moved(site, [Fact(site.dtype, tuple(shape[axis] for axis in perm))])


def _transpose(call: Computation) -> Any:
    perm = call.get("perm")
    require(perm is None or min(perm, default=0) >= 0)
    return call[0].transpose(perm)


define(
    "Transpose",
    _REARRANGES,
    shape=_transpose_shape,
    sizing=ANY_SIZE,
    kernel=_transpose,
    defaults={"perm": lambda call: all_axes(call)[::-1]},
)


def _expand_shape(site: Inference) -> list[Fact]:
    shape = broadcast_shapes(site.shape(), as_sizes(site.elements(1)))
    return moved(site, [Fact(site.dtype, shape)])


def _tile_shape(site: Inference) -> list[Fact]:
    shape = site.inputs[0].shape
    if shape is not None and site.inputs[1].elements is None:
        return [Fact(site.dtype, unknowns(len(shape)))]
    repeats = as_sizes(site.elements(1))
    shape = unknowns(len(repeats)) if shape is None else shape
    require(len(shape) == len(repeats))
    return moved(
        site, [Fact(site.dtype, tuple(a * b for a, b in zip(shape, repeats, strict=True)))]
    )


def _expand(call: Computation) -> Any:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.needed("shape")))
    call.reserve(shape)
    return np.broadcast_to(call[0], shape).copy()


def _tile(call: Computation) -> Any:
    x, repeats = call[0], call.needed("repeats")
    call.reserve([size * count for size, count in zip(x.shape, repeats, strict=True)])
    return np.tile(x, repeats) if x.size else np.empty(np.multiply(x.shape, repeats), x.dtype)


def _repeating_axes(site: Inference, result: Shape) -> AxisMap:
    require(site.shape(1) == (len(result),))
    return by_entries(site, result, site.signature.inputs[1].name)


_REPEATS = _REARRANGES | Trait.RESIZES | Trait.TARGETED
_repeating = partial(define, traits=_REPEATS, sized_by=1, axis_map=_repeating_axes)
_repeating("Expand", shape=_expand_shape, sizing=Sizing(Rebuild.EXPAND), kernel=_expand)
_repeating("Tile", shape=_tile_shape, sizing=ANY_SIZE, kernel=_tile)


def _beside(earlier: Dim, later: Dim) -> Dim:
    """Of two sizes of one name the later counts: a cache comes first, and may be empty."""
    is_namesake = earlier != later and dims.by_name(earlier) == dims.by_name(later)
    return later if is_namesake else same(earlier, later)


def concatenated(parts: list[Fact], axis: int) -> Fact:
    dtype = next((part.dtype for part in parts if part.dtype), None)
    shapes = [part.shape for part in parts if part.shape is not None]
    # onnxruntime lets an empty input have any other dimensions.
    full = [shape for shape in shapes if 0 not in shape] or shapes[:1]
    if not full or (len(shapes) < len(parts) and 0 in full[0]):
        return Fact(dtype)
    rank = len(full[0])
    require(all(len(shape) == rank for shape in full))
    axis = axis_in(axis, rank)
    result = list(full[0])
    for shape in full[1:]:
        result = [dim if at == axis else _beside(dim, shape[at]) for at, dim in enumerate(result)]
    total: Dim = 0 if len(shapes) == len(parts) else unknown()
    for shape in shapes:
        total += shape[axis] if len(shape) == rank else 0
    return Fact(dtype, with_dim(result, axis, total))


def _concat_shape(site: Inference) -> Fact | list[Fact]:
    result = concatenated(site.inputs, site.get("axis"))
    if followed_size(result.dtype, result.shape) is None:
        return result
    if len(result.shape or ()) > 1:
        return moved(site, [result], range(len(site.inputs)))
    elements = [x for position in range(len(site.inputs)) for x in site.elements(position)]
    return Fact(result.dtype, result.shape, tuple(elements))


def _concat(call: Computation) -> Any:
    parts = call.arrays()
    call.reserve([sum(part.size for part in parts)])
    return np.concatenate(parts, axis_in(call.get("axis"), parts[0].ndim))


define(
    "Concat",
    _REARRANGES,
    shape=_concat_shape,
    sizing=Sizing(Rebuild.CONCAT),
    kernel=_concat,
    ties=beside_axis,
    axis_map=lambda site, result: along_axis(site, result, range(len(site.inputs))),
    changes={11: NEGATIVE_AXES},
)


def _split_shape(site: Inference) -> list[Fact]:
    shape, count = site.shape(), len(site.node.outputs)
    axis = axis_in(site.get("axis"), len(shape))
    whole = shape[axis]
    if site.has(1) and site.inputs[1].elements is None:
        sizes = unknowns(count)
    elif listed := site.maybe_list("split"):
        sizes = as_sizes(listed)
        require(len(sizes) == count)
        same(whole, sum(sizes[1:], sizes[0]))
    elif site.get("num_outputs") is None:
        require(not isinstance(whole, int) or whole % count == 0)
        sizes = (whole // count,) * count
    else:
        part = dims.ceil_divide(whole, count)
        sizes = as_sizes((*[part] * (count - 1), whole - part * (count - 1)))
    return moved(site, [Fact(site.dtype, with_dim(shape, axis, size)) for size in sizes])


def _split(call: Computation) -> Any:
    x, count = call[0], call.outputs
    axis = axis_in(call.get("axis"), x.ndim)
    whole, sizes = x.shape[axis], call.integers("split")
    if call.get("num_outputs") is not None:
        require(sizes is None and call.get("num_outputs") == count)
        part = -(-whole // count)
        sizes = [part] * (count - 1) + [whole - part * (count - 1)]
        require(sizes[-1] > 0)
    elif sizes is None:
        require(call.signature.version < 18)
        sizes = [whole // count] * count
    require(sum(sizes) == whole and min(sizes) >= 0)
    return list(np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis))


def _equal_parts(call: Call) -> list[int]:
    size = call.size(call.get("axis"))
    part = -(-size // call.outputs)
    return [max(0, min(part, size - index * part)) for index in range(call.outputs)]


def _equal_count(site: Inference) -> list[tuple[int, int]]:
    """As many parts as elements are a loop that was unrolled."""
    return [(len(site.node.outputs), site.get("axis"))]


def _count_outputs(call: Call) -> None:
    if "split" not in call.arguments:
        call.arguments["num_outputs"] = call.outputs


def _spell_out_parts(call: Call) -> None:
    """Before 18 the parts must be equal; from 18 the last may be smaller."""
    if call.arguments.pop("num_outputs", None) is None or "split" in call.arguments:
        return
    size = call.shape()[call.get("axis")]
    if dims.equal(size % call.outputs, 0) is not True:
        call.arguments["split"] = call.body.literal(_equal_parts(call), ir.DataType.INT64)


define(
    "Split",
    _REARRANGES | Trait.STEERED,
    shape=_split_shape,
    sizing=Sizing(counts=_equal_count),
    kernel=_split,
    axis_map=along_axis,
    changes={11: NEGATIVE_AXES, 18: Change(_count_outputs, _spell_out_parts)},
    defaults={"num_outputs": lambda call: call.outputs, "split": _equal_parts},
)


def _blocks_shape(site: Inference) -> Fact:
    n, c, h, w = site.inputs[0].shape or unknowns(4)
    block = site.get("blocksize")
    if site.node.op_type == "DepthToSpace":
        return Fact(site.dtype, (n, c // block**2, h * block, w * block))
    return Fact(site.dtype, (n, c * block**2, h // block, w // block))


def _blocks(call: Computation) -> Any:
    x, block = call[0], call.get("blocksize")
    call.reserve(x.shape)
    n, c, h, w = x.shape
    depth_first = {"DCR": True, "CRD": False}[call.get("mode", "DCR")]
    if call.signature.name == "SpaceToDepth":
        x = x.reshape(n, c, h // block, block, w // block, block)
        x = x.transpose((0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4))
        return x.reshape(n, c * block**2, h // block, w // block)
    c //= block**2
    x = x.reshape((n, block, block, c, h, w) if depth_first else (n, c, block, block, h, w))
    x = x.transpose((0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3))
    return x.reshape(n, c, h * block, w * block)


def _reversed_lengths(site: Inference) -> Lengths:
    return Lengths(1, 0, site.get("time_axis"), site.get("batch_axis"))


define(
    "DepthToSpace SpaceToDepth",
    Trait.EXACT,
    shape=_blocks_shape,
    sizing=ANY_SIZE,
    kernel=_blocks,
    choices={"mode": ("DCR", "CRD")},
)
define(
    "ReverseSequence",
    Trait.EXACT,
    shape=like_first,
    sizing=Sizing(Rebuild.LENGTHS, lengths=_reversed_lengths),
    ties=lambda site, ranks: tied("batch", (0, site.get("batch_axis")), (1, 0)),
)
