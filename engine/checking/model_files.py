"""An example that is given as a model, and its near misses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from onnx_rules.dsl.signatures import signature
from onnx_rules.dsl.source import read_text

from ..backends.runtime import CannotRun
from ..errors import UsageError
from ..graph.value_info import trust_names
from ..harness import random_values
from ..harness.arrays import Array, floating
from ..harness.kernels import KernelRunner
from .case import TYPES, CaseTooLarge, Declared, Leaf, NoCase, RuleCase, declare
from .choices import Choices
from .examples import Pin, near_miss_list, near_miss_shape
from .leaves import with_infinity
from .plan import Plan
from .sizes import SIZES

_T = TypeVar("_T")
_END = 2**63 - 1


def case_from_file(path: Path, choices: Choices) -> RuleCase:
    """The model as it is written, at some size of its symbolic dimensions."""
    return _case(_parsed(path, read_text(path)), choices)


def near_miss(
    path: Path, choices: Choices, opsets: Sequence[int], kernels: KernelRunner
) -> RuleCase:
    """The model after a few edits, if it still runs."""
    model = ir.from_proto(_parsed(path, read_text(path)))
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for turn in range(choices.pick("edits", (1, 1, 1, 2, 2, 0))):
        _Mutator(model.graph, choices, f"edit {turn}", opsets).edit()
    for name, value in model.graph.initializers.items():
        _fill(value, with_infinity(name, _contents(value), choices))
    samples = {leaf.name: leaf.sample for leaf in _inputs(model.graph, choices)}
    try:
        scope = Plan(model).run(samples, kernels.run, choices.has_overrides).scope
    except CaseTooLarge:
        raise NoCase("the model is too large") from None
    except CannotRun as error:
        raise NoCase(str(error)) from None
    for value, seen in scope.values.items():
        if node := value.producer():
            value.type = value.shape = None
            if value.is_graph_output() or node.domain:
                declare(value, seen, ranked=True)
    return _case(ir.to_proto(model), choices)


@cache
def _parsed(path: Path, text: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except onnx.parser.ParseError as error:
        raise UsageError(f"{path} is not a model in ONNX text: {error}") from None


def _case(proto: onnx.ModelProto, choices: Choices) -> RuleCase:
    graph = ir.from_proto(proto).graph
    inputs = _inputs(graph, choices)
    shapes = {leaf.name: leaf.sample.shape for leaf in inputs}

    def model(concrete: bool) -> ir.Model:
        made = ir.from_proto(proto)
        for value in made.graph.inputs if concrete else ():
            value.shape = ir.Shape(shapes[value.name]) if value.name in shapes else value.shape
        for value in made.graph.inputs:
            trust_names(value, _dimensions(value) or ())
        return made

    return RuleCase(graph.opset_imports.get("", 0), inputs, model)


def _inputs(graph: ir.Graph, choices: Choices) -> list[Leaf]:
    return [_input(value, choices) for value in graph.inputs if not value.is_initializer()]


def _input(value: ir.Value, choices: Choices) -> Leaf:
    name, declared = value.name or "", _dimensions(value)
    if not isinstance(value.type, ir.TensorType):
        raise NoCase(f"the input {name} is not a tensor")
    shape = Pin(value.type.dtype, declared, False, None).shape(name, choices, (2, 3))
    ones = np.resize(random_values.pool(value.type.dtype.numpy(), "one"), shape)
    return Leaf(name, ones, False, declared)


def _dimensions(value: ir.Value) -> Declared:
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.value for size in value.shape)


def _contents(value: ir.Value) -> Array:
    assert value.const_value is not None
    return value.const_value.numpy()


def _fill(value: ir.Value, array: Array) -> None:
    if array.dtype.kind not in "OSU":
        value.const_value = tensor = ir.tensor(array, name=value.name)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(array.shape)


def _may_change_type(value: ir.Value) -> bool:
    """Whether no reader takes only one type there, as Resize does for its scales."""
    for node, place in value.uses():
        ports = operator.inputs if (operator := signature(node.domain, node.op_type)) else ()
        if place < len(ports) and len(ports[place].element_types or ()) == 1:
            return False
    return True


class _Mutator:
    """Makes one edit to the outermost graph."""

    def __init__(self, graph: ir.Graph, choices: Choices, label: str, opsets: Sequence[int]):
        self._graph, self._choices, self._label, self._opsets = graph, choices, label, opsets
        self._constants = list(graph.initializers.values())
        self._inputs = [value for value in graph.inputs if not value.is_initializer()]

    def edit(self) -> None:
        edits: list[Callable[[], None]] = [self._resize, self._retype, self._move, self._reset]
        self._pick("kind", edits + [self._bend] * 2 + [self._renumber] * 4 + [self._revalue])()

    def _pick(self, label: str, options: Sequence[_T]) -> _T:
        if not options:
            raise NoCase(f"the example has no {label} to change")
        return options[self._choices.pick(f"{self._label} {label}", range(len(options)))]

    def _reshape(self, value: ir.Value, dimensions: Any) -> None:
        if value.is_initializer():
            _fill(value, np.resize(_contents(value), dimensions))
        else:
            value.shape = ir.Shape(dimensions)

    def _tensors(self) -> list[ir.Value]:
        weights = [value for value in self._constants if floating(_contents(value))]
        return [value for value in (*self._inputs, *weights) if value.shape is not None]

    def _resize(self) -> None:
        """Another size in place of one, wherever it stands."""
        shapes = {value: _dimensions(value) or () for value in self._tensors()}
        sizes = sorted({n for shape in shapes.values() for n in shape if isinstance(n, int)})
        old, new = self._pick("size", sizes), self._pick("new size", (*SIZES, *sizes))
        for value, shape in shapes.items():
            self._reshape(value, [new if size == old else size for size in shape])
        for value in self._constants:
            if (array := _contents(value)).dtype == np.int64:
                _fill(value, np.where(array == old, new, array))

    def _bend(self) -> None:
        value = self._pick("tensor", self._tensors())
        self._reshape(value, self._other_shape(list(_dimensions(value) or [1])))

    def _renumber(self) -> None:
        """Other whole numbers, for one node or for all that read them."""
        lists = [value for value in self._constants if _contents(value).dtype == np.int64]
        value = self._pick("list", [value for value in lists if _contents(value).size])
        array = _contents(value)
        if use := self._pick("reader", [None, *value.uses()]):
            value = ir.Value(name=f"{value.name}_{len(self._constants)}")
            _fill(value, array)
            self._graph.register_initializer(value)
            use.node.replace_input_with(use.idx, value)
        numbers = self._near(array.ravel().tolist(), array.ndim == 1)
        changed = np.array([min(max(n, -_END), _END) for n in numbers], np.int64)
        _fill(value, changed if array.ndim == 1 else changed.reshape(array.shape))

    def _reset(self) -> None:
        """Another value for an attribute of whole numbers."""
        kinds = ir.AttributeType.INT, ir.AttributeType.INTS
        found = [(n, a) for n in self._graph for a in n.attributes.values() if a.type in kinds]
        node, old = self._pick("attribute", [pair for pair in found if np.size(pair[1].value)])
        several = old.type is ir.AttributeType.INTS
        new = self._near(np.ravel(old.value).tolist(), several)
        node.attributes[old.name] = ir.Attr(old.name, old.type, new if several else new[0])

    def _near(self, numbers: list[int], any_length: bool) -> list[Any]:
        if any_length and self._pick("as a shape", (True, True, False)):
            return self._other_shape(numbers)
        return near_miss_list(numbers, self._choices, self._label)

    def _other_shape(self, sizes: list[Any]) -> list[Any]:
        """Mostly one with as many elements, which a Reshape still takes."""
        way = self._pick("way", ("swap", "swap", "merge", "bend", "flatten"))
        pairs = [(i, j) for i, j in permutations(range(len(sizes)), 2) if sizes[i] != sizes[j]]
        if way == "flatten" and len(sizes) > 1 and all(type(size) is int for size in sizes):
            i = self._pick("axes", range(len(sizes) - 1))
            return [*sizes[:i], max(sizes[i] * sizes[i + 1], -1), *sizes[i + 2 :]]
        if way == "bend" or not pairs:
            return list(near_miss_shape(tuple(sizes), self._choices, self._label))
        i, j = self._pick("axes", pairs)
        if way == "merge" and type(sizes[i]) is type(sizes[j]) is int:
            sizes[i], sizes[j] = max(sizes[i] * sizes[j], -1), 1
        else:
            sizes[i], sizes[j] = sizes[j], sizes[i]
        return sizes

    def _revalue(self) -> None:
        value = self._pick("weight", [c for c in self._constants if floating(_contents(c))])
        array = _contents(value)
        _fill(value, np.asarray(array * self._pick("factor", (2, -1, 0, 1 / 64)), array.dtype))

    def _retype(self) -> None:
        """Another type for the floats."""
        old = self._pick("float", [v.dtype for v in self._tensors() if v.dtype in TYPES[:3]])
        new = self._pick("new type", [dtype for dtype in TYPES[:3] if dtype != old])
        for value in filter(_may_change_type, (*self._inputs, *self._constants)):
            if value.dtype == old and value.is_initializer():
                _fill(value, _contents(value).astype(new.numpy()))
            elif value.dtype == old:
                value.type = ir.TensorType(new)

    def _move(self) -> None:
        self._graph.opset_imports[""] = self._pick("opset", self._opsets)
        for node in self._graph.all_nodes():
            node.version = None
