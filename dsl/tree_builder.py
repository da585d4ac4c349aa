"""Makes the syntax tree from lark's reductions: one method for each rule of the grammar."""

import ast
import warnings
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from lark import Token, Transformer

from . import syntax as s
from .diagnostics import mistake
from .source import Span

# The text being parsed. Lark's offsets count from its start.
parsing: ContextVar[Span] = ContextVar("parsing")

Parts = list[Any]


def _span(first: Any, last: Any = None) -> Span:
    block, last = parsing.get(), first if last is None else last
    start = block.start + (first.start_pos or 0) if type(first) is Token else first.span.start
    end = block.start + (last.end_pos or 0) if type(last) is Token else last.span.end
    return Span(block.source, start, end)


def _whole(parts: Parts) -> Span:
    """The last part may be the tuple that a `where` or a list of names makes."""
    return _span(parts[0], parts[-1][-1] if type(parts[-1]) is tuple else parts[-1])


def _nodes(parts: Parts) -> tuple[Any, ...]:
    return tuple(part for part in parts if type(part) is not Token)


def _names(parts: Parts) -> tuple[s.Name, ...]:
    tokens = (part for part in parts if type(part) is Token and part.type == "NAME")
    return tuple(s.Name(_span(token), str(token)) for token in tokens)


def _clauses(parts: Parts) -> tuple[Any, ...]:
    """Flatten, since one `where` may name several things."""
    return tuple(clause for part in parts for clause in (part if type(part) is tuple else [part]))


def _string(token: Token) -> s.String:
    try:
        with warnings.catch_warnings(action="ignore"):
            value: str = ast.literal_eval(token)
        value.encode()
    except (SyntaxError, ValueError):
        raise mistake(_span(token), "this string has a bad escape", "write \\ as \\\\") from None
    return s.String(_span(token), value)


def _integer(token: Token) -> int:
    if not token.isdigit() or len(token) > 18:
        raise mistake(_span(token), "expected a whole number", "write one such as 13")
    return int(token)


