"""Checked expressions: guards and replacements with every name resolved."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from typing import Any

from .signatures import PythonFunction, Signature
from .source import Span


class Kind(enum.Enum):
    """What an expression gives, as far as can be told without a model."""

    ANY = "a value"
    TENSOR = "a tensor"
    NUMBER = "a number"
    TRUTH = "true or false"
    STRING = "a string"
    LIST = "a list"
    TYPE = "an element type"
    NONE = "none"
    RECORD = "a record"
    GRAPH = "a graph"


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    span: Span = field(repr=False)
    kind: Kind


@dataclass(frozen=True, slots=True, eq=False)
class Literal(Term):
    value: Any


@dataclass(frozen=True, slots=True, eq=False)
class Variable(Term):
    """A name that the pattern binds."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Local(Term):
    """A comprehension's variable or a `def`'s parameter."""

    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Shared(Term):
    """A `where` name: computed when first needed, once. Every use holds this same object."""

    name: str
    value: Term
    in_definition: bool  # then once for each call


@dataclass(frozen=True, slots=True, eq=False)
class Build(Term):
    """A node. It gives its first output, or the list of `outputs` of them where that is set."""

    signature: Signature
    arguments: tuple[tuple[str, Term], ...]  # by parameter; a variadic input gets a list
    spread: tuple[Term, ...] = ()  # `**rest`
    outputs: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Apply(Term):
    """A built-in function, or an operator such as `+`, `not`, `<` or `[]`."""

    function: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Logic(Term):
    operator: str
    operands: tuple[Term, ...]
    elementwise: bool = False  # it stands where a tensor is wanted


@dataclass(frozen=True, slots=True, eq=False)
class Choice(Term):
    condition: Term
    then: Term
    otherwise: Term


@dataclass(frozen=True, slots=True, eq=False)
class Spread(Term):
    """`*items` inside a list."""

    items: Term


@dataclass(frozen=True, slots=True, eq=False)
class ListOf(Term):
    items: tuple[Term, ...]


@dataclass(frozen=True, slots=True, eq=False)
class RecordOf(Term):
    entries: tuple[tuple[str | None, Term], ...]  # no name for `**other`


@dataclass(frozen=True, slots=True, eq=False)
class Unpack(Term):
    """What one of `count` targets gets from a list; the target at `run` takes the surplus."""

    items: Term
    index: int
    count: int
    run: int | None


@dataclass(frozen=True, slots=True)
class Loop:
    names: tuple[str, ...]
    iterable: Term
    conditions: tuple[Term, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Comprehension(Term):
    element: Term
    loops: tuple[Loop, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Fold(Term):
    """The local `name` is `start`, and then each element of `steps` in turn, which reads it."""

    name: str
    start: Term
    steps: Comprehension
    keeps_all: bool = False  # `accumulate`: it gives each value, up to the first that is none


@dataclass(frozen=True, slots=True, eq=False)
class Subgraph(Term):
    """`graph([a, *bs], RESULTS)`. The local at `run` takes the inputs that are left over."""

    names: tuple[str, ...]
    run: int | None
    results: Term


@dataclass(frozen=True, slots=True, eq=False)
class DefinitionCall(Term):
    arguments: tuple[tuple[str, Term], ...]
    body: Term


@dataclass(frozen=True, slots=True, eq=False)
class PythonCall(Term):
    function: PythonFunction
    arguments: ListOf
    keywords: tuple[tuple[str, Term], ...]


@lru_cache(maxsize=1024)
def surely_built(replacement: Term) -> frozenset[Signature]:
    """The operators that building this takes, whatever is matched."""

    @cache
    def built(term: Term) -> frozenset[Signature]:
        match term:
            case Build():
                return frozenset([term.signature]).union(*(built(v) for _, v in term.arguments))
            case Shared(value=inner) | DefinitionCall(body=inner) | Unpack(items=inner):
                return built(inner)
            case Choice():
                return built(term.then) & built(term.otherwise)
        return frozenset()

    return built(replacement)


def conjuncts(*terms: Term) -> list[Term]:
    found = []
    for term in terms:
        if isinstance(term, Logic) and term.operator == "and":
            found += conjuncts(*term.operands)
        else:
            found.append(term)
    return found


def walk(*terms: Term) -> Iterator[Term]:
    """Every part of the terms, once."""
    seen: set[Term] = set()
    stack = list(terms)
    while stack:
        term = stack.pop()
        if term not in seen:
            seen.add(term)
            yield term
            stack += children(term)


def children(term: Term | Loop) -> Iterator[Term]:
    stack = [getattr(term, part.name) for part in fields(term)]
    while stack:
        part = stack.pop()
        if isinstance(part, Term):
            yield part
        elif isinstance(part, Loop):
            yield from children(part)
        elif isinstance(part, tuple):
            stack += part
