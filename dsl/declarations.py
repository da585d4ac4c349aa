"""Checks `op` declarations, and `def`s that no rule calls."""

from typing import Any

from onnx_ir import AttributeType

from onnx_rules.rules import ROOT

from . import syntax as s
from .arguments import assign, assign_definition, check_kind
from .builtins import CONSTANTS, LITERALS
from .diagnostics import mistake, nearest
from .rules import Declaration
from .scope import Definition, FileScope, Findings, Scope, check_variable
from .signatures import Attribute, Port, PythonFunction, Signature, versions
from .term_checker import TermChecker
from .terms import Apply, Kind, ListOf, Literal, Term, Variable

ATTRIBUTE_TYPES = {
    name: AttributeType[name.upper()]
    for name in ("int", "float", "string", "ints", "floats", "strings", "tensor", "graph")
}


def declared_signature(item: s.Declaration, file: FileScope, findings: Findings) -> Signature:
    name = item.name
    states_results = any(isinstance(clause, s.Gives) for clause in item.clauses)
    if versions(name.domain, name.name) and not (name.domain and states_results):
        raise mistake(name.span, f"onnx defines {name.name} already", "remove the declaration")
    _no_repeats([(parameter.target.name, parameter) for parameter in item.parameters])
    inputs = [parameter.target for parameter in item.parameters if parameter.type is None]
    for ports in (inputs, list(item.outputs)):
        if runs := [port for port in ports[:-1] if port.run]:
            raise mistake(runs[0].span, "a run comes last", "move it to the end")
    values = TermChecker(Scope(file), findings, {})
    attributes = [_attribute(p, p.type, values) for p in item.parameters if p.type is not None]
    return Signature(
        name.domain,
        name.name,
        name.version or 1,
        tuple(Port(port.name, port.optional, port.run) for port in inputs),
        {attribute.name: attribute for attribute in attributes},
        tuple(Port(port.name, port.optional, port.run) for port in item.outputs),
        has_schema=False,
        means=_meaning(item, file),
    )


def _meaning(item: s.Declaration, file: FileScope) -> PythonFunction | None:
    names = [clause.function for clause in item.clauses if isinstance(clause, s.Means)]
    _no_repeats([("`means`", name) for name in names])
    for name in names:
        if isinstance(function := file.callables.get(("", name.name)), PythonFunction):
            return function
        mend = f'add: from "file.py" import {name.name}'
        raise mistake(name.span, f"{name.name} is not an imported function", mend)
    return None


def check_statements(
    item: s.Declaration, signature: Signature, file: FileScope, findings: Findings
) -> list[Declaration]:
    """What an `op` states of its results; nothing if it only gives the signature."""
    findings.begin_rule()
    scope = Scope(file)
    scope.add_wheres(item.clauses, signature.parameters)
    kinds = {port.name: Kind.LIST if port.variadic else Kind.TENSOR for port in signature.inputs}
    names = {n: Variable(item.span, kinds.get(n, Kind.ANY), n) for n in signature.parameters}
    terms = TermChecker(scope, findings, names)
    stated = [clause for clause in item.clauses if isinstance(clause, s.Gives)]
    _no_repeats([(gives.output.name, gives.output) for gives in stated])
    results = {gives.output.name: _result(gives, signature, terms) for gives in stated}
    guards = tuple(terms.condition(c.value) for c in item.clauses if isinstance(c, s.Condition))
    for where in scope.wheres.values():
        terms.where(where)
    pure = any(isinstance(clause, s.Flag) for clause in item.clauses)
    is_shipped = item.span.source.folder.is_relative_to(ROOT)
    return (
        [Declaration(signature, is_shipped, pure, guards, results)]
        if pure or guards or results
        else []
    )


def _result(gives: s.Gives, signature: Signature, terms: TermChecker) -> tuple[Term, Term | None]:
    outputs = [port.name for port in signature.outputs]
    if gives.output.name not in outputs:
        message = f"{signature} has no output {gives.output.name}"
        raise mistake(gives.output.span, message, f"it gives {', '.join(outputs)}")
    values = [terms.check(value) for value in gives.values]
    for value, kind in zip(
        values, [Kind.TENSOR] if gives.is_like else [Kind.TYPE, Kind.LIST], strict=False
    ):
        if value.kind not in (kind, Kind.ANY):
            mend = "write `gives y like TENSOR`, or `gives y: TYPE, SHAPE`"
            raise mistake(value.span, f"expected {kind.value}, not {value.kind.value}", mend)
    first, shape = values[0], values[-1] if len(values) > 1 else None
    if gives.is_like:
        shape = Apply(first.span, Kind.LIST, "shape", (first,))
    return Apply(first.span, Kind.TYPE, "dtype", (first,)), shape


def check_definition(definition: Definition, findings: Findings) -> None:
    """Find what is wrong on either side of a rule. The rest shows where it is called."""
    item = definition.syntax
    _no_repeats([(parameter.name, parameter) for parameter in item.parameters])
    for parameter in item.parameters:
        check_variable(parameter.span, parameter.name)
    scope = Scope(definition.file)
    scope.add_wheres(item.clauses, [parameter.name for parameter in item.parameters])
    parts = list(s.walk(item.body, *item.clauses))
    known = {"_", "opset", *LITERALS, *CONSTANTS, *(p.name for p in item.parameters)}
    known |= {part.name for part in parts if isinstance(part, s.Target)}
    known |= {name for part in parts if isinstance(part, s.Invocation) for name in _bound_by(part)}
    for part in parts:
        with findings.collecting():
            if isinstance(part, s.Invocation):
                callee = scope.callee(part.callee)
                if isinstance(callee, Signature):
                    assign(part, callee, in_pattern=True)
                elif isinstance(callee, Definition):
                    assign_definition(part, callee.syntax)
            elif isinstance(part, s.Name) and part.name[0].islower():
                if not known.isdisjoint((part.name, part.domain.partition(".")[0])):
                    continue
                raise mistake(
                    part.span, f"{part.name} is not bound", "make it a parameter of the `def`"
                )


def _bound_by(call: s.Invocation) -> list[str]:
    """The names that a built-in brings in for its other arguments."""
    match call.callee.name, call.arguments:
        case "fold" | "accumulate", arguments:
            return [str(a.name) for a in arguments if isinstance(a, s.Keyword)]
        case "graph", (inputs, *_):
            return [part.name for part in s.walk(inputs) if isinstance(part, s.Name)]
    return []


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
