"""The range of the elements that come first along the last axis.

A causal mask leaves the first key open to every query. That shows that no row of its Softmax is
fully masked, which the range of the whole mask cannot.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx_ir as ir

from ...operators import Trait, having, record_of
from ...operators.inference import Inference
from ...operators.ranges.interval import Interval, exactly, fitted, intersection, of_array
from ...operators.ranges.operands import Operands

if TYPE_CHECKING:
    from .analysis import RangeAnalysis

_BY_ELEMENT = having(Trait.ELEMENTWISE | Trait.CASTS) | {"Where", "Identity"}
_MOST_STEPS = 16  # back from the value
_MOST_READ = 1 << 24  # elements of a constant


class FirstColumn:
    """It follows only what masks are made of, and gives the whole range for anything else."""

    def __init__(self, ranges: RangeAnalysis) -> None:
        self._ranges, self._facts = ranges, ranges.facts
        self._known: dict[ir.Value, Interval] = {}

    def of(self, value: ir.Value, steps: int = _MOST_STEPS) -> Interval:
        if value not in self._known:
            whole = self._ranges.of(value)
            found = self._find(value, steps - 1) if steps else None
            self._known[value] = whole if found is None else intersection(whole, found)
        return self._known[value]

    def _find(self, value: ir.Value, steps: int) -> Interval | None:
        facts, node = self._facts, value.producer()
        if (contents := facts.constants.contents(value)) is not None:
            array = facts.constant(value) if contents.size <= _MOST_READ else None
            return of_array(array[..., :1]) if array is not None and array.ndim else None
        if node is None or node.domain or not node.inputs or (source := node.inputs[0]) is None:
            return None
        site, transfer = facts.site(node), record_of(node).transfer
        if node.op_type in _BY_ELEMENT and transfer:
            found = transfer(Operands(site, [facts.of(value)], lambda x: self.of(x, steps)))
            return fitted(found if isinstance(found, Interval) else found[0], facts.dtype(value))
        if node.op_type == "Range":
            return self._ranges.of(source)
        if node.op_type == "Trilu":
            shift = self._ranges.of(node.inputs[1]) if node.inputs[1:] and node.inputs[1] else None
            lowest = shift.low if shift else 0
            if site.get("upper"):
                return exactly(0) if lowest >= 1 else None
            return self.of(source, steps) if lowest >= 0 else None
        return self.of(source, steps) if self._keeps_it_first(site) else None

    def _keeps_it_first(self, site: Inference) -> bool:
        name, before = site.node.op_type, site.inputs[0].shape
        after = self._facts.shape(site.node.outputs[0])
        if name == "Expand" or not before or not after:
            return name == "Expand"
        if record_of(name).has(Trait.VIEW):
            return before[-1] == after[-1]
        if name != "Slice":
            return False
        starts = site.maybe_list("starts") or ()
        axes = site.maybe_list("axes") or range(len(starts))
        strides = site.maybe_list("steps") or (1,) * len(starts)
        return all(
            isinstance(axis, int) and (axis not in (-1, len(before) - 1) or (start, step) == (0, 1))
            for axis, start, step in zip(axes, starts, strides, strict=True)
        )
