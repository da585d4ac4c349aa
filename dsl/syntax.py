"""The syntax tree: rule text as written, with nothing resolved. Equality ignores places."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, dataclass_transform

from .source import Span


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class _Frozen:
    """Makes a frozen dataclass of each subclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Syntax(_Frozen):
    span: Span = field(compare=False, repr=False)


# Expressions. Patterns, guards and replacements share them.


class Number(Syntax):
    value: int | float


class String(Syntax):
    value: str


class Name(Syntax):
    """`x`, `Relu`, `Softmax@11` or `com.microsoft.Gelu`."""

    name: str
    domain: str = ""
    version: int | None = None

    @property
    def is_plain(self) -> bool:
        return not self.domain and self.version is None


class Keyword(Syntax):
    """`name=value`, or `**value` where the name is None."""

    name: str | None
    value: Expr


class Invocation(Syntax):
    callee: Name
    arguments: tuple[Expr | Keyword, ...]


MODEL = "model(...)"  # the callee of a `ModelCall`, which no definition can be named as


class ModelCall(Invocation):
    """`model("other.onnx")(a, b)`."""

    path: String


class Unary(Syntax):
    operator: str
    operand: Expr


class Binary(Syntax):
    operator: str
    left: Expr
    right: Expr


class Comparison(Syntax):
    operators: tuple[str, ...]
    operands: tuple[Expr, ...]


class Logic(Syntax):
    operator: str
    operands: tuple[Expr, ...]


class Conditional(Syntax):
    then: Expr
    condition: Expr
    otherwise: Expr


class Alternatives(Syntax):
    options: tuple[Expr, ...]


class Optional(Syntax):
    operand: Expr


class Star(Syntax):
    operand: Expr


class List(Syntax):
    items: tuple[Expr, ...]
    parenthesized: bool = False


class Slice(Syntax):
    start: Expr | None
    stop: Expr | None
    step: Expr | None


class OtherAxes(Syntax):
    """The `...` in `x[..., 0]`."""


class Index(Syntax):
    operand: Expr
    indices: tuple[Expr | Slice | OtherAxes, ...]


class Record(Syntax):
    """`{name: value, **other}`."""

    entries: tuple[Keyword, ...]


class Field(Syntax):
    """`rows[0].name`. After a plain name, as in `row.name`, the parser gives a dotted `Name`."""

    operand: Expr
    name: str


class Target(Syntax):
    """A name that is being defined: `a`, `a?` or `*a`."""

    name: str
    optional: bool = False
    run: bool = False


class Loop(Syntax):
    targets: tuple[Target, ...]
    iterable: Expr
    conditions: tuple[Expr, ...]


class Comprehension(Syntax):
    element: Expr
    loops: tuple[Loop, ...]


Expr = (
    Number
    | String
    | Name
    | Invocation
    | Unary
    | Binary
    | Comparison
    | Logic
    | Conditional
    | Alternatives
    | Optional
    | Star
    | List
    | Index
    | Record
    | Field
    | Comprehension
)


def walk(*roots: Syntax) -> Iterator[Syntax]:
    """Every part, but for the names of what is called."""
    stack: list[Any] = list(roots)
    while stack:
        part = stack.pop()
        if isinstance(part, tuple):
            stack += part
        elif isinstance(part, Syntax):
            yield part
            stack += (getattr(part, f.name) for f in fields(part) if f.name != "callee")


def is_approximate(expr: Expr) -> bool:
    """`~0.5`, also behind a sign."""
    while isinstance(expr, Unary) and expr.operator in ("+", "-"):
        expr = expr.operand
    return isinstance(expr, Unary) and expr.operator == "~"


# Clauses.


class Condition(Syntax):
    keyword: Literal["when", "assumes", "within"]
    value: Expr
    words: str = ""  # what an assumption says


class Where(Syntax):
    targets: tuple[Target, ...]
    value: Expr

    @property
    def unpacks(self) -> bool:
        return len(self.targets) > 1 or self.targets[0].run


class Family(Syntax):
    targets: tuple[Target, ...]
    members: Expr


class Flag(Syntax):
    keyword: str  # `repeat`, `alternative` or `pure`


class Alias(Syntax):
    names: tuple[Name, ...]


class Means(Syntax):
    function: Name


class Gives(Syntax):
    """`gives y like EXPR`, or `gives y: TYPE, SHAPE`."""

    output: Name
    is_like: bool
    values: tuple[Expr, ...]


class TensorSetting(Syntax):
    """`w: const float[4, N, ?] = VALUE`. No brackets is a scalar; `[...]`, any rank, is None."""

    name: str
    constant: bool
    element_type: Name
    dimensions: tuple[int | str | None, ...] | None
    value: Expr | None


class Case(Syntax):
    keyword: Literal["example", "never"]
    settings: tuple[TensorSetting | Keyword, ...]
    file: String | None


Clause = Condition | Where | Family | Flag | Case | Alias | Means | Gives


# Items.


class Rule(Syntax):
    name: str | None
    pattern: Expr
    replacement: Expr | None  # None for a query, which only finds
    clauses: tuple[Clause, ...]
    doc: str = ""


class Include(Syntax):
    path: String


class Import(Syntax):
    path: String
    names: tuple[Name, ...]


class Definition(Syntax):
    name: Name
    parameters: tuple[Name, ...]
    body: Expr
    clauses: tuple[Where, ...]
    doc: str = ""


class Parameter(Syntax):
    """An input of a declared operator, or an attribute if it has a type."""

    target: Target
    type: Name | None
    default: Expr | None


class Declaration(Syntax):
    name: Name
    parameters: tuple[Parameter, ...]
    outputs: tuple[Target, ...]
    clauses: tuple[Clause, ...]
    doc: str = ""


class PassItem(Syntax):
    name: Name
    flag: Flag | None = None


class PhaseStart(Syntax):
    name: str


class Acceptance(Syntax):
    operators: tuple[Name, ...]


class OpsetRange(Syntax):
    first: int
    last: int


class Rejection(Syntax):
    patterns: tuple[Expr, ...]
    clauses: tuple[Clause, ...]
    keyword: str  # `reject`, `fallback` or `slow`
    doc: str = ""


class OpsetMove(Syntax):
    """A range of opsets for the models that have a node which `needing` matches."""

    opsets: OpsetRange
    needing: Rejection


class FallbackDomains(Syntax):
    domains: tuple[String, ...]


class Runner(Syntax):
    path: String


TargetItem = Acceptance | OpsetRange | OpsetMove | Rejection | FallbackDomains | Runner
Item = Rule | Include | Import | Definition | Declaration | PassItem | PhaseStart | TargetItem
