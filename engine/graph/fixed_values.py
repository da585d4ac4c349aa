"""Finds the values that are the same on every run, whether or not our kernels can compute them."""

import onnx_ir as ir

from ..operators.inference import array_of
from .facts import Facts
from .purity import is_pure
from .traversal import reads


class FixedValues:
    """Rewrites keep what a value holds, so each answer is remembered."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._known: dict[ir.Value, bool] = {}

    def is_computed(self, value: ir.Value) -> bool:
        """Whether its elements are known already."""
        return self._facts.is_constant(value) or array_of(self._facts.of(value)) is not None

    def __contains__(self, start: ir.Value) -> bool:
        known, stack = self._known, [start]
        while stack:
            value = stack[-1]
            node = value.producer()
            if value in known:
                stack.pop()
            elif self.is_computed(value):
                known[value] = True
            elif node is None or self._varies(node):
                known[value] = False
            elif missing := [source for source in reads(node) if source not in known]:
                stack.append(missing[0])
            else:
                known[value] = True
        return known[start]

    def _varies(self, node: ir.Node) -> bool:
        """Whether it is known by now that the node's results differ between runs."""
        reads_fixed = all(self._known.get(source, True) for source in reads(node))
        return not (reads_fixed and is_pure(node, self._facts))
