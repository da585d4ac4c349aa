"""Checks the left side of a rule, writing out its `def`s and `where`s."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from onnx_ir import AttributeType

from . import patterns as p
from . import syntax as s
from .arguments import assign, assign_definition, check_kind, name_of_remaining_inputs
from .builtins import LITERALS, TYPED_CONSTANTS
from .coercions import ARITHMETIC, COMPARISONS, LOGIC
from .diagnostics import mistake
from .dotted_names import suggestion
from .frames import Frame, binds_item, entry_of, names_operator, record_to_bind
from .scope import Definition, Findings, Scope, check_variable
from .signatures import Attribute, Port, Signature, signature
from .term_checker import TermChecker
from .terms import Kind, ListOf, Literal, RecordOf, Spread, Term, Variable

_KINDS = {
    AttributeType.INT: Kind.NUMBER,
    AttributeType.FLOAT: Kind.NUMBER,
    AttributeType.STRING: Kind.STRING,
    AttributeType.INTS: Kind.LIST,
    AttributeType.FLOATS: Kind.LIST,
    AttributeType.STRINGS: Kind.LIST,
}


@dataclass(frozen=True)
class _Slot:
    """Where a pattern stands: nodes can occur only in a tensor's place."""

    kind: Kind = Kind.TENSOR
    parameter: Port | Attribute | None = None


