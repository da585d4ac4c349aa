"""Checked patterns, with families, `def`s and `where`s written out.

Names that hold a `#` are the checker's own: they make a `def`'s argument one value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from .signatures import Signature
from .source import Span
from .terms import Term


@dataclass(slots=True, eq=False)
class Pattern:
    span: Span = field(repr=False)


@dataclass(slots=True, eq=False)
class Anything(Pattern):
    """`_`"""


@dataclass(slots=True, eq=False)
class Bind(Pattern):
    name: str


@dataclass(slots=True, eq=False)
class Run(Pattern):
    """`*xs` among inputs or list items. `*_` has no name."""

    name: str | None
    source: Output | None = None  # from `where *xs = Op(...)`
    each: Siblings | None = None  # `*[P for x in xs]`: every input of the run matches P


@dataclass(slots=True, eq=False)
class Equals(Pattern):
    """A number, string, list or `none`, written out or computed from names bound elsewhere."""

    value: Term
    approximate: bool = False
    typed: bool = False  # `int8(0)`, which is `0` with that element type


@dataclass(slots=True, eq=False)
class Items(Pattern):
    """A list that binds some of its items: `axes=[axis]`."""

    items: tuple[Pattern, ...]


@dataclass(slots=True, eq=False)
class Maybe(Pattern):
    """`b?`: if the argument is absent, the names inside are none, and no default stands in."""

    pattern: Pattern


@dataclass(slots=True, eq=False)
class Either(Pattern):
    options: tuple[Pattern, ...]


@dataclass(slots=True, eq=False)
class Named(Pattern):
    """A `where` name. Every use holds this same object, and is the same value."""

    name: str
    pattern: Pattern


@dataclass(frozen=True, slots=True)
class OutputName:
    name: str | None  # None for `_`
    optional: bool = False
    run: bool = False


@dataclass(slots=True, eq=False)
class Node(Pattern):
    """An operator call. It stands for its first output."""

    signature: Signature
    arguments: tuple[tuple[str, Pattern], ...]  # inputs and attributes, by parameter name
    variadic: tuple[Pattern, ...] = ()  # the inputs of `signature.variadic`
    rest: Bind | Anything | None = None  # `**rest` or `**_`
    outputs: tuple[OutputName, ...] = ()  # from `where a, b = ...`
    is_any: bool = False  # `Op(*_, **_)`, which asks nothing of a node but its operator
    is_lenient: bool = False  # in a `reject`, which ignores what it does not mention
    mentioned: frozenset[str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        variadic = [self.signature.variadic.name] if self.signature.variadic else []
        self.mentioned = frozenset([*(name for name, _ in self.arguments), *variadic])

    @property
    def picks_output(self) -> bool:
        """`where *before, y, *after = Op(...)`, in which y may be any of the outputs."""
        return [output.run for output in self.outputs] == [True, False, True]


@dataclass(slots=True, eq=False)
class Output(Pattern):
    """A name from `where a, b = Op(...)`. Its siblings hold the same node."""

    node: Node
    index: int


@dataclass(slots=True, eq=False)
class Siblings(Pattern):
    """`*[P for a, b in rows if COND]`: values that all match P, as roots or as inputs."""

    pattern: Pattern
    columns: tuple[str, ...]  # names in P
    name: str  # of the list that gets a row of them for each value
    own: frozenset[str] = frozenset()  # the names that each value binds anew
    conditions: tuple[Term, ...] = ()


def children(pattern: Pattern) -> tuple[Pattern, ...]:
    match pattern:
        case Node():
            rest = (pattern.rest,) if pattern.rest else ()
            return (*(argument for _, argument in pattern.arguments), *pattern.variadic, *rest)
        case Items(items=parts) | Either(options=parts):
            return parts
        case Maybe(pattern=inner) | Named(pattern=inner) | Siblings(pattern=inner):
            return (inner,)
        case Run(source=Output() as source):
            return (source,)
        case Run(each=Siblings() as each):
            return (each,)
        case Output():
            return (pattern.node,)
    return ()


def walk(*patterns: Pattern) -> Iterator[Pattern]:
    """Every part once, parents first."""
    seen: set[Pattern] = set()
    stack = list(reversed(patterns))
    while stack:
        pattern = stack.pop()
        if pattern not in seen:
            seen.add(pattern)
            yield pattern
            stack += reversed(children(pattern))


def names(pattern: Pattern) -> list[str]:
    """The names that this part itself binds."""
    match pattern:
        case Bind(name=name) | Named(name=name) | Siblings(name=name) | Run(name=str(name)):
            return [name]
        case Node():
            return [output.name for output in pattern.outputs if output.name]
    return []


def heads(pattern: Pattern) -> list[Pattern]:
    """What the pattern may be at its top, looking through names and alternatives."""
    wrappers = Either, Named, Siblings
    if not isinstance(pattern, wrappers):
        return [pattern]
    found: dict[Pattern, None] = {}
    stack: list[Pattern] = [pattern]
    while stack:
        part = stack.pop()
        if part not in found:
            found[part] = None
            stack += reversed(children(part)) if isinstance(part, wrappers) else ()
    return [part for part in found if not isinstance(part, wrappers)]


def head_nodes(pattern: Pattern) -> list[Node]:
    """The operators that may make the value which this pattern stands for."""
    tops = (head.node if isinstance(head, Output) else head for head in heads(pattern))
    return [top for top in tops if isinstance(top, Node)]
