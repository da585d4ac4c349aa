"""The cases that a search has tried for one rule, and the choice of those to vary next."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from random import Random

from onnx_rules.dsl.rules import Example

from .choices import Choices, Record
from .coverage import Feature
from .leaves import SHAPE_STYLES
from .steering import ComparisonSolver, flipping
from .trial import Trial, TrialResult

_THOROUGH_CASES = 24  # after these, more models tell more than more inputs for each
_LARGE = 3000  # elements in one tensor of a case


class Refuted(Exception):
    """Ends the search."""

    def __init__(self, outcome: TrialResult) -> None:
        self.outcome = outcome


class Corpus:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.passed: list[TrialResult] = []
        self.nearest: list[TrialResult] = []  # of the others, those that came closest to firing
        self.examples: list[tuple[Example, Choices]] = []  # with the choices that made each fire
        self.roots: list[TrialResult] = []  # from which ranks, axes and broadcasts are enumerated
        self.reaching: dict[Feature, list[TrialResult]] = {}
        self.tried: Counter[tuple[str, int]] = Counter()  # how often each option was picked
        self.spent = 0
        self._seen: dict[Hashable, TrialResult] = {}
        # By what the rule says, so that neither its name nor its place in a file matters.
        rule = trial.rule
        text = " ".join([*(root.span.brief for root in rule.roots), *rule.member.values()])
        self.random = Random(zlib.crc32(text.encode()))
        self.steering = ComparisonSolver(self.random, trial.hints.whole_numbers)

    def choices(self, record: Record) -> Choices:
        """A large pattern rarely fits together if every choice in it is random."""
        large = len(self.trial.hints.nodes) > 3 or not self.passed
        return Choices(record, self.random, self.random.choice((0.15, 0.4, 1)) if large else 1)

    def attempt(self, record: Record, other_feeds: int = 2, is_plain: bool = False) -> TrialResult:
        """Try a case. Early ones, and those that take a new branch, run on every kind of input.

        What the record leaves open is random, or with `is_plain` the plainest option.
        """
        outcome = self.trial.make(Choices(record) if is_plain else self.choices(record))
        if not outcome.case:
            return self.keep(outcome)
        key = outcome.case.key or frozenset(outcome.choices.made.items()), outcome.moved_to
        if (known := self._seen.get(key)) and (known.feeds or not known.plans):
            self.spent += outcome.effort
            return replace(known, choices=outcome.choices)
        self._seen[key] = outcome = self.trial.apply(outcome)
        is_new = any(x.kind == "branch" and x not in self.reaching for x in outcome.features)
        is_thorough = (is_new or len(self.passed) < _THOROUGH_CASES) and not _is_large(outcome)
        return self.keep(self.trial.compare(outcome, 1, None if is_thorough else other_feeds))

    def vary(
        self, parent: TrialResult, changes: Record, repairs: int = 2, other_feeds: int = 2
    ) -> TrialResult:
        """Try a case with some changes. If a guard then fails, change more to make it hold."""
        feeds = {"feeds": self.random.randrange(2**16)}
        outcome = self.attempt({**parent.choices.made, **feeds, **changes}, other_feeds)
        for _ in range(repairs):
            if not (repair := self.repair(outcome, changes)):
                break
            repaired = self.attempt({**outcome.choices.made, **repair}, other_feeds)
            outcome = repaired if repaired.progress >= outcome.progress else outcome
        return outcome

    def repair(self, outcome: TrialResult, kept: Record) -> Record | None:
        """A guess at what would make the failed guard of a case hold, leaving `kept` as it is."""
        if outcome.plans:
            return None
        if outcome.is_unknown and outcome.choices.made.get("shapes") and "shapes" not in kept:
            return {"shapes": 0}
        if outcome.is_known and "shapes" not in kept and self.random.random() < 0.7:
            return {"shapes": SHAPE_STYLES.index(self.random.choice(("named", "some")))}
        suspects = outcome.comparisons[-4:][::-1]
        if self.random.random() < 0.4:  # mostly it is the last comparison that decided
            self.random.shuffle(suspects)
        guesses = (self.steering.towards(outcome.choices, x, flipping(x), kept) for x in suspects)
        return next(filter(None, guesses), None)

    def keep(self, outcome: TrialResult) -> TrialResult:
        self.spent += outcome.effort
        best = self.nearest[0].progress if self.nearest else -1
        if outcome.fault:
            raise Refuted(outcome)
        if outcome.feeds:
            self.passed.append(outcome)
            self.tried.update(outcome.choices.made.items())
            for feature in outcome.features:
                self.reaching.setdefault(feature, []).append(outcome)
        elif outcome.progress > best:
            self.nearest = [outcome]
        elif outcome.progress == best:
            self.nearest.append(outcome)
        return outcome

    def parent(self, among: Sequence[TrialResult] = (), rivals: int = 2) -> TrialResult:
        """The most telling of a few cases. By default, those with a rare feature come up often."""
        if not among and self.reaching and self.random.random() < 0.5:
            groups = list(self.reaching.values())
            among = self.random.choices(groups, [len(group) ** -1.5 for group in groups])[0]
        return max(self.random.choices(among or self.passed, k=rivals), key=telling)

    def rarity(self, outcome: TrialResult) -> float:
        return sum(1 / len(self.reaching[feature]) for feature in outcome.features)

    def reopened(self, parent: TrialResult) -> Record:
        """A case's choices, with some of them open again."""
        made = parent.choices.made
        share = self.random.choice((2 / len(made), 0.2, 0.4))
        return {k: v for k, v in made.items() if k != "feeds" and self.random.random() > share}


def telling(outcome: TrialResult) -> tuple[int, ...]:
    """Orders cases by how well their variations would show a fault, at a low cost."""
    assert outcome.case
    samples = [leaf.sample for leaf in outcome.case.leaves if not leaf.fixed]
    chosen = {outcome.choices.chosen(x) for x in outcome.choices.offered if x.startswith("mood")}
    return (
        not _is_large(outcome),
        all(sample.size for sample in samples),
        not all(leaf.constant for leaf in outcome.case.leaves[:1]),
        chosen.isdisjoint(("zero", "one", "infinite", "tiny")),
        sum(sample.size > 1 for sample in samples),
        any(sample.ndim > 1 and min(sample.shape) > 1 for sample in samples),
        sum(feature.kind == "attribute" for feature in outcome.features),
    )


def _is_large(outcome: TrialResult) -> bool:
    leaves = outcome.case.leaves if outcome.case else ()
    sizes = outcome.choices.long_overrides.values()
    return max(sizes, default=0) > 100 or any(leaf.sample.size > _LARGE for leaf in leaves)
