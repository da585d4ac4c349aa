"""The pattern's side of one match, with variables for all that the rule leaves free."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import patterns as p

from ..graph.body import Body
from ..graph.reading import read_call
from ..operators.call import Call
from ..operators.computation import Array
from ..operators.kinds import is_tensor
from ..operators.meanings.operands import each
from ..operators.meanings.terms import FLOAT, NoMeaning, Pool, Term, sort_of
from ..rewriting.build.values import Rest
from .matches import NotedMatch
from .numbers import Number
from .tensors import Tensors, meaning_of

Setting = tuple[ir.Node, str]  # an attribute, or an argument that the node has no value for


class Original:
    """What is left concrete: the shapes, the pattern's own numbers, the attributes that are not
    floats, and the integers that say how to treat data, such as axes.

    The engine's inference is made to see each variable as a value that is not known. So whatever
    reads one is either prepared for terms, or learns nothing of the case's own numbers.
    """

    def __init__(
        self,
        noted: NotedMatch,
        matched_in: Body,
        sample_of: Callable[[ir.Value], Any],
        pool: Pool,
        looks_further: bool,
    ) -> None:
        """If the rule `looks_further` than its pattern, the other nodes keep their meanings."""
        self.match, self._noted, self._known = noted.match, noted, matched_in.facts
        self.bindings = dict(noted.match.bindings)
        self.body = Body(matched_in.model, declared=matched_in.facts.declared)
        self.tensors = Tensors(pool, self.body.facts)
        #: The variables of the graph's values, and those of attributes.
        self.inputs: dict[ir.Value, Array] = {}
        self.settings: dict[Setting, Any] = {}
        #: The values that keep their numbers, although the pattern does not fix them.
        self.sampled: list[ir.Value] = []
        self._calls: dict[ir.Node, Call] = {}
        for note in noted.of(p.Node):
            assert note.call
            self._calls.setdefault(
                note.found, replace(note.call, arguments={**note.call.arguments})
            )
        for node in matched_in.nodes() if looks_further else ():
            if node not in self._calls and node.op_type != "Constant":
                self._calls[node] = read_call(node, matched_in)
        for node, call in self._calls.items():
            meaning_of(call)
            self.tensors.calls.update(dict.fromkeys(node.outputs, call))
        self.literals = {x.found for x in noted.of(p.Equals) if self._is_constant(x.found)}
        steering = set(self.tensors.upstream(self._steering(), contents=True))
        self._free_settings(steering)
        self._free_leaves(steering, sample_of)
        if any(is_tensor(x.found) and self.tensors.is_symbolic(x.found) for x in noted.of(p.Items)):
            raise NoMeaning("the pattern takes a constant apart that holds data")

    def _is_constant(self, value: Any) -> bool:
        return is_tensor(value) and self._known.is_constant(value)

    def _steering(self) -> Iterator[ir.Value]:
        for call in self._calls.values():
            meaning = meaning_of(call)
            for position, value in enumerate(call.inputs()):
                is_table = position == meaning.indices and self._is_constant(value)
                if value is not None and (position not in meaning.data or is_table):
                    yield value

    def _free_leaves(self, steering: set[ir.Value], sample_of: Callable[[ir.Value], Any]) -> None:
        tensors = self.tensors
        for value in tensors.upstream(tensors.calls):
            if value in tensors.calls or value in tensors.symbolic or value in self.literals:
                continue
            if value.graph is None:  # a default that the pattern does not leave free
                continue
            sample: Any = (
                self._known.constant(value) if self._is_constant(value) else sample_of(value)
            )
            if isinstance(sample, list):
                raise NoMeaning("a sequence that comes from outside has no meaning for the solver")
            if value not in steering:
                self.inputs[value] = self._variables(sample)
                self.body.facts.constants.known[value] = None
            elif sample.dtype.kind in "iu" or (sample.dtype == bool and sample.size == 1):
                self.sampled.append(value)
            else:
                raise NoMeaning(f"the solver needs numbers for {value.name}, which holds data")
            tensors.enter(value, self.inputs.get(value, sample))

    def _variables(self, like: Array) -> Array:
        sort = sort_of(like.dtype)
        return each(lambda _: self.tensors.pool.variable(sort), like)

    def _free_settings(self, steering: set[ir.Value]) -> None:
        """Settings that one name stands for get one variable."""
        names = self._names_of_settings()
        fixed = {setting for setting, own in names.items() if own is None}
        for group in _groups({setting: own or set() for setting, own in names.items()}):
            olds = [self._value_of(setting) for setting in group]
            if not fixed.isdisjoint(group) or any(is_tensor(x) and x in steering for x in olds):
                continue
            if len({is_tensor(old) for old in olds}) > 1:
                raise NoMeaning("one name stands for an attribute and for a tensor")
            new: Any
            if is_tensor(olds[0]):
                array, dtype = self._known.constant(olds[0]), self._known.dtype(olds[0])
                assert array is not None and dtype is not None
                new = self.tensors.new(variables := self._variables(array), dtype)
            else:
                new = Number(self.tensors.pool.variable(FLOAT), is_single=True)
                variables = np.array(new.term, object)
            for setting in group:
                self._calls[setting[0]].arguments[setting[1]] = new
                self.settings[setting] = variables
                for name in names[setting] or ():
                    self._rebind(name, new)

    def _names_of_settings(self) -> dict[Setting, set[tuple[str, str]] | None]:
        """For each setting that may be free, its names; None if the pattern fixes it after all.

        A name is one of the rule's, with the attribute's own if it stands for `**rest`.
        """
        found: dict[Setting, set[tuple[str, str]] | None] = {}
        for note in self._noted.of(p.Node):
            node, pattern = note.found, note.pattern
            assert isinstance(pattern, p.Node) and note.call
            written, matched = dict(pattern.arguments), note.call
            ports, meaning = enumerate(matched.signature.inputs), meaning_of(matched)
            data = [port.name for place, port in ports if place in meaning.data]
            for name in (*data, *matched.signature.attributes):
                own = [x for x in self._noted.notes if x.call is matched and x.parameter == name]
                value = own[0].found if own else matched.get(name)
                if not (isinstance(value, float) or (is_tensor(value) and value.graph is None)):
                    continue
                self._calls[node].arguments.setdefault(name, value)
                names = {(x.pattern.name, "") for x in own if isinstance(x.pattern, p.Bind)}
                if name not in written and isinstance(pattern.rest, p.Bind):
                    names.add((pattern.rest.name, name))
                if name in written:
                    is_absent = isinstance(written[name], p.Maybe) and name not in matched.arguments
                    is_free = not is_absent and all(isinstance(x.pattern, p.Bind) for x in own)
                else:
                    is_free = pattern.is_any or (
                        pattern.rest is not None and name in matched.signature.attributes
                    )
                earlier = found.get((node, name), set())
                found[node, name] = earlier | names if is_free and earlier is not None else None
        return found

    def _value_of(self, setting: Setting) -> Any:
        return self._calls[setting[0]].arguments[setting[1]]

    def _rebind(self, name: tuple[str, str], new: Any) -> None:
        bound, attribute = name
        old = self.bindings[bound]
        if attribute:
            assert isinstance(old, Rest)
            defaults = {key: value for key, value in old.defaults.items() if key != attribute}
            new = replace(old, given={**old.given, attribute: new}, defaults=defaults)
        elif is_tensor(old) and old.graph is not None:
            raise NoMeaning("one name stands for an attribute and for a tensor")
        self.bindings[bound] = new

    @property
    def attribute_variables(self) -> list[Term]:
        """Those of float attributes."""
        numbers = (self._value_of(setting) for setting in self.settings)
        return [number.term for number in numbers if isinstance(number, Number)]


def _groups(names: dict[Setting, set[tuple[str, str]]]) -> list[list[Setting]]:
    """The settings, joined where they share a name."""
    groups: list[list[Setting]] = []
    for setting, own in names.items():
        joined = [group for group in groups if any(names[other] & own for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), setting])
    return groups
