"""Records what a rule's conditions and comparisons came to, while the engine evaluates them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx_rules.dsl import terms as t

from ..operators.decline import Decline
from ..operators.kinds import is_tensor
from ..rewriting.build.builtins import FUNCTIONS
from ..rewriting.build.evaluator import Evaluator, Frame
from ..rewriting.build.values import COMPARISONS
from .case import CaseTooLarge

_RECORDED = frozenset([*COMPARISONS, "in", "not in", "%"])
_KEPT_COMPARISONS = 100
_LONGEST_LIST = 16
# For a case whose numbers the search has raised, since a rule may unroll an axis.
_MOST_TERMS = 20_000
_MOST_NODES = 600


@dataclass(frozen=True)
class Comparison:
    """One evaluation of `a < b`, `a in b` and the like. `a % b` asks whether b divides a."""

    term: t.Apply
    operands: tuple[Any, Any]
    result: bool

    def result_for(self, a: Any, b: Any) -> bool | None:
        """The result with other operands; None if they cannot be compared."""
        function = self.term.function
        try:
            if function == "%":
                return bool(a % b == 0)
            if function in ("in", "not in"):
                return (a in b) == (function == "in")
            if isinstance(a, list) == isinstance(b, list):
                return bool(COMPARISONS[function](a, b))
            pairs = [(x, b) for x in a] if isinstance(a, list) else [(a, x) for x in b]
            return all(COMPARISONS[function](*pair) for pair in pairs)
        except (TypeError, ZeroDivisionError):
            return None


class Conditions:
    """What happened at one match."""

    def __init__(self) -> None:
        self.outcomes: dict[tuple[t.Term, bool], None] = {}  # a set that keeps its order
        self.comparisons: deque[Comparison] = deque(maxlen=_KEPT_COMPARISONS)
        self.was_known = False  # the last test was a `known` or a `proven`, and it held


class Recorder:
    """Makes the evaluators for one case. `last` is about the match that was evaluated last."""

    def __init__(self, is_limited: bool) -> None:
        self.last = Conditions()
        self.terms = self.nodes = 0  # how many were evaluated
        self.is_limited = is_limited

    def evaluator(self, *arguments: Any) -> Evaluator:
        self.last = Conditions()
        return _RecordingEvaluator(self, *arguments)


class _RecordingEvaluator(Evaluator):
    def __init__(self, recorder: Recorder, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._recorder, self._conditions = recorder, recorder.last
        self._operands: tuple[Any, ...] = ()
        self._functions = _FUNCTIONS

    def holds(self, term: t.Term, frame: Frame | None = None) -> bool:
        result = super().holds(term, frame)
        self._conditions.outcomes[term, result] = None
        return result

    def value(self, term: t.Term, frame: Frame | None = None) -> Any:
        recorder = self._recorder
        recorder.terms += 1
        recorder.nodes += type(term) is t.Build
        if recorder.is_limited and (recorder.terms > _MOST_TERMS or recorder.nodes > _MOST_NODES):
            raise CaseTooLarge
        result = super().value(term, frame)
        if type(term) is t.Apply and term.function in _RECORDED and type(result) in (bool, int):
            a, b = map(self._plain, self._operands or (None, None))
            holds = result == 0 if term.function == "%" else result
            self._conditions.comparisons.append(Comparison(term, (a, b), holds))
            self._conditions.was_known = False
        elif type(term) is t.Apply and term.function in ("known", "proven"):
            self._conditions.was_known = result is True
        return result

    def noting_operands(self, *operands: Any, function: Callable[..., Any]) -> Any:
        self._operands = operands
        return function(self, *operands)

    def _plain(self, value: Any) -> Any:
        """A small constant as a number or a list. Other tensors and unknown items are None."""
        if type(value) is list:
            return list(map(self._plain, value)) if len(value) <= _LONGEST_LIST else None
        if is_tensor(value):
            array = self.facts.constant(value) if self.facts.is_constant(value) else None
            return array.tolist() if array is not None and array.size <= _LONGEST_LIST else None
        return None if isinstance(value, Decline) else value


_FUNCTIONS = FUNCTIONS | {
    name: partial(_RecordingEvaluator.noting_operands, function=FUNCTIONS[name])
    for name in _RECORDED
}
