"""Which rules must have their `assumes` proved, and what to tell the user where that fails."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.terms import Term
from onnx_rules.rules import ROOT

from ..operators.decline import Cause, Decline
from .build.evaluator import Evaluator
from .build.proving import OutOfRange, prove

# To ask for one of these packs is to accept what it assumes.
_ACCEPTED_PACKS = ("variants", "dynamic")
_MOST_NAMED = 4
_CUTTING_ADVICE = "compute that part yourself, and cut it off with --start-at or --end-at"


class Scrutiny(enum.Enum):
    """How a run treats the assumptions of the rules that the engine answers for."""

    PROVE = enum.auto()
    #: To learn whether `--range` could help: they must follow once each input holds one number.
    SUPPOSE_RANGES = enum.auto()
    #: To test a rule: it applies unless an assumption is known to be false.
    TRUST = enum.auto()


class Unproved(Decline):
    """An assumption that may hold, but does not follow from the ranges."""

    def __init__(self, reason: str, assumption: Term, inputs: frozenset[str]) -> None:
        super().__init__(Cause.ASSUMPTION, reason, assumption.span)
        #: It would follow from narrower ranges of these.
        self.inputs = inputs


def is_vouched_for(rule: Rule) -> bool:
    """Whether the engine answers for the rule's result, and not the user who brought it."""
    return _is_vouched_for(rule.span.source.path)


@cache
def _is_vouched_for(path: Path | None) -> bool:
    if path is None or not (path := path.resolve()).is_relative_to(root := ROOT.resolve()):
        return False
    return path.relative_to(root).parts[0] not in _ACCEPTED_PACKS


def check_assumptions(rule: Rule, evaluator: Evaluator, scrutiny: Scrutiny) -> None:
    for assumption, wording in zip(rule.assumptions, rule.wordings, strict=True):
        try:
            is_false = not evaluator.holds(assumption)
        except Decline:
            if scrutiny is not Scrutiny.TRUST and is_vouched_for(rule):
                _prove(assumption, wording, evaluator, scrutiny)
            continue
        if is_false:
            reason = f"it assumes {wording}, which is false here"
            raise Decline(Cause.ASSUMPTION, reason, assumption.span)


def _prove(assumption: Term, wording: str, evaluator: Evaluator, scrutiny: Scrutiny) -> None:
    ranges = evaluator.builder.body.ranges
    try:
        prove(assumption, evaluator, ranges)
        return
    except Decline as decline:
        obstacle = decline
    reason, inputs = f"it assumes {wording}, but {obstacle}", frozenset[str]()
    if isinstance(obstacle, OutOfRange):
        if obstacle.interval.inputs and _obstacle_at_one_point(assumption, evaluator) is None:
            inputs = obstacle.interval.inputs
        elif obstacle.interval.sizes:
            reason += ", which depends on sizes that --shape can fix"
    if not (inputs and scrutiny is Scrutiny.SUPPOSE_RANGES):
        raise Unproved(reason, assumption, inputs)


def unproved_for_integer_inputs(rule: Rule, evaluator: Evaluator) -> str:
    """Why an assumption does not follow, if integer inputs decide that; else empty.

    They do if narrower ranges of them would prove it, or if the match reads them and it is false
    for numbers that they can hold. A run cannot tell, since samples hold only small integers.
    """
    body = evaluator.builder.body
    integers = {v.name for v in body.model.graph.inputs if v.dtype and v.dtype.is_integer()}
    operands = [v for node in evaluator.surroundings().matched for v in node.inputs if v]
    for assumption, wording in zip(rule.assumptions, rule.wordings, strict=True):
        try:
            _prove(assumption, wording, evaluator, Scrutiny.PROVE)
        except Unproved as unproved:
            if names := unproved.inputs & integers:
                return f"{unproved.reason}; {range_advice(names)}"
            reads_integers = any(body.ranges.of(value).inputs & integers for value in operands)
            if reads_integers and _has_counterexample(assumption, evaluator):
                return f"{unproved.reason}; {_CUTTING_ADVICE}"
    return ""


def _has_counterexample(assumption: Term, evaluator: Evaluator) -> bool:
    """Whether it is false once each input holds one number of its range."""
    obstacle = _obstacle_at_one_point(assumption, evaluator)
    if isinstance(obstacle, OutOfRange):
        # One number, but for the outward rounding of its bounds.
        return math.isclose(obstacle.interval.least, obstacle.interval.greatest, rel_tol=1e-2)
    return obstacle is not None and obstacle.cause is Cause.ASSUMPTION


def _obstacle_at_one_point(assumption: Term, evaluator: Evaluator) -> Decline | None:
    """Why it does not follow even if each input holds one number; None if it then does."""
    try:
        prove(assumption, evaluator, evaluator.builder.body.ranges.narrowest)
    except Decline as decline:
        return decline
    return None


def range_advice(inputs: Iterable[str]) -> str:
    """The flags that would settle an assumption."""
    flags = " ".join(f"--range {name}=LOW:HIGH" for name in sorted(inputs)[:_MOST_NAMED])
    return f"say which values can occur, with {flags}"
