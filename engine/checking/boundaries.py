"""The stages of the search that set the sizes and the other whole numbers of a case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count, product
from typing import Any

from .case_maker import RANKS
from .choices import Record
from .conditions import Comparison
from .corpus import Corpus, telling
from .coverage import Feature, margin_of
from .leaves import SHAPE_STYLES
from .sizes import (
    LARGEST_SETTING,
    LONGEST_AXIS,
    SIZE_STYLES,
    SIZES,
    largest_in,
    sizes_around,
    type_limits,
)
from .steering import Goal, flipping
from .trial import TrialResult

_TRIES = 4  # to steer a comparison to one outcome
_LONG_AND_ODD = 37  # tried for every rule
_MOST_FOR_SEVERAL_AXES = 140
# An axis gets longer than `LARGEST_SETTING` only if at this size no tensor was much larger.
_PROBE = 1025
_MOST_PER_ELEMENT = 12


def roots(corpus: Corpus) -> Iterator[None]:
    """Make a case whose sizes all differ and are at least 2, and one whose sizes coincide.

    Sizes that a guard does not let go stay as they are. The cases have few attributes, since a
    stride or a padding keeps a size from carrying through.
    """
    most = max(telling(outcome)[:-1] for outcome in corpus.passed)
    good = [outcome for outcome in corpus.passed if telling(outcome)[:-1] == most]
    root = min(corpus.random.choices(good, k=12), key=lambda x: (len(_spread(x)), telling(x)))
    corpus.roots = [root]
    plain = {x: 0 for x in root.choices.offered if x == "shapes" or x.endswith("small first")}
    steps = [plain, {"sizes": SIZE_STYLES.index("distinct"), "exact": 1}]
    if root.choices.chosen("rank") in (0, 1, 2):
        steps.append({"rank": RANKS.index(3)})
    turned_away = []  # a guard may hold for these again, with another broadcast
    for changes in steps:
        for repairs in (3, 0):
            if (other := corpus.vary(root, changes, repairs, other_feeds=0)).feeds:
                root = other
                break
        else:
            turned_away.append(other)
    for label in list(_sizes_in(root)):
        if label in (spread := _spread(root)):
            other = corpus.vary(root, {label: spread[label]}, repairs=1, other_feeds=0)
            root = other if other.feeds and len(_spread(other)) < len(spread) else root
        corpus.roots = [root]
        yield
    corpus.roots.append(corpus.vary(root, equalized(root)))
    if spread := _spread(root):
        turned_away.append(corpus.vary(root, spread, repairs=0))
    corpus.roots = [root for root in (*corpus.roots, *turned_away) if root.case]


def _sizes_in(outcome: TrialResult) -> dict[str, int]:
    groups = (group for group in outcome.choices.numbers.values() if group.are_sizes)
    return {x: n for group in groups for x, n in zip(group.labels, group.values, strict=True)}


def _spread(outcome: TrialResult) -> dict[str, int]:
    """Unused values for the sizes that are below 2 or long, or that an earlier one has too."""
    sizes, changes = _sizes_in(outcome), {}
    unused = (n for n in count(2) if n not in sizes.values())
    taken = {0, 1}
    for label, n in sizes.items():
        if (n in taken or n > max(SIZES)) and "kernel" not in label:
            changes[label] = next(unused)
        taken.add(n)
    return changes


def comparisons(corpus: Corpus) -> Iterator[None]:
    """Each comparison in the rule both ways, and with operands that are equal or differ by one."""
    tries: Counter[Feature] = Counter()
    for turn in range(_TRIES):
        for outcome in corpus.passed:  # grows meanwhile
            for comparison in {x.term: x for x in outcome.comparisons}.values():
                is_required = comparison.term.span in corpus.trial.hints.required
                for feature, goal in _goals(comparison, is_required):
                    if feature in corpus.reaching or tries[feature] > turn:
                        continue
                    if changes := corpus.steering.towards(outcome.choices, comparison, goal):
                        tries[feature] += 1
                        corpus.vary(outcome, changes, repairs=1)
                        yield


def _goals(comparison: Comparison, is_required: bool) -> Iterator[tuple[Feature, Goal]]:
    """If a guard requires the comparison to hold, no case can reach its other outcome."""
    span = comparison.term.span
    if not is_required:
        yield Feature("comparison", span, outcome=not comparison.result), flipping(comparison)
    if margin_of(comparison, *comparison.operands) is not None:
        for margin in (-1, 0, 1):
            if not is_required or comparison.result_for(margin, 0):
                goal = partial(_has_margin, comparison, margin)
                yield Feature("margin", span, outcome=margin), goal


def _has_margin(comparison: Comparison, margin: int, a: Any, b: Any) -> bool:
    return margin_of(comparison, a, b) == margin


def sizes(corpus: Corpus) -> Iterator[None]:
    """The sizes around each number of the rule and each limit of its types, on each axis."""
    # A guard that computes with a size, as in `n // 2 > 100`, has its bound where it first held.
    numbers = [*corpus.passed[0].choices.long_overrides.values(), *corpus.trial.hints.whole_numbers]
    limits = _limits_of(corpus)
    # On these axes the last two places are beyond the limit.
    first = [(n, n + 3) for n in limits] + [(_LONG_AND_ODD, _LONG_AND_ODD)]
    for turn in range(len(sizes_around(0))):
        own = dict.fromkeys([*numbers, *(limits if turn else ())])
        wanted = [(n, sizes_around(n)[turn]) for n in own]
        for n, size in wanted + (first if turn == 0 else []):
            parent = _parent_for(corpus, n)
            for changes in _placements(parent, size) if size <= LONGEST_AXIS else ():
                _stretch(corpus, parent, changes, _settings_near(parent, n), turn)
                yield


def settings(corpus: Corpus) -> Iterator[None]:
    """The rule's numbers and its types' limits as strides, pads, bounds of a Slice and the like."""
    for turn in range(len(sizes_around(0))):
        for n in dict.fromkeys([*corpus.trial.hints.whole_numbers, *_limits_of(corpus)]):
            parent = corpus.parent(rivals=4)
            groups = [group for group in parent.choices.numbers.values() if not group.are_sizes]
            for group in (group for group in groups if n <= largest_in(group)):
                corpus.vary(parent, {group.labels[-1]: sizes_around(n)[turn]}, 1, other_feeds=0)
                yield


def far_positions(corpus: Corpus) -> Iterator[None]:
    """The rule's own numbers as bounds of a Slice and the like, on axes that are longer still."""
    for n, sign in product(corpus.trial.hints.whole_numbers[::-1], (1, -1)):
        parent = _parent_for(corpus, n)
        groups = [group for group in parent.choices.numbers.values() if group.only_select]
        for position in ({group.labels[-1]: sign * (n + 1)} for group in groups):
            case = corpus.vary(parent, position, repairs=0, other_feeds=0)
            for changes in _placements(case, min(2 * n + 3, LONGEST_AXIS)) if case.feeds else ():
                _stretch(corpus, case, changes, position, 0)
            yield


