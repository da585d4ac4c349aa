"""Joins the leading axes of fixed-size tensors where that makes a Gemm of each MatMul and Add.

Between two attentions a transformer treats each row alone, and Reshapes stand at both ends
already. Such a region is turned into matrices if that leaves fewer nodes.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import MutableMapping
from functools import partial

import onnx_ir as ir

from ..graph.body import Body
from ..graph.traversal import readers
from ..graph.wiring import use_count
from ..operators import Trait, having
from ..operators.decline import Decline
from ..operators.inference import all_numbers, numbers
from ..rewriting.build.builder import Builder
from ..rewriting.worklist import Rewriter
from . import views
from .editing import is_understood, rebuild

NAME = "join_rows"

_ELEMENTWISE, _ALONG_AXIS = having(Trait.ELEMENTWISE), having(Trait.ALONG_AXIS)
_REDUCTIONS = having(Trait.REDUCTION)
_GEMM_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16)

# For each node of a region, its inputs that have leading axes to join.
_Region = dict[ir.Node, list[ir.Value]]
# For a value, the same with its leading axes joined.
_Matrices = MutableMapping[ir.Value, ir.Value]


def run(rewriter: Rewriter) -> None:
    body = rewriter.body
    nodes = body.nodes()
    if not any(_adds_to_product(node, body) for node in nodes):
        return
    rowwise = {node: rows for node in nodes if (rows := _row_inputs(node, body)) is not None}
    regions = [region for region in _regions(rowwise) if _gain(region, body) > 0]
    regions = [region for region in regions if _suits_goal(rewriter, region)]
    for region in regions:
        _join(rewriter, region)
    if regions:
        views.run(rewriter)


def _sizes(value: ir.Value | None, body: Body) -> list[int] | None:
    shape = None if value is None else body.facts.shape(value)
    return numbers(shape) if shape is not None and all_numbers(shape) and 0 not in shape else None


def _adds_to_product(node: ir.Node, body: Body) -> ir.Node | None:
    """The MatMul that only this Add reads, if the two could be a Gemm."""
    for value in node.inputs if node.op_type == "Add" else ():
        product = value and value.producer()
        if value and product and product.op_type == "MatMul" and product.graph is node.graph:
            sizes = _sizes(value, body)
            alone = use_count(value) == 1 and not value.is_graph_output()
            fits = sizes and len(sizes) > 2 and sizes == _sizes(node.outputs[0], body)
            if not (alone and fits and body.facts.dtype(value) in _GEMM_TYPES):
                continue
            # A Gemm may add its terms in another order.
            truncation = body.sensitivity.truncation(node.outputs[0])
            if truncation is None or body.sensitivity.is_trained_layer(product):
                return product
    return None


def _row_inputs(node: ir.Node, body: Body) -> list[ir.Value] | None:
    """None unless the node computes each row of its result from the same row of these alone."""
    sizes = _sizes(node.outputs[0], body) if len(node.outputs) == 1 else None
    if not sizes or len(sizes) < 3 or not is_understood(node, body) or not node.inputs:
        return None
    if node.op_type == "MatMul":
        data, matrix = node.inputs[0], _sizes(node.inputs[-1], body)
        return [data] if data and _sizes(data, body) and matrix and len(matrix) == 2 else None
    if node.op_type in _ELEMENTWISE:
        operands = [value for value in node.inputs if value is not None]
        if not all(_lines_up(value, sizes, body) for value in operands):
            return None
        return [value for value in operands if (body.facts.rank(value) or 0) > 2]
    data, *others = node.inputs
    if _axes(node, body) not in ([-1], [len(sizes) - 1]) or not data or not _sizes(data, body):
        return None
    return [data] if all(not v or body.facts.rank(v) in (0, 1) for v in others) else None


def _lines_up(operand: ir.Value, result: list[int], body: Body) -> bool:
    """Whether it has one row, or one for each of the result's."""
    sizes = _sizes(operand, body)
    if sizes is None or math.prod(sizes[:-1]) not in (1, math.prod(result[:-1])):
        return False
    # A second copy of a shared constant would make the file larger.
    shared = body.facts.is_constant(operand) and use_count(operand) > 1
    return not shared or len(sizes) <= 2 or math.prod(sizes) == 1


def _axes(node: ir.Node, body: Body) -> list[object] | None:
    """The axes that the node works along and keeps."""
    site = body.facts.site(node)
    if node.op_type in _ALONG_AXIS:
        return [site.get("axis")]
    keeps = node.op_type in _REDUCTIONS and site.get("keepdims")
    return list(site.maybe_list("axes", 0) or ()) if keeps else None


