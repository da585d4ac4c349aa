"""Evaluates guards and replacements for one match."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.diagnostics import mistake
from onnx_rules.dsl.signatures import LANGUAGE_OPSET

from ...graph.body import Body
from ...graph.facts import Facts
from ...graph.traversal import operator_name
from ...graph.wiring import each_reader, use_count
from ...operators.decline import Cause, Decline
from ...operators.kinds import is_tensor
from .. import limits
from . import records, tensor_operators
from .builder import Builder
from .builtins import FUNCTIONS
from .python_calls import call_python
from .subgraphs import Formula, Inliner, call_with_formulas
from .values import decide, definite, describe, items_of, now, truth, unless_failed

# The variables of comprehensions and of a `def` call, and that call's `where` values. Inside a
# subgraph it also holds that subgraph's builder, under the key `Builder`.
Frame = dict[object, Any]


@dataclass(slots=True)
class _Argument:
    """A `def`'s argument. It is evaluated if and when it is needed, as if it stood there."""

    term: t.Term
    frame: Frame


@dataclass(frozen=True)
class Neighbourhood:
    """A match in its graph."""

    matched: Sequence[ir.Node]
    replaced: Sequence[ir.Value | None]

    def has_one_user(self, value: ir.Value) -> bool:
        """Whether the value has at most one reader."""
        nodes = each_reader(value)
        first = None if value.is_graph_output() else next(nodes, None)
        return all(node is first for node in nodes)

    def times_read(self, value: ir.Value) -> int:
        return use_count(value)

    def read_by(self, value: ir.Value) -> list[str]:
        return sorted({operator_name(node) for node in each_reader(value)})

    def maker(self, value: ir.Value) -> ir.Node | None:
        return value.producer()

    def operator(self, value: ir.Value) -> str | None:
        node = value.producer()
        return None if node is None else operator_name(node)

    def downstream(self, value: ir.Value, passed: Container[str]) -> list[ir.Value]:
        """The results of its readers, and of those behind the `passed` operators."""
        found: dict[ir.Value, None] = {}
        stack = [value]
        while stack:
            for node in each_reader(stack.pop()):
                new = [result for result in node.outputs if result not in found]
                found |= dict.fromkeys(new)
                stack += new if operator_name(node) in passed else []
        return list(found)

    def inner_values(self) -> list[ir.Value]:
        replaced = set(self.replaced)
        made = (v for node in self.matched if node.op_type != "Constant" for v in node.outputs)
        return [value for value in made if value not in replaced]

    def keeps_to_itself(self, values: Iterable[ir.Value]) -> bool:
        matched = set(self.matched)
        return all(
            not v.is_graph_output() and all(node in matched for node in each_reader(v))
            for v in values
        )


