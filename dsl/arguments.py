"""Assigns the arguments of a call to parameters, in the same way on both sides of a rule."""

from dataclasses import dataclass, field
from typing import TypeGuard

from onnx_ir import AttributeType, DataType

from . import syntax
from .diagnostics import mistake, nearest
from .signatures import Attribute, Port, Signature
from .terms import Kind, Literal, Term

_NUMERIC = {Kind.NUMBER, Kind.TRUTH, Kind.TYPE, Kind.TENSOR}
_ATTRIBUTE_KINDS = {
    AttributeType.INT: ("an integer", _NUMERIC),
    AttributeType.FLOAT: ("a number", {Kind.NUMBER, Kind.TENSOR}),
    AttributeType.STRING: ("a string", {Kind.STRING}),
    AttributeType.INTS: ("a list of integers", {Kind.LIST, Kind.TENSOR}),
    AttributeType.FLOATS: ("a list of numbers", {Kind.LIST, Kind.TENSOR}),
    AttributeType.STRINGS: ("a list of strings", {Kind.LIST}),
    AttributeType.GRAPH: ("a bound name or graph(...)", {Kind.GRAPH}),
    AttributeType.TENSOR: ("a constant", {Kind.NUMBER, Kind.TRUTH, Kind.LIST, Kind.TENSOR}),
}


@dataclass
class Arguments:
    named: dict[str, syntax.Expr] = field(default_factory=dict)
    variadic: list[syntax.Expr] = field(default_factory=list)
    spread: list[syntax.Keyword] = field(default_factory=list)
    wildcard: syntax.Star | None = None  # `*_` or `*xs?` in a pattern, for the inputs that are left


def assign(
    call: syntax.Invocation, signature: Signature, in_pattern: bool = False, complete: bool = True
) -> Arguments:
    found = Arguments()
    position, after_keyword = 0, False
    for argument in call.arguments:
        if isinstance(argument, syntax.Keyword):
            after_keyword = True
            if argument.name is None:
                found.spread.append(argument)
            else:
                _give(found, _parameter_name(argument, signature), argument.value, argument)
        elif (bare := _bare_name(argument)) in signature.attributes:
            _give(found, bare, argument, argument)
        elif after_keyword:
            raise mistake(argument.span, "an input stands after a keyword", "move it forward")
        elif found.wildcard:
            message = f"an input stands after {found.wildcard.span.brief}"
            raise mistake(argument.span, message, "give it by keyword")
        elif in_pattern and _is_wildcard(argument, signature.inputs[position:]):
            found.wildcard = argument
        elif (port := _port(signature, position, argument)).variadic:
            found.variadic.append(argument)
        else:
            _give(found, port.name, argument, argument)
            position += 1
    for port in signature.inputs if complete and not found.wildcard else ():
        if not (port.optional or (found.variadic if port.variadic else port.name in found.named)):
            message = f"{signature} needs its input {port.name}"
            raise mistake(call.span, message, _inputs_of(signature))
    return found


def assign_definition(
    call: syntax.Invocation, definition: syntax.Definition
) -> dict[str, syntax.Expr]:
    names = [parameter.name for parameter in definition.parameters]
    usage = f"it is {definition.name.name}({', '.join(names)})"
    found = Arguments()
    for position, argument in enumerate(call.arguments):
        if isinstance(argument, syntax.Keyword) and argument.name in names:
            _give(found, str(argument.name), argument.value, argument)
        elif isinstance(argument, syntax.Keyword | syntax.Star) or position >= len(names):
            raise mistake(argument.span, f"{definition.name.name} has no such parameter", usage)
        else:
            _give(found, names[position], argument, argument)
    if missing := [name for name in names if name not in found.named]:
        raise mistake(call.span, f"{definition.name.name} needs {missing[0]}", usage)
    return found.named


def check_kind(term: Term, parameter: Port | Attribute | None) -> None:
    """Reject a value that this parameter can never take."""
    if term.kind in (Kind.ANY, Kind.NONE):
        return
    if isinstance(parameter, Attribute):
        wanted, kinds = _ATTRIBUTE_KINDS.get(parameter.type, ("a bound name", set()))
        fractional = isinstance(term, Literal) and isinstance(term.value, float)
        if term.kind not in kinds or (fractional and parameter.type == AttributeType.INT):
            listed = Kind.LIST in kinds and term.kind is not Kind.LIST
            mend = f"write [{term.span.brief}]" if listed else f"give {wanted}"
            what = "a fraction" if fractional else term.kind.value
            raise mistake(term.span, f"{parameter.name} takes {wanted}, not {what}", mend)
    elif isinstance(parameter, Port):
        takes_text = DataType.STRING in (parameter.element_types or [DataType.STRING])
        if term.kind in (Kind.TYPE, Kind.RECORD, Kind.GRAPH) or (
            term.kind is Kind.STRING and not takes_text
        ):
            message = f"{parameter.name} takes a tensor, not {term.kind.value}"
            raise mistake(term.span, message, "attributes are given by keyword")


def _is_wildcard(argument: syntax.Expr, ports: tuple[Port, ...]) -> TypeGuard[syntax.Star]:
    """In the place of a variadic input, `*_` is an ordinary run."""
    if not isinstance(argument, syntax.Star):
        return False
    if _bare_name(argument.operand) == "_":
        return not (ports and ports[0].variadic)
    return bool(name_of_remaining_inputs(argument))


def name_of_remaining_inputs(star: syntax.Star) -> str:
    """The `xs` of `*xs?`; empty for any other run."""
    name = _bare_name(star.operand) if isinstance(star.operand, syntax.Optional) else ""
    return "" if name == "_" else name


def _bare_name(argument: syntax.Expr) -> str:
    if isinstance(argument, syntax.Optional):
        argument = argument.operand
    return argument.name if isinstance(argument, syntax.Name) and argument.is_plain else ""


def _give(found: Arguments, name: str, value: syntax.Expr, place: syntax.Syntax) -> None:
    if name in found.named:
        raise mistake(place.span, f"{name} is given twice", "remove one")
    found.named[name] = value


def _parameter_name(keyword: syntax.Keyword, signature: Signature) -> str:
    name = str(keyword.name)
    if signature.takes_any_attribute:
        return name
    names = [
        n for n, parameter in signature.parameters.items() if parameter is not signature.variadic
    ]
    # Schemas capitalize some inputs (TopK's K), which rules need not copy.
    for candidate in (name, name.upper()):
        if candidate in names:
            return candidate
    mend = nearest(name, names) or f"it has {', '.join(names) or 'none'}"
    raise mistake(keyword.span, f"{signature} has no attribute or input {name}", mend)


def _port(signature: Signature, position: int, argument: syntax.Expr) -> Port:
    bare = _bare_name(argument)
    if position >= len(signature.inputs):
        mend = nearest(bare, signature.attributes) or _inputs_of(signature)
        raise mistake(argument.span, f"too many inputs for {signature}", mend)
    port = signature.inputs[position]
    if isinstance(argument, syntax.Star) and not port.variadic:
        message = f"{signature} takes no run of inputs here"
        raise mistake(argument.span, message, _inputs_of(signature))
    if port.optional and not port.variadic and bare != port.name and bare in signature.parameters:
        message = f"{bare} stands where {signature} takes {port.name}"
        raise mistake(argument.span, message, f"write {bare}={bare}")
    return port


def _inputs_of(signature: Signature) -> str:
    marked = (
        f"{'*' if p.variadic else ''}{p.name}{'?' if p.optional else ''}" for p in signature.inputs
    )
    return f"its inputs are ({', '.join(marked)})"
