"""An example that is given as a model, and its near misses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from onnx_rules.dsl.source import read_text

from ..backends.runtime import CannotRun
from ..errors import UsageError
from ..graph.value_info import trust_names
from ..harness import random_values
from ..harness.kernels import KernelRunner
from .case import CaseTooLarge, Leaf, NoCase, RuleCase, declare
from .choices import Choices
from .examples import Pin
from .leaves import with_infinity
from .model_edits import ModelEditor, contents, dimensions, fill
from .plan import Plan


def case_from_file(path: Path, choices: Choices, is_run: bool) -> RuleCase:
    """The model as it is written, at some size of its symbolic dimensions.

    One that is only rewritten may have inputs that are no tensors.
    """
    return _case(_parsed(path, read_text(path)), choices, is_run)


def near_miss(
    path: Path, choices: Choices, opsets: Sequence[int], kernels: KernelRunner
) -> RuleCase:
    """The model after a few edits, if it still runs."""
    model = ir.from_proto(_parsed(path, read_text(path)))
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for turn in range(choices.pick("edits", (1, 1, 1, 2, 2, 3))):
        ModelEditor(model.graph, choices, f"edit {turn}", opsets).edit()
    for name, value in model.graph.initializers.items():
        fill(value, with_infinity(name, contents(value), choices))
    samples = {leaf.name: leaf.sample for leaf in _inputs(model.graph, choices)}
    try:
        scope = Plan(model).run(samples, kernels.run, choices.has_overrides).scope
    except CaseTooLarge:
        raise NoCase("the model is too large") from None
    except CannotRun as error:
        raise NoCase(str(error)) from None
    for value, seen in scope.values.items():
        if node := value.producer():
            if seen is None:
                raise NoCase(f"{node.op_type} leaves out an output that the model has")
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


def _case(proto: onnx.ModelProto, choices: Choices, is_run: bool = True) -> RuleCase:
    graph = ir.from_proto(proto).graph
    inputs = _inputs(graph, choices, is_run)
    shapes = {leaf.name: leaf.sample.shape for leaf in inputs}

    def model(concrete: bool) -> ir.Model:
        made = ir.from_proto(proto)
        for value in made.graph.inputs if concrete else ():
            value.shape = ir.Shape(shapes[value.name]) if value.name in shapes else value.shape
        for value in made.graph.inputs:
            trust_names(value, dimensions(value) or ())
        return made

    key = proto.SerializeToString(), *shapes.values()
    return RuleCase(graph.opset_imports.get("", 0), inputs, model, key)


def _inputs(graph: ir.Graph, choices: Choices, is_run: bool = True) -> list[Leaf]:
    fed = (value for value in graph.inputs if not value.is_initializer())
    return [_input(x, choices) for x in fed if is_run or isinstance(x.type, ir.TensorType)]


def _input(value: ir.Value, choices: Choices) -> Leaf:
    name, declared = value.name or "", dimensions(value)
    if not isinstance(value.type, ir.TensorType):
        raise NoCase(f"the input {name} is not a tensor")
    shape = Pin(value.type.dtype, declared, False, None).shape(name, choices, (2, 3))
    ones = np.resize(random_values.pool(value.type.dtype.numpy(), "one"), shape)
    return Leaf(name, ones, False, declared)
