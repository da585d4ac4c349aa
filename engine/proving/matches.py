"""Matches a rule in a case, and notes what each part of the pattern asked of what it matched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_rules.dsl import patterns as p

from ..graph.body import Body
from ..graph.reading import read_call
from ..operators.call import Call
from ..rewriting.match.compiler import Matcher
from ..rewriting.match.equality import Place
from ..rewriting.match.matching import Bindings, Match, Matching

_NOTES = "#notes"


class Note(NamedTuple):
    """A part of the pattern with what it matched: a node for an operator, or else a value."""

    pattern: p.Pattern
    found: Any
    call: Call | None = None  # the node's own, or that of which the value is an argument
    parameter: str = ""


@dataclass(frozen=True)
class NotedMatch:
    match: Match
    notes: tuple[Note, ...]

    def of(self, kind: type[p.Pattern]) -> list[Note]:
        return [note for note in self.notes if isinstance(note.pattern, kind)]


def matches(matcher: Matcher, body: Body) -> Iterator[NotedMatch]:
    """Each way in which the pattern fits, whether or not the guards hold."""
    for node in body.nodes():
        for match in matcher.matches(_NotingMatching(body), node):
            yield NotedMatch(match, match.bindings.pop(_NOTES))


class _NotingMatching(Matching):
    """The notes travel with the bindings, so those of an alternative that fails are dropped."""

    def enter(
        self, pattern: p.Node, node: ir.Node, bound: Bindings
    ) -> tuple[Call, Bindings] | None:
        if entered := super().enter(pattern, node, bound):
            call = read_call(node, self.body) if pattern.is_any else entered[0]
            _note(entered[1], Note(pattern, node, call))
        return entered

    def bind(
        self, pattern: p.Bind | p.Run, value: Any, place: Place | None, bound: Bindings
    ) -> bool:
        _note(bound, Note(pattern, value, *place or ()))
        return super().bind(pattern, value, place, bound)

    def equals(self, pattern: p.Equals, value: Any, place: Place | None, bound: Bindings) -> bool:
        _note(bound, Note(pattern, value, *place or ()))
        return super().equals(pattern, value, place, bound)

    def items(self, pattern: p.Items, value: Any, bound: Bindings) -> Iterator[tuple[Any, ...]]:
        _note(bound, Note(pattern, value))
        return super().items(pattern, value, bound)


def _note(bound: Bindings, note: Note) -> None:
    bound[_NOTES] = (*bound.get(_NOTES, ()), note)