class TreeBuilder(Transformer[Token, Any]):
    def rule(self, parts: Parts) -> s.Rule:
        named = type(parts[0]) is Token
        pattern, replacement, *clauses = _nodes(parts)
        name = str(parts[1]) if named else None
        return s.Rule(_whole(parts), name, pattern, replacement, _clauses(clauses))

    def query(self, parts: Parts) -> s.Rule:
        return s.Rule(_whole(parts), None, parts[0], None, _clauses(parts[1:]))

    def include(self, parts: Parts) -> s.Include:
        return s.Include(_whole(parts), _string(parts[1]))

    def python_import(self, parts: Parts) -> s.Import:
        return s.Import(_whole(parts), _string(parts[1]), _names(parts))

    def definition(self, parts: Parts) -> s.Definition:
        name, *parameters = _names(parts)
        body, *clauses = _nodes(parts)
        return s.Definition(_whole(parts), name, tuple(parameters), body, _clauses(clauses))

    def declaration(self, parts: Parts) -> s.Declaration:
        name, *rest = _nodes(parts)
        parameters = tuple(part for part in rest if isinstance(part, s.Parameter))
        outputs, *clauses = rest[len(parameters) :]
        return s.Declaration(_whole(parts), name, parameters, outputs, _clauses(clauses))

    def pass_item(self, parts: Parts) -> s.PassItem:
        return s.PassItem(_whole(parts), _names(parts)[0], *_nodes(parts))

    def phase(self, parts: Parts) -> s.PhaseStart:
        return s.PhaseStart(_whole(parts), "".join(parts[1:]))

    def acceptance(self, parts: Parts) -> s.Acceptance:
        return s.Acceptance(_whole(parts), _nodes(parts))

    def opset_range(self, parts: Parts) -> s.OpsetRange:
        return s.OpsetRange(_whole(parts), _integer(parts[2]), _integer(parts[-1]))

    def opset_move(self, parts: Parts) -> s.OpsetMove:
        at = parts.index("if")
        return s.OpsetMove(_whole(parts), self.opset_range(parts[:at]), self.rejection(parts[at:]))

    def rejection(self, parts: Parts) -> s.Rejection:
        nodes = _clauses(list(_nodes(parts)))
        patterns = tuple(node for node in nodes if not isinstance(node, s.Clause))
        return s.Rejection(_whole(parts), patterns, nodes[len(patterns) :], str(parts[0]))

    def fallback_domains(self, parts: Parts) -> s.FallbackDomains:
        return s.FallbackDomains(_whole(parts), _nodes(parts))

    def runner(self, parts: Parts) -> s.Runner:
        return s.Runner(_whole(parts), parts[1])

    def parameter(self, parts: Parts) -> s.Parameter:
        target, *default = _nodes(parts)
        return s.Parameter(_whole(parts), target, *(_names(parts) or [None]), *(default or [None]))

    def means(self, parts: Parts) -> s.Means:
        return s.Means(_whole(parts), *_names(parts))

    def gives(self, parts: Parts) -> s.Gives:
        return s.Gives(_whole(parts), _names(parts)[0], parts[2] == "like", _nodes(parts))

    def alias(self, parts: Parts) -> s.Alias:
        return s.Alias(_whole(parts), _names(parts))

    def target(self, parts: Parts) -> s.Target:
        return s.Target(_whole(parts), _names(parts)[0].name, parts[-1] == "?", parts[0] == "*")

    def targets(self, parts: Parts) -> tuple[s.Target, ...]:
        return _nodes(parts)

    def when(self, parts: Parts) -> s.Condition:
        return s.Condition(_whole(parts), parts[0].value, parts[1], *(x.value for x in parts[3:]))

    assumes = within = when

    def where(self, parts: Parts) -> tuple[s.Where, ...]:
        return _nodes(parts)

    def naming(self, parts: Parts) -> s.Where:
        return s.Where(_span(parts[0][0], parts[2]), parts[0], parts[2])

    def family(self, parts: Parts) -> s.Family:
        return s.Family(_whole(parts), parts[1], parts[3])

    def flag(self, parts: Parts) -> s.Flag:
        return s.Flag(_whole(parts), str(parts[0]))

    purity = flag

    def case(self, parts: Parts) -> s.Case:
        if isinstance(parts[1], s.String):
            return s.Case(_whole(parts), parts[0].value, (), parts[1])
        return s.Case(_whole(parts), parts[0].value, _nodes(parts), None)

    def tensor_setting(self, parts: Parts) -> s.TensorSetting:
        name, element_type = _names(parts)
        lists = [part for part in parts if type(part) is list]
        brackets = lists[0] if lists else []
        sizes = tuple(size for size in brackets if type(size) is not Token)
        if ... in sizes and len(sizes) > 1:
            raise mistake(_whole(brackets), "`...` stands for a whole shape", "write [...]")
        value = parts[-1] if parts[-2] == "=" else None
        return s.TensorSetting(
            _span(parts[0], value or (brackets or parts)[-1]),
            name.name,
            parts[2].type == "CONST",
            element_type,
            None if ... in sizes else sizes,
            value,
        )

    def dimensions(self, parts: Parts) -> Parts:
        return parts

    def dimension(self, parts: Parts) -> Any:
        token = parts[0]
        return (
            _integer(token)
            if token.type == "NUMBER"
            else {"?": None, "...": ...}.get(token, str(token))
        )

    def conditional(self, parts: Parts) -> s.Conditional:
        return s.Conditional(_whole(parts), *parts[::2])

    def logic(self, parts: Parts) -> s.Logic:
        return s.Logic(_whole(parts), str(parts[1]), tuple(parts[::2]))

    def unary(self, parts: Parts) -> s.Unary:
        return s.Unary(_whole(parts), str(parts[0]), parts[1])

    def binary(self, parts: Parts) -> s.Binary:
        return s.Binary(_whole(parts), str(parts[1]), parts[0], parts[2])

    def comparator(self, parts: Parts) -> str:
        return " ".join(parts)

    def comparison(self, parts: Parts) -> s.Comparison:
        return s.Comparison(_whole(parts), tuple(parts[1::2]), tuple(parts[::2]))

    def alternatives(self, parts: Parts) -> s.Alternatives:
        return s.Alternatives(_whole(parts), tuple(parts[::2]))

    def optional(self, parts: Parts) -> s.Optional:
        return s.Optional(_whole(parts), parts[0])

    def index(self, parts: Parts) -> s.Index:
        return s.Index(_whole(parts), parts[0], _nodes(parts[1:]))

    def ellipsis(self, parts: Parts) -> s.OtherAxes:
        return s.OtherAxes(_whole(parts))

    def field(self, parts: Parts) -> s.Field:
        return s.Field(_whole(parts), parts[0], str(parts[2]))

    def record(self, parts: Parts) -> s.Record:
        return s.Record(_whole(parts), _nodes(parts))

    def slice(self, parts: Parts) -> s.Slice:
        bounds: list[s.Expr | None] = [None, None, None]
        colons = 0
        for part in parts:
            if type(part) is Token:
                colons += 1
            else:
                bounds[colons] = part
        return s.Slice(_whole(parts), *bounds)

    def number(self, parts: Parts) -> s.Number:
        text = parts[0].replace("_", "")
        if len(text) > 400:
            raise mistake(_whole(parts), "this number has too many digits")
        return s.Number(_whole(parts), int(text) if text.isdigit() else float(text))

    def string(self, parts: Parts) -> s.String:
        return _string(parts[0])

    def reference(self, parts: Parts) -> s.Name:
        if len(parts) == 1:
            return s.Name(_span(parts[0]), str(parts[0]))
        version = _integer(parts[-1]) if parts[-1].type == "NUMBER" else None
        path = [_string(parts[0]).value] if parts[0].type == "STRING" else []
        *path, name = [*path, *(name.name for name in _names(parts))]
        return s.Name(_whole(parts), name, ".".join(path), version)

    def call(self, parts: Parts) -> s.Invocation:
        return s.Invocation(_whole(parts), parts[0], _nodes(parts[1:]))

    def model_call(self, parts: Parts) -> s.ModelCall:
        match first := parts[0]:
            case s.Invocation(callee=name, arguments=(s.String() as path,)):
                if name.span.text == "model":
                    callee = s.Name(first.span, s.MODEL)
                    return s.ModelCall(_whole(parts), callee, _nodes(parts[1:]), path)
        raise mistake(_span(parts[1]), "unexpected `(`", 'only model("FILE") can be called')

    def quoted_keyword(self, parts: Parts) -> s.Keyword:
        return s.Keyword(_whole(parts), _string(parts[0]).value, parts[2])

    def parentheses(self, parts: Parts) -> s.Expr:
        if len(parts) == 3 and not isinstance(parts[1], s.Star):
            return self.group(parts)
        return s.List(_whole(parts), _nodes(parts), parenthesized=True)

    def group(self, parts: Parts) -> s.Expr:
        inner: s.Expr = parts[1]
        return replace(inner, span=_whole(parts))

    def star(self, parts: Parts) -> s.Star:
        return s.Star(_whole(parts), parts[1])

    def keyword(self, parts: Parts) -> s.Keyword:
        if parts[0] == "**":
            return s.Keyword(_whole(parts), None, parts[1])
        value = parts[2] if len(parts) > 1 else _names(parts)[0]
        return s.Keyword(_whole(parts), str(parts[0]), value)

    value_setting = entry = keyword

    def generator(self, parts: Parts) -> s.Comprehension:
        return s.Comprehension(_whole(parts), parts[0], tuple(parts[1:]))

    def loop(self, parts: Parts) -> s.Loop:
        return s.Loop(_whole(parts), parts[1], parts[3], tuple(parts[5::2]))

    def list_display(self, parts: Parts) -> s.List:
        return s.List(_whole(parts), _nodes(parts))
