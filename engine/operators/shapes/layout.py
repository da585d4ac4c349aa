"""Operators that read, make or rearrange a shape."""

import onnx_ir as ir

from . import dims
from .contents import holding, moved
from .fact import MAX_FOLLOWED, Elements, Fact, Shape, filled, followed_size, unknowns
from .polynomial import Dim, unknown
from .site import (
    NotKnownError,
    Site,
    all_numbers,
    axis_in,
    broadcast_shapes,
    numbers,
    require,
    rule,
    same,
    with_dim,
)

_INT64 = ir.DataType.INT64


def _reshaped(x: Fact, shape: Shape) -> Fact:
    kept = x.elements is not None and followed_size(x.dtype, shape) == len(x.elements)
    return Fact(x.dtype, shape, x.elements if kept else None)


def _sizes(elements: Elements) -> Shape:
    require(not any(isinstance(size, int) and size < 0 for size in elements))
    return filled(elements)


@rule("Shape")
def _shape(site: Site) -> Fact:
    shape = site.inputs[0].shape
    if shape is None:
        return Fact(_INT64, unknowns(1))
    part = shape[site.attribute("start", 0) : site.attribute("end")]
    return Fact(_INT64, (len(part),), part)


@rule("Size")
def _size(site: Site) -> Fact:
    shape = site.inputs[0].shape
    return Fact(_INT64, (), None if shape is None else (dims.product(shape),))


@rule("Reshape")
def _reshape(site: Site) -> Fact:
    x, target = site.inputs[0], site.elements(1)
    require(target.count(-1) <= 1 and not any(isinstance(t, int) and t < -1 for t in target))
    literal = site.attribute("allowzero", 0)
    shape = [_target_dim(x.shape, target, axis, literal) for axis in range(len(target))]
    if x.shape is None:
        return Fact(x.dtype, filled(shape))
    size, others = dims.product(x.shape), dims.product(dim for dim in shape if dim is not None)
    if None not in shape:
        require(size == others or not all_numbers((size, others)))
    elif shape.count(None) == 1 and (-1 in target or dims.at_least(others, 1)) and others != 0:
        # The size of a -1 is defined only where the others' product is not 0.
        require(not all_numbers((size, others)) or size % others == 0)
        shape[shape.index(None)] = size // others
    return _reshaped(x, filled(shape))


def _target_dim(old: Shape | None, target: Elements, axis: int, literal: int) -> Dim | None:
    """The size that one entry of Reshape's target asks for, unless it is or may be -1."""
    wanted = target[axis]
    if wanted is None or wanted == -1:
        return None
    if isinstance(wanted, int) and (wanted or literal):
        return wanted
    if not (-1 in target or dims.equal(wanted, -1) is False or _is_size(wanted, old, target)):
        return None
    if literal or dims.at_least(wanted, 1):
        return wanted
    # A 0, even one that is computed at run time, copies the old dimension.
    if old is None:
        return None
    if axis >= len(old):
        require(wanted != 0)
        return wanted
    if dims.vanishes_with(old[axis], wanted):
        return wanted
    rest = target[:axis] + target[axis + 1 :]
    never_empty = all(t is not None and dims.at_least(t, 1) for t in rest)
    if never_empty and dims.vanishes_with(dims.product(old), wanted):
        return wanted  # Were it 0, the input would be empty, and the copy must then be 0 too.
    return dims.nonzero_or(wanted, old[axis])


def _is_size(wanted: Dim, old: Shape | None, target: Elements) -> bool:
    """Whether an entry of the target is an old dimension, or the last factor of their product."""
    if old is None or wanted in old:
        return old is not None
    others = [size for size in target if size is not None and dims.at_least(size, 0)]
    return len(others) == len(target) - 1 and dims.product([wanted, *others]) == dims.product(old)


