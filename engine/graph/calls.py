"""Calls of model-local functions, inferred through their bodies."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import onnx_ir as ir

from ..operators.inference import ABSENT, Inference
from ..operators.shapes.fact import UNKNOWN, Fact
from ..operators.shapes.polynomial import Atom, Symbolic
from .constants import Constants, Contents

if TYPE_CHECKING:
    from .facts import Facts

_MAX_DEPTH = 32
# Functions that call each other twice stand for exponentially many nodes. Once this many have been
# inferred, and that many more for each that is written, calls within calls count as unknown.
_NODES, _NODES_FOR_EACH = 30_000, 100


class Calls:
    """What the inferences in one model have found out about its functions."""

    def __init__(self, model: ir.Model) -> None:
        self._functions = model.functions
        self._budget: int | None = None
        self._results: dict[Hashable, tuple[list[Fact], object]] = {}

    def infer(self, facts: Facts, site: Inference) -> list[Fact]:
        function, attributes, contents = self._arguments(facts, site.node)
        given = *contents, *attributes.values()
        key = function, *site.inputs, *attributes, *map(id, given)
        if key in self._results:
            return list(self._results[key][0])
        inner = self._inside(facts, site, function, attributes, contents)
        if inner is None:
            return [UNKNOWN]
        found = [inner.of(value)._replace() for value in function.outputs]
        # Two calls must not share the unknowns of one body.
        if not any(fact.members for fact in found) and _atoms(found) <= _atoms(site.inputs):
            self._results[key] = list(found), given  # which are kept, so that their ids stay theirs
        return found

    def inside(self, facts: Facts, site: Inference) -> Facts | None:
        """What is known in the function during this call; None if that is too costly to find."""
        return self._inside(facts, site, *self._arguments(facts, site.node))

    def _inside(
        self,
        facts: Facts,
        site: Inference,
        function: ir.Function,
        attributes: dict[str, ir.Attr],
        contents: list[Contents],
    ) -> Facts | None:
        if function in facts.callers or not self._affords(function, len(facts.callers)):
            return None
        inputs = dict.fromkeys(function.inputs, ABSENT)
        inputs.update(zip(function.inputs, site.inputs, strict=False))
        opsets = {**facts.opsets, **function.opset_imports}
        inner = facts.beside(inputs, opsets)
        inner.callers = (*facts.callers, function)
        inner.constants = Constants(facts.model, opsets, attributes)
        inner.constants.known.update(zip(function.inputs, contents, strict=False))
        return inner

    def _arguments(
        self, facts: Facts, node: ir.Node
    ) -> tuple[ir.Function, dict[str, ir.Attr], list[Contents]]:
        function = self._functions[node.op_identifier()]
        attributes = {name: a for name, a in function.attributes.items() if a.value is not None}
        for name, attribute in node.attributes.items():
            if (resolved := facts.constants.resolved(attribute)) is not None:
                attributes[name] = resolved
        contents = [None if x is None else facts.constants.contents(x) for x in node.inputs]
        return function, attributes, contents

    def _affords(self, function: ir.Function, depth: int) -> bool:
        if self._budget is None:
            self._budget = _NODES + _NODES_FOR_EACH * sum(map(len, self._functions.values()))
        if depth > 0:
            self._budget -= len(function)
        return depth < (_MAX_DEPTH if self._budget > 0 else 1)


def _atoms(facts: Iterable[Fact]) -> set[Atom]:
    sizes = (size for fact in facts for size in (*(fact.shape or ()), *(fact.elements or ())))
    return {atom for size in sizes if isinstance(size, Symbolic) for atom in size.atoms()}
