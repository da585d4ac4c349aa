"""What to change next about a fault: first its spelling, and then the whole model's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import signature

from ..errors import GoalError, TerminationError
from ..graph.body import opsets_of
from ..graph.traversal import label, model_nodes
from ..rewriting.driver import Program
from ..rewriting.match.index import RuleIndex
from .attempts import Attempt, Rewrite, Settings
from .cases import Specimen
from .learning import Lesson, Readings, readings
from .oracle import Bench
from .predicates import Description
from .probes import Basics
from .reducer import Fault, Locator

_MOST_LIKES, _MOST_SPELLINGS, _MOST_SKIPS = 24, 12, 6
_RICHER_OPSETS = (13, 18, 20, 23)  # each brought operators that a way round may need


@dataclass(frozen=True)
class Means:
    """What the search may change."""

    rewrite: Rewrite
    #: Rules that say a node in another way.
    spellings: Callable[[], Sequence[Rule]]
    #: The simplifications and fusions, by name, that may be left undone.
    optional: frozenset[str]
    opsets: Sequence[int]


class Cure:
    """The changes that may get round one fault. Each is made to the latest settings."""

    def __init__(
        self, fault: Fault, means: Means, bench: Bench, basics: Basics, locator: Locator
    ) -> None:
        self.fault = fault
        self._means, self._bench, self._locator = means, bench, locator
        self.likes = [] if fault.is_slight or fault.nodes[1:] else self._failing_likes()
        self._proven: tuple[Rule, ...] = ()
        respelled = [] if fault.is_slight else self._failing_spellings()
        cleared = () if fault.is_slight else locator.cleared.values()
        self.readings: Readings = readings(fault, respelled, self.likes, cleared, basics)
        self._lessons = [
            Lesson(line, fault.failure) for line in dict.fromkeys(self.readings) if line
        ]

    def covers(self, fault: Fault, settings: Settings) -> bool:
        taught = (lesson for lesson in self._lessons if lesson in settings.lessons)
        return any(lesson.covers(fault) for lesson in taught)

    def noted_in(self, settings: Settings) -> Settings:
        return self._teaching(settings, self.readings.general)

    def changes(self, latest: Callable[[], Attempt], others: Iterable[Cure]) -> Iterator[Settings]:
        """`others` may have ruled out the way round, by reading their faults too widely."""
        first, exact = self.readings[:2], self.readings[2:]
        for line in filter(None, first):
            yield self._teaching(latest().settings, line)
        yield from self._moves(latest().settings)
        for line in (line for line in dict.fromkeys(exact) if line and line not in first):
            yield self._teaching(latest().settings, line)
        narrowed = self.noted_in(latest().settings)
        for other in (other for other in others if other is not self):
            if any(lesson in narrowed.lessons for lesson in other._lessons):
                narrowed = other._teaching(narrowed, other.readings.exact)
        yield narrowed
        for change in self._wider_changes(latest()):
            yield change(self.noted_in(latest().settings))
        yield from self._richer(latest())

    def other_opsets(self, latest: Attempt) -> Iterator[Settings]:
        yield from self._moves(latest.settings)
        yield from self._richer(latest)

    def _richer(self, latest: Attempt) -> Iterator[Settings]:
        for opset in _RICHER_OPSETS:
            if opset > _opset(latest.model) and opset in self._means.opsets:
                yield replace(self.noted_in(latest.settings), opset=opset)

    def _moves(self, settings: Settings) -> Iterator[Settings]:
        """To the opsets in which the piece runs as it is, the nearest first."""
        piece = self.fault.piece
        now, seen = _opset(piece.model), {_versions(piece.model)}
        for opset in sorted(self._means.opsets, key=lambda opset: abs(opset - now)):
            with suppress(GoalError, TerminationError):
                alone = Settings(opset=opset, skipped=self._means.optional, is_bare=True)
                moved = Attempt.of(piece.model, alone, self._means.rewrite)
                if not moved.misses_goal and _versions(moved.model) not in seen:
                    seen.add(_versions(moved.model))
                    if not self._bench.judge(moved.on(piece.feed)):
                        yield replace(self._teaching(settings, ""), opset=opset)

    def _teaching(self, settings: Settings, line: str) -> Settings:
        """With this reading of the fault in place of any other."""
        kept = [lesson for lesson in settings.lessons if lesson not in self._lessons]
        new = [lesson for lesson in self._lessons if lesson.line == line]
        is_known = any(lesson.line == line for lesson in kept)
        proven = tuple(dict.fromkeys([*settings.proven, *self._proven]))
        return replace(settings, lessons=(*kept, *([] if is_known else new)), proven=proven)

    def _wider_changes(self, latest: Attempt) -> Iterator[Callable[[Settings], Settings]]:
        """Leaving undone what may have built the piece, or simplifying if nothing has."""

        def skipping(*names: str) -> Callable[[Settings], Settings]:
            return lambda settings: replace(settings, skipped=settings.skipped | set(names))

        fired = [firing for firing in latest.report.firings if firing.rule in self._means.optional]
        labels = [label(node) for node in self.fault.nodes]
        near = (f.rule for f in fired if any(name.startswith(f.node) for name in labels))
        yield from map(skipping, list(dict.fromkeys(near))[:_MOST_SKIPS])
        if fired:
            yield skipping(*self._means.optional)
        else:
            yield lambda settings: replace(settings, simplifies=True)

    def _failing_likes(self) -> list[Fault]:
        """One of each other kind of node with this operator is run by itself."""
        fault, kinds = self.fault, dict[str, ir.Node]()
        for node in (fault.node, *fault.home.nodes):
            is_open = fault.home.fingerprints[node] not in self._locator.cleared
            if node.op_identifier() == fault.node.op_identifier() and (is_open or not kinds):
                description = Description([node], fault.home.body)
                kinds.setdefault(description.line(description.clues), node)
        found = self._locator.alone(fault.home, list(kinds.values())[1 : 1 + _MOST_LIKES])
        likes = []
        for outcome in found:
            if isinstance(outcome, Fault) and outcome.failure.resembles(fault.failure):
                likes.append(outcome)
                if outcome.failure.kind == "hang":  # each takes long
                    break
        return likes

    def _failing_spellings(self) -> list[Specimen]:
        """Those that fail, up to one that runs, show what the fault depends on."""
        is_joint, failing = len(self.fault.nodes) > 1, []
        most = _MOST_SPELLINGS * (1 + 2 * is_joint)
        most = 2 if self.fault.failure.kind == "hang" else most  # each takes long
        for rule, other in self._spellings(keeping_operators=not is_joint)[:most]:
            if (failure := self._bench.judge(other)) is None:
                self._locator.clear(other, other.nodes)
                # Many changes would break the pattern of several nodes, and most are no cure.
                self._proven = (rule,) * (is_joint and not rule.caveat)
                break
            failing += [other] * failure.resembles(self.fault.failure)
        return failing

    def _spellings(self, keeping_operators: bool) -> list[tuple[Rule, Specimen]]:
        """The piece after one rule each: the exact ones first, and then the short ones."""
        piece, index = self.fault.piece, RuleIndex(self._means.spellings())
        rules = dict.fromkeys(rule for node in piece.nodes for rule in index.candidates(node))
        found = []
        for rule in rules if len(piece.nodes) <= _MOST_SPELLINGS else ():
            with suppress(TerminationError):
                report = Program([rule]).run(model := piece.model.clone())
                keeps = report.operators_before.keys() <= report.operators_after.keys()
                if report.firings and (keeps or not keeping_operators):
                    found.append((rule, Specimen(model, piece.feed)))
        return sorted(found, key=lambda pair: (bool(pair[0].caveat), len(pair[1].nodes)))


def _opset(model: ir.Model) -> int:
    return opsets_of(model.graph).get("", 0)


def _versions(model: ir.Model) -> tuple[object, ...]:
    return tuple(signature(node.domain, node.op_type, _opset(model)) for node in model_nodes(model))
