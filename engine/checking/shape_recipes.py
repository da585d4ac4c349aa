"""Recipes for the operators that move elements about."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType

from onnx_rules.dsl import patterns as p

from .case import Shape
from .domains import axes, axis, broadcasting, recipe, some, spelled, written_length
from .node_form import NodeForm
from .sizes import LONGEST_AXIS

_END = 2**63 - 1


def _with(shape: Shape, index: int, size: int) -> Shape:
    return (*shape[:index], size, *shape[index + 1 :])


def _regrouped(form: NodeForm, shape: Shape) -> list[int]:
    """Another shape with as many elements."""
    sizes = list(shape)
    for turn in range(form.pick("changes", (1, 1, 2, 0, 3))):
        place = form.pick(f"place {turn}", range(len(sizes) or 1))
        change = form.pick(f"change {turn}", ("merge", "split", "swap", "insert", "merge"))
        part = sizes[place : place + 2]
        if change == "insert" or not part:
            sizes.insert(form.pick(f"after {turn}", (place, place + 1)), 1)
        elif change == "split":
            factor = next((n for n in (2, 3) if part[0] % n == 0), 1)
            sizes[place : place + 1] = factor, part[0] // factor
        else:
            sizes[place : place + 2] = [math.prod(part)] if change == "merge" else part[::-1]
    return sizes


def _factored(form: NodeForm, shape: Shape, proposal: list[int]) -> list[int] | None:
    """Sizes for a pattern such as `[n, heads, -1]`: the free ones share what the others leave."""
    pattern = form.maker.resolve(form.patterns.get("shape"))
    if not isinstance(pattern, p.Items) or not written_length(form, "shape") or 0 in shape:
        return None
    known = [form.maker.known(item) for item in pattern.items]
    free = [place for place, size in enumerate(known) if type(size) is not int]
    if len(free) == len(known) == len(proposal):
        return None
    sizes = [1 if place in free else size or shape[place] for place, size in enumerate(known)]
    left = math.prod(shape) // abs(math.prod(sizes))
    for place in free:
        factors = [n for n in range(2, min(left, 100)) if left % n == 0]
        takes_all = place == free[-1] and -1 not in sizes
        kept = [n for n in shape[place : place + 1] if left % n == 0]
        options = (left,) if takes_all else (*kept * 2, *factors[:4], 1, left)
        sizes[place] = form.pick(f"factor {place}", options) or 1
        left //= sizes[place]
    return sizes


@recipe("Reshape")
def _reshape(form: NodeForm) -> None:
    written, wanted = form.known("shape"), form.want.shape
    if isinstance(written, list):
        wanted = tuple(n if n > 0 else form.size(str(i)) for i, n in enumerate(written))
    backwards = written is not None or form.pick("to the wanted shape", (False, True))
    shape = form.data(tuple(_regrouped(form, wanted)) if backwards else wanted)
    fits = backwards and np.prod(shape) == np.prod(wanted)
    sizes = list(wanted) if fits else _regrouped(form, shape)
    if factored := _factored(form, shape, sizes):
        sizes = factored
    elif (length := written_length(form, "shape")) and length != len(sizes):
        sizes = [*[1] * (length - len(sizes)), *sizes]
        sizes[length - 1 :] = [math.prod(sizes[length - 1 :])]
    if not form.option("allowzero", 0, 0, 1) and form.pick("copies", (False, False, True)):
        same = [i for i, n in enumerate(sizes) if shape[i : i + 1] == (n,)]
        copied = form.pick("copied", (same, same[-1:], same[:1], same[1:]))
        sizes = [0 if i in copied else n for i, n in enumerate(sizes)]
    if sizes and all(shape) and form.pick("infers", (False, True)):
        sizes[form.pick("inferred", range(len(sizes)))] = -1
    form.setting("shape", sizes)


@recipe("Flatten")
def _flatten(form: NodeForm) -> None:
    rank = len(form.data(form.shape(form.pick("rank", (2, 0, 3, 4)))))
    form.option("axis", *range(rank + 1), *range(-rank, 0 if form.maker.opset >= 11 else -rank))


@recipe("Transpose")
def _transpose(form: NodeForm) -> None:
    rank = written_length(form, "perm") or len(form.want.shape)
    wanted = form.shape(rank, rank)
    order = form.known("perm") or some(form, "perm", range(rank), rank)
    if len(shape := form.data(tuple(wanted[order.index(i)] for i in range(rank)))) != rank:
        order = some(form, "perm", range(len(shape)), len(shape))
    if order:
        form.setting("perm", order)
    form.done.add("perm")


def _has_no_axes(form: NodeForm) -> bool:
    """Whether the list of axes is there but empty, which it can be since it is an input.

    onnxruntime then squeezes every axis of 1, and onnx's inference none. So onnx's checker takes
    such a case only if the list is no constant.
    """
    is_open = form.maker.opset >= 13 and not written_length(form, "axes")
    return is_open and form.pick("no axes", (False,) * 11 + (True,))


@recipe("Squeeze")
def _squeeze(form: NodeForm) -> None:
    sizes, written = list(form.want.shape), form.known("axes")
    count = len(written) if written else form.pick("ones", (1, 1, 2))
    rank = len(sizes) + count
    for place in sorted(i % rank for i in written or some(form, "one", range(rank), count)):
        sizes.insert(place, 1)
    shape = form.data(tuple(sizes))
    ones = [i for i, size in enumerate(shape) if size == 1]
    if "axes" in form.patterns and _has_no_axes(form):
        axes(form, len(shape), [], is_often_input=True)
    elif ones or "axes" in form.patterns:
        axes(form, len(shape), ones or [0])
    form.done.add("axes")


@recipe("Unsqueeze")
def _unsqueeze(form: NodeForm) -> None:
    count = written_length(form, "axes") or form.pick("count", (1, 1, 2))
    count = 0 if _has_no_axes(form) else count
    if (value := form.want.value) is not None and value.size == 1:
        count, rank = 1, len(form.data((), value=value.reshape(()))) + 1
    else:
        wanted = form.want.shape
        rank = len(form.data(form.pick("keeps", (wanted, wanted[count:])))) + count
    places = some(form, "axes", range(rank), count)
    proposal = [spelled(form, str(i), place, rank) for i, place in enumerate(places)]
    form.setting("axes", proposal, is_often_input=not count)


@recipe("Concat")
def _concat(form: NodeForm) -> None:
    wanted = form.shape(1)

    def along(rank: int) -> int:
        written = form.known("axis")
        return int(form.pick("axis", range(rank)) if written is None else written) % rank

    def shape_of(index: int, others: list[Shape]) -> Shape:
        if not others:
            return wanted
        size = others[0][along(len(others[0]))]
        usual = form.pick(f"length {index}", (size, 1, 2, 3, size, 4, 0))
        (size,) = form.sizes(f"length {index}", [usual])
        return _with(others[0], along(len(others[0])), size)

    axis(form, len(form.operands(shape_of)[0]))


@recipe("Split")
def _split(form: NodeForm) -> None:
    written = form.known("split")
    form.run_length = written_length(form, "split") or form.known("num_outputs") or 0
    count, wanted = form.output_count(), form.shape(1)
    along = (
        form.pick("axis", range(len(wanted))) if form.known("axis") is None else form.known("axis")
    )
    size = sum(written) if written else count * form.size("part") + form.pick("odd", (0, 0, 0, 1))
    shape = form.data(_with(wanted, along % len(wanted), size), 1)
    size = shape[axis(form, len(shape))]
    cuts = sorted(
        form.pick(f"cut {i}", (size * i // count, *range(size + 1))) for i in range(1, count)
    )
    parts = form.setting("split", np.diff([0, *cuts, size]).tolist())
    if parts is None:
        form.setting("num_outputs", count, needed=True)
    form.done.add("num_outputs")


@recipe("SplitToSequence")
def _split_to_sequence(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    size = shape[axis(form, len(shape))]
    form.option("split", 1, 2, [size // 2, size - size // 2])


@recipe("SequenceAt")
def _sequence_at(form: NodeForm) -> None:
    form.data(form.shape(1))
    form.option("position", 0, -1, 1)


@recipe("SequenceConstruct")
def _sequence_construct(form: NodeForm) -> None:
    form.operands(lambda _, others: others[0] if others else form.shape(1))


@recipe("Slice")
def _slice(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    rank = len(shape)
    count = written_length(form, "axes", "starts", "ends", "steps")
    chosen = some(form, "axes", range(rank), count)
    written = form.setting("axes", [spelled(form, str(i), a, rank) for i, a in enumerate(chosen)])
    sizes = [shape[a] for a in written or range(len(chosen))]
    places = list(enumerate(sizes))
    steps = form.setting(
        "steps", [form.pick(f"step {i}", (1, 1, 1, 2, -1, -2, 3)) for i, _ in places]
    )
    starts = [form.pick(f"start {i}", (0, 0, 0, 1, 1, -1, -2, n // 2, -n, -9)) for i, n in places]
    ends = [form.pick(f"end {i}", (n, _END, _END, n - 1, -1, 1, 2, n + 2, 0)) for i, n in places]
    for i, step in enumerate(steps or []):
        if step < 0:
            starts[i] = form.pick(f"start {i}", (-1, -1, sizes[i] - 1, 1, 9, -2))
            ends[i] = form.pick(f"end {i}", (-_END, 0, -sizes[i] - 1, 1))
    form.setting("starts", starts)
    form.setting("ends", ends)


@recipe("Pad")
def _pad(form: NodeForm) -> None:
    shape = form.data(form.shape((written_length(form, "pads") or 2) // 2), 1)
    chosen = axes(form, len(shape)) or range(len(shape))
    style = form.pick("style", ("all", "spatial", "spatial", "none", "crop", "all", "crop"))
    amounts = {"none": (0,), "crop": (1, 0, -1)}.get(style, (1, 0, 0, 1, 2))
    form.setting(
        "pads",
        [
            0 if style == "spatial" and a < 2 else form.pick(f"pad {side} {a}", amounts)
            for side in "<>"
            for a in chosen
        ],
    )
    form.option("constant_value", 0, 0, 1, 3, -2)


@recipe("Expand")
def _expand(form: NodeForm) -> None:
    length = written_length(form, "shape")
    wanted = form.shape(length, length) if length else form.want.shape
    shape = form.data(broadcasting(form, "input", wanted))
    if length:
        padded = (*[1] * length, *shape)[-length:]
        target = tuple(form.size(str(i)) if n == 1 else n for i, n in enumerate(padded))
    else:
        target = broadcasting(form, "shape", form.pick("whole", (wanted, shape)), enlarge=True)
    form.setting("shape", list(target))


@recipe("Tile")
def _tile(form: NodeForm) -> None:
    rank = len(form.data(form.shape(1)))
    form.setting("repeats", [form.pick(f"times {i}", (1, 2, 1, 3)) for i in range(rank)])


@recipe("ConstantOfShape")
def _constant_of_shape(form: NodeForm) -> None:
    form.setting("input", list(form.want.shape))
    dtype = form.want.dtype.numpy()
    form.option("value", *(np.array([value]).astype(dtype) for value in (1, 0, 3)))


@recipe("Shape Size")
def _shape(form: NodeForm) -> None:
    wanted = form.want.value
    listed = wanted is not None and wanted.ndim == 1 and wanted.size and wanted.min() >= 0
    shape = tuple(map(int, wanted)) if wanted is not None and listed else form.maker.theme()
    rank = len(form.data(shape, fixed=False, bounds=None))
    form.option("start", 0, 1, -1, -2, rank)
    form.option("end", rank, -1, 1, 2, 9)


def _positions(form: NodeForm, size: int) -> tuple[int, int]:
    is_listed = isinstance(form.maker.resolve(form.patterns.get("indices")), p.Items)
    is_signed = form.maker.opset >= 11 and (is_listed or form.pick("negative", (False, True)))
    return -size if is_signed else 0, size - 1


@recipe("Gather")
def _gather(form: NodeForm) -> None:
    wanted, along, written = form.shape(1), form.known("axis"), form.known("indices")
    if type(along) is int and written is not None and np.size(written):
        wanted = form.shape(max(along + 1, -along))
        least = int(max(np.max(written) + 1, -np.min(written)))
        if wanted[along] < least <= LONGEST_AXIS:  # the axis has to hold the indices
            wanted = _with(wanted, along % len(wanted), least + form.pick("beyond", (0, 1, 3)))
    shape = form.data(wanted, 1, bounds=None)
    size = shape[axis(form, len(shape))]
    indices = form.pick("indices", ((), (2,), (1,), (), (size,), (2, 3)))
    indices = form.want.shape if form.want.fixed else indices
    form.tensor("indices", indices, bounds=_positions(form, size), fixed=False)


@recipe("GatherElements ScatterElements Scatter")
def _gather_elements(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    along = axis(form, len(shape))
    smaller = tuple(form.pick(f"size {i}", (n, n, min(n, 1))) for i, n in enumerate(shape))
    # Scattering twice to one place has no defined result.
    indices = _with(smaller, along, 1 if "updates" in form.ports else form.size("indices"))
    form.tensor("updates", form.tensor("indices", indices, bounds=_positions(form, shape[along])))


@recipe("GatherND ScatterND")
def _gather_nd(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    batch = form.option("batch_dims", *range(min(len(shape), 2))) or 0
    depth = form.pick("depth", range(1, len(shape) - batch + 1))
    count = 1 if "updates" in form.ports else form.size("indices")
    bounds = _positions(form, min(shape[batch:]))
    indices = form.tensor("indices", (*shape[:batch], count, depth), bounds=bounds)
    form.tensor("updates", (*indices[:-1], *shape[indices[-1] :]))


@recipe("Compress")
def _compress(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    form.tensor("condition", (shape[axis(form, len(shape))],))


@recipe("OneHot")
def _one_hot(form: NodeForm) -> None:
    depth = int(np.ravel(form.option("depth", 3, 1, 4))[0])
    rank = len(form.data(form.shape(1), bounds=_positions(form, depth + 1)))
    form.tensor("values", (2,))
    axis(form, rank + 1)


@recipe("Trilu EyeLike Det")
def _matrix(form: NodeForm) -> None:
    shape = form.shape(2, 2 if form.operator == "EyeLike" else 8)
    form.data((*shape[:-1], shape[-2]) if form.operator == "Det" else shape, 2)
    form.option("k", 0, 1, -1, 2, -3)


@recipe("DepthToSpace SpaceToDepth")
def _blocks(form: NodeForm) -> None:
    block = form.option("blocksize", 2, 1, 2, 3)
    batch, depth, height, width = (min(size, 3) or 1 for size in form.shape(4, 4))
    if form.operator == "DepthToSpace":
        form.data((batch, depth * block**2, height, width))
    else:
        form.data((batch, depth, height * block, width * block))


_COORDINATES = "coordinate_transformation_mode"
_SPECIAL_AT_ONE = ("pytorch_half_pixel", "align_corners", "tf_crop_and_resize")
_POLICIES = ("stretch", "not_larger", "not_smaller")


def _origins(form: NodeForm) -> list[str]:
    found = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    if "roi" in form.patterns:
        found.append("tf_crop_and_resize")
    if form.maker.opset in (11, 12):
        found.append("tf_half_pixel_for_nn")
    return found + (["half_pixel_symmetric"] if form.maker.opset >= 19 else [])


@recipe("Resize Upsample")
def _resize(form: NodeForm) -> None:
    rank = written_length(form, "scales", "sizes") if "axes" not in form.patterns else None
    rank = rank or form.pick("rank", (4, 4, 4, 4, 4, 2, 3, 5, 1))
    shape = form.data(tuple(min(size, 6) or 1 for size in form.shape(rank, rank)), 1)
    first = 2 if len(shape) > 3 else form.pick("first resized", range(len(shape))[::-1])
    named = axes(form, len(shape), range(first, len(shape))) if "axes" in form.patterns else []
    listed = named or range(len(shape))
    origin = form.option(_COORDINATES, *_origins(form))

    def scale_of(i: int) -> float:
        # Some ways to find a coordinate treat a result of one element apart.
        to_one = (1.25 / shape[i],) * (3 if origin in _SPECIAL_AT_ONE else 1)
        return form.pick(f"scale {i}", (1, 2, 2, 3, 1.5, 0.5, 0.7, 1.2, *to_one))

    scales = [1 if i < first else scale_of(i) for i in listed]
    if origin == "tf_crop_and_resize":
        starts = [0 if i < first else form.pick(f"start {i}", (0.25, 0, -0.5)) for i in listed]
        ends = [1 if i < first else form.pick(f"end {i}", (0.75, 1, 1.5)) for i in listed]
        form.setting("roi", starts + ends, needed=True, dtype=DataType.FLOAT)
    elif form.maker.opset in (11, 12) or "roi" in form.patterns:
        real = form.maker.dtype if form.maker.dtype.is_floating_point() else DataType.FLOAT
        form.setting("roi", [], dtype=real)
    sizes = [round(shape[i] * scale) or 1 for i, scale in zip(listed, scales, strict=True)]
    sized = form.maker.resolve(form.patterns.get("sizes")) is not None
    if sized and form.pick("empty sizes", (False,) * 9 + (True,)):
        sizes = []  # as good as absent
    if not sized or not form.setting("sizes", sizes, dtype=DataType.INT64):
        form.setting("scales", scales, needed=True)
    elif form.maker.opset in (11, 12):
        form.setting("scales", [], dtype=DataType.FLOAT)
    # Runtimes refuse these options in the other modes.
    modes = ("nearest", "linear") * 2 + (("cubic",) if form.maker.opset > 10 else ())
    mode = form.option("mode", *modes)
    smooths = form.option("antialias", 0, int(mode != "nearest"))
    form.option("exclude_outside", 0, int(mode == "cubic" or bool(smooths)))
    form.option("keep_aspect_ratio_policy", "stretch", *(_POLICIES if named else ()))
    form.done.update(("roi", "scales", "sizes", "axes"))


@recipe("CenterCropPad")
def _center_crop_pad(form: NodeForm) -> None:
    rank = len(form.data(form.shape(1), 1))
    form.setting("shape", [form.size(str(i)) for i in axes(form, rank) or range(rank)])


@recipe("ReverseSequence")
def _reverse_sequence(form: NodeForm) -> None:
    shape = form.data(form.shape(2), 2)
    batch = form.option("batch_axis", 1, 0)
    time = form.setting("time_axis", 1 - batch)
    form.tensor("sequence_lens", (shape[batch],), bounds=(1, shape[time]))
