"""The tests that generated matchers are made of. Each one that fails goes through `miss`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.diagnostics import mistake
from onnx_rules.dsl.signatures import Port
from onnx_rules.dsl.terms import Literal, Term

from ...graph.body import Body
from ...graph.reading import read_call
from ...graph.translate import no_such_choice, translate
from ...graph.traversal import is_used
from ...graph.wiring import each_reader, use_count
from ...operators import Trait, record_of
from ...operators.call import Call
from ...operators.choices import unknown_choices
from ...operators.decline import Decline
from ...operators.defaults import default, drop_idle_arguments, is_default
from ...operators.kinds import is_tensor
from .. import limits
from ..build.builder import Builder
from ..build.evaluator import Evaluator
from ..build.values import Rest, now, read
from .equality import Place, equals, equals_typed, same
from .further_roots import EarlyGuards, values_after
from .layouts import lay_out, reorderings

# What is bound so far, by name. The matcher keeps its own notes under these keys.
Bindings = dict[Any, Any]
NODES, COMPARISONS, RUNS = "#nodes", "#comparisons", "#runs"
_NOTES = (NODES, COMPARISONS, RUNS)
_OneOfRun = Callable[["Matching", ir.Value, Place | None, Bindings], Iterator[Bindings]]
# Among more, trying every choice of further roots costs more than asking the guards early.
_MANY_READERS = 8


class Miss(enum.Enum):
    """Why a part of a pattern failed. The comment says what `found` is."""

    OPERATOR = enum.auto()  # the value, which another operator makes, or none
    OPSET = enum.auto()  # a Decline: the node cannot be read in the pattern's terms
    UNMENTIONED = enum.auto()  # the Place of an argument that is not at its default
    OUTPUT = enum.auto()  # an output that is used and not named, or the name of an absent one
    ABSENT = enum.auto()  # the Place of the missing input
    COUNT = enum.auto()  # the inputs or items, which are too many or too few
    OTHER_VALUE = enum.auto()  # the value, where the name is bound to another
    UNEQUAL = enum.auto()  # the value
    UNKNOWN = enum.auto()  # a Decline
    UNCONNECTED = enum.auto()  # None: no other node reads what the values share


@dataclass(slots=True)
class Match:
    bindings: dict[str, Any]
    nodes: tuple[ir.Node, ...]
    replaced: list[ir.Value | None]  # in the order of the replacement; None for an absent output


class Matching:
    def __init__(self, body: Body, *, prunes: bool = False) -> None:
        """If it `prunes`, it may leave out matches whose guards do not hold."""
        self.body = body
        self._prunes = prunes
        self._searched: dict[object, tuple[int, int]] = {}  # for runs, by their first candidate
        self._steps = 0

    def start(self) -> Bindings:
        self._steps = 0
        return {NODES: ()}

    def miss(self, pattern: p.Pattern, why: Miss, found: Any, bound: Bindings) -> None:
        """A hook for explaining. `bound[NODES]` tells how far the match had come."""

    def values_at(self, node: ir.Node) -> list[ir.Value]:
        """For a bare name: the inputs and initializers that it reads first, and its results."""
        body = self.body
        formal = body.graph.inputs if body.function is not None else ()
        given = (v for v in node.inputs if v and v.producer() is None and v not in formal)
        first = (value for value in given if next(each_reader(value), None) is node)
        return [*dict.fromkeys(first), *filter(is_used, node.outputs)]

    def producer(self, pattern: p.Node, value: Any, index: int, bound: Bindings) -> ir.Node | None:
        node = value.producer() if is_tensor(value) else None
        operator = pattern.signature
        same_operator = node and node.op_type == operator.name and node.domain == operator.domain
        if same_operator and value.index() == index:
            return node
        self.miss(pattern, Miss.OPERATOR, value, bound)
        return None

    def pick(self, pattern: p.Output, value: Any, bound: Bindings) -> Bindings | None:
        """The bindings with the value as the output between two runs, and with those runs."""
        node = value.producer() if is_tensor(value) and pattern.index == 1 else None
        if node is None:
            self.miss(pattern.node, Miss.OPERATOR, value, bound)
            return None
        outputs, place = _named_outputs(node), value.index()
        parts = outputs[:place], value, outputs[place + 1 :]
        named = zip(pattern.node.outputs, parts, strict=True)
        return {**bound, **{output.name: part for output, part in named if output.name}}

    def enter(
        self, pattern: p.Node, node: ir.Node, bound: Bindings
    ) -> tuple[Call, Bindings] | None:
        """The node in the pattern's terms, if all that the pattern does not mention is in order."""
        bound = {**bound, NODES: (*bound[NODES], node)}
        self._step(pattern)
        if pattern.is_any:
            named = not pattern.outputs or self._outputs(pattern, node, bound)
            return (
                (Call(self.body, pattern.signature, {}, len(node.outputs)), bound)
                if named
                else None
            )
        try:
            call = read_call(node, self.body, pattern.signature)
            if call.outputs > 1 and record_of(node).has(Trait.SIDE_OUTPUT) and not pattern.outputs:
                call.outputs = 1  # `_outputs` sees to it that the other is not used
            call = _in_terms_of(pattern, call, node, self.body)
            for name, value in unknown_choices(call.signature, call.arguments).items():
                is_named = isinstance(dict(pattern.arguments).get(name), p.Equals)  # as in a repair
                if not (is_named or pattern.is_lenient):
                    raise no_such_choice(call.signature, name, value)
        except Decline as decline:
            self.miss(pattern, Miss.OPSET, decline, bound)
            return None
        drop_idle_arguments(call, _read_as_written(pattern))
        rest = {}
        for name in call.arguments.keys() - pattern.mentioned:
            if pattern.rest and not isinstance(call.signature.parameters.get(name), Port):
                rest[name] = call.arguments[name]
            elif not is_default(call, name):
                self.miss(pattern, Miss.UNMENTIONED, Place(call, name), bound)
                return None
        if isinstance(pattern.rest, p.Bind) and not self.bind(
            pattern.rest, _rest(node, call, pattern, rest), None, bound
        ):
            return None
        if (pattern.outputs or len(node.outputs) > 1) and not self._outputs(pattern, node, bound):
            return None
        return call, bound

    def argument(self, call: Call, name: str) -> Any:
        """An argument or its default. A default that is unknown is the Decline that says why."""
        value = call.arguments.get(name)
        if value is not None:
            return value
        try:
            return default(call, name)
        except Decline as decline:
            return decline

    def bind(
        self, pattern: p.Bind | p.Run, value: Any, place: Place | None, bound: Bindings
    ) -> bool:
        if value is None and place and place.is_input:
            self.miss(pattern, Miss.ABSENT, place, bound)
            return False
        earlier = bound.setdefault(pattern.name, value)
        if earlier is value or same(earlier, value, place, self.body.facts):
            return True
        self.miss(pattern, Miss.OTHER_VALUE, value, bound)
        return False

    def again(self, pattern: p.Named | p.Output, name: str, value: Any, bound: Bindings) -> bool:
        """A `where` name that has been matched already must be the same value."""
        earlier = bound[name]
        if earlier is value:
            return True
        if isinstance(pattern, p.Output):
            if type(earlier) is list and value in earlier[:1]:
                return True
        elif same(earlier, value, None, self.body.facts):
            return True
        self.miss(pattern, Miss.OTHER_VALUE, value, bound)
        return False

    def equals(self, pattern: p.Equals, value: Any, place: Place | None, bound: Bindings) -> bool:
        """What is computed may read names that are bound later, so it waits for `finish`."""
        if isinstance(pattern.value, Literal):
            return self._compare(pattern, pattern.value.value, value, place, bound)
        bound[COMPARISONS] = (*bound.get(COMPARISONS, ()), (pattern, value, place))
        return True

    def orders(self, first: Any, second: Any) -> tuple[tuple[Any, Any], ...]:
        return ((first, second),) if first is second else ((first, second), (second, first))

    def inputs(self, pattern: p.Node, call: Call, bound: Bindings) -> Iterator[tuple[Any, ...]]:
        """Each way to lay the variadic inputs over their patterns."""
        assert call.signature.variadic
        given = call.arguments.get(call.signature.variadic.name, [])
        orders = reorderings(pattern.variadic, given) if call.signature.commutative else [given]
        return self._layouts(pattern, pattern.variadic, orders, given, bound)

    def items(self, pattern: p.Items, value: Any, bound: Bindings) -> Iterator[tuple[Any, ...]]:
        try:
            items = read(value, self.body.facts)
        except Decline as decline:
            self.miss(pattern, Miss.UNKNOWN, decline, bound)
            return iter(())
        orders = [items] if type(items) is list else []
        return self._layouts(pattern, pattern.items, orders, value, bound)

    def near(
        self,
        pattern: p.Pattern,
        links: Sequence[tuple[str, int]],
        bound: Bindings,
        guards: EarlyGuards,
    ) -> Iterator[ir.Value]:
        """Where a further root may be: at most so many nodes after a value that is bound."""
        for name, depth in links:
            given = bound.get(name)
            front = [v for v in (given if type(given) is list else [given]) if is_tensor(v)]
            if self._prunes and sum(map(use_count, front)) > _MANY_READERS:
                ready = [guard for names, guard in guards if names <= bound.keys()]
                if not self._settles({**bound, COMPARISONS: ()}, ready):
                    return
            seen: set[ir.Value] = set()
            for value in values_after(front, depth):
                if value not in seen:
                    seen.add(value)
                    yield value
            if seen:
                return
        self.miss(pattern, Miss.UNCONNECTED, None, bound)

    def siblings(
        self,
        pattern: p.Siblings,
        matcher: _OneOfRun,
        candidates: Iterator[ir.Value],
        bound: Bindings,
        *roots: Any,
    ) -> tuple[list[ir.Value], Bindings] | None:
        """The values of a run, and the bindings with its rows. `roots` are matched already."""
        first = tuple(islice(candidates, 1))
        searches, tried = self._searched.get((pattern, first), (0, 0))
        if searches >= limits.RUN_SEARCHES and tried >= limits.RUN_CANDIDATES:
            return None
        listed = [*first, *candidates]
        self._searched[pattern, first] = searches + 1, tried + len(listed)
        taken, steps, found = _flat(roots), self._steps, []
        scope = next(value.graph for value in taken if value)
        for value in listed:
            self._steps = steps
            if value not in taken and value.graph is scope:
                found += [(value, own) for own in matcher(self, value, None, {**bound, NODES: ()})]

        def leading_numbers(match: tuple[ir.Value, Bindings]) -> list[Any]:
            columns = map(match[1].get, pattern.columns)
            return list(takewhile(lambda item: isinstance(item, int | float), columns))

        rows: list[Any] = []
        run: dict[ir.Value, tuple[ir.Node, ...]] = {}
        for value, own in sorted(found, key=leading_numbers):
            if value not in run and self._settles({**own, pattern.name: rows}, pattern.conditions):
                row = [own.get(name) for name in pattern.columns]
                rows.append(row if len(row) > 1 else row[0])
                run[value] = own[NODES]
        nodes = (*bound[NODES], *chain.from_iterable(run.values()))
        return list(run), {**bound, NODES: nodes, pattern.name: rows}

    def each_input(
        self, run: p.Siblings, matcher: _OneOfRun, inputs: list[Any], place: Place, bound: Bindings
    ) -> Iterator[Bindings]:
        """Each way in which all the inputs match, with the same values for the shared names."""
        if not inputs:
            self.miss(run, Miss.COUNT, inputs, bound)
            return

        def ways(value: ir.Value, earlier: Bindings) -> Iterator[Bindings]:
            shared = {name: item for name, item in earlier.items() if name not in run.own}
            return matcher(self, value, place, {**shared, NODES: (), COMPARISONS: (), RUNS: ()})

        taken: list[Bindings] = []
        stack = [ways(inputs[0], bound)]
        while stack:
            del taken[len(stack) - 1 :]
            if (own := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) < len(inputs):
                taken.append(own)
                stack.append(ways(inputs[len(stack)], own))
            else:
                yield _with_run(run, [*taken, own], bound)

    def finish(self, bound: Bindings, *roots: Any) -> Match | None:
        replaced = _flat(roots)
        if len(replaced) > 1:
            present = [value for value in replaced if value is not None]
            if len(set(present)) < len(present) or len({value.graph for value in present}) > 1:
                return None
        if COMPARISONS in bound and not self._settles(bound):
            return None
        if RUNS in bound and not self._runs_settle(bound):
            return None
        names = {name: value for name, value in bound.items() if name not in _NOTES}
        return Match(names, tuple(dict.fromkeys(bound[NODES])), replaced)

    def _runs_settle(self, bound: Bindings) -> bool:
        """What is asked of a run's inputs may read any name of the pattern, so it comes last."""
        for run, own in bound[RUNS]:
            whole = {**bound, **{k: v for k, v in own.items() if k in run.own or k in _NOTES}}
            if not (self._settles(whole, run.conditions) and self._runs_settle(whole)):
                if run.conditions:
                    self.miss(run, Miss.UNKNOWN, "an input does not meet the run's `if`", bound)
                return False
        return True

    def _settles(self, bound: Bindings, conditions: Sequence[Term] = ()) -> bool:
        """Whether the comparisons that have waited hold, and these conditions."""
        builder = Builder(self.body)
        evaluator = Evaluator(builder, bound)
        try:
            for pattern, value, place in bound.get(COMPARISONS, ()):
                try:
                    wanted = evaluator.value(pattern.value)
                except Decline as decline:
                    wanted = decline
                if not self._compare(pattern, wanted, value, place, bound):
                    return False
            return all(map(evaluator.holds, conditions))
        except Decline:
            return False
        finally:
            builder.discard()

    def _compare(
        self, pattern: p.Equals, wanted: Any, value: Any, place: Place | None, bound: Bindings
    ) -> bool:
        try:
            facts = self.body.facts
            if (
                equals_typed(value, now(wanted), place, facts)
                if pattern.typed
                else equals(value, wanted, pattern.approximate, place, facts)
            ):
                return True
            self.miss(pattern, Miss.UNEQUAL, value, bound)
        except Decline as decline:
            self.miss(pattern, Miss.UNKNOWN, decline, bound)
        return False

    def _outputs(self, pattern: p.Node, node: ir.Node, bound: Bindings) -> bool:
        if pattern.picks_output:
            return True
        outputs = _named_outputs(node)
        for index, output in enumerate(pattern.outputs):
            value: Any = outputs[index:] if output.run else (outputs[index:] or [None])[0]
            if value is None and output.name and not output.optional:
                self.miss(pattern, Miss.OUTPUT, output.name, bound)
                return False
            if output.name:
                bound[output.name] = value
            if output.run:
                return True
        unnamed = () if pattern.is_lenient else node.outputs[max(1, len(pattern.outputs)) :]
        if unnamed and _counts_parts(pattern):
            self.miss(pattern, Miss.COUNT, outputs, bound)
            return False
        for value in unnamed:
            # The outputs of a node that is not inserted yet may be about to be used.
            if is_used(value) or (node.graph is None and value.name != ""):
                self.miss(pattern, Miss.OUTPUT, value, bound)
                return False
        return True

    def _layouts(
        self,
        pattern: p.Pattern,
        parts: Sequence[p.Pattern],
        orders: Any,
        whole: Any,
        bound: Bindings,
    ) -> Iterator[tuple[Any, ...]]:
        fitted = False
        for order in orders:
            for layout in lay_out(parts, order):
                self._step(pattern)
                fitted = True
                yield layout
        if not fitted:
            self.miss(pattern, Miss.COUNT, whole, bound)

    def _step(self, pattern: p.Pattern) -> None:
        self._steps += 1
        if self._steps > limits.MATCHING_STEPS:
            message = f"a pattern may be tried in {limits.MATCHING_STEPS:,} ways at a node"
            raise mistake(pattern.span, message, "use fewer runs, or say more of each operand")