def edges(corpus: Corpus) -> Iterator[None]:
    """Each position, such as a bound of a Slice, at 0, -1, the last place and minus the length."""
    for _ in range(2):
        parent = corpus.parent(rivals=4)
        lengths = sorted(set(_sizes_in(parent).values()), reverse=True)[:3]
        values = dict.fromkeys([-1, 0, *(x for n in lengths for x in (n - 1, -n, n))])
        groups = [group for group in parent.choices.numbers.values() if group.least < 0]
        for value, label in product(values, [x for group in groups for x in group.labels]):
            corpus.vary(parent, {label: value}, repairs=1, other_feeds=0)
            yield


def raised_settings(corpus: Corpus) -> Iterator[None]:
    """Cases in which strides, steps, starts and the like are all above 1 at once, on long axes."""
    for _ in range(_TRIES):
        case = corpus.parent(rivals=4)
        groups = [group for group in case.choices.numbers.values() if not group.are_sizes]
        longer = {label: n + 8 for label, n in [*_sizes_in(case).items()][:4] if 1 < n < 8}
        steps = [longer] if groups else []
        for group in groups:
            pairs = zip(group.labels, group.values, strict=True)
            low = [label for label, n in pairs if n < (9 if " ends " in label else 2)]
            steps += [{x: corpus.random.choice((2, 3)) + 7 * (" ends " in x) for x in low}]
        for changes in filter(None, steps):
            other = corpus.vary(case, changes, repairs=1, other_feeds=0)
            case = other if other.feeds else case
            yield


def _limits_of(corpus: Corpus) -> list[int]:
    hints = corpus.trial.hints
    data = {x.choices.chosen("type") for x in corpus.passed} if hints.casts_positions else ()
    return list(dict.fromkeys([*type_limits(hints.types), *type_limits(data)]))


