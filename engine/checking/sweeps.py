"""The stages of the search that go through the options of a case in order."""

from __future__ import annotations

import heapq
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count, product

from onnx_ir import DataType

from onnx_rules.dsl.patterns import Bind, Pattern

from .boundaries import equalized, nudged
from .case import TYPES
from .case_maker import RANKS
from .choices import Record, distinct_places
from .corpus import Corpus
from .coverage import Feature
from .exhaustion import form_of
from .leaves import SHAPE_STYLES
from .sizes import SIZE_STYLES, SIZES
from .trial import TrialResult

Offered = Mapping[str, Sequence[object]]

_SWEPT = ("either", "maybe", ".*mode$", "opset", "type", "rank", "shapes", r".* index \d+$")
_STRUCTURAL = re.compile(
    r"\b(rank|axis|axes|perm|negative|keepdims|trans[AB]|outer|small first|copie[sd])\b"
)
_DECIDING = re.compile(
    r"opset|type|maybe|either|shapes|constant|rank|defy|free|flip|bent$|empty$"
    r"|.* (omit|broadcast|negative|outer|per axis|scales)"
)
_SWEPT_ELSEWHERE = re.compile(" (broadcast|negative|omit|change) |mode$")
_CASES_WITHOUT_EXAMPLES = 3
_CASES_OFF_DEFAULT = 3
_TRIES_OFF_DEFAULT = 10
_TRIES_FOR_A_BRANCH = 48
_INFINITE_TURNS = 4
_SMALL_TYPES = [dtype for dtype in TYPES if dtype.itemsize <= 2]
_PLAINLY_TYPED = ("opset", "constant", "empty")


def without_examples(corpus: Corpus) -> Iterator[None]:
    """A few cases from the pattern alone, since an example decides much for its variations."""
    alone, found = {"example": len(corpus.trial.examples)}, 0
    outcome = corpus.attempt(alone, is_plain=True) if corpus.examples else None
    while outcome and (found := found + bool(outcome.feeds)) < _CASES_WITHOUT_EXAMPLES:
        yield
        repair = corpus.repair(outcome, alone) if corpus.random.random() < 0.7 else None
        outcome = corpus.attempt({**outcome.choices.made, **repair} if repair else alone)


def options(corpus: Corpus) -> Iterator[None]:
    """Each alternative, mode, opset, type and rank at least once, where they can be had."""
    return _each_option(corpus, lambda xs: (x for kind in _SWEPT for x in xs if re.match(kind, x)))


def switches(corpus: Corpus) -> Iterator[None]:
    """Each option that a recipe has for the form of a node, such as an empty list of axes."""

    def labels(offered: Offered) -> Iterator[str]:
        for label, options in offered.items():
            is_switch = all(type(option) in (bool, str) for option in options)
            if is_switch and label.startswith("#") and not _SWEPT_ELSEWHERE.search(label):
                yield label

    return _each_option(corpus, labels)


def _each_option(corpus: Corpus, labels: Callable[[Offered], Iterable[str]]) -> Iterator[None]:
    done: set[tuple[str, object]] = set()
    for outcome in corpus.passed:  # grows meanwhile
        offered = outcome.choices.offered
        for label in labels(offered):
            for index, option in enumerate(offered[label]):
                if (label, option) not in done:
                    done.add((label, option))
                    _seek(corpus, outcome, label, index)
                    yield


def _seek(corpus: Corpus, first: TrialResult, label: str, index: int) -> None:
    random, option = corpus.random, first.choices.offered[label][index]
    for turn in range(24 if label.startswith("either") else 4):
        cases = corpus.passed
        if isinstance(option, Pattern):
            cases = corpus.reaching.get(Feature("alternative", option.span), [])
        if any(outcome.choices.chosen(label) == option for outcome in cases):
            return
        record = first.choices.made if turn == 1 else corpus.reopened(corpus.parent())
        record = {} if turn != 1 and random.random() < 0.3 else record
        if turn > 1 and turn % 3 == 0:  # the operands that only this option has are drawn anew
            record = corpus.parent().choices.made
        # An example as written may still take another alternative.
        varied = {} if label.startswith("either") and turn % 2 else {"exact": 1}
        changes = {**varied, "feeds": random.randrange(2**16), label: index}
        outcome = corpus.attempt({**record, **changes})
        if turn and (repair := corpus.repair(outcome, changes)):
            corpus.attempt({**outcome.choices.made, **repair})


