"""What to do to each model, as plain data that can be sent to a worker."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from ..errors import UsageError

_LONGEST_SEARCH = 1_000_000


@dataclass(frozen=True)
class Job:
    """The options of one run. `pipeline.Pipeline` turns it into work."""

    rules: tuple[str, ...] = ()  # packs and paths
    texts: tuple[str, ...] = ()  # rules given as text
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    keep_functions: bool = False
    allow_python: bool = True

    without: tuple[str, ...] = ()
    target: str | None = None
    opset: int | None = None
    shapes: tuple[tuple[str, tuple[int | str, ...]], ...] = ()  # input name, dimensions
    freeze: tuple[tuple[str, Any], ...] = ()  # input name, a number, a list or an array
    allow_partial: bool = False
    time_limit: float = 480  # seconds a model, for the search on a back end

    verify: bool = False
    provider: str = "cpu"
    inputs: str | Mapping[str, Any] | None = None  # an .npz file, or arrays by name
    tolerance: float | None = None

    def __post_init__(self) -> None:
        given = self.tolerance
        is_number = isinstance(given, Real) and not isinstance(given, bool)
        if given is not None and not (is_number and 0 <= given < math.inf):
            raise UsageError(f"the tolerance must be a finite number from 0 up, not {given!r}")
        if not (isinstance(self.time_limit, Real) and 0 < self.time_limit <= _LONGEST_SEARCH):
            limit = f"above 0 and at most {_LONGEST_SEARCH:,} seconds"
            raise UsageError(f"the time limit must be {limit}, not {self.time_limit!r}")

    @classmethod
    def of_call(
        cls,
        without: str | Sequence[str],
        target: str | os.PathLike[str] | None,
        shapes: Mapping[str, Sequence[int | str]] | None,
        inputs: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        freeze: Mapping[str, Any] | None = None,
        **plain: Any,
    ) -> Self:
        """From the arguments of a library call."""
        if not isinstance(inputs, str | os.PathLike | Mapping | None):
            raise UsageError("`inputs` must be an .npz file, or a mapping of names to arrays")
        job = cls(
            inputs=os.fspath(inputs) if isinstance(inputs, os.PathLike) else inputs,
            without=(without,) if isinstance(without, str) else tuple(without),
            target=None if target is None else os.fspath(target),
            shapes=tuple((name, tuple(dims)) for name, dims in (shapes or {}).items()),
            freeze=tuple((freeze or {}).items()),
            **plain,
        )
        if job.has_idle_options:
            mend = "a target takes the first two as well"
            raise UsageError(f"`tolerance`, `inputs` and `provider` need verify=True; {mend}")
        return job

    @property
    def has_idle_options(self) -> bool:
        """Whether it says how to run a model, and runs none."""
        says_how = self.target is None and (self.inputs is not None or self.tolerance is not None)
        return not self.verify and (says_how or self.provider != Job.provider)

    @property
    def edits_inputs(self) -> bool:
        return bool(self.shapes or self.freeze)

    @property
    def has_goal(self) -> bool:
        return bool(self.without) or self.target is not None or self.opset is not None
