"""Turns a pattern into a model, from its roots down, running each node as soon as it is made.

A node tells its operands what it would like them to be, and its recipe then fits the rest to what
they turned out to be. Whatever does not fit raises `NoCase`, and other choices are tried.
"""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from onnx_ir import DataType

from ..build.evaluator import value_of
from ..decline import Decline
from ..dsl import patterns as p
from ..dsl.terms import Term
from ..verify.runtime import CannotRun
from . import numbers
from .case import TYPES, UNKNOWN, Case, Declared, Leaf, NoCase, Shape, Want, assemble
from .choices import Choices
from .clues import Clues, variables
from .examples import SIZES, Pins
from .machine import Machine, NoKernel, by_reference
from .operators import PRODUCTS
from .plan import Array, Step, Values
from .recipes import make

_USUAL_TYPES = (*TYPES[:1] * 6, *TYPES[1:3] * 3, *TYPES[3:5], *TYPES[3:])
_RANKS = (2, 1, 0, 3, 4, 2, 3, 3, 4, 2, 3, 5)
_CONSTANT_MOODS = ("positive", "ordinary", "ordinary", "ordinary", "ties", "own", "one", "zero")
_MOST_ELEMENTS = 30_000


class Draft:
    """Tensors are known by name; `values` has what each holds on the leaves' samples."""

    def __init__(self, clues: Clues, pins: Pins, choices: Choices, machine: Machine) -> None:
        self.clues, self.pins, self.choices = clues, pins, choices
        self._machine = machine
        self.opset = pins.opset or choices.pick("opset", clues.opsets)
        usual = [dtype for dtype in _USUAL_TYPES if dtype in clues.data_types]
        self.dtype = pins.main_type or choices.pick("type", (*usual, *clues.types * 5))
        self.values: Values = {}
        self.tensors: dict[str, str] = {}  # by the rule's names
        self.settings: dict[str, Any] = {}  # the rule's names that stand for plain values
        self.runs: dict[str, list[str]] = {}
        self._outputs: dict[p.Node, tuple[str, ...]] = {}
        self._leaves: list[Leaf] = []
        self._steps: list[Step] = []

    def case(self) -> Case:
        want, outputs = Want(self.dtype, self.theme()), list[str]()
        for root in self.clues.rule.roots:
            part = self.resolve(root)
            if isinstance(part, p.Output) and part.node.outputs[part.index].run:
                outputs += self.outputs(part.node, want)[part.index :]
            else:
                outputs.append(self.tensor(part, want))
        used = {*self.tensors, *self.settings, *self.runs}
        unused = sorted({*self.pins.tensors, *self.pins.values} - used)
        if self.pins.exact and (unused := [n for n in unused if not self._pinned_absent(n)]):
            raise NoCase(f"the model has no place for {', '.join(unused)}")
        if not (outputs := list(dict.fromkeys(filter(None, outputs)))):
            raise NoCase("the model has no output")
        if self.choices.rarely("used", 8):
            outputs = [self._used(name) for name in outputs]
        return assemble(self.opset, self._leaves, self._steps, outputs, self.values)

    def label(self, pattern: p.Pattern) -> str:
        return pattern.name if isinstance(pattern, p.Bind) else f"#{self.clues.parts.get(pattern)}"

    def resolve(self, pattern: p.Pattern | None) -> p.Pattern | None:
        """The pattern with its alternative chosen; None if it is to be absent."""
        match pattern:
            case p.Either(options=options):
                return self.resolve(self.choices.pick(f"either {self.label(pattern)}", options))
            case p.Maybe(pattern=inner):
                names = [name for part in p.walk(inner) for name in p.names(part)]
                given = any(name in self.pins for name in names)
                if given or self.choices.pick(f"maybe {self.label(inner)}", (False, True, True)):
                    return self.resolve(inner)
                self.settings |= dict.fromkeys(names)
                return None
            case p.Bind(name=name) if self._pinned_absent(name):
                return None
            case p.Equals() if self.evaluate(pattern.value) is None:
                return None
        return pattern

    def tensor(self, pattern: p.Pattern | None, want: Want, label: str = "") -> str:
        """Make what the pattern stands for, unless it is there already. Absent is ''."""
        match pattern := self.resolve(pattern):
            case None:
                return ""
            case p.Named(name=name) | p.Bind(name=name) if name in self.tensors:
                return self.tensors[name]
            case p.Named(name=name):
                if pin := self.pins.tensors.get(name):
                    want = Want(pin.dtype, pin.shape(name, self.choices, want.shape))
                return self.tensors.setdefault(name, self.tensor(pattern.pattern, want))
            case p.Bind(name=name):
                return self.tensors.setdefault(name, self.leaf(name, want))
            case p.Node():
                return self.outputs(pattern, want)[0]
            case p.Output():
                return (*self.outputs(pattern.node, want), *[""] * pattern.index)[pattern.index]
            case p.Equals() | p.Items():
                proposal = [1] * 8 if want.value is None else want.value.tolist()
                return self.constant(self.setting(pattern, proposal), want)
        return self.leaf(label or self.label(pattern), want)

    def outputs(self, node: p.Node, want: Want) -> tuple[str, ...]:
        if node not in self._outputs:
            step = make(self, node, want)
            self._run(step)
            self._outputs[node] = step.outputs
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
                return {**self.pins.values, **self.settings}.get(name, self._wish(name, "value"))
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
        bindings = {name: self.values[tensor] for name, tensor in self.tensors.items()}
        bindings |= {name: [self.values[x] for x in run] for name, run in self.runs.items()}
        bindings |= self.settings
        if not variables(term) <= bindings.keys():
            return UNKNOWN
        try:
            value = value_of(term, bindings, self.opset)
        except Decline:
            return UNKNOWN
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    def constant(self, value: Any, want: Want) -> str:
        array = _array(value, want.dtype)
        if not array.ndim and want.shape and (want.fixed or self._spreads(len(self._leaves))):
            array = np.full(want.shape, array)
        return self._add(Leaf(self.fresh("c"), array, True, array.shape, fixed=True))

    def leaf(self, name: str, want: Want) -> str:
        """A new input or initializer for one of the rule's names."""
        pin = self.pins.tensors.get(name.partition("[")[0])
        given = UNKNOWN if pin else self.known(p.Bind(self.clues.rule.span, name))
        if pin:
            shape = pin.shape(name, self.choices, want.shape)
            if want.value is not None and want.value.shape != shape:
                want = replace(want, value=np.resize(want.value, shape))
            want = replace(want, dtype=pin.dtype, shape=shape)
            want = want if pin.value is None else replace(want, value=pin.filled(shape))
        elif given is not UNKNOWN and given is not None:
            value = _array(given, want.dtype)
            if not value.ndim and name not in self.pins:
                value = np.full(want.shape, value)
            want = replace(want, shape=value.shape, value=value)
        elif want.value is None:
            want = replace(want, shape=self._wished_shape(name, want.shape))
        constant = pin.constant if pin else name in self.pins or self._is_constant(name, want)
        sample = self._sample(name, want, constant)
        declared = self._declared(sample.shape, want.fixed)
        if pin and (self.pins.exact or pin.dimensions != sample.shape):
            declared = pin.dimensions
        fixed = want.fixed or (pin is not None and pin.value is not None and self.pins.exact)
        return self._add(Leaf(self.fresh(name), sample, constant, declared, fixed, want.bounds))

    def fresh(self, name: str) -> str:
        stem = "".join(filter(str.isidentifier, name[:1])) and name.replace("[", "").rstrip("]")
        taken = self.values.keys()
        stem = stem.partition("#")[0] or "any"
        name = stem if stem not in taken else f"{stem}_{len(taken)}"
        self.values[name] = None
        return name

    def theme(self) -> Shape:
        pick = self.choices.pick
        shape = [pick(f"size {axis}", SIZES) for axis in range(pick("rank", _RANKS))]
        if self.choices.rarely("cube", 5):
            shape = [min(size, 4) for size in shape[:1]] * len(shape)
        if shape and self.choices.rarely("empty", 12):
            shape[pick("empty axis", range(len(shape)))] = 0
        return tuple(shape)

    def _used(self, name: str) -> str:
        """Read a result with one more node, since a graph's own outputs must keep their names."""
        matched = {node.signature.name for node in self.clues.nodes}
        operator = "Transpose" if "Identity" in matched else "Identity"
        self._run(step := Step("", operator, self.opset, (), (name,), (self.fresh("result"),)))
        return step.outputs[0]

    def _spreads(self, place: int) -> bool:
        return self.choices.rarely(f"spread {place}", 8)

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

    def _wish(self, name: str, aspect: str) -> Any:
        """Mostly, what a guard compares this aspect of the name with."""
        wishes = self.clues.wishes.get((name, aspect))
        if not wishes or self.choices.rarely(f"defy {aspect} {name}", 5):
            return UNKNOWN
        wish = self.choices.pick(f"wish {aspect} {name}", wishes)
        value = self.evaluate(wish.value)
        if wish.among and isinstance(value, list) and value:
            return self.choices.pick(f"among {aspect} {name}", value)
        return UNKNOWN if wish.among else value

    def _wished_shape(self, name: str, shape: Shape) -> Shape:
        wished = self._wish(name, "shape")
        if isinstance(wished, list) and all(type(size) is int and size >= 0 for size in wished):
            return tuple(wished)
        if self._wish(name, "size") == 1:
            shape = (1,) * len(shape)
        rank = self._wish(name, "rank")
        if type(rank) is int and 0 <= rank <= 8:
            return self.with_rank(shape, rank)
        return shape

    def with_rank(self, shape: Shape, rank: int) -> Shape:
        """The shape with leading dimensions added or dropped."""
        more = (self.choices.pick(f"size {axis}", SIZES) for axis in range(len(shape), rank))
        return (*more, *shape[max(len(shape) - rank, 0) :])

    def _is_constant(self, name: str, want: Want) -> bool:
        likely = want.fixed or name.partition("[")[0] in self.clues.read
        return likely != self.choices.rarely(f"constant {name}", 10 if likely else 6)

    def _sample(self, name: str, want: Want, constant: bool) -> Array:
        if want.value is not None:
            return want.value.astype(want.dtype.numpy())
        if np.prod(want.shape) > _MOST_ELEMENTS and not self.pins.exact:
            raise NoCase("the model is too large")
        dtype, mood, seed = want.dtype.numpy(), "positive", 0
        if constant:
            # Weights are finite. Bounds and masks need not be.
            weight = any(node.signature.name in PRODUCTS for node in self.clues.nodes)
            moods = _CONSTANT_MOODS + (() if weight else ("large", "infinite", "tiny"))
            mood = self.choices.pick(f"mood {name}", moods)
            seed = self.choices.pick(f"seed {name}", range(64))
        own = numbers.around(self.clues.numbers, dtype) if mood == "own" else None
        values = numbers.within(numbers.pool(dtype, mood) if own is None else own, want.bounds)
        if not len(values):
            values = numbers.within(numbers.pool(dtype, "ordinary"), want.bounds)
        if not len(values):
            raise NoCase(f"{name} has no valid value")
        rng = np.random.default_rng(zlib.crc32(name.encode(), seed))
        return numbers.draw(rng, values, want.shape)

    def _declared(self, shape: Shape, fixed: bool) -> Declared:
        style = self.choices.pick("shapes", ("static",) * 7 + ("some", "some", "named", "?", "..."))
        if style == "static" or fixed:
            return shape
        if style == "...":
            return None
        hidden = {n for n in shape if style == "named" or self.choices.rarely(f"hide {n}", 2)}
        return tuple(n if n not in hidden else None if style == "?" else f"n{n}" for n in shape)

    def _add(self, leaf: Leaf) -> str:
        self._leaves.append(leaf)
        self.values[leaf.name] = leaf.sample
        return leaf.name

    def _run(self, step: Step) -> None:
        arguments = [self.values[name] if name else None for name in step.inputs]
        try:
            try:
                results = self._machine.run(step, arguments)
            except NoKernel:
                # An example can be seen to fire even where it cannot be compared.
                if not self.pins.exact or step.domain:
                    raise
                results = by_reference(step, arguments)
        except CannotRun as error:
            raise NoCase(str(error)) from None
        self.values.update(zip(filter(None, step.outputs), results, strict=False))
        self._steps.append(step)


def _array(value: Any, dtype: DataType) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.array(value, dtype.numpy())
    except (OverflowError, TypeError, ValueError):
        raise NoCase(f"{dtype.name.lower()} cannot hold {value}") from None
