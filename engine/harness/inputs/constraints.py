"""What a graph asks of the sizes of its inputs, read from its facts and its operators' records."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from ...graph.facts import Facts
from ...graph.traversal import subgraphs
from ...operators import Trait, record_of
from ...operators.arguments import UndefinedError, axis_in
from ...operators.inference import Inference, NotKnownError
from ...operators.shapes import Dim, Fact, Symbolic, dims
from ...operators.ties import ties

Size = Callable[[Dim], Dim]  # says a dimension at one choice of the inputs' sizes

_MALFORMED = (NotKnownError, IndexError, TypeError, ValueError, ZeroDivisionError)
_TRACED_NODES = 16  # back from an index, to find how far it reaches


@dataclass(frozen=True)
class Relation:
    """`left == right`, or `left >= right`. With `broadcasts`, a 1 on either side will do too."""

    left: Dim
    right: Dim
    at_least: bool = False
    broadcasts: bool = False

    @property
    def dims(self) -> list[Dim]:
        return [self.left, self.right]

    def holds(self, size: Size) -> bool:
        left, right = size(self.left), size(self.right)
        if isinstance(left, Symbolic) or isinstance(right, Symbolic):
            return True
        if self.at_least:
            return left >= right
        return left == right or (self.broadcasts and 1 in (left, right))


class Accepts:
    """A node's shape rule takes its inputs. That covers channels, groups, blocks and splits."""

    def __init__(self, facts: Facts, site: Inference) -> None:
        self._constants, self._site = facts.constants, site
        parts = (part for fact in site.inputs for part in (fact.shape, fact.elements))
        self.dims = [dim for part in parts for dim in part or () if dim is not None]
        settings = (f"{a.name}={a.value}" for a in site.node.attributes.values())
        self._key = site.node.op_type, tuple(settings), tuple(site.inputs)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Accepts) and self._key == other._key

    def holds(self, size: Size) -> bool:
        def sized(fact: Fact) -> Fact:
            if not fact.shape and not fact.elements:
                return fact
            shape = fact.shape and tuple(map(size, fact.shape))
            elements = fact.elements and tuple(x and size(x) for x in fact.elements)
            return fact._replace(shape=shape, elements=elements)

        node = self._site.node
        rule = record_of(node).shape
        assert rule
        try:
            rule(Inference(self._constants, node, list(map(sized, self._site.inputs))))
        except UndefinedError:
            return False
        except _MALFORMED:
            pass
        return True


Constraint = Relation | Accepts


def constraints_of(graph: ir.Graph, facts: Facts) -> list[Constraint]:
    """Each once, in the order of the nodes. The branches of an If have their own."""
    found: dict[Hashable, Constraint] = {}
    for node in graph:
        if any(isinstance(dim, Symbolic) for dim in _dims_at(node, facts)):
            try:
                for constraint in _of_node(node, facts):
                    found.setdefault(constraint, constraint)
            except (UndefinedError, *_MALFORMED):
                pass
        for body in subgraphs(node) if node.op_type != "If" else ():
            found |= {constraint: constraint for constraint in constraints_of(body, facts)}
    return list(found.values())


def _dims_at(node: ir.Node, facts: Facts) -> Iterable[Dim | None]:
    for fact in map(facts.of, filter(None, node.inputs)):
        yield from itertools.chain(fact.shape or (), fact.elements or ())


def _of_node(node: ir.Node, facts: Facts) -> Iterator[Constraint]:
    site, record = facts.site(node), record_of(node)
    results = [shape for value in node.outputs if (shape := facts.shape(value)) is not None]
    for group in ties(site):
        sizes = dict.fromkeys((site.shape(m.input)[m.axis], m.broadcasts) for m in group)
        for (left, one), (right, other) in itertools.combinations(sizes, 2):
            broadcasts = one or other
            if left != right and not (broadcasts and 1 in (left, right)):
                yield Relation(left, right, broadcasts=broadcasts)
    for dim in itertools.chain(*results):  # an empty tensor may run, but shows nothing
        if isinstance(dim, Symbolic):
            yield Relation(dim, 1, at_least=True)
    if record.has(Trait.VIEW) and results:
        before, after = dims.product(site.shape()), dims.product(results[0])
        if before != after:
            yield Relation(before, after)
    if record.has(Trait.GATHERS):
        yield from _in_range(site, facts)
    if record.shape and not record.has(Trait.ELEMENTWISE | Trait.HAS_BODIES):
        yield Accepts(facts, site)


def _in_range(site: Inference, facts: Facts) -> Iterator[Relation]:
    shape, indices = site.shape(), site.node.inputs[1]
    assert indices
    columns = [indices]
    if "axis" in site.signature.attributes:
        first = axis_in(site.get("axis"), len(shape))
    else:  # the last axis of the indices holds one for each axis of the data
        first, joined = site.get("batch_dims", 0), indices.producer()
        if joined and joined.op_type == "Concat" and len(joined.inputs) == site.shape(1)[-1]:
            columns = list(filter(None, joined.inputs))
        elif site.shape(1)[-1] != 1:
            return
    for size, column in zip(shape[first:], columns, strict=False):
        if (last := _greatest(column, facts, iter(range(_TRACED_NODES)))) is not None:
            yield Relation(size, last + 1, at_least=True)


def _greatest(value: ir.Value | None, facts: Facts, fuel: Iterator[int]) -> Dim | None:
    """The greatest of indices that are counted out, as by Range, and not read from an input."""
    if value is None or next(fuel, None) is None:
        return None
    if (array := facts.constant(value)) is not None:
        return int(array.max()) if array.size and array.dtype.kind in "iu" else None
    elements, node = facts.of(value).elements, value.producer()
    if elements and len(elements) == 1:
        return elements[0]
    if node is None or node.domain:
        return None
    if node.op_type == "Range":
        limit, step = (facts.site(node).maybe_scalar(index) for index in (1, 2))
        return limit - 1 if limit is not None and step == 1 else None
    if node.op_type in ("Add", "Mul"):
        left, right = (_greatest(operand, facts, fuel) for operand in node.inputs)
        if left is None or right is None:
            return None
        return left + right if node.op_type == "Add" else left * right
    keeps_all = record_of(node).has(Trait.VIEW | Trait.CASTS)
    if keeps_all or node.op_type in ("Expand", "Identity", "Tile", "Transpose"):
        return _greatest(node.inputs[0], facts, fuel)
    return None
