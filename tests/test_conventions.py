"""Conventions of the source that no linter checks."""

import ast
from collections import defaultdict
from pathlib import Path

import onnx_ir as ir
import pytest

ROOT = Path(__file__).parents[1]
SOURCES = {path: ast.parse(path.read_text()) for path in (ROOT / "engine").rglob("*.py")}
WIRING = ROOT / "engine" / "graph" / "wiring.py"
VALUE = ir.Value(name="x")
NODE = ir.node("Relu", [VALUE])
GRAPH = ir.Graph([VALUE], NODE.outputs, nodes=[NODE])


def private_fields(tree):
    """Those that are read from any object but `self`."""
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]
        if ast.unparse(node.value) != "self"
    }


def is_of_onnx_ir(field):
    return any(hasattr(owner, field) for owner in (VALUE, NODE, GRAPH))


@pytest.mark.parametrize("field", sorted(private_fields(SOURCES[WIRING])))
def test_onnx_ir_still_has_the_private_field(field):
    assert is_of_onnx_ir(field), f"onnx-ir {ir.__version__} has no {field}; see graph/wiring.py"


def test_only_one_module_uses_private_fields_of_onnx_ir():
    users = {p for p, tree in SOURCES.items() if any(map(is_of_onnx_ir, private_fields(tree)))}
    assert users == {WIRING}


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.name)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
