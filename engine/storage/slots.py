"""The places in a model that hold tensors: initializers and attributes, at any depth."""

from collections.abc import Callable, MutableMapping
from contextlib import ExitStack
from functools import partial

import onnx_ir as ir

Swap = Callable[[ir.TensorProtocol], ir.TensorProtocol]
_Attributes = MutableMapping[str, ir.Attr]
_TENSOR, _TENSORS = ir.AttributeType.TENSOR, ir.AttributeType.TENSORS
_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def swap_tensors(model: ir.Model, swap: Swap, undo: ExitStack | None = None) -> None:
    """Put `swap(tensor)` in the place of each tensor, in an order that is the same each time."""
    walk = _SlotWalk(swap, undo)
    walk.graph(model.graph)
    for function in model.functions.values():
        walk.attributes(function.attributes)
        walk.graph(function.graph)


class _SlotWalk:
    def __init__(self, swap: Swap, undo: ExitStack | None) -> None:
        self._swap, self._undo = swap, undo

    def graph(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if (old := value.const_value) is not None and (new := self._swap(old)) is not old:
                self._set(partial(setattr, value, "const_value"), old, new)
        for node in graph:
            self.attributes(node.attributes)

    def attributes(self, attributes: _Attributes) -> None:
        for name, old in list(attributes.items()):
            kind = old.type
            if kind not in (_TENSOR, _TENSORS, _GRAPH, _GRAPHS) or old.value is None:
                continue
            items = [old.value] if kind in (_TENSOR, _GRAPH) else old.value
            if kind in (_GRAPH, _GRAPHS):
                for graph in items:
                    self.graph(graph)
                continue
            swapped = [self._swap(tensor) for tensor in items]
            if any(new is not tensor for new, tensor in zip(swapped, items, strict=True)):
                value = swapped[0] if kind == _TENSOR else swapped
                attribute = ir.Attr(name, kind, value, doc_string=old.doc_string)
                self._set(partial(attributes.__setitem__, name), old, attribute)

    def _set(self, assign: Callable[..., None], old: object, new: object) -> None:
        if self._undo is not None:
            self._undo.callback(assign, old)
        assign(new)
