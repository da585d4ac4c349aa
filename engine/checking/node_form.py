"""One node being made. A recipe proposes its arguments; the rule has the last word."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import onnx_ir as ir
from onnx_ir import AttributeType, DataType

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.signatures import Attribute, Port, Signature, signature

from ..harness.arrays import arrays_in
from ..harness.snapshot import Step
from ..operators import RECORDS, Trait, record_of
from .case import TYPES, UNKNOWN, NoCase, Shape, Want
from .sizes import LARGEST_SETTING, SIZES

if TYPE_CHECKING:
    from .case_maker import CaseMaker

_T = TypeVar("_T")
# Older names of parameters.
_RENAMED = {
    (operator, old): new
    for operator, record in RECORDS.items()
    for change in record.changes.values()
    for old, new in change.renamed.items()
}
# The settings to which the search may give any whole number, from this one on.
_LEAST: dict[str, float] = {
    **dict.fromkeys(
        ("strides", "dilations", "kernel_shape", "blocksize", "depth", "K", "limit"), 1
    ),
    **dict.fromkeys(("pads", "repeats"), 0),
    **dict.fromkeys(("starts", "ends", "steps", "k", "start", "end"), -math.inf),
}
_TAKE_NO_SCALARS = Trait.NORMALIZES | Trait.LAYER | Trait.RECURRENT
_CONVERT: dict[AttributeType, Callable[[Any], Any]] = {
    AttributeType.INT: lambda value: int(np.int64(value)),
    AttributeType.FLOAT: lambda value: float(np.float32(value)),
    AttributeType.STRING: str,
    AttributeType.INTS: lambda values: [int(np.int64(value)) for value in values],
    AttributeType.FLOATS: lambda values: [float(np.float32(value)) for value in values],
    AttributeType.STRINGS: list,
}


class NodeForm:
    def __init__(self, maker: CaseMaker, node: p.Node, want: Want) -> None:
        self.maker, self.node, self.want = maker, node, want
        self.operator = node.signature.name
        self.target = _target(node.signature, maker.opset)
        self.patterns = {self._name(name): pattern for name, pattern in node.arguments}
        self.parameters = {self._name(name): x for name, x in self.target.parameters.items()}
        self.ports = [self._name(port.name) for port in self.target.inputs if not port.variadic]
        self.done: set[str] = set()
        self.rigid = False  # the operands must have the shapes that the recipe gives
        self.lists_absent_inputs = False  # also those at the end, as empty names
        self.run_length = 0  # of a variadic output, where the pattern leaves that open
        self._label = maker.label(node)
        self._inputs: dict[str, str] = {}
        self._run: list[str] = []
        self._attributes: list[ir.Attr] = []
        self._types: dict[str, DataType] = {}

    def label(self, name: str) -> str:
        """The label of one of this node's choices."""
        return f"{self._label} {name}"

    def pick(self, label: str, options: Sequence[_T]) -> _T:
        return self.maker.choices.pick(self.label(label), options)

    def size(self, label: str, options: Sequence[int] = SIZES[:-1], most: int = 99) -> int:
        """A size that nothing else determines."""
        drawn = self.maker.sizes.draw(self.label(f"size {label}"), options)
        return self.sizes(f"size {label}", [min(drawn, most)])[0]

    def sizes(self, label: str, proposal: Sequence[int]) -> Shape:
        """The proposed sizes, unless the search has set others."""
        if self.rigid:  # such a kernel may trust sizes that its recipe has kept within bounds
            return tuple(proposal)
        return self.maker.choices.override(self.label(label), proposal)

    def shape(self, least: int = 0, most: int = 8) -> Shape:
        """The wanted shape, at a rank that the operator takes."""
        return self.maker.with_rank(self.want.shape, min(max(len(self.want.shape), least), most))

    def known(self, name: str) -> Any:
        """The value that a setting must have; None if it is free."""
        value = self.maker.known(self.patterns.get(name))
        return None if value is UNKNOWN else value

    def is_free(self, pattern: p.Pattern | None) -> bool:
        """Whether an operand can be given any shape."""
        part = self.maker.resolve(pattern)
        if isinstance(part, p.Bind):
            return part.name not in self.maker.tensors and not self.maker.pins.fixes(part.name)
        return not isinstance(part, p.Node | p.Named | p.Output | p.Siblings)

    def given(self, name: str, shape: Shape) -> Shape | None:
        """The shape of an operand that is not free, which the others will have to fit."""
        return None if self.is_free(self.patterns.get(name)) else self.tensor(name, shape)

    def data(self, shape: Shape, least: int = 0, **guard_hints: Any) -> Shape:
        """Make the first input, which must turn out to have at least this rank."""
        made = self.tensor(self.ports[0], shape, free=True, **guard_hints)
        if len(made) < least:
            raise NoCase(f"{self.operator} needs an input of rank {least} or more")
        return made

    def tensor(self, name: str, shape: Sequence[int], **guard_hints: Any) -> Shape:
        """Make an input if the pattern has it, and say what shape it got."""
        port = self.parameters.get(name)
        if isinstance(port, Port) and name not in self.done:
            self.done.add(name)
            pattern = self.patterns.get(name)
            if port.optional and pattern is None:
                return tuple(shape)
            self._inputs[name] = self._operand(port, pattern, tuple(shape), name, guard_hints)
        return self._shape_of(self._inputs.get(name, ""), tuple(shape))

    def settle(self, name: str, *, present: bool) -> None:
        """Decide on an input that the pattern leaves optional, where a kernel takes no other."""
        if isinstance(pattern := self.patterns.get(name), p.Maybe):
            if present:
                self.patterns[name] = pattern.pattern
            else:
                del self.patterns[name]

    def operands(
        self,
        shape_of: Callable[[int, list[Shape]], Shape],
        count: int = 0,
        hints_for: Callable[[int], Mapping[str, Any]] = lambda index: {},
    ) -> list[Shape]:
        """Make the variadic inputs. `shape_of` gets a position and the shapes made so far."""
        port, slots = self.target.variadic, self.slots(count)
        assert port
        made, shapes = [""] * len(slots), list[Shape]()
        for index in sorted(range(len(slots)), key=lambda i: self.is_free(slots[i][0])):
            pattern, label, run = slots[index]
            shape = shape_of(index, shapes)
            guard_hints = {**self._share(index, len(slots)), **hints_for(index)}
            guard_hints["free"] = not shapes and self.operator != "Einsum"
            made[index] = self._operand(port, pattern, shape, label, guard_hints, run)
            shapes += [self._shape_of(made[index], shape)] if made[index] else []
        self._run = list(filter(None, made))
        self.done.add(port.name)
        return shapes

    def slots(self, count: int = 0) -> list[tuple[p.Pattern | None, str, str]]:
        """For each variadic input: its pattern, or else its label and its run's name."""
        slots: list[tuple[p.Pattern | None, str, str]] = []
        single = sum(not isinstance(part, p.Run) for part in self.node.variadic)
        for place, part in enumerate(self.node.variadic):
            if not isinstance(part, p.Run):
                slots.append((part, "", ""))
                continue
            if part.each:
                length = self.maker.choices.pick(part.each.name, (2, 1, 3))
                slots += [(part.each, "", "")] * (max(count - single, 1) if count else length)
                continue
            name = part.name or f"any{self._label[1:]}_{place}"
            if part.source:
                made = self.maker.outputs(part.source.node, self.want)[part.source.index :]
                self.maker.runs[name] = list(made)
            lengths = (2, 1, 3, 4) if len(self.node.variadic) == 1 else (1, 0, 0, 2)
            length = max(count - single, 0) if count else self.maker.choices.pick(name, lengths)
            length = len(self.maker.runs.setdefault(name, [""] * length))
            slots += [(None, f"{name}[{index}]", name) for index in range(length)]
        return slots

    def setting(self, name: str, proposal: Any, *, needed: bool = False, **guard_hints: Any) -> Any:
        """Set an attribute, or an input that steers the node. None if it is left out."""
        parameter, pattern = self.parameters.get(name), self.patterns.get(name)
        self.done.add(name)
        if parameter is None:
            return None
        needed |= not parameter.optional if isinstance(parameter, Port) else parameter.required
        default = parameter.default if isinstance(parameter, Attribute) else None
        chosen = self.maker.resolve(pattern)
        if not needed and self._left_out(name, chosen, default):
            if isinstance(chosen, p.Bind) and chosen.name not in self.maker.tensors:
                self.maker.settings.setdefault(chosen.name, default)
            return default
        if name in _LEAST and self.target.has_schema and not isinstance(chosen, p.Equals):
            proposal = self._overridden(name, proposal)
        if isinstance(parameter, Port):
            return self._steering_input(name, parameter, chosen, proposal, guard_hints)
        value = proposal if chosen is None else self.maker.setting(chosen, proposal)
        if value is not None:
            self._attributes.append(_attribute(parameter, value))
        return value

    def option(self, name: str, *options: Any) -> Any:
        return self.setting(name, self.pick(name, options))

    def may(self, name: str) -> bool:
        """Whether a node that sets the attribute can match."""
        return name in self.patterns or self.node.rest is not None

    def pinned(self, name: str) -> Shape | None:
        """The shape that the example gives an input."""
        part = self.maker.resolve(self.patterns.get(name))
        if isinstance(part, p.Bind) and (pin := self.maker.pins.tensors.get(part.name)):
            return None if pin.takes_any_shape else pin.shape(part.name, self.maker.choices, ())
        return None

    def type_of_data(self) -> DataType:
        return self._types[self.target.inputs[0].type_name]

    def value_of(self, name: str) -> Any:
        """What an input that has been made holds."""
        return self.maker.values.get(self._inputs.get(name, ""))

    def step(self) -> Step:
        for name in self.patterns.keys() - self.parameters.keys():
            if self.target.takes_any_attribute:
                value = self.maker.setting(self.patterns[name], 1)
                self._attributes.append(ir.convenience.convert_attribute(name, value))
        inputs = [*(self._inputs.get(name, "") for name in self.ports), *self._run]
        outputs = self._output_names()
        for names in (outputs,) if self.lists_absent_inputs else (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        domain = self.target.domain
        opset = self.target.version if domain else self.maker.opset
        attributes = tuple(sorted(self._attributes, key=lambda attribute: attribute.name))
        return Step(domain, self.operator, opset, attributes, tuple(inputs), tuple(outputs))

    def _overridden(self, name: str, proposal: Any) -> Any:
        """The proposed setting, with the numbers that the search has set."""
        items = proposal if isinstance(proposal, list) else [proposal]
        if not items or not all(type(item) is int for item in items):
            return proposal
        least = -LARGEST_SETTING if self.operator == "Pad" else _LEAST[name]
        found = self.maker.choices.override(self.label(name), items, least, are_sizes=False)
        return list(found) if isinstance(proposal, list) else found[0]

    def _name(self, name: str) -> str:
        return _RENAMED.get((self.operator, name), name)

    def _left_out(self, name: str, chosen: p.Pattern | None, default: Any) -> bool:
        if chosen is None:
            by_rest = self.node.rest is not None and name not in self.patterns
            is_port = isinstance(self.node.signature.parameters.get(name), Port)
            return not by_rest or is_port or self.pick(f"omit {name}", (True, False))
        if isinstance(self.patterns[name], p.Maybe) or not self.is_free(chosen):
            return False
        if (value := self.maker.known(chosen)) is not UNKNOWN:
            return value is None or (value == default and self.pick(f"omit {name}", (False, True)))
        if default is None:
            return self.pick(f"omit {name}", (False,) * 6 + (True,))
        return self.pick(f"omit {name}", (True,) + (False,) * 4)

    def _steering_input(
        self,
        name: str,
        port: Port,
        chosen: p.Pattern | None,
        proposal: Any,
        guard_hints: dict[str, Any],
    ) -> Any:
        if proposal is None and chosen is None:
            raise NoCase(f"{self.operator} needs its {name}")
        value = np.array(proposal)
        guard_hints = {"value": value, "fixed": True, **guard_hints}
        self._inputs[name] = self._operand(port, chosen, value.shape, name, guard_hints)
        made = self.value_of(name)
        return None if made is None else np.asarray(made).tolist()

    def _operand(
        self,
        port: Port,
        pattern: p.Pattern | None,
        shape: Shape,
        label: str,
        guard_hints: dict[str, Any],
        run: str = "",
    ) -> str:
        inherited = Want(self._type(port), shape, None, self.want.fixed, self.want.bounds)
        want = replace(
            inherited,
            rigid=self.rigid,
            broadcasts=not record_of(self.operator).has(_TAKE_NO_SCALARS),
            has_one_type=len(port.element_types or ()) == 1,
            **guard_hints,
        )
        if want.value is not None:
            want = replace(want, shape=want.value.shape)
        if run:
            index, members = int(label[len(run) + 1 : -1]), self.maker.runs[run]
            made = members[index] = members[index] or self.maker.leaves.named(label, want)
        elif pattern is None:
            made = self.maker.leaves.named(f"{label}{self._label}", want)
        else:
            made = self.maker.tensor(pattern, want)
        for array in arrays_in(self.maker.values.get(made))[:1]:
            self._types.setdefault(port.type_name, DataType.from_numpy(array.dtype))
        return made

    def _share(self, index: int, count: int) -> dict[str, Any]:
        """An operand's part of a wanted list, such as a shape that Concat puts together."""
        value = self.want.value
        if self.operator != "Concat" or value is None or value.ndim != 1:
            return {}
        return {"value": np.array_split(value, count)[index]}

    def _type(self, port: Port) -> DataType:
        if port.type_name in self._types:
            return self._types[port.type_name]
        if port.element_types is None:
            return self.want.dtype
        allowed = [dtype for dtype in TYPES if dtype in port.element_types]
        if not allowed:
            return min(port.element_types)
        like_result = port.type_name == self.target.outputs[0].type_name
        usual = self.want.dtype if like_result else self.maker.dtype
        if like_result and usual in allowed:
            return usual
        likely = [usual] * 12 if usual in allowed else allowed[:1]
        return self.pick(f"type {port.type_name}", likely * len(allowed) + allowed)

    def _shape_of(self, name: str, otherwise: Shape) -> Shape:
        arrays = arrays_in(self.maker.values.get(name))
        return arrays[0].shape if arrays else otherwise

    def output_count(self) -> int:
        named = sum(not output.run for output in self.node.outputs)
        if named < len(self.node.outputs):
            count = self.run_length or max(named + self.pick("outputs", (2, 1, 3, 0)), 1)
            formal = self.target.outputs
            if formal[-1].variadic:
                return count
            return min(max(count, sum(not port.optional for port in formal)), len(formal))
        return max(named, sum(not port.optional for port in self.target.outputs), 1)

    def _output_names(self) -> list[str]:
        names = []
        for index in range(self.output_count()):
            output = self.node.outputs[index] if index < len(self.node.outputs) else None
            if output and output.optional and self.pick(f"no output {index}", (True, False, False)):
                names.append("")
            else:
                names.append(self.maker.fresh((output and output.name) or self.operator.lower()))
        return names


def _target(written: Signature, opset: int) -> Signature:
    found = (
        written if written.domain or not written.has_schema else signature("", written.name, opset)
    )
    if found is None or found.deprecated:
        raise NoCase(f"opset {opset} has no {written}")
    return found


def _attribute(parameter: Attribute, value: Any) -> ir.Attr:
    try:
        if parameter.type is AttributeType.TENSOR:
            array = np.array(value, ndmin=1)
            narrow = isinstance(value, float | list) and array.dtype == np.float64
            return ir.AttrTensor(parameter.name, ir.tensor(array.astype("f") if narrow else array))
        return ir.Attr(parameter.name, parameter.type, _CONVERT[parameter.type](value))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise NoCase(f"the attribute {parameter.name} cannot be {value}") from None
