"""Checks the expressions that compute: guards, replacements and the values in patterns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from onnx_ir import AttributeType

from . import syntax as s
from . import terms as t
from .arguments import assign, assign_definition, check_kind
from .builtins import CONSTANTS, FUNCTIONS, LITERALS, TYPED_CONSTANT, TYPED_CONSTANTS
from .coercions import ARITHMETIC, as_list
from .diagnostics import RuleError, mistake, nearest
from .kinds import arithmetic, common_kind, field_of, is_part_of_tensor
from .scope import Definition, Findings, Scope, check_variable
from .signatures import Attribute, Port, PythonFunction, Signature
from .tables import keys_in, read_table
from .terms import Kind, Term

Locals = Mapping[str, Term]
_TEXTS = (AttributeType.STRING, AttributeType.STRINGS)


class TermChecker:
    """Resolves names in one scope. `bound` holds a term, or how to get it, for given ones."""

    def __init__(
        self,
        scope: Scope,
        findings: Findings,
        bound: Mapping[str, Term | Callable[[], Term]],
        callers: tuple[Definition, ...] = (),
    ) -> None:
        self._scope = scope
        self._findings = findings
        self._names = dict(bound)
        self._callers = callers
        self._open_wheres: list[s.Where] = []

    def check(self, expr: s.Expr, local: Locals | None = None) -> Term:
        """The checked term. A mistake is noted, and leaves a placeholder."""
        with self._findings.collecting():
            self._findings.enter(expr.span)
            term = self._term(expr, local or {})
            self._findings.leave()
            return term
        return t.Literal(expr.span, Kind.ANY, None)

    def condition(self, expr: s.Expr, local: Locals | None = None) -> Term:
        term = self.check(expr, local)
        failures = self._findings.failures
        with self._findings.collecting():
            self._findings.dotted.refuse(term, in_condition=True)
        if self._findings.failures > failures:
            return term
        if isinstance(term, t.Build) or term.kind in (Kind.TYPE, Kind.RECORD):
            message = f"a condition is true or false, not {term.kind.value}"
            self._findings.add(mistake(expr.span, message, "compare it with something"))
        return term

    def check_argument(self, term: Term, parameter: Port | Attribute | None) -> None:
        """Reject a value that this parameter can never take. None is an undeclared attribute."""
        if parameter is None or (isinstance(parameter, Attribute) and parameter.type in _TEXTS):
            self._findings.dotted.accept(term)
        else:
            self._findings.dotted.refuse(term)
        check_kind(term, parameter)

    def where(self, where: s.Where) -> None:
        """Check a `where` clause, unless a use of one of its names has done so."""
        if any(target.name in self._names for target in where.targets):
            return
        if where in self._open_wheres:
            cycle = [*self._open_wheres[self._open_wheres.index(where) :], where]
            chain = " -> ".join(step.targets[0].name for step in cycle)
            raise mistake(where.span, f"`where` goes round in a cycle: {chain}", "rename one use")
        self._open_wheres.append(where)
        value = self.check(where.value)
        self._open_wheres.pop()
        if where.unpacks:
            value = as_list(value, len(where.targets) - any(x.run for x in where.targets))
        shared = t.Shared(where.span, value.kind, where.targets[0].name, value, bool(self._callers))
        runs = [index for index, target in enumerate(where.targets) if target.run]
        for index, target in enumerate(where.targets):
            kind = Kind.LIST if target.run else Kind.ANY
            part = t.Unpack(
                target.span, kind, shared, index, len(where.targets), min(runs, default=None)
            )
            if target.name != "_":
                self._names[target.name] = part if where.unpacks else shared
        if len(runs) > 1:
            raise mistake(where.span, "only one name can take a run", "remove a *")

    def _term(self, expr: s.Expr, local: Locals) -> Term:
        span = expr.span
        match expr:
            case s.Number():
                return t.Literal(span, Kind.NUMBER, expr.value)
            case s.String():
                return t.Literal(span, Kind.STRING, expr.value)
            case s.Name():
                return self._name(expr, local)
            case s.Invocation():
                return self._call(expr, local)
            case s.Unary(operator="not"):
                return t.Apply(span, Kind.TRUTH, "not", (self.condition(expr.operand, local),))
            case s.Unary(operator="+" | "~"):
                return self.check(expr.operand, local)
            case s.Unary():
                return self._arithmetic(expr, "negate", self._operand(expr.operand, local))
            case s.Binary():
                operands = self._operand(expr.left, local), self._operand(expr.right, local)
                return self._arithmetic(expr, expr.operator, *operands)
            case s.Comparison():
                return self._comparison(expr, local)
            case s.Logic():
                parts = tuple(self.condition(operand, local) for operand in expr.operands)
                return t.Logic(span, common_kind(*parts), expr.operator, parts)
            case s.Conditional():
                then, otherwise = self.check(expr.then, local), self.check(expr.otherwise, local)
                condition = self.condition(expr.condition, local)
                return t.Choice(span, common_kind(then, otherwise), condition, then, otherwise)
            case s.Alternatives() if self._callers or self._open_wheres:
                return self.check(expr.options[0], local)
            case s.Optional() if self._callers or self._open_wheres:
                return self.check(expr.operand, local)
            case s.Alternatives():
                raise mistake(span, "`|` is for patterns", "write `or`, or A if COND else B")
            case s.Optional():
                raise mistake(span, "`?` is for patterns", "drop it: an absent value stays absent")
            case s.Star():
                raise mistake(span, "a run needs a list or a call around it", "write [*items]")
            case s.List():
                return self._list(expr, expr.items, local)
            case s.Index():
                return self._index(expr, local)
            case s.Record():
                return self._record(expr, local)
            case s.Field():
                return field_of(expr, self._operand(expr.operand, local), expr.name)
            case s.Comprehension():
                return self._comprehension(expr, local)

    def _arithmetic(self, expr: s.Expr, operator: str, *operands: Term) -> Term:
        builds = operator in ARITHMETIC or operator == "negate"
        if builds and (operator == "@" or any(map(is_part_of_tensor, operands))):
            operands = tuple(map(self._findings.tensors.of, operands))
        return arithmetic(expr, operator, *operands)

    def _record(self, expr: s.Record, local: Locals) -> Term:
        names = [entry.name for entry in expr.entries if entry.name]
        for entry in (e for e in expr.entries if e.name and names.count(e.name) > 1):
            raise mistake(entry.span, f"{entry.name} is given twice", "remove one")
        self._findings.dotted.fields.update(names)
        entries = tuple(
            (e.name, self.check(e.value, local) if e.name else self._spread(e.value, local))
            for e in expr.entries
        )
        return t.RecordOf(expr.span, Kind.RECORD, entries)

    def _spread(self, expr: s.Expr, local: Locals) -> Term:
        term = self.check(expr, local)
        if term.kind not in (Kind.RECORD, Kind.ANY):
            raise mistake(term.span, f"** takes attributes, not {term.kind.value}", "drop the **")
        return term

    def _table(self, call: s.Invocation) -> Term:
        match call.arguments:
            case (s.String() as path,):
                tables = self._findings.tables
                if path.span not in tables:
                    table = read_table(path)
                    tables[path.span] = t.Literal(call.span, Kind.RECORD, table)
                    self._findings.dotted.fields.update(keys_in(table))
                return tables[path.span]
        raise _misused(call, "table")

    def _is_value(self, name: str, local: Locals) -> bool:
        scope = self._scope
        return any(name in names for names in (local, self._names, scope.wheres, scope.members))

    def _dotted_field(self, expr: s.Name, local: Locals) -> Term | None:
        """`row.size`, if `row` is a record."""
        first, *path = *expr.domain.split("."), expr.name
        is_operator = expr.version is not None or expr.span.text.startswith(("'", '"'))
        if is_operator or not self._is_value(first, local):
            return None
        if self._scope.wheres.get(first) in self._open_wheres:
            return None
        term = self._name(s.Name(expr.span, first), local)
        if not self._findings.dotted.is_field(term, expr):
            return None
        for name in path:
            term = field_of(expr, term, name)
        return term

    def _operand(self, expr: s.Expr, local: Locals) -> Term:
        """A term that is computed with, and so cannot be a name."""
        term = self.check(expr, local)
        self._findings.dotted.refuse(term, in_condition=term.kind is Kind.STRING)
        return term

    def _note_dotted(self, term: Term, name: s.Name, callee: Signature, local: Locals) -> Term:
        if callee.takes_any_attribute and not name.span.text.startswith(("'", '"')):
            is_value = self._is_value(name.domain.partition(".")[0], local)
            self._findings.dotted.note(term, name, starts_with_value=is_value)
        return term

    def _name(self, expr: s.Name, local: Locals) -> Term:
        name = expr.name
        if expr.is_plain:
            if name in self._scope.wheres and name not in local:
                self.where(self._scope.wheres[name])
            if found := local.get(name) or self._names.get(name):
                found = found if isinstance(found, Term) else found()
                return replace(found, span=expr.span) if isinstance(found, t.Variable) else found
            if name in self._scope.members:
                outside = TermChecker(Scope(self._scope.file), self._findings, {})
                member = outside.check(self._scope.members[name])
                self._findings.dotted.accept(member)
                return member
            if name in LITERALS:
                return t.Literal(expr.span, *LITERALS[name])
            if name in CONSTANTS:
                return t.Literal(expr.span, Kind.NUMBER, CONSTANTS[name])
            if name == "opset":
                return t.Apply(expr.span, Kind.NUMBER, "opset", ())
        elif found := self._dotted_field(expr, local):
            return found
        if name.lower() in LITERALS:
            raise mistake(expr.span, f"unknown name {name}", f"write {name.lower()}")
        capitalized = name[0].isupper() and name.lower() not in self._names
        # An operator without a call is its name, so that a family can test `Op == Relu`.
        if (capitalized or not expr.is_plain) and isinstance(
            callee := self._scope.callee(expr), Signature
        ):
            text = t.Literal(expr.span, Kind.STRING, str(callee))
            return self._note_dotted(text, expr, callee, local)
        known = [n for n in (*local, *self._names, *self._scope.wheres) if "#" not in n]
        mend = nearest(name, known) or "bind it in the pattern, or name it with `where`"
        raise mistake(expr.span, f"{name} is not bound", mend)

    def _call(self, call: s.Invocation, local: Locals) -> Term:
        callee = self._scope.callee(call.callee)
        if isinstance(callee, Signature):
            built = self._build(call, callee, local)
            # `x.dim()` and `x.size(0)` are methods. An operator would have a tensor for an input.
            if call.callee.domain and all(
                isinstance(a, s.Number | s.Unary) for a in call.arguments
            ):
                self._note_dotted(built, call.callee, callee, local)
            return built
        if isinstance(callee, Definition):
            given = assign_definition(call, callee.syntax)
            arguments = {name: self.check(value, local) for name, value in given.items()}
            body = self._body(call, callee)
            for name in callee.takes_tensors:
                arguments[name] = self._findings.tensors.of(arguments[name], slices=False)
            written_out = t.DefinitionCall(call.span, body.kind, tuple(arguments.items()), body)
            self._findings.dotted.refuse_if_computed_with(written_out)
            return written_out
        positional = [a for a in call.arguments if not isinstance(a, s.Keyword)]
        keywords = [a for a in call.arguments if isinstance(a, s.Keyword)]
        if isinstance(callee, PythonFunction):
            if spread := [keyword for keyword in keywords if keyword.name is None]:
                raise mistake(spread[0].span, "only operators take **", "name each attribute")
            named = tuple((str(k.name), self.check(k.value, local)) for k in keywords)
            items = self._list(call, tuple(positional), local)
            return t.PythonCall(call.span, Kind.ANY, callee, items, named)
        if callee in ("fold", "accumulate"):
            return self._fold(call, callee, local)
        if callee == "graph":
            return self._subgraph(call, local)
        if callee == "table":
            return self._table(call)
        builtin = FUNCTIONS.get(callee, TYPED_CONSTANT)
        if keywords or not builtin.accepts(len(positional)):
            raise _misused(call, callee)
        if runs := [argument for argument in positional if isinstance(argument, s.Star)]:
            if callee not in ("min", "max"):
                raise mistake(runs[0].span, f"{callee} takes no run", "write its arguments out")
            positional = [s.List(call.span, tuple(positional))]
        operands = tuple(self.check(argument, local) for argument in positional)
        if callee == "upstream":
            self._findings.dotted.accept(operands[1])
        self._findings.dotted.refuse(*operands)
        if callee in TYPED_CONSTANTS:
            dtype = t.Literal(call.callee.span, Kind.TYPE, TYPED_CONSTANTS[callee])
            callee, operands = "typed", (self._findings.tensors.of(operands[0]), dtype)
        return t.Apply(call.span, builtin.kind, callee, operands)

    def _fold(self, call: s.Invocation, callee: str, local: Locals) -> Term:
        match call.arguments:
            case (s.Keyword(name=str(name)) as first, s.Comprehension() as steps):
                check_variable(first.span, name)
                so_far = t.Local(first.span, Kind.ANY, f"{name}#{first.span.start}")
                checked = self._comprehension(steps, local, {name: so_far})
                start, kind = self.check(first.value, local), FUNCTIONS[callee].kind
                return t.Fold(call.span, kind, so_far.name, start, checked, callee != "fold")
        raise _misused(call, callee)

    def _subgraph(self, call: s.Invocation, local: Locals) -> Term:
        match call.arguments:
            case (s.List() as inputs, results) if not isinstance(results, s.Keyword):
                names, runs, inner = [], [], dict(local)
            case _:
                raise _misused(call, "graph")
        for place, item in enumerate(inputs.items):
            name = item.operand if isinstance(item, s.Star) else item
            if name is not item:
                runs.append(place)
            if not (isinstance(name, s.Name) and name.is_plain) or len(runs) > 1:
                message = "a graph's inputs are names, of which one may take a run"
                raise mistake(item.span, message, "write [a, b, *others]")
            check_variable(name.span, name.name)
            names.append(f"{name.name}#{name.span.start}")
            inner[name.name] = t.Local(name.span, Kind.ANY, names[-1])
        checked = as_list(self._iterable(results, inner), 1)
        return t.Subgraph(call.span, Kind.GRAPH, tuple(names), min(runs, default=None), checked)

    def _body(self, call: s.Invocation, definition: Definition) -> Term:
        if definition in self._callers:
            raise mistake(call.span, f"{call.callee.name} calls itself", "use a rule with `repeat`")
        if definition.body is None:
            source = definition.syntax
            parameters = {p.name: t.Local(p.span, Kind.ANY, p.name) for p in source.parameters}
            scope = Scope(definition.file)
            scope.add_wheres(source.clauses, parameters)
            inner = TermChecker(scope, self._findings, parameters, (*self._callers, definition))
            definition.body = inner.check(source.body)
            built_on = self._findings.tensors.locals
            definition.takes_tensors = frozenset(n for n, p in parameters.items() if p in built_on)
        return definition.body

    def _build(self, call: s.Invocation, signature: Signature, local: Locals) -> Term:
        written_out = (one for part in call.arguments for one in self._each_input(part, local))
        given = assign(s.Invocation(call.span, call.callee, tuple(written_out)), signature)
        arguments = {name: self.check(value, local) for name, value in given.named.items()}
        for name, term in arguments.items():
            with self._findings.collecting():
                self.check_argument(term, signature.parameters.get(name))
            if isinstance(signature.parameters.get(name), Port):
                arguments[name] = self._findings.tensors.of(term)
        if signature.variadic:
            run = self._list(call, tuple(given.variadic), local)
            for item in run.items:
                self.check_argument(item, signature.variadic)
            arguments[signature.variadic.name] = self._findings.tensors.of_each(run)
        spread = tuple(self._spread(keyword.value, local) for keyword in given.spread)
        for name, attribute in signature.attributes.items():
            if attribute.required and name not in arguments and not spread:
                raise mistake(
                    call.span, f"{signature} needs its attribute {name}", f"add {name}=..."
                )
        return t.Build(call.span, Kind.TENSOR, signature, tuple(arguments.items()), spread)

    def _each_input(self, argument: s.Expr | s.Keyword, local: Locals) -> list[s.Expr | s.Keyword]:
        """`*xs`, where the pattern has `*xs?`, as the hidden names of those inputs."""
        name = argument.operand if isinstance(argument, s.Star) else None
        is_outer = isinstance(name, s.Name) and name.name not in local
        inputs = self._names.get(name.name) if is_outer and isinstance(name, s.Name) else None
        if not isinstance(inputs, t.ListOf):
            return [argument]
        found: list[s.Expr | s.Keyword] = []
        for item in inputs.items:
            variable = item.items if isinstance(item, t.Spread) else item
            assert isinstance(variable, t.Variable)
            hidden = s.Name(argument.span, variable.name)
            found.append(hidden if variable is item else s.Star(argument.span, hidden))
        return found

    def _list(self, whole: s.Syntax, items: tuple[s.Expr, ...], local: Locals) -> t.ListOf:
        checked = [
            t.Spread(item.span, Kind.LIST, self._iterable(item.operand, local))
            if isinstance(item, s.Star)
            else self.check(item, local)
            for item in items
        ]
        return t.ListOf(whole.span, Kind.LIST, tuple(checked))

    def _iterable(self, expr: s.Expr, local: Locals) -> Term:
        return self._as_iterable(expr, self.check(expr, local))

    def _as_iterable(self, expr: s.Expr, term: Term) -> Term:
        if term.kind is Kind.STRING:
            self._findings.dotted.refuse(term)
            if isinstance(expr, s.Name) and expr.domain:
                raise RuleError([self._findings.dotted.diagnostic(expr)])
        if term.kind not in (Kind.LIST, Kind.TENSOR, Kind.ANY, Kind.STRING):
            raise mistake(expr.span, f"expected a list, not {term.kind.value}", "put it in [ ]")
        return term

    def _comparison(self, expr: s.Comparison, local: Locals) -> Term:
        operands = [self.check(operand, local) for operand in expr.operands]
        loose = list(map(s.is_approximate, expr.operands))
        steps = []
        for index, operator in enumerate(expr.operators):
            left, right = operands[index : index + 2]
            self._findings.dotted.accept_if_compared_with_name(left, right)
            self._findings.dotted.accept_if_compared_with_name(right, left)
            self._findings.dotted.refuse(left, right)
            kinds = {left.kind, right.kind}
            if "in" not in operator and Kind.STRING in kinds and kinds & {Kind.TYPE, Kind.NUMBER}:
                message = f"{left.kind.value} cannot be compared with {right.kind.value}"
                raise mistake(expr.span, message, "drop the quotes")
            step = t.Apply(expr.span, Kind.TRUTH, operator, (left, right))
            if operator in ("==", "!=") and any(loose[index : index + 2]):
                pair = (left, right) if loose[index + 1] else (right, left)
                step = replace(step, function="~", arguments=pair)
                step = (
                    step if operator == "==" else replace(step, function="not", arguments=(step,))
                )
            steps.append(step)
        return steps[0] if len(steps) == 1 else t.Logic(expr.span, Kind.TRUTH, "and", tuple(steps))

    def _index(self, expr: s.Index, local: Locals) -> Term:
        operand = self.check(expr.operand, local)
        indices = [self._one_index(index, local) for index in expr.indices]
        others = [index for index in expr.indices if isinstance(index, s.OtherAxes)]
        if len(others) > 1:
            raise mistake(
                others[1].span, "only one `...` can stand for the other axes", "write `:`"
            )
        if others or len(indices) > 1 or indices[0].kind is Kind.NONE:
            operand = self._findings.tensors.of(operand)
            if operand.kind not in (Kind.TENSOR, Kind.ANY):
                message = f"only a tensor takes such indices, and this is {operand.kind.value}"
                raise mistake(expr.span, message, "write items[i][j]")
            return t.Apply(expr.span, Kind.TENSOR, "part_of", (operand, *indices))
        (index,) = indices
        if isinstance(index, t.Apply) and index.function == "slice":
            operand = self._as_iterable(expr.operand, operand)
            kind = Kind.LIST if operand.kind is Kind.LIST else Kind.ANY
            return t.Apply(expr.span, kind, "slice_of", (operand, *index.arguments))
        if operand.kind is not Kind.RECORD:
            self._as_iterable(expr.operand, operand)
        return t.Apply(expr.span, Kind.ANY, "index_of", (operand, index))

    def _one_index(self, index: s.Expr | s.Slice | s.OtherAxes, local: Locals) -> Term:
        if isinstance(index, s.OtherAxes):
            return t.Literal(index.span, Kind.ANY, ...)
        if not isinstance(index, s.Slice):
            return self.check(index, local)
        bounds = tuple(
            self.check(bound, local) if bound else t.Literal(index.span, Kind.NONE, None)
            for bound in (index.start, index.stop, index.step)
        )
        return t.Apply(index.span, Kind.ANY, "slice", bounds)

    def _comprehension(
        self, expr: s.Comprehension, local: Locals, carried: Locals | None = None
    ) -> t.Comprehension:
        inner, loops = dict(local), []
        for loop in expr.loops:
            iterable = self._iterable(loop.iterable, inner)
            for target in loop.targets:
                if target.run or target.optional:
                    raise mistake(target.span, "a comprehension binds plain names", "drop the mark")
                # The offset keeps it apart from a parameter of the same name.
                inner[target.name] = t.Local(
                    target.span, Kind.ANY, f"{target.name}#{target.span.start}"
                )
            names = tuple(f"{target.name}#{target.span.start}" for target in loop.targets)
            conditions = tuple(self.condition(condition, inner) for condition in loop.conditions)
            loops.append(t.Loop(names, iterable, conditions))
        element = self.check(expr.element, {**inner, **(carried or {})})
        return t.Comprehension(expr.span, Kind.LIST, element, tuple(loops))


def _misused(call: s.Invocation, builtin: str) -> RuleError:
    usage = f"it is {builtin}({FUNCTIONS.get(builtin, TYPED_CONSTANT).parameters})"
    return mistake(call.span, f"wrong arguments for {builtin}", usage)
