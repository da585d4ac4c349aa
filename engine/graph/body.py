"""The one place where a graph is edited, so that every edit keeps it valid."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ..operators import record_of
from ..operators.numbers import as_array
from ..operators.shapes import Fact
from ..storage import spill
from .calls import Calls
from .devices import keeping_sharding, pass_sharding, place_like
from .facts import Facts, FindRecord
from .names import Names
from .places import Places, inherit_place
from .quantization import are_annotated_apart, pass_annotations
from .ranges import RangeAnalysis
from .sensitivity import Exposed, Sensitivity, SensitivityAnalysis
from .traversal import (
    all_nodes,
    ancestors,
    is_used,
    label,
    operator_name,
    readers,
    reads,
    subgraphs,
    with_nested,
)
from .wiring import Rewiring, detach, set_inputs, unlink

_SHARED_BYTES = 256  # equal new constants up to this size are stored once


class Body:
    """A main graph or a function's body, with its subgraphs and what is known of its values."""

    def __init__(
        self,
        model: ir.Model,
        function: ir.Function | None = None,
        given: Mapping[ir.Value, Fact] | None = None,
        declared: FindRecord = record_of,
        exposed: Exposed = (),
        calls: Calls | None = None,
    ) -> None:
        self.model = model
        self.function = function
        self.graph = function.graph if function is not None else model.graph
        self.opsets = {**opsets_of(model.graph), **opsets_of(self.graph)}
        self.opsets.setdefault("", _oldest_opset(model.ir_version))
        self.facts = Facts(model, self.opsets, given or {}, declared, calls)
        self.sensitivity = SensitivityAnalysis(self.graph, self.facts.beside(given or {}), exposed)
        self.facts.constants.exposure = self.sensitivity
        self.ranges = RangeAnalysis(self.facts, None if function is None else dict)
        self.maybe_absent: set[ir.Value] = set()  # inputs of a function that a caller leaves out
        self.touched: list[ir.Node] = []  # nodes worth another look, until the worklist takes them
        self.rewiring = Rewiring()
        self.unsorted = False
        self.edited = False
        # While a goal is planned, a node that the opset lacks may be built, to be lowered next.
        self.defers_moves = False
        self._upstream: dict[tuple[ir.Value, str], list[ir.Value]] = {}
        self._constants: dict[object, ir.Value] = {}

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @cached_property
    def names(self) -> Names:
        return Names(self.graph, self.nodes())

    @cached_property
    def places(self) -> Places:
        return Places(self.model)

    def nodes(self) -> list[ir.Node]:
        return all_nodes(self.graph)

    def upstream(self, value: ir.Value, operator: str) -> list[ir.Value]:
        """The results of that operator which the value depends on. Guards ask this often."""
        node = value.producer()
        if node is not None and node.graph is None:  # part of a draft
            own = node.outputs[:1] if operator_name(node) == operator else ()
            before = (found for read in reads(node) for found in self.upstream(read, operator))
            return list(dict.fromkeys([*own, *before]))
        if (value, operator) not in self._upstream:
            nodes = (node for node in ancestors([value]) if operator_name(node) == operator)
            self._upstream[value, operator] = [node.outputs[0] for node in nodes]
        return self._upstream[value, operator]

    def opset_of(self, node: ir.Node) -> int:
        """A node has a version of its own only while its model moves to another opset."""
        return node.version or self.opsets.get(node.domain, 1)

    def constant(self, array: np.ndarray) -> ir.Value:
        """A constant. It joins the graph when a node that reads it is inserted."""
        if array.nbytes > _SHARED_BYTES or array.dtype.kind in "OSU":
            return constant_value(spill(array))
        key = array.dtype, array.shape, array.tobytes()
        value = self._constants.get(key)
        if value is None or is_retired(value):
            value = self._constants[key] = constant_value(ir.Tensor(array))
        return value

    def literal(self, numbers: Any, dtype: ir.DataType) -> ir.Value:
        """A number or a list as a constant. Declines what the type cannot hold."""
        key = dtype, repr(numbers)
        value = self._constants.get(key)
        if value is None or is_retired(value):
            value = self._constants[key] = self.constant(as_array(numbers, dtype))
        return value

    def insert(self, after: ir.Node, nodes: Sequence[ir.Node], stem: str) -> None:
        """Add new nodes, in order. What has no name yet gets one under `stem`."""
        assert after.graph is not None
        names, everything = self.names, all_nodes(nodes)
        has_subgraphs = len(everything) > len(nodes)
        imports_standard = "" in self.graph.opset_imports
        for node in everything:
            wanted = f"{stem}/{node.op_type}"
            nested = node.graph is not None  # onnx-ir named these, unaware of other scopes
            if node.name is None or nested:
                node.name = names.nodes.fresh(wanted)
            for value in node.outputs:
                if value.name is None or (nested and value.name):
                    value.name = names.values.fresh(f"{wanted}_output")
            for graph in subgraphs(node) if has_subgraphs else ():
                for value in graph.inputs:
                    value.name = names.values.fresh(f"{wanted}_input")
            if node.domain or not imports_standard:
                self._import(node)
        place_like(after, nodes)
        inherit_place(after, nodes)
        after.graph.insert_after(after, nodes)
        for node in everything:
            self._store_inputs(node, stem)
        self.sensitivity.inserted(everything)
        self.touched += everything

    def add(
        self, nodes: Sequence[ir.Node], stem: str, *, at_start: bool, graph: ir.Graph | None = None
    ) -> None:
        """Add new nodes at the start or the end of the graph or a subgraph, which may be empty."""
        graph = self.graph if graph is None else graph
        anchor = ir.Node("", "Identity", [], num_outputs=0)
        if at_start and len(graph):
            graph.insert_before(graph[0], anchor)
        else:
            graph.append(anchor)
        self.insert(anchor, nodes, stem)
        graph.remove(anchor)

    def respell(
        self,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
    ) -> bool:
        """Give a node other arguments that mean the same. False if they are those that it has."""
        old = [value for value in node.inputs if value is not None]
        same_inputs = old == [value for value in inputs if value is not None]
        changed = not same_inputs or node.attributes.data != {a.name: a for a in attributes}
        for dropped in node.outputs[outputs:]:
            self.facts.forget(dropped)
            changed = changed or bool(dropped.name)
        with keeping_sharding(node):
            set_inputs(node, tuple(inputs))
        node.attributes.clear()
        for attribute in attributes:
            node.attributes.add(attribute)
        node.resize_outputs(outputs)
        if not same_inputs:
            self._store_inputs(node, label(node))
            self.sensitivity.inserted([node])
        self.edited = True
        self._upstream.clear()
        return changed

    def can_replace(self, old: ir.Value, new: ir.Value) -> bool:
        """False where the result would be the Identity or the Constant that stands there now.

        False too where two values would come to share storage that a runtime overwrites.
        """
        producer = old.producer()
        if self._must_stay_apart(old, new):
            return False
        if producer is None:
            return not old.is_graph_output() and not are_annotated_apart(old, new)
        if not old.is_graph_output() or self._can_take_name(old, new):
            return True
        if not self.can_copy(new):
            return False
        if producer.domain:
            return True
        if producer.op_type == "Identity":
            passed = producer.inputs[0]
            is_stored = passed is not None and passed.is_initializer()
            return passed is not new and not (is_stored and is_loose_constant(new))
        return producer.op_type != "Constant"

    def replace(self, old: ir.Value, new: ir.Value, *, takes_name: bool = False) -> None:
        """Move every use of `old` to `new`, which holds the same data and is computed in time.

        With `takes_name`, `new` is a result that was just inserted. An output keeps its name in
        any case. The caller removes what is then unused.
        """
        if old.is_graph_output() and not (takes_name or self._can_take_name(old, new)):
            new, takes_name = self._copy(old, new), True
        elif is_loose_constant(new):
            self.store(new, self._vacate(old))
            _describe_like(new, old)
        pass_annotations(old, new)
        pass_sharding(old, new)
        if takes_name or old.is_graph_output():
            _take_over(new, old, self._vacate(old))
        self.edited = True
        self._upstream.clear()
        self.sensitivity.replaced(old, new)
        self.facts.replaced(old, new)
        self.ranges.replaced(old, new)
        self.touched += readers(old)
        self.rewiring.move_uses(old, new)

    def remove_unused(self, values: Iterable[ir.Value]) -> list[ir.Node]:
        """Remove what makes these values if nothing reads them, and so on upstream."""
        removed = []
        stack = list(values)
        while stack:
            value = stack.pop()
            node = value.producer()
            if node is None:
                if value.is_initializer() and not is_used(value):
                    self._drop_initializer(value)
            elif node.graph is not None and not any(map(is_used, node.outputs)):
                stack += reads(node)
                self._remove(node)
                removed.append(node)
        return removed

    def _remove(self, node: ir.Node) -> None:
        for part in with_nested(node):
            detach(part)
            unlink(part)
            for value in part.outputs:
                self.facts.forget(value)

    def _must_stay_apart(self, old: ir.Value, new: ir.Value) -> bool:
        if not any(self.sensitivity.of(value, Sensitivity.OVERWRITTEN) for value in (old, new)):
            return False
        # These leave the storage as it is.
        producer = old.producer()
        if producer is not None and producer.op_type == "Identity":
            return producer.inputs[0] is not new
        return not (
            producer is not None and producer.op_type == "Constant" and is_loose_constant(new)
        )

    def _can_take_name(self, old: ir.Value, new: ir.Value) -> bool:
        producer = new.producer()
        if producer is None or producer.graph is not old.graph or new.is_graph_output():
            return False
        return new.const_value is None and not self.names.values.is_reused(old.name)

    def can_copy(self, source: ir.Value) -> bool:
        """An early Identity takes neither sequences nor the newer element types."""
        identity, fact = signature("", "Identity", self.opset), self.facts.of(source)
        if identity is None:
            return False
        port = identity.inputs[0]
        if fact.members:
            return port.takes_sequences
        return fact.dtype is None or fact.dtype in (port.element_types or ())

    def _copy(self, old: ir.Value, source: ir.Value) -> ir.Value:
        """A value of its own for an output, which no input, constant or other output can be."""
        producer = old.producer()
        assert producer is not None
        if is_loose_constant(source) and self.opset >= 9:
            node = _constant_node(source, ir.Value())
        else:
            node = ir.Node("", "Identity", [source])
        maker = source.producer()
        is_here = maker is not None and maker.graph is producer.graph
        self.insert(maker if maker and is_here else producer, [node], label(producer))
        return node.outputs[0]

    def _vacate(self, value: ir.Value) -> str:
        """Free a value's name. Its node may stay for the sake of another output."""
        name = str(value.name)
        producer = value.producer()
        if producer is None:
            return self.names.values.fresh(name)
        if len(producer.outputs) > 1:
            value.name = self.names.values.fresh(f"{name}/unused")
        return name

    def _store_inputs(self, node: ir.Node, stem: str) -> None:
        for value in node.inputs:
            if value is not None and is_loose_constant(value):
                self.store(value, self.names.values.fresh(f"{stem}/constant"))

    def store(self, constant: ir.Value, name: str) -> None:
        """Put a loose constant where the whole body can read it."""
        constant.name = self.names.values.fresh(name) if self.names.values.is_reused(name) else name
        if self.function is not None:  # functions have no initializers
            node = _constant_node(constant, constant)
            node.name = self.names.nodes.fresh(name)
            self.graph.insert_before(self.graph[0], node)
            return
        self.graph.register_initializer(constant)
        if self.model.ir_version < 4:
            assert constant.const_value is not None
            constant.dtype, constant.shape = (
                constant.const_value.dtype,
                ir.Shape(constant.const_value.shape.numpy()),
            )
            self.graph.inputs.append(constant)

    def _drop_initializer(self, value: ir.Value) -> None:
        graph = value.graph
        assert graph is not None and value.name is not None
        if value.is_graph_input():
            if self.model.ir_version >= 4 or graph is not self.model.graph:
                return  # a caller may feed it
            graph.inputs.remove(value)
        del graph.initializers[value.name]
        self.facts.forget(value)

    def _import(self, node: ir.Node) -> None:
        version = self.opsets.setdefault(node.domain, node.version or 1)
        if node.domain:
            node.version = None
        for graph in (self.graph, self.model.graph):
            if node.domain not in opsets_of(graph):
                graph.opset_imports[node.domain] = version


