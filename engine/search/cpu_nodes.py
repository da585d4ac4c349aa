"""Respells the nodes that a back end leaves to the CPU, where that is cheap."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from ..graph.traversal import reads
from .attempts import Attempt
from .cases import TestCase
from .learning import LearnedRejection, exact_line
from .oracle import Failure
from .origins import origin_of
from .space import Acceptance, SearchSpace

_MOST_NODES = 24  # that a node may be replaced by
_MOST_GROWTH = 4  # of the largest tensor that it reads or computes at run time
_FAILURE = Failure("fallback", "it runs on the CPU")


def with_fewer_cpu_nodes(
    attempt: Attempt, space: SearchSpace, acceptance: Acceptance
) -> Iterator[Attempt]:
    """Yield better and better attempts, which all ran right."""
    feed = acceptance.samples[0].feed
    for operator in dict.fromkeys(node.op_type for node in _on_cpu(attempt)):
        nodes = [node for node in _on_cpu(attempt) if node.op_type == operator]
        lines = filter(None, (exact_line([node], attempt.on(feed)) for node in nodes))
        learned = [LearnedRejection(line, _FAILURE) for line in lines]
        other = space.feasible(attempt.settings.with_lines(*learned)) if learned else None
        if other is None or any(map(other.obstacle, nodes)):
            continue
        if not _is_cheap(nodes, attempt.on(feed), other.on(feed)):
            continue
        if not acceptance.failure_of(other, confirms=False) and (
            len(_names_on_cpu(other)) < len(_names_on_cpu(attempt))
        ):
            attempt = other
            yield attempt


def _names_on_cpu(attempt: Attempt) -> Sequence[str]:
    return attempt.passed.on_cpu if attempt.passed else ()


def _on_cpu(attempt: Attempt) -> list[ir.Node]:
    """A back end names a node, or its result; or its operator, if the node has no name."""
    names = set(_names_on_cpu(attempt))
    return [
        node
        for node in attempt.model.graph
        if (node.name or node.op_type) in names or any(v.name in names for v in node.outputs)
    ]


def _is_cheap(nodes: Sequence[ir.Node], before: TestCase, after: TestCase) -> bool:
    if len(after.nodes) - len(before.nodes) > _MOST_NODES * len(nodes):
        return False
    sources = {origin_of(node).source for node in nodes}
    old, new = (
        _largest_tensor([node for node in case.nodes if origin_of(node).source in sources], case)
        for case in (before, after)
    )
    return new <= _MOST_GROWTH * old


def _largest_tensor(nodes: Sequence[ir.Node], case: TestCase) -> int:
    """In elements, with a free size counted as 1."""
    facts = case.body.facts
    values = (value for node in nodes for value in (*reads(node), *node.outputs))
    shapes = (facts.shape(value) or () for value in values if not facts.is_constant(value))
    return max((math.prod(n for n in shape if isinstance(n, int)) for shape in shapes), default=0)
