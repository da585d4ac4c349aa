"""Builds the permuted nodes of a region outside the graph, and then splices them in."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from ...graph.reading import read_call
from ...operators import Trait, record_of
from ...operators.axis_maps import Axes, AxisMap
from ...operators.call import Call
from ...operators.decline import Cause, Decline
from ...operators.defaults import index_type, length_of
from ...operators.inference import all_numbers
from ...operators.kinds import is_tensor
from ...rewriting.build.builder import Builder
from ...rewriting.observer import Proposal
from ...rewriting.worklist import Rewriter
from ..editing import is_live, reuse
from .arrangements import (
    Arrangement,
    arranged_shape,
    arrangement,
    inverse,
    is_identity,
    permutation,
)
from .borders import Border, Crossing
from .quantization import quantizer_of
from .regions import axis_map_of, stored_source


class PermutedRegion:
    """A draft. It changes nothing until `splice`, and must else be discarded."""

    def __init__(self, rewriter: Rewriter, border: Border, permuted: Collection[ir.Node]) -> None:
        self._rewriter, self._body = rewriter, rewriter.body
        self._border, self._permuted = border, permuted
        self._builder = Builder(self._body)
        self._forms: dict[tuple[ir.Value, Arrangement], ir.Value] = {}
        self._built: dict[ir.Node, list[ir.Node]] = {}  # what goes after each old node
        self._replaced: dict[ir.Value, ir.Value] = {}
        self._reuses_converter = False

    def build(self) -> list[ir.Node]:
        """Returns the old nodes that the opset or a goal does not allow to be permuted."""
        refused, run, body = [], self._rewriter.run, self._body
        for node in self._border.nodes:
            if node not in self._permuted:
                continue
            start = len(self._builder.nodes)
            try:
                self._permute(node)
                self._built[node] = self._builder.nodes[start:]
                if run.veto:
                    run.veto(self._built[node], body)
            except Decline:
                refused.append(node)
        makers = (*self._built, *(value.producer() for value in self._replaced))
        if not (refused or all(map(self._rewriter.may_change, makers))):
            return [n for n in self._built if not self._rewriter.may_change(n)] or list(self._built)
        try:
            if run.veto_readers and not refused:
                old, new = list(self._replaced), list(self._replaced.values())
                run.veto_readers(Proposal(body, old, new, self._builder.nodes, only_optimizes=True))
        except Decline:
            return list(self._permuted)
        return refused

    def discard(self) -> None:
        self._builder.discard()

    def splice(self, step: str) -> None:
        body, rewriter = self._body, self._rewriter
        for node, built in self._built.items():
            body.insert(node, built, rewriter.run.lineage.stem(node))
        body.unsorted |= self._reuses_converter
        named: set[ir.Value] = set()
        for old, new in self._replaced.items():
            if not (is_live(old) and is_live(new)):  # only dead code read it
                continue
            if new in named:
                reuse(rewriter, step, old, new)
            else:
                rewriter.replace(step, old, new, takes_name=True)
            named.add(new)
        body.remove_unused(
            value
            for node, built in self._built.items()
            for n in (node, *built)
            for value in n.outputs
        )

    def _permute(self, node: ir.Node) -> None:
        border, axis_map = self._border, self._border.nodes[node]
        inputs = {}
        for position, axes in axis_map.inputs.items():
            value = node.inputs[position]
            assert value is not None
            inputs[position] = self._form(value, border.places(node, axes, value))
        results = self._copy(node, axis_map, border.order, inputs)
        for old, new in zip(node.outputs, results, strict=False):
            if axis_map.result is None or is_identity(border.places(node, axis_map.result, old)):
                self._replace(old, new)
                continue
            crossing = border.crossings[old, border.places(node, axis_map.result, old)]
            self._forms[old, crossing.places] = new
            for converter in crossing.converters:
                self._replace(converter.outputs[0], new)
            if crossing.needs_original(self._permuted):
                back = inverse(permutation(crossing.places))
                self._replace(old, self._converted(new, back, crossing))

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        if not self._body.can_replace(old, new):
            raise Decline(Cause.STRUCTURE, "a result cannot be replaced")
        self._replaced[old] = new

    def _form(self, value: ir.Value, places: Arrangement) -> ir.Value:
        """The value in that arrangement."""
        if is_identity(places):
            return value
        if (value, places) not in self._forms:
            crossing = self._border.crossings.get((value, places))
            if crossing is None or stored_source(value, self._body):
                form = self._stored(value, places)
            elif crossing.source is not None:
                form = crossing.source
            elif crossing.converters and not crossing.is_quantized:
                form, self._reuses_converter = crossing.converters[0].outputs[0], True
            else:
                form = self._converted(value, places, crossing)
            self._forms[value, places] = form
        return self._forms[value, places]

    def _converted(self, value: ir.Value, places: Arrangement, crossing: Crossing) -> ir.Value:
        value = self._arranged(value, places)
        for node in crossing.pair:
            copy = ir.Node("", node.op_type, [value, *node.inputs[1:]], node.attributes.values())
            self._builder.add(copy)
            value = copy.outputs[0]
        return value

    def _arranged(self, value: ir.Value, places: Arrangement) -> ir.Value:
        if not is_identity(perm := permutation(places)):
            value = self._builder.op("Transpose", value, perm=list(perm))
        if new_axes := [at for at, place in enumerate(places) if place is None]:
            value = self._builder.op("Unsqueeze", value, new_axes)
        return value

    def _stored(self, value: ir.Value, places: Arrangement) -> ir.Value:
        """A constant is permuted now, under the quantize pair that it may have."""
        node = quantizer_of(value)
        if node and (data := node.inputs[0]) and (axis_map := axis_map_of(node, self._body)):
            return self._copy(node, axis_map, places, {0: self._stored(data, places)})[0]
        result = self._arranged(value, places)
        if result.producer() is not None:
            raise Decline(Cause.VALUE, "a constant cannot be permuted")
        return result

    def _copy(
        self, node: ir.Node, axis_map: AxisMap, order: Arrangement, inputs: Mapping[int, ir.Value]
    ) -> Sequence[ir.Value]:
        """The results of the same operator on these inputs, with its axes in that order."""
        builder, named = self._builder, _renumbered(node, axis_map, order)
        if axis_map.result is None:
            sizes = self._add(ir.Node("", node.op_type, [inputs[0]]), node)
            return [builder.op("Gather", sizes[0], [order.index(a) for a in axis_map.measured])]
        if axis_map.becomes:
            return [self._view(node, axis_map, permutation(order), inputs[0], named["axes"])]
        call = read_call(node, self._body)
        for name, axes in named.items():
            _set(call, name, axes)
        for name in axis_map.listed:
            if name in call.arguments and (length := length_of(call, name)):
                starts = range(0, length, axis_map.rank)
                picks = [start + axis for start in starts for axis in permutation(order)]
                entries = call.arguments[name]
                call.arguments[name] = (
                    builder.op("Gather", entries, picks)
                    if is_tensor(entries)
                    else [entries[pick] for pick in picks]
                )
        operands = [inputs.get(at, value) for at, value in enumerate(call.inputs())]
        copy = ir.Node("", node.op_type, operands, call.attributes(), num_outputs=call.outputs)
        return self._add(copy, node)

    def _view(
        self, node: ir.Node, axis_map: AxisMap, order: Axes, data: ir.Value, axes: list[int]
    ) -> ir.Value:
        """A Reshape stays one if its sizes are numbers, as other rules look for that."""
        shape = self._body.facts.shape(node.outputs[0]) or ()
        is_fixed = node.op_type == "Reshape" and all_numbers(shape) and 0 not in shape
        places = arrangement(axis_map.result or (), order, shape)
        operator, argument = (
            ("Reshape", [*arranged_shape(places, shape)]) if is_fixed else (axis_map.becomes, axes)
        )
        result: ir.Value = self._builder.op(str(operator), data, argument)
        return result

    def _add(self, copy: ir.Node, original: ir.Node) -> Sequence[ir.Value]:
        if original in self._permuted and original not in self._built:
            copy.name, copy.doc_string = original.name, original.doc_string
        if original.metadata_props:
            copy.metadata_props.update(original.metadata_props)
        self._builder.add(copy)
        return copy.outputs


def _renumbered(node: ir.Node, axis_map: AxisMap, order: Arrangement) -> dict[str, Any]:
    """The arguments that name axes. Some back ends want a set of axes sorted."""
    is_set = record_of(axis_map.becomes or node).has(Trait.REDUCTION | Trait.UNORDERED_AXES)
    found: dict[str, Any] = {}
    for name, axes in axis_map.named.items():
        if isinstance(axes, int):
            found[name] = order.index(axes)
        else:
            places = [order.index(axis) for axis in axes]
            found[name] = sorted(places) if is_set else places
    return found


def _set(call: Call, name: str, axes: Any) -> None:
    """Give an attribute or an input a new value, whether or not it is there now."""
    if name not in call.signature.attributes:
        axes = call.body.literal(axes, index_type(call, name))
    call.arguments[name] = axes
