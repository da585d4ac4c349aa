"""What to do to each model, as plain data that can be sent to a worker."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self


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
    allow_partial: bool = False

    verify: bool = False
    provider: str = "cpu"
    inputs: str | None = None  # an .npz file

    @classmethod
    def of_call(
        cls,
        without: str | Sequence[str],
        target: str | os.PathLike[str] | None,
        shapes: Mapping[str, Sequence[int | str]] | None,
        **plain: Any,
    ) -> Self:
        """From the arguments of a library call."""
        return cls(
            without=(without,) if isinstance(without, str) else tuple(without),
            target=None if target is None else os.fspath(target),
            shapes=tuple((name, tuple(dims)) for name, dims in (shapes or {}).items()),
            **plain,
        )

    @property
    def has_goal(self) -> bool:
        return bool(self.without) or self.target is not None or self.opset is not None
