"""Respells the nodes that a back end leaves to the CPU, where that is cheap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ..graph.traversal import label, reads
from .attempts import Attempt
from .cases import TestCase
from .learning import LearnedRejection, line_sparing
from .oracle import Failure
from .space import Acceptance, SearchSpace

_FAILURE = Failure("fallback", "it runs on the CPU")


def with_fewer_cpu_nodes(
    attempt: Attempt, space: SearchSpace, acceptance: Acceptance
) -> Iterator[Attempt]:
    """Yield better and better attempts, which all ran right.

    It learns `fallback` lines, and so the planner decides what is cheap. Each try is a build, so
    all nodes go at once, and one operator at a time only if that fails.
    """
    case, lines = attempt.on(acceptance.samples[0].feed), dict[str, list[LearnedRejection]]()
    on_cpu = _on_cpu(attempt)
    for node in (node for node in on_cpu if _computes_in_floats(node, case)):
        others = [n for n in case.nodes if n.op_type == node.op_type and n not in on_cpu]
        if line := line_sparing(node, case, others):
            learned = LearnedRejection(f"fallback{line.removeprefix('reject')}", _FAILURE)
            lines.setdefault(node.op_type, []).append(learned)
    tries = [[line for group in lines.values() for line in group]] if lines else []
    for group in tries:  # it grows if the first fails
        other = space.feasible(attempt.settings.with_lines(*group))
        if other is None or other.report.fired == attempt.report.fired:
            continue
        if acceptance.failure_of(other, confirms=False):
            if len(tries) == 1 and len(lines) > 1:
                tries += lines.values()
        elif len(_names_on_cpu(other)) < len(_names_on_cpu(attempt)):
            attempt = other
            yield attempt


def _computes_in_floats(node: ir.Node, case: TestCase) -> bool:
    """Indices and masks stay on the CPU, where they are exact and take little time."""
    facts = case.body.facts
    values = (value for value in (*reads(node), *node.outputs) if not facts.is_constant(value))
    return all((dtype := facts.dtype(value)) and dtype.is_floating_point() for value in values)


def _names_on_cpu(attempt: Attempt) -> Sequence[str]:
    return attempt.passed.on_cpu if attempt.passed else ()


def _on_cpu(attempt: Attempt) -> list[ir.Node]:
    """Without those that the target file knows of, since the planner has found no way for them.

    A back end names a node, or its result; or its operator, if the node has no name.
    """
    names, known = set(_names_on_cpu(attempt)), {item.node for item in attempt.report.fallbacks}
    return [
        node
        for node in attempt.model.graph
        if (node.name or node.op_type) in names or any(v.name in names for v in node.outputs)
        if label(node) not in known
    ]
