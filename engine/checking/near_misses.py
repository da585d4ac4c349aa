"""The stages of the search that change a rule's examples a little."""

from __future__ import annotations

import heapq
import re
from collections.abc import Container, Iterator
from itertools import count, cycle, product

from .choices import Record
from .corpus import Corpus
from .examples import NEW_SIZES
from .leaves import SHAPE_STYLES
from .trial import TrialResult

_NOT_CHANGED = re.compile("feeds|seed|example|exact|place in|infinite|(new )?size")
# The choices whose options are all near misses. Of others, the first few options matter most.
_NEAR_MISSES = ("bent", "nudged")


def of_written_examples(corpus: Corpus) -> Iterator[None]:
    """Each example with one thing changed: a name left free, a shape, a number, a type and so on.

    The choices that only a change brings up, such as the values of a freed name, are changed next.
    """
    queue: list[tuple[float, int, str, Record, Container[str]]] = []
    order = count()

    def expand(outcome: TrialResult, old: Container[str], delay: float) -> None:
        choices = outcome.choices
        for label in (x for x in choices.offered if x not in old and not _NOT_CHANGED.match(x)):
            for place, index in enumerate(choices.other_places(label)):
                turn = delay + place / (3 if label.startswith(_NEAR_MISSES) else 1)
                record = {**choices.made, label: index, "feeds": corpus.random.randrange(2**16)}
                heapq.heappush(queue, (turn, next(order), label, record, choices.offered))

    for example, choices in corpus.examples:
        if not example.file:
            base = _unchanged(corpus, choices.made)
            # While an operand has its shape from the example, these choices do nothing.
            expand(base, [x for x in base.choices.offered if " broadcast " in x], 0)
    while queue:
        turn, _, label, record, old = heapq.heappop(queue)
        outcome = corpus.attempt(record, other_feeds=1, is_plain=True)
        if label.startswith("free") and outcome.case:  # the recipes now decide on that operand
            old = [x for x in outcome.choices.offered if x in old and not _shapes_an_operand(x)]
        expand(outcome, old, min(turn, 1))
        yield


def emptied_examples(corpus: Corpus) -> Iterator[None]:
    """Each example with each of its sizes at 0, beside static sizes and beside symbolic ones."""
    for style, (example, choices) in product(("named", "static", "some"), corpus.examples):
        if not example.file:
            base = _unchanged(corpus, choices.made).choices
            emptied = {"new size": NEW_SIZES.index(0), "shapes": SHAPE_STYLES.index(style)}
            for place in base.other_places("resized") if "resized" in base.offered else ():
                corpus.attempt({**base.made, **emptied, "resized": place}, other_feeds=0)
                yield


def _unchanged(corpus: Corpus, record: Record) -> TrialResult:
    """The example as a variation that changes nothing, at an opset that the runtime takes."""
    outcome = corpus.attempt({**record, "exact": 1}, is_plain=True)
    if not outcome.feeds and (opset := corpus.parent().choices.made.get("opset")):
        return corpus.attempt({**record, "exact": 1, "opset": opset}, is_plain=True)
    return outcome


def _shapes_an_operand(label: str) -> bool:
    return bool(re.match(r"either|.* (broadcast |per axis|scales|mask)", label))


def of_model_examples(corpus: Corpus) -> Iterator[None]:
    """Random edits. Most break the model, so it takes many."""
    files = [index for index, example in enumerate(corpus.trial.examples) if example.file]
    for index in cycle(files):
        corpus.attempt({"example": index, "exact": 1})
        yield
