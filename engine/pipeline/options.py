"""The options of a run, as plain data that can be sent to a worker."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypedDict

from ..errors import UsageError

if TYPE_CHECKING:
    from ..loading.ruleset import Rules

_LONGEST_SEARCH = 1_000_000

_Names = str | Sequence[str]
_Path = str | os.PathLike[str]


class Keywords(TypedDict, total=False):
    """The fields of `Options` in the forms in which `rewrite` and `rewrite_files` take them."""

    then: Rules | Sequence[Rules]
    inside: _Names
    outside: _Names
    only: _Names
    skip: _Names
    keep_functions: bool
    allow_python: bool
    without: _Names
    target: _Path | None
    target_options: Mapping[str, Any] | None
    runner_python: _Path | None
    no_fallback: bool
    tune: bool
    emit: _Path | None
    opset: int | None
    shapes: Mapping[str, Sequence[int | str]] | None
    constants: Mapping[str, str] | None
    ranges: Mapping[str, tuple[float, float]] | None
    freeze: Mapping[str, Any] | None
    freeze_weights: bool
    start_at: _Names
    end_at: _Names
    expose: _Names
    input: _Names | Mapping[str, str]
    prepend: _Names | Mapping[str, str]
    append: _Names | Mapping[str, str]
    retype: Mapping[str, Any] | None
    rename: Mapping[str, str] | None
    float16: bool
    int32: bool
    allow_partial: bool
    time_limit: float
    verify: bool
    provider: str
    inputs: _Path | Mapping[str, Any] | None
    tolerance: float | None


@dataclass(frozen=True)
class Options:
    """A flag of `cli/apply.py` and a keyword of the library's calls set the field of their name."""

    rules: tuple[str, ...] = ()  # packs and paths
    texts: tuple[str, ...] = ()  # rules given as text
    then: tuple[Rules, ...] = ()  # a later phase each; a string may be rule text
    inside: tuple[str, ...] = ()
    outside: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    keep_functions: bool = False
    allow_python: bool = True

    without: tuple[str, ...] = ()
    target: str | None = None
    target_options: tuple[tuple[str, str], ...] = ()  # for the runner
    runner_python: str | None = None
    no_fallback: bool = False
    tune: bool = False
    emit: str | None = None  # a folder for the back end's own files
    opset: int | None = None
    shapes: tuple[tuple[str, tuple[int | str, ...]], ...] = ()  # input name, dimensions
    constants: tuple[tuple[str, str], ...] = ()  # a constant's name, `keep` or an expression
    ranges: tuple[tuple[str, tuple[float, float]], ...] = ()  # input name, lowest and highest
    freeze: tuple[tuple[str, Any], ...] = ()  # input name, a number, a list or an array
    freeze_weights: bool = False
    start_at: tuple[str, ...] = ()
    end_at: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    input: tuple[str, ...] = ()  # each as `NAME: TYPE[SIZE, ...]`
    prepend: tuple[str, ...] = ()  # each as `NAME = EXPR`
    append: tuple[str, ...] = ()  # likewise
    working_folder: str = ""  # where the paths in those start, for a worker that has another
    retype: tuple[tuple[str, Any], ...] = ()  # an input's or output's name, an element type
    rename: tuple[tuple[str, str], ...] = ()  # old, new
    float16: bool = False
    int32: bool = False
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
        for name, ends in self.ranges:
            is_pair = isinstance(ends, tuple | list) and len(ends) == 2
            if not (is_pair and all(isinstance(end, Real) for end in ends) and ends[0] <= ends[1]):
                raise UsageError(f"the range of {name} must be two numbers, the lower one first")
        if not (isinstance(self.time_limit, Real) and 0 < self.time_limit <= _LONGEST_SEARCH):
            limit = f"above 0 and at most {_LONGEST_SEARCH:,} seconds"
            raise UsageError(f"the time limit must be {limit}, not {self.time_limit!r}")
        if self.constants and not self.shapes:
            raise UsageError("--constant says what --shape does to a constant, so it needs --shape")
        for flag, given_value in self._for_a_back_end().items():
            if given_value and self.target is None:
                raise UsageError(f"{flag} says how to run a back end, so it needs --target")

    def _for_a_back_end(self) -> dict[str, object]:
        return {
            "--target-option": self.target_options,
            "--runner-python": self.runner_python,
            "--no-fallback": self.no_fallback,
            "--tune": self.tune,
            "--emit": self.emit,
        }

    @classmethod
    def of_call(cls, keywords: Mapping[str, Any], rules: tuple[str, ...] = ()) -> Self:
        """From the keywords of a library call."""
        for name in keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        given = {
            name: _READERS[name](name, value) if name in _READERS else value
            for name, value in keywords.items()
            if value is not None
        }
        options = cls(rules, **given)
        if options.has_idle_options:
            advice = "a target takes the first two as well, and float16=True all three"
            raise UsageError(f"`tolerance`, `inputs` and `provider` need verify=True; {advice}")
        return options

    @property
    def has_idle_options(self) -> bool:
        """Whether it says how to run a model, although nothing will run one."""
        says_how = self.target is None and (self.inputs is not None or self.tolerance is not None)
        return not (self.verify or self.float16) and (says_how or self.provider != Options.provider)

    @property
    def edits(self) -> bool:
        """Whether it changes the model's interface or types. With no rules, `simplify` follows."""
        return bool(self.shapes) or self.float16 or self.int32 or self.edits_interface

    @property
    def edits_interface(self) -> bool:
        ends = self.start_at or self.end_at or self.expose or self.append
        ends = ends or self.input or self.prepend
        return bool(ends or self.freeze or self.freeze_weights or self.retype or self.rename)

    @property
    def has_goal(self) -> bool:
        return bool(self.without) or self.target is not None or self.opset is not None


