"""The cases that a proof goes through, beyond those that the tests have drawn."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ..checking.case import NoCase
from ..checking.case_maker import CaseMaker
from ..checking.choices import Choices, Record, distinct_places
from ..checking.examples import Pins
from ..checking.trial import Trial, TrialResult
from ..harness.snapshot import Snapshotter
from .deciding import NotShown

_MOST_COMBINATIONS = 4000
OF_FLOAT8 = ("saturate", "round_mode")  # attributes that matter only to types that have no meaning
_REACHING = ("either", "maybe", "shapes")
_TRIES = 5  # of each such option
_IsVaried = Callable[[str, Sequence[object]], bool]


def size_of(outcome: TrialResult) -> int:
    """The number of elements, where an empty tensor counts as large, since it shows little."""
    assert outcome.case
    return sum(np.size(leaf.sample) or 50 for leaf in outcome.case.leaves)


def key_of(outcome: TrialResult, model: ir.Model, with_numbers: bool = True) -> Hashable:
    """Equal for cases that differ at most in the numbers that are fed, or else in any numbers."""
    assert outcome.case
    leaves = [
        (x.sample.dtype, x.sample.shape, x.declared, x.constant)
        + ((x.sample.tobytes(),) if with_numbers and (x.constant or x.fixed) else ())
        for x in outcome.case.leaves
    ]
    steps = (op.step for op in Snapshotter(model).graph(model.graph, model.opset_imports).ops)
    return *leaves, *((step.key, step.inputs) for step in steps)


def every_form(trial: Trial) -> Iterator[TrialResult]:
    """A case of an elementwise rule for each combination of the pattern's alternatives, its
    optional inputs, the element types and the attributes that are not floats.
    """
    switches = {
        name
        for node in trial.hints.nodes
        for name, formal in node.signature.attributes.items()
        if formal.type is not ir.AttributeType.FLOAT and name not in OF_FLOAT8
    }

    def is_varied(label: str, options: Sequence[object]) -> bool:
        is_switch = label.startswith(("either", "maybe")) or label.split()[-1] in switches
        return is_switch or _is_type(label, options)

    def made(choices: Choices) -> TrialResult:
        try:
            with np.errstate(all="ignore"):
                return TrialResult(
                    choices, CaseMaker(trial.hints, Pins(), choices, trial.kernels).case()
                )
        except NoCase:
            return TrialResult(choices)

    return _combinations(made, {}, is_varied)


def every_typing(trial: Trial, outcome: TrialResult) -> Iterator[TrialResult]:
    """The case with other element types: any two, and more as long as the rule fires."""
    choices = outcome.choices
    kept = {k: v for k, v in choices.made.items() if not _is_type(k, choices.offered.get(k, ()))}
    return _combinations(partial(trial.rewrite), kept, _is_type, free_changes=2)


def neighbours(trial: Trial, proved: Sequence[TrialResult]) -> Iterator[TrialResult]:
    """Cases with one choice turned to an alternative, an input or a way of hiding sizes that no
    proved case has. `proved` may grow meanwhile.
    """
    tried: Counter[tuple[str, int]] = Counter()
    for outcome in proved:
        choices = outcome.choices
        for label, options in choices.offered.items():
            for place in distinct_places(options) if label.startswith(_REACHING) else ():
                is_new = label == "shapes" or all(
                    x.choices.chosen(label) is not options[place] for x in proved
                )
                if is_new and place != choices.made[label] and tried[label, place] < _TRIES:
                    tried[label, place] += 1
                    yield trial.rewrite(Choices({**choices.made, label: place}))


def every_rank(trial: Trial, outcome: TrialResult) -> Iterator[TrialResult]:
    """The case with each rank that a choice offers."""
    choices = outcome.choices
    for label, options in choices.offered.items():
        for place in distinct_places(options) if "rank" in label else ():
            if place != choices.made[label]:
                yield trial.rewrite(Choices({**choices.made, label: place}))


def _is_type(label: str, options: Sequence[object]) -> bool:
    return bool(options) and isinstance(options[0], ir.DataType)


def _combinations(
    made: Callable[[Choices], TrialResult],
    base: Record,
    is_varied: _IsVaried,
    free_changes: float = math.inf,
) -> Iterator[TrialResult]:
    """Which choices there are depends on the earlier ones, so they are found on the way.

    Some choices of a type only change the order of a later one's options. Such a choice leads to a
    case that has been seen, from which the other types have been tried already.
    """
    seen: set[Hashable] = set()
    pending: list[tuple[Record, int]] = [({}, 0)]
    for _ in range(_MOST_COMBINATIONS):
        fixed, changes = pending.pop()
        outcome = made(choices := Choices({**base, **fixed}))
        earlier, count = dict(fixed), len(seen)
        if outcome.case:
            seen.add(key_of(outcome, outcome.case.model(False), with_numbers=False))
        is_old = bool(outcome.case) and len(seen) == count
        goes_on = changes < free_changes or outcome.plans
        for label, options in choices.offered.items() if goes_on else ():
            if (
                label not in fixed
                and is_varied(label, options)
                and not (is_old and _is_type(label, options))
            ):
                others = [x for x in distinct_places(options) if x != choices.made[label]]
                pending += [({**earlier, label: place}, changes + 1) for place in reversed(others)]
                earlier[label] = choices.made[label]
        if outcome.case and not is_old:
            yield outcome
        if not pending:
            return
    raise NotShown(f"its types and alternatives have more than {_MOST_COMBINATIONS:,} combinations")
