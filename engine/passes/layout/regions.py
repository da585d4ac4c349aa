"""Finds the regions next to Transposes whose nodes could all work in another order of axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import onnx_ir as ir

from ...graph.body import Body
from ...graph.quantization import is_annotated
from ...graph.wiring import WIDE, each_reader
from ...operators import Trait, record_of
from ...operators.arguments import UndefinedError
from ...operators.axis_maps import Axes, AxisMap
from ...operators.call import MALFORMED
from ...operators.inference import NotKnownError
from ..editing import is_understood
from .arrangements import inverse, is_identity
from .quantization import quantizer_of

AxisMaps: TypeAlias = dict[ir.Node, AxisMap]

# A permutation cannot change the last digit of these.
_ROUNDS_ALIKE = Trait.EXACT | Trait.ELEMENTWISE | Trait.BY_ELEMENT


@dataclass
class LayoutRegion:
    """Nodes of one graph, connected by values that have all of their axes."""

    #: In the order of the graph.
    nodes: AxisMaps = field(default_factory=dict)
    #: For an order of axes, how many Transposes at the border it would cancel.
    votes: Counter[Axes] = field(default_factory=Counter)


def find_regions(body: Body) -> list[LayoutRegion]:
    """Only the nodes that can be reached from a Transpose are looked at."""
    nodes = body.nodes()
    transposes = [node for node in nodes if node.op_type == "Transpose"]
    if not transposes:
        return []
    search = _RegionSearch(body, _layer_normalization_parts(nodes, body))
    for node in transposes:
        if (perm := perm_of(node, body)) and node.inputs[0]:
            search.vote(node.inputs[0], perm)
            search.vote(node.outputs[0], inverse(perm))
    for node in nodes:
        if (region := search.regions.get(node)) and (axis_map := search.axis_map(node)):
            region.nodes[node] = axis_map
    return list({id(region): region for region in search.regions.values()}.values())


def perm_of(node: ir.Node, body: Body) -> Axes | None:
    """None unless the node is a valid Transpose that moves an axis."""
    if node.op_type != "Transpose" or len(node.inputs) != 1 or not _is_plain(node, body):
        return None
    rank = body.facts.rank(node.outputs[0])
    if rank is None:
        return None
    perm = tuple(node.attributes.get_ints("perm", range(rank)[::-1]))
    return None if is_identity(perm) else perm


def stored_source(value: ir.Value, body: Body) -> list[ir.Value]:
    """The value and those before it, if it is a constant or what a quantize pair makes of one."""
    chain = [value]
    while (node := quantizer_of(chain[-1])) and len(chain) <= 2 and (data := node.inputs[0]):
        axis_map = axis_map_of(node, body)
        if axis_map is None or len(axis_map.inputs) > 1:
            return []
        chain.append(data)
    return chain if body.facts.is_constant(chain[-1]) else []


def axis_map_of(node: ir.Node, body: Body) -> AxisMap | None:
    """None if the node has to keep the order of its axes."""
    record = record_of(node)
    if record.axis_map is None or not _is_plain(node, body):
        return None
    result = node.outputs[0]
    shapes = [body.facts.shape(value) for value in node.outputs]
    if shapes[0] is None or None in shapes:
        return None
    try:
        axis_map = record.axis_map(body.facts.site(node), shapes[0])
    except (UndefinedError, NotKnownError, *MALFORMED):
        return None
    # A sum may take its terms in another order.
    may_round = not record.has(_ROUNDS_ALIKE) and body.sensitivity.truncation(result)
    return None if may_round and not body.sensitivity.is_learned(result) else axis_map


def _is_plain(node: ir.Node, body: Body) -> bool:
    """Shardings and quantization annotations would not follow a permutation."""
    if not node.outputs or node.version is not None or node.device_configurations:
        return False
    is_complete = body.maybe_absent.isdisjoint(node.inputs)
    return is_complete and is_understood(node, body) and not any(map(is_annotated, node.outputs))


def _layer_normalization_parts(nodes: Iterable[ir.Node], body: Body) -> Iterator[ir.Node]:
    """The nodes around each mean of squares over the last axis. Runtimes fuse them only there."""
    for node in nodes:
        squares = node.inputs[0] if node.op_type == "ReduceMean" and node.inputs else None
        power = None if squares is None else squares.producer()
        if squares is None or power is None or power.op_type != "Pow" or not power.inputs:
            continue
        shape, centred = body.facts.shape(squares) or (), power.inputs[0]
        if centred and body.facts.shape(node.outputs[0]) == (*shape[:-1], 1):
            yield from filter(None, (node, centred.producer(), *islice(each_reader(centred), WIDE)))


class _RegionSearch:
    def __init__(self, body: Body, fixed: Iterable[ir.Node]) -> None:
        self._body = body
        self._axis_maps: dict[ir.Node, AxisMap | None] = dict.fromkeys(fixed)
        self._of_value: dict[tuple[ir.Value, ir.Graph | None], LayoutRegion | None] = {}
        self.regions: dict[ir.Node, LayoutRegion] = {}

    def axis_map(self, node: ir.Node) -> AxisMap | None:
        if node not in self._axis_maps:
            self._axis_maps[node] = axis_map_of(node, self._body)
        return self._axis_maps[node]

    def vote(self, value: ir.Value, order: Axes) -> None:
        """A Transpose would go if the region around this value had its axes in that order."""
        if (value, value.graph) not in self._of_value:
            self._flood(value, value.graph)
        if region := self._of_value[value, value.graph]:
            region.votes[order] += 1

    def _flood(self, start: ir.Value, graph: ir.Graph | None) -> None:
        region, stack = LayoutRegion(), [start]
        self._of_value[start, graph] = None
        while stack:
            value = stack.pop()
            for node in (value.producer(), *each_reader(value)):
                if node is None or node.graph is not graph or not self._spans(node, value):
                    continue
                self._of_value[value, graph] = self.regions.get(node, region)
                if node not in self.regions:
                    self.regions[node] = region
                    for other in self._whole_values(node):
                        if (other, graph) not in self._of_value:
                            self._of_value[other, graph] = region
                            stack.append(other)

    def _spans(self, node: ir.Node, value: ir.Value) -> bool:
        """Whether the value has all the axes of a node that can be permuted."""
        axis_map = self.axis_map(node)
        return axis_map is not None and axis_map.rank == self._body.facts.rank(value)

    def _whole_values(self, node: ir.Node) -> Iterator[ir.Value]:
        for value in (*node.inputs, *node.outputs):
            if value and self._spans(node, value) and not self._body.facts.is_constant(value):
                yield value
