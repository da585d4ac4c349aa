"""The time limit for one model. The pipeline makes one deadline, and every stage checks it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .errors import RewriteError


class OutOfTime(RewriteError):
    """The time limit has passed."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def check(self) -> float:
        """Return the seconds that are left, or raise `OutOfTime`."""
        if (left := self.left) <= 0:
            raise OutOfTime(f"the time limit of {self.seconds:g} seconds has passed")
        return left

    def shorten(self, seconds: float) -> None:
        """Leave at most this much time."""
        self._end = min(self._end, time.monotonic() + seconds)

    @contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        """Give a block at most this long. If it runs out of time, it ends without an error."""
        end = self._end
        self.shorten(seconds)
        try:
            yield
        except OutOfTime:
            pass
        finally:
            self._end = end


NO_DEADLINE = Deadline()
