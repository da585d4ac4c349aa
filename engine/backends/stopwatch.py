"""Times a model's runs, in the process that runs them."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LEAST_SECONDS = 0.01


def fastest_run(run: Callable[[], object]) -> float:
    """The seconds that one call takes. A short one is repeated, and the fastest counts."""
    started, times = time.perf_counter(), [_seconds(run)]
    while time.perf_counter() - started < _LEAST_SECONDS:
        times.append(_seconds(run))
    return min(times)


def _seconds(run: Callable[[], object]) -> float:
    """The elapsed time, without that which other programs took from this one.

    Several threads may wait at once, so it is never taken to be less than the processor's time.
    """
    waited, computed, started = _seconds_waited(), time.process_time(), time.perf_counter()
    run()
    elapsed, computed = time.perf_counter() - started, time.process_time() - computed
    waited = max(_seconds_waited() - waited, 0)  # a thread may have ended
    return max(elapsed - waited, min(computed, elapsed))


def _seconds_waited() -> float:
    """How long this process's threads have waited for a core. Only Linux tells."""
    nanoseconds = 0
    for statistics in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(statistics.read_bytes().split()[1])
    return nanoseconds / 1e9
