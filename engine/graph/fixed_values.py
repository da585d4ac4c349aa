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
            elif (is_computed := self.is_computed(value)) or not (node and is_pure(node, self._facts)):
                known[value] = is_computed
            elif not all(known.get(source, True) for source in reads(node)):
                known[value] = False
            elif missing := [source for source in reads(node) if source not in known]:
                stack.append(missing[0])
            else:
                known[value] = True
        return known[start]
