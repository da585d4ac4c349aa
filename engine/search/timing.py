"""Times two models on a back end in turns, to see if one is faster by more than the noise."""

from __future__ import annotations

import math
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..backends.failures import CannotRun
from ..backends.scratch import temporary_folder
from ..storage import write_scratch
from .attempts import Attempt
from .oracle import Oracle, feed_in_order
from .samples import Expectation

#: Two loads of one model differ by about this much, however often they are timed.
LEAST_GAIN = 0.03
_STANDARD_ERRORS = 2.5
_FEWEST_ROUNDS, _MOST_ROUNDS, _USUAL_SECONDS = 7, 60, 3.0
_ERROR_OF_MEDIAN = 1.86  # times the median absolute deviation, over the root of the count


@dataclass(frozen=True)
class TimeComparison:
    #: The seconds of each round: the incumbent's, and the challenger's.
    rounds: list[tuple[float, float]]
    least_gain: float

    @property
    def seconds(self) -> tuple[float, float]:
        """The median time of each."""
        incumbent, challenger = map(statistics.median, zip(*self.rounds, strict=True))
        return incumbent, challenger

    @property
    def is_won(self) -> bool:
        """Whether the challenger is faster by more than the noise."""
        gain, noise = self._gain()
        return gain > max(self.least_gain, noise)

    @property
    def is_decided(self) -> bool:
        gain, noise = self._gain()
        return abs(gain - self.least_gain) > noise

    def _gain(self) -> tuple[float, float]:
        """As a logarithm, with its uncertainty. Taking each round's ratio cancels slow drifts."""
        gains = [math.log(incumbent / challenger) for incumbent, challenger in self.rounds]
        middle = statistics.median(gains)
        spread = statistics.median(abs(gain - middle) for gain in gains)
        return middle, _STANDARD_ERRORS * _ERROR_OF_MEDIAN * spread / math.sqrt(len(gains))


class Timer:
    """It keeps the files of the latest two models, which the back end keeps loaded."""

    def __init__(self, oracle: Oracle, sample: Expectation) -> None:
        self._oracle, self._sample = oracle, sample
        self._files: dict[Attempt, tuple[Path, ExitStack]] = {}

    def close(self) -> None:
        self._keep_only()

    def compare(
        self, incumbent: Attempt, challenger: Attempt, least_gain: float
    ) -> TimeComparison | None:
        """None if either fails as it is timed, or if the challenger is then wrong."""
        self._keep_only(incumbent, challenger)
        timed, started = TimeComparison([], least_gain), time.monotonic()
        try:
            while len(timed.rounds) < _FEWEST_ROUNDS or not (
                timed.is_decided
                or len(timed.rounds) == _MOST_ROUNDS
                or time.monotonic() - started > _USUAL_SECONDS
            ):
                times = self._time(incumbent, challenger), self._time(challenger, incumbent, True)
                timed.rounds.append(times)
                started = time.monotonic() if len(timed.rounds) == 1 else started  # after loading
        except CannotRun:
            self._oracle.deadline.check()
            return None
        return timed

    def _time(self, attempt: Attempt, rival: Attempt, compares: bool = False) -> float:
        """A provider is timed with its optimizations on, so its outputs are compared once more."""
        oracle, (feed, expected) = self._oracle, self._sample
        case, paths = attempt.on(feed), (self._path(attempt), self._path(rival))
        seconds, outputs = oracle.runner.time(
            paths[0], feed_in_order(case), paths[1], oracle.deadline.check()
        )
        if not compares or outputs is None or expected is None:
            return seconds
        if how := oracle.tolerance.first_difference(case.output_names, expected, outputs):
            raise CannotRun(how)
        return seconds

    def _path(self, attempt: Attempt) -> Path:
        if attempt not in self._files:
            files = ExitStack()
            folder = files.enter_context(temporary_folder())
            self._files[attempt] = write_scratch(attempt.model, folder), files
        return self._files[attempt][0]

    def _keep_only(self, *attempts: Attempt) -> None:
        for other in self._files.keys() - set(attempts):
            self._files.pop(other)[1].close()
