"""Adapts a term to what its place wants: several values, or a tensor."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from . import syntax as s
from . import terms as t
from .diagnostics import mistake
from .terms import Kind, Term

#: The operators that build a node if an operand is a tensor.
ARITHMETIC = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "@": "MatMul", "**": "Pow"}
#: These build one only where a tensor is wanted. `!=` is the Not of an Equal.
COMPARISONS = {
    "==": "Equal",
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
}
LOGIC = {"and": "And", "or": "Or", "not": "Not"}
_TESTS = (*COMPARISONS, "!=", "not")


def as_list(term: Term, count: int) -> Term:
    """Read a node as the list of its outputs, where several values are wanted of it."""
    match term:
        case t.Build(outputs=None):
            outputs = term.signature.outputs
            if count > len(outputs) and not outputs[-1].variadic:
                message = f"{term.signature} has no {count} outputs"
                raise mistake(term.span, message, f"it gives {', '.join(o.name for o in outputs)}")
            return replace(term, kind=Kind.LIST, outputs=count)
        case t.Apply(function=s.MODEL, arguments=(_, *others)):
            wanted = t.Literal(term.span, Kind.NUMBER, count)
            return replace(term, kind=Kind.LIST, arguments=(wanted, *others))
        case t.Choice():
            then, otherwise = as_list(term.then, count), as_list(term.otherwise, count)
            return replace(term, kind=Kind.LIST, then=then, otherwise=otherwise)
        case t.DefinitionCall():
            return replace(term, kind=Kind.LIST, body=as_list(term.body, count))
    if term.kind not in (Kind.LIST, Kind.ANY, Kind.TENSOR):
        raise mistake(term.span, f"expected several values, not {term.kind.value}", "write (a, b)")
    return term


@dataclass
class TensorCoercion:
    """Makes comparisons and slices of tensors give tensors, for a place that wants one.

    Elsewhere `x > 0` is one truth for all elements, and `c[1:]` is a list. A term that holds
    neither stays the object that it is.
    """

    #: The `def` parameters and loop variables that have stood in such a place.
    locals: set[Term] = field(default_factory=set)
    _done: dict[tuple[Term, bool], Term] = field(default_factory=dict)

    def of(self, term: Term, *, slices: bool = True) -> Term:
        if (term, slices) not in self._done:
            self._done[term, slices] = self._coerced(term, slices)
        return self._done[term, slices]

    def of_each(self, term: Term) -> Term:
        """For a list whose items are tensors."""
        match term:
            case t.ListOf():
                items = tuple(
                    self._with(item, items=self.of_each(item.items))
                    if isinstance(item, t.Spread)
                    else self.of(item)
                    for item in term.items
                )
                return self._with(term, items=items)
            case t.Comprehension():
                return self._with(term, element=self.of(term.element))
            case t.Shared():
                return self._with(term, value=self.of_each(term.value))
        return term

    def _coerced(self, term: Term, slices: bool) -> Term:
        def inner(part: Term) -> Term:
            return self.of(part, slices=slices)

        match term:
            case t.Local():
                self.locals.add(term)
            case t.Shared():
                return self._with(term, value=inner(term.value))
            case t.DefinitionCall():
                return self._with(term, body=inner(term.body))
            case t.Choice():
                return self._with(term, then=inner(term.then), otherwise=inner(term.otherwise))
            case t.Logic():
                operands = tuple(self.of(part, slices=False) for part in term.operands)
                if any(isinstance(part, t.Logic) and part.elementwise for part in operands) or any(
                    part.kind is Kind.TRUTH and part is not old
                    for part, old in zip(operands, term.operands, strict=True)
                ):
                    return replace(term, operands=operands, elementwise=True)
            case t.Apply(function=function) if function in ARITHMETIC or function == "negate":
                return self._with(term, arguments=tuple(map(self.of, term.arguments)))
            case t.Apply(function=function) if function in _TESTS:
                operands = tuple(self.of(part, slices=False) for part in term.arguments)
                if operands != term.arguments or any(map(_may_be_tensor, operands)):
                    return replace(term, function=f"elementwise {function}", arguments=operands)
            case t.Apply(function="index_of" | "slice_of") if slices:
                if _may_be_tensor(term.arguments[0]):
                    return replace(term, kind=Kind.ANY, function=f"tensor {term.function}")
        return term

    def _with(self, term: Term, **parts: Term | tuple[Term, ...]) -> Term:
        is_same = all(getattr(term, name) == part for name, part in parts.items())
        return term if is_same else replace(term, **parts)  # type: ignore[arg-type]


def _may_be_tensor(term: Term) -> bool:
    return term.kind in (Kind.TENSOR, Kind.ANY)
