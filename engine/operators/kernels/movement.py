"""Operators that move, pick or make elements without computing on them."""

import math
from typing import Any

import numpy as np
import onnx

from .call import Array, Call, UndefinedError, axis_in, is_float, kernel, require


@kernel("Identity")
def _identity(call: Call) -> Any:
    return call[0]


@kernel("Shape")
def _shape(call: Call) -> Any:
    return np.array(call[0].shape[call.attribute("start") : call.attribute("end")], np.int64)


@kernel("Size")
def _size(call: Call) -> Any:
    return np.array(call[0].size, np.int64)


@kernel("Reshape")
def _reshape(call: Call) -> Any:
    x, target = call[0], call.needed(1)
    call.reserve(x.shape)
    require(min(target, default=0) >= -1)
    if not call.attribute("allowzero"):
        target = [size or x.shape[axis] for axis, size in enumerate(target)]
    return x.reshape(target)


@kernel("Flatten")
def _flatten(call: Call) -> Any:
    x, axis = call[0], call.attribute("axis", 1)
    call.reserve(x.shape)
    require(abs(axis) <= x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def _squeeze(call: Call) -> Any:
    x, axes = call[0], call.integers(1, "axes")
    # Runtimes differ on whether an empty list means every axis or none.
    require(axes != [] or 1 not in x.shape)
    return x.squeeze(tuple(axis_in(axis, x.ndim) for axis in axes) if axes else None)


@kernel("Unsqueeze")
def _unsqueeze(call: Call) -> Any:
    return np.expand_dims(call[0], tuple(call.needed(1, "axes")))


@kernel("Transpose")
def _transpose(call: Call) -> Any:
    perm = call.attribute("perm")
    require(perm is None or min(perm, default=0) >= 0)
    return call[0].transpose(perm)


@kernel("Concat")
def _concat(call: Call) -> Any:
    parts = call.arrays()
    call.reserve([sum(part.size for part in parts)])
    return np.concatenate(parts, axis_in(call.attributes["axis"], parts[0].ndim))


@kernel("Split")
def _split(call: Call) -> Any:
    x, count = call[0], call.outputs
    axis = axis_in(call.attribute("axis", 0), x.ndim)
    whole, sizes = x.shape[axis], call.integers(1, "split")
    if call.attribute("num_outputs") is not None:
        require(sizes is None and call.attribute("num_outputs") == count)
        part = -(-whole // count)
        sizes = [part] * (count - 1) + [whole - part * (count - 1)]
        require(sizes[-1] > 0)
    elif sizes is None:
        require(call.version < 18)
        sizes = [whole // count] * count
    require(sum(sizes) == whole and min(sizes) >= 0)
    return list(np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis))


def sliced_range(size: int, start: int, end: int, step: int) -> range | None:
    """The indices that Slice picks along one axis; None where runtimes differ."""
    if step < 0 and end in (2**31 - 1, 2**63 - 1):
        return None  # onnxruntime reads this end as "down to the first".
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


@kernel("Slice")
def _slice(call: Call) -> Any:
    x, starts, ends = call[0], call.needed(1, "starts"), call.needed(2, "ends")
    listed, steps = call.integers(3, "axes"), call.integers(4)
    axes = [axis_in(axis, x.ndim) for axis in (range(len(starts)) if listed is None else listed)]
    require(x.ndim and len(set(axes)) == len(axes))
    index = [slice(None)] * x.ndim
    for axis, *limits in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        picked = sliced_range(x.shape[axis], *limits)
        if picked is None:
            raise UndefinedError
        stop = picked.stop if picked.stop >= 0 else None
        index[axis] = slice(picked.start, stop, picked.step) if picked else slice(0)
    return x[tuple(index)]


def _check_indices(indices: Array, size: int) -> None:
    require(not indices.size or -size <= indices.min() <= indices.max() < size)


@kernel("Gather")
def _gather(call: Call) -> Any:
    x, indices = call[0], call[1]
    axis = axis_in(call.attribute("axis", 0), x.ndim)
    call.reserve(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    _check_indices(indices, x.shape[axis])
    return np.take(x, indices, axis)


def _along_axis(call: Call) -> tuple[Array, ...]:
    """The index arrays of the places that GatherElements and ScatterElements name."""
    x, indices = call[0], call[1]
    require(x.ndim == indices.ndim)
    axis = axis_in(call.attribute("axis", 0), x.ndim)
    _check_indices(indices, x.shape[axis])
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@kernel("GatherElements")
def _gather_elements(call: Call) -> Any:
    call.reserve(call[1].shape)
    return call[0][_along_axis(call)]


def _by_tuples(call: Call, batch: int) -> tuple[Array, ...]:
    """The index arrays of the places that GatherND and ScatterND name."""
    x, indices = call[0], call[1]
    require(0 <= batch < indices.ndim and x.shape[:batch] == indices.shape[:batch])
    require(1 <= indices.shape[-1] <= x.ndim - batch)
    return (*np.indices(indices.shape[:-1], sparse=True)[:batch], *np.moveaxis(indices, -1, 0))


@kernel("GatherND")
def _gather_nd(call: Call) -> Any:
    places = _by_tuples(call, call.attribute("batch_dims", 0))
    call.reserve(call[1].shape[:-1] + call[0].shape[len(places) :])
    return call[0][places]


@kernel("ScatterND ScatterElements")
def _scatter(call: Call) -> Any:
    x, updates = call[0], call[2]
    call.reserve(x.shape)
    places = _by_tuples(call, 0) if call.op_type == "ScatterND" else _along_axis(call)
    require(x[places].shape == updates.shape)
    result, reduction = x.copy(), call.attribute("reduction", "none")
    if reduction == "none":
        # Which of two updates to one place wins is not defined.
        hits = np.zeros(x.shape[: len(places)], bool)
        hits[places] = True
        require(hits.sum() == np.broadcast(*places).size)
        result[places] = updates
    else:
        require(not np.isnan(x).any() and not np.isnan(updates).any())
        combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        combine[reduction].at(result, places, updates)
    return result


@kernel("Pad")
def _pad(call: Call) -> Any:
    x, pads, mode = call[0], call.needed(1, "pads"), call.attribute("mode", "constant")
    listed = call.integers(3)
    axes = [axis_in(axis, x.ndim) for axis in (range(x.ndim) if listed is None else listed)]
    require(len(pads) == 2 * len(set(axes)) == 2 * len(axes))
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = before, after
    call.reserve([size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    if mode != "constant":
        require(mode in ("edge", "reflect") or (mode == "wrap" and call.version >= 19))
        for size, width in zip(x.shape, widths, strict=True):
            require(size and min(width) >= 0 and (mode == "edge" or max(width) < size))
        return np.pad(x, widths, mode)
    kept = [(max(-a, 0), size - max(-b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
    require(all(start <= stop for start, stop in kept))
    fill = call.attribute("value", call.optional(2))
    fill = np.asarray(0 if fill is None else fill).astype(x.dtype).reshape(())
    cropped = x[tuple(slice(*span) for span in kept)]
    return np.pad(cropped, np.maximum(widths, 0), constant_values=fill)


@kernel("Tile")
def _tile(call: Call) -> Any:
    x, repeats = call[0], call.needed(1)
    call.reserve([size * count for size, count in zip(x.shape, repeats, strict=True)])
    return np.tile(x, repeats) if x.size else np.empty(np.multiply(x.shape, repeats), x.dtype)


@kernel("Expand")
def _expand(call: Call) -> Any:
    shape = np.broadcast_shapes(call[0].shape, tuple(call.needed(1)))
    call.reserve(shape)
    return np.broadcast_to(call[0], shape).copy()


@kernel("Trilu")
def _trilu(call: Call) -> Any:
    x, k = call[0], 0 if call.optional(1) is None else call[1].item()
    call.reserve(x.shape)
    reach = max(x.shape[-2], x.shape[-1])
    triangle = np.triu if call.attribute("upper", 1) else np.tril
    return triangle(x, min(max(k, -reach), reach)) if x.size else x


@kernel("Compress")
def _compress(call: Call) -> Any:
    x, condition, axis = call[0], call[1], call.attribute("axis")
    length = x.size if axis is None else x.shape[axis_in(axis, x.ndim)]
    require(x.ndim and condition.ndim == 1 and len(condition) <= length)
    call.reserve([x.size // length * int(condition.sum())])
    return np.compress(condition, x, axis)


@kernel("NonZero")
def _non_zero(call: Call) -> Any:
    require(call[0].ndim)
    call.reserve([call[0].ndim, int(np.count_nonzero(call[0]))])
    return np.array(np.nonzero(call[0]), np.int64)


@kernel("ConstantOfShape")
def _constant_of_shape(call: Call) -> Any:
    shape, value = call.needed(0), call.attribute("value", np.zeros(1, np.float32))
    call.reserve(shape)
    fill = value if isinstance(value, np.ndarray) else value.numpy()
    return np.full(shape, fill.reshape(()), fill.dtype)


@kernel("EyeLike")
def _eye_like(call: Call) -> Any:
    rows, columns = call[0].shape
    call.reserve((rows, columns))
    number = call.attribute("dtype")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number) if number else call[0].dtype
    return np.eye(rows, columns, call.attribute("k", 0), dtype)


@kernel("Range")
def _range(call: Call) -> Any:
    dtype = call[0].dtype
    start, limit, step = (x.item() for x in call.arrays())
    if not is_float(call[0]):
        count = len(range(start, limit, step))
        # onnxruntime counts in double precision.
        require(count == max(math.ceil((float(limit) - float(start)) / step), 0))
        call.reserve([count])
        return (start + step * np.arange(count, dtype=np.int64)).astype(dtype)
    require(dtype.itemsize > 2)
    count = max(math.ceil((limit - start) / step), 0)
    require(count == max(math.ceil((call[1] - call[0]).item() / step), 0))
    require(count == max(math.ceil(((call[1] - call[0]) / call[2]).item()), 0))
    call.reserve([count])
    result = (start + step * np.arange(count)).astype(dtype)
    # Runtimes multiply the step or add it up, and the sums may drift.
    steps = np.full(count, step, dtype)
    steps[:1] = start
    require(np.allclose(result, np.cumsum(steps), rtol=4 * float(np.finfo(dtype).eps), atol=0))
    return result


@kernel("OneHot")
def _one_hot(call: Call) -> Any:
    indices, depth, values = call[0], int(call[1].item()), call[2]
    require(depth > 0 and values.shape == (2,) and (indices == np.trunc(indices)).all())
    require((abs(indices) < 2.0**62).all() and (call.version >= 11 or (indices >= 0).all()))
    axis = axis_in(call.attribute("axis", -1), indices.ndim + 1)
    call.reserve([max(indices.size, 1), depth])
    whole = indices.astype(np.int64)
    hot = np.where(whole < 0, whole + depth, whole)[..., None] == np.arange(depth)
    return np.where(np.moveaxis(hot, -1, axis), values[1], values[0])


@kernel("DepthToSpace SpaceToDepth")
def _blocks(call: Call) -> Any:
    x, block = call[0], call.attributes["blocksize"]
    call.reserve(x.shape)
    n, c, h, w = x.shape
    depth_first = {"DCR": True, "CRD": False}[call.attribute("mode", "DCR")]
    if call.op_type == "SpaceToDepth":
        x = x.reshape(n, c, h // block, block, w // block, block)
        x = x.transpose((0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4))
        return x.reshape(n, c * block**2, h // block, w // block)
    c //= block**2
    x = x.reshape((n, block, block, c, h, w) if depth_first else (n, c, block, block, h, w))
    x = x.transpose((0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3))
    return x.reshape(n, c, h * block, w * block)
