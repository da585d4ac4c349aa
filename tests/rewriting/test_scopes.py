"""Rewrites stay right across subgraphs, function calls and several roots."""

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, op_types, operators, report_of, rewritten

import onnx_rules

LOOP = """g (float[2] x) => (float[2] y) <int64 n = {3}, bool t = {1}> {
    outer = %s(x)
    y = Loop(n, t, x) <body = b (int64 i, bool c, float[2] %s) => (bool d, float[2] u) {
        d = Not(c) %s }> }"""


def test_a_name_in_a_body_does_not_capture_an_outer_value():
    text = LOOP % ("Identity", "x", "u = Add(x, outer)")
    after = rewritten(text.replace("Not", "Identity"), "Identity(x) => x", compare=False)
    (add,) = (n for n in after.graph.node[-1].attribute[0].g.node if n.op_type == "Add")
    assert add.input[0] != add.input[1] == "x"
    onnx.checker.check_model(after, full_check=True)


def test_a_value_that_moves_up_does_not_clash_with_a_name_in_a_branch():
    text = """g (float[2] x, bool c) => (float[2] a, float[2] z, float[2] w) {
        a = Sin(x)
        z = If(c) <then_branch = p () => (float[2] b) { b = Abs(x) },
                   else_branch = q () => (float[2] e) { e = Neg(x) }>
        b = Cos(x) w = Neg(b) }"""
    after = rewritten(text, "(Sin(x), Cos(x)) => (-Sin(-x), Cos(-x))")
    assert operators(after)["Neg"] == 4


def test_a_draw_does_not_move_into_a_loop():
    text = LOOP % ("RandomUniformLike", "s", "u = Abs(outer)")
    assert not report_of(text, "Abs(RandomUniformLike(x)) => RandomUniformLike(x)").firings


def test_a_replacement_may_read_what_only_an_unused_root_reads():
    text = "g (float[2] x) => (float[2] y) { y = Abs(x) k = Exp(x) dead = Add(x, k) }"
    after = rewritten(text, "(Abs(x), x + k) => (Max(x, -x) + (k - k), x)")
    assert "Abs" not in op_types(after)


def test_a_root_may_be_another_output_of_an_inner_node():
    text = """g (float[4] x) => (float[2] y, float[2] b)
        { a, b = Split<num_outputs = 2>(x) y = Relu(a) }"""
    rule = "(Relu(a), b) => (Relu(Slice(x, [0], [2])), Slice(x, [2], [4])) where a, b = Split(x)"
    assert "Split" not in op_types(rewritten(text, rule))


NESTED = """<ir_version: 10, opset_import: ["" : 13, "local" : 1]>
g (float[4] x, float k) => (float[4] y, float[4] z) { y = local.F(%s) z = local.F(y) }
<domain: "local", opset_import: ["local" : 1]> F (v, low) => (w) { w = local.G(v, low) }
<domain: "local", opset_import: ["" : 13]> G (v, low) => (w) { w = Clip(v, low) }"""


@pytest.mark.parametrize(("first_call", "count"), [("x", 0), ("x, k", 1)])
def test_an_input_that_is_left_out_stays_so_in_nested_calls(first_call, count):
    after = rewritten(NESTED % first_call, "Clip(x, low, none) => Max(x, low) when not const(low)")
    assert operators(after)["Max"] == count


def test_an_input_that_every_caller_leaves_out_is_absent():
    before = model(NESTED % "x")
    assert "Clip" not in operators(rewritten(before, "Clip(x) => x"))
    untouched = rewritten(before, "Abs(x) => x")
    assert [f.node[0].input for f in untouched.functions] == [["v", "low"]] * 2


def test_a_function_of_an_old_opset_gets_no_integer_constants():
    text = """<ir_version: 8, opset_import: ["" : 8, "local" : 1]>
    g (float[2,3] x) => (float[2,3] y) { y = local.F(x) }
    <domain: "local", opset_import: ["" : 8]> F (v) => (w) { w = Abs(v) }"""
    report = report_of(text, "Abs(x) => Reshape(Abs(x), [0, -1])")
    assert not report.firings
    assert "opset 9" in report.skipped[0].reason


SCRIPTS = """
from onnxscript import opset18 as op, script

@script(default_opset=op)
def doubled(x):
    return x + x

@script(default_opset=op)
def times_eight(x):
    for _ in range(3):
        x = doubled(x)
    return x

@script()
def magnitude(x, slope: float = 1.0):
    if op.ReduceMin(x, keepdims=0) > 0:
        y = x
    else:
        y = op.Max(x, -x * slope)
    return y
"""


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("opset", [11, 18])
def test_scripts_with_control_flow(tmp_path, opset, keep):
    (tmp_path / "f.py").write_text(SCRIPTS)
    (tmp_path / "f.rule").write_text(
        'from "f.py" import times_eight, magnitude\nx * 8 => times_eight(x)\nAbs(x) => magnitude(x)'
    )
    text = """g (double[N] x) => (double[N] y) <double k = {8}>
        { a = Mul(x, k) b = Abs(a) c = Mul(b, k) y = Abs(c) }"""
    before = model(text, opset=opset, ir_version=7)
    after = onnx_rules.rewrite(before, tmp_path / "f.rule", keep_functions=keep)
    assert_equivalent(before, after, {"x": np.array([-1.5, 2])})
    assert {"If", "Loop"} <= operators(after).keys()


def test_a_dead_node_may_read_an_input_that_no_caller_gives():
    text = NESTED.replace("w = Clip(v, low)", "dead = Clip(v, low) w = Abs(v)")
    before = model(text % "x")
    after = onnx_rules.rewrite(before)
    assert_equivalent(before, after)
    assert "Clip" not in operators(after)
