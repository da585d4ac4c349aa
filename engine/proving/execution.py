"""Evaluates a rule's guards, assumptions and replacement along one path, with the engine's own
evaluator. That is never shown a number of the case for which the proof has a variable.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule

from ..graph.facts import Facts
from ..operators import record_of
from ..operators.arguments import UndefinedError
from ..operators.call import MALFORMED
from ..operators.computation import Array
from ..operators.decline import Cause, Decline
from ..operators.kinds import is_tensor
from ..operators.meanings.terms import NoMeaning
from ..operators.shapes import Fact
from ..rewriting.build import builtins as plain
from ..rewriting.build.assumed_sizes import assuming_sizes
from ..rewriting.build.evaluator import Evaluator, Frame
from ..rewriting.build.tensor_operators import is_tensor_like
from ..rewriting.build.values import now, unknown_about
from ..rewriting.draft import paired_results
from . import builtins
from .building import SymbolicBuilder, holds_symbol
from .matches import NotedMatch
from .numbers import Symbol
from .original import Original
from .paths import Path, Strategy, paths
from .reach import Mark

_OF_NAMES = ("name", "inside", "metadata", "module_inputs")
_ILL_FORMED = (Cause.MISFIT, Cause.DIFFERENT)


class _Opset(Symbol):
    """A model can move, so the result may have any opset."""


_OPSET = _Opset()


@dataclass(frozen=True)
class Rewrite:
    """A path on which the rule applies."""

    path: Path
    old: Sequence[ir.Value]
    new: Sequence[ir.Value]
    marks: set[Mark]


def rewrites(
    rule: Rule, strategy: Strategy, noted: NotedMatch, original: Original
) -> Iterator[Rewrite]:
    for path in paths(original.tensors.pool, strategy.is_general):
        builder = SymbolicBuilder(original.body, original.tensors, path)
        try:
            evaluator = SymbolicEvaluator(builder, original, path, rule, strategy)
            evaluator.check_literals(noted)
            if all(map(evaluator.may_hold, strategy.guards)) and evaluator.assume():
                assert rule.replacement is not None
                result = evaluator.value(rule.replacement)
                old, new = paired_results(original.match, result, builder, rule)
                yield Rewrite(path, old, new, evaluator.marks)
        except Decline as decline:
            if decline.cause in _ILL_FORMED:
                raise NoMeaning(f"the replacement may not fit together: {decline}") from None
        finally:
            builder.discard()


class SymbolicEvaluator(Evaluator):
    def __init__(
        self,
        builder: SymbolicBuilder,
        original: Original,
        path: Path,
        rule: Rule,
        strategy: Strategy,
    ) -> None:
        match = original.match
        super().__init__(builder, original.bindings, match.nodes, match.replaced)
        self.path, self.pool, self.marks = path, path.pool, set[Mark]()
        self._original, self._tensors = original, original.tensors
        self._strategy, self._is_at_run_time = strategy, False
        self._functions = {name: partial(_applied, name) for name in plain.FUNCTIONS}
        self.facts = _GuardedFacts(self.facts, self)
        self.facts = _GuardedFacts(assuming_sizes(rule, self).facts, self)

    def check_literals(self, noted: NotedMatch) -> None:
        """What the pattern computes must be one number, for the constant that it fixes."""
        for note in noted.of(p.Equals):
            assert isinstance(note.pattern, p.Equals)
            if self.is_open(self.value(note.pattern.value)):
                raise NoMeaning("the pattern computes a number from one that is not fixed")

    def may_hold(self, condition: t.Term) -> bool:
        """A guard that the solver cannot read is taken to hold."""
        try:
            return self.holds(condition)
        except NoMeaning:
            self.marks.add(Mark("ignored", condition.span))
            return True

    def assume(self) -> bool:
        """These speak of the values at run time, so every tensor can be read."""
        shared, self._shared, self._is_at_run_time = self._shared, {}, True
        try:
            for assumption in self._strategy.assumptions:
                with suppress(Decline, NoMeaning):
                    if not self.holds(assumption):
                        return False
            return True
        finally:
            self._shared, self._is_at_run_time = shared, False

    def value(self, term: t.Term, frame: Frame | None = None) -> Any:
        if type(term) is t.Choice:
            is_taken = term.span not in self._strategy.doubted and self.holds(term.condition, frame)
            result = self.value(term.then if is_taken else term.otherwise, frame)
            self._mark("then" if is_taken else "else", term)
        elif type(term) is t.Apply and term.function == "known":
            result = self._is_known(term, frame)
        else:
            result = super().value(term, frame)
        self._mark("evaluated", term)
        if result is True:
            self._mark("true", term)
        return result

    def holds(self, term: t.Term, frame: Frame | None = None) -> bool:
        if result := super().holds(term, frame):
            self._mark("true", term)
        return result

    def _mark(self, kind: str, term: t.Term) -> None:
        if not self._is_at_run_time:
            self.marks.add(Mark(kind, term.span))

    def _is_known(self, term: t.Apply, frame: Frame | None) -> Any:
        with suppress(Decline):
            value = self.value(term.arguments[0], frame)
            if is_tensor(value) and self.is_open(value):
                return self.is_constant(value)
        return super().value(term, frame)

    def apply(self, name: str, *arguments: Any) -> Any:
        if name == "opset":
            return _OPSET
        if name in _OF_NAMES:
            raise NoMeaning("the rule depends on names or metadata, which a case only samples")
        if any(argument is _OPSET for argument in arguments):
            return self._by_opset(name, arguments)
        if name.startswith("elementwise") and any(map(is_tensor_like, arguments)):
            return self.plain(name, *self._as_tensors(arguments))  # it builds a node
        own = builtins.FUNCTIONS.get(name.removeprefix("elementwise "))
        try:
            if own and (result := own(self, *arguments)) is not NotImplemented:
                return result
        except MALFORMED as error:  # the evaluator would take it for a rule that does not apply
            raise NoMeaning(f"`{name}` fails on numbers that are not fixed: {error}") from None
        if name not in builtins.STRUCTURAL and holds_symbol(list(arguments)):
            raise NoMeaning(f"`{name}` has no meaning for numbers that are not fixed")
        if name in ("index_of", "slice_of") and holds_symbol(list(arguments[1:])):
            raise NoMeaning("a list is indexed by a number that is not fixed")
        return self.plain(name, *arguments)

    def _as_tensors(self, operands: Sequence[Any]) -> list[Any]:
        """A number that is not fixed takes the type of the tensor beside it."""
        dtype = self.facts.dtype(now(next(filter(is_tensor_like, operands))))
        return [self.builder.tensor(x, dtype) if holds_symbol(x) else x for x in operands]

    def plain(self, name: str, *arguments: Any) -> Any:
        return plain.FUNCTIONS[name](self, *arguments)

    def _by_opset(self, name: str, arguments: Sequence[Any]) -> Any:
        """The opsets that are still possible are split by the result that they give."""
        while True:
            results = {
                opset: self.plain(name, *(opset if x is _OPSET else x for x in arguments))
                for opset in self.path.opsets
            }
            last = results[self.path.opsets[-1]]
            if self.path.is_opset_among([opset for opset, x in results.items() if x == last]):
                return last

    def is_open(self, value: Any) -> bool:
        """Whether it is or holds something for which the proof has variables."""
        if type(value) is list:
            return any(map(self.is_open, value))
        return self._tensors.is_symbolic(value) if is_tensor(value) else isinstance(value, Symbol)

    def is_constant(self, value: ir.Value) -> bool:
        """Whether the engine could read this open value. Each input may be a constant or not."""
        if self._is_at_run_time:
            return True
        tensors, facts = self._tensors, self._original.body.facts
        parts = tensors.upstream([value], contents=True)
        for part in parts:
            if (call := tensors.calls.get(part)) is not None:
                if not record_of(call.signature.name).kernel:
                    return False
            elif part in self._original.inputs:
                if facts.shape(part) != self._original.inputs[part].shape:
                    return False
            elif part not in tensors.symbolic and not facts.is_constant(part):
                return False
        return all(self.path.is_constant(part) for part in parts if part in self._original.inputs)

    def elements(self, value: Any) -> Array | None:
        """The terms of an open tensor; None for anything else."""
        return self.contents(value) if is_tensor(value) and self.is_open(value) else None

    def contents(self, value: Any) -> Array:
        """The terms of any tensor. Declines if the engine could not read it."""
        if not is_tensor(value):
            raise NoMeaning("something that is not fixed is used as a tensor")
        if not (self.is_constant(value) if self.is_open(value) else self.facts.is_constant(value)):
            raise unknown_about(value, "{} is not a constant")
        try:
            return self._tensors.terms(value)
        except UndefinedError:
            raise NoMeaning("a condition reads a value that is undefined") from None

    def derived(self, array: Array, like: ir.Value) -> ir.Value:
        """A constant that a built-in function computes from another."""
        dtype = self.facts.dtype(like)
        assert dtype is not None
        return self._tensors.new(array, dtype)

    def depends_on_shapes(self) -> None:
        if self.path.is_general:
            raise NoMeaning("the rule depends on the shapes of its operands")

    def at_run_time(self, value: ir.Value) -> Any:
        """The value's array while the assumptions are evaluated, and else None."""
        if not self._is_at_run_time:
            return None
        try:
            return self._tensors[value]
        except UndefinedError:
            raise NoMeaning("an assumption reads a value that is undefined") from None


def _applied(name: str, evaluator: SymbolicEvaluator, *arguments: Any) -> Any:
    return evaluator.apply(name, *arguments)


class _GuardedFacts(Facts):
    """The facts that the engine's own functions see. They stop one that reads an open constant."""

    def __init__(self, facts: Facts, evaluator: SymbolicEvaluator) -> None:
        vars(self).update(vars(facts))
        self._inner, self._evaluator = facts, evaluator

    def of(self, value: ir.Value) -> Fact:
        fact, array = self._inner.of(value), self._evaluator.at_run_time(value)
        return fact if array is None or type(array) is list else fact._replace(shape=array.shape)

    def is_constant(self, value: ir.Value) -> bool:
        if self._evaluator.is_open(value):
            return self._evaluator.is_constant(value)
        return self.constant(value) is not None

    def constant(self, value: ir.Value) -> Array | None:
        evaluator = self._evaluator
        if not evaluator.is_open(value):
            array = evaluator.at_run_time(value)
            return self._inner.constant(value) if array is None else array
        if evaluator.is_constant(value):
            raise NoMeaning("the rule reads a constant in a way that has no meaning for the solver")
        return None
