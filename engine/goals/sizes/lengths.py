"""Constants that count the elements of a freed dimension: lengths, depths and positions."""

from __future__ import annotations

import onnx_ir as ir

from ...operators import Trait, record_of
from ...operators.inference import NotKnownError
from ...operators.shapes import Dim
from .edits import Edit, SizeBuilder
from .sizes import SMALL, AmbiguousNumberError, BakedError, Extent, Sizes, operand, source_of


def row_lengths(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """Rows that were all of the full length stay so."""
    site, sizing = sizes.site(node), sizes.sizing(node)
    assert sizing and sizing.lengths
    index, data, time_axis, batch_axis = sizing.lengths(site)
    extents = sizes.extents(operand(node, data))
    if not extents:
        return []
    time, batch = extents[time_axis], extents[batch_axis]
    sizes.batches |= sizes.ones_in(batch.size)
    if not site.has(index) or (given := operand(node, index)) in sizes.fed:
        return []
    rows, lengths = sizes.new.shape(given), _distinct(sizes, given)
    is_stale = time.is_free and any(isinstance(length, int) for length in lengths)
    if not is_stale and not (batch.is_free and rows == (batch.old,)):
        return []
    if len(lengths) == 1 and not time.is_free:
        (length,) = lengths
    elif lengths in ({time.old}, {time.size}):
        length = time.size
    elif not is_stale and not lengths:
        return []
    else:
        changed = time.size if is_stale else batch.size
        raise BakedError(node, f"the lengths in {given.name} do not say how they follow {changed}")

    def build(builder: SizeBuilder) -> ir.Value:
        full = builder.op("Expand", builder.vector([length]), builder.vector([batch.size]))
        return builder.cast(builder.tensor(full), sizes.new.dtype(given) or ir.DataType.INT64)

    return [Edit("free_lengths", node, index, build)]


def _distinct(sizes: Sizes, value: ir.Value) -> set[Dim]:
    """The numbers in a value, however often it repeats them. Empty if they are not known."""
    while (elements := sizes.new.of(value).elements) is None:
        node = value.producer()
        if (array := sizes.new.constant(value)) is not None:
            return set(array.ravel().tolist())
        if node and node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value")
            return {0 if fill is None else fill.numpy().item()}
        if node is None or not record_of(node).has(Trait.RESIZES | Trait.CASTS):
            return set()
        value = operand(node, 0)
    return set() if None in elements else {e for e in elements if e is not None}


def depth(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """OneHot of places along an axis has a class for each of them."""
    finder = source_of(operand(node, 0)).producer()
    stated = sizes.new.constant(operand(node, 1))
    if finder is None or stated is None or finder.op_type not in ("ArgMax", "ArgMin", "TopK"):
        return []
    extents = sizes.extents(finder.inputs[0])
    extent = extents[sizes.site(finder).get("axis")] if extents else Extent(0, 0)
    if not extent.is_free or stated.item() != extent.old:
        return []
    return [Edit.number("free_lengths", node, 1, extent.size)]


def position(sizes: Sizes, node: ir.Node) -> list[Edit]:
    """The last member of a sequence, counted from the front, may be meant as either."""
    length = sizes.length(operand(node, 0))
    place = sizes.site(node).maybe_scalar(2 if node.op_type == "SequenceInsert" else 1)
    if not (length.is_free and isinstance(place, int) and isinstance(length.old, int)):
        return []
    if place >= max(length.old - 1, 1) or -place >= max(length.old, SMALL):
        reason = f"it is ambiguous where {place} should point in {length.size}"
        raise AmbiguousNumberError(node, reason)
    return []


def bare_count(sizes: Sizes, node: ir.Node) -> str:
    """Why a number that the node's record calls a count may stand for a freed size."""
    sizing = sizes.sizing(node)
    extents = sizes.extents(node.inputs[0]) if node.inputs else []
    try:
        counts = list(sizing.counts(sizes.site(node))) if sizing and extents else []
    except NotKnownError:
        return ""
    for number, axis in counts:
        if isinstance(number, int) and abs(number) > SMALL and -len(extents) <= axis < len(extents):
            size, old = extent = extents[axis]
            if extent.is_free and abs(number) == old:
                return f"it is ambiguous whether the number {abs(number)} stands for {size}"
    return ""
