"""Why a search gives up, and what the user can do next."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ..errors import GoalError
from ..graph.traversal import label, operator_name
from ..report import Unreached
from .reducer import Fault


class Remedy(enum.Enum):
    OWN_RULE = enum.auto()  # or a cut of the model
    PIN_SIZES = enum.auto()
    RUNS_PINNED = enum.auto()
    MAY_PIN_SIZES = enum.auto()
    FREEZE = enum.auto()
    DECLARE_RANGE = enum.auto()
    MORE_TIME = enum.auto()
    ALLOW_FALLBACK = enum.auto()
    TOLERANCE = enum.auto()
    CHECK_RULES = enum.auto()
    CHECK_RUNNER = enum.auto()
    TRANSPOSE_OUTPUT = enum.auto()
    RUN_AGAIN = enum.auto()


@dataclass(frozen=True)
class Refusal:
    #: What stands in the way. The search stopped at the first.
    blockers: tuple[Unreached, ...]
    remedy: Remedy
    #: The options that would pin the inputs at the sizes of the sample.
    shape_flags: str = ""


class Stuck(GoalError):
    """No change that the search can make lets the model run."""

    def __init__(self, why: str, remedy: Remedy, fault: Fault | None = None) -> None:
        self.blocker = blocker_at(fault, why) if fault else Unreached("the model", "", why)
        self.remedy, self.fault = remedy, fault
        super().__init__(self.blocker.reason)


def blocker_at(fault: Fault, why: str) -> Unreached:
    others = [f"{operator_name(node)} at {label(node)}" for node in fault.nodes[:-1]]
    after = f" after {', '.join(others[-3:])}" if others else ""
    reason = f"it fails{after} ({fault.failure}); {why or 'no other spelling runs'}"
    return Unreached(operator_name(fault.node), label(fault.node), reason)