def attributes(corpus: Corpus) -> Iterator[None]:
    """Each attribute that the pattern leaves free off its default, in a few cases."""
    random = corpus.random
    for turn in range(_TRIES_OFF_DEFAULT):
        for node, name in corpus.trial.coverage.free_attributes():
            if (
                len(corpus.reaching.get(Feature("attribute", node.span, name), ()))
                >= (_CASES_OFF_DEFAULT)
                and turn
            ):
                continue
            if not (with_node := corpus.reaching.get(Feature("node", node.span))):
                continue
            parent, prefix = (
                corpus.parent(with_node, 2 + 2 * turn),
                f"#{corpus.trial.hints.parts[node]} ",
            )
            offered = parent.choices.offered
            own = [label for label in offered if label.startswith(prefix)]
            # The items of `strides` are picked as `stride 0` and so on.
            changes = {x: random.randrange(len(offered[x])) for x in own if name.rstrip("s") in x}
            if not changes and turn > 2:
                continue
            others = [label for label in own if turn > 1 and random.random() < 0.2]
            changes = {label: random.randrange(len(offered[label])) for label in others} | changes
            if (omit := f"{prefix}omit {name}") in offered:
                changes[omit] = offered[omit].index(False)
            # A guard that compares the attribute with a value would choose that value.
            if turn % 2 and isinstance(bound := dict(node.arguments).get(name), Bind):
                changes |= {x: -1 for x in offered if x == f"defy value {bound.name}"}
            if turn % 3 == 2:  # a guard that mixes up two axes may hold only if they are equal
                changes |= equalized(parent)
            corpus.vary(parent, {**changes, "exact": 1}, repairs=1, other_feeds=1)
            yield


def size_styles(corpus: Corpus) -> Iterator[None]:
    """Sizes that all differ, that are all equal, and that have factors."""
    for _, style in product(range(4), ("distinct", "equal", "composite")):
        changes = {"sizes": SIZE_STYLES.index(style), "empty": 0}
        parent = corpus.parent(rivals=3)
        if style == "equal" and parent.choices.has_overrides:
            changes = dict(equalized(parent))
        corpus.vary(parent, changes, other_feeds=1)
        yield


def empty_axes(corpus: Corpus) -> Iterator[None]:
    """Each axis empty in turn, beside static sizes and beside symbolic ones."""
    hidden = {f"hide {n}": int(n > 0) for n in range(max(SIZES) + 1)}
    symbolic = {**hidden, "shapes": SHAPE_STYLES.index("some")}
    named = {"shapes": SHAPE_STYLES.index("named")}
    generated = [x for x in corpus.passed if not x.choices.chosen("example")] or corpus.passed
    fired = {x.choices.chosen("rank") for x in generated}
    ranks = [rank for rank in range(1, max(RANKS) + 1) if rank in fired][:3]
    for shown, rank in product(({}, symbolic, named, symbolic), ranks):
        among = [x for x in generated if x.choices.chosen("rank") == rank]
        for axis in range(rank):
            emptied = {"empty": 1, "empty axis": axis}
            corpus.vary(corpus.parent(among), {**shown, **emptied}, repairs=0, other_feeds=1)
            yield


def infinite_constants(corpus: Corpus) -> Iterator[None]:
    """Each constant of floats with one infinite element, in a few cases."""
    turns: Counter[str] = Counter()
    for outcome in corpus.passed[:]:
        for label in outcome.choices.made:
            if label.startswith("infinite") and turns[label] < _INFINITE_TURNS:
                turns[label] += 1
                sign = outcome.choices.offered[label].index((-1) ** turns[label])
                corpus.vary(outcome, {label: sign}, repairs=0)
                yield


def unknown_sizes(corpus: Corpus) -> Iterator[None]:
    """Each opset with sizes that are not known until run time, and then with an empty axis too.

    Most replacements differ by opset in how they compute with such sizes.
    """
    for style, empty in (("named", 0), ("?", 1), ("some", 0), ("named", 1)):
        for opset in _each_opset(corpus):
            changes = {**opset, "shapes": SHAPE_STYLES.index(style), "empty": empty}
            corpus.vary(corpus.parent(), {**changes, "exact": 1}, repairs=1, other_feeds=0)
            yield


def run_time_operands(corpus: Corpus) -> Iterator[None]:
    """Each opset with each constant as an input. Old opsets, which lack the most, come first."""
    for opset in reversed(_each_opset(corpus)):
        parent = corpus.parent(rivals=4)
        assert parent.case
        constants = {f"constant {leaf.name}" for leaf in parent.case.leaves if leaf.constant}
        for label in (label for label in parent.choices.offered if label in constants):
            changes = {**opset, label: parent.choices.other_places(label)[0]}
            corpus.vary(parent, changes, repairs=0, other_feeds=0)
            yield


def _each_opset(corpus: Corpus) -> list[Record]:
    """Each opset at which a case may be written, and then each to which it may move."""
    hints = corpus.trial.hints
    written: list[Record] = [{"opset": i, "opset after": 0} for i in range(len(hints.opsets))]
    return written + [{"opset after": place} for place in distinct_places(hints.destinations)[1:]]


