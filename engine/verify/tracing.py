"""Node-by-node runs of the original that inspect the replaced values, or add noise to them."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from .. import progress
from ..backends.runtime import CannotRun
from ..harness.draws import fixed_draw
from ..harness.interpreter import Environment, Interpreter, Kernel
from ..harness.snapshot import GraphSnapshot, NodeSnapshot, Step, is_random, ops_in
from . import noise, ties
from .piece_checker import Differs, NotCompared, PieceChecker, PieceResult
from .pieces import History, Piece

_MOST_VISITS = 16  # of one loop body or function


class _Run(Interpreter):
    """Drops each value of the main graph after its last use, unless it is to be kept."""

    def __init__(self, history: History, checker: PieceChecker, kept: set[ir.Value]) -> None:
        super().__init__(checker.run, history.constants)
        self._original, self._count = history.original, 0
        self._ends = self._original.last_uses(kept)

    def start(self, feed: Mapping[ir.Value, Any]) -> list[Any]:
        return self.run(self._original, Environment(dict(feed)))

    def release(self, op: NodeSnapshot, scope: Environment) -> None:
        self._count += 1
        progress.pulse("verifying: {:,} nodes run one by one", self._count)
        for value in self._ends.get(op, ()):
            scope.values.pop(value, None)


class PieceTrace(_Run):
    """Compares each piece on the values that reach it in the original, where any do."""

    def __init__(self, history: History, checker: PieceChecker) -> None:
        self._recipes, self._checker = history.recipes, checker
        kept = {value for piece in history.pieces for value in piece.inputs}
        super().__init__(history, checker, kept.union(*map(_sources, history.recipes.values())))
        self._pieces: dict[ir.Graph | None, list[Piece]] = defaultdict(list)
        for piece in history.pieces:
            self._pieces[piece.graph].append(piece)
        self._visits: dict[ir.Graph | None, int] = {}
        self.results: dict[Piece, PieceResult] = {}
        self.ran: set[GraphSnapshot] = set()

    def follow(self, feed: Mapping[ir.Value, Any]) -> None:
        self._visits = defaultdict(int)
        with suppress(CannotRun):
            self.start(feed)

    def follow_if_fair(self, feed: Mapping[ir.Value, Any]) -> bool:
        """Run a feed, and forget it if it shows a difference only by breaking an assumption."""
        results, ran = dict(self.results), set(self.ran)
        self.follow(feed)
        if any(isinstance(o, Differs) and o.outside_assumption for o in self.results.values()):
            self.results = results
            self.ran &= ran
            return False
        return True

    def apply(self, op: NodeSnapshot, scope: Environment) -> None:
        with suppress(CannotRun):  # what does not depend on this node still runs
            super().apply(op, scope)
        self.release(op, scope)

    def run(self, block: GraphSnapshot, scope: Environment) -> list[Any]:
        self.ran.add(block)
        try:
            return super().run(block, scope)
        finally:
            self._visits[block.graph] += 1
            if self._visits[block.graph] <= _MOST_VISITS:
                pieces = self._pieces[block.graph]
                for place, piece in enumerate(pieces):
                    progress.pulse("verifying: piece {:,} of {:,}", place + 1, len(pieces))
                    self._compare(piece, scope)

    def _compare(self, piece: Piece, scope: Environment) -> None:
        earlier = self.results.get(piece)
        if isinstance(earlier, Differs):
            return
        try:
            given = {value: self._fetch(value, scope) for value in piece.inputs}
        except CannotRun:
            return
        outcome = self._checker.compare(piece, Environment(given, scope.attributes))
        if not isinstance(outcome, NotCompared):
            self.results[piece] = outcome

    def _fetch(self, wanted: ir.Value, scope: Environment) -> Any:
        """Compute, from the original's values, one that existed only midway through rewriting."""
        pending, entered = [wanted], set()
        while pending:
            value = pending[-1]
            recipe = None if value in scope.values else self._recipes.get(value)
            if recipe is not None and value not in entered:
                entered.add(value)
                pending += _sources(recipe)
                continue
            pending.pop()
            if isinstance(recipe, NodeSnapshot):
                Interpreter.apply(self, recipe, scope)
            elif recipe is not None:
                scope.values[value] = self.read(recipe, scope)
        return self.read(wanted, scope)


class NoiseRun(_Run):
    """Shows how far the outputs move when replaced values are off by what their rules allow."""

    def __init__(self, history: History, checker: PieceChecker, draw: int) -> None:
        super().__init__(history, checker, set())
        self._draw = draw
        self._runner = partial(_with_fixed_draws, checker.run)
        self._within: dict[ir.Value, float] = defaultdict(float)
        self._tipped: dict[ir.Value, float] = defaultdict(float)
        called = [value for op in ops_in(history.original) if op.function for value in op.outputs]
        for piece in history.pieces:
            for value in piece.places or called:  # it lies in a copy of a function
                self._within[value] += checker.within[piece]
                self._tipped[value] = max(self._tipped[value], checker.tipped.get(piece, 0.0))

    def apply(self, op: NodeSnapshot, scope: Environment) -> None:
        super().apply(op, scope)
        for value in op.outputs:
            if value in self._within and value in scope.values:
                salt = len(scope.own)
                moved = noise.disturbed(scope.values[value], self._draw, self._within[value], salt)
                scope.values[value] = ties.tipped(moved, self._tipped[value], self._draw, salt)
        self.release(op, scope)


def _with_fixed_draws(kernel: Kernel, step: Step, arguments: list[Any]) -> list[Any]:
    """Random operators give what they give in a run of the whole model."""
    results = kernel(step, arguments)
    if not is_random(step, arguments):
        return results
    if (point := fixed_draw(step.operator, step.attributes)) is None:
        raise CannotRun(f"{step} is random")
    return [np.full_like(results[0], point)]


def _sources(recipe: ir.Value | NodeSnapshot) -> list[ir.Value]:
    return recipe.reads if isinstance(recipe, NodeSnapshot) else [recipe]