def _regions(rowwise: _Region) -> list[_Region]:
    """Connected through their rows, each in order."""
    first: dict[ir.Node, ir.Node] = {}
    for start in rowwise:
        pending = [] if start in first else [start]
        while pending:
            node = pending.pop()
            first[node] = start
            for value in (*rowwise[node], node.outputs[0]):
                near = [other for other in readers(value) if value in rowwise.get(other, ())]
                for other in (value.producer(), *near):
                    if other in rowwise and other not in first and other.graph is start.graph:
                        first[other] = start
                        pending.append(other)
    regions: dict[ir.Node, _Region] = {}
    for node, rows in rowwise.items():
        regions.setdefault(first[node], {})[node] = rows
    return list(regions.values())


def _gain(region: _Region, body: Body) -> int:
    """The Gemms, less the Reshapes that the region needs at its borders."""
    gain = sum(_adds_to_product(node, body) in region for node in region)
    for value in {value for rows in region.values() for value in rows}:
        source = value.producer()
        if source not in region and not body.facts.is_constant(value):
            inside = all(value in region.get(reader, ()) for reader in readers(value))
            merges = source is not None and views.is_view(source, body) and inside
            gain -= not merges or value.is_graph_output()
    for node in region:
        (value,) = node.outputs
        outside = [use for use in value.uses() if value not in region.get(use.node, ())]
        merges = all(use.idx == 0 and _reshapes_to_numbers(use.node, body) for use in outside)
        gain -= not merges or value.is_graph_output()
    return gain


def _reshapes_to_numbers(node: ir.Node, body: Body) -> bool:
    is_reshape = node.op_type == "Reshape" and views.is_view(node, body)
    return is_reshape and _sizes(node.outputs[0], body) is not None


def _steps(region: _Region, body: Body) -> list[tuple[ir.Node, ir.Node | None]]:
    """Each node that is rebuilt, with the MatMul that it takes in."""
    products = {node: _adds_to_product(node, body) for node in region}
    products = {node: product for node, product in products.items() if product in region}
    absorbed = set(products.values())
    return [(node, products.get(node)) for node in region if node not in absorbed]


def _suits_goal(rewriter: Rewriter, region: _Region) -> bool:
    """Asked beforehand, since half a region gains nothing."""
    if not all(rewriter.may_change(node) for node, _ in _steps(region, rewriter.body)):
        return False
    if rewriter.run.veto is None:
        return True
    builder, matrices = Builder(rewriter.body), dict[ir.Value, ir.Value]()
    try:
        for node, product in _steps(region, rewriter.body):
            _on_matrices(node, product, matrices, builder)
        rewriter.run.veto(builder.nodes, rewriter.body)
    except Decline:
        return False
    finally:
        builder.discard()
    return True


def _join(rewriter: Rewriter, region: _Region) -> None:
    """Node by node, each followed by a Reshape back, which goes once no reader needs it."""
    matrices: dict[ir.Value, ir.Value] = {}
    for node, product in _steps(region, rewriter.body):
        made = ChainMap[ir.Value, ir.Value]({}, matrices)
        if rebuild(rewriter, NAME, node.outputs[0], partial(_on_matrices, node, product, made)):
            matrices.update(made.maps[0])


def _on_matrices(
    node: ir.Node, product: ir.Node | None, matrices: _Matrices, builder: Builder
) -> ir.Value:
    def matrix(value: ir.Value | None) -> ir.Value | None:
        sizes = _sizes(value, builder.body)
        if value is None or sizes is None or len(sizes) <= 2:
            return value
        if value not in matrices:
            matrices[value] = builder.op("Reshape", value, [math.prod(sizes[:-1]), sizes[-1]])
        return matrices[value]

    if product is None:
        joined = _copy(node, list(map(matrix, node.inputs)), builder)
    else:
        (term,) = (value for value in node.inputs if value is not product.outputs[0])
        joined = builder.op("Gemm", *map(matrix, (*product.inputs, term)))
    result: ir.Value = builder.op("Reshape", joined, _sizes(node.outputs[0], builder.body))
    matrices[result] = joined
    return result


def _copy(node: ir.Node, inputs: list[ir.Value | None], builder: Builder) -> ir.Value:
    attributes = dict(node.attributes)
    last = -1 if builder.body.opset >= 11 else 1
    if node.op_type in _ALONG_AXIS:
        attributes["axis"] = ir.AttrInt64("axis", last)
    elif node.op_type in _REDUCTIONS and "axes" in attributes:
        attributes["axes"] = ir.AttrInt64s("axes", [last])
    elif node.op_type in _REDUCTIONS:
        inputs[1] = builder.tensor([last])
    builder.nodes.append(ir.Node("", node.op_type, inputs, attributes.values(), name=node.name))
    return builder.nodes[-1].outputs[0]
