"""Directs generated inputs at values that the graph compares with, and at unrun branches."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph.traversal import ancestors, model_nodes
from ...operators import Trait, record_of
from ...operators.shapes.polynomial import Dim
from ..arrays import Array, Values, is_float
from ..random_values import held
from ..snapshot import GraphSnapshot
from .branches import Branch
from .constraints import Relation
from .feeds import Input
from .sizes import SizeSolver

_COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_MIRROR = {operator.lt: operator.gt, operator.le: operator.ge}
_MIRROR |= {other: test for test, other in _MIRROR.items()}
# What an operand must be for a result `y`, if the other is `k`: as the first, and as the second.
_INVERSES: Mapping[str, Sequence[Callable[[float, float], float]]] = {
    "Add": (operator.sub, operator.sub),
    "Sub": (operator.add, lambda y, k: k - y),
    "Mul": (operator.truediv, operator.truediv),
    "Div": (operator.mul, lambda y, k: k / y),
}
# A number is traced back through these as if they left it alone, which is right often enough.
_OF_ONE = Trait.REARRANGES | Trait.CASTS | Trait.GATHERS | Trait.REDUCTION | Trait.UNARY
_OF_SEVERAL = _OF_ONE | Trait.ELEMENTWISE
_MOST_NUMBERS = 8  # of one constant
_LARGEST = 1e12  # a float beyond it stands for infinity
_TRACED_VALUES = 64
_TRIES_A_BRANCH = 36


@dataclass(frozen=True)
class Steer:
    """How one feed is to differ from the usual ones."""

    fills: Mapping[str, Any] = field(default_factory=dict)  # by input: the value of each element
    mixed: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # values of some elements
    relations: tuple[Relation, ...] = ()
    branches: tuple[ir.Graph, ...] = ()  # whose constraints the sizes must meet


class Steering:
    def __init__(self, model: ir.Model, inputs: Sequence[Input], sizes: SizeSolver) -> None:
        self._model, self._sizes, self._facts = model, sizes, sizes.facts
        named = {x.name: x for x in inputs if not x.is_sequence}
        self._inputs = {v: named[v.name] for v in model.graph.inputs if v.name in named}
        self._nodes = model_nodes(model)
        self._passed: dict[ir.Value, list[ir.Value]] = defaultdict(list)  # across calls
        for node in self._nodes:
            if function := model.functions.get(node.op_identifier()):
                inward = zip(function.inputs, node.inputs, strict=False)
                outward = zip(node.outputs, function.outputs, strict=False)
                for value, source in (*inward, *outward):
                    self._passed[value] += [source] if source else []

    def openings(self) -> list[Steer]:
        """Feeds to try on a model that refuses the usual ones, as it may take only values that it
        names.
        """
        named = {x.name: n for x, n, test in self._compared() if test is operator.eq}
        ifs = [node for node in self._model.graph if node.op_type == "If"]
        sides = [
            tuple(node.attributes[side].as_graph() for node in ifs)
            for side in ("then_branch", "else_branch")
        ]
        steers = [Steer(fills, branches=side) for fills in ({}, named) for side in sides]
        return [a for i, a in enumerate(steers) if a != Steer() and a not in steers[:i]]

    def at_values(self, feeds: Sequence[Values]) -> Iterator[Steer]:
        """The compared values that these feeds lack, and one more if the outcome never varies."""
        lacking: dict[str, dict[Any, None]] = defaultdict(dict)
        for x, number, test in self._compared():
            had = np.concatenate([feed[x.name].ravel() for feed in feeds])
            for index, value in enumerate(_around(number, x)):
                seen = any(test(had, number) == test(value, number)) if index else value in had
                if not seen:
                    lacking[x.name][value] = None
                    had = np.append(had, np.array(value, had.dtype))
        queues = {name: list(values) for name, values in lacking.items()}
        while queues:  # as many at once as each input has room for
            mixed = {}
            for name, queue in queues.items():
                room = max(1, feeds[0][name].size // 2)
                mixed[name], queue[:] = queue[:room], queue[room:]
            yield Steer(mixed=mixed)
            queues = {name: queue for name, queue in queues.items() if queue}

    def at_branches(
        self, branches: Sequence[Branch], ran: Collection[GraphSnapshot], start: Steer
    ) -> Iterator[Steer]:
        """Tries for each branch that has not run. The caller adds to `ran` after each."""
        reached = dict.fromkeys(ran, start)
        for branch in branches:
            if branch.node.op_type != "If" or branch.outer not in reached or branch.block in ran:
                continue
            for steer in itertools.islice(
                self._tries(branch, reached[branch.outer]), _TRIES_A_BRANCH
            ):
                yield steer
                reached = dict.fromkeys(ran, steer) | reached
                if branch.block in ran:
                    break

    def _tries(self, branch: Branch, start: Steer) -> Iterator[Steer]:
        """Combinations of the values that bear on the condition, the likeliest of each first."""
        fills: dict[str, dict[Any, None]] = defaultdict(dict)
        relations: dict[Dim, dict[Relation, None]] = defaultdict(dict)
        condition = branch.node.inputs[0]
        assert condition
        sources = [(condition, 1)]  # a bool, or what is cast to one
        for node in self._upstream(condition):
            for value, other, _ in _sides(node):
                size, bound = self._size(value), self._size(other)
                if size is not None and bound is not None and self._sizes.variables_in(size):
                    gaps = (Relation(size, bound + step) for step in (0, 1, -1))
                    relations[size] |= dict.fromkeys(gaps)
                else:
                    sources += ((value, number) for number in self._numbers(other) or [1])
        for value, number in sources:
            for x, needed in self._sources(value, number, _OF_SEVERAL):
                fills[x.name] |= dict.fromkeys(_around(needed, x))
        candidates = [list(values) for values in (*fills.values(), *relations.values())]
        others = {attribute.value for attribute in branch.node.attributes.values()}
        path = (*(g for g in start.branches if g not in others), branch.graph)
        for picked in _combinations(candidates):
            yield replace(
                start,
                fills={**start.fills, **dict(zip(fills, picked, strict=False))},
                relations=(*picked[len(fills) :], *start.relations),
                branches=path,
            )

    def _upstream(self, value: ir.Value) -> list[ir.Node]:
        found: dict[ir.Node, None] = {}
        values = [value]
        while values:
            nodes = [node for node in ancestors(values) if node not in found]
            found |= dict.fromkeys(nodes)
            read = (*values, *(x for node in nodes for x in node.inputs if x))
            values = [source for x in read for source in self._passed.get(x, ())]
            values = [x for x in dict.fromkeys(values) if x.producer() not in found]
        return list(found)

    def _compared(self) -> Iterator[tuple[Input, Any, Callable[[Any, Any], Any]]]:
        """Each input whose own elements are compared with a number, and how."""
        found = (
            (x, needed, test)
            for node in self._nodes
            for value, other, test in _sides(node)
            for number in self._numbers(other)
            for x, needed in self._sources(value, number, _OF_ONE)
            if _around(needed, x)
        )
        for x, number, test in dict.fromkeys(found):
            yield x, number, test
            if x.dtype.is_floating_point() and test in _MIRROR:  # a factor may have turned it round
                yield x, number, _MIRROR[test]

    def _sources(self, value: ir.Value, number: Any, through: Trait) -> Iterator[tuple[Input, Any]]:
        """Inputs, each with the element that should bring `value` to `number`."""
        pending = [(value, number)]
        for value, number in itertools.islice(pending, _TRACED_VALUES):  # grows meanwhile
            node = value.producer()
            if value in self._inputs:
                yield self._inputs[value], number
            elif value in self._passed:
                pending += ((source, number) for source in self._passed[value])
            elif node and node.op_type == "Neg" and node.inputs[0] and not isinstance(number, str):
                pending.append((node.inputs[0], -number))
            elif node and node.op_type in _INVERSES and (undone := self._undone(node, number)):
                pending.append(undone)
            elif node and node.op_type not in _COMPARISONS and record_of(node).has(through):
                all_count = record_of(node).has(Trait.BROADCASTING) or node.op_type == "Concat"
                pending += ((x, number) for x in node.inputs[: None if all_count else 1] if x)

    def _undone(self, node: ir.Node, number: Any) -> tuple[ir.Value, Any] | None:
        for index, inverse in enumerate(_INVERSES[node.op_type]):
            operand, known = node.inputs[index], self._numbers(node.inputs[1 - index])
            if operand and len(known) == 1:
                try:
                    return operand, inverse(number, known[0])
                except (ArithmeticError, TypeError):
                    return None
        return None

    def _numbers(self, value: ir.Value | None) -> list[Any]:
        """The distinct elements of a small constant, which may be a function's argument."""
        for source in [value, *self._passed.get(value, ())] if value else ():
            array = self._facts.constants.small_array(source)
            if array is not None:
                items = (
                    x.decode(errors="replace") if isinstance(x, bytes) else x for x in _items(array)
                )
                return list(dict.fromkeys(items))[:_MOST_NUMBERS]
        return []

    def _size(self, value: ir.Value) -> Dim | None:
        elements = self._facts.of(value).elements
        return elements[0] if elements and len(elements) == 1 else None


