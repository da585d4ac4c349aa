"""What a name in a pattern stands for, through the `def` calls and records around it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from . import limits
from . import patterns as p
from . import syntax as s
from .builtins import LITERALS
from .scope import Definition, Scope
from .terms import RecordOf, Term


@dataclass(eq=False)
class Frame:
    """The rule itself, or one call of a `def` inside its pattern."""

    scope: Scope
    suffix: str = ""  # keeps the names of this call apart from those of others
    caller: Frame | None = None
    definition: Definition | None = None
    arguments: Mapping[str, s.Expr] = field(default_factory=dict)
    named: dict[str, p.Pattern | None] = field(default_factory=dict)  # None while being checked


def entry_of(expr: s.Name, frame: Frame) -> tuple[s.Keyword, Frame] | None:
    """The entry that `row.name` stands for, if `row` is a record that is written out."""
    owner: s.Expr = s.Name(expr.span, expr.domain)
    for _ in range(limits.NESTING if expr.domain else 0):  # `where` may go round in a cycle
        if isinstance(owner, s.Record):
            return next(((e, frame) for e in owner.entries if e.name == expr.name), None)
        if not (isinstance(owner, s.Name) and owner.is_plain):
            break
        if frame.caller and owner.name in frame.arguments:
            owner, frame = frame.arguments[owner.name], frame.caller
        elif (where := frame.scope.wheres.get(owner.name)) and not where.unpacks:
            owner = where.value
        elif owner.name in frame.scope.members:
            owner, frame = frame.scope.members[owner.name], Frame(Scope(frame.scope.file))
        else:
            break
    return None


def record_to_bind(expr: s.Name, frame: Frame, bound: Mapping[str, Term]) -> s.Name | None:
    """For `r.field` in a `def`: the rule's name that `r` stands for, if it has no other use."""
    if expr.domain not in frame.arguments:
        return None
    owner: s.Expr = s.Name(expr.span, expr.domain)
    while isinstance(owner, s.Name) and frame.caller and owner.name in frame.arguments:
        owner, frame = frame.arguments[owner.name], frame.caller
    if not (isinstance(owner, s.Name) and owner.is_plain):
        return None
    if owner.name == "_":
        return owner
    is_taken = owner.name in (*frame.scope.wheres, *frame.scope.members)
    is_other = owner.name in bound and not isinstance(bound[owner.name], RecordOf)
    return None if is_taken or is_other or frame.definition else owner


def names_operator(name: s.Name, frame: Frame) -> bool:
    member = frame.scope.members.get(name.name, name)
    return isinstance(member, s.Name) and (bool(member.domain) or member.name[0].isupper())


def binds_item(item: s.Expr, frame: Frame) -> bool:
    """Whether a list with this item is matched item by item."""
    if isinstance(item, s.Star):
        item = item.operand
        return isinstance(item, s.Name) and item.name not in frame.scope.wheres
    if isinstance(item, s.Name):
        return item.name not in (*LITERALS, *frame.scope.members)
    return isinstance(item, s.Alternatives) or s.is_approximate(item)
