"""One case from end to end: make a model, rewrite it, run both sides, and judge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_rules.dsl.rules import Example, Rule
from onnx_rules.dsl.schemas import INSTALLED_OPSET
from onnx_rules.dsl.signatures import versions
from onnx_rules.dsl.terms import conjuncts

from ..backends.runtime import CannotRun, Provider
from ..errors import RewriteError, UsageError
from ..goals.goal import Goal
from ..harness import claims
from ..harness.arrays import Values
from ..harness.interpreter import Interpreter
from ..harness.kernels import KernelRunner, NoKernel
from ..operators.decline import Cause, Decline
from ..rewriting.assumptions import Scrutiny
from ..rewriting.driver import Program
from ..rewriting.limits import OverLimit
from ..rewriting.observer import Observer, Site
from . import extremes
from .case import CaseTooLarge, NoCase, RuleCase
from .case_maker import CaseMaker
from .choices import Choices
from .conditions import Comparison, Conditions, Recorder
from .coverage import Coverage, Feature, alternatives_in
from .distributions import Feeds
from .examples import Pins, pins_of, vary
from .hints import RuleHints
from .judge import EquivalenceJudge, Inconclusive
from .leniency import new_violation
from .model_files import case_from_file, near_miss
from .plan import Plan, Trace

_REFUTING = {
    Cause.MISFIT: "the shapes in the replacement do not fit together",
    Cause.DIFFERENT: "the replacement has another type or shape",
}
_ELEMENTS_PER_EFFORT = 4000
_WASTED_EFFORT = 1000  # on a case that turned out too large
_DECLARED = "declared"
_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


@dataclass(frozen=True)
class Refutation:
    reason: str
    feed: Values | None = None
    is_error: bool = False  # the rule could not be evaluated, as when its Python raises


@dataclass
class TrialResult:
    """What became of one set of choices."""

    choices: Choices
    case: RuleCase | None = None
    moved_to: int | None = None  # the opset of the result, if it is not the case's own
    rewritten: ir.Model | None = None  # if the rule fired
    plans: tuple[Plan, Plan] | None = None
    sites: list[Mapping[str, Any]] = field(default_factory=list)
    feeds: list[Values] = field(default_factory=list)  # on which both sides agreed
    fault: Refutation | None = None
    final: bool = False  # the author wrote this case, so it is not shrunk
    obstacle: str = ""  # why nothing was compared
    progress: int = 0  # how near that came
    effort: int = 20  # about one for each run of a kernel
    features: list[Feature] = field(default_factory=list)  # that it reaches, if the rule fired
    # Those that were evaluated where the rule fired, or else where it came closest.
    comparisons: list[Comparison] = field(default_factory=list)
    is_unknown: bool = False  # the rule did not fire because something was not known
    is_known: bool = False  # it did not fire because something was, as with `not proven(...)`
    most_elements: int = 0  # in one tensor that was computed

    @property
    def opset(self) -> int:
        """Of the result."""
        assert self.case
        return self.moved_to or self.case.opset

    def invalidity(self) -> str:
        """Why the case is no valid model, or "".

        The runtime takes some such models, but they prove nothing.
        """
        assert self.case
        return _invalid(self.case.model(True))


class _SiteRecorder(Observer):
    def __init__(self, coverage: Coverage, case: RuleCase, is_limited: bool) -> None:
        self._coverage, self._case = coverage, case
        self.recorder = Recorder(is_limited)
        self.evaluator = self.recorder.evaluator
        self.features: list[Feature] = []
        self.comparisons: list[Comparison] = []
        self.sites: list[Mapping[str, Any]] = []
        self._replaced: dict[ir.Value, ir.Value] = {}
        self.declines: list[tuple[Decline, Conditions]] = []

    def rewriting(self, site: Site) -> None:
        self.sites.append({name: self._origin(value) for name, value in site.bindings.items()})
        self.features += self._coverage.of_nodes(site.matched, self._case.origins, self._case.opset)
        self.features += self._coverage.of_conditions(self.recorder.last)
        self.comparisons += self.recorder.last.comparisons
        pairs = zip(site.new, site.old, strict=True)
        self._replaced |= {
            new: self._origin(old) for new, old in pairs if new.producer() in site.nodes
        }

    def _origin(self, bound: Any) -> Any:
        """A later site may bind what an earlier one built in place of a value of the original."""
        if isinstance(bound, list):
            return list(map(self._origin, bound))
        return self._replaced.get(bound, bound) if isinstance(bound, ir.Value) else bound

    def declined(self, rule: Rule, node: ir.Node, decline: Decline) -> None:
        self.declines.append((decline, self.recorder.last))


class Trial:
    """Tries cases on one rule, or on one member of a family."""

    def __init__(self, rule: Rule, lacking: Collection[str] = ()) -> None:
        self.rule, self.hints = rule, RuleHints(rule)
        self.member = ", ".join(f"{name} = {value}" for name, value in rule.member.items())
        self.examples = [example for example in rule.examples if example.must_fire]
        self.kernels = KernelRunner(Provider.open("cpu"), self.hints.signatures, lacking)
        self.judge = EquivalenceJudge(self.kernels, self.hints.approximate)
        self.invalid_case = ""  # why a case that differed did not count
        self._guards = conjuncts(*rule.guards)
        self._assumptions = conjuncts(*rule.assumptions)
        self.feeds = Feeds(self.hints)
        self.coverage = Coverage(rule)
        self._program = Program([rule], scrutiny=Scrutiny.TRUST)

    def program(self, moved_to: int | None) -> Program:
        """The rule alone: on a move, no shipped rule helps it."""
        self._program.goal = Goal((), None, moved_to, (), lambda _: ()) if moved_to else None
        return self._program

    @property
    def refused(self) -> Counter[str]:
        """How often the runtime refused each of the pattern's operators."""
        names = {node.signature.name for node in self.hints.nodes}
        return Counter({name: n for name, n in self.kernels.refused.items() if name in names})

    def rewrite(self, choices: Choices, never: Example | None = None) -> TrialResult:
        """Make the case and apply the rule to it."""
        outcome = self.make(choices, never)
        return self.apply(outcome) if outcome.case else outcome

    def make(self, choices: Choices, never: Example | None = None) -> TrialResult:
        outcome = TrialResult(choices)
        try:
            outcome.case = self._case(choices, never)
        except NoCase as error:
            outcome.obstacle = str(error)
            if "edits" in choices.made:
                outcome.effort += 20  # a whole model was read and run
            return outcome
        outcome.moved_to = self._destination(choices, never)
        return outcome

    def apply(self, outcome: TrialResult) -> TrialResult:
        assert outcome.case
        model, is_limited = outcome.case.model(False), outcome.choices.has_overrides
        watcher = _SiteRecorder(self.coverage, outcome.case, is_limited)
        before = Plan(model)
        outcome.effort += 8 * len(before.steps)
        try:
            report = self.program(outcome.moved_to).run(model, observer=watcher)
        except CaseTooLarge:
            return _too_large(outcome)
        except RewriteError as error:
            if is_limited and isinstance(error.__context__, OverLimit):
                return _too_large(outcome)
            is_error = isinstance(error, UsageError)
            return self.refute(outcome, Refutation(str(error), is_error=is_error))
        outcome.effort += watcher.recorder.terms // 20
        if watcher.sites and report.unreached:
            outcome.obstacle = report.unreached[0].reason
            return outcome
        if watcher.sites:
            outcome.rewritten, outcome.sites = model, watcher.sites
            outcome.plans = before, Plan(model)
            outcome.effort += 8 * len(outcome.plans[1].steps)
            features = [*watcher.features, *alternatives_in(outcome.choices, watcher.features)]
            outcome.features, outcome.comparisons = [*dict.fromkeys(features)], watcher.comparisons
        for decline, _ in watcher.declines:
            if decline.cause in _REFUTING:
                return self.refute(outcome, Refutation(f"{_REFUTING[decline.cause]}: {decline}"))
        outcome.progress, outcome.obstacle = 1, "the pattern does not match"
        if watcher.declines and not watcher.sites:
            self._note_decline(outcome, *max(watcher.declines, key=lambda x: self._progress(*x)))
        return outcome

    def compare(
        self, outcome: TrialResult, rounds: int = 1, other_feeds: int | None = None
    ) -> TrialResult:
        """Run both sides of a case that fired, until they differ.

        Each round has the ordinary inputs and `other_feeds` kinds beside; by default, all kinds.
        """
        if outcome.fault or not outcome.plans:
            return outcome
        outcome.progress, outcome.obstacle = 10**9, "no input met the rule's `assumes`"
        is_seeded = all(plan.is_seeded for plan in outcome.plans)
        if all(plan.is_random for plan in outcome.plans) and not is_seeded:
            outcome.obstacle = "both sides draw random numbers"
            return outcome
        # The runtime sees single nodes, so it does not judge whether a subgraph fits its node.
        suspect = any(op.bodies for op in outcome.plans[1].block.ops)
        try:
            for feed in self._feeds_for(outcome, rounds, other_feeds):
                outcome.effort += 3
                if fault := self.try_feed(outcome, feed):
                    return self.refute(outcome, fault)
        except CaseTooLarge:
            return _too_large(outcome)
        except NoKernel as error:
            outcome.obstacle, suspect = str(error), True
        if suspect and (problem := _invalid(outcome.rewritten)):
            return self.refute(outcome, Refutation(f"the result is not valid ONNX: {problem}"))
        return outcome

    def try_feed(self, outcome: TrialResult, feed: Values) -> Refutation | None:
        assert outcome.plans
        with np.errstate(all="ignore"):
            try:
                before = self._run(outcome, outcome.plans[0], feed)
                reason = self._difference(outcome, before, outcome.plans[1])
            except NoKernel:
                raise
            except CannotRun as error:
                outcome.obstacle = str(error)
                return None
            except Inconclusive:
                return None
        if not reason:
            outcome.feeds.append(feed)
        return Refutation(reason, feed) if reason else None

    def bindings(self, outcome: TrialResult, before: Trace) -> list[claims.Concrete]:
        """Of each site, in one run of the original."""
        read = partial(Interpreter(self.kernels.run, before.plan.stored).read, scope=before.scope)
        return [claims.concrete(site, read) for site in outcome.sites]

    def judge_at(self, sites: list[claims.Concrete]) -> EquivalenceJudge:
        within = max(claims.tolerance(self.rule, site) for site in sites)
        return replace(self.judge, within=within) if within else self.judge

    def _run(self, outcome: TrialResult, plan: Plan, feed: Values) -> Trace:
        trace = plan.run(feed, self.kernels.run, outcome.choices.has_overrides)
        outcome.effort += len(trace.calls) + sum(trace.sizes) // _ELEMENTS_PER_EFFORT
        outcome.most_elements = max([outcome.most_elements, *trace.sizes])
        return trace

    def _difference(self, outcome: TrialResult, before: Trace, plan: Plan) -> str:
        sites = self.bindings(outcome, before)
        first, *later = (claims.hold(self._assumptions, site, outcome.opset) for site in sites)
        if not first or False in later:  # those may bind values that the original lacks
            raise Inconclusive
        judge = self.judge_at(sites)
        try:
            after = self._run(outcome, plan, before.feed)
        except NoKernel:
            raise
        except CannotRun as error:
            return self._failure(judge, before, plan, error)
        if violation := new_violation(before, after):
            return f"the replacement goes against the specification: {violation}"
        # The judge runs each side again, and would take a new draw for a rounding error.
        random = before.plan.is_random or plan.is_random
        return str((judge.plain_difference if random else judge.difference)(before, after) or "")

    def _failure(self, judge: EquivalenceJudge, before: Trace, plan: Plan, error: CannotRun) -> str:
        """The replacement does not run where the original does: its fault, or a kernel's?"""
        if extremes.proves_nothing(self.kernels, before):
            raise Inconclusive
        faulty_kernels: set[str] = set()
        try:
            rescued = plan.run(before.feed, judge.rescue(faulty_kernels))
        except NoKernel:
            raise
        except CannotRun:
            return f"the replacement fails where the original runs: {error}"
        if difference := judge.difference(before, rescued):
            return str(difference)
        judge.faulty_kernels |= faulty_kernels
        raise error

    @np.errstate(all="ignore")
    def _case(self, choices: Choices, never: Example | None) -> RuleCase:
        example = never or choices.pick(
            "example", [*self.examples, *[None] * (len(self.examples) or 1)]
        )
        varied = example and not never and not choices.pick("exact", (True, False, False, False))
        if not (example and example.file):
            pins = pins_of(example) if example else Pins()
            pins = vary(pins, self.hints, choices) if varied else pins
            return CaseMaker(self.hints, pins, choices, self.kernels).case()
        if not varied:
            return case_from_file(example.file, choices, is_run=not never)
        case = near_miss(example.file, choices, self.hints.opsets, self.kernels)
        if problem := _invalid(case.model(True)):
            raise NoCase(problem)
        return case

    def _destination(self, choices: Choices, never: Example | None) -> int | None:
        """What an author wrote stays at its opset, if the rule can fire there at all."""
        destinations = self.hints.destinations
        as_written = never or choices.chosen("exact")
        if len(destinations) == 1 or (as_written and destinations[0] is None):
            return destinations[0]
        return choices.pick("opset after", destinations)

    def _feeds_for(self, outcome: TrialResult, rounds: int, most: int | None) -> Iterator[Values]:
        assert outcome.case and outcome.plans
        rng = np.random.default_rng(outcome.choices.pick("feeds", range(2**16)))
        for _ in range(rounds):
            yield from self.feeds.of(outcome.case.inputs, outcome.plans[0], rng, most)

    def refute(self, outcome: TrialResult, fault: Refutation) -> TrialResult:
        """The outcome with this fault, unless its case is no valid model."""
        if problem := outcome.invalidity():
            self.invalid_case = problem
            return TrialResult(outcome.choices, obstacle=problem, effort=outcome.effort)
        outcome.fault = fault
        return outcome

    def _progress(self, decline: Decline, conditions: Conditions) -> int:
        """How near the rule came to firing: the more guards held, the nearer."""
        held = len([*takewhile(lambda guard: (guard, True) in conditions.outcomes, self._guards)])
        if held == len(self._guards):
            return 10**8
        inner = len({x.term for x in conditions.comparisons}) if decline.cause is Cause.GUARD else 0
        return 2 + 1000 * held + inner

    def _note_decline(self, outcome: TrialResult, decline: Decline, conditions: Conditions) -> None:
        span = decline.span
        where = f"`{span.brief}`: " if span and span.brief not in decline.reason else ""
        outcome.progress, outcome.obstacle = (
            self._progress(decline, conditions),
            f"{where}{decline}",
        )
        outcome.is_unknown = decline.cause is Cause.UNKNOWN
        if decline.cause is Cause.GUARD:
            outcome.comparisons = list(conditions.comparisons)
            outcome.is_known = conditions.was_known


def _too_large(outcome: TrialResult) -> TrialResult:
    effort = outcome.effort + _WASTED_EFFORT
    return TrialResult(outcome.choices, obstacle="the model is too large", effort=effort)


def _invalid(model: ir.Model | None) -> str:
    assert model
    tensors = (value for value in model.graph.outputs if isinstance(value.type, ir.TensorType))
    if any(value.shape is None for value in (*model.graph.inputs, *tensors)):
        return ""  # onnx's checker wants their ranks
    if model.opset_imports.get("", 0) > INSTALLED_OPSET:
        return ""  # it would judge them by older schemas
    proto = ir.to_proto(model)
    # Declared operators may stand in the default domain, where onnx takes only its own.
    for node in proto.graph.node:
        if not node.domain and not versions("", node.op_type):
            node.domain = _DECLARED
    proto.opset_import.add(domain=_DECLARED, version=1)
    try:
        onnx.checker.check_model(proto, full_check=True)
    except _INVALID as error:
        return " ".join(str(error).split())
    return ""