def _items(array: Array) -> list[Any]:
    return list(array.ravel().tolist())


def _sides(node: ir.Node) -> Iterator[tuple[ir.Value, ir.Value, Callable[[Any, Any], Any]]]:
    """Each operand of a comparison, with the other and the test as seen from it."""
    test = None if node.domain else _COMPARISONS.get(node.op_type)
    if test and len(operands := list(filter(None, node.inputs))) == 2:
        yield operands[0], operands[1], test
        yield operands[1], operands[0], _MIRROR.get(test, test)


def _around(number: Any, x: Input) -> list[Any]:
    """The number, values beside it, and values far to each side, as far as the input holds them."""
    dtype = x.dtype.numpy()
    if isinstance(number, str) or dtype.kind == "O":
        return [number, f"not {number}"] if isinstance(number, str) and dtype.kind == "O" else []
    if dtype.kind == "c" or (
        (is_float(dtype) or isinstance(number, float)) and not abs(number) <= _LARGEST
    ):
        return []
    step = max(abs(number), 1) / 50 if is_float(dtype) else 1
    far = 2 * abs(number) + 1
    near = [number, number + step, number - step, 0, far, -far]
    return list(dict.fromkeys(_items(held(near, dtype))))


def _combinations(candidates: Sequence[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    """Yield combinations so that all those of early candidates come before any with a later one."""
    for width in range(1, max(map(len, candidates), default=0) + 1):
        for places in itertools.product(
            *(range(min(width, len(options_of_one))) for options_of_one in candidates)
        ):
            if width - 1 in places:
                yield tuple(
                    options_of_one[place]
                    for options_of_one, place in zip(candidates, places, strict=True)
                )
