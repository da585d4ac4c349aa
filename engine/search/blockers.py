"""Once a search is stuck, finds what else would stand in the way, so that a refusal lists all."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph.traversal import label
from ..report import Unreached
from .attempts import Attempt
from .diagnosis import Diagnosis
from .learning import LearnedRejection, exact_line
from .reducer import Fault
from .refusals import blocker_at
from .samples import Expectation
from .space import SearchSpace


def other_blockers(
    first: Fault, attempt: Attempt, sample: Expectation, space: SearchSpace, diagnosis: Diagnosis
) -> Iterator[Unreached]:
    """Yield a fault of each other operator that the back end fails on and no rule removes."""
    seen = {first.node.op_identifier()}
    rejected = {item.node: item for item in attempt.report.unreached}
    for fault in diagnosis.faults_beside(first, attempt.on(sample.feed)):
        if fault.node.op_identifier() in seen:
            continue
        seen.add(fault.node.op_identifier())
        obstacle = rejected.get(label(fault.node))
        if obstacle is None and (line := exact_line(fault.nodes, fault.parent)):
            respelled = space.attempt(
                attempt.settings.with_lines(LearnedRejection(line, fault.failure))
            )
            obstacle = respelled.obstacle(fault.node) if respelled else None
        if obstacle:
            yield blocker_at(fault, obstacle.reason)
