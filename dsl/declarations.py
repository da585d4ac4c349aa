"""Checks `op` declarations, and `def`s that no rule calls."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from onnx_ir import AttributeType

from . import syntax as s
from .arguments import assign, assign_definition, check_kind
from .builtins import CONSTANTS, LITERALS
from .diagnostics import mistake, nearest
from .scope import Definition, FileScope, Findings, Scope, check_variable
from .signatures import Attribute, Port, PythonFunction, Signature, versions
from .term_checker import TermChecker
from .terms import ListOf, Literal, Term

ATTRIBUTE_TYPES = {
    name: AttributeType[name.upper()]
    for name in ("int", "float", "string", "ints", "floats", "strings", "tensor", "graph")
}


def declared_signature(item: s.Declaration, file: FileScope, findings: Findings) -> Signature:
    name = item.name
    if versions(name.domain, name.name):
        raise mistake(name.span, f"onnx defines {name.name} already", "remove the declaration")
    _no_repeats([(parameter.target.name, parameter) for parameter in item.parameters])
    inputs = [parameter.target for parameter in item.parameters if parameter.type is None]
    for ports in (inputs, list(item.outputs)):
        if runs := [port for port in ports[:-1] if port.run]:
            raise mistake(runs[0].span, "a run comes last", "move it to the end")
    values = TermChecker(Scope(file), findings, {})
    attributes = [_attribute(p, p.type, values) for p in item.parameters if p.type is not None]
    means = item.means and file.callables.get(("", item.means.name))
    if item.means and not isinstance(means, PythonFunction):
        mend = f'add: from "file.py" import {item.means.name}'
        raise mistake(item.means.span, f"{item.means.name} is not an imported function", mend)
    return Signature(
        name.domain,
        name.name,
        name.version or 1,
        tuple(Port(port.name, port.optional, port.run) for port in inputs),
        {attribute.name: attribute for attribute in attributes},
        tuple(Port(port.name, port.optional, port.run) for port in item.outputs),
        has_schema=False,
        means=means if isinstance(means, PythonFunction) else None,
    )


def check_definition(definition: Definition, findings: Findings) -> None:
    """Find what is wrong on either side of a rule. The rest shows where it is called."""
    item = definition.syntax
    _no_repeats([(parameter.name, parameter) for parameter in item.parameters])
    for parameter in item.parameters:
        check_variable(parameter.span, parameter.name)
    scope = Scope(definition.file)
    scope.add_wheres(item.clauses, [parameter.name for parameter in item.parameters])
    parts = list(_walk(item.body, *item.clauses))
    known = {"_", "opset", *LITERALS, *CONSTANTS, *(p.name for p in item.parameters)}
    known |= {part.name for part in parts if isinstance(part, s.Target)}
    for part in parts:
        with findings.collecting():
            if isinstance(part, s.Call):
                callee = scope.callee(part.callee)
                if isinstance(callee, Signature):
                    assign(part, callee)
                elif isinstance(callee, Definition):
                    assign_definition(part, callee.syntax)
            elif isinstance(part, s.Name) and part.name not in known and part.name[0].islower():
                raise mistake(
                    part.span, f"{part.name} is not bound", "make it a parameter of the `def`"
                )


def _walk(*roots: s.Syntax) -> Iterator[s.Syntax]:
    stack: list[Any] = list(roots)
    while stack:
        part = stack.pop()
        if isinstance(part, tuple):
            stack += part
        elif isinstance(part, s.Syntax):
            yield part
            stack += (getattr(part, f.name) for f in fields(part) if f.name != "callee")


def _no_repeats(parameters: list[tuple[str, s.Syntax]]) -> None:
    seen = set()
    for name, place in parameters:
        if name in seen:
            raise mistake(place.span, f"{name} is defined twice", "rename one")
        seen.add(name)


def _attribute(parameter: s.Parameter, type_name: s.Name, values: TermChecker) -> Attribute:
    target = parameter.target
    if type_name.name not in ATTRIBUTE_TYPES:
        mend = nearest(type_name.name, ATTRIBUTE_TYPES) or f"use {', '.join(ATTRIBUTE_TYPES)}"
        raise mistake(type_name.span, f"unknown attribute type {type_name.name}", mend)
    kind = ATTRIBUTE_TYPES[type_name.name]
    if parameter.default is None:
        return Attribute(target.name, kind, required=not target.optional)
    default = values.check(parameter.default)
    check_kind(default, Attribute(target.name, kind))
    return Attribute(target.name, kind, default=_written_out(default))


def _written_out(term: Term) -> Any:
    if isinstance(term, ListOf):
        return [_written_out(item) for item in term.items]
    if not isinstance(term, Literal):
        raise mistake(term.span, "a default is a literal", "write the value out")
    return term.value
