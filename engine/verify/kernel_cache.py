"""Caches the results of small kernel calls, each of which costs a trip to the runtime's process.

A piece's old side repeats what the original has just computed, and layers repeat their arithmetic
on sizes.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..harness.snapshot import Step, is_random

_SMALL = 1024  # bytes of one array
_MOST_BYTES = 64 << 20
_ENTRY_BYTES = 600  # beside the arrays' own


class KernelCache:
    def __init__(self, run: Callable[[Step, list[Any]], list[Any]]) -> None:
        self._run = run
        self._results: dict[Hashable, list[Any]] = {}
        self._bytes = 0

    def __call__(self, step: Step, arguments: list[Any]) -> list[Any]:
        given = [x for x in arguments if x is not None]
        if step.custom or not all(map(_is_small, given)) or is_random(step, arguments):
            return self._run(step, arguments)
        key = step.key, *((x.dtype, x.shape, x.tobytes()) for x in given)
        if (results := self._results.get(key)) is None:
            results = self._run(step, arguments)
            if not all(map(_is_small, results)):
                return results
            if self._bytes > _MOST_BYTES:
                self._results, self._bytes = {}, 0
            self._results[key] = results
            self._bytes += _ENTRY_BYTES + sum(x.nbytes for x in (*given, *results))
        return [x.copy() for x in results]


def _is_small(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes <= _SMALL and value.dtype.kind in "biuf"
