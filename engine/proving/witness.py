"""Puts what the solver has found into a case, and lets onnxruntime say whether the rule fails."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ..checking.case import CaseTooLarge, RuleCase
from ..checking.corpus import Refuted
from ..checking.trial import Trial, TrialResult
from ..harness.arrays import Array, Values
from ..harness.kernels import NoKernel
from .deciding import Witness
from .original import Original
from .paths import Path


def try_witness(
    trial: Trial, outcome: TrialResult, original: Original, path: Path, witness: Witness
) -> None:
    """Raises `Refuted` if the two sides differ on it, as the tests would judge them."""
    assert outcome.case
    samples = {leaf.name: leaf.sample for leaf in outcome.case.leaves}
    samples |= outcome.feeds[0] if outcome.feeds else {}
    nodes = list(original.body.graph)
    settings = {
        (nodes.index(node), name): witness[variables.flat[0]]
        for (node, name), variables in original.settings.items()
        if variables.size and variables.flat[0] in witness
    }
    constants = {str(value.name): is_constant for value, is_constant in path.constants.items()}
    # The solver speaks of a few elements. The others stay, or else take the same values.
    for spreads in (False, True):
        values = samples | {
            name: _filled(samples[name], variables, witness, spreads)
            for value, variables in original.inputs.items()
            if (name := str(value.name)) in samples
        }
        case = _changed(outcome.case, values, constants, settings)
        for opset in dict.fromkeys([outcome.moved_to, *trial.hints.destinations]):
            other = trial.apply(TrialResult(outcome.choices, case, opset, final=True))
            feed = {leaf.name: leaf.sample for leaf in case.inputs}
            with suppress(NoKernel, CaseTooLarge):
                if other.plans and not other.fault and (fault := trial.try_feed(other, feed)):
                    other = trial.refute(other, fault)
            if other.fault:
                raise Refuted(other)


def _filled(sample: Array, variables: Array, witness: Witness, spreads: bool) -> Array:
    filled = np.array(sample)
    places = [place for place, variable in enumerate(variables.flat) if variable in witness]
    if spreads and places:
        filled[...] = witness[variables.flat[places[0]]]
    for place in places:
        filled.flat[place] = witness[variables.flat[place]]
    return filled


def _changed(
    case: RuleCase,
    values: Values,
    constants: Mapping[str, bool],
    settings: Mapping[tuple[int, str], np.generic],
) -> RuleCase:
    leaves = [
        replace(leaf, sample=values[leaf.name], constant=constants.get(leaf.name, leaf.constant))
        for leaf in case.leaves
    ]

    def model(concrete: bool) -> ir.Model:
        graph = (made := case.model(concrete)).graph
        named = {value.name: value for value in (*graph.inputs, *graph.initializers.values())}
        for leaf in leaves:
            _set(graph, named[leaf.name], leaf.sample if leaf.constant else None)
        for (place, name), number in settings.items():
            _set_attribute(graph[place], name, number)
        return made

    return replace(case, leaves=leaves, model=model)


def _set(graph: ir.Graph, value: ir.Value, contents: Array | None) -> None:
    """Make the value a constant with these contents, or else an input."""
    if value.is_graph_input():
        graph.inputs.remove(value)
    if value.is_initializer():
        del graph.initializers[str(value.name)]
    if contents is None:
        value.const_value = None
        graph.inputs.append(value)
    else:
        value.const_value, value.shape = (
            ir.tensor(contents, name=value.name),
            ir.Shape(contents.shape),
        )
        graph.register_initializer(value)


def _set_attribute(node: ir.Node, name: str, number: np.generic) -> None:
    old = node.attributes.get(name)
    if old is not None and old.type is ir.AttributeType.TENSOR:
        node.attributes[name] = ir.AttrTensor(name, ir.tensor(np.reshape(number, 1)))
    elif old is not None or isinstance(number, np.float32):
        node.attributes[name] = ir.AttrFloat32(name, float(number))
