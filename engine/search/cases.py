"""A test case is a model with inputs to run it on. Smaller cases can be cut from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph.backup import copy_of
from ..graph.body import Body, tensor_of
from ..graph.functions import called_functions
from ..graph.traversal import all_nodes, is_used, reads, subgraphs
from ..harness.arrays import Values, arrays_in
from ..operators.inference import array_of
from ..operators.shapes import Symbolic
from ..rewriting.declared import Declarations
from ..storage import digest, sample
from .free_sizes import pin_sizes


@dataclass(eq=False)
class TestCase:
    model: ir.Model
    feed: Values
    #: It was cut from a model, and has a free size that is none of that model's inputs, or a
    #: constant in the place of a free one. Its sizes are then not related as they were.
    has_invented_sizes: bool = False

    def pinned(self) -> TestCase:
        """The same case, with its inputs declared at the sizes that they are fed in."""
        model = copy_of(self.model)
        pin_sizes(model, self.feed)
        return TestCase(model, self.feed)

    @cached_property
    def body(self) -> Body:
        return Body(self.model, declared=Declarations())

    @cached_property
    def output_names(self) -> list[str]:
        return [str(value.name) for value in self.model.graph.outputs]

    @cached_property
    def nodes(self) -> list[ir.Node]:
        """The nodes of the main graph, without Constants, in order."""
        return [node for node in self.model.graph if not is_constant_node(node)]

    @cached_property
    def fingerprints(self) -> dict[ir.Node | ir.Value, int]:
        """A hash for each node and value. It is equal across attempts where they compute alike."""
        found: dict[ir.Node | ir.Value, int] = {}
        opsets = tuple(sorted(self.model.opset_imports.items())), self.model.ir_version

        def of_value(value: ir.Value | None) -> int:
            if value is not None and value not in found:
                tensor, fed = value.const_value, arrays_in(self.feed.get(str(value.name)))
                given = value.name, *((array.shape, array.tobytes()) for array in fed)
                found[value] = hash(given if tensor is None else _of_tensor(tensor))
            return 0 if value is None else found[value]

        def of_nodes(nodes: Iterable[ir.Node]) -> tuple[int, ...]:
            for node in nodes:
                called = self.model.functions.get(node.op_identifier(), ())
                inner = tuple(map(of_nodes, [*subgraphs(node), called]))
                settings = tuple(map(_of_attribute, node.attributes.values()))
                inputs = tuple(map(of_value, node.inputs))
                found[node] = hash((node.op_identifier(), opsets, inner, settings, inputs))
                found.update({v: hash((found[node], v.index())) for v in node.outputs})
            return tuple(found[node] for node in nodes)

        of_nodes(self.model.graph)
        return found

    def cone(self, ends: Iterable[ir.Node]) -> list[ir.Node]:
        """These nodes and all their ancestors, in order."""
        needed = set(ends)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(sources(node))
        return [node for node in self.nodes if node in needed]

    def missing(self, nodes: Sequence[ir.Node]) -> list[ir.Value]:
        """The values that a piece reads from other nodes, and that only a run can supply."""
        return [
            value
            for value in free_values(nodes)
            if (producer := value.producer())
            and not is_constant_node(producer)
            and self.known(value) is None
        ]

    def cut(
        self,
        nodes: Sequence[ir.Node],
        computed: Mapping[ir.Value, Any],
        outputs: Sequence[ir.Value] | None = None,
    ) -> TestCase:
        """Make a test case of these nodes alone. `computed` has what they read from other nodes.

        By default, its outputs are the results that only the rest of the model reads.
        """
        free, facts = free_values(nodes), self.body.facts
        stored = [
            producer
            for value in free
            if (producer := value.producer()) and is_constant_node(producer)
        ]
        edge = [value for value in free if value.producer() not in stored]
        outputs = _unread_results(nodes) if outputs is None else outputs
        view = ir.GraphView(edge, outputs, nodes=[*stored, *nodes], name="piece")
        graph, feed, names = view.clone(), Values(), dict(self._input_sizes)
        for old, new in zip(edge, list(graph.inputs), strict=True):
            given = computed.get(old, self.feed.get(str(old.name)))
            # A size is no input of a real model, and many back ends must know it beforehand.
            is_size = old in computed and facts.of(old).elements is not None
            if given is None or is_size:
                array = self.known(old) if given is None else given
                new.const_value = old.const_value or tensor_of(np.asarray(array))
                new.type, new.shape = ir.TensorType(new.const_value.dtype), new.const_value.shape  # type: ignore[assignment]
                graph.register_initializer(new)
                if self.model.ir_version >= 4:
                    graph.inputs.remove(new)
                continue
            feed[str(new.name)] = given
            if old in computed:
                self._declare(new, old, given, names)
        held = (item for old in edge if old in computed for item in facts.of(old).elements or ())
        has_invented_sizes = (
            self.has_invented_sizes
            or len(names) > len(self._input_sizes)
            or any(isinstance(item, Symbolic) for item in held)
        )
        for old, new in zip(outputs, graph.outputs, strict=True):
            if not old.is_graph_output() or old.graph is not self.model.graph:
                self._declare(new, old, None, names)
        return TestCase(self._model_of(graph), feed, has_invented_sizes)

    def known(self, value: ir.Value) -> Any:
        """The value's contents, if they are known without a run."""
        facts = self.body.facts
        return facts.constant(value) if facts.is_constant(value) else array_of(facts.of(value))

    @cached_property
    def _input_sizes(self) -> dict[object, Any]:
        """How the model declares each free size of its inputs. Its pieces declare them alike."""
        return {
            size: declared
            for value in self.model.graph.inputs
            for size, declared in zip(
                self.body.facts.shape(value) or (), value.shape or (), strict=False
            )
            if not isinstance(size, int)
        }

    def _declare(self, new: ir.Value, old: ir.Value, given: Any, names: dict[object, Any]) -> None:
        """Give an input or output its type and shape.

        Dynamic sizes stay dynamic, as a back end may fail on just that.
        """
        fact = self.body.facts.of(old)
        if isinstance(given, list) or fact.members:
            dtype = fact.members and fact.members.dtype
            dtype = dtype or (ir.DataType.from_numpy(given[0].dtype) if given else None)
            new.type = ir.SequenceType(ir.TensorType(dtype)) if dtype else new.type
            return
        dtype = fact.dtype if given is None else tensor_of(np.asarray(given)).dtype
        sizes = fact.shape if fact.shape is not None or given is None else np.shape(given)
        new.type = ir.TensorType(dtype) if dtype else new.type
        if sizes is not None:
            dims = (
                d if isinstance(d, int) else names.setdefault(d, f"cut_{len(names)}") for d in sizes
            )
            new.shape = ir.Shape(list(dims))

    def _model_of(self, graph: ir.Graph) -> ir.Model:
        model = self.model
        functions = [model.functions[key].clone() for key in sorted(called_functions(model, graph))]
        nodes = (node for body in (graph, *functions) for node in all_nodes(body))
        domains = {"", "ai.onnx", *(node.domain for node in nodes)}
        graph.opset_imports.update({d: v for d, v in model.opset_imports.items() if d in domains})
        return ir.Model(graph, ir_version=model.ir_version, functions=functions)


