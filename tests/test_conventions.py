"""Conventions of the source that no linter checks."""

import ast
from collections import defaultdict
from pathlib import Path

import onnx_ir as ir
import pytest

from onnx_rules.dsl import syntax
from onnx_rules.dsl.builtins import FUNCTIONS
from onnx_rules.dsl.parser import parse
from onnx_rules.dsl.source import Source

ROOT = Path(__file__).parents[1]
SOURCES = {path: ast.parse(path.read_text()) for path in (ROOT / "engine").rglob("*.py")}
RULE_ITEMS = [i for path in (ROOT / "rules").rglob("*.rule") for i in parse(Source.read(path))[0]]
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


def items_of(kind):
    return [item for item in RULE_ITEMS if isinstance(item, kind)]


def test_a_shipped_rule_has_at_most_twenty_lines_beside_its_examples():
    def length(rule):
        cases = [clause for clause in rule.clauses if isinstance(clause, syntax.Case)]
        return len(rule.span.text.splitlines()) - sum(len(c.span.text.splitlines()) for c in cases)

    assert {rule.name: length(rule) for rule in items_of(syntax.Rule) if length(rule) > 20} == {}


def test_a_shipped_definition_has_at_most_six_parameters():
    """More than that are better passed as a record."""
    assert [d.name.name for d in items_of(syntax.Definition) if len(d.parameters) > 6] == []


def test_the_name_of_a_shipped_definition_has_one_meaning():
    """Includes pass definitions on, so a second meaning would silently take the first's place."""
    homes = defaultdict(list, {name: ["a built-in"] for name in FUNCTIONS})
    for definition in items_of(syntax.Definition):
        homes[definition.name.name].append(definition.span.source.name)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
