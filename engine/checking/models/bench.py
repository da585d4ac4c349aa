"""Compares the two sides of one piece."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from ...backends.runtime import CannotRun, Provider
from ..frozen import Block, is_random
from ..interpreter import Interpreter, Scope
from ..machine import Machine, NoKernel
from ..plan import Step
from ..rules.clues import Clues
from . import assumptions, results, samples
from .pieces import History, Piece


@dataclass(frozen=True)
class Agrees:
    deviation: float


@dataclass(frozen=True)
class Differs:
    how: str
    outside_assumption: bool = False


@dataclass(frozen=True)
class NotCompared:
    reason: str
    lacks_kernel: bool = False  # the old side ran, and the runtime does not have the new one


Finding = Agrees | Differs | NotCompared


class _Random(CannotRun):
    pass


class Bench:
    """The rule is judged on the CPU. Another provider then runs the new side as well."""

    def __init__(self, history: History, provider: Provider) -> None:
        rules = {piece.rule for piece in history.pieces if piece.rule}
        declared = [signature for rule in rules for signature in Clues(rule).signatures]
        self.cpu = Machine(Provider.open("cpu"), declared)
        self._provider, self._machine = provider, Machine(provider, declared)
        self._on_cpu = Interpreter(self._run_on_cpu, history.constants)
        self._on_provider = Interpreter(self._run_on_provider, history.constants)
        self.elsewhere: set[str] = set()
        self.provider_differs = False  # from the CPU, in a way that is not held against a rule

    def on_generated(self, piece: Piece) -> Finding:
        """Compare at two sizes, on values within the rule's assumptions."""
        only_new = set(piece.after.free).difference(piece.before.free, piece.contents)
        if not piece.rule and not only_new.isdisjoint(piece.inputs):
            return NotCompared("its two sides read different values")
        facts = {value: fact for value, fact in piece.inputs.items() if value not in piece.contents}
        agreed: list[Agrees] = []
        outcome: Finding = NotCompared("no inputs could be made for it")
        for floats in assumptions.intervals([piece.rule] if piece.rule else []):
            for values in samples.piece_inputs(facts, floats):
                outcome = self.compare(piece, Scope().inner({**values, **piece.contents}), True)
                if isinstance(outcome, Agrees):
                    agreed.append(outcome)
                elif isinstance(outcome, Differs) or outcome.lacks_kernel:
                    return outcome
                if len(agreed) == (2 if facts else 1):
                    break
            if agreed:
                return Agrees(max(agreement.deviation for agreement in agreed))
        return outcome

    def compare(self, piece: Piece, scope: Scope, generated: bool = False) -> Finding:
        """Compare on the inputs in `scope`."""
        seen = scope.inner({})
        try:
            expected = self._on_cpu.run(piece.before, seen)
        except CannotRun as error:
            return NotCompared(str(error))
        holds = assumptions.hold(piece, partial(self._on_cpu.read, scope=seen))
        if generated and holds is False:
            return NotCompared("no inputs were found that meet its assumption")
        if generated and results.says_nothing(expected):
            return NotCompared("it gives nothing but NaN on generated inputs")
        try:
            actual = self._on_cpu.run(piece.after, scope.inner({}))
            how = self._difference(piece, scope, expected, actual)
        except (NoKernel, _Random) as error:
            return NotCompared(str(error), isinstance(error, NoKernel))
        except CannotRun as error:
            how = f"the replacement fails: {error}"
        if how and generated and holds is None:
            return NotCompared("its assumption cannot be tested on generated inputs")
        if how:
            return Differs(how, holds is not True)
        if self._provider.name != "cpu" and (how := self._provider_fault(piece, scope, expected)):
            return Differs(f"on {self._provider.name}, though not on the CPU, {how}")
        return Agrees(results.deviation(expected, actual))

    def _difference(
        self, piece: Piece, scope: Scope, expected: list[Any], actual: list[Any]
    ) -> str | None:
        wanted, found = results.tensors(expected), results.tensors(actual)
        if len(wanted) == len(found) and all(map(results.same, wanted, found)):
            return None
        inputs = results.tensors([self._on_cpu.read(value, scope) for value in piece.inputs])
        differ = partial(results.difference, input_scale=results.scale(inputs), within=piece.within)
        if differ(expected, actual) is None:
            return None
        # Cancellation and steps make much of rounding. The old side shows where, and how much.
        shaken = list(self._shaken(piece.before, scope))
        return differ(expected, actual, slack=partial(results.slack, shaken))

    def _shaken(self, block: Block, scope: Scope) -> Iterable[list[Any]]:
        for draw in range(results.DRAWS):
            moved: dict[ir.Value, Any] = {
                value: results.disturbed(self._on_cpu.read(value, scope), draw, salt=index)
                for index, value in enumerate(block.free)
                if value in scope.values
            }
            try:
                yield self._on_cpu.run(block, scope.inner(moved))
            except CannotRun:
                continue

    def _provider_fault(self, piece: Piece, scope: Scope, expected: list[Any]) -> str | None:
        try:
            actual = self._on_provider.run(piece.after, scope.inner({}))
            if (how := self._difference(piece, scope, expected, actual)) is None:
                return None
            own = self._on_provider.run(piece.before, scope.inner({}))
        except CannotRun as error:
            return f"it fails: {error}"
        patched = results.with_nan_of(expected, actual)
        if all(
            self._difference(piece, scope, *pair) for pair in ((expected, patched), (own, actual))
        ):
            return how
        self.provider_differs = True
        return None

    def _run_on_cpu(self, step: Step, inputs: list[Any]) -> list[Any]:
        if is_random(step, inputs):
            raise _Random(f"{step} is random")
        try:
            return self.cpu.run(step, inputs)
        except NoKernel:
            return self._machine.run(step, inputs)  # some kernels exist only there

    def _run_on_provider(self, step: Step, inputs: list[Any]) -> list[Any]:
        try:
            if not self._machine.defines(step):
                return self._machine.run(step, inputs)
        except NoKernel:
            pass
        self.elsewhere.add(str(step))
        return self.cpu.run(step, inputs)
