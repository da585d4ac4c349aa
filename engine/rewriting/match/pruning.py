"""The parts of a rule's guards that can be judged before all of its pattern has matched."""

from collections.abc import Iterator
from typing import TypeAlias

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule

# Each with the names that it needs.
EarlyGuards: TypeAlias = tuple[tuple[frozenset[str], t.Term], ...]


def early_guards(rule: Rule) -> EarlyGuards:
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
