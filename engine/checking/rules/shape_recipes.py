"""Recipes for the operators that move elements about."""

from __future__ import annotations

import math

import numpy as np

from .call import Call
from .case import Shape
from .domains import axes, axis, broadcasting, recipe, some, spelled, written_length

_END = 2**63 - 1


def _with(shape: Shape, index: int, size: int) -> Shape:
    return (*shape[:index], size, *shape[index + 1 :])


def _regrouped(call: Call, shape: Shape) -> list[int]:
    """Another shape with as many elements."""
    sizes = list(shape)
    for turn in range(call.pick("changes", (1, 1, 2, 0, 3))):
        place = call.pick(f"place {turn}", range(len(sizes) or 1))
        change = call.pick(f"change {turn}", ("merge", "split", "swap", "insert", "merge"))
        part = sizes[place : place + 2]
        if change == "insert" or not part:
            sizes.insert(call.pick(f"after {turn}", (place, place + 1)), 1)
        elif change == "split":
            factor = next((n for n in (2, 3) if part[0] % n == 0), 1)
            sizes[place : place + 1] = factor, part[0] // factor
        else:
            sizes[place : place + 2] = [math.prod(part)] if change == "merge" else part[::-1]
    return sizes


@recipe("Reshape")
def _reshape(call: Call) -> None:
    written, wanted = call.known("shape"), call.want.shape
    if isinstance(written, list):
        wanted = tuple(n if n > 0 else call.size(str(i)) for i, n in enumerate(written))
    backwards = written is not None or call.pick("to the wanted shape", (False, True))
    shape = call.data(tuple(_regrouped(call, wanted)) if backwards else wanted)
    fits = backwards and np.prod(shape) == np.prod(wanted)
    sizes = list(wanted) if fits else _regrouped(call, shape)
    if (length := written_length(call, "shape")) and length != len(sizes):
        sizes = [*[1] * (length - len(sizes)), *sizes]
        sizes[length - 1 :] = [math.prod(sizes[length - 1 :])]
    if not call.option("allowzero", 0, 0, 1) and call.pick("copies", (False, False, True)):
        sizes = [0 if shape[i : i + 1] == (n,) else n for i, n in enumerate(sizes)]
    if sizes and all(shape) and call.pick("infers", (False, True)):
        sizes[call.pick("inferred", range(len(sizes)))] = -1
    call.setting("shape", sizes)


@recipe("Flatten")
def _flatten(call: Call) -> None:
    rank = len(call.data(call.shape(call.pick("rank", (2, 0, 3, 4)))))
    call.option("axis", *range(rank + 1), *range(-rank, 0 if call.draft.opset >= 11 else -rank))


@recipe("Transpose")
def _transpose(call: Call) -> None:
    rank = written_length(call, "perm") or len(call.want.shape)
    wanted = call.shape(rank, rank)
    order = call.known("perm") or some(call, "perm", range(rank), rank)
    if len(shape := call.data(tuple(wanted[order.index(i)] for i in range(rank)))) != rank:
        order = some(call, "perm", range(len(shape)), len(shape))
    if order:
        call.setting("perm", order)
    call.done.add("perm")


@recipe("Squeeze")
def _squeeze(call: Call) -> None:
    sizes, written = list(call.want.shape), call.known("axes")
    count = len(written) if written else call.pick("ones", (1, 1, 2))
    rank = len(sizes) + count
    for place in sorted(i % rank for i in written or some(call, "one", range(rank), count)):
        sizes.insert(place, 1)
    shape = call.data(tuple(sizes))
    ones = [i for i, size in enumerate(shape) if size == 1]
    if ones or "axes" in call.patterns:
        axes(call, len(shape), ones or [0])
    call.done.add("axes")


@recipe("Unsqueeze")
def _unsqueeze(call: Call) -> None:
    count = written_length(call, "axes") or call.pick("count", (1, 1, 2))
    if (value := call.want.value) is not None and value.size == 1:
        count, rank = 1, len(call.data((), value=value.reshape(()))) + 1
    else:
        wanted = call.want.shape
        rank = len(call.data(call.pick("keeps", (wanted, wanted[count:])))) + count
    places = some(call, "axes", range(rank), count)
    call.setting("axes", [spelled(call, str(i), place, rank) for i, place in enumerate(places)])