def nudged(corpus: Corpus, parent: TrialResult) -> Record:
    """Random changes to the numbers of a case: to a neighbour, or so that two of them coincide."""
    random = corpus.random
    found = [
        (label, value, group)
        for group in parent.choices.numbers.values()
        for label, value in zip(group.labels, group.values, strict=True)
        if abs(value) <= LARGEST_SETTING
    ]
    if not found:
        return {}
    (label, value, group), (_, other, _) = random.choices(found, k=2)
    own = [n for n in corpus.trial.hints.whole_numbers if n < _MOST_FOR_SEVERAL_AXES]
    near = sizes_around(random.choice(own)) if own else ()
    new = random.choice((value + 1, value - 1, value + 2, 2 * value + 1, other, other, *near))
    reach = random.choice(("one", "one", "equal ones", "group"))
    if reach == "one" or new > _MOST_FOR_SEVERAL_AXES:
        return {label: new}
    if reach == "group":
        return dict.fromkeys(group.labels[group.labels.index(label) :], new)
    return {x: new for x, n, its in found if n == value and its.are_sizes == group.are_sizes}


def equalized(parent: TrialResult) -> Record:
    """Changes that make each axis as long as the longest, but for those of 1.

    A Conv's kernel becomes 1, so that the sizes of its result coincide too.
    """
    sizes = {label: n for label, n in _sizes_in(parent).items() if n > 1}
    longest = max(sizes.values(), default=1)
    return {label: 1 if "kernel" in label else longest for label in sizes}


def _settings_near(outcome: TrialResult, n: int) -> Record:
    groups = (group for group in outcome.choices.numbers.values() if not group.are_sizes)
    pairs = (pair for group in groups for pair in zip(group.labels, group.values, strict=True))
    return {label: value for label, value in pairs if abs(abs(value) - n) <= 1}


def _parent_for(corpus: Corpus, n: int) -> TrialResult:
    """A case of many short axes, in which a setting is near the number if there is one."""

    def merit(outcome: TrialResult) -> tuple[int, ...]:
        sizes, is_near = _sizes_in(outcome).values(), bool(_settings_near(outcome, n))
        is_short = max(sizes, default=0) <= _MOST_FOR_SEVERAL_AXES
        has_type = casts and n in type_limits([outcome.choices.chosen("type")])
        return 0 not in sizes and bool(sizes), is_near, has_type, is_short, min(len(sizes), 3)

    casts = corpus.trial.hints.casts_positions
    best = max(map(merit, corpus.passed))
    return corpus.parent([outcome for outcome in corpus.passed if merit(outcome) == best], 6)


def _placements(parent: TrialResult, size: int) -> Iterator[Record]:
    """The size on each axis by itself, on the last two of a tensor, and on all."""
    groups = [group for group in parent.choices.numbers.values() if group.are_sizes]
    for group in groups:
        yield from ({label: size} for label in group.labels)
        if len(group.labels) > 1 and size <= _MOST_FOR_SEVERAL_AXES:
            yield dict.fromkeys(group.labels[-2:], size)


def _stretch(corpus: Corpus, parent: TrialResult, changes: Record, held: Record, turn: int) -> None:
    """Try a case with other sizes. The settings in `held` do not follow them."""
    if (size := max(changes.values())) > _MOST_FOR_SEVERAL_AXES:  # other sizes that were set shrink
        others = (x for x, n in _sizes_in(parent).items() if 2 < n <= max(SIZES))
        held = {**{label: 2 for label in others if label in parent.choices.made}, **held}
    if size > LARGEST_SETTING:
        probe = corpus.vary(parent, {**held, **dict.fromkeys(changes, _PROBE)}, 0, other_feeds=0)
        if not 0 < probe.most_elements <= _MOST_PER_ELEMENT * _PROBE:
            return
    # The model hides the first size and declares the later ones, unless the rule then does not
    # fire. The second size is tried both ways.
    static = {"shapes": SHAPE_STYLES.index("static")}
    hidden = {f"hide {n}": 0 for n in (1, 2, *_sizes_in(parent).values())}
    hidden |= {f"hide {size}": 1, "shapes": SHAPE_STYLES.index("some")}
    for shown in (hidden, static) if turn < 2 else (static, hidden):
        outcome = corpus.vary(parent, {**held, **changes, **shown}, 0, other_feeds=0)
        if (outcome.plans and turn != 1) or not outcome.case:
            return
