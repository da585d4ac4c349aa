"""Nodes whose constants may have been chosen to bring a freed dimension to a fixed length."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from ...graph.traversal import readers
from ...operators import Trait, record_of
from ...operators.inference import NotKnownError, numbers
from .choices import ConstantUse
from .formulas import Formulas
from .idioms import has_window
from .leftovers import Leftover
from .sizes import SMALL, Extent, Sizes, operand

_PASSES_ON = frozenset("Identity Cast Transpose Pad QuantizeLinear DequantizeLinear".split())
_MOST_WINDOWS = 7  # adaptive pools have results up to about 7 by 7
_USUAL_SCALES = 4  # a scale that is a multiple of a quarter, or one's reciprocal, was meant as one


def find(sizes: Sizes, node: ir.Node) -> Iterator[Leftover]:
    search = _SEARCHES.get(node.op_type)
    if search and not node.domain and node.outputs and sizes.is_free(node.outputs[0]):
        with suppress(NotKnownError):
            yield from search(sizes, node)


def _pad(sizes: Sizes, node: ir.Node) -> Iterator[Leftover]:
    site, extents = sizes.site(node), sizes.extents(node.inputs[0])
    pads = numbers(site.maybe_list("pads") or ())
    axes = numbers(site.elements(3)) if site.has(3) else range(len(extents))
    if not extents or len(pads) != 2 * len(axes):
        return
    writer, texts, question = Formulas(sizes, integral=True), list(map(str, pads)), ""
    for at, axis in enumerate(axes):
        extent, before, after = extents[axis], pads[at], pads[at + len(axes)]
        mirrors = site.get("mode") != "constant" and before == after
        if mirrors or not _fills_up(sizes, node, extent, before, after):
            continue
        total = extent.old + before + after
        question = question or _question(writer.size(extent.size), total)
        if before and abs(before - after) <= 1:  # centred
            missing = writer.size(total - extent.size, bracket=True)
            larger, smaller = f"{missing} - {missing} / 2", f"{missing} / 2"
            pair = (larger, smaller) if abs(before) > abs(after) else (smaller, larger)
            texts[at], texts[at + len(axes)] = pair
        else:
            place = at + len(axes) if after else at
            texts[place] = writer.size(extent.old + pads[place] - extent.size)
    if question:
        yield Leftover(_use_of(node, 1, "pads"), question, f"[{', '.join(texts)}]")


def _concat(sizes: Sizes, node: ir.Node) -> Iterator[Leftover]:
    """Padding that is spelled as a block of one number."""
    result = sizes.extents(node.outputs[0])
    axis = sizes.site(node).get("axis") % len(result)
    for index in (0, len(node.inputs) - 1):
        block = operand(node, index)
        shape = sizes.new.shape(block)
        array = sizes.contents(block) if shape and isinstance(shape[axis], int) else None
        if array is None or shape is None or not array.size or (array != array.flat[0]).any():
            continue
        length, whole = array.shape[axis], result[axis]
        rest = Extent(whole.size - length, whole.old - length)
        widths = (0, length) if index else (length, 0)
        if length > 1 and _fills_up(sizes, node, rest, *widths):
            writer = Formulas(sizes, integral=array.dtype.kind in "iu")
            target = [
                writer.size(whole.old - rest.size if a == axis else n) for a, n in enumerate(shape)
            ]
            use = ConstantUse(node, block)
            question = _question(writer.size(rest.size), whole.old)
            yield Leftover(use, question, f"Expand({array.flat[0]:.9g}, [{', '.join(target)}])")


def _question(size: str, total: object) -> str:
    return f"brings {size} to a fixed length of {total}"


def _fills_up(sizes: Sizes, node: ir.Node, extent: Extent, before: int, after: int) -> bool:
    """Whether nothing shows the padding to be a border, a shift, or what a window needs."""
    added = before + after
    if not (extent.is_free and isinstance(extent.old, int) and added):
        return False
    if 0 <= before <= SMALL and after in (0, before):
        return False
    given = {e.size for value in sizes.model.graph.inputs for e in sizes.extents(value)}
    if extent.size + added in given:  # it puts back what was cut off
        return False
    users = _users(node.outputs[0])
    return not users or not all(_absorbs(sizes, user, extent, before, after) for user in users)


def _users(padded: ir.Value) -> list[ir.Node]:
    """The nodes that work on a padded value. None are given if it is an output too."""
    users, pending = [], [padded]
    for value in pending:
        if value.is_graph_output():
            return []
        for node in readers(value):
            if node.op_type in _PASSES_ON or record_of(node).has(Trait.VIEW):
                pending.append(node.outputs[0])
            elif node.op_type != "Shape":
                users.append(node)
    return users


def _absorbs(sizes: Sizes, node: ir.Node, extent: Extent, before: int, after: int) -> bool:
    added, site = before + after, sizes.site(node)
    if node.op_type == "STFT":
        return before == after
    if node.op_type == "Slice":
        is_undone = any(e.old == extent.old and e.is_free for e in sizes.extents(node.outputs[0]))
        return is_undone or 0 < added <= SMALL
    if not has_window(node):
        return False
    weights = site.input(3 if node.op_type == "QLinearConv" else 1).shape or ()
    kernel = list(site.get("kernel_shape") or weights[2:])
    # A view may have moved the axis, so any that the window runs along will do.
    steps, gaps = (site.get(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    spans = ((width - 1) * gap + 1 for width, gap in zip(kernel, gaps, strict=False))
    return any(
        isinstance(span, int) and step < span and 0 < added <= span
        for span, step in zip(spans, steps, strict=False)
    )


def _resize(sizes: Sizes, node: ir.Node) -> Iterator[Leftover]:
    """An odd scale that gives a whole size was probably a target divided by the old size."""
    site, extents = sizes.site(node), sizes.extents(node.inputs[0])
    index = 2 if node.op_type == "Resize" and site.version > 10 else 1
    scales = site.maybe_array(index)
    if scales is None or not extents:
        return
    writer, texts, question = Formulas(sizes, integral=False), [], ""
    for scale, axis in zip(scales.tolist(), site.get("axes") or range(len(extents)), strict=False):
        size, old = extent = extents[axis]
        texts.append(f"{scale:.9g}")
        is_usual = _is_whole(scale * _USUAL_SCALES) or _is_whole(_USUAL_SCALES / scale)
        if extent.is_free and isinstance(old, int) and _is_whole(scale * old) and not is_usual:
            question = _question(writer.size(size), round(scale * old))
            texts[-1] = f"{round(scale * old)} / {writer.size(size, bracket=True)}"
    if question:
        yield Leftover(_use_of(node, index), question, f"[{', '.join(texts)}]")


def _is_whole(number: float) -> bool:
    return bool(np.isclose(number, round(number), rtol=1e-5, atol=0))


def _pool(sizes: Sizes, node: ir.Node) -> Iterator[Leftover]:
    """An adaptive pool is exported as a few wide windows that tile the old size."""
    site, most = sizes.site(node), SMALL if node.op_type == "MaxPool" else _MOST_WINDOWS
    extents = sizes.extents(node.inputs[0])[2:]
    windows = zip(extents, site.get("kernel_shape", ()), site.get("strides") or (), strict=False)
    for extent, width, step in windows:
        if extent.is_free and isinstance(extent.old, int) and width == step > SMALL:
            count, left = divmod(extent.old, width)
            if not left and 1 < count <= most:
                use, writer = ConstantUse(node, "kernel_shape"), Formulas(sizes, integral=True)
                yield Leftover(use, _question(writer.size(extent.size), count))
                return


def _use_of(node: ir.Node, index: int, attribute: str = "") -> ConstantUse:
    """An argument that was an attribute at earlier opsets."""
    return ConstantUse(node, attribute if attribute in node.attributes else operand(node, index))


_SEARCHES = {
    "Pad": _pad,
    "Concat": _concat,
    "Resize": _resize,
    "Upsample": _resize,
    "AveragePool": _pool,
    "MaxPool": _pool,
}
