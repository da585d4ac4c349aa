"""Makes records of what `op` declarations state, so that inference goes on behind them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Declaration
from onnx_rules.dsl.shipped import shipped_file
from onnx_rules.dsl.signatures import Signature, versions
from onnx_rules.dsl.terms import Term
from onnx_rules.rules import ROOT

from ..graph import value_info
from ..graph.body import Body, constant_value
from ..operators import Operator, Trait
from ..operators.arguments import by_name, require
from ..operators.decline import Cause, Decline
from ..operators.inference import Inference
from ..operators.shapes import Dim, Fact, Symbolic
from ..operators.shapes.fact import Shape, unknowns
from .build.builder import Builder
from .build.evaluator import Evaluator, scratch_body
from .build.values import items_of, number

_Records = dict[tuple[str, str], Operator]


class Declarations:
    """A user's declarations, and behind them the shipped ones, which load when first needed."""

    def __init__(self, declarations: Iterable[Declaration] = ()) -> None:
        self._own = _records(stated for stated in declarations if not stated.is_shipped)

    def __call__(self, node: ir.Node) -> Operator:
        key = node.domain, node.op_type
        if not node.domain and versions(*key):
            return Operator()
        return self._own.get(key) or _shipped().get(key) or Operator()


@cache
def shipped_declarations() -> list[Declaration]:
    files = sorted((ROOT / "_operators").glob("*.rule"))
    return [declaration for path in files for declaration in shipped_file(path).declarations]


@cache
def _shipped() -> _Records:
    return _records(shipped_declarations())


def _records(declarations: Iterable[Declaration]) -> _Records:
    return {
        (stated.signature.domain, stated.signature.name): Operator(
            Trait.DECLARED_PURE if stated.pure else Trait.NONE, partial(_infer, stated)
        )
        for stated in declarations
    }


def _infer(stated: Declaration, site: Inference) -> list[Fact]:
    """Evaluates the declaration's terms apart from the model, on stand-ins for the inputs."""
    operator, node, has_schema = stated.signature, site.node, site.signature.has_schema
    # Where no schema and no declaration says more, the model's annotations count.
    found = [Fact() if has_schema else value_info.of_opaque(value) for value in node.outputs]
    # What the declaration does not know of may change the results. A schema knows them all.
    surplus = not operator.variadic and any(node.inputs[len(operator.inputs) :])
    if surplus or (node.attributes.keys() - operator.attributes.keys() and not has_schema):
        return found
    body = scratch_body()
    evaluator = Evaluator(Builder(body), _bindings(operator, site, body))
    for guard in stated.guards:
        with suppress(Decline):
            require(evaluator.holds(guard))
    for index, noted in enumerate(found):
        port = operator.outputs[min(index, len(operator.outputs) - 1)]
        if port.name in stated.results and (port.variadic or index < len(operator.outputs)):
            found[index] = _result(evaluator, *stated.results[port.name], noted.shape)
    return found


def _bindings(operator: Signature, site: Inference, body: Body) -> dict[str, Any]:
    def stand_in(position: int) -> ir.Value | None:
        if (array := site.maybe_array(position)) is not None:
            return body.constant(array)
        body.facts.remember(value := ir.Value(), site.inputs[position]._replace(invalid=False))
        return value if site.has(position) else None

    bindings = by_name(operator, list(map(stand_in, range(len(site.inputs)))))
    for name, formal in operator.attributes.items():
        value = site.get(name, formal.default)
        is_stored = formal.type is ir.AttributeType.TENSOR and name in site.node.attributes
        bindings[name] = (
            constant_value(value) if is_stored else list(value) if type(value) is tuple else value
        )
    return bindings


def _result(evaluator: Evaluator, dtype: Term, shape: Term | None, noted: Shape | None) -> Fact:
    def known(term: Term | None) -> Any:
        try:
            return term and evaluator.value(term)
        except Decline as decline:
            require(decline.cause is not Cause.MISFIT)
            return None

    element, sizes = known(dtype), known(shape)
    with suppress(Decline):
        sizes = items_of(sizes, evaluator.facts)
        others = noted if noted and len(noted) == len(sizes) else unknowns(len(sizes))
        return Fact(element, tuple(map(partial(_size, evaluator), sizes, others)))
    return Fact(element, noted)


def _size(evaluator: Evaluator, size: Any, otherwise: Dim) -> Dim:
    """A declaration writes `none` for one that it does not know."""
    with suppress(Decline):
        size = number(size, evaluator.facts)
        if isinstance(size, int | Symbolic):
            require(not isinstance(size, int) or size >= 0)
            return size
    return otherwise
