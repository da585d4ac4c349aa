"""Follows a dimension that must grow back to the constants that fix it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from ...graph.traversal import ancestors, release, subgraphs
from ...operators import Trait, record_of
from ...operators.shapes import Dim, Fact, dims
from ...operators.shapes.polynomial import operands_of, unknown
from ...operators.sizing import Rebuild
from ...operators.ties import ties
from .declared import show
from .edits import Edit, SizeBuilder
from .patterns import SizePattern, recognize
from .reshapes import edges
from .sizes import BakedError, Sizes, operand
from .slices import cuts, with_entry


class AxisUse(NamedTuple):
    """One axis of one input of a node."""

    node: ir.Node
    input: int
    axis: int

    @property
    def value(self) -> ir.Value:
        return operand(self.node, self.input)


class Stretcher:
    """Plans edits, and leaves it to the caller to apply them."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        #: The constants that were rebuilt.
        self.patterns: dict[ir.Value, SizePattern] = {}

    def plan(self, use: AxisUse, size: Dim) -> list[Edit]:
        sizes = self._sizes
        if sizes.extents(use.value)[use.axis].old == 1 and use.value not in sizes.fed:
            return [self._repeat(use, size)]
        return self._follow([use], size)

    def plan_result(self, value: ir.Value, axis: int, size: Dim) -> list[Edit]:
        edits, uses = self._through(value, axis, size)
        return edits + self._follow(uses, size)

    def plan_branch_result(self, value: ir.Value, axis: int, size: Dim) -> list[Edit]:
        """No node reads it, so a Constant is itself rebuilt."""
        node = value.producer()
        if node is not None and not node.inputs and value not in self._sizes.drawn:
            return [replace(self._grow(node, 0, value, {axis: size}), is_result=True)]
        return self.plan_result(value, axis, size)

    def plan_noise(self, use: AxisUse, size: Dim) -> list[Edit]:
        """Random numbers of size 1 would broadcast, and all rows would share them."""
        try:
            return self._follow([use], size, only_noise=True)
        except BakedError as error:
            # The axis was added to noise that is meant to be shared, or is what a reduction left.
            if error.node.op_type == "Unsqueeze" or self._sizes.is_free(error.node.inputs[0]):
                return []
            raise

    def grow(self, node: ir.Node, index: int, grown: dict[int, Dim]) -> Edit:
        """Rebuild a constant from the pattern in its contents."""
        return self._grow(node, index, operand(node, index), grown)

    def _grow(self, node: ir.Node, index: int, value: ir.Value, grown: dict[int, Dim]) -> Edit:
        array, extents = self._sizes.contents(value), self._sizes.extents(value)
        earlier = {axis: extent.size for axis, extent in enumerate(extents) if extent.is_free}
        pattern = None if array is None else recognize(array, earlier | grown)
        if pattern is None:
            shape = show(self._sizes.old_shape(value) or ())
            raise BakedError(
                node,
                f"the constant {value.name} of shape {shape} would have to follow "
                f"{' and '.join(map(str, grown.values()))}, and its contents do not say how",
            )

        def build(builder: SizeBuilder) -> ir.Value:
            new = pattern.build(builder)
            self.patterns[new] = pattern
            return new

        return Edit(pattern.step, node, index, build)

    def _follow(self, uses: list[AxisUse], size: Dim, only_noise: bool = False) -> list[Edit]:
        edits: list[Edit] = []
        seen = set()
        while uses:
            use = uses.pop()
            is_noise = use.value in self._sizes.drawn or use.node in self._sizes.draws
            if only_noise and not is_noise:
                continue
            if use.value not in self._sizes.fed:
                edits += self._constant(use, size)
            elif outer := self._passed_in(use):
                uses.append(outer)
            elif use.value.producer() is None:
                raise BakedError(
                    use.node, f"axis {use.axis} of the input {use.value.name} must be {size} too"
                )
            elif (use.value, use.axis) not in seen:
                seen.add((use.value, use.axis))
                found, sources = self._through(use.value, use.axis, size)
                edits += found
                uses += sources
        return edits

    def _passed_in(self, use: AxisUse) -> AxisUse | None:
        """Where an input of a Loop's or Scan's body comes from."""
        body = use.value.graph
        if use.value.producer() or body is None or body is self._sizes.model.graph:
            return None
        owner = next(node for node in self._sizes.body.nodes() if body in subgraphs(node))
        if owner.op_type not in ("Loop", "Scan") or len(owner.inputs) != len(body.inputs):
            return None
        index, attributes = list(body.inputs).index(use.value), owner.attributes
        rank = len(self._sizes.extents(owner.inputs[index]))
        scanned = index - len(body.inputs) + attributes.get_int("num_scan_inputs", 0)
        if scanned < 0 or not rank:
            return AxisUse(owner, index, use.axis) if rank else None
        axes = attributes.get_ints("scan_input_axes")
        return AxisUse(owner, index, use.axis + (use.axis >= (axes[scanned] % rank if axes else 0)))

    def _constant(self, use: AxisUse, size: Dim) -> list[Edit]:
        """How a constant was made says more than its contents: a mask may have a wider window."""
        value = use.value
        if value not in self.patterns and value.producer() is not None:
            try:
                return self.plan_result(value, use.axis, size)
            except BakedError:
                if self._reads_sizes(value):
                    raise
        return [self.grow(use.node, use.input, {use.axis: size})]

    def _reads_sizes(self, value: ir.Value) -> bool:
        shapes = (node for node in ancestors([value]) if node.op_type in ("Shape", "Size"))
        return any(self._sizes.is_free(node.inputs[0]) for node in shapes)

    def _repeat(self, use: AxisUse, size: Dim) -> Edit:
        value = use.value
        for name in self._sizes.lengths_in(size):
            raise BakedError(use.node, f"{value.name} may hold only the first position of {name}")
        target = [size] + [1] * (len(self._sizes.extents(value)) - use.axis - 1)
        return Edit(
            "free_uniform", use.node, use.input, lambda b: b.op("Expand", value, b.vector(target))
        )

    def _through(self, value: ir.Value, axis: int, size: Dim) -> tuple[list[Edit], list[AxisUse]]:
        """What to change in a value's node, or else which of its inputs must grow."""
        node = value.producer()
        assert node is not None
        operator = "" if node.domain else node.op_type
        edit = self._target(node, axis, size) if record_of(node).has(Trait.TARGETED) else None
        sizing = self._sizes.sizing(node)
        if sizing and sizing.rebuild is Rebuild.SLICE:
            edit = self._slice(node, axis, size)
        elif sizing and sizing.rebuild is Rebuild.DRAW:
            edit = _draw(node, with_entry(node.attributes.get_ints("shape", ()), axis, size))
        if edit is not None:
            return [edit], []
        if operator in ("Reshape", "Flatten", "Expand", "Tile"):
            uses = self._same_axis(node, axis)
        else:
            uses = self._sources(node, value, axis) if operator else []
        if record_of(node).has(Trait.GATHERS) and any(use.input == 1 for use in uses):
            self._check_table(node, size)
        if not uses:
            old = self._sizes.extents(value)[axis].old
            raise BakedError(node, f"axis {axis} of the result is {old} where {size} is needed")
        return [], uses

    def _target(self, node: ir.Node, axis: int, size: Dim) -> Edit | None:
        sizes, index = self._sizes, record_of(node).sized_by or 0
        entries = sizes.site(node).input(index).elements
        if not entries or None in entries or "axes" in node.attributes:
            return None
        result = sizes.extents(node.outputs[0])
        position = axis - len(result)
        if -position > len(entries) or entries[position] != result[axis].old:
            return None
        if node.op_type == "Resize" and sizes.extents(node.inputs[0])[axis:][:1] == [result[axis]]:
            return None  # it does not resize this axis
        return Edit.target("free_target", node, index, with_entry(entries, position, size))

    def _slice(self, node: ir.Node, axis: int, size: Dim) -> Edit | None:
        site, old = self._sizes.site(node), self._sizes.extents(node.outputs[0])[axis].old
        cut = next((cut for cut in cuts(site) if cut.axis == axis), None)
        if cut is None or cut.step != 1 or not site.has(1) or site.shape()[axis] == old:
            return None
        if cut.start == -old:
            return cut.edit(site, 1, -size)
        if not isinstance(cut.start, int) or cut.start < 0 or cut.end != cut.start + old:
            return None
        if cut.start > 2 and self._sizes.was(cut.start):
            raise BakedError(node, f"it is ambiguous whether the start {cut.start} is a freed size")
        return cut.edit(site, 2, cut.start + size)

    def _same_axis(self, node: ir.Node, axis: int) -> list[AxisUse]:
        before, after = self._sizes.extents(node.inputs[0]), self._sizes.extents(node.outputs[0])
        if node.op_type in ("Expand", "Tile"):
            source = axis - len(after) + len(before)
            kept = source >= 0 and before[source] == after[axis]
            return [AxisUse(node, 0, source)] if kept else []
        ins, outs = (edges([extent.old for extent in side]) for side in (before, after))
        same = (a for a in range(len(before)) if ins[a : a + 2] == outs[axis : axis + 2])
        return [AxisUse(node, 0, source) for source in same][:1]

    def _sources(self, node: ir.Node, value: ir.Value, axis: int) -> list[AxisUse]:
        """Asks inference: give each suspect axis a symbol, and see which of them come out."""
        sizes, old = self._sizes, self._sizes.extents(value)[axis].old
        marks: dict[Dim, AxisUse] = {}
        given: dict[ir.Value, Fact] = {}
        inputs = list(node.inputs)
        for index, real in enumerate(node.inputs):
            if real is not None and index and record_of(node).has(Trait.STEERED):
                given[real] = sizes.new.of(real)
            elif real is not None:
                shape = list(sizes.new.shape(real) or ())
                for position in (p for p, dim in enumerate(shape) if dim == old):
                    shape[position] = unknown(1)
                    marks[shape[position]] = AxisUse(node, index, position)
                inputs[index] = stand_in = ir.Value()
                given[stand_in] = Fact(sizes.new.dtype(real), tuple(shape))
        if record_of(node).has(Trait.HAS_BODIES) or not marks:
            return []
        attributes = list(node.attributes.values())
        probe = ir.Node("", node.op_type, inputs, attributes, num_outputs=len(node.outputs))
        found = sizes.new.beside(given).shape(probe.outputs[value.index() or 0])
        release([probe])
        if found is None or axis >= len(found):
            return []
        parts = operands_of(found[axis], "broadcast") or operands_of(found[axis], "min")
        uses = [marks[part] for part in parts or [found[axis]] if part in marks]
        for tie in ties(sizes.site(node)):  # inference names only one of sizes that must be equal
            equal = [
                AxisUse(node, member.input, member.axis) for member in tie if not member.broadcasts
            ]
            if any(use in uses for use in equal):
                uses += (use for use in equal if use not in uses and use in marks.values())
        return uses

    def _check_table(self, node: ir.Node, size: Dim) -> None:
        """Indices that count through all of a fed tensor cannot outgrow it."""
        data, indices = operand(node, 0), self._sizes.contents(operand(node, 1))
        shape = self._sizes.new.shape(data)
        if data in self._sizes.fed and indices is not None and shape is not None:
            last = int(indices.max(initial=0))
            if last + 1 in shape or last + 1 == dims.product(shape):
                raise BakedError(node, f"{data.name} is read whole, and must follow {size} too")


def _draw(node: ir.Node, shape: list[Dim]) -> Edit:
    def build(builder: SizeBuilder) -> ir.Value:
        return builder.tensor(builder.op("Expand", 0.0, builder.vector(shape)))

    return Edit("free_random", node, 0, build, is_target=True, becomes=f"{node.op_type}Like")
