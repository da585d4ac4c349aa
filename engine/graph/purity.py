"""Whether a node gives the same outputs whenever it has the same inputs, and does nothing else."""

import onnx_ir as ir

from onnx_rules.dsl.signatures import versions

from ..operators import Trait, record_of
from .facts import Facts

_STANDARD_DOMAINS = ("", "ai.onnx.ml")


def is_pure(node: ir.Node, facts: Facts) -> bool:
    """False for random and undeclared operators, Dropout that may train, and what holds any."""
    pending, seen = [node], set()
    while pending:
        current = pending.pop()
        function = facts.model.functions.get(current.op_identifier())
        if function is None:
            if not _is_pure_operator(current, facts):
                return False
        elif function not in seen:
            seen.add(function)
            pending.extend(function)
        for attribute in current.attributes.values():
            if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                if attribute.is_ref():
                    return False
                single = attribute.type == ir.AttributeType.GRAPH
                for graph in [attribute.value] if single else attribute.value:
                    pending.extend(graph)
    return True


def _is_pure_operator(node: ir.Node, facts: Facts) -> bool:
    if node.domain not in _STANDARD_DOMAINS or not versions(node.domain, node.op_type):
        return facts.declared(node).has(Trait.DECLARED_PURE)
    if record_of(node).has(Trait.RANDOM):
        return False
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = facts.constant(node.inputs[2])
        return training is not None and not training.any()
    return True
