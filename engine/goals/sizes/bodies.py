"""The states and trip counts of Loop and Scan, and the results of If's branches."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ...graph import control
from ...graph.traversal import all_nodes, subgraphs
from ...operators.shapes import Dim, Fact
from ...operators.sizing import Rebuild
from . import indices, slices
from .edits import Edit
from .sizes import BakedError, Extent, Sizes, is_vague, operand, source_of
from .stretching import AxisUse, Stretcher


def changing_states(sizes: Sizes, node: ir.Node) -> Iterator[tuple[AxisUse, int, Dim]]:
    """Each fixed axis of a state that the first step gives another size, with the two sizes."""
    (body,), facts, is_loop = subgraphs(node), sizes.new, node.op_type == "Loop"
    if len(body.inputs) != len(node.inputs):  # a Scan of opset 8
        return
    end = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
    starts = {index: facts.of(operand(node, index)) for index in range(2 * is_loop, end)}
    if all(facts.shape(body.inputs[index]) == fact.shape for index, fact in starts.items()):
        return
    given = {value: facts.of(value) for value in (*control.reads(node), *body.inputs) if value}
    given |= {body.inputs[index]: Fact(f.dtype, f.shape) for index, f in starts.items()}
    first_step = facts.beside(given)
    for index, fact in starts.items():
        before, after = fact.shape or (), first_step.shape(body.outputs[index - is_loop]) or ()
        for axis, (start, size) in enumerate(zip(before, after, strict=False)):
            if len(before) == len(after) and isinstance(start, int) and start != size:
                yield AxisUse(node, index, axis), start, size


def states(sizes: Sizes, stretcher: Stretcher, node: ir.Node) -> list[Edit]:
    """A state that kept its shape from step to step still does."""
    for use, start, size in changing_states(sizes, node):
        was_kept = (sizes.old_shape(subgraphs(node)[0].inputs[use.input]) or ())[use.axis :][:1]
        if was_kept != (start,) or isinstance(size, int) or is_vague(size):
            continue
        sizes.batches |= sizes.ones_in(size)
        try:
            return stretcher.plan(use, size)
        except BakedError as error:
            if node.op_type == "Scan" or start != 1:  # that of a Loop may grow by broadcasting
                reason = f"the state {use.value.name} must follow {size}, but {error}"
                raise BakedError(node, reason) from None
    return []


def loop(sizes: Sizes, stretcher: Stretcher, node: ir.Node) -> list[Edit]:
    return _trip_count(sizes, node) or states(sizes, stretcher, node)


def _trip_count(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """A loop that went through a dimension, one element a step, still goes through all of it."""
    count, (body,) = sizes.site(node).maybe_scalar(0), subgraphs(node)
    if not isinstance(count, int):
        return []
    counted, walked = {body.inputs[0]}, set()
    for part in all_nodes(body):
        if len(part.inputs) > 1 and (index := part.inputs[1]) and index in counted:
            for extent in (extent for extent in _indexed(sizes, part) if extent.is_free):
                if source_of(index) is not body.inputs[0] or count + 1 == extent.old:
                    reason = f"it is ambiguous how its {count} steps should follow {extent.size}"
                    raise BakedError(node, reason)
                walked |= {extent.size} if count == extent.old else set()
        if not counted.isdisjoint(part.inputs) and not _is_data(sizes, part):
            counted.update(part.outputs)
    if len(walked) > 1:
        raise BakedError(node, f"its {count} steps may stand for {' or '.join(map(str, walked))}")
    return [Edit.number("free_lengths", node, 0, size) for size in walked]


def _is_data(sizes: Sizes, node: ir.Node) -> bool:
    """Whether a node gives what the counter picks, rather than a number made from it."""
    return bool(_indexed(sizes, node))


def _indexed(sizes: Sizes, node: ir.Node) -> list[Extent]:
    """The dimensions of the first input that the second one points into."""
    sizing = sizes.sizing(node)
    rebuild = sizing and sizing.rebuild
    if rebuild is Rebuild.POSITION:
        return [sizes.length(operand(node, 0))]
    extents = sizes.extents(node.inputs[0])
    if rebuild is Rebuild.SLICE and extents:
        cuts = slices.cuts(sizes.site(node))
        return [extents[cut.axis] for cut in cuts if not isinstance(cut.start, int)]
    is_indexed = rebuild is Rebuild.INDICES
    return [extents[axis] for axis in indices.indexed_axes(sizes, node)] if is_indexed else []


def branches(sizes: Sizes, stretcher: Stretcher, node: ir.Node) -> list[Edit]:
    """Branches that gave one shape still do."""
    first, second = (body.outputs for body in subgraphs(node))
    for leader, value in (*zip(first, second, strict=False), *zip(second, first, strict=False)):
        wanted, found = sizes.extents(leader), sizes.extents(value)
        if [extent.old for extent in wanted] != [extent.old for extent in found]:
            continue
        for axis, (goal, extent) in enumerate(zip(wanted, found, strict=True)):
            if goal.is_free and not extent.is_free and not is_vague(goal.size):
                if value.producer() is None:
                    raise BakedError(node, f"the result {value.name} cannot follow {goal.size}")
                return stretcher.plan_branch_result(value, axis, goal.size)
    return []