class Evaluator:
    def __init__(
        self,
        builder: Builder,
        bindings: Mapping[str, Any],
        matched: Sequence[ir.Node] = (),
        replaced: Sequence[ir.Value | None] = (),
        keep_functions: bool = False,
        on_looking_around: Callable[[], None] | None = None,
    ) -> None:
        self.builder = self._outermost = builder
        self.facts = builder.body.facts
        self._matched = matched
        self._replaced = replaced
        self._on_looking_around = on_looking_around
        self.keep_functions = keep_functions
        self._bindings = bindings
        self._shared: Frame = {}
        self._steps = 0.0
        self._functions: Mapping[str, Callable[..., Any]] = FUNCTIONS

    def value(self, term: t.Term, frame: Frame | None = None) -> Any:
        try:
            return _EVALUATE[type(term)](self, term, self._shared if frame is None else frame)
        except Decline as decline:
            self._locate(decline, term)
            raise
        except limits.OverLimit as limit:
            raise mistake(term.span, str(limit), "guard the rule against such a case") from None
        except RecursionError:
            raise mistake(term.span, "this nests too deeply", "split it into rules") from None

    def holds(self, term: t.Term, frame: Frame | None = None) -> bool:
        try:
            if type(term) is t.Logic:
                outcomes = (partial(self.holds, operand, frame) for operand in term.operands)
                return decide(outcomes, term.operator == "or")
            return truth(self.value(term, frame), self.facts)
        except Decline as decline:
            self._locate(decline, term)
            raise

    @cached_property
    def inliner(self) -> Inliner:
        return Inliner()

    def assuming(self, facts: Facts) -> Evaluator:
        """An evaluator for the same match that knows more."""
        other = copy(self)
        other.facts, other._shared = facts, {}
        return other

    def apart(self, builder: Builder, functions: Mapping[str, Callable[..., Any]]) -> Evaluator:
        """An evaluator for the same match that builds elsewhere, and has other built-ins."""
        other = copy(self)
        other.builder = other._outermost = builder
        other._functions, other._shared = functions, {}
        return other

    def surroundings(self) -> Neighbourhood:
        """The only way to more than the bindings. What follows from it holds for no other match."""
        if self._on_looking_around:
            self._on_looking_around()
        return Neighbourhood(self._matched, self._replaced)

    def _locate(self, decline: Decline, term: t.Term) -> None:
        decline.span = decline.span or term.span
        if decline.subject:
            (subject, reason), decline.subject = decline.subject, None
            for name, value in self._bindings.items():
                if value is subject and "#" not in name:
                    decline.reason = reason.format(name)

    def _postponed(self, term: t.Term, frame: Frame) -> Any:
        """The value, or the reason why there is none, to be raised if it is ever used."""
        try:
            return self.value(term, frame)
        except Decline as decline:
            return decline

    def _where_written(self, term: t.Term, frame: Frame) -> Any:
        """A name that a subgraph is the first to use is still built outside it."""
        current, self.builder = self.builder, frame.get(Builder, self._outermost)
        try:
            return self._postponed(term, frame)
        finally:
            self.builder = current

    def _literal(self, term: t.Literal, frame: Frame) -> Any:
        return term.value

    def _variable(self, term: t.Variable, frame: Frame) -> Any:
        return unless_failed(self._bindings.get(term.name))

    def _local(self, term: t.Local, frame: Frame) -> Any:
        found = frame[term.name]
        if type(found) is _Argument:
            found = frame[term.name] = self._where_written(found.term, found.frame)
        return unless_failed(found)

    def _where(self, term: t.Shared, frame: Frame) -> Any:
        home = frame[_Argument] if term.in_definition else self._shared
        if term not in home:
            home[term] = self._where_written(term.value, home)
        return unless_failed(home[term])

    def _build(self, term: t.Build, frame: Frame) -> Any:
        arguments = {name: self.value(value, frame) for name, value in term.arguments}
        for spread in term.spread:
            _spread(self.value(spread, frame), term, arguments)
        if Formula in map(type, arguments.values()):
            results = call_with_formulas(self.builder, term.signature, arguments, term.outputs or 1)
            return results[0] if term.outputs is None else results
        if term.outputs is None:
            return self.builder.first(term.signature, arguments)
        return self.builder.call(term.signature, arguments, term.outputs or len(self._replaced))

    def _apply(self, term: t.Apply, frame: Frame) -> Any:
        if term.function in ("known", "proven"):
            return self._is_settled(term, frame)
        arguments = [self.value(argument, frame) for argument in term.arguments]
        self.spend(0.25)
        if term.function not in ("index_of", "len"):
            for argument in arguments:
                if type(argument) is list:
                    self._measure(argument)
        try:
            return self._functions[term.function](self, *arguments)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise Decline(Cause.VALUE, f"{term.span.brief} fails: {error}") from None

    def _is_settled(self, term: t.Apply, frame: Frame) -> bool:
        try:
            if term.function == "proven":
                return self.holds(term.arguments[0], frame)
            value = self.value(term.arguments[0], frame)
            if not (is_tensor(value) and self.facts.is_constant(value)):
                definite(value, self.facts)
        except Decline:
            return False
        return True

    def _logic(self, term: t.Logic, frame: Frame) -> Any:
        """As in Python it gives the deciding operand. Only true or false overrules an unknown."""
        if term.elementwise:
            operands = (partial(self.value, operand, frame) for operand in term.operands)
            return tensor_operators.logic(term.operator, self, operands)
        decisive, pending = term.operator == "or", None
        for operand in term.operands:
            try:
                value = self.value(operand, frame)
                if operand is not term.operands[-1] and truth(value, self.facts) != decisive:
                    continue
            except Decline as decline:
                pending = pending or decline
                continue
            if pending is None or value is decisive:
                return value
        assert pending is not None
        raise pending

    def _choice(self, term: t.Choice, frame: Frame) -> Any:
        return self.value(term.then if self.holds(term.condition, frame) else term.otherwise, frame)

    def _list(self, term: t.ListOf, frame: Frame) -> list[Any]:
        items: list[Any] = []
        for item in term.items:
            if type(item) is t.Spread:
                items += items_of(self.value(item.items, frame), self.facts)
                limits.check_list(len(items))
            else:
                items.append(self._postponed(item, frame))
        return self._measure(items)

    def _record(self, term: t.RecordOf, frame: Frame) -> Any:
        self.spend(len(term.entries))
        parts = [(name, self._postponed(value, frame)) for name, value in term.entries]
        return records.joined(parts)

    def _unpack(self, term: t.Unpack, frame: Frame) -> Any:
        whole = self.value(term.items, frame)
        items = items_of(whole, self.facts)
        surplus = len(items) - term.count
        # A node may have more outputs than are named.
        is_node = bool(items) and all(is_tensor(item) for item in items)
        if surplus < -(term.run is not None) or (surplus and term.run is None and not is_node):
            raise Decline(Cause.VALUE, f"{describe(whole)} does not hold {term.count} values")
        if term.index == term.run:
            return items[term.index : term.index + surplus + 1]
        after_run = term.run is not None and term.index > term.run
        return unless_failed(items[term.index + surplus * after_run])

    def _comprehension(self, term: t.Comprehension, frame: Frame) -> list[Any]:
        turns = self._turns(term.loops, frame)
        return self._measure([self._postponed(term.element, turn) for turn in turns])

    def _fold(self, term: t.Fold, frame: Frame) -> Any:
        so_far = self.value(term.start, frame)
        kept = [so_far]
        for turn in self._turns(term.steps.loops, frame):
            so_far = self.value(term.steps.element, {**turn, term.name: so_far})
            if term.keeps_all:
                if so_far is None:
                    break
                kept.append(so_far)
        return self._measure(kept) if term.keeps_all else so_far

    def _subgraph(self, term: t.Subgraph, frame: Frame) -> Formula:
        def results(builder: Builder, inputs: list[Any]) -> list[Any]:
            given, surplus = list(inputs), len(inputs) - len(term.names)
            if surplus < -1 or (surplus and term.run is None):
                raise Decline(Cause.VALUE, f"this graph is given {len(inputs)} inputs", term.span)
            if term.run is not None:
                run = slice(term.run, term.run + surplus + 1)
                given[run] = [given[run]]
            inner: Frame = {**frame, Builder: builder}
            inner.update(zip(term.names, given, strict=True))
            self.spend(50)
            found = items_of(unless_failed(self._where_written(term.results, inner)), self.facts)
            return list(map(unless_failed, found))

        return Formula(results)

    def _turns(self, loops: Sequence[t.Loop], frame: Frame) -> Iterator[Frame]:
        if not loops:
            yield frame
            return
        loop = loops[0]
        items = items_of(self.value(loop.iterable, frame), self.facts)
        self.spend(len(items))
        for item in items:
            parts = items_of(item, self.facts) if len(loop.names) > 1 else [item]
            if len(parts) != len(loop.names):
                raise Decline(
                    Cause.VALUE, f"{describe(item)} does not hold {len(loop.names)} values"
                )
            turn = dict(frame)
            turn.update(zip(loop.names, parts, strict=True))
            if all(self.holds(condition, turn) for condition in loop.conditions):
                yield from self._turns(loops[1:], turn)

    def _definition_call(self, term: t.DefinitionCall, frame: Frame) -> Any:
        self.spend(50)
        inner: Frame = {name: _Argument(value, frame) for name, value in term.arguments}
        inner[Builder] = self.builder
        inner[_Argument] = inner  # so that copies made by comprehensions find the call's own
        return self.value(term.body, inner)

    def _python_call(self, term: t.PythonCall, frame: Frame) -> Any:
        arguments = [unless_failed(item) for item in self._list(term.arguments, frame)]
        keywords = {name: self.value(value, frame) for name, value in term.keywords}
        self.surroundings()  # a function may look at anything
        return call_python(term, arguments, keywords, self.builder, self.keep_functions)

    def _measure(self, items: list[Any]) -> list[Any]:
        """Pay for a walk through a list. Lists in it count as often as they occur."""
        size, pending = 0, [items]
        while pending:
            part = pending.pop()
            size += len(part)
            limits.check_list(size)
            pending += [item for item in part if type(item) is list]
        self.spend(size / 2)
        return items

    def spend(self, steps: float) -> None:
        self._steps += steps
        if self._steps > limits.EVALUATION_STEPS:
            raise limits.OverLimit(f"a rule may take {limits.EVALUATION_STEPS:,} steps at a node")


