"""Compares the old and the new side of one rewritten piece."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun, Provider
from ..harness import claims
from ..harness.arrays import all_same, arrays_in, is_all_nan
from ..harness.fallback import CpuFallback
from ..harness.interpreter import Environment, Interpreter
from ..harness.kernels import KernelRunner, NoKernel
from ..harness.snapshot import GraphSnapshot, Step, is_random
from ..harness.tolerance import ROUNDING, rounding_after
from ..rewriting.assumptions import is_vouched_for
from . import noise, piece_inputs, ties
from .kernel_cache import KernelCache
from .pieces import History, Piece

_MOST_ELEMENTS = 1 << 27  # that one node may be asked to make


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


PieceResult = Agrees | Differs | NotCompared


class _Random(CannotRun):
    pass


class PieceChecker:
    """The rule is judged on the CPU. Any other provider then runs the new side as well."""

    def __init__(self, history: History, provider: Provider) -> None:
        rules = {piece.rule for piece in history.pieces if piece.rule}
        declared = [signature for rule in rules for signature in claims.signatures_in(rule)]
        machine = partial(KernelRunner, declared=declared, most_elements=_MOST_ELEMENTS)
        self.cpu = machine(Provider.open("cpu"))
        self.run = KernelCache(self.cpu.run)
        self._provider, self._kernels = provider, machine(provider)
        self._on_cpu = Interpreter(self._run_on_cpu, history.constants)
        self.fallback = CpuFallback(self._kernels, self.cpu, NoKernel)
        self._on_provider = Interpreter(self.fallback, history.constants)
        #: Each piece's `within`: the widest on the values that reached it in the original.
        self.within = {piece: self._tolerance(piece, Environment()) for piece in history.pieces}
        self._leaning = [Interpreter(r, history.constants) for r in ties.leaning(self._run_on_cpu)]
        #: The largest share of a piece's integers that lay next to a tie, and went the other way.
        self.tipped: dict[Piece, float] = {}
        self.provider_differs = False  # from the CPU, in a way that is not held against a rule

    def on_generated(self, piece: Piece) -> PieceResult:
        """Compare at two sizes, on values within the rule's assumptions."""
        only_new = set(piece.after.free).difference(piece.before.free, piece.contents)
        if not piece.rule and not only_new.isdisjoint(piece.inputs):
            return NotCompared("its two sides read different values")
        facts = {value: fact for value, fact in piece.inputs.items() if value not in piece.contents}
        agreed: list[Agrees] = []
        outcome: PieceResult = NotCompared("no inputs could be made for it")
        for floats in piece_inputs.intervals([piece.rule] if piece.rule else []):
            for values in piece_inputs.piece_inputs(facts, floats):
                outcome = self.compare(piece, Environment({**values, **piece.contents}), True)
                if isinstance(outcome, Agrees):
                    agreed.append(outcome)
                elif isinstance(outcome, Differs) or outcome.lacks_kernel:
                    return outcome
                if len(agreed) == (2 if facts else 1):
                    break
            if agreed:
                return Agrees(max(agreement.deviation for agreement in agreed))
        return outcome

    def compare(self, piece: Piece, scope: Environment, generated: bool = False) -> PieceResult:
        """Compare on the inputs in `scope`."""
        seen = scope.inner({})
        try:
            expected = self._on_cpu.run(piece.before, seen)
        except CannotRun as error:
            return NotCompared(str(error))
        holds = claims.hold(piece.rule.assumptions if piece.rule else (), self._bound(piece, seen))
        within = self._tolerance(piece, seen)
        if not generated:
            self.within[piece] = max(self.within[piece], within)
        if generated and holds is False:
            return NotCompared("no inputs were found that meet its assumption")
        if generated and is_all_nan(expected):
            return NotCompared("it gives nothing but NaN on generated inputs")
        try:
            actual = self._on_cpu.run(piece.after, scope.inner({}))
            how = self._difference(piece, scope, within, expected, actual)
        except (NoKernel, _Random) as error:
            return NotCompared(str(error), isinstance(error, NoKernel))
        except CannotRun as error:
            how = f"the replacement fails: {error}"
        if how and generated and holds is None:
            return NotCompared("its assumption cannot be tested on generated inputs")
        if how:
            is_proved = piece.rule is not None and is_vouched_for(piece.rule)
            return Differs(how, holds is not True and not is_proved)
        if self._provider.name != "cpu" and (
            how := self._provider_fault(piece, scope, within, expected)
        ):
            return Differs(f"on {self._provider.name}, though not on the CPU, {how}")
        return Agrees(ROUNDING.deviation(expected, actual))

    def _bound(self, piece: Piece, scope: Environment) -> claims.Concrete:
        return claims.concrete(piece.bindings, partial(self._on_cpu.read, scope=scope))

    def _tolerance(self, piece: Piece, scope: Environment) -> float:
        return claims.tolerance(piece.rule, self._bound(piece, scope)) if piece.rule else 0.0

    def _difference(
        self,
        piece: Piece,
        scope: Environment,
        within: float,
        expected: list[Any],
        actual: list[Any],
    ) -> str | None:
        if all_same(expected, actual):
            return None
        inputs = arrays_in([self._on_cpu.read(value, scope) for value in piece.inputs])
        differ = partial(rounding_after(inputs).difference, within=within)
        if differ(expected, actual) is None:
            return None
        # Cancellation and steps make much of rounding. The old side shows where, and how much.
        noisy = list(self._noisy_outputs(piece.before, scope))
        slack = partial(noise.slack, noisy)
        how = differ(expected, actual, slack=slack)
        return how and differ(expected, self._settled(piece, scope, expected, actual), slack=slack)

    def _settled(
        self, piece: Piece, scope: Environment, expected: list[Any], actual: list[Any]
    ) -> list[Any]:
        """Forgive the quantized elements that lie next to a tie."""
        if not any(str(op.step) == "QuantizeLinear" for op in piece.after.ops):
            return actual
        leaned = (side.run(piece.after, scope.inner({})) for side in self._leaning)
        settled = list(map(ties.settled, expected, actual, *leaned))
        shares = map(ties.share_tipped, actual, settled)
        self.tipped[piece] = max(self.tipped.get(piece, 0.0), *shares)
        return settled

    def _noisy_outputs(self, block: GraphSnapshot, scope: Environment) -> Iterable[list[Any]]:
        for draw in range(noise.DRAWS):
            moved: dict[ir.Value, Any] = {
                value: noise.disturbed(self._on_cpu.read(value, scope), draw, salt=index)
                for index, value in enumerate(block.free)
                if value in scope.values
            }
            try:
                yield self._on_cpu.run(block, scope.inner(moved))
            except CannotRun:
                continue

    def _provider_fault(
        self, piece: Piece, scope: Environment, within: float, expected: list[Any]
    ) -> str | None:
        """Describe a difference that the provider shows for the new side, and not for the old."""
        difference = partial(self._difference, piece, scope, within)
        try:
            actual = self._on_provider.run(piece.after, scope.inner({}))
            if (how := difference(expected, actual)) is None:
                return None
            own = self._on_provider.run(piece.before, scope.inner({}))
        except CannotRun as error:
            return f"it fails: {error}"
        if difference(expected, noise.with_nan_of(expected, actual)) and difference(own, actual):
            return how
        self.provider_differs = True
        return None

    def _run_on_cpu(self, step: Step, inputs: list[Any]) -> list[Any]:
        if is_random(step, inputs):
            raise _Random(f"{step} is random")
        try:
            return self.run(step, inputs)
        except NoKernel:
            return self._kernels.run(step, inputs)  # some kernels exist only there
