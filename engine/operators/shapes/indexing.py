"""Operators that pick elements out of a tensor."""

import onnx_ir as ir

from .. import kernels
from . import dims
from .contents import moved
from .fact import Elements, Fact, filled, unknowns
from .polynomial import Dim, unknown
from .site import NotKnownError, Site, all_numbers, axis_in, numbers, require, rule, with_dim

_INT64 = ir.DataType.INT64
# No dimension is larger, so an index from here on lies past the end.
_FAR = 2**31 - 1


@rule("Gather")
def _gather(site: Site) -> Fact | list[Fact]:
    (dtype, _, elements, *_), shape = site.inputs[0], site.shape()
    axis = axis_in(site.attribute("axis", 0), len(shape))
    result = (*shape[:axis], *site.shape(1), *shape[axis + 1 :])
    indices = site.inputs[1].elements
    if elements is None or indices is None or len(shape) > 1 or not all_numbers(indices):
        return moved(site, [Fact(dtype, result)])
    return Fact(dtype, result, tuple(elements[axis_in(i, len(elements))] for i in numbers(indices)))


@rule("GatherElements")
def _gather_elements(site: Site) -> list[Fact]:
    shape = site.inputs[1].shape
    return moved(site, [Fact(site.dtype, shape or unknowns(len(site.shape())))])


@rule("GatherND")
def _gather_nd(site: Site) -> list[Fact]:
    shape, indices = site.shape(), site.shape(1)
    used = site.attribute("batch_dims", 0) + numbers(indices[-1:])[0]
    require(used <= len(shape))
    return moved(site, [Fact(site.dtype, (*indices[:-1], *shape[used:]))])


@rule("ScatterND")
def _scatter_nd(site: Site) -> list[Fact]:
    results = [Fact(site.dtype, site.inputs[0].shape)]
    if site.inputs[0].elements is None or site.attribute("reduction", "none") != "none":
        return results
    return moved(site, results, (0, 2))


@rule("Slice")
def _slice(site: Site) -> list[Fact]:
    shape = list(site.shape())
    try:
        axes = site.maybe_list("axes", 3)
        listed = range(len(site.maybe_list("starts", 1) or ())) if axes is None else numbers(axes)
    except NotKnownError:
        return [Fact(site.dtype, unknowns(len(shape)))]
    count = len(listed)
    starts, ends = _column(site, "starts", 1, count), _column(site, "ends", 2, count)
    steps = _column(site, "steps", 4, count) if site.has(4) else (1,) * count
    for axis, start, end, step in zip(listed, starts, ends, steps, strict=True):
        require(step != 0)
        size = _sliced(shape[axis_in(axis, len(shape))], start, end, step)
        shape[axis] = unknown() if size is None else size
    return moved(site, [Fact(site.dtype, tuple(shape))])


def _column(site: Site, name: str, position: int, count: int) -> Elements:
    if site.has(position) and site.inputs[position].elements is None:
        return (None,) * count
    column = site.maybe_list(name, position) or ()
    require(len(column) == count)
    return column


def _sliced(size: Dim, start: Dim | None, end: Dim | None, step: Dim | None) -> Dim | None:
    if start is None or end is None or not isinstance(step, int):
        return None
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        picked = kernels.sliced_range(size, start, end, step)
        return None if picked is None else len(picked)
    if step < 0:
        from_last = start == -1 or (isinstance(start, int) and start >= _FAR)
        to_first = isinstance(end, int) and end <= -_FAR
        return dims.ceil_divide(size, -step) if from_last and to_first else None
    first, last = _position(start, size), _position(end, size)
    if first is None or last is None:
        return None
    # A start past the end, or an end before the start, needs no clamping: nothing is left.
    if last == end and last != size:
        last = dims.minimum(last, size)
    if last == size and dims.at_least(-start, 1):
        length = dims.minimum(size - first, size)
    elif first == 0 and last == size:
        length = size
    else:
        length = dims.maximum(last - (first if first == start else dims.maximum(first, 0)), 0)
    return dims.ceil_divide(length, step) if step < _FAR else dims.minimum(length, 1)


def _position(index: Dim, size: Dim) -> Dim | None:
    """An index counted from the front; None if it is not known from which side it counts."""
    if isinstance(index, int) and abs(index) >= _FAR:
        return size if index > 0 else 0
    # A size is not negative, so neither is an index that reaches half of it.
    if index == size or dims.at_least(index, 0) or dims.at_least(2 * index - size, -1):
        return index
    return size + index if dims.at_least(-index, 1) else None


@rule("NonZero")
def _non_zero(site: Site) -> Fact:
    shape = site.inputs[0].shape
    # Runtimes differ on a scalar.
    return Fact(_INT64, (len(shape) if shape else unknown(), unknown()))


@rule("Compress")
def _compress(site: Site) -> Fact:
    axis = site.attribute("axis")
    if axis is None:
        return Fact(site.dtype, unknowns(1))
    return Fact(site.dtype, with_dim(site.shape(), axis_in(axis, len(site.shape())), unknown()))


@rule("Unique")
def _unique(site: Site) -> list[Fact]:
    axis, count = site.attribute("axis"), unknown()
    shape = site.shape()
    values = (count,) if axis is None else with_dim(shape, axis_in(axis, len(shape)), count)
    sizes = (count, dims.product(shape) if axis is None else shape[axis], count)
    return [Fact(site.dtype, values), *(Fact(_INT64, (size,)) for size in sizes)]


@rule("OneHot")
def _one_hot(site: Site) -> Fact:
    shape, depth = site.shape(), site.maybe_scalar(1)
    if depth is None and (array := site.maybe_array(1)) is not None and abs(array.item()) < _FAR:
        depth = int(array.item())
    axis = axis_in(site.attribute("axis", -1), len(shape) + 1)
    return Fact(site.inputs[2].dtype, filled((*shape[:axis], depth, *shape[axis:])))
