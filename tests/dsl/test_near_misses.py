"""What looks like a match or a value and is not one, and the other way round."""

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, op_types, report_of, rewritten

import onnx_rules
from onnx_rules.dsl.formatter import format_source
from onnx_rules.dsl.source import Source

ABS = "g (float[2,3] x) => (float[2,3] y) { y = Abs(x) }"


def fires(text, rule, **header):
    return bool(report_of(text, rule, **header).firings)


def test_two_unknown_items_are_not_the_same():
    text = "g (float[4] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"
    assert not fires(text, "Reshape(x, [n, n]) => Reshape(x, [2, 2])")
    assert fires(text, "Reshape(x, [n, m]) => Reshape(x, [2, 2])")


@pytest.mark.parametrize(
    "rule",
    ["x + [1, 2] => x", "x + [1, b] => x", "x + w => x when w == [1, 2]"],
)
def test_a_list_is_not_a_matrix(rule):
    text = "g (float[2,2] x) => (float[2,2] y) <float%s> { y = Add(x, w) }"
    assert not fires(text % "[2,2] w = {1, 1, 2, 2}", rule)
    assert fires(text % "[2] w = {1, 2}", rule)


def test_two_numbers_do_not_vouch_for_each_others_shape():
    text = """g (bool[%s] c) => (float[3] y) <float[3] a = {1, 1, 1}, float[3] b = {0, 0, 0}>
        { y = Where(c, a, b) }"""
    assert not fires(text % "N", "Where(c, 1, 0) => Cast(c, to=float)")
    assert fires(text % "3", "Where(c, 1, 0) => Cast(c, to=float)")


def test_a_where_with_alternatives_is_what_matched():
    text = "g (float[2] x) => (float[2] y) <float k = {3}> { y = Div(x, k) }"
    assert op_types(rewritten(text, "x / k => x * (1 / k) where k = 2 | 3")) == ["Mul"]


def test_a_parameter_used_twice_is_one_value():
    rule = "def f(x, k) = x * k + k\nf(x, 2 | 3) => x"
    text = """g (float[2] x) => (float[2] y) <float a = {2}, float b = {%d}>
        { m = Mul(x, a) y = Add(m, b) }"""
    assert fires(text % 2, rule)
    assert not fires(text % 3, rule)


def test_split_in_two_is_not_split_in_three():
    text = "g (float[N] x) => (float[?] a, float[?] b) { %s = Split(x) }"
    rule = "(a, b) => (Neg(x), Abs(x)) where a, b = Split(x)"
    assert fires(text % "a, b", rule, opset=13)
    assert not fires(text % "a, b, c", rule, opset=13)


@pytest.mark.parametrize("opset", [7, 10, 12])
def test_an_unused_mask_does_not_hide_an_old_dropout(opset):
    text = "g (float[2] x) => (float[2] y) { d, mask = Dropout(x) y = Neg(d) }"
    assert op_types(rewritten(text, "Dropout(x, _) => x", opset=opset)) == ["Neg"]


def test_a_long_sum_matches_in_any_order():
    text = "g (float[2] x) => (float[2] y) { n = Neg(x) y = Sum(x, x, x, x, x, x, x, n, x) }"
    assert op_types(rewritten(text, "Sum(-a, *others) => Sum(*others) - a")) == ["Sum", "Sub"]


def test_a_number_needs_the_type_of_what_it_replaces():
    text = "g (float x) => (bool y) { u = my.Op(x) d = Sub(u, u) y = Less(d, u) }"
    report = report_of(text, "x - x => 0", domains=["my"])
    assert not report.firings
    assert "element type" in report.skipped[0].reason


@pytest.mark.parametrize(
    ("guard", "holds"),
    [
        ("x > 0 or 2", True),
        ("(x[0][0] or 2) == 2", False),
        ("(0 or 2) == 2 and (none or x) == x", True),
        ("max(*shape(x), 1) == 3 and min(*shape(x)) == 2", True),
        ("0.500001 == ~0.5 and ~0.5 != 0.51", True),
        ("0.51 == ~0.5", False),
    ],
)
def test_guards(guard, holds):
    assert fires(ABS, f"Abs(x) => Max(x, -x) when {guard}") == holds


