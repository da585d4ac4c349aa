"""The search loop: rewrite, run, reduce the failure, learn to reject its cause, and repeat.

Every attempt starts from the original, so a result depends only on its `Settings`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from .. import progress
from ..deadline import OutOfTime
from ..goals.goal import Advised
from ..graph.body import opsets_of
from ..graph.traversal import label, operator_name
from ..report import Unreached
from .attempts import Attempt, Settings
from .blockers import other_blockers
from .cases import TestCase
from .diagnosis import Diagnosis
from .free_sizes import shape_flags, would_rename
from .learning import has_piece
from .oracle import EXCUSED, Failure
from .origins import origin_of
from .reducer import Fault, Reducer
from .refusals import Refusal, Remedy, Stuck, ends_without
from .space import Acceptance, SearchSpace
from .workarounds import Workarounds

_MOST_WORKAROUNDS = 6  # for one operator at one place
_MOST_HANGING_NODES = 8  # nodes that may hang only together
_MOST_GLITCHES = 3  # failures that do not repeat
_SHARE_FOR_FREE_SIZES = 0.25  # of the time limit, once the model is known to run at fixed sizes
_SHARE_FOR_THE_WAY_BACK, _SHARE_FOR_OTHER_BLOCKERS = 1 / 4, 1 / 16  # of the time limit


class Search:
    def __init__(self, first: Attempt, space: SearchSpace, acceptance: Acceptance) -> None:
        self._space, self._acceptance, self._oracle = space, acceptance, acceptance.oracle
        self._reducer = Reducer(self._oracle)
        self._probes = self._reducer.probes
        self._workarounds: dict[Workarounds, Iterator[Settings]] = {}
        #: The attempt that is being judged.
        self.latest = first
        #: The model without what the search can leave undone, if that runs.
        self.least_changed: Attempt | None = None
        self._has_failed = False
        self._glitches = 0
        self._lacks_proof: Unreached | None = None  # in an attempt to work around the fault
        self._fault: Fault | None = None
        self._sample = acceptance.samples[0]  # that the latest fault showed on
        self._fault_results: set[str | None] = set()  # the names of its node's results
        self._known_faults: list[Fault] = []  # so they need not be found again
        #: The options that would pin the inputs at the sample's sizes, if any size is free.
        self._shape_flags = shape_flags(first.model, self._sample.feed)
        self._runs_pinned = False

    def run(self) -> Attempt | Refusal:
        """Return an attempt that ran right on all samples, or why there is none."""
        try:
            self._probes.failure_for(self.latest.model)  # shows what a run takes at the least
            self._cure_all_faults()
        except OutOfTime as error:
            why = "no way to keep the sizes free was found" if self._runs_pinned else str(error)
            return self._refusal(Stuck(why, Remedy.MORE_TIME, self._fault))
        except Stuck as stuck:
            return self._without_simplifying(stuck.fault) or self._refusal(stuck)
        return self.latest

    def _cure_all_faults(self) -> None:
        while fault := self._find_fault():
            self._fault = fault
            name = f"{operator_name(fault.node)} at {label(fault.node)}"
            progress.tell(f"{name} fails ({fault.failure})")
            self._work_around(fault)

    def _without_simplifying(self, fault: Fault | None) -> Attempt | None:
        """The way back, in case simplifying brought about the fault that the search is stuck at."""
        stuck_at, deadline = self.latest, self._oracle.deadline
        if fault is None or not stuck_at.settings.simplifies:
            return None
        if stuck_at.obstacle(fault.node) and not origin_of(fault.node).steps:
            return None  # the original has the node too, and the target file rejects it
        learned = tuple(line for line in stuck_at.settings.learned if not line.covers(fault))
        with deadline.at_most(deadline.seconds * _SHARE_FOR_THE_WAY_BACK), suppress(Stuck):
            back = self._attempt(replace(stuck_at.settings, simplifies=False, learned=learned))
            if back and not self._acceptance.failure_of(back, confirms=False):
                return back
            if back and not has_piece(back.on(self._sample.feed), fault):
                self.latest, self._workarounds, self._known_faults = back, {}, []
                self._cure_all_faults()
                return self.latest
        self.latest = stuck_at
        return None

    def _find_fault(self) -> Fault | None:
        while fault := self._next_fault():
            if self._reducer.repeats(fault):
                return fault
            self._glitches += 1
            is_wrong = fault.failure.kind == "wrong value"  # then a later pass proves nothing
            if is_wrong or self._glitches == _MOST_GLITCHES:
                raise Stuck(f"it fails only now and then ({fault.failure})", Remedy.RUN_AGAIN)
        return None

    def _next_fault(self) -> Fault | None:
        while self._known_faults:
            fault = self._known_faults.pop()
            is_seen = any(workarounds.fault is fault for workarounds in self._workarounds)
            if not is_seen and not any(x.covers(fault) for x in self.latest.settings.learned):
                return fault
        if nearby := self._fault_in_same_place():
            return nearby
        if (failed := self._acceptance.failure_of(self.latest)) is None:
            return None
        self._sample, failure = failed
        self._stop_if_rewrite_is_wrong()
        if not self._has_failed:
            self._has_failed = True
            progress.tell(f"it fails ({failure.kind}); searching for the cause")
            if self._changes_opset() or self._simplifies():
                return self._next_fault()
        if self._names_sizes(failure):
            return self._next_fault()
        self._find_least_changed()
        self._stop_if_no_node_is_at_fault(failure)
        self._note_if_it_runs_pinned()
        parent = self.latest.on(self._sample.feed)
        return self._dead_end(parent) or self._located(parent, parent.nodes, failure)

    def _fault_in_same_place(self) -> Fault | None:
        """Running the model only as far as the latest fault is quicker than running it all."""
        parent = self.latest.on(self._sample.feed)
        ends = [n for n in parent.nodes if any(v.name in self._fault_results for v in n.outputs)]
        is_short = ends and len(parent.cone(ends)) < len(parent.nodes)
        if is_short and (failure := self._reducer.failure_before(parent, ends)):
            return self._located(parent, parent.cone(ends), failure)
        return None

    def _located(self, parent: TestCase, nodes: list[ir.Node], failure: Failure) -> Fault:
        if not nodes:
            raise Stuck(f"it has no node, and yet fails ({failure})", Remedy.CHECK_RUNNER)
        fault = self._reducer.locate(parent, nodes, failure)
        self._fault_results = {value.name for value in fault.node.outputs}
        return self._reducer.innermost(fault)

    def _changes_opset(self) -> bool:
        """Move to an opset at which the simplest model runs, if need be. Stop if there is none."""
        if not (failure_of_simplest := self._probes.failure_for(self.latest.model)):
            if self._shape_flags and self._probes.rejects_dynamic_sizes():
                raise Stuck("it fails on any input with free sizes", Remedy.PIN_SIZES)
            return False
        now = opsets_of(self.latest.model.graph).get("", 0)
        others = sorted(set(self._space.opsets) - {now}, key=lambda n: (n > now, abs(n - now)))
        for opset in [] if failure_of_simplest.kind == "hang" else others:
            moved = replace(self.latest.settings, opset=opset)
            if not self._probes.failure_at(opset) and (attempt := self._attempt(moved)):
                self.latest, self._has_failed = attempt, False
                return True
        why = f"it fails even on a model of one Relu, Neg or Add ({failure_of_simplest})"
        raise Stuck(why, Remedy.CHECK_RUNNER)

    def _simplifies(self) -> bool:
        """Go on from the simplified model, if that is another one.

        Most failures come of arithmetic on sizes and constants that a back end cannot follow.
        """
        simplified = self._attempt(replace(self.latest.settings, simplifies=True))
        if simplified is None or simplified.report.fired == self.latest.report.fired:
            return False
        if self._acceptance.fault_of_rewrite(simplified, self._sample):
            return False
        self.latest = simplified
        return True

    def _names_sizes(self, failure: Failure) -> bool:
        """Rename the free sizes if that gets past this failure, and return whether it did."""
        settings, sample = self.latest.settings, self._sample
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

    def _note_if_it_runs_pinned(self) -> None:
        """If only the free sizes are in the way, say so at once, and search for less long."""
        feed, expected = self._sample
        if not self._shape_flags or self._runs_pinned:
            return
        if self._oracle.failure(self.latest.on(feed).pinned(), expected, patience=2):
            return
        self._runs_pinned, self._shape_flags = True, shape_flags(self.latest.model, feed)
        progress.tell(f"it runs with {self._shape_flags}; looking for a way to keep the sizes free")
        self._oracle.deadline.shorten(self._oracle.deadline.seconds * _SHARE_FOR_FREE_SIZES)

    def _find_least_changed(self) -> None:
        """Before the search proper, which may use up the time."""
        if self._workarounds or self.least_changed:
            return
        plain = self._space.feasible(self._space.least_change)
        if plain is None or plain.report.fired == self.latest.report.fired:
            return
        if not self._acceptance.failure_of(plain, confirms=False):
            self.least_changed = plain

    def _dead_end(self, parent: TestCase) -> Fault | None:
        """A node that the target file rejects, that no rule lowers, and that fails on its own.

        It is dealt with first, as any work on other faults would be in vain.
        """
        unreached = self.latest.report.unreached
        stuck = {item.node for item in unreached if isinstance(item, Advised)}
        kinds = {node.op_identifier(): node for node in parent.nodes if label(node) in stuck}
        outcomes = self._reducer.alone(parent, [] if self._workarounds else list(kinds.values()))
        return next((outcome for outcome in outcomes if isinstance(outcome, Fault)), None)

    def _stop_if_rewrite_is_wrong(self) -> None:
        if how := self._acceptance.fault_of_rewrite(self.latest, self._sample):
            self._find_least_changed()
            claims = "".join(f"; {k} {v}" for k, v in self.latest.report.assumptions.items())
            raise Stuck(how + claims, Remedy.CHECK_RULES)

    def _stop_if_no_node_is_at_fault(self, failure: Failure) -> None:
        if failure.kind == "layout":
            raise Stuck(f"the values are right, but {failure.message}", Remedy.TRANSPOSE_OUTPUT)
        if failure.kind in EXCUSED:
            why = f"it computes in float16, whose rounding alone explains that {failure.message}"
            raise Stuck(why, Remedy.TOLERANCE)

    def _work_around(self, fault: Fault) -> None:
        if fault.failure.kind == "hang" and len(fault.nodes) > _MOST_HANGING_NODES:
            self._oracle.timeouts.factor *= 4  # it may only be slow
            return
        workarounds = self._workarounds_for(fault)
        obstacle, self._lacks_proof = self.latest.obstacle(fault.node), None
        for settings in self._workarounds[workarounds]:
            attempt = self._attempt(settings) if settings != self.latest.settings else None
            if attempt is None:
                continue
            if blocked := attempt.obstacle(fault.node):
                obstacle = obstacle or blocked
            elif not self._acceptance.fault_of_rewrite(attempt, self._sample):
                self.latest = self._exact_instead(attempt, workarounds) or attempt
                return
        general = workarounds.with_general_line(self.latest.settings)
        self.latest = replace(self.latest, settings=general)
        if self._lacks_proof:
            raise Stuck(self._lacks_proof.reason, Remedy.DECLARE_RANGE, fault)
        raise Stuck(obstacle.reason if obstacle else "", Remedy.OWN_RULE, fault)

    def _workarounds_for(self, fault: Fault) -> Workarounds:
        """Those of an earlier fault whose line covers this one too, or else new ones."""
        for workarounds in self._workarounds:
            if workarounds.covers(fault, self.latest.settings):
                return workarounds
        if sum(_have_one_origin(w.fault, fault) for w in self._workarounds) >= _MOST_WORKAROUNDS:
            raise Stuck("its other spellings fail too", Remedy.OWN_RULE, fault)
        workarounds = Workarounds(fault, self._space, self._reducer)
        self._workarounds[workarounds] = workarounds.changes(
            lambda: self.latest, self._workarounds.keys()
        )
        self._known_faults += workarounds.similar
        return workarounds

    def _exact_instead(self, attempt: Attempt, workarounds: Workarounds) -> Attempt | None:
        """If the attempt needs `assumes` or `within`, look for an opset that does without."""
        assumed, node = self.latest.report.assumptions.keys(), workarounds.fault.node
        if attempt.report.assumptions.keys() <= assumed:
            return None
        for other in filter(None, map(self._attempt, workarounds.other_opsets(self.latest))):
            if other.report.assumptions.keys() <= assumed and not other.obstacle(node):
                return other
        return None

    def _attempt(self, settings: Settings) -> Attempt | None:
        self._oracle.deadline.check()
        attempt = self._space.attempt(settings)
        if attempt is None:
            return None
        self._lacks_proof = attempt.lacks_proof or self._lacks_proof
        return None if attempt.misses_goal else attempt

    def _refusal(self, stuck: Stuck) -> Refusal:
        blockers, deadline = [stuck.blocker], self._oracle.deadline
        if stuck.fault and not (self.least_changed or self._runs_pinned):
            with deadline.at_most(deadline.seconds * _SHARE_FOR_OTHER_BLOCKERS):
                diagnosis = Diagnosis(self._reducer)
                for blocker in other_blockers(
                    stuck.fault, self.latest, self._sample, self._space, diagnosis
                ):
                    blockers.append(blocker)
        remedy, original = self._remedy(stuck), self._space.original
        end_at = ends_without(stuck.fault.node, original) if stuck.fault else ()
        if end_at and len(blockers) == 1 and remedy in (Remedy.OWN_RULE, Remedy.MAY_PIN_SIZES):
            remedy = Remedy.CUT_OFF_END
        return Refusal(tuple(blockers), remedy, self._shape_flags, end_at)

    def _remedy(self, stuck: Stuck) -> Remedy:
        if self._runs_pinned:
            return Remedy.RUNS_PINNED
        if stuck.fault is None or stuck.remedy is Remedy.DECLARE_RANGE:
            return stuck.remedy
        if stuck.fault.failure.kind == "fallback":
            return Remedy.ALLOW_FALLBACK
        if stuck.fault.node.op_type == "If":
            return Remedy.FREEZE
        return Remedy.MAY_PIN_SIZES if self._shape_flags else stuck.remedy


def _have_one_origin(one: Fault, other: Fault) -> bool:
    """Whether both are the same operator, in spellings of one node of the original."""
    same_source = origin_of(one.node).source == origin_of(other.node).source
    return same_source and one.node.op_type == other.node.op_type
