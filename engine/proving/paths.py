"""The ways through a rule's guards and conditionals, where these ask what the case leaves open."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.signatures import LANGUAGE_OPSET, OLDEST_OPSET
from onnx_rules.dsl.source import Span

from ..operators.meanings.terms import NoMeaning, Pool, Term

_MOST_PATHS = 300  # of one match


@dataclass(frozen=True)
class Strategy:
    """How a rule is to be followed."""

    #: The conditions that are used. To leave one out only asks more of the proof.
    guards: Sequence[t.Term]
    assumptions: Sequence[t.Term]
    #: If the proof is for all shapes, it may learn only what holds of every element by itself.
    is_general: bool
    #: Conditionals that ask what the engine knows, and that are answered as if it knew nothing.
    doubted: Container[Span] = ()


@dataclass
class Path:
    """One way. It replays the `planned` answers, and gives true to the questions after those."""

    pool: Pool
    planned: Sequence[bool]
    is_general: bool
    answers: dict[Hashable, bool] = field(default_factory=dict)
    premises: list[Term] = field(default_factory=list)
    #: Whether each of the graph's values that the rule has asked about is a constant.
    constants: dict[ir.Value, bool] = field(default_factory=dict)
    opsets: range | Sequence[int] = range(OLDEST_OPSET, LANGUAGE_OPSET + 1)

    def answer(self, question: Hashable) -> bool:
        turn = len(self.answers)
        return self.answers.setdefault(question, turn >= len(self.planned) or self.planned[turn])

    def all_hold(self, conditions: Sequence[Term], of_tensor: bool = True) -> bool:
        """Whether a condition holds of each element. One that is not `of_tensor` is of a number."""
        whole = self.pool.every(conditions)
        if whole.op == "constant":
            return bool(whole.value)
        if holds := self.answer(whole):
            self.premises += whole.args if whole.op == "and" else [whole]
        elif not (self.is_general and of_tensor):
            self.premises.append(~whole)
        return holds

    def is_constant(self, value: ir.Value) -> bool:
        return self.constants.setdefault(value, self.answer(value))

    def is_opset_among(self, opsets: Sequence[int]) -> bool:
        others = [opset for opset in self.opsets if opset not in opsets]
        is_among = bool(opsets) and (not others or self.answer(tuple(opsets)))
        self.opsets = opsets if is_among else others
        return is_among


def paths(pool: Pool, is_general: bool) -> Iterator[Path]:
    """Every path. Each must have been followed before the next is asked for."""
    planned: list[bool] = []
    for _ in range(_MOST_PATHS):
        yield (path := Path(pool, planned, is_general))
        planned = list(path.answers.values())
        while planned and not planned[-1]:
            planned.pop()
        if not planned:
            return
        planned[-1] = False
    raise NoMeaning(f"the rule's conditions leave more than {_MOST_PATHS} ways through it")