def test_a_built_in_that_overflows_stops_the_rule():
    text = "g (float[2] x) => (float[2] y) <float[2] k = {1, %d}> { y = Mul(x, k) }"
    assert fires(text % 9, "x * k => x / exp(k) when const(k)")
    assert not fires(text % 900, "x * k => x / exp(k) when const(k)")


def test_strings_need_not_be_ascii():
    text = 'g (string[1] x) => (string[2] y) <string[1] k = {"é"}> { y = Concat<axis = 0>(x, k) }'
    rule = 'Concat(x, ["é"], axis) => Concat(x, Concat(["ü"], axis), axis)'
    (stored,) = rewritten(text, rule, compare=False).graph.initializer
    assert stored.string_data == ["ü".encode()]


def test_a_constant_node_keeps_its_rank():
    text = "g (float x) => (float y) <float k = {2}> { y = Mul(x, k) }"
    assert "Mul" not in op_types(rewritten(text, "x * k => x / (1 / Constant(value=k))"))


def test_pads_and_auto_pad_are_never_built_together():
    text = """g (float[1,1,4] x, float[1,1,2] w) => (float[1,1,?] y) <int64[6] p = {0,0,%d,0,0,0}>
        { z = Pad(x, p) y = Conv<auto_pad = "VALID">(z, w) }"""
    rule = """Conv(Pad(x, [0, 0, a, 0, 0, b]), w, pads=[c, d], **rest)
        => Conv(x, w, pads=[a + c, b + d], **rest)"""
    for amount in (0, 1):
        (conv,) = rewritten(text % amount, rule).graph.node
        assert [attribute.name for attribute in conv.attribute] == ["pads"]


@pytest.mark.parametrize("operator", ["QuantizeLinear", "DequantizeLinear"])
def test_quantizing_by_axis_needs_opset_13(operator):
    types = ("float", "uint8") if operator == "QuantizeLinear" else ("uint8", "float")
    text = "g ({}[1,2] x, float{shape} s) => ({}[1,2] y) {{ y = {op}(x, s) }}"
    whole, by_axis = (model(text.format(*types, shape=s, op=operator), 13) for s in ("", "[2]"))
    assert op_types(onnx_rules.rewrite(whole, opset=11)) == [operator]
    moved = onnx_rules.rewrite(by_axis, opset=11)
    assert all("s" not in node.input for node in moved.graph.node if node.op_type == operator)
    x = np.array([[7, 9]], np.float32 if operator == "QuantizeLinear" else np.uint8)
    assert_equivalent(by_axis, moved, {"x": x, "s": np.float32([0.5, 3])})


@pytest.mark.parametrize(
    ("node", "pattern"),
    [
        ("EyeLike<dtype = 1>(x)", "EyeLike(x)"),
        ("EyeLike(x)", "EyeLike(x, dtype=float)"),
        ("Col2Im<strides = [1, 1], pads = [0, 0, 0, 0]>(x, s, s)", "Col2Im(x, _, _)"),
        ('RNN<activations = ["Tanh"]>(x, x, x)', "RNN(x, _, _)"),
        ('LSTM<activations = ["Sigmoid", "Tanh", "Tanh"]>(x, x, x)', "LSTM(x, _, _)"),
        (
            'GRU<direction = "bidirectional">(x, x, x)',
            "GRU(x, _, _, activations=[_, _, _, _], **_)",
        ),
    ],
)
def test_defaults_in_words(node, pattern):
    text = f"g (float[] x, int64[2] s) => (float[] y) {{ y = {node} }}"
    assert fires(text, f"{pattern} => my.Op(x)")