def broadcasts(corpus: Corpus) -> Iterator[None]:
    """Each way in which each operand can be broadcast, the usual ways first."""
    turns = [
        (place, root, label)
        for root in corpus.roots
        for label in root.choices.offered
        if " broadcast " in label
        for place in root.choices.other_places(label)
    ]
    for place, root, label in sorted(turns, key=lambda turn: turn[0]):
        # A guard on the number of elements would choose the shape, and leave nothing to try.
        free = {x: -1 for x in root.choices.offered if x.startswith("defy size")}
        corpus.vary(root, {**free, label: place}, other_feeds=0)
        yield


def structure(corpus: Corpus) -> Iterator[None]:
    """Enumerate ranks and axes, breadth first.

    So the cases that differ from a root in one such choice come before those that differ in two.
    """
    queue: list[tuple[float, int, TrialResult, Record]] = []
    seen: set[frozenset[tuple[str, int]]] = set()
    order = count()

    def expand(outcome: TrialResult, depth: int) -> None:
        choices = outcome.choices
        own = {x: choices.made[x] for x in choices.offered if _STRUCTURAL.search(x)}
        seen.add(frozenset(own.items()))
        for label, index in ((x, index) for x in own for index in choices.other_places(x)):
            if (key := frozenset({**own, label: index}.items())) not in seen:
                seen.add(key)
                place = depth + corpus.random.random()
                heapq.heappush(queue, (place, next(order), outcome, {label: index}))

    for root in (root for root in corpus.roots if root.feeds):
        seen.clear()
        expand(root, 0)
    while queue:
        depth, _, parent, changes = heapq.heappop(queue)
        outcome = corpus.vary(parent, changes, other_feeds=0)
        if outcome.case:  # a guard that one change breaks may hold again after a second
            expand(outcome, int(depth) + (1 if outcome.feeds else 2))
        yield


def branches(corpus: Corpus) -> Iterator[None]:
    """The other side of each conditional, by changing the cases that reach its one side."""
    for turn in range(_TRIES_FOR_A_BRANCH):
        for feature, cases in list(corpus.reaching.items()):
            other = feature._replace(outcome=not feature.outcome)
            if feature.kind == "branch" and other not in corpus.reaching:
                parent = max(corpus.random.choices(cases, k=20), key=corpus.rarity)
                labels = [label for label in parent.choices.offered if _DECIDING.match(label)]
                changes = {
                    label: corpus.random.choice(places)
                    for label in corpus.random.sample(labels, min(len(labels), 2 + turn % 2))
                    if (places := parent.choices.other_places(label))
                }
                if turn % 3 == 1:
                    changes = {**nudged(corpus, parent), **nudged(corpus, parent)}
                if turn % 4 == 0:
                    changes = _named_in(feature.span.text, parent, corpus) or changes
                if turn % 2 == 0 and feature.span in corpus.trial.coverage.about_knowledge:
                    style = corpus.random.choice(("named", "?")) if feature.outcome else "static"
                    changes["shapes"] = SHAPE_STYLES.index(style)
                corpus.vary(parent, {**changes, "exact": 1}, repairs=1, other_feeds=1)
                yield


def _named_in(condition: str, parent: TrialResult, corpus: Corpus) -> dict[str, int]:
    """Random options for the choices that are about a name in the condition, such as a flag."""
    words = set(re.findall(r"\w\w+", condition))
    return {
        label: corpus.random.choice(distinct_places(options))
        for label, options in parent.choices.offered.items()
        if re.split(r"\W", label)[-1] in words
    }


def small_types(corpus: Corpus) -> Iterator[None]:
    """Each form of an elementwise rule with small types, one more operand at a time."""
    done: set[Hashable] = set()
    failures: Counter[Hashable] = Counter()
    for outcome in corpus.passed:  # grows meanwhile
        choices = outcome.choices
        if choices.has_overrides or not (form := form_of(outcome)):
            continue
        types = {k: x for k in choices.made if isinstance(x := choices.chosen(k), DataType)}
        for label, dtype in product(types, _SMALL_TYPES):
            typing = tuple(sorted({**types, label: dtype}.items()))
            offered, key = choices.offered[label], (form[0], *typing)
            if dtype in offered and key not in done and failures[typing] < 2:
                done.add(key)
                record = {**choices.made, label: offered.index(dtype)}
                # A recent opset takes more types, and an input is easier to vary.
                plain = {k: 0 for k in record if k.startswith(_PLAINLY_TYPED)}
                is_compared = bool(corpus.attempt({**record, **plain}).feeds)
                if not is_compared and any(map(record.get, plain)):
                    is_compared = bool(corpus.attempt(record).feeds)
                failures[typing] += not is_compared
                yield
