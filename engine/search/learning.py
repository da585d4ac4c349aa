"""From a fault to `reject` lines that are as general as the runs so far allow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import RuleError
from onnx_rules.dsl.loader import Loader
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.source import Source

from ..backends.rejections import Rejections
from ..graph.traversal import reads
from ..operators.shapes import Fact
from .cases import Specimen
from .oracle import Failure
from .predicates import About, Clue, Description
from .probes import Basics
from .reducer import Fault

_Place = tuple[ir.Node, Specimen]
_HIGHEST_PLAIN_RANK = 4


@dataclass(frozen=True)
class Lesson:
    line: str
    failure: Failure

    @property
    def rules(self) -> tuple[Rule, ...]:
        return _parsed(self.line)

    def covers(self, fault: Fault) -> bool:
        return _rejects(self.line, ((node, fault.home) for node in fault.nodes))


class Readings(NamedTuple):
    """The ways to read one fault, in the order to act on them. One that does not apply is empty."""

    of_values: str  # no value of this rank or type may be computed
    general: str
    exact: str
    operator: str


def readings(
    fault: Fault,
    respelled: Sequence[Specimen],
    likes: Sequence[Fault],
    cleared: Iterable[_Place],
    basics: Basics,
) -> Readings:
    """The piece fails `respelled` too, and so do its `likes`. The `cleared` nodes have run."""
    description, place = Description(fault.nodes, fault.home.body), [(fault.node, fault.home)]
    running = [other for other in cleared if other[0].op_type == fault.node.op_type]

    def holds(clues: Sequence[Clue], places: Iterable[_Place]) -> bool:
        return _rejects(description.line(clues), places)

    if not holds([], place):  # the pattern cannot say how its nodes hang together
        description = Description([fault.node], fault.home.body)
    if not holds([], place):
        return Readings(_of_values(fault, basics), "", "", "")
    exact = [clue for clue in description.clues if holds([clue], place)]
    exact = exact if holds(exact, place) else []
    # Where just such nodes have run, the cause lies around them, and they say nothing of it.
    running = [other for other in running if not holds(exact, [other])]
    kept = exact
    others = [[(node, other) for node in other.nodes] for other in respelled]
    for places in (*others, *([(like.node, like.home)] for like in likes)):
        shared = [clue for clue in kept if holds([clue], places)]
        is_like = len(shared) < len(kept) and holds(shared, places)
        kept = shared if is_like and not holds(shared, running) else kept
    for clue in sorted((c for c in kept if c.about < About.ODDITY), key=lambda clue: clue.about):
        fewer = [other for other in kept if other is not clue]
        kept = kept if holds(fewer, running) else fewer
    plain = [clue for clue in exact if clue.about not in (About.SIGN, About.EXTENT)]  # implied
    lines = (description.line(clues) for clues in (kept, plain, []))
    return Readings(_of_values(fault, basics), *lines)


def _of_values(fault: Fault, basics: Basics) -> str:
    values = (value for node in fault.nodes for value in (*reads(node), *node.outputs))
    facts = [fault.home.body.facts.of(value) for value in values if value.producer()]
    rank = limit = max(len(fact.shape or ()) for fact in facts)
    while limit > _HIGHEST_PLAIN_RANK and not basics.carries(Fact(ir.DataType.FLOAT, (2,) * limit)):
        limit -= 1
    if limit < rank:
        return f"reject v when rank(v) > {limit}"
    has_bool = any(fact.dtype == ir.DataType.BOOL for fact in facts)
    lacks_bool = has_bool and not basics.carries(Fact(ir.DataType.BOOL, (2, 2)))
    return "reject v when dtype(v) == bool" if lacks_bool else ""


def _rejects(line: str, places: Iterable[_Place]) -> bool:
    """Whether it rejects any of the nodes."""
    rejections = _rejections(line)
    return any(rejections.objection(node, home.body) for node, home in places)


@lru_cache(maxsize=1024)
def _rejections(line: str) -> Rejections:
    return Rejections("", _parsed(line))


@lru_cache(maxsize=256)
def _parsed(line: str) -> tuple[Rule, ...]:
    """Nothing, if a name in the model cannot be written in the language."""
    try:
        return Loader(allow_python=False).text(Source.of(line, "learned")).demands.rejections
    except RuleError:
        return ()