def is_constant_node(node: ir.Node) -> bool:
    return node.op_type == "Constant" and not node.domain


def sources(node: ir.Node) -> list[ir.Node]:
    """The nodes of the same graph that this one reads from."""
    producers = (value.producer() for value in free_values([node]))
    return [
        m
        for m in dict.fromkeys(producers)
        if m and m.graph is node.graph and not is_constant_node(m)
    ]


def free_values(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What the nodes, and their subgraphs, read and do not define."""
    everything = all_nodes(nodes)
    inner = [graph for node in everything for graph in subgraphs(node)]
    own = {value for node in everything for value in node.outputs}
    own.update(value for graph in inner for value in (*graph.inputs, *graph.initializers.values()))
    read = [*(v for node in nodes for v in reads(node)), *(v for g in inner for v in g.outputs)]
    return [value for value in dict.fromkeys(read) if value not in own]


def _unread_results(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    read = {value for node in nodes for value in reads(node)}
    unread = [v for node in nodes for v in node.outputs if v.name and v not in read]
    return [value for value in unread if is_used(value)] or unread[-1:]


def _of_tensor(tensor: ir.TensorProtocol) -> object:
    return tensor.dtype, tuple(tensor.shape), digest(tensor) if tensor.size < 64 else sample(tensor)


def _of_attribute(attribute: ir.Attr) -> object:
    if attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
        return _of_tensor(attribute.value)
    is_graph = attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
    return attribute.name, attribute.ref_attr_name, None if is_graph else repr(attribute.value)