class PatternChecker:
    def __init__(self, scope: Scope, findings: Findings, lenient: bool = False) -> None:
        """A `lenient` pattern ignores the inputs, attributes and outputs that it does not name."""
        self._lenient = lenient
        self._may_be_name = lenient
        self._findings = findings
        self._top = Frame(scope)
        self._calls = itertools.count(1)
        self._values: list[tuple[p.Equals, s.Expr, Frame, _Slot]] = []
        self._input_runs: list[tuple[p.Siblings, s.Loop]] = []
        self.run_names: dict[str, Term] = {}  # those that each input of a run binds anew
        self.bound: dict[str, Term] = {}

    def roots(self, expr: s.Expr, is_guarded: bool = False) -> tuple[p.Pattern, ...]:
        """A pattern that `is_guarded` by a `when` may be a bare name."""
        self._may_be_name = self._lenient or (is_guarded and isinstance(expr, s.Name))
        parts = expr.items if isinstance(expr, s.List) and expr.items else (expr,)
        run = _sibling_run(parts[-1]) if len(parts) > 1 else None
        roots = tuple(self._root(part) for part in parts[: -1 if run else None])
        siblings = run and self._siblings(run)
        outer, self.bound = self.bound, self.run_names | self.bound
        # Values come last, because they may read names that are bound further on.
        for pattern, value, frame, slot in self._values:
            checker = self._terms(frame)
            pattern.value = checker.check(value)
            with self._findings.collecting():
                checker.check_argument(pattern.value, slot.parameter)
        for each, loop in self._input_runs:
            each.conditions = tuple(map(self._terms(self._top).condition, loop.conditions))
        self.bound = outer
        if not (run and siblings):
            return roots
        siblings.conditions = tuple(map(self._terms(self._top).condition, run.loops[0].conditions))
        self.bound = {name: term for name, term in self.bound.items() if name not in siblings.own}
        return *roots, siblings

    def _siblings(self, run: s.Comprehension) -> p.Siblings:
        loop, shared = run.loops[0], set(self.bound)
        pattern = self._root(run.element)
        own, rows = frozenset(self.bound) - shared, self._rows_of(run, "siblings")
        for target in (target for target in loop.targets if target.name not in own):
            message = f"{target.name} is no name of the sibling alone"
            raise mistake(target.span, message, "use it in the run's pattern, and in no other")
        self._bind(rows, rows.name, Kind.LIST)
        return p.Siblings(run.span, pattern, tuple(t.name for t in loop.targets), rows.name, own)

    def _input_run(self, run: s.Comprehension, frame: Frame, slot: _Slot) -> p.Siblings:
        loop, rows = run.loops[0], self._rows_of(run, "inputs")
        if frame is not self._top:
            raise mistake(run.span, "a `def` cannot match a run", "write it in the rule's pattern")
        columns, outer, named = tuple(t.name for t in loop.targets), self.bound, set(frame.named)
        self.bound = {name: term for name, term in outer.items() if name not in columns}
        pattern = self._pattern(run.element, frame, slot)
        for target in (target for target in loop.targets if target.name not in self.bound):
            raise mistake(
                target.span, f"the run's pattern does not bind {target.name}", "use it there"
            )
        # What is made of a name that differs from input to input differs too.
        varying = (part for part in p.walk(pattern) if _mentions(part, columns))
        own = frozenset(name for part in varying for name in p.names(part))
        self.run_names |= {name: self.bound[name] for name in own if name in self.bound}
        self.bound = outer | {name: term for name, term in self.bound.items() if name not in own}
        for name in own - named:
            frame.named.pop(name, None)
        self._bind(rows, rows.name, Kind.LIST)
        self._input_runs.append(
            (each := p.Siblings(run.span, pattern, columns, rows.name, own), loop)
        )
        return each

    def _rows_of(self, run: s.Comprehension, what: str) -> s.Name:
        rows = run.loops[0].iterable
        if len(run.loops) > 1 or not isinstance(rows, s.Name) or rows.name in self.bound:
            message = f"a run of {what} has one `for`, which ends in a new name"
            raise mistake(run.loops[-1].span, message, "write [P for a, b in rows]")
        check_variable(rows.span, rows.name)
        return rows

    def _root(self, expr: s.Expr) -> p.Pattern:
        failures = self._findings.failures
        if _sibling_run(expr):
            message = "a run of siblings comes last, after a value that it shares a tensor with"
            raise mistake(expr.span, message, "write (P, *[Q for a in rows])")
        unmarked = expr.operand if isinstance(expr, s.Star | s.Optional) else expr
        root = self._pattern(unmarked, self._top, _Slot())
        is_node = all(isinstance(head, p.Node | p.Output) for head in p.heads(root))
        is_any_value = self._may_be_name and isinstance(root, p.Bind)
        if not (is_node or is_any_value) and failures == self._findings.failures:
            message = "a pattern must be an operator, or it would match everywhere"
            mend = "write something like Relu(x), or give a bare name a `when`"
            self._findings.add(mistake(expr.span, message, mend))
        return root

    def _pattern(self, expr: s.Expr, frame: Frame, slot: _Slot) -> p.Pattern:
        with self._findings.collecting():
            self._findings.enter(expr.span)
            pattern = self._dispatch(expr, frame, slot)
            self._findings.leave()
            return pattern
        self._bind_loosely(expr)
        return p.Anything(expr.span)

    def _dispatch(self, expr: s.Expr, frame: Frame, slot: _Slot) -> p.Pattern:
        span = expr.span
        match expr:
            case s.Name() if record := record_to_bind(expr, frame, self.bound):
                return self._field(expr, record, slot)
            case s.Name() if self._lenient and names_operator(expr, frame):
                return self._node(s.Invocation(span, expr, ()), frame)
            case s.Name(is_plain=True):
                return self._name(expr, frame, slot)
            case s.Name() if found := entry_of(expr, frame):
                entry, home = found
                return self._shared(
                    f"{entry.name}#{entry.span.start}", entry.value, home, home, slot
                )
            case s.Index() if slot.kind is Kind.TENSOR and len(expr.indices) > 1:
                mend = "write Slice(x, starts, ends, axes) or Gather(x, indices, axis)"
                raise mistake(span, "a subscript cannot be matched against a graph", mend)
            case s.Alternatives():
                return p.Either(span, tuple(self._pattern(o, frame, slot) for o in expr.options))
            case s.Optional():
                parameter = slot.parameter
                if isinstance(parameter, Port) and not (parameter.optional or parameter.variadic):
                    raise mistake(span, f"{parameter.name} is not optional", "drop the ?")
                return p.Maybe(span, self._pattern(expr.operand, frame, slot))
            case s.Star():
                raise mistake(span, "a run can stand only among inputs or list items", "drop the *")
            case s.List() if any(binds_item(item, frame) for item in expr.items):
                check_kind(Literal(span, Kind.LIST, None), slot.parameter)
                return p.Items(span, self._sequence(expr.items, frame, _Slot(Kind.ANY)))
            case s.Invocation() if isinstance(
                callee := frame.scope.callee(expr.callee), Definition
            ):
                inner = self._enter(expr, callee, frame)
                return self._pattern(callee.syntax.body, inner, slot)
        if slot.kind is Kind.TENSOR and isinstance(expr, s.Name) and suggestion(expr.span.text):
            message = f"{expr.span.text} cannot be matched against a graph"
            raise mistake(
                span, message, f"bind a name, and in `when` write {suggestion(span.text)}"
            )
        if slot.kind is Kind.TENSOR and self._is_graph(expr, frame):
            return self._node(expr, frame)
        value = p.Equals(span, Literal(span, Kind.ANY, None), s.is_approximate(expr))
        value.typed = isinstance(expr, s.Invocation) and any(
            frame.scope.callee(expr.callee) == name for name in TYPED_CONSTANTS
        )
        self._values.append((value, expr, frame, slot))
        return value

    def _name(self, expr: s.Name, frame: Frame, slot: _Slot) -> p.Pattern:
        name = expr.name
        if name == "_":
            return p.Anything(expr.span)
        if name in frame.arguments and frame.caller:
            return self._shared(name, frame.arguments[name], frame, frame.caller, slot)
        if name in frame.scope.members:
            return self._pattern(frame.scope.members[name], Frame(Scope(frame.scope.file)), slot)
        if name in LITERALS:
            literal = Literal(expr.span, *LITERALS[name])
            check_kind(literal, slot.parameter)
            return p.Equals(expr.span, literal)
        if where := frame.scope.wheres.get(name):
            if where.unpacks:
                return self._output(expr, where, frame)
            return self._shared(name, where.value, frame, frame, slot)
        check_variable(expr.span, name)
        if frame.definition:
            raise mistake(expr.span, f"{name} is not bound", "make it a parameter of the `def`")
        self._bind(expr, name, slot.kind)
        return p.Bind(expr.span, name)

    def _field(self, expr: s.Name, record: s.Name, slot: _Slot) -> p.Pattern:
        """Bind the variable `record.field`, and add it to the record."""
        if record.name == "_":
            return p.Anything(expr.span)
        check_variable(record.span, record.name)
        name, so_far = f"{record.name}.{expr.name}", self.bound.get(record.name)
        self._bind(expr, name, slot.kind)
        entries = dict(so_far.entries if isinstance(so_far, RecordOf) else ())
        entries[expr.name] = self.bound[name]
        self.bound[record.name] = RecordOf(record.span, Kind.RECORD, tuple(entries.items()))
        self._findings.dotted.fields.add(expr.name)
        return p.Bind(expr.span, name)

    def _shared(
        self, name: str, value: s.Expr, owner: Frame, home: Frame, slot: _Slot
    ) -> p.Pattern:
        """A `where` name or a `def`'s parameter: one value, however often it is used."""
        if name in owner.named:
            if known := owner.named[name]:
                return known
            raise mistake(value.span, f"`where` goes round in a cycle at {name}", "rename one use")
        owner.named[name] = None
        pattern = self._pattern(value, home, slot)
        del owner.named[name]
        if _is_open(pattern):
            pattern = owner.named[name] = p.Named(pattern.span, name + owner.suffix, pattern)
            self._bind(value, name + owner.suffix, slot.kind)
        return pattern

    def _output(self, expr: s.Name, where: s.Where, frame: Frame) -> p.Pattern:
        if expr.name not in frame.named:
            frame.named |= dict.fromkeys(target.name for target in where.targets)
            node = self._pattern(where.value, frame, _Slot())
            outputs = tuple(
                p.OutputName(None if t.name == "_" else t.name + frame.suffix, t.optional, t.run)
                for t in where.targets
            )
            for index, output in enumerate(outputs):
                frame.named[where.targets[index].name] = p.Anything(where.span)
                if output.name:
                    self._bind(where, output.name, Kind.LIST if output.run else Kind.TENSOR)
            if isinstance(node, p.Anything):
                return node
            node = _with_outputs(node, outputs, where)
            for index, target in enumerate(where.targets):
                frame.named[target.name] = p.Output(target.span, node, index)
        if pattern := frame.named[expr.name]:
            return pattern
        raise mistake(expr.span, f"`where` goes round in a cycle at {expr.name}", "rename one use")

    def _node(self, expr: s.Expr, frame: Frame) -> p.Pattern:
        match expr:
            case s.Invocation() if isinstance(callee := frame.scope.callee(expr.callee), Signature):
                return self._operator(expr, callee, frame)
            case s.Binary(operator=operator) if operator in ARITHMETIC:
                name, operands = ARITHMETIC[operator], [expr.left, expr.right]
            case s.Unary(operator="-" | "not"):
                name, operands = "Neg" if expr.operator == "-" else "Not", [expr.operand]
            case s.Comparison(operators=("!=",)):
                name, operands = "Not", [s.Comparison(expr.span, ("==",), expr.operands)]
            case s.Comparison(operators=(operator,)) if operator in COMPARISONS:
                name, operands = COMPARISONS[operator], list(expr.operands)
            case s.Logic(operands=(*first, last)):
                left = first[0] if len(first) == 1 else replace(expr, operands=tuple(first))
                name, operands = LOGIC[expr.operator], [left, last]
            case _:
                mend = "call an operator such as Mod, or move the test to `when`"
                raise mistake(expr.span, "this cannot be matched against a graph", mend)
        standard = signature("", name)
        assert standard
        arguments = tuple(
            (port.name, self._pattern(operand, frame, _Slot(Kind.TENSOR, port)))
            for port, operand in zip(standard.inputs, operands, strict=True)
        )
        return p.Node(expr.span, standard, arguments)

    def _operator(self, call: s.Invocation, operator: Signature, frame: Frame) -> p.Node:
        given = assign(call, operator, in_pattern=True, complete=not self._lenient)
        if self._lenient:
            given.wildcard = s.Star(call.span, s.Name(call.span, "_"))
            given.spread = given.spread or [s.Keyword(call.span, None, given.wildcard.operand)]
        arguments = []
        for name, value in given.named.items():
            parameter = operator.parameters.get(name)
            kind = Kind.TENSOR if isinstance(parameter, Port) else Kind.ANY
            if isinstance(parameter, Attribute):
                kind = _KINDS.get(parameter.type, Kind.ANY)
            arguments.append((name, self._pattern(value, frame, _Slot(kind, parameter))))
        variadic = self._sequence(given.variadic, frame, _Slot(Kind.TENSOR, operator.variadic))
        if given.wildcard and name_of_remaining_inputs(given.wildcard):
            ports = [port for port in operator.inputs if port.name not in given.named]
            for port, part in self._remaining_inputs(given.wildcard, ports, frame):
                if port.variadic:
                    variadic += (part,)
                else:
                    arguments.append((port.name, part))
        elif given.wildcard:
            anything = p.Maybe(given.wildcard.span, p.Anything(given.wildcard.span))
            for port in (port for port in operator.inputs if port.name not in given.named):
                if not port.variadic:
                    arguments.append((port.name, anything if port.optional else anything.pattern))
                elif not any(isinstance(part, p.Run) for part in variadic):
                    variadic += (p.Run(anything.span, None),)
        if len(given.spread) > 1:
            raise mistake(given.spread[1].span, "one ** takes all the rest", "remove this one")
        rest = None
        for keyword in given.spread:
            rest = self._pattern(keyword.value, frame, _Slot(Kind.RECORD))
            if not isinstance(rest, p.Bind | p.Anything):
                raise mistake(keyword.span, "** needs a name of its own", "write **rest")
            self._findings.dotted.fields.update(operator.attributes)
            self._findings.dotted.has_open_rest |= operator.takes_any_attribute
        for name, attribute in operator.attributes.items():
            if attribute.required and name not in given.named and rest is None:
                message = f"every {operator} has {name}, so this pattern never matches"
                raise mistake(call.span, message, f"add {name}, or **_ to ignore it")
        assert rest is None or isinstance(rest, p.Bind | p.Anything)
        asks = given.named or given.variadic or not isinstance(rest, p.Anything)
        is_any = bool(given.wildcard and not (asks or name_of_remaining_inputs(given.wildcard)))
        return p.Node(
            call.span, operator, tuple(arguments), variadic, rest, (), is_any, self._lenient
        )

    def _remaining_inputs(
        self, star: s.Star, ports: list[Port], frame: Frame
    ) -> list[tuple[Port, p.Pattern]]:
        """Write `*xs?` out as a hidden name for each input, and bind `xs` to the list of them."""
        name, span = name_of_remaining_inputs(star), star.span
        check_variable(span, name)
        if frame.definition or name in self.bound or name in frame.scope.wheres:
            raise mistake(span, f"{span.brief} needs a name of its own", "use it once, in a rule")
        parts: list[tuple[Port, p.Pattern]] = []
        items: list[Term] = []
        for port in ports:
            hidden = f"{name}#{port.name}"
            self._bind(star, hidden, Kind.LIST if port.variadic else Kind.TENSOR)
            if port.variadic:
                parts.append((port, p.Run(span, hidden)))
                items.append(Spread(span, Kind.LIST, self.bound[hidden]))
            else:
                bind = p.Bind(span, hidden)
                parts.append((port, p.Maybe(span, bind) if port.optional else bind))
                items.append(self.bound[hidden])
        self.bound[name] = ListOf(span, Kind.LIST, tuple(items))
        return parts

    def _sequence(
        self, items: tuple[s.Expr, ...] | list[s.Expr], frame: Frame, slot: _Slot
    ) -> tuple[p.Pattern, ...]:
        found: list[p.Pattern] = []
        for item in items:
            if not isinstance(item, s.Star):
                found.append(self._pattern(item, frame, slot))
                continue
            if isinstance(item.operand, s.Comprehension) and slot.kind is Kind.TENSOR:
                found.append(
                    p.Run(item.span, None, each=self._input_run(item.operand, frame, slot))
                )
                continue
            run = self._pattern(item.operand, frame, _Slot(Kind.LIST))
            if isinstance(run, p.Output) and (output := run.node.outputs[run.index]).run:
                found.append(p.Run(item.span, output.name, run))
                continue
            if not isinstance(run, p.Bind | p.Anything):
                raise mistake(item.span, "a run needs a name of its own", "write *xs")
            found.append(p.Run(item.span, run.name if isinstance(run, p.Bind) else None))
        return tuple(found)

    def _enter(self, call: s.Invocation, definition: Definition, frame: Frame) -> Frame:
        outer: Frame | None = frame
        while outer:
            if outer.definition is definition:
                message = f"{call.callee.name} calls itself"
                raise mistake(call.span, message, "use a rule with `repeat`")
            outer = outer.caller
        arguments = assign_definition(call, definition.syntax)
        scope = Scope(definition.file)
        scope.add_wheres(definition.syntax.clauses, arguments)
        return Frame(scope, f"#{next(self._calls)}", frame, definition, arguments)

    def _is_graph(self, expr: s.Expr, frame: Frame) -> bool:
        """Whether this stands for tensors, and not for a value such as `1 / sqrt(2)`."""
        self._findings.enter(expr.span)
        match expr:
            case s.Name() if record_to_bind(expr, frame, self.bound):
                found = True
            case s.Name() if entry := entry_of(expr, frame):
                found = self._is_graph(entry[0].value, entry[1])
            case s.Name() if expr.domain and self._is_record(expr.domain.partition(".")[0]):
                found = False
            case s.Name() if frame.caller and expr.name in frame.arguments:
                found = self._is_graph(frame.arguments[expr.name], frame.caller)
            case s.Name() if (where := frame.scope.wheres.get(expr.name)) and not where.unpacks:
                found = expr.name in frame.named or self._is_graph_where(expr.name, where, frame)
            case s.Name():
                found = expr.name not in (*LITERALS, *frame.scope.members)
            case s.Invocation() if isinstance(
                callee := frame.scope.callee(expr.callee), Definition
            ):
                found = self._is_graph(callee.syntax.body, self._enter(expr, callee, frame))
            case s.Invocation():
                found = isinstance(frame.scope.callee(expr.callee), Signature)
            case s.Binary():
                found = self._is_graph(expr.left, frame) or self._is_graph(expr.right, frame)
            case s.Unary():
                found = expr.operator != "~" and self._is_graph(expr.operand, frame)
            case s.Alternatives() | s.Comparison() | s.Logic():
                found = True
            case _:
                found = False
        self._findings.leave()
        return found

    def _is_record(self, name: str) -> bool:
        return name in self.bound and self.bound[name].kind is Kind.RECORD

    def _is_graph_where(self, name: str, where: s.Where, frame: Frame) -> bool:
        frame.named[name] = None  # a cycle counts as a graph, and is reported as one
        try:
            return self._is_graph(where.value, frame)
        finally:
            del frame.named[name]

    def _bind(self, place: s.Syntax, name: str, kind: Kind) -> None:
        earlier = self.bound.get(name)
        if isinstance(earlier, RecordOf):
            message = f"{name} is a record whose fields the pattern binds"
            raise mistake(place.span, message, "use another name")
        if earlier and earlier.kind is not kind:
            if Kind.RECORD in (kind, earlier.kind) and Kind.ANY not in (kind, earlier.kind):
                message = f"{name} is {earlier.kind.value} elsewhere in the pattern"
                raise mistake(place.span, message, "use another name")
            kind = Kind.ANY
        self.bound[name] = Variable(place.span, kind, name)

    def _bind_loosely(self, expr: s.Syntax) -> None:
        """After a mistake, take its names as bound, so that they cause no further errors."""
        for word in re.findall(r"\w+", expr.span.text):
            self.bound.setdefault(word, Variable(expr.span, Kind.ANY, word))

    def _terms(self, frame: Frame) -> TermChecker:
        """A checker for values written in this frame."""
        if frame.caller is None:
            return TermChecker(
                frame.scope, self._findings, self.bound if frame is self._top else {}
            )
        outer = self._terms(frame.caller)
        names: dict[str, Term | Callable[[], Term]] = {
            name: partial(outer.check, value) for name, value in frame.arguments.items()
        }
        for name in frame.named:
            if bound := self.bound.get(name + frame.suffix):
                names[name] = bound
        return TermChecker(frame.scope, self._findings, names)


