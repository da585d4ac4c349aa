"""Lazy inference of types, shapes and small contents for the values of one body."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import MappingProxyType

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET

from ..operators import RECORDS, Trait, having, record_of
from ..operators.arguments import UndefinedError
from ..operators.computation import Array
from ..operators.inference import ABSENT, Inference, NotKnownError, all_numbers
from ..operators.record import Operator
from ..operators.shapes import dims
from ..operators.shapes.fact import INTEGER_RANGES, UNKNOWN, Fact, Shape, both, followed_size
from ..operators.shapes.polynomial import Atom, Dim, Symbolic
from . import control, fallback, value_info
from .calls import Calls
from .constants import Constants
from .wiring import use_count

_NOTHING: Mapping[ir.Value, Fact] = MappingProxyType({})
_SIZED_BY_DATA = having(Trait.SIZED_BY_DATA)
# On floats their result's type and shape depend on nothing but those of their inputs.
_BY_SHAPES_ALONE = having(Trait.UNARY | Trait.BROADCASTING | Trait.SOFTMAX) | {"MatMul"}
_FLOATS = frozenset(ir.DataType[name] for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"))


# The record of an operator that the engine has none for, as far as an `op` states it.
FindRecord = Callable[[ir.Node], Operator]


class Facts:
    """What is known of the values of a main graph or function body, subgraphs included.

    Facts hold on every run on which the model does not fail, provided that its inputs have their
    declared types, that each size fits in 32 bits, and that no Reshape has a -1 beside a size of 0,
    which ONNX leaves undefined. The model is never written to.
    """

    def __init__(
        self,
        model: ir.Model,
        opsets: Mapping[str, int],
        given: Mapping[ir.Value, Fact] = _NOTHING,
        declared: FindRecord = record_of,
        calls: Calls | None = None,
    ) -> None:
        self.calls = calls or Calls(model)
        self.declared = declared
        self.model = model
        self.opsets = opsets
        self.constants = Constants(model, opsets)
        #: The functions whose calls are being inferred, outermost first.
        self.callers: tuple[ir.Function, ...] = ()
        self._given = given
        self._known = dict(given)
        self._results: dict[tuple[object, ...], tuple[Fact, list[Fact]]] = {}
        self.owners = control.Owners(model)
        self._restated: Callable[[Dim], Dim] | None = None

    def learn(self, equal: Mapping[Atom, Dim]) -> None:
        """Infer anew, now that these atoms of the main graph are known to equal other sizes."""
        if equal:
            self._restated = cache(dims.substitution(equal.get))
            inputs = {value: self.of(value) for value in self.model.graph.inputs}
            self._known = {value: self._with_learnt(fact) for value, fact in inputs.items()}
            self._given = dict(self._known)
            self._results.clear()

    def _with_learnt(self, fact: Fact) -> Fact:
        restated = self._restated
        if restated is None or fact.shape is None:
            return fact
        shape = tuple(map(restated, fact.shape))
        return fact if shape == fact.shape else fact._replace(shape=shape)

    def beside(
        self, given: Mapping[ir.Value, Fact], opsets: Mapping[str, int] | None = None
    ) -> Facts:
        """Another inference in the same model, from other premises."""
        opsets = self.opsets if opsets is None else opsets
        return Facts(self.model, opsets, given, self.declared, self.calls)

    def of(self, value: ir.Value) -> Fact:
        fact = self._known.get(value)
        if fact is None:
            self._find(value)
            return self._known[value]
        return fact

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self.of(value).dtype

    def shape(self, value: ir.Value) -> Shape | None:
        return self.of(value).shape

    def rank(self, value: ir.Value) -> int | None:
        shape = self.of(value).shape
        return None if shape is None else len(shape)

    def is_constant(self, value: ir.Value) -> bool:
        """Whether `value` is a stored tensor, or a small value computed from small ones alone."""
        fact = self._known.get(value)
        if fact and fact.shape and Symbolic in map(type, fact.shape):
            return False
        return self.constants.contents(value) is not None

    def constant(self, value: ir.Value) -> Array | None:
        """The read-only contents of a constant."""
        return self.constants.array(value)

    def constant_size(self, value: ir.Value) -> int:
        """The number of a constant's elements, without reading them; 0 for other values."""
        contents = self.constants.contents(value)
        return 0 if contents is None else contents.size

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The tensor of an initializer or Constant, unread."""
        return self.constants.stored(value)

    def site(self, node: ir.Node) -> Inference:
        """The node with what is known of its inputs."""
        inputs = [ABSENT if x is None else self.of(x) for x in node.inputs]
        return Inference(self.constants, node, inputs)

    def replaced(self, old: ir.Value, new: ir.Value) -> None:
        """Call just before the uses of `old` move to `new`, which holds the same data."""
        now_constant = self.constants.replaced(old, new)
        before = self._known.get(old)
        if before is None:
            return
        offered = self.of(new)
        if offered == before and not now_constant:
            return
        merged = both(before, offered)
        if merged is None:
            self._known = dict(self._given)
            return
        self._known[old] = merged
        stale = [old, *now_constant] if merged != before or now_constant else []
        # What was learnt inside a branch need not hold outside it.
        if new.graph is None or new.graph is old.graph:
            if not use_count(new):
                self._known[new] = merged
            elif (gained := both(offered, before)) and gained != offered:
                self._known[new] = gained
                stale.append(new)
        self._spread(stale)

    def remember(self, value: ir.Value, fact: Fact) -> None:
        """Take a fact that was inferred for an equal node with inputs of equal facts."""
        self._known[value] = fact

    def forget(self, value: ir.Value) -> None:
        self._known.pop(value, None)
        self.constants.known.pop(value, None)

    def _spread(self, changed: list[ir.Value]) -> None:
        """Infer the users of `changed` again, and go on only where that says more."""
        known, queue = self._known, deque(changed)
        while queue:
            value = queue.popleft()
            users = list(value.consumers())
            if value.is_graph_output() and (owner := self.owners.of(value.graph)):
                users.append(owner)
            for node in users:
                if not any(output in known for output in node.outputs):
                    continue
                found = self._infer(node, self.site(node).inputs)
                for output, fact in zip(node.outputs, found, strict=True):
                    before = known.get(output, UNKNOWN)
                    known[output] = both(before, fact) or fact
                    if known[output] != before:
                        queue.append(output)

    def _find(self, value: ir.Value) -> None:
        known = self._known
        first = value.producer()
        if first is None:
            known[value] = self._source(value)
            return
        stack, waiting = [(value, first)], set()
        while stack:
            wanted, node = stack.pop()
            if wanted in known:
                continue
            name, given = node.op_type, node.inputs
            missing = []
            if node not in waiting:  # The second time, only a cycle leaves one open.
                for x in control.reads(node) if name in control.RULES else given:
                    if x not in known and x is not None:
                        missing.append(x)
            if missing:
                waiting.add(node)
                stack.append((wanted, node))
                for x in missing:
                    if (producer := x.producer()) is None:
                        known[x] = self._source(x)
                    elif producer not in waiting:
                        stack.append((x, producer))
                continue
            inputs = [ABSENT if x is None else known.get(x, UNKNOWN) for x in given]
            if name in _BY_SHAPES_ALONE and not node.domain and len(node.outputs) == 1:
                known[wanted] = self._infer_once(node, inputs)
            else:
                for output, fact in zip(node.outputs, self._infer(node, inputs), strict=False):
                    known.setdefault(output, fact)

    def _infer_once(self, node: ir.Node, inputs: list[Fact]) -> Fact:
        """A model repeats its layers, so the same facts meet at one operator many times."""
        key = node.op_type, *map(id, inputs)
        if key in self._results:
            return self._results[key][0]
        (fact,) = self._infer(node, inputs)
        if inputs and fact.shape is not None and fact.dtype in _FLOATS:
            fact = inputs[0] if fact == inputs[0] else fact
            self._results[key] = fact, inputs  # the inputs are kept, so that their ids stay theirs
        return fact

    def _source(self, value: ir.Value) -> Fact:
        if self.is_constant(value):
            return self._of_constant(value)
        graph = value.graph
        if graph is None or graph is self.model.graph:
            return value_info.of_input(value)
        owner = self.owners.of(graph)
        if owner is not None:
            self._known[value] = UNKNOWN  # Ends a cycle.
            found = control.body_inputs(self, self.site(owner))
            del self._known[value]
            for formal, fact in zip(graph.inputs, found, strict=False):
                self._known.setdefault(formal, value_info.with_dtype(formal, fact))
        return self._known.get(value) or value_info.with_dtype(value, UNKNOWN)

    def _of_constant(self, value: ir.Value) -> Fact:
        contents = self.constants.contents(value)
        assert contents is not None
        if isinstance(contents, np.ndarray):
            dtype, shape = ir.DataType.from_numpy(contents.dtype), contents.shape
        else:
            dtype, shape = contents.dtype, contents.shape.numpy()
        array = None if followed_size(dtype, shape) is None else self.constant(value)
        return Fact(dtype, shape, None if array is None else tuple(map(int, array.flat)))

    def _infer(self, node: ir.Node, inputs: list[Fact]) -> list[Fact]:
        """One fact for each output."""
        outputs, name, domain = node.outputs, node.op_type, node.domain
        record = (RECORDS.get(name) if not domain else None) or self.declared(node)
        rule = record.shape
        if self.model.functions and node.op_identifier() in self.model.functions:
            rule = partial(self.calls.infer, self)
        elif not domain and (node.version or self.opsets.get("", 0)) > LANGUAGE_OPSET:
            rule = fallback.declared_only
        elif name in control.RULES and not domain:
            rule = partial(control.RULES[name], self)
        elif name == "Constant" and outputs and self.is_constant(outputs[0]):
            return [self._of_constant(outputs[0]), *[UNKNOWN] * (len(outputs) - 1)]
        site = Inference(self.constants, node, inputs)
        try:
            found = (rule or fallback.infer)(site)
        except UndefinedError:
            found = [Fact(dtype, invalid=True) for dtype in fallback.dtypes(site)]
        except (NotKnownError, IndexError, TypeError, ValueError, ZeroDivisionError):
            # All but the first come from malformed nodes: inputs missing, attributes mistyped.
            found = [Fact(dtype) for dtype in fallback.dtypes(site)]
        if isinstance(found, Fact):
            plain = found.dtype and found.shape is not None and found.dtype not in INTEGER_RANGES
            if plain and len(outputs) == 1 and name not in _SIZED_BY_DATA:
                return [self._with_learnt(found)]
            found = [found]
        found += [UNKNOWN] * (len(outputs) - len(found))
        return [self._completed(*pair) for pair in zip(outputs, found, strict=False)]

    def _completed(self, value: ir.Value, fact: Fact) -> Fact:
        """Add what a rule left open, from the value's contents if constant or its declaration."""
        if followed_size(fact.dtype, fact.shape) is None:
            settled = fact.shape is not None and all_numbers(fact.shape)
        else:
            settled = fact.elements is not None and all_numbers(fact.elements)
        if not settled and not fact.invalid and self.is_constant(value):
            return self._of_constant(value)
        return value_info.with_dtype(value, self._with_learnt(fact))