def _names(keyword: str, given: Any) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise UsageError(f"`{keyword}` must be a string or a list of them, not {given!r}")
    return (given,) if isinstance(given, str) else tuple(given)


def _definitions(keyword: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        sign = ":" if keyword == "input" else " ="
        return tuple(f'"{name}"{sign} {text}' for name, text in given.items())
    return _names(keyword, given)


def _pairs(keyword: str, given: Any) -> tuple[tuple[str, Any], ...]:
    if given and not isinstance(given, Mapping):
        raise UsageError(f"`{keyword}` must be a mapping by name, not a {type(given).__name__}")
    return tuple(dict(given).items())


def _target(keyword: str, given: Any) -> str:
    """A path object is a path, even if a shipped target has its name."""
    return given if isinstance(given, str) else os.path.join(os.curdir, given)


def _path(keyword: str, given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"`{keyword}` must be a path, not a {type(given).__name__}")
    return str(os.fspath(given))


def _inputs(keyword: str, given: Any) -> str | Mapping[str, Any]:
    if not isinstance(given, str | os.PathLike | Mapping):
        raise UsageError("`inputs` must be an .npz file, or a mapping of names to arrays")
    return given if isinstance(given, Mapping) else os.fspath(given)


# The keywords that a caller gives in another form than the field has.
_READERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("only", "skip", "without", "start_at", "end_at", "expose"), _names),
    **dict.fromkeys(("constants", "ranges", "freeze", "retype", "rename"), _pairs),
    **dict.fromkeys(("runner_python", "emit"), _path),
    "target_options": lambda keyword, given: tuple((k, str(v)) for k, v in _pairs(keyword, given)),
    **dict.fromkeys(("input", "prepend", "append"), _definitions),
    "then": lambda keyword, given: tuple(given) if isinstance(given, list | tuple) else (given,),
    "inside": _names,
    "outside": _names,
    "target": _target,
    "shapes": lambda keyword, given: tuple((n, tuple(dims)) for n, dims in _pairs(keyword, given)),
    "inputs": _inputs,
}