def _mentions(pattern: p.Pattern, names: tuple[str, ...]) -> bool:
    return any(name in names for part in p.walk(pattern) for name in p.names(part))


def _sibling_run(expr: s.Expr) -> s.Comprehension | None:
    operand = expr.operand if isinstance(expr, s.Star) else None
    return operand if isinstance(operand, s.Comprehension) else None


def _is_open(pattern: p.Pattern) -> bool:
    """Whether the pattern does not tell by itself which value it has matched."""
    if isinstance(pattern, p.Items):
        return any(map(_is_open, pattern.items))
    return isinstance(pattern, p.Node | p.Output | p.Anything | p.Either | p.Named)


def _with_outputs(node: p.Pattern, outputs: tuple[p.OutputName, ...], where: s.Where) -> p.Node:
    if not isinstance(node, p.Node):
        raise mistake(where.value.span, "only an operator has several outputs", "write Op(...)")
    formal = node.signature.outputs
    if sum(not output.run for output in outputs) > len(formal) and not formal[-1].variadic:
        message = f"{node.signature} has no {len(outputs)} outputs"
        raise mistake(where.span, message, f"it gives {', '.join(o.name for o in formal)}")
    node = replace(node, outputs=outputs)
    if any(output.run for output in outputs[:-1]) and not node.picks_output:
        raise mistake(where.span, "a run of outputs comes last", "move the * name to the end")
    return node
