"""Keeps the search for a rule's further roots short where a value has many readers."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import TypeAlias

import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule

from ...graph.wiring import reader_batches

# Each with the names that it needs.
EarlyGuards: TypeAlias = tuple[tuple[frozenset[str], t.Term], ...]


def values_after(values: list[ir.Value], depth: int) -> Iterator[ir.Value]:
    """The results of the nodes that follow, the nearer first. At depth 0, of their own nodes.

    The first readers of a much-read value come early, so that a match among them ends the search.
    """
    if depth == 0:
        yield from (output for v in values if (node := v.producer()) for output in node.outputs)
        return
    for batches in zip_longest(*map(reader_batches, values), fillvalue=()):
        front = [output for batch in batches for node in batch for output in node.outputs]
        yield from front
        if depth > 1:
            yield from values_after(list(dict.fromkeys(front)), depth - 1)


def early_guards(rule: Rule) -> EarlyGuards:
    """The parts of its guards that can be judged before all of its pattern has matched."""
    if rule.assumptions:  # they tell the guards more
        return ()
    found = []
    for guard in (part for whole in rule.guards for part in _conjuncts(whole)):
        terms = list(t.walk(guard))
        if not any(map(_needs_whole_match, terms)):
            names = frozenset(term.name for term in terms if isinstance(term, t.Variable))
            found.append((names, guard))
    return tuple(found)


def _conjuncts(term: t.Term) -> Iterator[t.Term]:
    if isinstance(term, t.Logic) and term.operator == "and":
        for operand in term.operands:
            yield from _conjuncts(operand)
    else:
        yield term


def _needs_whole_match(term: t.Term) -> bool:
    if isinstance(term, t.Apply):
        return term.function == "unshared"
    return isinstance(term, t.PythonCall) or (isinstance(term, t.Build) and term.outputs == 0)
