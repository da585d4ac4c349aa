"""Stores each constant once, as an initializer where the model can have one."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import islice

import onnx_ir as ir

from ..graph.body import Body, constant_value
from ..graph.traversal import readers, scopes
from ..graph.wiring import each_reader, use_count
from ..operators.decline import Decline
from ..rewriting.observer import tried_on
from ..rewriting.worklist import Rewriter
from ..storage import digest, sample
from .editing import PerBody, is_understood, reuse

NAME = "share_constants"

_COMPARED_WHOLE = 64  # elements


class _Contents:
    """Tells stored tensors apart, and reads no more of them than that takes."""

    def __init__(self) -> None:
        self._outlines: dict[ir.Value, Hashable] = {}
        self._digests: dict[ir.Value, bytes] = {}

    def outline(self, value: ir.Value, tensor: ir.TensorProtocol) -> Hashable:
        """Equal for equal tensors; for small ones, only for those."""
        found = self._outlines.get(value)
        if found is None:
            bits = tensor.tobytes() if _is_small(tensor) else sample(tensor)
            found = self._outlines[value] = tensor.dtype, tensor.shape.numpy(), bits
        return found

    def digest(self, value: ir.Value, tensor: ir.TensorProtocol) -> bytes:
        if value not in self._digests:
            self._digests[value] = digest(tensor)
        return self._digests[value]


_CONTENTS = PerBody(lambda body: _Contents())


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    nodes = body.nodes()
    values = [value for graph in scopes(body.graph, nodes) for value in graph.initializers.values()]
    values += [
        node.outputs[0]
        for node in nodes
        if node.op_type == "Constant" and node.outputs and is_understood(node, body)
    ]
    for group in _equal_groups(values, body):
        if len(group) > 1 or group[0].producer() is not None:
            _share(rewriter, group)


def _equal_groups(values: list[ir.Value], body: Body) -> list[list[ir.Value]]:
    """Bit for bit, so that 0 and -0 differ and NaN equals itself."""
    contents = _CONTENTS[body]
    alike: dict[Hashable, list[tuple[ir.Value, ir.TensorProtocol]]] = {}
    for value in values:
        if (tensor := body.facts.tensor(value)) is not None:
            alike.setdefault(contents.outline(value, tensor), []).append((value, tensor))
    groups: dict[Hashable, list[ir.Value]] = {}
    for outline, members in alike.items():
        certain = len(members) == 1 or _is_small(members[0][1])
        for value, tensor in members:
            key = outline if certain else contents.digest(value, tensor)
            groups.setdefault(key, []).append(value)
    return list(groups.values())


def _is_small(tensor: ir.TensorProtocol) -> bool:
    return tensor.size <= _COMPARED_WHOLE and tensor.dtype != ir.DataType.STRING


def _share(rewriter: Rewriter, group: list[ir.Value]) -> None:
    """Make the readers of equal constants read one, which all scopes can see."""
    body = rewriter.body
    group = [value for value in group if not value.is_graph_output()]
    if not group:
        return
    first = group[0]
    # Before IR version 4 one more initializer is one more input.
    has_initializers = body.function is None and body.model.ir_version >= 4
    if first.graph is body.graph and (first.is_initializer() or not has_initializers):
        kept, group = first, group[1:]
    elif has_initializers and (len(group) > 1 or first.producer() is not None):
        tensor = body.facts.tensor(first)
        assert tensor is not None
        kept = constant_value(tensor)
    else:
        kept, group = first, [value for value in group[1:] if value.graph is first.graph]
    for value in group:
        if use_count(value) and _goal_allows(rewriter, value, kept):
            reuse(rewriter, NAME, value, kept)


def _goal_allows(rewriter: Rewriter, value: ir.Value, kept: ir.Value) -> bool:
    """A target may reject a node for sharing its constant, and then gives it a copy.

    One reader of `kept` stands for all, since those already share it.
    """
    veto = rewriter.run.veto
    if veto is None or rewriter.run.veto_readers is None:
        return True

    def is_admitted(node: ir.Node) -> bool:
        try:
            veto([node], rewriter.body)
        except Decline:
            return False
        return True

    admitted = list(filter(is_admitted, [*readers(value), *islice(each_reader(kept), 1)]))
    with tried_on([value], [kept]):
        return all(map(is_admitted, admitted))
