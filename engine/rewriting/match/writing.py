"""The parts of a pattern that matches a given node, as text."""

import json
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl import signatures

from ...graph.body import Body
from ...graph.reading import read_call
from ...graph.translate import translate
from ...operators.call import Call
from ...operators.decline import Decline
from ...operators.kinds import is_attribute, is_tensor


def newest_call(node: ir.Node, body: Body) -> Call:
    """In today's terms where the node can be read so, and else in its own opset's."""
    newest = signatures.signature(node.domain, node.op_type)
    call = read_call(node, body, newest or signatures.undeclared(node.domain, node.op_type))
    try:
        translate(call, newest or call.signature)
    except Decline:
        call = read_call(node, body)
    return call


def callee(call: Call) -> str:
    operator = call.signature
    if not operator.has_schema:
        domain = operator.domain or "ai.onnx"
        plain = all(part.isidentifier() for part in domain.split("."))
        return f"{domain if plain else json.dumps(domain)}.{operator.name}"
    is_newest = operator is signatures.signature(operator.domain, operator.name)
    return str(operator) if is_newest else f"{operator}@{operator.version}"


def has_literal(value: Any) -> bool:
    items = value if type(value) is list else [value]
    return not any(is_tensor(x) or is_attribute(x) or isinstance(x, bytes) or x != x for x in items)


def literal(value: Any) -> str:
    if type(value) is list:
        return f"[{', '.join(map(literal, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else repr(value)
