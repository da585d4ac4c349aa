"""Turns a pattern into a model, from its roots down, running each node as soon as it is made.

A node tells its operands what it would like them to be, and its recipe then fits the rest to what
they turned out to be. Whatever does not fit raises `NoCase`, and other choices are tried.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.terms import Term

from ..backends.runtime import CannotRun
from ..harness.arrays import Values, arrays_in
from ..harness.claims import variables
from ..harness.kernels import KernelRunner, Malformed, NoKernel, by_reference
from ..harness.snapshot import Step
from ..operators.decline import Decline
from ..rewriting.build.evaluator import value_of
from .case import TYPES, UNKNOWN, NoCase, RuleCase, Shape, Want, assemble
from .choices import Choices
from .examples import Pins
from .hints import RuleHints, bound_in
from .leaves import Leaves
from .places import placed
from .recipes import make
from .sizes import SizeChooser

_USUAL_TYPES = (*TYPES[:1] * 6, *TYPES[1:3] * 3, *TYPES[3:5], *TYPES[3:])
_MOST_STRETCH = 300_000  # for the product of the large numbers that the search has set
_MOST_ELEMENTS = 4_000_000
RANKS = (2, 1, 0, 3, 4, 2, 3, 3, 4, 2, 3, 5)


class CaseMaker:
    """Tensors are known by name; `values` has what each holds on the leaves' samples."""

    def __init__(
        self, hints: RuleHints, pins: Pins, choices: Choices, kernels: KernelRunner
    ) -> None:
        self.hints, self.pins, self.choices = hints, pins, choices
        self._kernels = kernels
        self.opset = pins.opset or choices.pick("opset", hints.opsets)
        usual = [dtype for dtype in _USUAL_TYPES if dtype in hints.data_types]
        self.dtype = pins.main_type or choices.pick("type", (*usual, *hints.types * 5))
        self.sizes = SizeChooser(choices)
        self.values: Values = {}
        self.tensors: dict[str, str] = {}  # by the rule's names
        self.settings: dict[str, Any] = {}  # the rule's names that stand for plain values
        self.runs: dict[str, list[str]] = {}
        self._outputs: dict[p.Node, tuple[str, ...]] = {}
        self._member = ""  # keeps the choices for one value of a run apart from the others'
        self.leaves = Leaves(self)
        self._steps: list[Step] = []
        self._origins: dict[str, p.Node] = {}

    def case(self) -> RuleCase:
        want, outputs = Want(self.dtype, self.theme()), list[str]()
        for root in self.hints.rule.roots:
            part = self.resolve(root)
            if isinstance(part, p.Siblings):
                outputs += self._siblings(part, want)
            elif isinstance(part, p.Output) and part.node.outputs[part.index].run:
                outputs += self.outputs(part.node, want)[part.index :]
            else:
                outputs.append(self.tensor(part, want))
        unused = sorted(self.pins.names - {*self.tensors, *self.settings, *self.runs})
        if self.pins.exact and (unused := [n for n in unused if not self._pinned_absent(n)]):
            raise NoCase(f"the model has no place for {', '.join(unused)}")
        if not (outputs := list(dict.fromkeys(filter(None, outputs)))):
            raise NoCase("the model has no output")
        if self.hints.rule.matches_any_value or self.choices.rarely("used", 8):
            outputs = [self._used(name) for name in outputs]
        case = assemble(self.opset, self.leaves.made, self._steps, outputs, self.values)
        case = replace(case, origins=self._origins)
        return placed(case, self.hints.rule, self.tensors, self.choices)

    def label(self, pattern: p.Pattern) -> str:
        if isinstance(pattern, p.Bind):
            return pattern.name
        return f"#{self.hints.parts.get(pattern)}{self._member}"

    def resolve(self, pattern: p.Pattern | None) -> p.Pattern | None:
        """The pattern with its alternative chosen; None if it is to be absent."""
        match pattern:
            case p.Either(options=options):
                # The plainest is the first that has a place for what the example sets.
                ranked = sorted(options, key=lambda option: -len(self._pinned_in(option)))
                return self.resolve(self.choices.pick(f"either {self.label(pattern)}", ranked))
            case p.Maybe(pattern=inner):
                given = bool(self._pinned_in(inner))
                if given or self.choices.pick(f"maybe {self.label(inner)}", (False, True, True)):
                    return self.resolve(inner)
                self.settings |= dict.fromkeys(bound_in(inner))
                return None
            case p.Bind(name=name) if self._pinned_absent(name):
                return None
            case p.Equals() if self.evaluate(pattern.value) is None:
                return None
        return pattern

    def tensor(self, pattern: p.Pattern | None, want: Want) -> str:
        """Make what the pattern stands for, unless it is there already. Absent is ''."""
        match pattern := self.resolve(pattern):
            case None:
                return ""
            case p.Named(name=name) | p.Bind(name=name) if name in self.tensors:
                return self.tensors[name]
            case p.Named(name=name):
                if pin := self.pins.tensors.get(name):
                    want = Want(pin.dtype, pin.shape(name, self.choices, want.shape))
                tensor = self.tensors.setdefault(name, self.tensor(pattern.pattern, want))
                value = self.values.get(tensor, ())
                if pin and self.pins.is_never and np.shape(value) != want.shape:
                    raise NoCase(f"{name} does not get the shape that is given for it")
                return tensor
            case p.Bind(name=name):
                return self.tensors.setdefault(name, self.leaves.named(name, want))
            case p.Node():
                return self.outputs(pattern, want)[0]
            case p.Siblings():
                return self._one_of(pattern, want)
            case p.Output():
                made = self.outputs(pattern.node, want)  # every output may be optional
                return made[pattern.index] if pattern.index < len(made) else ""
            case p.Equals() | p.Items():
                proposal = self._proposal(pattern, want)
                return self.leaves.constant(self.setting(pattern, proposal), want)
        return self.leaves.named(self.label(pattern), want)

    def outputs(self, node: p.Node, want: Want) -> tuple[str, ...]:
        if node not in self._outputs:
            step = make(self, node, want)
            self._check_growth(step, self.label(node))
            self._run(step)
            self._outputs[node] = step.outputs
            self._origins |= dict.fromkeys(step.outputs, node)
            for output, name in zip(node.outputs, step.outputs, strict=False):
                if output.name and name and not output.run:
                    self.tensors[output.name] = name
        return self._outputs[node]

    def known(self, pattern: p.Pattern | None) -> Any:
        """The plain value that the rule, the example or an earlier choice gives the pattern."""
        match pattern := self.resolve(pattern):
            case p.Equals():
                return self.evaluate(pattern.value)
            case p.Bind(name=name) if name in self.tensors:
                return np.asarray(self.values[self.tensors[name]]).tolist()
            case p.Bind(name=name) if name in self.pins.tensors:
                value = self.pins.tensors[name].value
                return UNKNOWN if value is None else value
            case p.Bind(name=name):
                return {**self.pins.values, **self.settings}.get(
                    name, self.guard_hint(name, "value")
                )
        return UNKNOWN

    def setting(self, pattern: p.Pattern, proposal: Any) -> Any:
        """The plain value for a pattern: the proposal, as far as the pattern leaves it free."""
        chosen = self.resolve(pattern)
        value = self.known(chosen)
        if isinstance(chosen, p.Items):
            return self._items(chosen, proposal if isinstance(proposal, list) else [proposal])
        value = proposal if value is UNKNOWN else value
        if isinstance(chosen, p.Bind):
            self.settings[chosen.name] = value
        return value

    def evaluate(self, term: Term) -> Any:
        if variables(term):
            return self._evaluate(term)
        if (term, self.opset) not in self.hints.constants:
            self.hints.constants[term, self.opset] = self._evaluate(term)
        return self.hints.constants[term, self.opset]

    def _evaluate(self, term: Term) -> Any:
        bindings = {name: self.values[tensor] for name, tensor in self.tensors.items()}
        finished = {name: run for name, run in self.runs.items() if all(run)}
        bindings |= {name: [self.values[x] for x in run] for name, run in finished.items()}
        bindings |= self.settings
        if not variables(term) <= bindings.keys():
            return UNKNOWN
        try:
            value = value_of(term, {name: bindings[name] for name in variables(term)}, self.opset)
        except Decline:
            return UNKNOWN
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    def fresh(self, name: str) -> str:
        stem = "".join(filter(str.isidentifier, name[:1])) and name.replace("[", "").rstrip("]")
        taken = self.values.keys()
        stem = stem.partition("#")[0] or "any"
        name = stem if stem not in taken else f"{stem}_{len(taken)}"
        self.values[name] = None
        return name

    def theme(self) -> Shape:
        pick = self.choices.pick
        shape = [self.sizes.draw(f"size {axis}") for axis in range(pick("rank", RANKS))]
        if pick("empty", range(12)) == 1 and shape:
            shape[pick("empty axis", range(len(shape)))] = 0
        return tuple(shape)

    def _siblings(self, run: p.Siblings, want: Want) -> list[str]:
        """Make one sibling for each row that an example gives, or else a few similar ones."""
        rows = self.pins.values.get(run.name)
        if not isinstance(rows, list):
            rows = [UNKNOWN] * self.choices.pick(f"count {run.name}", (1, 2, 3, 0))
        made = []
        for row in rows:
            if row is not UNKNOWN:
                is_table = len(run.columns) > 1 and isinstance(row, list)
                self.settings.update(zip(run.columns, row if is_table else [row], strict=False))
            made.append(self._one_of(run, want))
        self.settings[run.name] = rows
        return made

    def _one_of(self, run: p.Siblings, want: Want) -> str:
        """Make one more value of a run. Now and then it takes choices of its own."""
        before, outer = dict(self._outputs), self._member
        if self.choices.rarely(f"unlike {run.name}", 3):
            self._member = f"{outer}.{len(self._steps)}"
        made = self.tensor(run.pattern, want)
        tables: list[dict[str, Any]] = [self.tensors, self.settings, self.runs]
        for name, known in product(run.own, tables):
            known.pop(name, None)
        self._outputs, self._member = before, outer
        return made

    def _used(self, name: str) -> str:
        """Read a result with one more node, since a graph's own outputs must keep their names."""
        matched = {node.signature.name for node in self.hints.nodes}
        operator = "Transpose" if "Identity" in matched else "Identity"
        self._run(step := Step("", operator, self.opset, (), (name,), (self.fresh("result"),)))
        return step.outputs[0]

    def _proposal(self, pattern: p.Pattern, want: Want) -> Any:
        """Items for a list in the pattern. Indices take the ends of their axis, in both signs."""
        if want.value is not None:
            return want.value.tolist()
        if not (isinstance(pattern, p.Items) and want.bounds and want.dtype.is_integer()):
            return [1] * 8
        low, high = (int(min(bound, 2**31)) for bound in want.bounds)
        places = [n for n in (1, -1, 0, high, low, -1, high - 1, -2) if low <= n <= high] or [1]
        label = self.label(pattern)
        return [self.choices.pick(f"{label} index {i}", places) for i in range(len(pattern.items))]

    def _pinned_in(self, pattern: p.Pattern) -> frozenset[str]:
        return bound_in(pattern) & self.pins.names

    def _pinned_absent(self, name: str) -> bool:
        return self.pins.values.get(name, UNKNOWN) is None

    def _items(self, pattern: p.Items, proposal: list[Any]) -> list[Any]:
        surplus = len(proposal) - sum(not isinstance(item, p.Run) for item in pattern.items)
        rest, found = proposal + [0] * -surplus, list[Any]()
        for item in pattern.items:
            if isinstance(item, p.Run):
                run, rest, surplus = rest[: max(surplus, 0)], rest[max(surplus, 0) :], 0
                found += self.setting(p.Bind(item.span, item.name), run) if item.name else run
            else:
                found.append(self.setting(item, rest.pop(0)))
        return found

    def guard_hint(self, name: str, aspect: str) -> Any:
        """The value that a guard compares this aspect of the name with.

        Now and then it is ignored, and half of the time if the rule can fire without it.
        """
        guard_hints = self.hints.guard_hints.get((name, aspect), [])
        one_in = 5 if any(hint.is_required for hint in guard_hints) else 2
        if not guard_hints or self.choices.rarely(f"defy {aspect} {name}", one_in):
            return UNKNOWN
        guard_hint = self.choices.pick(f"wish {aspect} {name}", guard_hints)
        if aspect == "shape":
            self._choose_sizes(guard_hint.value)
        value = self.evaluate(guard_hint.value)
        if guard_hint.among and isinstance(value, list) and value:
            return self.choices.pick(f"among {aspect} {name}", value)
        return UNKNOWN if guard_hint.among else value

    def _choose_sizes(self, term: Term) -> None:
        """Give values to the names in a term that stand for sizes, as in `Reshape(x, [n, m])`."""
        for name in sorted(variables(term) & self.hints.size_names - self.settings.keys()):
            known = self.known(p.Bind(term.span, name))
            if known is UNKNOWN:
                (known,) = self.choices.override(name, [self.sizes.draw(f"size {name}")])
            self.settings[name] = known

    def with_rank(self, shape: Shape, rank: int) -> Shape:
        """The shape with leading dimensions added or dropped."""
        more = (self.sizes.draw(f"size {axis}") for axis in range(len(shape), rank))
        return (*more, *shape[max(len(shape) - rank, 0) :])

    def _check_growth(self, step: Step, label: str) -> None:
        """Refuse a node whose result may not fit in memory, given the numbers that were set."""
        factors = self.choices.long_overrides
        own = math.prod(n for name, n in factors.items() if name.startswith(f"= {label} "))
        data = arrays_in([self.values.get(name) for name in step.inputs[:1]])
        size = own * max((array.size for array in data), default=1)
        if factors and (math.prod(factors.values()) > _MOST_STRETCH or size > _MOST_ELEMENTS):
            raise NoCase("the model is too large")

    def _run(self, step: Step) -> None:
        arguments = [self.values[name] if name else None for name in step.inputs]
        try:
            try:
                results = self._kernels.run(step, arguments)
            except NoKernel as error:
                # An example can be seen to fire even where it cannot be compared.
                if not self.pins.exact or step.domain or isinstance(error, Malformed):
                    raise
                results = by_reference(step, arguments)
        except CannotRun as error:
            raise NoCase(str(error)) from None
        self.values.update(zip(filter(None, step.outputs), results, strict=False))
        self._steps.append(step)