def test_an_output_that_is_a_sequence_needs_no_identity_that_the_opset_lacks():
    text = """g (seq(float[2]) s, float[2] x) => (seq(float[2]) y)
        { longer = SequenceInsert(s, x) y = SequenceErase(longer) }"""
    rule = "SequenceErase(SequenceInsert(s, x)) => s"
    for opset in (13, 14):
        after = rewritten(text, rule, compare=False, opset=opset)
        onnx.checker.check_model(after, full_check=True)
        assert (op_types(after) == ["Identity"]) == (opset == 14)


def test_an_item_of_a_large_constant_is_read_alone():
    before = model("g (float[2] x) => (float[2] y) { y = Gather(w, i) i = Cast<to = 7>(x) }")
    table = np.arange(2_000_000, dtype=np.float32)
    before.graph.initializer.append(onnx.numpy_helper.from_array(table, "w"))
    rules = onnx_rules.parse("Gather(w, i) => Cast(i, to=float) when w[-1] == len(w) - 1")
    assert "Gather" not in op_types(onnx_rules.rewrite(before, rules))


@pytest.mark.parametrize("replacement", ["SequenceConstruct(x)", "SequenceAt(x, 0)"])
def test_a_tensor_is_not_a_sequence(replacement):
    assert not fires(ABS, f"Abs(x) => {replacement}")


@pytest.mark.parametrize(
    ("parts", "whole"), [("a, b, c", True), ("a, c, b", False), ("a, b", False)]
)
def test_a_run_of_inputs_may_be_a_run_of_outputs(parts, whole):
    text = f"g (float[N] x) => (float[?] y) {{ a, b, c = Split(x) y = Concat<axis = 0>({parts}) }}"
    rule = "Concat(*parts, axis) => x where *parts = Split(x, _, axis, **_)"
    assert fires(text, rule, opset=13) == whole


@pytest.mark.parametrize(("opset", "other"), [(11, 13), (13, 11), (13, 9)])
def test_an_open_bound_of_float16_means_what_its_opset_says(opset, other):
    text = "g (float16[2] x) => (float16[2] y) <float16 k = {0}> { y = Clip(x, k) }"
    before, feed = model(text, opset=opset), {"x": np.array([1, np.inf], np.float16)}
    assert "Min" in op_types(rewritten(before, "Clip(x, a, b) => Min(Max(x, a), b)", feed))
    assert_equivalent(before, onnx_rules.rewrite(before, opset=other), feed)


def test_fmt_breaks_a_long_declaration():
    outputs = ", ".join(f"result_number_{i}?" for i in range(8))
    for inputs in ("x", ", ".join(f"input_number_{i}" for i in range(5))):
        text = format_source(Source.of(f"op my.Op({inputs}) -> {outputs}"))
        assert max(map(len, text.splitlines())) <= 100
        assert format_source(Source.of(text)) == text


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    "zero", ["TopK(x, 2)", "Slice(x, 0, 1)", "Squeeze(Unsqueeze(x, 0), 0)", "ReduceSum(x, axes=1)"]
)
def test_one_number_stands_for_a_list_where_an_input_takes_one(zero, opset):
    after = rewritten(ABS, f"Abs(x) => Max(x, -x) + 0 * ReduceMax({zero})", opset=opset)
    assert "Abs" not in op_types(after)


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_an_item_is_compared_in_its_constants_type(dtype):
    text = f"g ({dtype}[2] x) => ({dtype}[2] y) <{dtype}[2] k = {{1, 0.3}}> {{ y = Mul(x, k) }}"
    assert fires(text, "x * [a, 0.3] => x")
    assert not fires(text, "x * [a, 0.30001] => x")


def test_arguments_that_do_not_fit_stop_a_move_between_opsets():
    report = report_of(ABS, "Abs(x) => Split(x, axis=5)", opset=13)
    assert "do not fit" in report.skipped[0].reason


@pytest.mark.parametrize("replacement", ["Split(x, Abs(1))", 'my.Op(x, a=[1, "b"])'])
def test_a_malformed_argument_is_declined(replacement):
    assert report_of(ABS, f"Abs(x) => {replacement}").skipped
