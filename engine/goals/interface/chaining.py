"""Writes another model out in place of `model("other.onnx")(a, b)`.

Its tensors and nodes get the file's name as a prefix. Its sizes lose their names, since the same
name may mean another size here. Its weights are not read.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import onnx_ir as ir

from ...errors import GoalError
from ...graph import value_info
from ...graph.backup import copy_of
from ...graph.body import Body
from ...graph.constants import SMALL
from ...graph.names import Namespace
from ...graph.quantization import following_annotations
from ...graph.ranges.declared import declared_ranges
from ...graph.traversal import all_nodes, defined, model_nodes, root_graphs, scopes
from ...operators.decline import Cause, Decline
from ...phrases import counted
from ...rewriting.build.builder import Builder
from ...rewriting.build.evaluator import Evaluator
from ...rewriting.build.values import now
from ..sizes import declared
from . import fitting
from .cutting import drop_unused
from .naming import listed, nearest_names
from .request import ModelCall, Shapes


@dataclass(frozen=True)
class OtherModels:
    """The models that a request calls, by path, and the pipeline's ways to adapt a copy of one."""

    by_path: Mapping[str, ir.Model]
    resize: Callable[[ir.Model, Shapes], None]
    move: Callable[[ir.Model, Body], None]  # to the opsets of that body
    notices: list[str]


class Linker:
    """The function `model` for one expression. `reserved` are names that tensors will get later."""

    def __init__(self, others: OtherModels, reserved: Collection[str]) -> None:
        self._others, self._reserved = others, set(reserved)
        self._calls: list[tuple[str, ir.Model, dict[str, ir.Value], dict[str, ir.Value]]] = []
        self.weights: list[ir.Value] = []  # they are stored at once, before their readers

    def __call__(
        self,
        evaluator: Evaluator,
        unpacked: int | None,
        path: str,
        positional: list[Any],
        named: list[list[Any]],
    ) -> ir.Value | list[ir.Value]:
        builder, model = evaluator.builder, copy_of(self._others.by_path[path])
        names = [str(value.name) for value in model.graph.outputs]
        if len(names) < (unpacked or 1) or (unpacked is None and len(names) > 1):
            problem = f"{path} gives {counted(len(names), 'output')} ({listed(names)})"
            advice = "; name them, as in a, _ = model(...)(...)" if unpacked is None else ""
            raise Decline(Cause.VALUE, problem + advice)
        given = _bind(builder, model, path, positional, dict(map(now, named)))
        self._fit(builder.body, model, path, given)
        alone = copy_of(model)
        try:
            self._others.move(model, builder.body)
        except GoalError as error:
            raise GoalError(f"in {path}, {error}") from None
        results = self._write_out(builder, model, given, self._prefix(path, builder.body, model))
        self._calls.append((path, alone, given, dict(zip(names, results, strict=True))))
        return results[0] if unpacked is None else results

    def calls(self) -> list[ModelCall]:
        """Ask once the expression is in the graph, and its tensors have their names."""
        return [
            ModelCall(path, model, *({name: v.name for name, v in end.items()} for end in ends))
            for path, model, *ends in self._calls
        ]

    def _fit(self, body: Body, model: ir.Model, path: str, given: Mapping[str, ir.Value]) -> None:
        """Check the arguments, and give the model their sizes where it is fixed at others."""
        ranges, shapes, problems = declared_ranges(model), [], []
        for formal in (value for value in model.graph.inputs if value.name in given):
            name = str(formal.name)
            place = f"the input {name} of {path}"
            fitting.require_type(body, given[name], formal, place)
            if name in ranges:
                fitting.require_range(body, given[name], ranges[name], place)
            if found := fitting.other_shape(body, given[name], formal, place):
                shapes.append((name, found))
                problems.append(fitting.misfit(formal, found, place))
        if not shapes:
            return
        try:
            self._others.resize(model, shapes)
        except GoalError as error:
            advice = "give it its own sizes, with --shape for the first model, or Resize or Reshape"
            problem = f"{problems[0]}; the model cannot be changed to take that: {error}"
            raise Decline(Cause.MISFIT, f"{problem}\n{advice}") from None
        sizes = ", ".join(f"{name}={declared.show(shape)}" for name, shape in shapes)
        if (notice := f"in the chain, {path} takes {sizes}") not in self._others.notices:
            self._others.notices.append(notice)

    def _prefix(self, path: str, body: Body, model: ir.Model) -> str:
        """One that no name starts with yet."""
        names = [
            value.name or "" for graph in (body.graph, model.graph) for value in defined(graph)
        ]
        taken = Namespace(n.partition("/")[0] for n in (*names, *self._reserved) if "/" in n)
        prefix = f"{taken.fresh(PurePath(path).stem)}/"
        self._reserved.add(prefix)
        return prefix

    def _write_out(
        self, builder: Builder, model: ir.Model, given: Mapping[str, ir.Value], prefix: str
    ) -> list[ir.Value]:
        body, graph = builder.body, model.graph
        replaced = {value: given[str(value.name)] for value in graph.inputs if value.name in given}
        with following_annotations(model, []):
            drop_unused(model, keep=given)
            _rename(model, prefix, body)
        _move_functions(model, body.model, builder.nodes)
        # A model that is called twice stores its weights once.
        stored = body.graph.initializers.values()
        present = {id(value.const_value): value for value in stored if not value.is_graph_input()}
        weights = [value for value in graph.initializers.values() if value not in replaced]
        for weight in weights:
            tensor = weight.const_value
            if tensor is not None and tensor.size > SMALL and id(tensor) in present:
                replaced[weight] = present[id(tensor)]
        results, nodes = [replaced.get(value, value) for value in graph.outputs], list(graph)
        graph.outputs.clear()
        graph.inputs.clear()
        graph.initializers.clear()
        graph.remove(nodes)
        for old, new in replaced.items():
            old.replace_all_uses_with(new)
        for weight in (weight for weight in weights if weight not in replaced):
            body.store(weight, str(weight.name))
            if weight.uses() or weight in results:  # any other serves a quantization annotation
                self.weights.append(weight)
        for node in nodes:
            builder.add(node)
        for value in (value for node in nodes for value in node.outputs):
            value_info.correct_shape(value, body.facts.shape(value))
        return results


