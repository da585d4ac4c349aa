"""A pattern's operators alone, which rule out most nodes for far less than matching costs."""

from __future__ import annotations

from functools import cache
from typing import TypeAlias

import onnx_ir as ir

from onnx_rules.dsl import patterns as p

_DEPTH = 5

# For each operator that may stand here, the ways that it may: what some of its inputs must be.
Skeleton: TypeAlias = "dict[str, list[list[Skeleton]]]"


def skeleton_of(root: p.Pattern) -> Skeleton:
    @cache
    def outline(pattern: p.Pattern, depth: int) -> Skeleton:
        ways: Skeleton = {}
        for node in p.head_nodes(pattern):
            inputs = (*(argument for _, argument in node.arguments), *node.variadic)
            needs = [outline(part, depth - 1) for part in inputs if depth and _is_made(part)]
            ways.setdefault(node.signature.name, []).append(needs)
        return ways

    return outline(root, _DEPTH)


def has_skeleton(node: ir.Node, skeleton: Skeleton) -> bool:
    for needs in skeleton.get(node.op_type, ()):
        for need in needs:
            for value in node.inputs:
                producer = value and value.producer()
                if producer and has_skeleton(producer, need):
                    break
            else:
                break
        else:
            return True
    return False


def _is_made(pattern: p.Pattern) -> bool:
    """Whether only the output of a node can match."""
    return all(isinstance(head, p.Node | p.Output) for head in p.heads(pattern))