@rule("Flatten")
def _flatten(site: Site) -> Fact:
    x, axis = site.inputs[0], site.attribute("axis", 1)
    if x.shape is None:
        return Fact(x.dtype, (1 if axis == 0 else unknown(), unknown()))
    require(abs(axis) <= len(x.shape))
    return _reshaped(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@rule("Squeeze")
def _squeeze(site: Site) -> Fact:
    shape, axes = site.shape(), site.maybe_list("axes", 1)
    if not axes:
        ones = [dims.equal(dim, 1) for dim in shape]
        # Runtimes differ on whether an empty list means every axis or none.
        if None in ones or (axes is not None and any(ones)):
            raise NotKnownError
        return _reshaped(site.inputs[0], tuple(dim for dim in shape if dim != 1))
    if axes == (None,):
        return Fact(site.dtype, unknowns(len(shape) - 1))
    gone = {axis_in(axis, len(shape)) for axis in numbers(axes)}
    for axis in gone:
        same(shape[axis], 1)
    return _reshaped(site.inputs[0], tuple(d for axis, d in enumerate(shape) if axis not in gone))


@rule("Unsqueeze")
def _unsqueeze(site: Site) -> Fact:
    shape, axes = list(site.shape()), site.maybe_list("axes", 1)
    if axes is None:
        raise NotKnownError
    rank = len(shape) + len(axes)
    if not all_numbers(axes):
        return Fact(site.dtype, unknowns(rank))
    added = {axis_in(axis, rank) for axis in numbers(axes)}
    require(len(added) == len(axes))
    for axis in sorted(added):
        shape.insert(axis, 1)
    return Fact(site.dtype, tuple(shape), site.inputs[0].elements)


@rule("Transpose")
def _transpose(site: Site) -> list[Fact]:
    shape, perm = site.inputs[0].shape, site.attribute("perm")
    if perm is None:
        return moved(site, [Fact(site.dtype, site.shape()[::-1])])
    shape = unknowns(len(perm)) if shape is None else shape
    require(sorted(perm) == list(range(len(shape))))
    return moved(site, [Fact(site.dtype, tuple(shape[axis] for axis in perm))])


@rule("Expand")
def _expand(site: Site) -> list[Fact]:
    shape = broadcast_shapes(site.shape(), _sizes(site.elements(1)))
    return moved(site, [Fact(site.dtype, shape)])


@rule("Tile")
def _tile(site: Site) -> list[Fact]:
    shape = site.inputs[0].shape
    if shape is not None and site.inputs[1].elements is None:
        return [Fact(site.dtype, unknowns(len(shape)))]
    repeats = _sizes(site.elements(1))
    shape = unknowns(len(repeats)) if shape is None else shape
    require(len(shape) == len(repeats))
    return moved(
        site, [Fact(site.dtype, tuple(a * b for a, b in zip(shape, repeats, strict=True)))]
    )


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
        result = [dim if at == axis else same(dim, shape[at]) for at, dim in enumerate(result)]
    total: Dim = 0 if len(shapes) == len(parts) else unknown()
    for shape in shapes:
        total += shape[axis] if len(shape) == rank else 0
    return Fact(dtype, with_dim(result, axis, total))


@rule("Concat")
def _concat(site: Site) -> Fact | list[Fact]:
    result = concatenated(site.inputs, site.attribute("axis"))
    if followed_size(result.dtype, result.shape) is None:
        return result
    if len(result.shape or ()) > 1:
        return moved(site, [result], range(len(site.inputs)))
    elements = [x for position in range(len(site.inputs)) for x in site.elements(position)]
    return Fact(result.dtype, result.shape, tuple(elements))


@rule("Split")
def _split(site: Site) -> list[Fact]:
    shape, count = site.shape(), len(site.node.outputs)
    axis = axis_in(site.attribute("axis", 0), len(shape))
    whole = shape[axis]
    if site.has(1) and site.inputs[1].elements is None:
        sizes = unknowns(count)
    elif listed := site.maybe_list("split", 1):
        sizes = _sizes(listed)
        require(len(sizes) == count)
        same(whole, sum(sizes[1:], sizes[0]))
    elif site.attribute("num_outputs") is None:
        require(not isinstance(whole, int) or whole % count == 0)
        sizes = (whole // count,) * count
    else:
        part = dims.ceil_divide(whole, count)
        sizes = _sizes((*[part] * (count - 1), whole - part * (count - 1)))
    return moved(site, [Fact(site.dtype, with_dim(shape, axis, size)) for size in sizes])


@rule("Pad")
def _pad(site: Site) -> Fact:
    shape = list(site.shape())
    listed = site.elements(3) if site.has(3) else range(len(shape))
    if not all_numbers(listed):
        return Fact(site.dtype, unknowns(len(shape)))
    axes = [axis_in(axis, len(shape)) for axis in numbers(listed)]
    if site.has(1) and site.inputs[1].elements is None:
        pads: Elements = (None,) * (2 * len(axes))
    else:
        pads = site.maybe_list("pads", 1) or ()
    require(len(pads) == 2 * len(axes))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] = unknown() if before is None or after is None else shape[axis] + before + after
    return Fact(site.dtype, _sizes(tuple(shape)))


@rule("ConstantOfShape")
def _constant_of_shape(site: Site) -> Fact:
    tensor = site.attribute("value")
    dtype = ir.DataType.FLOAT if tensor is None else tensor.dtype
    try:
        shape = _sizes(site.elements(0))
    except NotKnownError:
        return Fact(dtype)
    size = followed_size(dtype, shape)
    return Fact(dtype, shape, None if size is None else (int(tensor.numpy().item()),) * size)


@rule("Range")
def _range(site: Site) -> Fact:
    dtype = site.dtype or site.inputs[1].dtype or site.inputs[2].dtype
    start, limit, step = map(site.maybe_scalar, range(3))
    if start is None or limit is None or not isinstance(step, int):
        return Fact(dtype, unknowns(1))
    require(step != 0)
    count = dims.maximum(dims.ceil_divide(limit - start, step), 0)
    if isinstance(count, int) and count <= MAX_FOLLOWED:
        return holding(dtype, (count,), (start + step * index for index in range(count)))
    return Fact(dtype, (count,))


@rule("DepthToSpace SpaceToDepth")
def _blocks(site: Site) -> Fact:
    n, c, h, w = site.inputs[0].shape or unknowns(4)
    block = site.attribute("blocksize")
    if site.node.op_type == "DepthToSpace":
        return Fact(site.dtype, (n, c // block**2, h * block, w * block))
    return Fact(site.dtype, (n, c * block**2, h // block, w // block))
