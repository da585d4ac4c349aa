"""Builds a replacement in the rule's own terms, also from numbers that are formulas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import Port, Signature

from ..graph.body import Body
from ..graph.translate import check_type, check_types
from ..operators.call import Call
from ..operators.decline import Cause, Decline
from ..operators.kinds import is_tensor
from ..operators.meanings.terms import DOUBLE, FLOAT, NoMeaning, Term, cast, sort_of
from ..rewriting.build.builder import Builder
from ..rewriting.build.values import Rest
from .numbers import Number, Symbol, relation
from .paths import Path
from .tensors import Tensors, meaning_of


def holds_symbol(value: Any) -> bool:
    if isinstance(value, Rest):
        return holds_symbol(list(value.given.values()))
    return any(map(holds_symbol, value)) if type(value) is list else isinstance(value, Symbol)


class SymbolicBuilder(Builder):
    """No node is translated to the case's opset, and none that reads a variable is folded."""

    def __init__(self, body: Body, tensors: Tensors, path: Path) -> None:
        super().__init__(body)
        self._tensors, self._path = tensors, path

    def call(
        self,
        operator: Signature,
        arguments: Mapping[str, Any],
        outputs: int = 1,
        dtype: ir.DataType | None = None,
    ) -> list[ir.Value]:
        for name, value in arguments.items():
            port = operator.parameters.get(name)
            is_run = isinstance(port, Port) and port.variadic
            for item in (value or ()) if is_run else [value]:
                if type(item) is list and self._is_open(item):
                    raise NoMeaning("a list is made of numbers that are not fixed")
        if not any(self._is_open(arguments.get(name)) for name in operator.attributes):
            return super().call(operator, arguments, outputs, dtype)
        call = Call(self.body, operator, self._arguments(operator, arguments, dtype), outputs)
        check_types(call)
        return self._node(call)

    def tensor(self, value: Any, dtype: ir.DataType | None = None) -> ir.Value:
        if is_tensor(value) or not self._is_open(value):
            return super().tensor(value, dtype)
        if not isinstance(value, Number) or dtype is None:
            raise NoMeaning("a tensor is made of numbers that are not fixed")
        term, sort = value.term, sort_of(np.dtype(dtype.numpy()))
        if term.sort.is_float and not sort.is_float:
            raise NoMeaning("a float that is not fixed is used as an integer")
        if not sort.is_float and not sort.holds(term.sort):
            fits = relation("==", cast(term, sort), term)
            if not self._path.all_hold([fits], of_tensor=False):
                raise Decline(Cause.NUMBER, "the type cannot hold the number")
        return self._tensors.new(np.array(cast(term, sort), object), dtype)

    def _is_open(self, value: Any) -> bool:
        if type(value) is list:
            return any(map(self._is_open, value))
        return self._tensors.is_symbolic(value) if is_tensor(value) else isinstance(value, Symbol)

    def _input(
        self,
        operator: Signature,
        port: Port,
        given: Mapping[str, Any],
        result_type: ir.DataType | None,
        value: Any,
    ) -> ir.Value | None:
        """The engine chooses the type, for a plain number of the same kind."""
        plain = {name: _stand_in(argument) for name, argument in given.items()}
        typed = super()._input(operator, port, plain, result_type, _stand_in(value))
        if typed is None or not isinstance(value, Symbol):
            return typed
        return self.tensor(value, self.body.facts.dtype(typed))

    def _attribute(self, operator: Signature, name: str, value: Any) -> Any:
        if not self._is_open(value):
            return super()._attribute(operator, name, value)
        formal = operator.attributes.get(name)
        if formal and formal.type is ir.AttributeType.TENSOR and is_tensor(value):
            return value
        if formal and formal.type is ir.AttributeType.FLOAT:
            if is_tensor(value) and self._tensors.terms(value).size == 1:
                value = Number(self._tensors.terms(value).item())
            if isinstance(value, Number):
                return Number(_as_attribute(value.term))
        raise NoMeaning(f"{name} of {operator} is computed from numbers that are not fixed")

    def _node(self, call: Call) -> list[ir.Value]:
        meaning = meaning_of(call)
        for position, value in enumerate(call.inputs()):
            if position not in meaning.data and self._is_open(value):
                raise NoMeaning(
                    f"the solver needs numbers for input {position} of {call.signature}"
                )
        plain = {name: self._for_inference(call, name) for name in call.arguments}
        node = replace(call, arguments=plain).node(call.signature.version)
        self.add(node)
        self._tensors.calls.update(dict.fromkeys(node.outputs, call))
        if any(plain[name] is not value for name, value in call.arguments.items()):
            self.body.facts.constants.known.update(dict.fromkeys(node.outputs))
        fact = self.body.facts.of(node.outputs[0])
        if fact.invalid:
            raise Decline(Cause.MISFIT, f"the inputs of the new {call.signature} do not fit")
        check_type(call.signature, call.signature.outputs[0], fact)
        return list(node.outputs)

    def _for_inference(self, call: Call, name: str) -> Any:
        """An argument, or a plain one of its type if it is an attribute that is a formula."""
        value = call.arguments[name]
        if name not in call.signature.attributes or not self._is_open(value):
            return value
        if not is_tensor(value):
            return 1.0
        dtype = self.body.facts.dtype(value)
        assert dtype is not None
        return self.body.constant(np.ones(1, dtype.numpy()))


def _as_attribute(term: Term) -> Term:
    """Attributes are single precision, so that rounding is no fault even in a model of doubles."""
    rounded = cast(term, FLOAT)
    is_lossy = rounded.op == "cast" and rounded.args[0].sort == DOUBLE
    return term.pool.make("inexact", FLOAT, (term, term), "attribute") if is_lossy else rounded


def _stand_in(value: Any) -> Any:
    if type(value) is list:
        return list(map(_stand_in, value))
    if isinstance(value, Number):
        return 1.0 if value.term.sort.is_float else 1
    return value
