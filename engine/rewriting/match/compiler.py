"""Compiles a pattern to Python: one generator for each node, name and set of alternatives.

A generator takes the bindings so far and yields an extended copy for each way that it matches,
which is what makes backtracking work. Parts of the pattern are passed as objects and names as
string literals, so no text of a rule ever runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.diagnostics import mistake, printable
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.terms import Kind

from .equality import Place
from .further_roots import early_guards
from .matching import NODES, Match, Matching

_MOST_LOOPS = 18  # Python nests no more than 20 blocks


@dataclass(frozen=True)
class Matcher:
    source: str
    matches: Callable[[Matching, ir.Node], Iterator[Match]]


def compile_matcher(rule: Rule) -> Matcher:
    compiler = _Compiler()
    sources = compiler.rule(rule)
    namespace: dict[str, Any] = {"Place": Place, "NODES": NODES, **compiler.constants}
    namespace["GUARDS"] = early_guards(rule) if len(rule.roots) > 1 else ()

    def defined(name: str) -> Any:
        if isinstance(namespace[name], partial):
            exec(compile(sources[name], "<matcher>", "exec"), namespace)
        return namespace[name]

    def first_call(name: str, *arguments: Any) -> Any:
        return defined(name)(*arguments)

    # Most matches fail early, so a generator is compiled only when matching first gets there.
    namespace.update({name: partial(first_call, name) for name in sources})
    return Matcher("\n\n\n".join(sources.values()) + "\n", defined("match"))


def anchor(rule: Rule) -> p.Pattern:
    """The root at whose node matching starts: the first that cannot be absent."""
    return next((root for root in rule.roots if not _may_be_absent(root)), rule.roots[0])


def _may_be_absent(root: p.Pattern) -> bool:
    if not isinstance(root, p.Output):
        return False
    return _output(root).optional or (root.node.picks_output and _output(root).run)


class _Function:
    """The lines of one generator. Each loop that is opened stays open to the end."""

    def __init__(self, header: str, pattern: p.Pattern) -> None:
        self.lines = [f"def {header}:", f"    # {printable(pattern.span.brief)[:90]}"]
        self.name = header.partition("(")[0]
        self.pattern = pattern
        self.loops = 0
        self.indent = 1
        self.bound = "b"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def require(self, condition: str) -> None:
        self.line(f"if not {condition}:")
        self.line("    continue" if self.loops else "    return")

    def loop(self, targets: str, iterable: str) -> None:
        if self.loops == _MOST_LOOPS:
            message = f"one operator is limited to {_MOST_LOOPS - 1} nested patterns"
            raise mistake(self.pattern.span, message, "bind the others as a run, *xs")
        self.line(f"for {targets} in {iterable}:")
        self.loops += 1
        self.indent += 1

    def each_extension(self, call: str) -> None:
        name = f"b{self.loops + 1}"
        self.loop(name, call)
        self.bound = name

    def each_layout(self, count: int, iterable: str) -> list[str]:
        names = [f"v{self.loops + 1}_{index}" for index in range(count)]
        self.loop(f"[{', '.join(names)}]", iterable)
        self.line(f"b{self.loops} = dict({self.bound})")
        self.bound = f"b{self.loops}"
        return names


class _Compiler:
    def __init__(self) -> None:
        self.constants: dict[str, p.Pattern] = {}
        self._names: dict[p.Pattern, str] = {}
        self._functions: dict[p.Pattern, _Function] = {}

    def rule(self, rule: Rule) -> dict[str, str]:
        """The source of each generator, by its name."""
        first = anchor(rule)
        f = _Function("match(m, node)", first)
        f.line("b = m.start()")
        values = {first: "root"}
        several = any(isinstance(head, p.Output) and head.index for head in p.heads(first))
        if rule.matches_any_value:
            f.loop("root", "m.values_at(node)")
            f.line("b = {**m.start(), NODES: (node,)}")
        elif several:
            f.loop("root", "node.outputs")
        else:
            f.line("root = node.outputs[0]")
        self._test(f, first, "root", "None")
        for root in _in_reach_order(rule.roots, first):
            values[root] = f"root{len(values)}"
            self._further_root(f, root, values)
        results = _results(f, values, rule.roots)
        f.line(f"if found := m.finish({f.bound}, {', '.join(results)}):")
        f.line("    yield found")
        return {g.name: "\n".join(g.lines) for g in (f, *self._functions.values())}

    def _further_root(self, f: _Function, root: p.Pattern, values: dict[p.Pattern, str]) -> None:
        earlier = [other for other in values if other is not root]
        if isinstance(root, p.Output) and root.node in _surely_matched(earlier):
            return
        if isinstance(root, p.Output) and root.node.picks_output and root.node in p.walk(*earlier):
            f.require(f"{_output(root).name!r} in {f.bound}")
            return
        known = {name for part in p.walk(*earlier) for name in p.names(part)}
        links = sorted(((n, d) for n, d in _depths(root).items() if n in known), key=lambda x: x[1])
        near = f"m.near({self._constant(root)}, {links!r}, {f.bound}, GUARDS)"
        if not isinstance(root, p.Siblings):
            f.loop(values[root], near)
            self._test(f, root, values[root], "None")
            return
        name, each = self._constant(root), self._one_of(root)
        given = ", ".join([name, each, near, f.bound, *_results(f, values, earlier)])
        f.require(f"(run := m.siblings({given}))")
        f.line(f"{values[root]}, with_run = run")
        f.bound = "with_run"

    def _one_of(self, run: p.Siblings) -> str:
        """The generator that matches one value of a run."""
        name = self._constant(run).lower()
        f = self._functions[run] = _Function(f"{name}(m, value, place, b)", run)
        self._test(f, run.pattern, "value", "place")
        f.line(f"yield {f.bound}")
        return name

    def _test(self, f: _Function, pattern: p.Pattern, value: str, place: str) -> None:
        """Write the lines that go on only where `value` matches."""
        if isinstance(pattern, p.Run) and pattern.each:
            given = f"{self._constant(pattern.each)}, {self._one_of(pattern.each)}"
            f.each_extension(f"m.each_input({given}, {value}, {place}, {f.bound})")
            return
        if isinstance(pattern, p.Anything) or (isinstance(pattern, p.Run) and not pattern.name):
            return
        name = self._constant(pattern)
        match pattern:
            case p.Bind() | p.Run():
                if isinstance(pattern, p.Run) and pattern.source:
                    f.require(value)
                    self._test(f, pattern.source, f"{value}[0]", place)
                f.require(f"m.bind({name}, {value}, {place}, {f.bound})")
            case p.Equals():
                f.require(f"m.equals({name}, {value}, {place}, {f.bound})")
            case p.Node():
                f.each_extension(f"{self._function(pattern)}(m, {value}, 0, {f.bound})")
            case _:
                f.each_extension(f"{self._function(pattern)}(m, {value}, {place}, {f.bound})")

    def _function(self, pattern: p.Pattern) -> str:
        constant = self._constant(pattern)
        name = constant.lower()
        if pattern in self._functions:
            return name
        second = "index" if isinstance(pattern, p.Node) else "place"
        f = self._functions[pattern] = _Function(f"{name}(m, value, {second}, b)", pattern)
        match pattern:
            case p.Node():
                self._node(f, pattern, constant)
            case p.Either():
                self._either(f, pattern)
                return name
            case p.Named():
                self._recall(f, constant, pattern.name)
                f.line(f"b = {{**b, {pattern.name!r}: value}}")
                self._test(f, pattern.pattern, "value", "place")
            case p.Output():
                self._recall(f, constant, str(_output(pattern).name))
                index = str(pattern.index)
                if pattern.node.picks_output:
                    f.require(f"(b := m.pick({constant}, value, b))")
                    index = "value.index()"
                f.each_extension(f"{self._function(pattern.node)}(m, value, {index}, b)")
            case p.Maybe():
                self._maybe(f, pattern)
            case p.Items():
                items = f.each_layout(len(pattern.items), f"m.items({constant}, value, b)")
                for part, item in zip(pattern.items, items, strict=True):
                    self._test(f, part, item, "place")
        f.line(f"yield {f.bound}")
        return name

    def _node(self, f: _Function, pattern: p.Node, constant: str) -> None:
        f.line(f"node = m.producer({constant}, value, index, b)")
        f.require(f"(entered := node and m.enter({constant}, node, b))")
        f.line("call, b = entered")
        operator = pattern.signature
        tests = [(part, _argument(name, part), name) for name, part in pattern.arguments]
        if operator.commutative and not operator.variadic:
            values = f.each_layout(2, f"m.orders({tests[0][1]}, {tests[1][1]})")
            tests = [(part, v, name) for (part, _, name), v in zip(tests, values, strict=True)]
        if operator.variadic:
            values = f.each_layout(len(pattern.variadic), f"m.inputs({constant}, call, b)")
            pairs = zip(pattern.variadic, values, strict=True)
            tests += [(part, value, operator.variadic.name) for part, value in pairs]
        # Numbers come last: reading a constant can cost more than following the graph.
        for part, value, name in sorted(tests, key=lambda test: isinstance(test[0], p.Equals)):
            self._test(f, part, value, f"Place(call, {name!r})")

    def _either(self, f: _Function, pattern: p.Either) -> None:
        for option in pattern.options:
            f.loop("b0", "[dict(b)]")
            f.bound = "b0"
            self._test(f, option, "value", "place")
            f.line(f"yield {f.bound}")
            f.loops, f.indent = 0, 1

    def _maybe(self, f: _Function, pattern: p.Maybe) -> None:
        f.line("b = dict(b)")
        f.line("if value is None:")
        inner = pattern.pattern
        if isinstance(inner, p.Bind):
            f.line(f"    if m.bind({self._constant(inner)}, None, None, b):")
            f.line("        yield b")
        else:
            f.line("    yield b")
        f.line("    return")
        self._test(f, inner, "value", "place")

    def _recall(self, f: _Function, constant: str, name: str) -> None:
        f.line(f"if {name!r} in b:")
        f.line(f"    if m.again({constant}, {name!r}, value, b):")
        f.line("        yield dict(b)")
        f.line("    return")

    def _constant(self, pattern: p.Pattern) -> str:
        if pattern not in self._names:
            if isinstance(pattern, p.Node):
                word = pattern.signature.name
            else:
                word = next(iter(p.names(pattern)), type(pattern).__name__).partition("#")[0]
            name = f"{re.sub('[^A-Za-z]', '', word).upper()[:30] or 'PART'}_{len(self._names) + 1}"
            self._names[pattern], self.constants[name] = name, pattern
        return self._names[pattern]


def _surely_matched(roots: Sequence[p.Pattern]) -> set[p.Pattern]:
    """The parts that every match of these roots has been through."""
    found, stack = set(), list(roots)
    while stack:
        if (part := stack.pop()) not in found:
            found.add(part)
            stack += () if isinstance(part, p.Either | p.Maybe | p.Siblings) else p.children(part)
    return found


def _results(f: _Function, values: dict[p.Pattern, str], roots: Sequence[p.Pattern]) -> list[str]:
    return [
        f"{f.bound}[{_output(root).name!r}]" if isinstance(root, p.Output) else values[root]
        for root in roots
    ]


def _argument(name: str, pattern: p.Pattern) -> str:
    """`b?` and `none` ask whether an argument is there, so they see no default."""
    as_written = any(isinstance(head, p.Maybe) or _is_none(head) for head in p.heads(pattern))
    return f"call.arguments.get({name!r})" if as_written else f"m.argument(call, {name!r})"


def _is_none(pattern: p.Pattern) -> bool:
    return isinstance(pattern, p.Equals) and pattern.value.kind is Kind.NONE


def _output(pattern: p.Output) -> p.OutputName:
    return pattern.node.outputs[pattern.index]


def _depths(root: p.Pattern) -> dict[str, int]:
    """For each name, through how many nodes at most the root is reached from it."""
    depths: dict[str, int] = {}
    deepest: dict[p.Pattern, int] = {}
    stack = [(root, 0)]
    while stack:
        pattern, depth = stack.pop()
        if deepest.get(pattern, -1) < depth:
            deepest[pattern] = depth
            for name in p.names(pattern):
                depths[name] = max(depth, depths.get(name, 0))
            stack += [(child, depth + isinstance(pattern, p.Node)) for child in p.children(pattern)]
    return depths


def _in_reach_order(roots: Sequence[p.Pattern], first: p.Pattern) -> Iterator[p.Pattern]:
    """The other roots, each after one that it shares a name with."""
    known = set(_depths(first))
    waiting = [root for root in roots if root is not first]
    while waiting:
        root = next(root for root in waiting if known & _depths(root).keys())
        waiting.remove(root)
        known.update(_depths(root))
        yield root
