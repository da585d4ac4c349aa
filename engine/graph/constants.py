"""Which values are constant, and what they hold."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from ..errors import ModelError
from ..operators import record_of
from ..operators.computation import Array, evaluate, widened
from ..storage import spill
from .last_digits import Exposure, is_exact, is_far_from_steps, may_differ

Contents: TypeAlias = Array | ir.TensorProtocol | None

# Up to this many elements a tensor is computed with, and kept in memory.
SMALL = 4096

_SPELLINGS: dict[str, Callable[[Any], ir.TensorProtocol]] = {
    "value": lambda tensor: tensor,
    **dict.fromkeys(("value_int", "value_ints"), lambda v: ir.Tensor(np.array(v, np.int64))),
    **dict.fromkeys(("value_float", "value_floats"), lambda v: ir.Tensor(np.array(v, np.float32))),
    **dict.fromkeys(("value_string", "value_strings"), lambda v: spill(np.array(v, object))),
}


class Constants:
    """Memoised answers for one body. `arguments` are the attributes of its call, if known.

    It computes with tensors of up to `limit` elements, and takes what is `known_elsewhere` first.
    """

    def __init__(
        self,
        model: ir.Model,
        opsets: Mapping[str, int],
        arguments: Mapping[str, ir.Attr] | None = None,
        limit: int = SMALL,
        known_elsewhere: Callable[[ir.Value], Contents] | None = None,
    ) -> None:
        self._limit, self._known_elsewhere = limit, known_elsewhere
        self._model = model
        self._opsets = opsets
        self._arguments = arguments
        self.known: dict[ir.Value, Contents] = {}
        self.exposure: Exposure | None = None
        #: The nodes that are left to the runtime for the sake of their last digit.
        self.sensitive: set[ir.Node] = set()

    def version(self, node: ir.Node) -> int:
        return node.version or self._opsets.get(node.domain, 0)

    def resolved(self, attribute: ir.Attr) -> ir.Attr | None:
        """The attribute that a reference stands for: None if absent, itself if not known."""
        if attribute.ref_attr_name is None or self._arguments is None:
            return attribute
        return self._arguments.get(attribute.ref_attr_name)

    def attributes(self, node: ir.Node) -> dict[str, ir.Attr] | None:
        """All attributes of a node; None if one is not known."""
        found = {name: a for name, ref in node.attributes.items() if (a := self.resolved(ref))}
        return None if any(attribute.is_ref() for attribute in found.values()) else found

    def stored(self, value: ir.Value) -> ir.TensorProtocol | None:
        node = value.producer()
        if node is None:
            if value.is_graph_input() and not (
                self._model.ir_version < 4 and value.is_initializer()
            ):
                return None
            return value.const_value
        if node.op_type == "Constant" and not node.domain:
            for name, attribute in (self.attributes(node) or {}).items():
                if name in _SPELLINGS:
                    return _SPELLINGS[name](attribute.value)
        return None

    def contents(self, value: ir.Value) -> Contents:
        """The tensor, perhaps unread, that a constant holds; None for other values."""
        known = self.known
        if value in known:
            return known[value]
        stack = [value]
        known[value] = None  # Also while it is being found, so that a cycle ends.
        while stack:
            node = stack[-1].producer()
            if self._known_elsewhere and (found := self._known_elsewhere(stack[-1])) is not None:
                known[stack.pop()] = found
                continue
            if node is None or not record_of(node).kernel:
                top = stack.pop()
                known[top] = self.stored(top)
                continue
            blocker = None
            for x in node.inputs:
                if x is not None and known.get(x) is None:
                    blocker = x
                    break
            if blocker is None:
                self._compute(node)
            if blocker is None or blocker in known:
                stack.pop()
            else:
                known[blocker] = None
                stack.append(blocker)
        return known[value]

    def array(self, value: ir.Value) -> Array | None:
        contents = self.contents(value)
        if contents is None or isinstance(contents, np.ndarray):
            return contents
        try:
            array: Array = contents.numpy().view()
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read the tensor {value.name!r}: {error}") from error
        array.flags.writeable = False
        if array.size <= SMALL:
            self.known[value] = array
        return array

    def small_array(self, value: ir.Value) -> Array | None:
        contents = self.contents(value)
        return None if contents is None or contents.size > self._limit else self.array(value)

    def computed(self, node: ir.Node, inputs: list[Array | None], limit: int) -> list[Array] | None:
        """What a node gives for these inputs, as `evaluate` says it."""
        results = self._evaluated(node, inputs, limit)
        if results and self._is_delicate(node, inputs, results[0]):
            self.sensitive.add(node)
            return None
        return results

    def _is_delicate(self, node: ir.Node, inputs: list[Array | None], result: Array) -> bool:
        exposure = self.exposure
        if not (exposure and may_differ(node, result) and exposure.step(node.outputs[0])):
            return False
        doubles = [None if x is None else widened(x) for x in inputs]
        wide = self._evaluated(node, doubles, result.size)
        if wide and is_exact(node, inputs, result, wide[0]):
            return False
        return not is_far_from_steps(node, inputs, result, exposure, self._supposing)

    def _supposing(self, given: Mapping[ir.Value, Array | None], value: ir.Value) -> Array | None:
        def known(other: ir.Value) -> Contents:
            return given[other] if other in given else self.known.get(other)

        return Constants(self._model, self._opsets, self._arguments, self._limit, known).array(
            value
        )

    def _evaluated(
        self, node: ir.Node, inputs: list[Array | None], limit: int
    ) -> list[Array] | None:
        if (attributes := self.attributes(node)) is None:
            return None
        plain = {name: attribute.value for name, attribute in attributes.items()}
        return evaluate(node.op_type, self.version(node), inputs, plain, len(node.outputs), limit)

    def _compute(self, node: ir.Node) -> None:
        inputs: list[Array | None] = []
        for position, value in enumerate(node.inputs):
            array = None if value is None else self._operand(node, position, value)
            if value is not None and array is None:
                return
            inputs.append(array)
        results = self.computed(node, inputs, self._limit)
        for output, result in zip(node.outputs, results or (), strict=False):
            self.known[output] = view = result.view()
            view.flags.writeable = False

    def _operand(self, node: ir.Node, position: int, value: ir.Value) -> Array | None:
        tensor = self.known[value]
        unread = record_of(node).unread == position
        if unread and tensor is not None and not isinstance(tensor, np.ndarray):
            return np.broadcast_to(np.zeros((), tensor.dtype.numpy()), tensor.shape.numpy())
        return self.small_array(value)

    def replaced(self, old: ir.Value, new: ir.Value) -> list[ir.Value]:
        """Follow a replacement, and return the values downstream that it makes constant."""
        if old not in self.known:
            return []
        before, after = self.known[old], self.contents(new)
        if (before is None) == (after is None):
            return []
        self.known[old] = after
        changed = [old]
        for value in changed:
            for user in value.consumers():
                for output in user.outputs:
                    if output in self.known and (self.known[output] is None) != (after is None):
                        del self.known[output]
                        if (self.contents(output) is None) == (after is None):
                            changed.extend(user.outputs)
        return [] if after is None else changed[1:]
