"""`--tune`: times whole-model recipes on the back end, and keeps the fastest that is right.

The search is greedy. Each recipe changes the settings of the fastest attempt so far.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from .. import progress
from ..graph.body import opsets_of
from .attempts import Attempt, Settings
from .space import Acceptance, SearchSpace
from .timing import LEAST_GAIN, Timer

# The opsets that bring fused operators: Attention and RMSNormalization; Gelu; LayerNormalization.
_FUSING_OPSETS = (23, 20, 17)
_SHARE_FOR_RECIPES = 0.85  # of the time that is left; the rest is for the last comparison


class Obstacle(enum.Enum):
    SIMULATED = enum.auto()
    ONLY_COMPILED = enum.auto()
    NOT_TIMED = enum.auto()  # it fails when it is timed, or the time is up


@dataclass
class Tuning:
    attempt: Attempt
    #: The recipes that led to it, in words.
    recipes: list[str] = field(default_factory=list)
    tried: int = 0
    seconds: tuple[float, float] | None = None  # before and after
    is_complete: bool = False
    obstacle: Obstacle | None = None


def tune(
    start: Attempt, space: SearchSpace, acceptance: Acceptance, extra: Sequence[str]
) -> Tuning:
    """`start` has run right. Each pack of `extra` is a recipe."""
    assert start.passed is not None
    oracle, deadline = acceptance.oracle, acceptance.oracle.deadline
    if oracle.runner.description.is_simulated:
        return Tuning(start, obstacle=Obstacle.SIMULATED)
    if start.passed.only_compiled:
        return Tuning(start, obstacle=Obstacle.ONLY_COMPILED)
    tuning = Tuning(start)
    with closing(Timer(oracle, acceptance.samples[0])) as timer:
        with deadline.at_most(deadline.left * _SHARE_FOR_RECIPES):
            _try_recipes(tuning, space, acceptance, timer, extra)
        # The winner of many noisy comparisons was lucky in some, so it is timed once more.
        with deadline.at_most(deadline.left):
            last = timer.compare(start, tuning.attempt, LEAST_GAIN)
            if last and not last.is_won:
                return replace(tuning, attempt=start, recipes=[], seconds=(last.seconds[0],) * 2)
            tuning.seconds = last.seconds if last else tuning.seconds
    return tuning if tuning.seconds else replace(tuning, obstacle=Obstacle.NOT_TIMED)


def _try_recipes(
    tuning: Tuning, space: SearchSpace, acceptance: Acceptance, timer: Timer, extra: Sequence[str]
) -> None:
    seen = [_changes(tuning.attempt)]
    for recipe, settings in _recipes(tuning, space, extra):
        acceptance.oracle.deadline.check()
        best, other = tuning.attempt, space.feasible(settings)
        if other is None or _changes(other) in seen:
            continue
        seen.append(_changes(other))
        tuning.tried += 1
        # Small gains may add up. Their sum must pass the last comparison.
        if (timed := timer.compare(best, other, LEAST_GAIN / 2)) is None:
            progress.tell(f"{recipe}: it does not run right")
            continue
        old, new = timed.seconds
        progress.tell(f"{recipe}: {new * 1e3:.3g} ms against {old * 1e3:.3g} ms")
        before = tuning.seconds[0] if tuning.seconds else old
        tuning.seconds = tuning.seconds or (old, old)
        if timed.is_won and _is_as_good(other, best, acceptance):
            tuning.attempt, tuning.seconds = other, (before, new)
            tuning.recipes.append(recipe)
    tuning.is_complete = True


def _is_as_good(attempt: Attempt, best: Attempt, acceptance: Acceptance) -> bool:
    """It must be right, and a run overrules the target file for no more nodes than before."""
    keeps_more = len(attempt.report.unreached) > len(best.report.unreached)
    return not keeps_more and not acceptance.failure_of(attempt, confirms=False)


def _recipes(
    tuning: Tuning, space: SearchSpace, extra: Sequence[str]
) -> Iterator[tuple[str, Settings]]:
    """Each is made when its turn comes, from the best attempt at that time.

    A rule's pack is its file, such as `fuse/softmax`. A pass's is only the folder.
    """

    def adding(*packs: str) -> Settings:
        settings = tuning.attempt.settings
        return replace(settings, packs=tuple(dict.fromkeys([*settings.packs, *packs])))

    def skipping(names: Sequence[str]) -> Settings:
        settings = tuning.attempt.settings
        return replace(settings, skipped=settings.skipped | set(names))

    start = tuning.attempt
    if asked_for := [name for name, pack in space.optimizations(Settings()).items() if "/" in pack]:
        yield "without optimizations", skipping(asked_for)
    yield "simplify", replace(adding("simplify"), skipped=start.settings.skipped)
    fused = replace(adding("simplify", "fuse"), skipped=start.settings.skipped)
    yield "fuse", fused
    now = opsets_of(start.model.graph).get("", 0)
    for opset in (n for n in _FUSING_OPSETS if n > now and n in space.opsets):
        yield f"fuse at opset {opset}", replace(fused, opset=opset)
    for pack in extra:
        yield pack, adding("simplify", pack)
    fusions: dict[str, list[str]] = {}  # the rules of one file, or one pass
    for name, pack in space.optimizations(tuning.attempt.settings).items():
        if pack.startswith("fuse"):
            fusions.setdefault(pack if "/" in pack else name, []).append(name)
    for group, names in fusions.items():
        if not tuning.attempt.report.fired.keys().isdisjoint(names):
            yield f"without {group}", skipping(names)


def _changes(attempt: Attempt) -> Counter[str]:
    """What tells one result from another."""
    return attempt.report.operators_after + attempt.report.fired