_EVALUATE: dict[type, Callable[..., Any]] = {
    t.Literal: Evaluator._literal,
    t.Variable: Evaluator._variable,
    t.Local: Evaluator._local,
    t.Shared: Evaluator._where,
    t.Build: Evaluator._build,
    t.Apply: Evaluator._apply,
    t.Logic: Evaluator._logic,
    t.Choice: Evaluator._choice,
    t.ListOf: Evaluator._list,
    t.RecordOf: Evaluator._record,
    t.Unpack: Evaluator._unpack,
    t.Comprehension: Evaluator._comprehension,
    t.Fold: Evaluator._fold,
    t.Subgraph: Evaluator._subgraph,
    t.DefinitionCall: Evaluator._definition_call,
    t.PythonCall: Evaluator._python_call,
}


def _spread(rest: Any, term: t.Build, arguments: dict[str, Any]) -> None:
    if rest is None:
        return
    rest, operator = records.as_record(rest), term.signature
    for name, value in rest.given.items():
        if value is None:
            continue
        if name in arguments:
            raise Decline(Cause.VALUE, f"{name} is given both by keyword and through **")
        if name not in operator.parameters and not operator.takes_any_attribute:
            raise Decline(Cause.VALUE, f"{operator} has no attribute {name}")
        arguments[name] = value
    for name, value in rest.defaults.items():
        formal = operator.attributes.get(name)
        if operator.takes_any_attribute or (formal and formal.default != value):
            arguments.setdefault(name, value)


def scratch_body(opset: int = LANGUAGE_OPSET) -> Body:
    return Body(ir.Model(ir.Graph([], [], nodes=[], opset_imports={"": opset}), ir_version=10))


def value_of(
    term: t.Term,
    bindings: Mapping[str, Any] | None = None,
    opset: int = LANGUAGE_OPSET,
    names: Mapping[str, str] | None = None,
) -> Any:
    """A term's value apart from any model. Tensors go in and come out as NumPy arrays.

    `names` has what `name(v)` gives for some of the bindings.
    """
    body = scratch_body(opset)

    def inward(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return body.constant(np.asarray(value))
        return list(map(inward, value)) if isinstance(value, list | tuple) else value

    def outward(value: Any) -> Any:
        value = now(value)
        if is_tensor(value) and (array := body.facts.constant(value)) is not None:
            return array
        value = value if type(value) is list else definite(value, body.facts)
        return list(map(outward, value)) if type(value) is list else value

    given = {name: inward(value) for name, value in (bindings or {}).items()}
    for bound, name in (names or {}).items():
        given[bound] = ir.Value(name=name, const_value=given[bound].const_value)
    return outward(Evaluator(Builder(body), given).value(term))
