"""What kind of value an operator of the language gives, and which operands it refuses."""

from dataclasses import replace

from . import syntax as s
from . import terms as t
from .diagnostics import mistake
from .dotted_names import suggestion
from .terms import Kind, Term

_NOT_ARITHMETIC = (Kind.STRING, Kind.TYPE, Kind.NONE, Kind.RECORD, Kind.GRAPH)


def field_of(expr: s.Expr, owner: Term, name: str) -> Term:
    if owner.kind not in (Kind.RECORD, Kind.ANY):
        spelled = suggestion(f"x.{name}")
        mend = f"write {spelled}" if spelled else "only a record has fields"
        raise mistake(expr.span, f"{owner.kind.value} has no field {name}", mend)
    entries = dict(owner.entries) if isinstance(owner, t.RecordOf) else {}
    if isinstance(bound := entries.get(name), t.Variable) and None not in entries:
        return replace(bound, span=expr.span)
    return t.Apply(expr.span, Kind.ANY, "field", (owner, t.Literal(expr.span, Kind.STRING, name)))


def is_part_of_tensor(term: Term) -> bool:
    """Whether it is known to be a tensor, or a slice of one."""
    is_slice = isinstance(term, t.Apply) and term.function == "slice_of"
    return (
        term.arguments[0] if isinstance(term, t.Apply) and is_slice else term
    ).kind is Kind.TENSOR


def common_kind(*terms: Term) -> Kind:
    return terms[0].kind if all(term.kind is terms[0].kind for term in terms) else Kind.ANY


def arithmetic(expr: s.Expr, operator: str, *operands: Term) -> Term:
    kinds = {operand.kind for operand in operands}
    for operand in operands:
        if operand.kind in _NOT_ARITHMETIC:
            message = f"arithmetic needs numbers or tensors, not {operand.kind.value}"
            raise mistake(operand.span, message, "remove this operand")
    if Kind.LIST in kinds and operator != "@" and not kinds & {Kind.TENSOR, Kind.ANY}:
        mend = "write [*a, *b] to join lists, or a comprehension to compute on their items"
        raise mistake(expr.span, "there is no arithmetic on lists", mend)
    first = operands[0]
    if operator == "negate" and isinstance(first, t.Literal) and first.kind is Kind.NUMBER:
        return t.Literal(expr.span, Kind.NUMBER, -first.value)
    if operator == "@" or (operator in ("+", "-", "*", "/", "negate") and Kind.TENSOR in kinds):
        return t.Apply(expr.span, Kind.TENSOR, operator, operands)
    kind = Kind.ANY if kinds & {Kind.ANY, Kind.TENSOR} else Kind.NUMBER
    return t.Apply(expr.span, kind, operator, operands)
