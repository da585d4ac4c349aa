"""The edits that turn an example's model into a near miss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import permutations
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import Attribute, signature

from ..harness.arrays import Array, floating
from ..operators import Trait, record_of
from .case import TYPES, Declared, NoCase
from .choices import Choices
from .domains import broadcast_to, listed_options, masks
from .examples import near_miss_list, near_miss_shapes
from .sizes import SIZES

_T = TypeVar("_T")
_END = 2**63 - 1
_FLOATS = TYPES[:3]


class ModelEditor:
    """Makes one edit to the outermost graph."""

    def __init__(self, graph: ir.Graph, choices: Choices, label: str, opsets: Sequence[int]):
        self._graph, self._choices, self._label, self._opsets = graph, choices, label, opsets
        self._constants = list(graph.initializers.values())
        self._inputs = [value for value in graph.inputs if not value.is_initializer()]
        self._weights = [value for value in self._constants if floating(contents(value))]
        self._tensors = [x for x in (*self._inputs, *self._weights) if x.shape is not None]
        self._sizes = sorted({n for x in self._tensors for n in x.shape or () if type(n) is int})

    def edit(self) -> None:
        """Each kind of edit has a list of what it can be made to, and a weight."""
        lists = [x for x in self._constants if x.dtype == ir.DataType.INT64 and contents(x).size]
        operands = [x for x in (*self._inputs, *self._constants) if _is_broadcast(x)]
        kinds: list[tuple[Callable[[Any], None], Sequence[Any], int]] = [
            (self._resize, self._sizes, 2),
            (self._hide, self._sizes, 1),
            (self._retype, sorted({x.dtype for x in self._tensors if x.dtype in _FLOATS}), 1),
            (self._move, self._opsets, 1),
            (self._reset, self._attributes(ir.AttributeType.INT, ir.AttributeType.INTS), 1),
            (self._set, self._modes, 2),
            (self._bend, self._tensors, 2),
            (self._broadcast, operands, 2),
            (self._renumber, lists, 4),
            (self._revalue, self._weights, 1),
            (self._refill, self._attributes(ir.AttributeType.TENSOR), 1),
        ]
        possible = [(edit, among) for edit, among, n in kinds for _ in range(n if among else 0)]
        edit, among = self._pick("kind", possible)
        edit(self._pick("subject", among))

    def _pick(self, label: str, options: Sequence[_T]) -> _T:
        if not options:
            raise NoCase(f"the example has no {label} to change")
        return options[self._choices.pick(f"{self._label} {label}", range(len(options)))]

    def _attributes(self, *kinds: ir.AttributeType) -> list[tuple[ir.Node, ir.Attr]]:
        found = [(n, a) for n in self._graph for a in n.attributes.values() if a.type in kinds]
        return [(node, a) for node, a in found if a.type is not ir.AttributeType.INTS or a.value]

    @cached_property
    def _modes(self) -> list[tuple[ir.Node, ir.Attr]]:
        """Each option of each mode and flag, also of those that the example leaves out."""
        return [
            (node, ir.Attr(formal.name, formal.type, option))
            for node in self._graph
            if (operator := signature(node.domain, node.op_type)) and operator.has_schema
            for formal in operator.attributes.values()
            for option in dict.fromkeys(_options(node.op_type, formal))
            if option != getattr(node.attributes.get(formal.name), "value", formal.default)
        ]

    def _reshape(self, value: ir.Value, sizes: Any) -> None:
        if value.is_initializer():
            fill(value, np.resize(contents(value), [n if type(n) is int else 1 for n in sizes]))
        else:
            value.shape = ir.Shape(sizes)

    def _resize(self, old: int) -> None:
        """Another size in place of one, wherever it stands."""
        new = self._pick("new size", (*SIZES, *self._sizes))
        for value in self._tensors:
            self._reshape(value, [new if n == old else n for n in dimensions(value) or ()])
        for value in self._constants:
            if (array := contents(value)).dtype == np.int64:
                fill(value, np.where(array == old, new, array))

    def _hide(self, old: int) -> None:
        """A name in place of one size of the inputs, or numbers in place of all names."""
        is_static = self._pick("static", (False, False, True))
        for value in (value for value in self._inputs if value.shape is not None):
            sizes = dimensions(value) or ()
            static = [n if type(n) is int else self._pick(f"size {n}", (2, 1, 3)) for n in sizes]
            hidden = [f"n{n}" if n == old else n for n in sizes]
            self._reshape(value, static if is_static else hidden)

    def _bend(self, value: ir.Value) -> None:
        self._reshape(value, self._other_shape(list(dimensions(value) or [1])))

    def _broadcast(self, value: ir.Value) -> None:
        """Another way for an operand of Add and the like to broadcast to itself or to an input."""
        other = self._pick("like", [x for x in (*self._inputs, value) if x.shape is not None])
        sizes = dimensions(other) or ()
        self._reshape(value, broadcast_to(self._pick("broadcast", _masks(len(sizes))), sizes))

    def _renumber(self, value: ir.Value) -> None:
        """Other whole numbers, for one node or for all that read them."""
        array = contents(value)
        if use := self._pick("reader", [None, *value.uses()]):
            value = ir.Value(name=f"{value.name}_{len(self._constants)}")
            fill(value, array)
            self._graph.register_initializer(value)
            use.node.replace_input_with(use.idx, value)
        numbers = self._near(array.ravel().tolist(), array.ndim == 1)
        changed = np.array([min(max(n, -_END), _END) for n in numbers], np.int64)
        fill(value, changed if array.ndim == 1 else changed.reshape(array.shape))

    def _reset(self, subject: tuple[ir.Node, ir.Attr]) -> None:
        """Another value for an attribute of whole numbers."""
        node, old = subject
        several = old.type is ir.AttributeType.INTS
        new = self._near(np.ravel(old.value).tolist(), several)
        # Runtimes take such numbers without a word, or end the process.
        if "direction" in old.name and not set(new) <= {0, 1}:
            raise NoCase(f"{old.name} must be 0 or 1")
        if "ax" not in old.name and min(new, default=0) < min(0, *np.ravel(old.value)):
            raise NoCase(f"{old.name} may not be negative")
        node.attributes[old.name] = ir.Attr(old.name, old.type, new if several else new[0])

    def _set(self, subject: tuple[ir.Node, ir.Attr]) -> None:
        node, attribute = subject
        node.attributes[attribute.name] = attribute

    def _refill(self, subject: tuple[ir.Node, ir.Attr]) -> None:
        """Another number for ConstantOfShape and the like."""
        node, old = subject
        if floating(array := old.value.numpy()):
            node.attributes[old.name] = ir.AttrTensor(old.name, ir.tensor(self._other(array)))

    def _revalue(self, value: ir.Value) -> None:
        fill(value, self._other(contents(value)))

    def _other(self, array: Array) -> Array:
        factor = self._pick("factor", (2, -1, 0, 1 / 64))
        return np.asarray(array * factor if array.any() else array + factor, array.dtype)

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
            return list(self._pick("shape", near_miss_shapes(tuple(sizes))))
        i, j = self._pick("axes", pairs)
        if way == "merge" and type(sizes[i]) is type(sizes[j]) is int:
            sizes[i], sizes[j] = max(sizes[i] * sizes[j], -1), 1
        else:
            sizes[i], sizes[j] = sizes[j], sizes[i]
        return sizes

    def _retype(self, old: ir.DataType) -> None:
        """Another type for the floats."""
        new = self._pick("new type", [dtype for dtype in _FLOATS if dtype != old])
        for value in filter(_may_change_type, (*self._inputs, *self._constants)):
            if value.dtype == old and value.is_initializer():
                fill(value, contents(value).astype(new.numpy()))
            elif value.dtype == old:
                value.type = ir.TensorType(new)
        for node, attribute in self._attributes(ir.AttributeType.TENSOR):
            if attribute.value.dtype == old:
                tensor = ir.tensor(attribute.value.numpy().astype(new.numpy()))
                node.attributes[attribute.name] = ir.AttrTensor(attribute.name, tensor)

    def _move(self, opset: int) -> None:
        self._graph.opset_imports[""] = opset
        for node in self._graph.all_nodes():
            node.version = None


def dimensions(value: ir.Value) -> Declared:
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else size.value for size in value.shape)


def contents(value: ir.Value) -> Array:
    assert value.const_value is not None
    return value.const_value.numpy()


def fill(value: ir.Value, array: Array) -> None:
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


def _is_broadcast(value: ir.Value) -> bool:
    return any(record_of(node).has(Trait.BROADCASTING) for node in value.consumers())


def _masks(rank: int) -> list[str]:
    return list(dict.fromkeys(masks(rank)))


def _options(operator: str, formal: Attribute) -> Sequence[Any]:
    """The options of an attribute that is a text, or a whole number with the default 0 or 1."""
    listed = listed_options(operator, formal.name)
    if formal.type is ir.AttributeType.INT and formal.default in (0, 1) and formal.name != "group":
        return [option for option in listed or (0, 1) if isinstance(option, int)]
    return listed if formal.type is ir.AttributeType.STRING else ()
