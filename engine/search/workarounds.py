"""The changes that may avoid one fault: first a new spelling, then other settings for the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import signature

from ..backends.failures import CannotRun
from ..errors import GoalError, TerminationError
from ..goals.goal import Advised
from ..graph.body import opsets_of
from ..graph.traversal import model_nodes
from ..rewriting.assumptions import Scrutiny
from ..rewriting.driver import Program
from ..rewriting.match.index import RuleIndex
from .attempts import Attempt, Settings
from .cases import TestCase
from .learning import Generalizations, LearnedRejection, generalizations
from .origins import origin_of
from .predicates import PiecePattern
from .reducer import Fault, Reducer
from .space import SearchSpace

_MOST_SIMILAR, _MOST_SPELLINGS, _MOST_SKIPS = 24, 12, 6
_NEWER_OPSETS = (13, 18, 20, 23)  # each brought operators that a workaround may need


class Workarounds:
    """The candidates for one fault. Each is a change to the settings of the latest attempt."""

    def __init__(self, fault: Fault, space: SearchSpace, reducer: Reducer) -> None:
        self.fault = fault
        self._space, self._oracle, self._reducer = space, reducer.oracle, reducer
        self.similar = (
            [] if fault.is_within_tolerance or fault.nodes[1:] else self._similar_faults()
        )
        self._preferred: tuple[Rule, ...] = ()
        respelled = [] if fault.is_within_tolerance else self._failing_spellings()
        passed = () if fault.is_within_tolerance else reducer.passed.values()
        self.generalizations: Generalizations = generalizations(
            fault, respelled, self.similar, passed, reducer.probes
        )
        self._candidates = [
            LearnedRejection(line, fault.failure)
            for line in dict.fromkeys(self.generalizations)
            if line
        ]

    def covers(self, fault: Fault, settings: Settings) -> bool:
        """Whether a line that was learned here, and is in use, also rejects another fault."""
        in_use = (learned for learned in self._candidates if learned in settings.learned)
        return any(learned.covers(fault) for learned in in_use)

    def with_general_line(self, settings: Settings) -> Settings:
        return self._with_line(settings, self.generalizations.general)

    def changes(
        self, latest: Callable[[], Attempt], others: Iterable[Workarounds]
    ) -> Iterator[Settings]:
        """Yield the settings to try, the likeliest first.

        One step narrows the lines of the `others`, as too general a line may rule out the
        workaround.
        """
        obstacle = latest().obstacle(self.fault.node)
        if isinstance(obstacle, Advised) and not latest().settings.learned:
            yield from self._beyond_the_planner(latest, obstacle)
            return
        first, exact = self.generalizations[:2], self.generalizations[2:]
        for line in filter(None, first):
            yield self._with_line(latest().settings, line)
        yield from self._opsets_where_it_runs(latest().settings)
        for line in (line for line in dict.fromkeys(exact) if line and line not in first):
            yield self._with_line(latest().settings, line)
        narrowed = self.with_general_line(latest().settings)
        for other in (other for other in others if other is not self):
            if any(learned in narrowed.learned for learned in other._candidates):
                narrowed = other._with_line(narrowed, other.generalizations.exact)
        yield narrowed
        for change in self._wider_changes(latest()):
            yield change(self.with_general_line(latest().settings))
        yield from self._newer_opsets(latest())

    def _beyond_the_planner(
        self, latest: Callable[[], Attempt], obstacle: Advised
    ) -> Iterator[Settings]:
        """For a node that the target file rejects, and that the planner could not lower.

        Each attempt plans the whole model again, so only those are made that could differ.
        """
        yield from self._opsets_where_it_runs(latest().settings)
        if origin_of(self.fault.node).steps:
            for change in self._wider_changes(latest()):
                yield change(latest().settings)
        newer = list(self._newer_opsets(latest())) if obstacle.has_candidates else []
        yield from newer[-1:]

    def other_opsets(self, latest: Attempt) -> Iterator[Settings]:
        yield from self._opsets_where_it_runs(latest.settings)
        yield from self._newer_opsets(latest)

    def _newer_opsets(self, latest: Attempt) -> Iterator[Settings]:
        for opset in _NEWER_OPSETS:
            if opset > _opset(latest.model) and opset in self._space.opsets:
                yield replace(self.with_general_line(latest.settings), opset=opset)

    def _opsets_where_it_runs(self, settings: Settings) -> Iterator[Settings]:
        """Settings for the opsets at which the piece runs as it is, the nearest first."""
        piece = self.fault.piece
        now, seen = _opset(piece.model), {_versions(piece.model)}
        for opset in sorted(self._space.opsets, key=lambda opset: abs(opset - now)):
            with suppress(GoalError, TerminationError):
                alone = replace(self._space.least_change, opset=opset)
                moved = Attempt.of(piece.model, alone, self._space.respell)
                if not moved.misses_goal and _versions(moved.model) not in seen:
                    seen.add(_versions(moved.model))
                    if not self._oracle.failure(moved.on(piece.feed), self._expected):
                        yield replace(self._with_line(settings, ""), opset=opset)

    @cached_property
    def _expected(self) -> list[Any] | None:
        """The piece's outputs at its own opset, since onnxruntime may not load another."""
        with suppress(CannotRun):
            return self._oracle.outputs_on_cpu(self.fault.piece)
        return None

    def _with_line(self, settings: Settings, line: str) -> Settings:
        """The settings with this line for the fault, in place of any other line for it."""
        kept = [learned for learned in settings.learned if learned not in self._candidates]
        new = [learned for learned in self._candidates if learned.line == line]
        is_known = any(learned.line == line for learned in kept)
        preferred = tuple(dict.fromkeys([*settings.preferred, *self._preferred]))
        return replace(settings, learned=(*kept, *([] if is_known else new)), preferred=preferred)

    def _wider_changes(self, latest: Attempt) -> Iterator[Callable[[Settings], Settings]]:
        """Leave out the optimizations that built the piece, and then all that were asked for."""

        def skipping(*names: str) -> Callable[[Settings], Settings]:
            return lambda settings: replace(settings, skipped=settings.skipped | set(names))

        optional = self._space.optimizations(latest.settings)
        steps = (step for node in self.fault.nodes for step in origin_of(node).steps)
        near = (step for step in steps if step in optional)
        yield from map(skipping, list(dict.fromkeys(near))[:_MOST_SKIPS])
        asked_for = self._space.optimizations(Settings())
        if not asked_for.keys().isdisjoint(latest.report.fired):
            yield lambda settings: replace(skipping(*asked_for)(settings), simplifies=False)

    def _similar_faults(self) -> list[Fault]:
        """Run alone one node of each other kind with this operator, and return those that fail."""
        fault, kinds = self.fault, dict[str, ir.Node]()
        for node in (fault.node, *fault.parent.nodes):
            is_open = fault.parent.fingerprints[node] not in self._reducer.passed
            if node.op_identifier() == fault.node.op_identifier() and (is_open or not kinds):
                pattern = PiecePattern([node], fault.parent.body)
                kinds.setdefault(pattern.line(pattern.predicates), node)
        found = self._reducer.alone(fault.parent, list(kinds.values())[1 : 1 + _MOST_SIMILAR])
        similar = []
        for outcome in found:
            if isinstance(outcome, Fault) and outcome.failure.resembles(fault.failure):
                similar.append(outcome)
                if outcome.failure.kind == "hang":  # each takes long
                    break
        return similar

    def _failing_spellings(self) -> list[TestCase]:
        """Run other spellings of the piece until one passes, and return those that failed alike.

        They show which properties of the piece the fault does not depend on.
        """
        is_joint, failing = len(self.fault.nodes) > 1, []
        most = 3 * _MOST_SPELLINGS if is_joint else _MOST_SPELLINGS
        most = 2 if self.fault.failure.kind == "hang" else most  # each takes long
        for rule, other in self._spellings(keeping_operators=not is_joint)[:most]:
            if (failure := self._oracle.failure(other)) is None:
                self._reducer.mark_passed(other, other.nodes)
                # Many changes would break the pattern of several nodes, and most do not help.
                self._preferred = (rule,) if is_joint and not rule.caveat else ()
                break
            if failure.resembles(self.fault.failure):
                failing.append(other)
        return failing

    def _spellings(self, keeping_operators: bool) -> list[tuple[Rule, TestCase]]:
        """The piece after each rule that applies: the exact ones first, then the shortest."""
        piece, index = self.fault.piece, RuleIndex(self._space.spellings())
        rules = dict.fromkeys(rule for node in piece.nodes for rule in index.candidates(node))
        found = []
        for rule in rules if len(piece.nodes) <= _MOST_SPELLINGS else ():
            with suppress(TerminationError):
                # A piece has lost its ranges. The attempt on the whole model proves what it needs.
                program = Program([rule], scrutiny=Scrutiny.TRUST)
                report = program.run(model := piece.model.clone())
                keeps = report.operators_before.keys() <= report.operators_after.keys()
                if report.firings and (keeps or not keeping_operators):
                    found.append((rule, TestCase(model, piece.feed)))
        return sorted(found, key=lambda pair: (bool(pair[0].caveat), len(pair[1].nodes)))


def _opset(model: ir.Model) -> int:
    return opsets_of(model.graph).get("", 0)


def _versions(model: ir.Model) -> tuple[object, ...]:
    return tuple(signature(node.domain, node.op_type, _opset(model)) for node in model_nodes(model))
