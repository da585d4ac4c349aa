"""Moves a model to another opset.

The model takes the new opset at once, and each standard node keeps the old one as its `version`
until it has been respelled or lowered.
"""

import onnx_ir as ir

from onnx_rules.dsl import signatures
from onnx_rules.dsl.schemas import ir_version_for

from ..errors import GoalError, UsageError
from ..graph.body import Body, opsets_of, set_ir_version
from ..graph.quantization import is_annotated
from ..graph.reading import NEWEST_OPSET, defining_opset, read_call
from ..graph.translate import check_type, check_types, is_plain_move, translate
from ..graph.traversal import all_nodes, model_nodes, root_graphs, scopes, subgraphs
from ..operators import record_of
from ..operators.call import Call, read_inputs
from ..operators.decline import Cause, Decline
from ..rewriting.worklist import Rewriter

OLDEST_OPSET = 9
# The IR version that brought each element type, by the highest type number that it has.
_IR_OF_TYPES = ((16, 4), (20, 9), (22, 10), (23, 11), (24, 12), (26, 13))
_IR_OF_KINDS: dict[type, int] = {ir.OptionalType: 8, ir.SparseTensorType: 8}
_IR_OF_ANNOTATIONS = 5
_IR_OF_DEVICES = 11
# onnx has no schemas for these, and onnxruntime only below this opset.
_NO_EXPERIMENTS = 10
_EXPERIMENTAL = frozenset(
    "Affine Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler ParametricSoftplus Scale "
    "ScaledTanh".split()
)


def check_opset(opset: int) -> None:
    if type(opset) is not int or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise UsageError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")


def begin_move(model: ir.Model, opset: int) -> None:
    main = opsets_of(model.graph).get("", opset)
    if main > NEWEST_OPSET:
        raise GoalError(f"opset {main} is newer than the installed onnx knows ({NEWEST_OPSET})")
    for graph in root_graphs(model):
        source = opsets_of(graph).get("", main)
        for node in all_nodes(graph) if source != opset else ():
            if not node.domain:
                node.version = source
        graph.opset_imports.pop("ai.onnx", None)
        graph.opset_imports[""] = opset
    if main != opset:
        needed = _needed_ir_version(model)
        set_ir_version(model, max(needed, model.ir_version) if opset > main else needed)


def awaits_move(node: ir.Node) -> bool:
    return node.version is not None and not node.domain


def respell(node: ir.Node, rewriter: Rewriter) -> None:
    """Say a node in the body's opset, or decline."""
    body = rewriter.body
    source = signatures.signature("", node.op_type, defining_opset(node, body))
    target = signatures.signature("", node.op_type, body.opset)
    if source is None:
        _check_undefined(node, body, target)
    elif edit := record_of(node).before_move:
        edit(Call(body, source, read_inputs(source, node.inputs), len(node.outputs)))
    if source is None or source is target:
        node.version = None
        return
    if target is None or target.deprecated:
        raise Decline(Cause.OPSET, f"opset {body.opset} has no {node.op_type}")
    plain = is_plain_move(source, target)
    if node.op_type == "Constant" and not plain:
        plain = "value" in node.attributes
        call = Call(body, target, {} if plain else {"value": _stored(node, body)}, 1)
    elif plain:
        call = Call(body, target, read_inputs(target, node.inputs), len(node.outputs))
    else:
        call = read_call(node, body)
        translate(call, target)
    check_types(call)  # a newer version may take fewer, too
    for index, value in enumerate(node.outputs):
        if value.name:
            port = target.outputs[min(index, len(target.outputs) - 1)]
            check_type(target, port, body.facts.of(value))
            if not port.takes_optionals and _is_optional(value):
                raise Decline(Cause.TYPE, f"{target}@{target.version} cannot give an optional")
    if plain:
        node.version = None
    else:
        attributes = call.attributes(node)
        rewriter.respell("respell", node, call.inputs(), attributes, call.outputs, moves=True)


def _check_undefined(node: ir.Node, body: Body, target: signatures.Signature | None) -> None:
    """An operator that onnx does not define at the old opset moves as it is, if it still exists."""
    if node.op_type in _EXPERIMENTAL and body.opset_of(node) < _NO_EXPERIMENTS <= body.opset:
        raise Decline(
            Cause.OPSET, f"opset {_NO_EXPERIMENTS} removed the experimental {node.op_type}"
        )
    if target and (lost := node.attributes.keys() - target.attributes.keys()):
        raise Decline(Cause.OPSET, f"{target}@{target.version} has no {min(lost)}")


def _is_optional(value: ir.Value) -> bool:
    maker = value.producer()
    while maker and maker.op_type == "Identity" and (passed := maker.inputs[0]):
        value, maker = passed, passed.producer()
    if maker and maker.op_type in ("If", "Loop"):
        index = (value.index() or 0) + (maker.op_type == "Loop")  # after the condition
        return any(_is_optional(v) for g in subgraphs(maker) for v in g.outputs[index : index + 1])
    return isinstance(value.type, ir.OptionalType) or bool(maker and maker.op_type == "Optional")


def _stored(constant: ir.Node, body: Body) -> ir.Value:
    tensor = body.facts.tensor(constant.outputs[0])
    if tensor is None:
        raise Decline(Cause.OPSET, f"opset {body.opset} cannot say this Constant")
    return ir.Value(const_value=tensor)


def _needed_ir_version(model: ir.Model) -> int:
    """Runtimes that stop at an old opset also reject the IR versions that came after it."""
    needs = [ir_version_for(model.opset_imports)]
    for function in model.functions.values():
        has_defaults = any(formal.value is not None for formal in function.attributes.values())
        needs.append(10 if function.overload else 9 if has_defaults else 8)
    nodes = model_nodes(model)
    if model.device_configurations or any(node.device_configurations for node in nodes):
        needs.append(_IR_OF_DEVICES)
    graphs = scopes(model.graph, nodes)
    values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
    values += (value for graph in graphs for value in (*graph.inputs, *graph.initializers.values()))
    needs += (_IR_OF_KINDS.get(type(value.type), 0) for value in values)
    needs += (_IR_OF_ANNOTATIONS for value in values if is_annotated(value))
    attributes = [a for node in nodes for a in node.attributes.values() if not a.is_ref()]
    stored = [a.value.dtype for a in attributes if a.type is ir.AttributeType.TENSOR]
    for dtype in {*stored, *(value.dtype for value in values if value.dtype)}:
        needs.append(next((v for last, v in _IR_OF_TYPES if dtype <= last), model.ir_version))
    return max(needs)