@recipe("Concat")
def _concat(call: Call) -> None:
    wanted = call.shape(1)

    def along(rank: int) -> int:
        written = call.known("axis")
        return int(call.pick("axis", range(rank)) if written is None else written) % rank

    def shape_of(index: int, others: list[Shape]) -> Shape:
        if not others:
            return wanted
        size = others[0][along(len(others[0]))]
        size = call.pick(f"length {index}", (size, 1, 2, 3, size, 4, 0))
        return _with(others[0], along(len(others[0])), size)

    axis(call, len(call.operands(shape_of)[0]))


@recipe("Split")
def _split(call: Call) -> None:
    written = call.known("split")
    call.run_length = written_length(call, "split") or call.known("num_outputs") or 0
    count, wanted = call.output_count(), call.shape(1)
    along = (
        call.pick("axis", range(len(wanted))) if call.known("axis") is None else call.known("axis")
    )
    size = sum(written) if written else count * call.size("part") + call.pick("odd", (0, 0, 0, 1))
    shape = call.data(_with(wanted, along % len(wanted), size), 1)
    size = shape[axis(call, len(shape))]
    cuts = sorted(
        call.pick(f"cut {i}", (size * i // count, *range(size + 1))) for i in range(1, count)
    )
    parts = call.setting("split", np.diff([0, *cuts, size]).tolist())
    if parts is None:
        call.setting("num_outputs", count, needed=True)
    call.done.add("num_outputs")


@recipe("SplitToSequence")
def _split_to_sequence(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    size = shape[axis(call, len(shape))]
    call.option("split", 1, 2, [size // 2, size - size // 2])


@recipe("SequenceAt")
def _sequence_at(call: Call) -> None:
    call.data(call.shape(1))
    call.option("position", 0, -1, 1)


@recipe("SequenceConstruct")
def _sequence_construct(call: Call) -> None:
    call.operands(lambda _, others: others[0] if others else call.shape(1))


@recipe("Slice")
def _slice(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    rank = len(shape)
    count = written_length(call, "axes", "starts", "ends", "steps")
    chosen = some(call, "axes", range(rank), count)
    written = call.setting("axes", [spelled(call, str(i), a, rank) for i, a in enumerate(chosen)])
    sizes = [shape[a] for a in written or range(len(chosen))]
    places = list(enumerate(sizes))
    steps = call.setting("steps", [call.pick(f"step {i}", (1, 1, 1, 2, -1, -2)) for i, _ in places])
    starts = [call.pick(f"start {i}", (0, 0, 0, 1, 1, -1, -2, n // 2, -n, -9)) for i, n in places]
    ends = [call.pick(f"end {i}", (n, _END, _END, n - 1, -1, 1, 2, n + 2, 0)) for i, n in places]
    for i, step in enumerate(steps or []):
        if step < 0:
            starts[i] = call.pick(f"start {i}", (-1, -1, sizes[i] - 1, 1, 9, -2))
            ends[i] = call.pick(f"end {i}", (-_END, 0, -sizes[i] - 1, 1))
    call.setting("starts", starts)
    call.setting("ends", ends)


@recipe("Pad")
def _pad(call: Call) -> None:
    shape = call.data(call.shape((written_length(call, "pads") or 2) // 2), 1)
    chosen = axes(call, len(shape)) or range(len(shape))
    style = call.pick("style", ("all", "spatial", "spatial", "none", "crop", "all", "crop"))
    amounts = {"none": (0,), "crop": (1, 0, -1)}.get(style, (1, 0, 0, 1, 2))
    call.setting(
        "pads",
        [
            0 if style == "spatial" and a < 2 else call.pick(f"pad {side} {a}", amounts)
            for side in "<>"
            for a in chosen
        ],
    )
    call.option("constant_value", 0, 0, 1, 3, -2)


@recipe("Expand")
def _expand(call: Call) -> None:
    shape = call.data(broadcasting(call, "input", call.want.shape))
    whole = call.pick("whole", (call.want.shape, shape))
    call.setting("shape", list(broadcasting(call, "shape", whole, enlarge=True)))


@recipe("Tile")
def _tile(call: Call) -> None:
    rank = len(call.data(call.shape(1)))
    call.setting("repeats", [call.pick(f"times {i}", (1, 2, 1, 3)) for i in range(rank)])


@recipe("ConstantOfShape")
def _constant_of_shape(call: Call) -> None:
    call.setting("input", list(call.want.shape))
    dtype = call.want.dtype.numpy()
    call.option("value", *(np.array([value]).astype(dtype) for value in (1, 0, 3)))


@recipe("Shape Size")
def _shape(call: Call) -> None:
    wanted = call.want.value
    listed = wanted is not None and wanted.ndim == 1 and wanted.size and wanted.min() >= 0
    shape = tuple(map(int, wanted)) if wanted is not None and listed else call.draft.theme()
    rank = len(call.data(shape, fixed=False, bounds=None))
    call.option("start", 0, 1, -1, -2, rank)
    call.option("end", rank, -1, 1, 2, 9)


def _positions(call: Call, size: int) -> tuple[int, int]:
    return (
        -size if call.draft.opset >= 11 and call.pick("negative", (False, True)) else 0,
        size - 1,
    )


@recipe("Gather")
def _gather(call: Call) -> None:
    shape = call.data(call.shape(1), 1, bounds=None)
    size = shape[axis(call, len(shape))]
    indices = call.pick("indices", ((), (2,), (1,), (), (size,), (2, 3)))
    indices = call.want.shape if call.want.fixed else indices
    call.tensor("indices", indices, bounds=_positions(call, size), fixed=False)


@recipe("GatherElements ScatterElements Scatter")
def _gather_elements(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    along = axis(call, len(shape))
    smaller = tuple(call.pick(f"size {i}", (n, n, min(n, 1))) for i, n in enumerate(shape))
    # Scattering twice to one place has no defined result.
    indices = _with(smaller, along, 1 if "updates" in call.ports else call.size("indices"))
    call.tensor("updates", call.tensor("indices", indices, bounds=_positions(call, shape[along])))


@recipe("GatherND ScatterND")
def _gather_nd(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    batch = call.option("batch_dims", *range(min(len(shape), 2))) or 0
    depth = call.pick("depth", range(1, len(shape) - batch + 1))
    count = 1 if "updates" in call.ports else call.size("indices")
    bounds = _positions(call, min(shape[batch:]))
    indices = call.tensor("indices", (*shape[:batch], count, depth), bounds=bounds)
    call.tensor("updates", (*indices[:-1], *shape[indices[-1] :]))


@recipe("Compress")
def _compress(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    call.tensor("condition", (shape[axis(call, len(shape))],))


@recipe("OneHot")
def _one_hot(call: Call) -> None:
    depth = int(np.ravel(call.option("depth", 3, 1, 4))[0])
    rank = len(call.data(call.shape(1), bounds=_positions(call, depth + 1)))
    call.tensor("values", (2,))
    axis(call, rank + 1)


@recipe("Trilu EyeLike Det")
def _matrix(call: Call) -> None:
    shape = call.shape(2, 2 if call.operator == "EyeLike" else 8)
    call.data((*shape[:-1], shape[-2]) if call.operator == "Det" else shape, 2)
    call.option("k", 0, 1, -1, 2, -3)


@recipe("DepthToSpace SpaceToDepth")
def _blocks(call: Call) -> None:
    block = call.option("blocksize", 2, 1, 2, 3)
    batch, depth, height, width = (min(size, 3) or 1 for size in call.shape(4, 4))
    if call.operator == "DepthToSpace":
        call.data((batch, depth * block**2, height, width))
    else:
        call.data((batch, depth, height * block, width * block))


@recipe("Resize Upsample")
def _resize(call: Call) -> None:
    shape = call.data(tuple(size or 1 for size in call.shape(4, 4)))
    factors = (1, 2, 2, 3, 1.5, 0.5)
    scales = [1 if i < 2 else call.pick(f"scale {i}", factors) for i in range(len(shape))]
    if call.draft.opset in (11, 12) or "roi" in call.patterns:
        call.setting("roi", [], dtype=call.draft.dtype)
    sizes = [math.ceil(size * scale) for size, scale in zip(shape, scales, strict=True)]
    sized = call.draft.resolve(call.patterns.get("sizes")) is not None
    if not sized or call.setting("sizes", sizes) is None:
        call.setting("scales", scales, needed=True)
    call.done.update(("roi", "scales", "sizes", "axes"))


@recipe("CenterCropPad")
def _center_crop_pad(call: Call) -> None:
    rank = len(call.data(call.shape(1), 1))
    call.setting("shape", [call.size(str(i)) for i in axes(call, rank) or range(rank)])


@recipe("ReverseSequence")
def _reverse_sequence(call: Call) -> None:
    shape = call.data(call.shape(2), 2)
    batch = call.option("batch_axis", 1, 0)
    time = call.setting("time_axis", 1 - batch)
    call.tensor("sequence_lens", (shape[batch],), bounds=(1, shape[time]))
