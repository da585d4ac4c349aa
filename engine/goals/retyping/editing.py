"""Changes the types of chosen units in place: constants, attributes, declarations and Casts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ...graph.body import Body, constant_value
from ...graph.traversal import label
from ...graph.wiring import Rewiring
from ...operators.numbers import type_name
from ...passes.editing import is_unshadowed
from ...storage import spill
from .units import Slot, Unit, Units, type_attribute

Convert = Callable[[ir.TensorProtocol, ir.DataType], ir.TensorProtocol]

_COPIED = 1024  # elements up to which a constant is stored twice, rather than cast
_PRECISION_ATTRIBUTES = ("stash_type", "softmax_precision", "precision")


@np.errstate(all="ignore")
def converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    return spill(np.asarray(tensor.numpy().astype(dtype.numpy())))


def retype(
    units: Units,
    chosen: Collection[Unit],
    narrowed: Container[ir.Value] = (),
    convert: Convert = converted,
) -> int:
    """Give the chosen units the new type. Returns the number of Casts that this adds.

    The model's inputs and outputs keep their types and names, and so do the readers that are not
    chosen. A constant is stored in the new type if all its readers take that, or if it is
    `narrowed`. No observer sees these edits: no piece computes what it did. `units` is spent.
    """
    editor = _Editor(units, set(chosen), convert)
    slots = {value: units.slots_of(value) for value in units.values}
    with editor.rewiring.in_bulk():
        for value, body in units.values.items():
            editor.serve(value, body, slots[value], value in narrowed)
    for unit in units:
        if unit in editor.chosen and not unit.is_junction:
            editor.name_precision(unit.node)
            if unit.results:
                editor.name_result_type(unit)
    for body in units.bodies:
        editor.tidy(body)
    return editor.casts


class _Editor:
    def __init__(self, units: Units, chosen: set[Unit], convert: Convert) -> None:
        self._units, self.chosen, self._convert = units, chosen, convert
        self._casts: dict[ir.Value, ir.DataType] = {}  # the results of new Casts
        self._changed: set[ir.Value] = set()
        self._declared = {value: value.type for value in units.model.graph.outputs}
        self.rewiring = Rewiring()
        self.casts = 0

    def serve(self, value: ir.Value, body: Body, slots: list[Slot], narrowed: bool) -> None:
        """Give the value its type, and each slot the type that it wants."""
        units = self._units
        want_new = [slot for slot in slots if units.taker.get(slot) in self.chosen]
        want_old = [slot for slot in slots if units.taker.get(slot) not in self.chosen]
        tensor = units.stored(value)
        changes = units.maker.get(value) in self.chosen
        if tensor is not None:
            # The readers that take either type must get the number that they got.
            is_cast = any(node.op_type.startswith("Cast") and i == 0 for node, i in value.uses())
            is_end = value.is_graph_output()
            changes = narrowed or bool(want_new and not want_old and not is_cast)
            changes = changes and not (is_end and want_old)
            if changes:
                self._store(value, self._convert(tensor, units.new))
            elif want_new and tensor.size <= _COPIED and not is_end:
                copy = constant_value(self._convert(tensor, units.new))
                body.store(copy, body.names.values.fresh(f"{value.name}/{type_name(units.new)}"))
                self._redirect(want_new, copy)
                return
        if changes:
            self._changed.add(value)
            if value.type is not None:
                member = ir.TensorType(units.new)
                is_sequence = isinstance(value.type, ir.SequenceType)
                value.type = ir.SequenceType(member) if is_sequence else member
        if others := want_old if changes else want_new:
            self._cast(value, body, units.old if changes else units.new, others)

    def name_result_type(self, unit: Unit) -> None:
        node, new = unit.node, self._units.new
        found = signature(node.domain, node.op_type, self._units.bodies[0].opset_of(node))
        if node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value") or ir.Tensor(np.zeros(1, np.float32))
            node.attributes.add(ir.AttrTensor("value", self._convert(fill, new)))
        elif found and (name := type_attribute(found)):
            node.attributes.add(ir.AttrInt64(name, new.value))

    def name_precision(self, node: ir.Node) -> None:
        """A node that becomes float does so inside too. One that becomes float16 does not."""
        old, new = self._units.old, self._units.new
        for name in _PRECISION_ATTRIBUTES if new == ir.DataType.FLOAT else ():
            if name in node.attributes and node.attributes[name].value == old:
                node.attributes.add(ir.AttrInt64(name, new.value))

    def tidy(self, body: Body) -> None:
        """Mend the casts that the model had: they take either type, and so were passed over."""
        for node in body.nodes():
            if node.graph is None or node.domain or node.op_type not in ("Cast", "CastLike"):
                continue
            source, result = node.inputs[0], node.outputs[0]
            like = node.inputs[-1]
            if node.op_type == "CastLike" and (like in self._changed) != (result in self._changed):
                node.op_type = "Cast"
                node.resize_inputs(1)
                node.attributes.add(ir.AttrInt64("to", int(self._type(result, body) or 0)))
                body.remove_unused([like] if like else [])
            if source is None:
                continue
            is_touched = source in self._changed or result in self._changed
            if is_touched and self._type(source, body) == self._type(result, body):
                self._bypass(source, result, body)

    def _bypass(self, source: ir.Value, result: ir.Value, body: Body) -> None:
        if not is_unshadowed(source, body):
            return
        if not result.is_graph_output():
            result.replace_all_uses_with(source)
        elif body.can_replace(result, source):  # as after `--retype`
            body.replace(result, source)
        self.casts -= len(body.remove_unused([result]))

    def _type(self, value: ir.Value, body: Body) -> ir.DataType | None:
        if value in self._changed or value in self._casts:
            return self._casts.get(value, self._units.new)
        return self._units.old if value in self._units.values else body.facts.dtype(value)

    def _store(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        node = value.producer()
        if node is not None:
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))
        if node is None or value.const_value is not None:
            value.const_value = tensor

    def _cast(self, value: ir.Value, body: Body, to: ir.DataType, slots: list[Slot]) -> None:
        names, maker, graph = body.names, value.producer(), value.graph
        assert graph is not None
        result = ir.Value(type=ir.TensorType(to), shape=value.shape)
        if any(holder is self._units.model.graph for holder, _ in slots):  # it keeps its name
            result.name, result.type = value.name, self._declared[value] or result.type
            result.doc_string = value.doc_string
            result.metadata_props.update(value.metadata_props)
            value.name = names.values.fresh(f"{value.name}/{type_name(self._units.new)}")
        else:
            result.name = names.values.fresh(f"{value.name}/{type_name(to)}")
        cast = ir.Node("", "Cast", [value], [ir.AttrInt64("to", to.value)], outputs=[result])
        cast.name = names.nodes.fresh(f"{label(maker) if maker else value.name}/Cast")
        body.insert(maker or graph[0], [cast], cast.name)
        if maker is None:
            graph.insert_before(graph[0], cast)
        self._redirect(slots, result)
        self._casts[result] = to
        self.casts += 1

    def _redirect(self, slots: list[Slot], value: ir.Value) -> None:
        for holder, index in slots:
            if isinstance(holder, ir.Node):
                self.rewiring.set_input(holder, index, value)
            else:
                holder.outputs[index] = value
