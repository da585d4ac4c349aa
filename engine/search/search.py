"""The search loop: rewrite, run, reduce the failure, learn to reject its cause, and repeat.

Every attempt starts from the original, so a result depends only on its `Settings`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from .. import progress
from ..backends.failures import CannotRun
from ..deadline import Deadline, OutOfTime
from ..errors import GoalError, TerminationError
from ..goals.goal import Advised
from ..graph.body import opsets_of
from ..graph.traversal import label, operator_name
from ..report import Unreached
from .attempts import Attempt, Settings
from .cases import TestCase
from .free_sizes import shape_flags, would_rename
from .oracle import Failure, Oracle
from .origins import origin_of
from .probes import CapabilityProbes
from .reducer import Fault, Reducer
from .samples import Expectation
from .workarounds import SearchSpace, Workarounds

_MOST_WORKAROUNDS = 6  # for one operator at one place
_MOST_HANGING_NODES = 8  # nodes that may hang only together
_SHARE_FOR_FREE_SIZES = 0.25  # of the time limit, once the model is known to run at fixed sizes


class Stuck(GoalError):
    """No change that the search can make lets the model run."""

    def __init__(self, unreached: Unreached) -> None:
        super().__init__(unreached.reason)
        self.unreached = unreached


class Search:
    def __init__(
        self,
        original: ir.Model,
        first: Attempt,
        samples: list[Expectation],
        space: SearchSpace,
        oracle: Oracle,
    ) -> None:
        self._original, self._samples, self._space, self._oracle = original, samples, space, oracle
        self._probes = CapabilityProbes(oracle)
        self._reducer = Reducer(oracle, self._probes)
        self._workarounds: dict[Workarounds, Iterator[Settings]] = {}
        #: The attempt that is being judged.
        self.latest = first
        self._has_failed = False
        self._lacks_proof: Unreached | None = None  # in an attempt to work around the fault
        #: The model without what the search can leave undone, if that runs.
        self.fallback: Attempt | None = None
        self._last_fault_at: tuple[set[str | None], Expectation] | None = (
            None  # where the latest fault was
        )
        self._fault: Fault | None = None
        self._similar: list[Fault] = []  # known to fail, so they need not be found again
        #: The options that would pin the inputs at the first sample's sizes, if any size is free.
        self._shape_flags = shape_flags(first.model, samples[0].feed)
        self._runs_pinned = False

    def run(self) -> Attempt:
        """Return an attempt that ran right on all samples, or raise `Stuck`."""
        try:
            self._probes.failure_for(self.latest.model)  # shows what a run takes at the least
            while fault := self._find_fault():
                self._fault = fault
                progress.tell(f"{_named(fault)} fails ({fault.failure})")
                self._work_around(fault)
        except OutOfTime as error:
            why = "no way to keep the sizes free was found" if self._runs_pinned else str(error)
            raise self._stuck(self._fault, why) from None
        return self.latest

    def _find_fault(self) -> Fault | None:
        while self._similar:
            fault = self._similar.pop()
            is_seen = any(workarounds.fault is fault for workarounds in self._workarounds)
            if not is_seen and not any(x.covers(fault) for x in self.latest.settings.learned):
                return fault
        if self._last_fault_at:
            names, sample = self._last_fault_at
            parent = self.latest.on(sample.feed)
            ends = [node for node in parent.nodes if any(v.name in names for v in node.outputs)]
            is_short = ends and len(parent.cone(ends)) < len(parent.nodes)
            if is_short and (failure := self._reducer.failure_before(parent, ends)):
                return self._located(parent, parent.cone(ends), failure, sample)
        if (failed := self._first_failure_of(self.latest)) is None:
            return None
        sample, failure = failed
        if self._changes_opset(failure) or self._names_sizes(sample, failure):
            return self._find_fault()
        if self._finds_that_it_runs_pinned(sample) and self._runs_simplified():
            return None
        parent = self.latest.on(sample.feed)
        self._stop_at_dead_end(parent)
        self._stop_if_rewrite_is_wrong(parent, sample, failure)
        return self._located(parent, parent.nodes, failure, sample)

    def _first_failure_of(self, attempt: Attempt) -> tuple[Expectation, Failure] | None:
        for sample in self._samples:
            answer = self._oracle.test_twice(attempt.on(sample.feed), sample.expected, patience=2)
            if isinstance(answer, Failure):
                return sample, answer
            if answer.excuse:
                return sample, Failure("wrong value", answer.excuse)
            attempt.deviation = max(attempt.deviation, answer.deviation)
        return None

    def _located(
        self, parent: TestCase, nodes: list[ir.Node], failure: Failure, sample: Expectation
    ) -> Fault:
        if not nodes:
            raise self._stuck(None, f"it has no node, and yet fails ({failure})")
        fault = self._reducer.locate(parent, nodes, failure)
        self._last_fault_at = {value.name for value in fault.node.outputs}, sample
        return self._reducer.innermost(fault)

    def _changes_opset(self, failure: Failure) -> bool:
        """Handle the first failure, and return whether that moved the model to another opset.

        It also looks for a fallback, and stops if the back end fails on every model.
        """
        if self._has_failed:
            return False
        self._has_failed = True
        progress.tell(f"it fails ({failure.kind}); searching for the cause")
        self._find_fallback()
        if not (failure_of_simplest := self._probes.failure_for(self.latest.model)):
            if self._shape_flags and self._probes.rejects_dynamic_sizes():
                why = f"it fails on any input of open size; pin them with {self._shape_flags}"
                raise self._stuck(None, why)
            return False
        now = opsets_of(self.latest.model.graph).get("", 0)
        others = sorted(set(self._space.opsets) - {now}, key=lambda n: (n > now, abs(n - now)))
        for opset in [] if failure_of_simplest.kind == "hang" else others:
            moved = replace(self.latest.settings, opset=opset)
            if not self._probes.failure_at(opset) and self._adopt(moved):
                return True
        raise self._stuck(
            None, f"it fails even on a model of one Relu, Neg or Add ({failure_of_simplest})"
        )

    def _names_sizes(self, sample: Expectation, failure: Failure) -> bool:
        """Rename the free sizes if that gets past this failure, and return whether it did."""
        settings = self.latest.settings
        if failure.kind != "error" or settings.names_sizes or not would_rename(self.latest.model):
            return False
        named = self._attempt(replace(settings, names_sizes=True))
        if named is None:
            return False
        other = self._oracle.failure(named.on(sample.feed), sample.expected, patience=2)
        if other and other.resembles(failure):
            return False
        self.latest = named
        return True

    def _finds_that_it_runs_pinned(self, sample: Expectation) -> bool:
        """If only the free sizes are in the way, say so at once, and search for less long."""
        if not self._shape_flags or self._runs_pinned:
            return False
        if self._oracle.failure(self.latest.on(sample.feed).pinned(), sample.expected, patience=2):
            return False
        self._runs_pinned, self._shape_flags = True, shape_flags(self.latest.model, sample.feed)
        progress.tell(f"it runs with {self._shape_flags}; looking for a way to keep the sizes free")
        deadline = self._oracle.deadline
        seconds = min(deadline.check(), deadline.seconds * _SHARE_FOR_FREE_SIZES)
        self._oracle.deadline = Deadline(seconds)
        return True

    def _runs_simplified(self) -> bool:
        """Try `simplify`, which removes most arithmetic on sizes, and keep it if that is enough."""
        simplified = self._attempt(replace(self.latest.settings, simplifies=True))
        if simplified is None or self._first_failure_of(simplified):
            return False
        self.latest = simplified
        return True

    def _find_fallback(self) -> None:
        """Try the model without optimizations and without the target file's changes."""
        settings = Settings(skipped=self._space.optional, ignores_target_file=True)
        plain = Attempt.of(self._original, settings, self._space.rewrite)
        differs = plain.report.fired != self.latest.report.fired
        if differs and not plain.misses_goal and not self._first_failure_of(plain):
            self.fallback = plain

    def _stop_at_dead_end(self, parent: TestCase) -> None:
        """Give up if the back end fails on a node that its file rejects and no rule lowers."""
        if self._workarounds or not self._space.optional:  # unless simplifying may yet remove it
            return
        advised = (item for item in self.latest.report.unreached if isinstance(item, Advised))
        last = {item.node: item for item in advised if not item.has_candidates}
        kinds = {node.op_identifier(): node for node in parent.nodes if label(node) in last}
        for outcome in self._reducer.alone(parent, list(kinds.values())):
            if isinstance(outcome, Fault):
                raise self._stuck(outcome, last[label(outcome.node)].reason)

    def _stop_if_rewrite_is_wrong(
        self, parent: TestCase, sample: Expectation, failure: Failure
    ) -> None:
        """Give up if the result differs on onnxruntime too. That is no fault of the back end."""
        if failure.kind == "wrong value" and (
            how := _difference_on_cpu(self._oracle, parent, sample.expected)
        ):
            claims = "".join(f"; {k} {v}" for k, v in self.latest.report.assumptions.items())
            advice = "; if that is intended, --tolerance says how far it may differ"
            raise self._stuck(None, f"the result differs on onnxruntime too: {how}{claims}{advice}")

    def _work_around(self, fault: Fault) -> None:
        if fault.failure.kind == "hang" and len(fault.nodes) > _MOST_HANGING_NODES:
            self._oracle.timeouts.factor *= 4  # it may only be slow
            return
        settings = self.latest.settings
        workarounds = next((w for w in self._workarounds if w.covers(fault, settings)), None)
        if workarounds is None:
            if (
                sum(_have_one_origin(c.fault, fault) for c in self._workarounds)
                >= _MOST_WORKAROUNDS
            ):
                raise self._stuck(fault, "its other spellings fail too")
            workarounds = self._new_workarounds(fault)
        obstacle, self._lacks_proof = self.latest.obstacle(fault.node), None
        for settings in self._workarounds[workarounds]:
            attempt = self._attempt(settings) if settings != self.latest.settings else None
            if attempt is None:
                continue
            if blocked := attempt.obstacle(fault.node):
                obstacle = obstacle or blocked
                continue
            self.latest = self._exact_instead(attempt, workarounds) or attempt
            return
        self.latest = replace(
            self.latest, settings=workarounds.with_general_line(self.latest.settings)
        )
        raise self._stuck(fault, obstacle.reason if obstacle else "")

    def _exact_instead(self, attempt: Attempt, workarounds: Workarounds) -> Attempt | None:
        """If the attempt needs `assumes` or `within`, look for an opset that does without."""
        assumed = self.latest.report.assumptions.keys()
        if attempt.report.assumptions.keys() <= assumed:
            return None
        for other in filter(None, map(self._attempt, workarounds.other_opsets(self.latest))):
            if other.report.assumptions.keys() <= assumed and not other.obstacle(
                workarounds.fault.node
            ):
                return other
        return None

    def _new_workarounds(self, fault: Fault) -> Workarounds:
        workarounds = Workarounds(fault, self._space, self._oracle, self._probes, self._reducer)
        self._workarounds[workarounds] = workarounds.changes(
            lambda: self.latest, self._workarounds.keys()
        )
        self._similar += workarounds.similar
        return workarounds

    def _adopt(self, settings: Settings) -> bool:
        attempt = self._attempt(settings)
        self.latest = attempt or self.latest
        return attempt is not None

    def _attempt(self, settings: Settings) -> Attempt | None:
        self._oracle.deadline.check()
        try:
            attempt = Attempt.of(self._original, settings, self._space.rewrite)
        except (GoalError, TerminationError):
            return None
        self._lacks_proof = attempt.lacks_proof or self._lacks_proof
        return None if attempt.misses_goal else attempt

    def _stuck(self, fault: Fault | None, why: str) -> Stuck:
        advice = ""
        if self._runs_pinned:
            advice = f"; it runs at fixed sizes, so add {self._shape_flags}"
        if fault is None:
            return Stuck(Unreached("the model", "", why + advice))
        if self._shape_flags and not self._runs_pinned:
            advice = f"; it may run at fixed sizes, as with {self._shape_flags}"
        others = [f"{operator_name(node)} at {label(node)}" for node in fault.nodes[:-1]]
        after = f" after {', '.join(others[-3:])}" if others else ""
        if self._lacks_proof:
            why = self._lacks_proof.reason
        reason = f"it fails{after} ({fault.failure}); {why or 'no other spelling runs'}"
        if fault.node.op_type == "If":
            reason += "; --freeze removes an If that an input decides"
        return Stuck(Unreached(operator_name(fault.node), label(fault.node), reason + advice))


def _difference_on_cpu(oracle: Oracle, case: TestCase, expected: list[Any] | None) -> str | None:
    with suppress(CannotRun):
        if expected is not None:
            actual = oracle.outputs_on_cpu(case)
            return oracle.tolerance.first_difference(case.output_names, expected, actual)
    return None


def _named(fault: Fault) -> str:
    return f"{operator_name(fault.node)} at {label(fault.node)}"


def _have_one_origin(one: Fault, other: Fault) -> bool:
    """Whether both are the same operator, in spellings of one node of the original."""
    same_source = origin_of(one.node).source == origin_of(other.node).source
    return same_source and one.node.op_type == other.node.op_type
