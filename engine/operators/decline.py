"""Why a rule that matched is not applied."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx_rules.dsl.source import Span


class Cause(enum.Enum):
    GUARD = enum.auto()  # a `when` is false
    ASSUMPTION = enum.auto()  # an `assumes` is known to be false
    UNKNOWN = enum.auto()  # something that the rule needs is not known
    VALUE = enum.auto()  # a computation has no result, such as an index out of range
    OPSET = enum.auto()  # the model's opset cannot say the replacement
    TYPE = enum.auto()  # an operator of the replacement does not take this element type
    NUMBER = enum.auto()  # the element type cannot hold a number, or a constant is too large
    MISFIT = enum.auto()  # the shapes inside the replacement do not fit together
    DIFFERENT = enum.auto()  # the replacement has another type or shape than the original
    STRUCTURE = enum.auto()  # it would make a cycle, repeat a random draw or change nothing
    ROUNDING = enum.auto()  # it would change the last digit of what is truncated or compared
    GOAL = enum.auto()  # it would undo a goal


class Decline(Exception):
    """Leaves the graph as it is. Never reaches a user as an error."""

    def __init__(self, cause: Cause, reason: str, span: Span | None = None) -> None:
        self.cause = cause
        self.reason = reason
        self.span = span  # the part of the rule that it is about
        # The tensor that is not known, and the reason with `{}` in the place of its name.
        self.subject: tuple[object, str] | None = None

    def __str__(self) -> str:
        return self.reason
