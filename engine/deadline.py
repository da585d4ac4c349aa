"""The time limit for one model. The pipeline makes one deadline, and every stage checks it."""

import math
import time

from .errors import RewriteError


class OutOfTime(RewriteError):
    """The time limit has passed."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def check(self) -> float:
        """Return the seconds that are left, or raise `OutOfTime`."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime(f"the time limit of {self.seconds:g} seconds has passed")
        return left


NO_DEADLINE = Deadline()
