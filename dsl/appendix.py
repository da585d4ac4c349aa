"""Checks `NAME, ... = EXPR`, in which the free names are those of a model's tensors."""

import re
from dataclasses import dataclass

from . import syntax as s
from . import terms as t
from .arguments import assign
from .builtins import CONSTANTS, LITERALS
from .coercions import as_list
from .diagnostics import RuleError, mistake
from .parser import parse_query
from .scope import FileScope, Findings, LimitError, Scope
from .signatures import Port, Signature
from .source import Source, Span
from .term_checker import Locals, TermChecker
from .terms import Kind, Term

_NAME = r""""[^"\n]+"|'[^'\n]+'|[^\s,="'()]+"""
_HEAD = re.compile(rf"\s*((?:{_NAME})(?:\s*,\s*(?:{_NAME}))*)\s*=(?![=>])")
_WORDS = {*LITERALS, *CONSTANTS, "opset", "True", "False", "None"}


@dataclass(frozen=True)
class Appendix:
    names: tuple[str, ...]  # "" for a result that is skipped
    term: Term
    reads: tuple[str, ...]
    models: tuple[str, ...]  # the paths in `model(...)`, as they are written


def check_appendix(source: Source) -> Appendix:
    head = _HEAD.match(source.text)
    written = re.findall(_NAME, head[1]) if head else []
    names = tuple(
        "" if name == "_" else name[1:-1] if name[0] in "\"'" else name for name in written
    )
    if not (head and any(names)):
        whole = Span(source, 0, len(source.text))
        raise mistake(whole, "expected NAME = EXPR", "such as label = ArgMax(logits, axis=-1)")
    findings, scope, query = Findings(), Scope(FileScope()), _parsed(source, head.end())
    for clause in (clause for clause in query.clauses if not isinstance(clause, s.Where)):
        raise mistake(clause.span, "`when` is for rules", "write A if COND else B")
    scope.add_wheres(query.clauses)
    checker = _ModelTerms(scope, findings)
    try:
        term = findings.tensors.of(checker.check(query.pattern))
        for where in scope.wheres.values():
            checker.where(where)
    except LimitError as error:
        findings.errors[error.diagnostic] = None
    if findings.errors:
        raise RuleError(list(findings.errors))
    if term.kind in (Kind.TYPE, Kind.NONE):
        raise mistake(term.span, f"an output is a tensor, not {term.kind.value}", "quote the name")
    term = as_list(term, len(names)) if names[1:] else term
    return Appendix(names, term, tuple(checker.reads), tuple(checker.models))


def _parsed(source: Source, start: int) -> s.Rule:
    try:
        return parse_query(source, start)
    except RuleError as error:
        (found,) = error.diagnostics
        if not found.message.startswith("unexpected"):
            raise
        mend = f'{found.mend}; a tensor\'s name may need quotes, as in "/head/Conv_output_0"'
        raise mistake(found.span, found.message, mend) from None


class _ModelTerms(TermChecker):
    """A string names a tensor too, unless it is an attribute's value."""

    def __init__(self, scope: Scope, findings: Findings) -> None:
        super().__init__(scope, findings, {})
        self.reads: dict[str, None] = {}
        self.models: dict[str, None] = {}
        self._texts: set[Span] = set()

    def _term(self, expr: s.Expr, local: Locals) -> Term:
        if isinstance(expr, s.String) and expr.span not in self._texts:
            name = expr.value
        elif isinstance(expr, s.Name) and not self._is_own(expr.span.text, local):
            name = expr.span.text
        else:
            return super()._term(expr, local)
        self.reads[name] = None
        return t.Variable(expr.span, Kind.TENSOR, name)

    def _is_own(self, name: str, local: Locals) -> bool:
        return name in _WORDS or name in local or name in self._scope.wheres

    def _call(self, call: s.Invocation, local: Locals) -> Term:
        """A model's call is a function of four arguments.

        They are the number of outputs that are unpacked (or none), the path, the inputs that are
        given by position, and pairs of a name and an input.
        """
        if not isinstance(call, s.ModelCall):
            if call.callee.span.text == "model":
                raise mistake(call.span, "a model needs its inputs", 'write model("FILE")(a, b)')
            return super()._call(call, local)
        positional: list[s.Expr] = []
        pairs: dict[str, Term] = {}
        for argument in call.arguments:
            if not isinstance(argument, s.Keyword):
                if pairs:
                    raise mistake(argument.span, "this input follows a named one", "name it too")
                positional.append(argument)
            elif argument.name is None:
                raise mistake(argument.span, "only operators take **", "name each input")
            elif argument.name in pairs:
                raise mistake(argument.span, f"{argument.name} is given twice", "remove one")
            else:
                name = t.Literal(argument.span, Kind.STRING, argument.name)
                pair = name, self.check(argument.value, local)
                pairs[argument.name] = t.ListOf(argument.span, Kind.LIST, pair)
        self.models[call.path.value] = None
        arguments = (
            t.Literal(call.span, Kind.NONE, None),
            t.Literal(call.path.span, Kind.STRING, call.path.value),
            self._list(call, tuple(positional), local),
            t.ListOf(call.span, Kind.LIST, tuple(pairs.values())),
        )
        return t.Apply(call.span, Kind.TENSOR, s.MODEL, arguments)

    def _build(self, call: s.Invocation, signature: Signature, local: Locals) -> Term:
        for name, value in assign(call, signature).named.items():
            if not isinstance(signature.parameters.get(name), Port):
                items = value.items if isinstance(value, s.List) else (value,)
                self._texts.update(item.span for item in items)
        return super()._build(call, signature, local)
