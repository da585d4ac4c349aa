"""Chooses the cases for one rule: its examples, then a sweep over each option, then random ones."""

from __future__ import annotations

import heapq
import re
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import cycle, product, takewhile
from random import Random

from onnx_ir import DataType

from onnx_rules.dsl.rules import Example

from .case import TYPES
from .case_maker import RANKS
from .choices import Choices, Record
from .exhaustion import Exhaustion, form_of
from .trial import Refutation, Trial, TrialResult
from .verdict import Exhausted

_COMPLETIONS = 300  # of an example that leaves names open
_EFFORT_TO_FIRE = 40_000  # the effort spent on a rule that has not fired yet
_REFUSALS = 100
_THOROUGH_CASES = 30  # after these, more models tell more than more inputs for each
_INFINITE_TURNS = 2
_TYPING = 5000  # the effort that the search for small types may always take
_EXHAUSTING = 15_000  # the most effort for trying every value
_SMALL_TYPES = [dtype for dtype in TYPES if dtype.itemsize <= 2]
_PLAINLY_TYPED = ("opset", "constant", "empty")
_SWEPT = ("either", "maybe", ".*mode$", "opset", "type", "rank", "shapes")
_NOT_NOVEL = ("feeds", "seed", "example", "exact")


class CaseSearch:
    def __init__(self, trial: Trial, effort: int, exhausts: bool = True) -> None:
        self._exhausts = exhausts
        self.trial = trial
        self.passed: list[TrialResult] = []
        self.refuted: TrialResult | None = None
        self.exhausted: list[Exhausted] = []
        self.unusable_example = ""  # which example gives no model, and why
        self._effort = effort
        self._spent = 0
        self._nearest: list[TrialResult] = []
        self._tried: Counter[tuple[str, int]] = Counter()
        self._seen: set[frozenset[tuple[str, int]]] = set()
        # By what the rule says, so that neither its name nor its place in a file matters.
        rule = trial.rule
        text = " ".join([*(root.span.brief for root in rule.roots), *rule.member.values()])
        self._random = Random(zlib.crc32(text.encode()))

    def run(self) -> None:
        for example in self.trial.rule.examples:
            if not self.refuted:
                (self._example if example.must_fire else self._never)(example)
        for record in self._records():
            if self.refuted:
                return
            self._keep(self._attempt(self._choices(record)))
        if self.trial.invalid_case:  # what cannot speak against the rule does not speak for it
            self.passed = [outcome for outcome in self.passed if not outcome.invalidity()]
        if self._exhausts and not self.refuted:
            exhaustion = Exhaustion(self.trial, _EXHAUSTING)
            exhaustion.run(self.passed)
            self.refuted, self.exhausted = exhaustion.refuted, exhaustion.exhausted

    @property
    def obstacle(self) -> str:
        """What stopped the case that got furthest."""
        return self.trial.invalid_case or (self._nearest[0].obstacle if self._nearest else "")

    def _records(self) -> Iterator[Record]:
        while not self.passed and self._spent < _EFFORT_TO_FIRE and not self._is_hopeless():
            yield self._varied(self._nearest)
        if not self.passed:
            return
        self._spent = 0
        yield from self._sweep()
        yield from self._empty_axes()
        yield from self._infinite_constants()
        yield from self._near_misses()
        while self._spent < self._effort // 2:
            yield self._another()
        most = self._spent + max(self._effort // 2, _TYPING)
        yield from takewhile(lambda _: self._spent < most, self._small_types())
        while self._spent < self._effort:
            yield self._another()

    def _is_hopeless(self) -> bool:
        """Whether the runtime keeps refusing an operator of the pattern, in every form."""
        kernels = self.trial.kernels
        never = self.trial.refused.keys() - kernels.loaded - set(kernels.lacking)
        return any(kernels.refused[name] > _REFUSALS for name in never)

    def _sweep(self) -> Iterator[Record]:
        """Each alternative, mode, opset, type and rank at least once, where they can be had."""
        done: set[tuple[str, object]] = set()
        for outcome in self.passed:  # grows meanwhile
            offered = outcome.choices.offered
            for label in (name for kind in _SWEPT for name in offered if re.match(kind, name)):
                for index, option in enumerate(offered[label]):
                    if (label, option) not in done and self._spent < 2 * self._effort:
                        done.add((label, option))
                        yield from self._seek(outcome.choices.made, label, index, option)

    def _empty_axes(self) -> Iterator[Record]:
        for rank in (1, 2, 3):
            for axis in range(rank):
                emptied = {"rank": RANKS.index(rank), "empty": 1, "empty axis": axis, "cube": 0}
                yield {**self._random.choice(self.passed).choices.made, **emptied}

    def _infinite_constants(self) -> Iterator[Record]:
        """Each constant of floats with one infinite element, in a few cases."""
        turns: Counter[str] = Counter()
        for outcome in self.passed[:]:
            for label in outcome.choices.made:
                if label.startswith("infinite") and turns[label] < _INFINITE_TURNS:
                    turns[label] += 1
                    sign = outcome.choices.offered[label].index((-1) ** turns[label])
                    yield {**outcome.choices.made, label: sign}

    def _near_misses(self) -> Iterator[Record]:
        """Of the examples that are models. Most edits break one, so it takes many."""
        files = [index for index, example in enumerate(self.trial.examples) if example.file]
        for index in cycle(files):
            if self._spent > self._effort * 2 // 3:
                return
            yield {"example": index, "exact": 1}

    def _small_types(self) -> Iterator[Record]:
        """Each form of an elementwise rule with small types, one more operand at a time."""
        done: set[Hashable] = set()
        failures: Counter[Hashable] = Counter()
        for outcome in self.passed:  # grows meanwhile
            choices = outcome.choices
            if not (form := form_of(outcome)):
                continue
            types = {k: x for k in choices.made if isinstance(x := choices.chosen(k), DataType)}
            for label, dtype in product(types, _SMALL_TYPES):
                typing = tuple(sorted({**types, label: dtype}.items()))
                options, key = choices.offered[label], (form[0], *typing)
                if dtype in options and key not in done and failures[typing] < 2:
                    done.add(key)
                    count, record = len(self.passed), {**choices.made, label: options.index(dtype)}
                    # A recent opset takes more types, and an input is easier to vary.
                    plain = {k: 0 for k in record if k.startswith(_PLAINLY_TYPED)}
                    yield {**record, **plain}
                    if len(self.passed) == count and any(map(record.get, plain)):
                        yield record
                    failures[typing] += len(self.passed) == count

    def _seek(self, first: Record, label: str, index: int, option: object) -> Iterator[Record]:
        for turn in range(24 if label.startswith("either") else 4):
            if any(outcome.choices.chosen(label) == option for outcome in self.passed):
                return
            record = first if turn == 1 else self._varied(self.passed) if turn else self._another()
            # An example as written may still take another alternative.
            varied = {} if label.startswith("either") and turn % 2 else {"exact": 1}
            yield {**record, **varied, "feeds": self._random.randrange(2**16), label: index}

    def _varied(self, parents: list[TrialResult]) -> Record:
        """Fresh choices, or an earlier case's with some of them open again."""
        if not parents or self._random.random() < 0.4:
            return {}
        made = self._random.choice(parents).choices.made
        share = self._random.choice((2 / len(made), 0.2, 0.4))
        return {k: v for k, v in made.items() if k != "feeds" and self._random.random() > share}

    def _another(self) -> Record:
        kind = self._random.random()
        return self._novel() if kind < 0.3 else {} if kind < 0.5 else self._varied(self.passed)

    def _novel(self) -> Record:
        """An earlier case, with a few choices turned to what has been tried least.

        Without this, what the first cases happened to choose would be handed down to most others.
        """
        choices = self._random.choice(self.passed).choices
        scores = {
            (label, index): (1 + self._tried[label, index]) * (len(indices) + self._random.random())
            for label, options in choices.offered.items()
            if not label.startswith(_NOT_NOVEL)
            for indices in [_distinct(options)]
            for index in indices
            if index != choices.made[label]
        }
        turned = heapq.nsmallest(self._random.choice((1, 2, 4)), scores, key=scores.__getitem__)
        self._tried.update(turned)
        return {**choices.made, **dict(turned), "feeds": self._random.randrange(2**16)}

    def _choices(self, record: Record) -> Choices:
        """A large pattern rarely fits together if every choice in it is random."""
        large = len(self.trial.hints.nodes) > 3 or not self.passed
        return Choices(record, self._random, self._random.choice((0.15, 0.4, 1)) if large else 1)

    def _attempt(self, choices: Choices) -> TrialResult:
        outcome = self.trial.rewrite(choices)
        key = frozenset(choices.made.items())
        if key in self._seen and not self.trial.rule.assumptions:
            return TrialResult(choices, effort=outcome.effort)
        self._seen.add(key)
        return self.trial.compare(outcome, brief=len(self.passed) >= _THOROUGH_CASES)

    def _keep(self, outcome: TrialResult) -> None:
        self._spent += outcome.effort
        best = self._nearest[0].progress if self._nearest else -1
        if outcome.fault:
            self.refuted = outcome
        elif outcome.feeds:
            self.passed.append(outcome)
            self._tried.update(outcome.choices.made.items())
        elif outcome.progress > best:
            self._nearest = [outcome]
        elif outcome.progress == best:
            self._nearest.append(outcome)

    def _example(self, example: Example) -> None:
        """It must fire in some completion of what it leaves open."""
        given = {"example": self.trial.examples.index(example), "exact": 0}
        tried: list[TrialResult] = []
        for turn in range(_COMPLETIONS):
            best = max((outcome.progress for outcome in tried), default=0)
            record = self._varied([outcome for outcome in tried if outcome.progress == best])
            record = {k: v for k, v in record.items() if k not in ("opset", "shapes")}
            choices = self._choices({**record, **given}) if turn else Choices(given)
            tried.append(outcome := self.trial.rewrite(choices))
            if outcome.rewritten or outcome.fault:
                self._keep(self.trial.compare(outcome))
                return
        nearest = max(tried, key=lambda outcome: outcome.progress)
        if nearest.case:
            nearest.fault = Refutation(f"{_named(example)} does not fire: {nearest.obstacle}")
            nearest.final, self.refuted = True, nearest
        else:
            self.unusable_example = f"{_named(example)} gives no valid model: {nearest.obstacle}"

    def _never(self, example: Example) -> None:
        """It must not fire in its plainest completion, whichever alternatives are taken."""
        first = self.trial.rewrite(Choices({}), example)
        made = first
        for _ in range(_COMPLETIONS):
            if made.case:
                break
            made = self.trial.rewrite(self._choices(self._varied([made])), example)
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
                outcome.final, self.refuted = True, outcome
                return


def _distinct(options: Sequence[object]) -> list[int]:
    """The place of each option, without the repeats that only give weight."""
    return list({id(option): index for index, option in reversed([*enumerate(options)])}.values())


def _named(example: Example) -> str:
    return f"`{example.span.brief}`"
