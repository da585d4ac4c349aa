"""Why a search gives up, and what the user can do next."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import onnx_ir as ir

from ..errors import GoalError
from ..graph.traversal import label, operator_name, reads
from ..report import Unreached
from .reducer import Fault


class Remedy(enum.Enum):
    OWN_RULE = enum.auto()  # or a cut of the model
    PIN_SIZES = enum.auto()
    RUNS_PINNED = enum.auto()
    MAY_PIN_SIZES = enum.auto()
    CUT_OFF_END = enum.auto()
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
    #: The tensors to end the model at, if the first blocker only computes outputs.
    end_at: tuple[str, ...] = ()


class Stuck(GoalError):
    """No change that the search can make lets the model run."""

    def __init__(self, why: str, remedy: Remedy, fault: Fault | None = None) -> None:
        self.blocker = blocker_at(fault, why) if fault else Unreached("the model", "", why)
        self.remedy, self.fault = remedy, fault
        super().__init__(self.blocker.reason)


def ends_without(failing: ir.Node, original: ir.Model) -> tuple[str, ...]:
    """Where to end the original, if it has the failing node and that only computes outputs."""
    graph, names = original.graph, [value.name for value in failing.outputs]
    node = next((node for node in graph if [value.name for value in node.outputs] == names), None)
    if node is None or any(value.uses() for value in node.outputs):
        return ()
    computed = [value for value in reads(node) if value.producer()]
    kept = [value for value in graph.outputs if value not in node.outputs]
    return tuple(dict.fromkeys(str(value.name) for value in (*kept, *computed))) if computed else ()


def blocker_at(fault: Fault, why: str) -> Unreached:
    others = [f"{operator_name(node)} at {label(node)}" for node in fault.nodes[:-1]]
    after = f" after {', '.join(others[-3:])}" if others else ""
    reason = f"it fails{after} ({fault.failure}); {why or 'no other spelling runs'}"
    return Unreached(operator_name(fault.node), label(fault.node), reason)
