"""Lazy propagation of ranges through one body."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET

from ...operators import record_of
from ...operators.arguments import UndefinedError
from ...operators.call import MALFORMED
from ...operators.inference import NotKnownError
from ...operators.kinds import is_tensor
from ...operators.ranges.interval import ANYTHING, Interval, fitted, intersection, of_type, union
from ...operators.ranges.layers import keeps_finite
from ...operators.ranges.operands import Operands, Transfer, element_type
from ...operators.ranges.sizes import of_size
from .. import control
from ..facts import Facts
from . import nested
from .first_column import FirstColumn
from .premises import constant_range, input_ranges

# A message names no more inputs than this, and a longer set would cost time at every node.
_MOST_INPUTS = 16
# Raised where a node is malformed, or an attribute is up to a function's caller.
_UNKNOWABLE = (NotKnownError, UndefinedError, AttributeError, *MALFORMED)
_TRAINED_MODELS = frozenset(
    """ArrayFeatureExtractor Binarizer FeatureVectorizer LinearClassifier LinearRegressor
    OneHotEncoder Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor""".split()
)

Premises = Callable[[], Mapping[ir.Value, Interval]]


class RangeAnalysis:
    """The ranges of the values of a main graph or function body, subgraphs and drafts included.

    A range holds on every run that does not fail, under the premises of `docs/ranges.md`. Each is
    computed once, when it or a later one is first asked for. The model is never edited.
    """

    def __init__(self, facts: Facts, premises: Premises | None = None, depth: int = 0) -> None:
        """`premises` gives the ranges of the body's inputs; by default, those of the main graph."""
        self.facts = facts
        #: How many calls and loops this analysis lies inside.
        self.depth = depth
        self._premises: Premises | None = premises or (lambda: input_ranges(facts))
        self._given: Mapping[ir.Value, Interval] = {}
        self._known: dict[ir.Value, Interval] = {}
        self._equals: dict[ir.Value, ir.Value | Interval] = {}

    def of(self, value: ir.Value) -> Interval:
        found = self._known.get(value)
        if found is None:
            self.start()
            self._find(value)
            return self._known[value]
        return found

    def start(self) -> None:
        """Read the premises now, before rewrites hide how the model uses its inputs."""
        if self._premises is not None:
            premises, self._premises = self._premises, None
            self._given = premises()
            self._known.update(self._given)

    @cached_property
    def narrowest(self) -> RangeAnalysis:
        """The ranges if each input held one number, which shows whether declaring any can help."""
        self.start()
        points = {value: _at_one_point(interval) for value, interval in self._given.items()}
        twin = RangeAnalysis(self.facts, lambda: points, self.depth)
        twin._equals = self._equals
        return twin

    def note_equal(self, new: ir.Value, old: ir.Value) -> None:
        """Take note that a value which has just been built holds what another does."""
        self._equals[new] = old

    def settle_equals(self, values: Iterable[ir.Value]) -> None:
        """Call before the values that these were noted to equal are removed."""
        for value in values:
            if isinstance(old := self._equals.get(value), ir.Value):
                self._equals[value] = self.of(old)

    def replaced(self, old: ir.Value, new: ir.Value) -> None:
        """Keeps all that lies upstream of a known range known, so that `forget_after` finds it."""
        if old in self._known:
            self.of(new)

    def forget_after(self, values: Iterable[ir.Value]) -> None:
        """Call before these values change, so that all that follows from them is found anew."""
        stack = list(values)
        vars(self).pop("narrowest", None)
        while stack:
            value = stack.pop()
            self._equals.pop(value, None)
            if self._known.pop(value, None) is None:
                continue
            users = list(value.consumers())
            if value.is_graph_output() and (owner := self.facts.owners.of(value.graph)):
                users.append(owner)
            for node in users:
                stack += node.outputs
                stack += nested.inner_values(node)

    def _find(self, value: ir.Value) -> None:
        known, facts = self._known, self.facts
        stack, waiting = [value], set()
        while stack:
            wanted = stack[-1]
            node = wanted.producer()
            if wanted in known:
                stack.pop()
            elif facts.is_constant(wanted):
                known[wanted] = constant_range(wanted, facts)
            elif node is None:
                known[wanted] = of_type(facts.dtype(wanted))  # which also ends a cycle
                known.update(nested.body_inputs(self, wanted))
            elif wanted not in waiting:  # the second time, only a cycle leaves an input open
                waiting.add(wanted)
                needed = [*_needed(node), *map(self._equals.get, node.outputs)]
                stack += [x for x in needed if is_tensor(x) and x not in waiting]
            else:
                for output, interval in zip(node.outputs, self._transfer(node), strict=True):
                    known.setdefault(output, self._with_equal(output, interval))

    def _with_equal(self, value: ir.Value, interval: Interval) -> Interval:
        other = self._equals.get(value)
        known = self._known.get(other) if is_tensor(other) else other
        return intersection(interval, known) if isinstance(known, Interval) else interval

    def _transfer(self, node: ir.Node) -> list[Interval]:
        """One range for each output."""
        facts = self.facts
        results = [facts.of(output) for output in node.outputs]
        operands = Operands(facts.site(node), results, self._found, self._first_column)
        try:
            found = self._function(node)(operands)
        except _UNKNOWABLE:
            found = []
        given = [found] if isinstance(found, Interval) else found
        ranges = []
        for place, fact in enumerate(results):
            interval = fitted(given[place] if place < len(given) else ANYTHING, element_type(fact))
            read = operands.read
            if fact.elements and None not in fact.elements:
                sizes = union(*(of_size(size) for size in fact.elements if size is not None))
                interval, read = intersection(interval, sizes), [sizes]
            ranges.append(_depending_on(read, interval))
        return ranges

    def _found(self, value: ir.Value) -> Interval:
        return self._known.get(value, ANYTHING)

    def _first_column(self, value: ir.Value) -> Interval:
        try:
            return FirstColumn(self).of(value)
        except _UNKNOWABLE:
            return self._found(value)

    def _function(self, node: ir.Node) -> Transfer:
        if node.op_identifier() in self.facts.model.functions:
            return lambda operands: nested.call(self, operands)
        if node.domain == "com.microsoft" or node.op_type == "SimplifiedLayerNormalization":
            is_known = self.facts.declared(node).shape is not None
            return keeps_finite if is_known else _nothing
        if node.domain == "ai.onnx.ml":
            return keeps_finite if _is_trained_model(node) else _nothing
        if node.domain or self.facts.constants.version(node) > LANGUAGE_OPSET:
            return _nothing
        if node.op_type in control.RULES:
            return lambda operands: nested.control_flow(self, operands)
        return record_of(node).transfer or _nothing


def _is_trained_model(node: ir.Node) -> bool:
    """Whether an operator of ai.onnx.ml keeps finite values finite. Two transforms do not."""
    transform = node.attributes.get("post_transform")
    is_safe = transform is None or transform.value in ("NONE", "SOFTMAX", "LOGISTIC", 0, 1, 2)
    return is_safe and node.op_type in _TRAINED_MODELS


def _at_one_point(interval: Interval) -> Interval:
    point = min(max(interval.low, 1), interval.high)
    return interval.between(point, point)._replace(extreme=False) if interval.inputs else interval


def _nothing(operands: Operands) -> list[Interval]:
    return []


def _needed(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.op_type in control.RULES:
        return control.reads(node)
    return () if node.op_type in ("Shape", "Size") and not node.domain else node.inputs


def _depending_on(read: list[Interval], interval: Interval) -> Interval:
    if not read or (interval.low == interval.high and interval.is_finite):
        return interval
    inputs = max((operand.inputs for operand in read), key=len)
    for operand in read:
        if len(inputs) < _MOST_INPUTS and not operand.inputs <= inputs:
            inputs |= operand.inputs
    return interval._replace(inputs=inputs, sizes=any(operand.sizes for operand in read))
