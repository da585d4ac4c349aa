"""The syntax tree: rule text as written, with nothing resolved. Equality ignores places."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .source import Span


@dataclass(frozen=True, slots=True)
class Syntax:
    span: Span = field(compare=False, repr=False)


# Expressions. Patterns, guards and replacements share them.


@dataclass(frozen=True, slots=True)
class Number(Syntax):
    value: int | float


@dataclass(frozen=True, slots=True)
class String(Syntax):
    value: str


@dataclass(frozen=True, slots=True)
class Name(Syntax):
    """`x`, `Relu`, `Softmax@11` or `com.microsoft.Gelu`."""

    name: str
    domain: str = ""
    version: int | None = None

    @property
    def is_plain(self) -> bool:
        return not self.domain and self.version is None


@dataclass(frozen=True, slots=True)
class Keyword(Syntax):
    """`name=value`, or `**value` where the name is None."""

    name: str | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Invocation(Syntax):
    callee: Name
    arguments: tuple[Expr | Keyword, ...]


@dataclass(frozen=True, slots=True)
class Unary(Syntax):
    operator: str
    operand: Expr


@dataclass(frozen=True, slots=True)
class Binary(Syntax):
    operator: str
    left: Expr
    right: Expr


@dataclass(frozen=True, slots=True)
class Comparison(Syntax):
    operators: tuple[str, ...]
    operands: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Logic(Syntax):
    operator: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Conditional(Syntax):
    then: Expr
    condition: Expr
    otherwise: Expr


@dataclass(frozen=True, slots=True)
class Alternatives(Syntax):
    options: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Optional(Syntax):
    operand: Expr


@dataclass(frozen=True, slots=True)
class Star(Syntax):
    operand: Expr


@dataclass(frozen=True, slots=True)
class List(Syntax):
    items: tuple[Expr, ...]
    parenthesized: bool = False


@dataclass(frozen=True, slots=True)
class Slice(Syntax):
    start: Expr | None
    stop: Expr | None
    step: Expr | None


@dataclass(frozen=True, slots=True)
class Index(Syntax):
    operand: Expr
    index: Expr | Slice


@dataclass(frozen=True, slots=True)
class Target(Syntax):
    """A name that is being defined: `a`, `a?` or `*a`."""

    name: str
    optional: bool = False
    run: bool = False


@dataclass(frozen=True, slots=True)
class Loop(Syntax):
    targets: tuple[Target, ...]
    iterable: Expr
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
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
    | Comprehension
)


def is_approximate(expr: Expr) -> bool:
    """`~0.5`, also behind a sign."""
    while isinstance(expr, Unary) and expr.operator in ("+", "-"):
        expr = expr.operand
    return isinstance(expr, Unary) and expr.operator == "~"


# Clauses.


@dataclass(frozen=True, slots=True)
class Condition(Syntax):
    keyword: Literal["when", "assumes", "within"]
    value: Expr
    words: str = ""  # what an assumption says


@dataclass(frozen=True, slots=True)
class Where(Syntax):
    targets: tuple[Target, ...]
    value: Expr

    @property
    def unpacks(self) -> bool:
        return len(self.targets) > 1 or self.targets[0].run


@dataclass(frozen=True, slots=True)
class Family(Syntax):
    targets: tuple[Target, ...]
    members: Expr


@dataclass(frozen=True, slots=True)
class Flag(Syntax):
    keyword: str  # `repeat`, `alternative` or `pure`


@dataclass(frozen=True, slots=True)
class Alias(Syntax):
    names: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Means(Syntax):
    function: Name


@dataclass(frozen=True, slots=True)
class Gives(Syntax):
    """`gives y like EXPR`, or `gives y: TYPE, SHAPE`."""

    output: Name
    is_like: bool
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class TensorSetting(Syntax):
    """`w: const float[4, N, ?] = VALUE`. No brackets is a scalar; `[...]`, any rank, is None."""

    name: str
    constant: bool
    element_type: Name
    dimensions: tuple[int | str | None, ...] | None
    value: Expr | None


@dataclass(frozen=True, slots=True)
class Case(Syntax):
    keyword: Literal["example", "never"]
    settings: tuple[TensorSetting | Keyword, ...]
    file: String | None


Clause = Condition | Where | Family | Flag | Case | Alias | Means | Gives


# Items.


@dataclass(frozen=True, slots=True)
class Rule(Syntax):
    name: str | None
    pattern: Expr
    replacement: Expr | None  # None for a query, which only finds
    clauses: tuple[Clause, ...]
    doc: str = ""


@dataclass(frozen=True, slots=True)
class Include(Syntax):
    path: String


@dataclass(frozen=True, slots=True)
class Import(Syntax):
    path: String
    names: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Definition(Syntax):
    name: Name
    parameters: tuple[Name, ...]
    body: Expr
    clauses: tuple[Where, ...]
    doc: str = ""


@dataclass(frozen=True, slots=True)
class Parameter(Syntax):
    """An input of a declared operator, or an attribute if it has a type."""

    target: Target
    type: Name | None
    default: Expr | None


@dataclass(frozen=True, slots=True)
class Declaration(Syntax):
    name: Name
    parameters: tuple[Parameter, ...]
    outputs: tuple[Target, ...]
    clauses: tuple[Clause, ...]
    doc: str = ""


@dataclass(frozen=True, slots=True)
class PassItem(Syntax):
    name: Name
    flag: Flag | None = None


@dataclass(frozen=True, slots=True)
class Acceptance(Syntax):
    operators: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class OpsetRange(Syntax):
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Rejection(Syntax):
    patterns: tuple[Expr, ...]
    clauses: tuple[Clause, ...]
    doc: str = ""


@dataclass(frozen=True, slots=True)
class Runner(Syntax):
    path: String


TargetItem = Acceptance | OpsetRange | Rejection | Runner
Item = Rule | Include | Import | Definition | Declaration | PassItem | TargetItem
