"""Tells an operator's name, such as `my.lib.Gelu`, from a record's field and from `x.shape`.

Without a call, a dotted name is a string, unless it starts with a record. Tensors have no fields,
so the guard `x.shape[0] != 4` would compare a letter with a number and always hold. Such a name is
noted where it is written, and is an error if it reaches a condition or a computation.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from . import syntax as s
from . import terms as t
from .builtins import CONSTANTS, FUNCTIONS, LITERALS
from .diagnostics import Diagnostic, RuleError, nearest

# What NumPy, PyTorch and onnx-ir call the properties of a tensor, and the spelling here.
_PROPERTIES = {
    **dict.fromkeys(("shape", "dims", "sizes"), "shape({})"),
    **dict.fromkeys(("dtype", "type", "elem_type", "data_type"), "dtype({})"),
    **dict.fromkeys(("ndim", "ndims", "dim", "rank"), "rank({})"),
    **dict.fromkeys(("size", "numel"), "size({})"),
    **dict.fromkeys(("op", "op_type"), "operator({})"),
    **dict.fromkeys(("is_const", "is_constant"), "const({})"),
    **dict.fromkeys(("value", "const_value", "item", "numpy"), "{}"),
    "t": "Transpose({})",
}
_MODULES = ("np", "numpy", "math", "torch", "onnx", "ir", "TensorProto", "DataType")
_TAKE_NAMES = ("==", "!=", "in", "not in", "present", "upstream")


def suggestion(dotted: str) -> str:
    """How the language spells what Python means by a name such as `x.shape`, or else empty."""
    owner, _, member = dotted.rpartition(".")
    member = member.lower()
    if owner.partition(".")[0] in _MODULES:
        return member if member in (*LITERALS, *CONSTANTS, *FUNCTIONS) else ""
    if owner and member in _PROPERTIES:
        return _PROPERTIES[member].format(owner)
    return f"{member}({owner})" if owner and member in FUNCTIONS else ""


@dataclass
class DottedNames:
    """The terms of one file that read like attribute access and are not known to be names."""

    #: The fields that some record, table or `**rest` of the file has.
    fields: set[str] = field(default_factory=set)
    #: Whether a `**rest` is of an undeclared operator, and so may have any field.
    has_open_rest: bool = False
    _suspects: dict[t.Term, s.Name] = field(default_factory=dict)
    _of_values: set[t.Term] = field(default_factory=set)  # their first part is a bound name
    _searched: set[tuple[t.Term, bool]] = field(default_factory=set)

    def is_field(self, owner: t.Term, name: s.Name) -> bool:
        """Whether `name`, which starts with the name of `owner`, reads a field of that."""
        unknown = [p for p in (*name.domain.split(".")[1:], name.name) if p not in self.fields]
        if owner.kind is not t.Kind.RECORD:
            return owner.kind is t.Kind.ANY and not unknown
        if unknown and not self.has_open_rest:
            message = f"{name.domain.partition('.')[0]} has no field {unknown[0]}"
            mend = nearest(unknown[0], self.fields) or "define it in a record, as in {name: value}"
            raise RuleError([Diagnostic(name.span, message, mend)])
        return True

    def note(self, term: t.Term, name: s.Name, *, starts_with_value: bool) -> None:
        """Take note of a term that is made of an undeclared dotted name."""
        if starts_with_value:
            is_access = name.name[0].islower() or name.name.lower() in _PROPERTIES
        else:
            is_access = name.name in _PROPERTIES or name.domain.partition(".")[0] in _MODULES
        if is_access and name.version is None:
            self._suspects[term] = name
            if starts_with_value:
                self._of_values.add(term)

    def accept(self, term: t.Term) -> None:
        """The term stands where a name is expected, alone or in a list of them."""
        for part in _alternatives(term):
            if isinstance(part, t.Literal):
                self._suspects.pop(part, None)

    def accept_if_compared_with_name(self, term: t.Term, other: t.Term) -> None:
        """An attribute of unknown type may hold a name, but not `x.shape` where `x` is a value."""
        if not self._suspects:
            return
        others = _alternatives(other)
        may_be_text = any(
            isinstance(part, t.Variable | t.Local) and part.kind is t.Kind.ANY for part in others
        )
        if any(map(self._is_name, others)) or (
            may_be_text and self._of_values.isdisjoint(_alternatives(term))
        ):
            self.accept(term)

    def refuse(self, *terms: t.Term, in_condition: bool = False) -> None:
        """Raise an error for each noted name that the terms are computed from.

        Outside a condition, a function or a `def` may be handed a name to put into an attribute.
        """
        opaque = t.Build if in_condition else (t.Build, t.PythonCall, t.DefinitionCall)
        found, pending = [], list(terms) if self._suspects else []
        while pending:
            term = pending.pop()
            if (term, in_condition) not in self._searched:
                self._searched.add((term, in_condition))
                if name := self._suspects.get(term):
                    found.append(self.diagnostic(name))
                elif not isinstance(term, opaque):
                    pending += t.children(term)
        if found:
            raise RuleError(sorted(found, key=lambda error: error.span.start))

    def refuse_if_computed_with(self, call: t.DefinitionCall) -> None:
        """Refuse the arguments whose parameters the `def` takes apart or calculates with."""
        if not any(self._suspects.keys() & _alternatives(term) for _, term in call.arguments):
            return
        operands = {
            operand.name
            for part in t.walk(call.body)
            if isinstance(part, t.Apply) and part.function not in _TAKE_NAMES
            for operand in part.arguments
            if isinstance(operand, t.Local)
        }
        self.refuse(*(term for name, term in call.arguments if name in operands))

    def _is_name(self, term: t.Term) -> bool:
        if isinstance(term, t.Apply) and term.function == "operator":
            return True
        is_quoted = term.span.text.endswith(("'", '"'))
        return term.kind is t.Kind.STRING and not is_quoted and term not in self._suspects

    def diagnostic(self, name: s.Name) -> Diagnostic:
        dotted = f"{name.domain}.{name.name}"
        spelled = suggestion(dotted)
        advice = f"write {spelled}" if spelled else nearest(name.name, self.fields)
        advice = advice or "use a built-in function, such as shape(x)"
        message = f"{dotted} is only a name: tensors have no fields, and no record has this one"
        return Diagnostic(name.span, message, f'{advice}; if the text is meant, write "{dotted}"')


def _alternatives(term: t.Term) -> set[t.Term]:
    """What a term stands for: the items of a list, both branches of a choice, a `where`'s value."""
    found, pending = set(), [term]
    while pending:
        part = pending.pop()
        if part not in found:
            found.add(part)
            match part:
                case t.Shared():
                    pending.append(part.value)
                case t.ListOf():
                    pending += part.items
                case t.Choice():
                    pending += [part.then, part.otherwise]
    return found