def _bind(
    builder: Builder, model: ir.Model, path: str, positional: list[Any], named: dict[str, Any]
) -> dict[str, ir.Value]:
    """The arguments by input. An input with a default can only be given by name."""
    inputs = {str(value.name): value for value in model.graph.inputs}
    needed = [name for name, value in inputs.items() if not value.is_initializer()]
    takes = f"{path} takes {counted(len(needed), 'input')} ({listed(needed)})"
    if len(positional) > len(needed):
        raise Decline(Cause.VALUE, f"{takes}, and is given {len(positional)}")
    given = dict(zip(needed, positional, strict=False))
    for name in named:
        if name not in inputs:
            hint = nearest_names(name, inputs) or f"it takes {listed(needed)}"
            raise Decline(Cause.VALUE, f"{path} has no input {name!r}; {hint}")
        if name in given:
            raise Decline(Cause.VALUE, f"the input {name} of {path} is given twice")
    given |= named
    if missing := [name for name in needed if name not in given]:
        raise Decline(Cause.VALUE, f"{takes}, and is not given {listed(missing)}")
    for name in given:
        if model.graph.initializers.pop(name, None) is not None:
            inputs[name].const_value = None
    return {name: builder.tensor(now(value), inputs[name].dtype) for name, value in given.items()}


def _rename(model: ir.Model, prefix: str, body: Body) -> None:
    for graph in scopes(model.graph, all_nodes(model.graph)):
        for value in (value for value in defined(graph) if value.name):
            value.name = body.names.values.fresh(prefix + str(value.name).lstrip("/"))
        for node in graph:
            node.name = body.names.nodes.fresh(prefix + (node.name or node.op_type).lstrip("/"))
    for graph in (graph for root in root_graphs(model) for graph in scopes(root, all_nodes(root))):
        for value in (value for value in defined(graph) if value.shape is not None):
            sizes = value.shape or ()
            declared.state(value, (size if isinstance(size, int) else None for size in sizes))
    for node in (node for node in model_nodes(model) if node.device_configurations):
        node.device_configurations = ()  # they name the devices of that model


def _move_functions(source: ir.Model, target: ir.Model, drafted: Sequence[ir.Node]) -> None:
    """Each node keeps its meaning: no function takes a name that the other model has in use."""
    nodes = {source: model_nodes(source), target: [*model_nodes(target), *all_nodes(drafted)]}
    used = {
        model: {*model.functions, *(node.op_identifier() for node in nodes[model])}
        for model in nodes
    }
    names = Namespace(name for keys in used.values() for _, name, _ in keys)
    for key in sorted(used[source] & used[target]):
        owner = source if key in source.functions else target
        if (function := owner.functions.pop(key, None)) is not None:
            function.name = names.fresh(function.name)
            owner.functions[function.identifier()] = function
            for node in (node for node in nodes[owner] if node.op_identifier() == key):
                node.op_type = function.name
    target.functions.update(source.functions)
