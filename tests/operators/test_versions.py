"""Every version of every operator, and every list of attribute values, has been looked at."""

import re
from itertools import pairwise

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types

import onnx_rules
from onnx_rules.dsl.signatures import OLDEST_OPSET, operator_names, signature, versions
from onnx_rules.graph import translate
from onnx_rules.operators import record_of, unchanged
from onnx_rules.operators.choices import choices
from onnx_rules.operators.computation import evaluate
from onnx_rules.operators.early import EARLY_CHANGES

STEPS = [(name, *pair) for name in operator_names() for pair in pairwise(versions("", name))]
VERSIONS = [signature("", name, v) for name in operator_names() for v in versions("", name)]
FREE_TEXT = {"equation", "pattern", "locale", "delimiter", "value_string", "format"}


def test_every_version_is_a_change_or_is_listed_as_unchanged():
    changed = {(name, new) for name, _, new in STEPS if new in record_of(name).changes}
    listed = {(name, v) for v, names in unchanged._UNCHANGED.items() for name in names.split()}
    steps = {(name, new) for name, _, new in STEPS}
    assert steps - changed - listed - EARLY_CHANGES.keys() == {("Pad", 2)}
    assert EARLY_CHANGES.keys() <= steps - changed - listed
    assert listed <= steps - changed


def test_a_version_that_nobody_has_compared_is_not_crossed(monkeypatch):
    monkeypatch.setitem(unchanged._UNCHANGED, 22, "")
    translate._steps.cache_clear()
    before = model("g (float[2,2] x) => (float y) { y = Det(x) }")
    with pytest.raises(onnx_rules.GoalError, match="Det changed in opset 22, which is too new"):
        onnx_rules.rewrite(before, opset=22)


def test_every_attribute_that_names_a_mode_has_its_choices():
    missing = {
        (operator.name, operator.version, name)
        for operator in VERSIONS
        for name, attribute in operator.attributes.items()
        if attribute.type is ir.AttributeType.STRING and operator.version >= OLDEST_OPSET
        if name not in FREE_TEXT and name not in choices(operator)
    }
    assert missing == set()


@pytest.mark.newest  # it reads the words of each schema
def test_the_choices_are_those_that_each_version_names():
    for operator in (operator for operator in VERSIONS if operator.version >= OLDEST_OPSET):
        schema = onnx.defs.get_schema(operator.name, operator.version)
        for name, values in choices(operator).items():
            assert operator.attributes[name].default in (None, *values)
            text = schema.attributes[name].description
            history = (choices(other) for other in VERSIONS if other.name == operator.name)
            ever = {value for known in history for value in known.get(name, ())}
            words = {value for value in ever if value and isinstance(value, str)}
            named = {word for word in words if re.search(rf"\b{word}\b", text)}
            # These texts explain one choice by another's name.
            loose = {"bilinear", "bicubic"} if operator.name == "GridSample" else set()
            assert named - loose == (words & set(values)) - loose, (operator, name)


UNKNOWN = {
    "DepthToSpace": '(float[1,8,1,1] x) => (float[1,2,2,2] y) { y = DepthToSpace<blocksize = 2, mode = "dcr">(x) }',
    "Pad": '(float[3] x) => (float[5] y) <int64[2] p = {1, 1}> { y = Pad<mode = "symmetric">(x, p) }',
    "GridSample": '(float[1,1,2,2] x, float[1,1,1,2] g) => (float[1,1,1,1] y) { y = GridSample<padding_mode = "wrap">(x, g) }',
    "ScatterND": '(float[2] x, float[1] u) => (float[2] y) <int64[1,1] i = {0}> { y = ScatterND<reduction = "mean">(x, i, u) }',
    "CumSum": "(float[3] x) => (float[3] y) <int64 a = {0}> { y = CumSum<exclusive = 2>(x, a) }",
    "Mod": "(int32[3] x) => (int32[3] y) { y = Mod<fmod = 2>(x, x) }",
}


@pytest.mark.parametrize("operator", UNKNOWN)
def test_no_rule_takes_an_unknown_value_for_its_last_case(operator):
    with pytest.raises(onnx_rules.GoalError, match=f"{operator} at y"):
        onnx_rules.rewrite(model("g " + UNKNOWN[operator]), without=operator)


def test_an_unknown_value_gives_no_constant_and_no_shape():
    x = np.ones((2, 3), np.float32)
    assert evaluate("ReduceMax", 13, [x], {"keepdims": 1})
    assert evaluate("ReduceMax", 13, [x], {"keepdims": 2}) is None
    text = """g (float[2,3] x) => (int64[?] y) {
        m = ReduceMax<keepdims = %d, axes = [0]>(x) y = Shape(m) }"""
    for keepdims, is_kept in ((1, False), (2, True)):
        after = onnx_rules.rewrite(model(text % keepdims, opset=13), "simplify")
        assert ("Shape" in op_types(after)) == is_kept


def test_a_rule_that_spells_an_unknown_value_out_can_repair_it():
    rule = 'Pad(x, p, mode="symmetric") => Pad(x, p, mode="edge")'
    after = onnx_rules.rewrite(model("g " + UNKNOWN["Pad"]), onnx_rules.parse(rule))
    assert after.graph.node[0].attribute[0].s == b"edge"


def test_a_value_that_came_later_can_move_up_to_where_it_belongs():
    before = model("g " + UNKNOWN["Pad"].replace("symmetric", "wrap"))
    assert_equivalent(before, onnx_rules.rewrite(before, opset=19))


def test_an_unknown_value_moves_only_where_it_means_the_same():
    before = model("g " + UNKNOWN["ScatterND"])
    assert_equivalent(before, onnx_rules.rewrite(before, opset=16))
    for opset in (13, 29):
        with pytest.raises(onnx_rules.GoalError, match="has no reduction"):
            onnx_rules.rewrite(before, opset=opset)


@pytest.mark.parametrize("operand", ["w", "t"])
def test_any_number_but_zero_transposes(operand):
    text = f"""g (float[2,2] x, float[2,2] v) => (float[2,2] y)
        <float[2,2] w = {{1, 2, 3, 4}}, float[2] k = {{5, 7}}> {{
        t = Transpose(v) p = Gemm<transB = 2>(x, {operand}) y = Mul(p, k) }}"""
    assert_equivalent(model(text), onnx_rules.rewrite(model(text), "simplify"))
