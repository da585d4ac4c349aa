"""Turns a fault into `reject` lines that are as general as the runs so far allow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import RuleError
from onnx_rules.dsl.loader import Loader
from onnx_rules.dsl.rules import Demands
from onnx_rules.dsl.source import Source

from ..backends.rejections import Rejections
from ..graph.traversal import reads
from ..operators.shapes import Fact
from .cases import TestCase
from .oracle import Failure
from .predicates import PiecePattern, Predicate, PredicateKind
from .probes import CapabilityProbes
from .reducer import Fault

_Place = tuple[ir.Node, TestCase]
_HIGHEST_USUAL_RANK = 4


@dataclass(frozen=True)
class LearnedRejection:
    line: str
    failure: Failure

    @property
    def demands(self) -> Demands:
        return _parsed(self.line)

    def covers(self, fault: Fault) -> bool:
        return _rejects(self.line, ((node, fault.parent) for node in fault.nodes))


class Generalizations(NamedTuple):
    """The lines for one fault, in the order to try them. One that does not apply is empty."""

    of_values: str  # no value of this rank or type may be computed
    general: str
    exact: str
    operator: str


def generalizations(
    fault: Fault,
    respelled: Sequence[TestCase],
    similar: Sequence[Fault],
    passed: Iterable[_Place],
    probes: CapabilityProbes,
) -> Generalizations:
    """Drop each predicate that the evidence shows to be no part of the cause.

    The `respelled` pieces and the `similar` nodes fail too, so a line must cover them. The `passed`
    nodes ran right, so it must not cover those.
    """
    pattern, place = PiecePattern(fault.nodes, fault.parent.body), [(fault.node, fault.parent)]
    running = [other for other in passed if other[0].op_type == fault.node.op_type]

    def holds(predicates: Sequence[Predicate], places: Iterable[_Place]) -> bool:
        return _rejects(pattern.line(predicates), places)

    if not holds([], place):  # the pattern cannot say how its nodes hang together
        pattern = PiecePattern([fault.node], fault.parent.body)
    if not holds([], place):
        return Generalizations(_of_values(fault, probes), "", "", "")
    exact = _true_of(pattern, place)
    exact = exact if holds(exact, place) else []
    # Where just such nodes have run, the cause lies around them, and they say nothing of it.
    running = [other for other in running if not holds(exact, [other])]
    kept = exact
    others = [[(node, other) for node in other.nodes] for other in respelled]
    for places in (*others, *([(other_fault.node, other_fault.parent)] for other_fault in similar)):
        shared = [predicate for predicate in kept if holds([predicate], places)]
        is_similar = len(shared) < len(kept) and holds(shared, places)
        kept = shared if is_similar and not holds(shared, running) else kept
    for predicate in sorted(
        (c for c in kept if c.kind < PredicateKind.UNUSUAL), key=lambda predicate: predicate.kind
    ):
        fewer = [other for other in kept if other is not predicate]
        kept = kept if holds(fewer, running) else fewer
    plain = [
        predicate
        for predicate in exact
        if predicate.kind not in (PredicateKind.SIGN, PredicateKind.EXTENT)
    ]  # implied
    lines = (pattern.line(predicates) for predicates in (kept, plain, []))
    return Generalizations(_of_values(fault, probes), *lines)


def exact_line(nodes: Sequence[ir.Node], parent: TestCase) -> str:
    """The line that rejects just such nodes, if one can be written."""
    pattern, place = PiecePattern(nodes, parent.body), [(nodes[-1], parent)]
    line = pattern.line(_true_of(pattern, place))
    return line if _rejects(line, place) else ""


def line_sparing(node: ir.Node, parent: TestCase, others: Sequence[ir.Node]) -> str:
    """A line for the node that matches none of the others: by its operator, its types, or all.

    The planner could get round a needlessly exact line by a respelling that changes nothing.
    """
    pattern = PiecePattern([node], parent.body)
    types = [p for p in pattern.predicates if p.kind >= PredicateKind.TYPE]
    for line in (pattern.line([]), pattern.line(types)):
        if _rejects(line, [(node, parent)]) and not _rejects(line, ((n, parent) for n in others)):
            return line
    return exact_line([node], parent)


def has_piece(case: TestCase, fault: Fault) -> bool:
    """Whether nodes just like those of the fault occur in the case."""
    line = exact_line(fault.nodes, fault.parent)
    return bool(line) and _rejects(line, ((node, case) for node in case.body.nodes()))


def _true_of(pattern: PiecePattern, place: Sequence[_Place]) -> list[Predicate]:
    return [p for p in pattern.predicates if _rejects(pattern.line([p]), place)]


def _of_values(fault: Fault, probes: CapabilityProbes) -> str:
    values = (value for node in fault.nodes for value in (*reads(node), *node.outputs))
    facts = [fault.parent.body.facts.of(value) for value in values if value.producer()]
    rank = limit = max(len(fact.shape or ()) for fact in facts)
    while limit > _HIGHEST_USUAL_RANK and not probes.supports_io(
        Fact(ir.DataType.FLOAT, (2,) * limit)
    ):
        limit -= 1
    if limit < rank:
        return f"reject v when rank(v) > {limit}"
    has_bool = any(fact.dtype == ir.DataType.BOOL for fact in facts)
    lacks_bool = has_bool and not probes.supports_io(Fact(ir.DataType.BOOL, (2, 2)))
    return "reject v when dtype(v) == bool" if lacks_bool else ""


def _rejects(line: str, places: Iterable[_Place]) -> bool:
    """Whether the line rejects any of the nodes."""
    rejections = _rejections(line)
    return any(rejections.objection(node, parent.body) for node, parent in places)


@lru_cache(maxsize=1024)
def _rejections(line: str) -> Rejections:
    return Rejections("", _parsed(line).rejections)


@lru_cache(maxsize=256)
def _parsed(line: str) -> Demands:
    """What the line says; nothing if it holds a name that the language cannot write."""
    try:
        return Loader(allow_python=False).text(Source.of(line, "learned")).demands
    except RuleError:
        return Demands()