def constant_value(tensor: ir.TensorProtocol) -> ir.Value:
    return ir.Value(const_value=tensor)


def is_loose_constant(value: ir.Value) -> bool:
    """A constant that is in no graph yet."""
    return value.const_value is not None and value.graph is None and value.producer() is None


def opsets_of(graph: ir.Graph) -> dict[str, int]:
    return {"" if name == "ai.onnx" else name: v for name, v in graph.opset_imports.items()}


def set_ir_version(model: ir.Model, version: int) -> None:
    """Before version 4 every initializer is also an input; from 4 on that makes it overridable."""
    if model.ir_version < 4 <= version:
        inputs = model.graph.inputs
        inputs[:] = [value for value in inputs if not value.is_initializer()]
    model.ir_version = version


def is_retired(constant: ir.Value) -> bool:
    """Whether it was in the graph and has been removed, so that its name may have passed on."""
    return constant.name is not None and constant.graph is None


def tensor_of(array: np.ndarray) -> ir.TensorProtocol:
    """In memory, where `spill` keeps strings of any size."""
    return spill(array) if array.dtype.kind in "OSU" else ir.Tensor(array)


def _constant_node(constant: ir.Value, output: ir.Value) -> ir.Node:
    assert constant.const_value is not None
    return ir.Node(
        "", "Constant", [], [ir.AttrTensor("value", constant.const_value)], outputs=[output]
    )


def _describe_like(constant: ir.Value, old: ir.Value) -> None:
    if old.type is not None and (old.doc_string or old.metadata_props):
        constant.type, constant.shape, constant.doc_string = old.type, old.shape, old.doc_string
        constant.metadata_props.update(old.metadata_props)


def _take_over(new: ir.Value, old: ir.Value, name: str) -> None:
    new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
    if old.metadata_props:
        new.metadata_props.update(old.metadata_props)
    if old.meta:
        new.meta.update(old.meta)


def _oldest_opset(ir_version: int) -> int:
    """The opset for standard operators in a model that has none so far."""
    released = [row[2] for row in onnx.helper.VERSION_TABLE if row[1] >= ir_version]
    return max(7, min(released, default=onnx.defs.onnx_opset_version()))
