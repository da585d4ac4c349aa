"""What it costs to permute some nodes of a region and not others, and which choice costs least.

A value has two forms, the original and the permuted one. Its producer gives one of them, and a
conversion is paid for, once, if any reader needs the other. The sum of such terms is the capacity
of a cut in a flow network, with the permuted nodes on the side of the source.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from ...graph.body import Body
from ...graph.min_cut import SINK, SOURCE, FlowNetwork
from ...graph.wiring import WIDE, each_reader, each_use, use_count
from ...operators.axis_maps import Axes, AxisMap
from ...operators.shapes import Dim, dims
from ...operators.shapes.fact import Shape
from ..views import is_view
from . import arrangements
from .arrangements import Arrangement, arrangement, is_identity
from .quantization import joins_quantized_nodes, repeatable_pair
from .regions import AxisMaps, perm_of, stored_source

_USUAL_SIZE = 64  # stands for a size that is not known, when tensors are compared
_DIGIT = 1 << 96  # no sum over one field of the costs reaches this
_INFINITE = _DIGIT**6
_MOST_PHASES = 32  # a minimum cut that needs more is given up, so that the pass stays linear


class Cost(NamedTuple):
    """Costs are compared field by field, in this order."""

    reorderings: int = 0  # Transposes that change the order of the elements
    nodes: int = 0
    transposes: int = 0
    elements: int = 0
    #: At a lower rank a Transpose has passed a Squeeze or an Unsqueeze, and may meet another.
    rank: int = 0

    def capacity(self) -> int:
        return sum(part * _DIGIT**place for place, part in enumerate(reversed(self)))


@dataclass
class Crossing:
    """A value in one arrangement, with the nodes of the region that want it so if permuted."""

    value: ir.Value
    places: Arrangement
    producer: ir.Node | None = None
    uses: dict[tuple[ir.Node, int], None] = field(default_factory=dict)
    #: The permuted form, if the value is converted from that.
    source: ir.Value | None = None
    #: The nodes that convert it to the permuted form already.
    converters: list[ir.Node] = field(default_factory=list)
    is_read_outside: bool = False
    #: Whether a new conversion would part quantized nodes. It is then followed by `pair`.
    is_quantized: bool = False
    pair: list[ir.Node] = field(default_factory=list)

    @property
    def readers(self) -> list[ir.Node]:
        return [node for node, _ in self.uses]

    def needs_original(self, permuted: Collection[ir.Node]) -> bool:
        return self.is_read_outside or any(node not in permuted for node in self.readers)


class _Term(NamedTuple):
    """A conversion, which is paid if one form is needed and the producer gives the other."""

    to_permuted: bool
    producer: object  # a node; SOURCE or SINK if it always gives the permuted or the original form
    readers: list[ir.Node] | None  # None if the form is always needed
    cost: Cost | None  # None if it is forbidden
    size: Dim = 0

    def is_paid(self, permuted: Collection[object]) -> bool:
        gives_permuted = self.producer is SOURCE or self.producer in permuted
        wanted = (node in permuted for node in self.readers or ())
        is_needed = self.readers is None or self.to_permuted in wanted
        return is_needed and gives_permuted != self.to_permuted


class Border:
    """The conversions that a region may need, if its nodes take their axes in this order."""

    def __init__(self, body: Body, nodes: AxisMaps, order: Axes) -> None:
        self.body, self.nodes, self.order = body, nodes, order
        self.crossings: dict[tuple[ir.Value, Arrangement], Crossing] = {}
        #: The nodes that must stay as they are.
        self.pinned = {node for node, axis_map in nodes.items() if not axis_map.allows(order)}
        self._terms: list[_Term] = []
        self._estimate = dims.substitution(lambda atom: None if atom.operands else _USUAL_SIZE)
        for node, axis_map in nodes.items():
            self._add_node(node, axis_map)
        self._values = {value for value, _ in self.crossings}
        for crossing in self.crossings.values():
            self._look_around(crossing)
            self._terms += self._conversions(crossing)

    def places(self, node: ir.Node, axes: Axes, value: ir.Value) -> Arrangement:
        """The arrangement of a value that has these of the node's axes."""
        return arrangement(axes, self.order, self._shape(value), self.nodes[node].broadcasts)

    def best_choice(self) -> set[ir.Node]:
        """The fewest nodes to permute for the lowest cost. None, unless that is an improvement."""
        network = FlowNetwork()
        for node in self.pinned:
            network.add(node, SINK, _INFINITE)
        for vertex, term in enumerate(self._terms):
            capacity = _INFINITE if term.cost is None else term.cost.capacity()
            always = SOURCE if term.to_permuted else SINK
            readers: Iterable[object] = [always] if term.readers is None else term.readers
            edges = [(term.producer, vertex, capacity), *((vertex, r, _INFINITE) for r in readers)]
            for tail, head, room in edges:
                network.add(*((head, tail) if term.to_permuted else (tail, head)), room)
        side = network.source_side(_MOST_PHASES)
        permuted = {node for node in self.nodes if node in side}
        return permuted if permuted and self._improves(permuted) else set()

    def _improves(self, permuted: set[ir.Node]) -> bool:
        """Whether the cost falls, with no more nodes, no more Transposes and no larger ones."""
        changes = [(term, term.is_paid(permuted) - term.is_paid(())) for term in self._terms]
        signed = [[sign * part for part in term.cost] for term, sign in changes if term.cost]
        change = Cost(*map(sum, zip(*signed, strict=True)))
        if change >= Cost() or change.nodes > 0 or change.transposes > 0:
            return False
        if change.reorderings < 0:
            return True
        saved = sum((-sign * term.size for term, sign in changes if sign), start=0)
        return dims.at_least(saved, 0)

    def _shape(self, value: ir.Value) -> Shape:
        return self.body.facts.shape(value) or ()

    def _add_node(self, node: ir.Node, axis_map: AxisMap) -> None:
        for position, axes in axis_map.inputs.items():
            value = node.inputs[position]
            assert value is not None
            if is_identity(places := self.places(node, axes, value)):
                continue
            if not (chain := stored_source(value, self.body)):
                self._crossing(value, places).uses[node, position] = None
            elif not _is_vector(self._shape(value)) and self._is_shared(chain):
                self.pinned.add(node)  # a second copy would make the file larger
        for value in node.outputs if axis_map.result is not None else ():
            if not is_identity(places := self.places(node, axis_map.result or (), value)):
                self._crossing(value, places).producer = node
        if gathers := self._gathers(node, axis_map):
            self._terms.append(_Term(True, SINK, [node], Cost(nodes=gathers)))

    def _is_shared(self, chain: list[ir.Value]) -> bool:
        """Whether a node outside the region needs a stored value as it is."""
        own = {value.producer() for value in chain}
        return any(
            use_count(value) > WIDE
            or any(node not in self.nodes and node not in own for node in each_reader(value))
            for value in chain
        )

    def _gathers(self, node: ir.Node, axis_map: AxisMap) -> int:
        """How many lists with an entry for each axis have to be permuted at run time."""
        facts = self.body.facts
        others = node.inputs[1:] if axis_map.listed else ()
        lists = (value for value in others if value is not None and facts.rank(value) != 0)
        return sum(not facts.is_constant(value) for value in lists) + (axis_map.result is None)

    def _crossing(self, value: ir.Value, places: Arrangement) -> Crossing:
        if (value, places) not in self.crossings:
            self.crossings[value, places] = Crossing(value, places)
        return self.crossings[value, places]

    def _look_around(self, crossing: Crossing) -> None:
        """Find the value's other readers, and the conversions that the graph has."""
        value, graph = crossing.value, next(iter(self.nodes)).graph
        maker = value.producer()
        data = maker.inputs[0] if maker and maker.inputs and maker.graph is graph else None
        if maker and data and data not in self._values and self._converts(maker, crossing):
            is_stored = bool(stored_source(data, self.body))
            crossing.source = None if is_stored else data
        # Many regions may read one mask, and each would look at all the others.
        is_own = crossing.producer is not None or crossing.source is not None
        if not is_own and use_count(value) > WIDE + len(crossing.uses):
            self.pinned.update(crossing.readers)
            return
        crossing.is_read_outside = value.is_graph_output()
        for node, position in each_use(value):
            if (node, position) in crossing.uses:
                continue
            is_here = node.graph is graph and position == 0 and crossing.source is None
            if is_here and self._converts(node, crossing):
                crossing.converters.append(node)
            else:
                crossing.is_read_outside = True
        crossing.is_quantized = joins_quantized_nodes(value)
        crossing.pair = repeatable_pair(value, self.body) if crossing.is_quantized else []

    def _converts(self, node: ir.Node, crossing: Crossing) -> bool:
        """Whether the value's producer or reader converts between its two forms."""
        if node in self.nodes:
            return False
        shape, is_producer = self._shape(crossing.value), node is crossing.value.producer()
        if perm := perm_of(node, self.body):
            places = arrangements.inverse(perm) if is_producer else perm
            return arrangements.canonical(places, shape) == crossing.places
        if not (is_view(node, self.body) and arrangements.keeps_order(crossing.places, shape)):
            return False
        other = node.inputs[0] if is_producer else node.outputs[0]
        wanted = arrangements.arranged_shape(crossing.places, shape)
        return other is not None and self.body.facts.shape(other) == wanted

    def _conversions(self, crossing: Crossing) -> Iterator[_Term]:
        readers = crossing.readers
        of_original = None if crossing.is_read_outside else readers
        if crossing.source is not None:
            yield _Term(
                False, SOURCE, of_original, *self._price(crossing, crossing.value.producer())
            )
            return
        producer = crossing.producer or SINK
        if crossing.producer:
            yield _Term(False, producer, of_original, *self._price(crossing))
        if crossing.converters:
            yield _Term(True, producer, None, *self._price(crossing, crossing.converters[0]))
        if crossing.is_quantized or not crossing.converters:
            yield _Term(True, producer, readers, *self._price(crossing))

    def _price(self, crossing: Crossing, node: ir.Node | None = None) -> tuple[Cost | None, Dim]:
        """The cost of a conversion that the graph has, or of a new one, and the elements moved."""
        places, shape = crossing.places, self._shape(crossing.value)
        if node is not None:
            transposes, nodes = int(node.op_type == "Transpose"), 1
        elif crossing.is_quantized and not crossing.pair:
            return None, 0
        else:
            transposes = int(not is_identity(arrangements.permutation(places)))
            nodes = transposes + (None in places) + len(crossing.pair)
        if not transposes:
            return Cost(nodes=nodes), 0
        size = dims.product(shape)
        estimate = self._estimate(size)
        elements = min(max(estimate, 0), 1 << 64) if isinstance(estimate, int) else 0
        reorderings = int(not arrangements.keeps_order(places, shape))
        return Cost(reorderings, nodes, transposes, elements, len(shape)), size


def _is_vector(shape: Shape) -> bool:
    return sum(size != 1 for size in shape) <= 1
