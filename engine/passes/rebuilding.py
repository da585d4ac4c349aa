"""Computes the sizes that stay dynamic with fewer nodes, and from the inputs where it can.

Each change removes more nodes than it adds, or moves a Shape to an input, so the changes end.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterable
from functools import partial
from itertools import islice
from typing import cast

import onnx_ir as ir

from ..graph.body import Body
from ..graph.traversal import is_used, readers, subgraphs
from ..graph.wiring import use_count
from ..operators.inference import all_numbers
from ..operators.shapes import Fact, dims
from ..operators.shapes.fact import Elements, Shape, filled
from ..rewriting.build.size_steps import Recipe, SizeStep, Stock, build, cost, parts
from ..rewriting.worklist import Rewriter
from .editing import in_scope, insert_built, is_live, is_understood, rebuild
from .known_sizes import is_spelled_out
from .lean_shapes import expand_target, reshape_target

NAME = "rebuild_sizes"

_INT32, _INT64 = ir.DataType.INT32, ir.DataType.INT64
_MOST_COUNTED = 32  # nodes that would go; no recipe costs as much
_MOST_OFFERED = 64  # values to build from, which keeps a sweep linear

# Keyed by what is offered (a tensor's shape, or contents of that rank) and its sizes.
_Offers = ChainMap[Hashable, ir.Value]
_TENSOR = "tensor"


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    offered = _Offers()
    for value in body.graph.inputs:
        if is_used(value) and value not in body.maybe_absent:
            _offer_tensor(value, offered, body)
    inputs = list(offered.values())
    for node in body.nodes():
        if node.op_type == "Shape" and node.graph is not None and is_understood(node, body):
            _move_to_input(rewriter, node, inputs)
    for node, offers in in_scope(body.graph, offered):
        if node.op_type in ("Expand", "Reshape") and is_understood(node, body):
            _cheapen_target(rewriter, node, offers)
        if node.graph is None or len(node.outputs) != 1:
            continue
        fact = body.facts.of(node.outputs[0])
        if _is_dynamic_size(fact) and is_understood(node, body):
            if node.op_type == "Shape" and node.inputs[0] is not None:
                _offer_tensor(node.inputs[0], offers, body)
            _cheapen(rewriter, node, fact, offers)


def _is_dynamic_size(fact: Fact) -> bool:
    return (
        is_spelled_out(fact)
        and fact.dtype in (_INT32, _INT64)
        and len(fact.shape or ()) <= 1
        and not all_numbers(fact.elements or ())
    )


def _offer_tensor(value: ir.Value, offers: _Offers, body: Body) -> None:
    """Only inputs and what has a Shape already: one more reader could keep a rule from firing."""
    shape = body.facts.shape(value)
    if shape and not all_numbers(shape):
        offers.setdefault((_TENSOR, shape), value)


def _move_to_input(rewriter: Rewriter, node: ir.Node, inputs: Iterable[ir.Value]) -> None:
    """Pick from the Shape of an input what is picked from that of a later tensor."""
    if len(node.inputs) != 1 or len(node.outputs) != 1:
        return
    facts, result = rewriter.body.facts, node.outputs[0]
    if node.inputs[0] is None or node.inputs[0].producer() is None:
        return
    picks = _picks(result, rewriter.body)
    needed = {size for fact in picks.values() for size in fact.elements or ()}
    for source in inputs:
        shape, whole = facts.shape(source) or (), partial(build, SizeStep("Shape", (source,)))
        if shape == facts.of(result).elements:
            rebuild(rewriter, NAME, result, whole)
            return
        if picks and needed.issubset(shape) and (sizes := insert_built(rewriter, node, whole)):
            for value, fact in picks.items():
                places = tuple(map(shape.index, filled(fact.elements or ())))
                pick = SizeStep("Gather", (sizes, places if fact.shape else places[0]))
                if is_live(value):
                    rebuild(rewriter, NAME, value, partial(build, pick))
            rewriter.body.remove_unused([sizes])
            return


def _picks(sizes: ir.Value, body: Body) -> dict[ir.Value, Fact]:
    """What the readers of `sizes` make, if that is nothing but other sizes."""
    found = {}
    for reader in readers(sizes):
        fact = body.facts.of(reader.outputs[0]) if len(reader.outputs) == 1 else Fact()
        if not _is_dynamic_size(fact) or fact.dtype != _INT64 or subgraphs(reader):
            return {}
        found[reader.outputs[0]] = fact
    return {} if sizes.is_graph_output() else found


def _cheapen(rewriter: Rewriter, node: ir.Node, fact: Fact, offers: _Offers) -> None:
    """Rebuild a size if that pays, and offer it to those that follow."""
    sizes, rank = filled(fact.elements or ()), len(fact.shape or ())

    def recipe(stock: Stock) -> Recipe | None:
        found = stock.vector(sizes) if rank else stock.scalar(sizes[0])
        if found is None or fact.dtype == _INT64:
            return found
        return SizeStep("Cast", (found,), (("to", _INT32),))

    value = _apply_best(rewriter, node, offers, recipe) or node.outputs[0]
    earlier = offers.get((rank, sizes))
    if fact.dtype == _INT64 and (earlier is None or not is_live(earlier)):
        offers[rank, sizes] = value


def _cheapen_target(rewriter: Rewriter, node: ir.Node, offers: _Offers) -> None:
    """A target may be cheaper with numbers for some sizes. Its other entries stay as they are."""
    facts = rewriter.body.facts
    if len(node.inputs) != 2 or len(node.outputs) != 1:
        return
    data, target = node.inputs
    if data is None or target is None or use_count(target) > 1 or facts.is_constant(target):
        return
    old, new, given = facts.shape(data), facts.shape(node.outputs[0]), facts.of(target).elements
    if new is None or given is None or len(given) != len(new):
        return
    if node.op_type == "Expand":
        lean: Elements = new if old is None else expand_target(old, new)
        entries = [a if isinstance(a, int) else b for a, b in zip(lean, given, strict=True)]
    elif not node.attributes.get_int("allowzero", 0):
        lean = reshape_target(old, new, given)
        entries = [b if a is None else a for a, b in zip(lean, given, strict=True)]
    else:
        return
    # An entry that is computed may be the -1.
    signs = (isinstance(size, int) or (size and dims.at_least(size, 0)) for size in entries)
    if not all(signs) or entries.count(-1) > 1:
        return

    def recipe(stock: Stock) -> Recipe | None:
        found = stock.vector(filled(entries))
        return None if found is None else SizeStep(node.op_type, (data, found))

    _apply_best(rewriter, node, offers, recipe, kept={data})


def _apply_best(
    rewriter: Rewriter,
    node: ir.Node,
    offers: _Offers,
    recipe: Callable[[Stock], Recipe | None],
    kept: Container[object] = (),
) -> ir.Value | None:
    """Tries with all that is on offer, and without what would go with the node."""
    going = _going_with(node, kept)
    if len(going) < 2:
        return None
    best, gain = None, 0
    for spared in (going, set()):
        found = recipe(_stock(offers, spared, rewriter.body.opset))
        if isinstance(found, SizeStep):
            saved = len(_going_with(node, parts(found))) - cost(found)
            if saved > gain:
                best, gain = found, saved
    return None if best is None else rebuild(rewriter, NAME, node.outputs[0], partial(build, best))


def _going_with(last: ir.Node, kept: Container[object]) -> set[ir.Node]:
    """The node and those that serve it alone, constants aside, if the values `kept` stay."""
    going, pending = {last}, [last]
    while pending and len(going) < _MOST_COUNTED:
        for value in pending.pop().inputs:
            node = value.producer() if value else None
            if node is None or node in going or node.op_type == "Constant":
                continue
            if not any(
                result in kept or result.is_graph_output() or not going.issuperset(readers(result))
                for result in node.outputs
            ):
                going.add(node)
                pending.append(node)
    return going


def _stock(offers: _Offers, spared: set[ir.Node], opset: int) -> Stock:
    """The earliest offers and the latest."""
    stock, half = Stock(opset), _MOST_OFFERED // 2
    tables = cast(list[dict[Hashable, ir.Value]], offers.maps)
    oldest = islice(tables[-1].items(), half)
    newest = (item for table in tables for item in islice(reversed(table.items()), half))
    for key, value in (*oldest, *newest):
        if is_live(value) and value.producer() not in spared:
            kind, sizes = cast(tuple[object, Shape], key)
            if kind == 0:
                stock.scalars.setdefault(sizes[0], value)
            else:
                (stock.tensors if kind == _TENSOR else stock.vectors).setdefault(sizes, value)
    return stock