def _with_run(run: p.Siblings, taken: list[Bindings], bound: Bindings) -> Bindings:
    shared = {k: v for k, v in taken[-1].items() if k not in run.own and k not in _NOTES}
    rows = [[own.get(name) for name in run.columns] for own in taken]
    return {
        **bound,
        **shared,
        run.name: rows if len(run.columns) > 1 else [row[0] for row in rows],
        NODES: (*bound[NODES], *(node for own in taken for node in own[NODES])),
        RUNS: (*bound.get(RUNS, ()), *((run, own) for own in taken)),
    }


def _in_terms_of(pattern: p.Node, call: Call, node: ir.Node, body: Body) -> Call:
    """A `reject` takes a node as it is written, if the pattern's opset cannot say it."""
    try:
        translate(call, pattern.signature)
    except Decline:
        asked = {name for name, part in pattern.arguments if any(map(_asks, p.walk(part)))}
        written = read_call(node, body, pattern.signature) if pattern.is_lenient else None
        if written is None or not asked <= written.signature.parameters.keys():
            raise
        return written
    return call


def _named_outputs(node: ir.Node) -> list[ir.Value | None]:
    return [None if value.name == "" else value for value in node.outputs]


def _read_as_written(pattern: p.Node) -> Container[str]:
    """The arguments that are mentioned. `noop_with_empty_axes=0` asks no more than silence does."""
    if "noop_with_empty_axes" in pattern.mentioned:
        match dict(pattern.arguments).get("noop_with_empty_axes"):
            case p.Equals(value=Literal(value=0)):
                return pattern.mentioned - {"noop_with_empty_axes"}
    return pattern.mentioned


def _asks(pattern: p.Pattern) -> bool:
    return not isinstance(pattern, p.Anything | p.Maybe)


def _flat(roots: Sequence[Any]) -> list[Any]:
    return [value for root in roots for value in (root if type(root) is list else [root])]


def _counts_parts(pattern: p.Node) -> bool:
    """A Split that says nothing of its sizes has as many parts as the pattern names."""
    is_split = pattern.signature.name == "Split" and not pattern.signature.domain
    return is_split and not pattern.rest and pattern.mentioned.isdisjoint(("split", "num_outputs"))


def _rest(node: ir.Node, call: Call, pattern: p.Node, given: dict[str, Any]) -> Rest:
    attributes = call.signature.attributes
    defaults = {
        name: call.get(name)
        for name, formal in attributes.items()
        if name not in pattern.mentioned
        and formal.default is not None
        and (name not in given or is_default(call, name))
    }
    others = {name: given[name] for name in sorted(given) if name not in defaults}
    return Rest(others, defaults, (node, call, pattern.mentioned))
