"""Chooses the cases for one rule: its examples, then the stages of `_STAGES`, then random ones."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator

from onnx_rules.dsl.rules import Example

from . import boundaries, near_misses, sweeps
from .choices import Choices, Record, distinct_places
from .corpus import Corpus, Refuted
from .exhaustion import Exhaustion
from .trial import Refutation, Trial, TrialResult
from .verdict import Exhausted

_COMPLETIONS = 300  # of an example that leaves names open
_EFFORT_TO_FIRE = 40_000  # the effort spent on a rule that has not fired yet
_REFUSALS = 100
_TYPING = 5000  # the effort that the search for small types may always take
_EXHAUSTING = 15_000  # the most effort for trying every value
_NOT_NOVEL = re.compile("feeds|seed|example|exact|place in")
# Random cases take at least the first share of the effort, and go on until the second is spent.
_RANDOM_SHARES = 0.2, 0.7
_EDGES_SHARE = 0.08
_EFFORT_TO_SCALE = 2000  # after this, a guard that never held is taken to compute with its sizes

#: Each stage yields after each case, and is stopped once it has taken its share of the effort.
_STAGES: tuple[tuple[Callable[[Corpus], Iterator[None]], float], ...] = (
    (sweeps.without_examples, 0.15),
    (sweeps.options, 1.0),
    (boundaries.roots, 0.1),
    (sweeps.broadcasts, 0.12),
    (sweeps.attributes, 0.2),
    (sweeps.switches, 0.1),
    (sweeps.size_styles, 0.06),
    (sweeps.empty_axes, 0.1),
    (sweeps.unknown_sizes, 0.08),
    (sweeps.run_time_operands, 0.05),
    (near_misses.emptied_examples, 0.08),
    (sweeps.infinite_constants, 0.15),
    (near_misses.of_written_examples, 0.3),
    (near_misses.of_model_examples, 0.35),
    (boundaries.comparisons, 0.1),
    (boundaries.raised_settings, 0.06),
    (boundaries.settings, 0.04),
    (boundaries.sizes, 0.25),
    (boundaries.far_positions, 0.08),
    (sweeps.structure, 0.12),
    (sweeps.branches, 0.2),
    (boundaries.comparisons, 0.05),
)


class CaseSearch:
    def __init__(self, trial: Trial, effort: int, exhausts: bool = True) -> None:
        self._exhausts = exhausts
        self.trial = trial
        self.corpus = Corpus(trial)
        self.refuted: TrialResult | None = None
        self.exhausted: list[Exhausted] = []
        self.unusable_example = ""  # which example gives no model, and why
        self._effort = effort
        self._random = self.corpus.random

    @property
    def passed(self) -> list[TrialResult]:
        """The cases on which both sides were compared, and agreed."""
        return self.corpus.passed

    @property
    def obstacle(self) -> str:
        """What stopped the case that got furthest."""
        nearest = self.corpus.nearest
        return self.trial.invalid_case or (nearest[0].obstacle if nearest else "")

    def run(self) -> None:
        try:
            for example in self.trial.rule.examples:
                (self._example if example.must_fire else self._never)(example)
            self._fire()
            if self.passed:
                self._explore()
        except Refuted as refutation:
            self.refuted = refutation.outcome
            return
        if self.trial.invalid_case:  # what cannot speak against the rule does not speak for it
            self.corpus.passed = [outcome for outcome in self.passed if not outcome.invalidity()]
        if self._exhausts:
            exhaustion = Exhaustion(self.trial, _EXHAUSTING)
            exhaustion.run(self.passed)
            self.refuted, self.exhausted = exhaustion.refuted, exhaustion.exhausted

    def _fire(self) -> None:
        """Climb from the cases that met the most guards, until one is compared."""
        corpus = self.corpus
        while not self.passed and corpus.spent < _EFFORT_TO_FIRE and not self._is_hopeless():
            kind = self._random.random()
            parent = self._random.choice(corpus.nearest[-8:]) if corpus.nearest else None
            is_stuck = corpus.spent > _EFFORT_TO_SCALE and kind < 0.2
            if parent and is_stuck and parent.comparisons:
                corpus.vary(parent, corpus.steering.scaled(parent.choices, parent.comparisons[-1]))
            elif parent and kind < 0.4 and (repair := corpus.repair(parent, {})):
                corpus.vary(parent, repair, repairs=3)
            else:
                self._with_repairs(corpus.reopened(parent) if parent and kind < 0.7 else {})

    def _is_hopeless(self) -> bool:
        """Whether the runtime keeps refusing an operator of the pattern, in every form."""
        kernels = self.trial.kernels
        never = self.trial.refused.keys() - kernels.loaded - set(kernels.lacking)
        return any(kernels.refused[name] > _REFUSALS for name in never)

    def _explore(self) -> None:
        self.corpus.spent = 0
        for stage, share in _STAGES:
            self._spend(stage(self.corpus), share * self._effort)
        least, total = (share * self._effort for share in _RANDOM_SHARES)
        self._spend(self._random_cases(), max(least, total - self.corpus.spent))
        self._spend(sweeps.small_types(self.corpus), _TYPING)
        self._spend(boundaries.edges(self.corpus), _EDGES_SHARE * self._effort)

    def _spend(self, cases: Iterator[None], effort: float) -> None:
        most = self.corpus.spent + effort
        for _ in cases:
            if self.corpus.spent >= most:
                return

    def _random_cases(self) -> Iterator[None]:
        corpus = self.corpus
        while True:
            kind, parent = self._random.random(), corpus.parent()
            if kind < 0.35:
                corpus.vary(parent, self._novel(parent.choices), repairs=1)
            elif kind < 0.55:
                corpus.vary(parent, boundaries.nudged(corpus, parent), repairs=1)
            else:
                self._with_repairs(corpus.reopened(parent) if kind < 0.85 else {})
            yield

    def _with_repairs(self, record: Record) -> None:
        outcome = self.corpus.attempt(record)
        if repair := self.corpus.repair(outcome, {}):
            self.corpus.vary(outcome, repair)

    def _novel(self, choices: Choices) -> Record:
        """A few of a case's choices, turned to what has been tried least.

        Without this, what the first cases happened to choose would be handed down to most others.
        """
        tried: Counter[tuple[str, int]] = self.corpus.tried
        scores = {
            (label, index): (1 + tried[label, index]) * (len(indices) + self._random.random())
            for label, options in choices.offered.items()
            if not _NOT_NOVEL.match(label)
            for indices in [distinct_places(options)]
            for index in indices
            if index != choices.made[label]
        }
        turned = heapq.nsmallest(self._random.choice((1, 2, 4)), scores, key=scores.__getitem__)
        tried.update(turned)
        return dict(turned)

    def _reopened(self, parents: list[TrialResult]) -> Record:
        """Fresh choices, or an earlier case's with some of them open again."""
        if not parents or self._random.random() < 0.4:
            return {}
        return self.corpus.reopened(self._random.choice(parents))

    def _example(self, example: Example) -> None:
        """It must fire in some completion of what it leaves open."""
        given = {"example": self.trial.examples.index(example), "exact": 0}
        tried: list[TrialResult] = []
        for turn in range(_COMPLETIONS):
            best = max((outcome.progress for outcome in tried), default=0)
            record = self._reopened([outcome for outcome in tried if outcome.progress == best])
            record = {k: v for k, v in record.items() if k not in ("opset", "shapes")}
            choices = self.corpus.choices({**record, **given}) if turn else Choices(given)
            tried.append(outcome := self.trial.rewrite(choices))
            if outcome.rewritten or outcome.fault:
                self.corpus.keep(self.trial.compare(outcome))
                self.corpus.examples.append((example, choices))
                return
        nearest = max(tried, key=lambda outcome: outcome.progress)
        if nearest.case:
            nearest.fault = Refutation(f"{_named(example)} does not fire: {nearest.obstacle}")
            nearest.final = True
            raise Refuted(nearest)
        self.unusable_example = f"{_named(example)} gives no valid model: {nearest.obstacle}"

    def _never(self, example: Example) -> None:
        """It must not fire in its plainest completion, whichever alternatives are taken."""
        first = self.trial.rewrite(Choices({}), example)
        made = first
        for _ in range(_COMPLETIONS):
            if made.case:
                break
            made = self.trial.rewrite(self.corpus.choices(self._reopened([made])), example)
        if not made.case:
            self.unusable_example = f"{_named(example)} gives no valid model: {first.obstacle}"
            return
        others = [
            {**made.choices.made, label: index}
            for label, options in made.choices.offered.items()
            for index in range(1, len(options) if label.startswith("either") else 0)
        ]
        for outcome in (made, *(self.trial.rewrite(Choices(r), example) for r in others)):
            if outcome.rewritten and not outcome.fault:
                outcome.fault = Refutation(f"{_named(example)} fires")
            if outcome.fault:
                outcome.final = True
                raise Refuted(outcome)


def _named(example: Example) -> str:
    return f"`{example.span.brief}`"
