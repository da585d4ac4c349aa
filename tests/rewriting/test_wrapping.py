"""A rule that reads the value which it matches wraps that value, once."""

import numpy as np
import onnx
import pytest
from support import model, op_types, operators, run

import onnx_rules

X = np.array([-1, 2], np.float32)
NET = "g (float[2] x) => (float[2] y, float[2] b) { a = Abs(x) b = Abs(a) y = Add(a, b) }"
DOUBLE = "y => y * 2 where y = Abs(_)"


def results(text, rules, *packs, feed=None, domains=(), **options):
    before = model(text, domains=domains)
    after = onnx_rules.rewrite(before, [*packs, onnx_rules.parse(rules)], **options)
    onnx.checker.check_model(after, full_check=True)
    assert after.graph.input == before.graph.input
    assert [v.name for v in after.graph.output] == [v.name for v in before.graph.output]
    return after, [list(values) for values in run(after, {"x": X, **(feed or {})})]


@pytest.mark.parametrize("flag", ["", "repeat"])
def test_all_other_readers_and_the_outputs_get_the_new_value(flag):
    after, got = results(NET, f"{DOUBLE} {flag}")
    assert got == [[6, 12], [4, 8]]
    assert op_types(after) == ["Abs", "Mul", "Abs", "Mul", "Add"]
    assert after.graph.node[0].output == ["a"]


def test_two_rules_wrap_once_each_and_a_later_phase_again():
    text = "g (float[2] x) => (float[2] y) { y = Abs(x) }"
    assert results(text, f"{DOUBLE}\ny => y + 1 where y = Abs(_)")[1] == [[4, 6]]
    assert results(text, f"{DOUBLE}\nphase again\n{DOUBLE}")[1] == [[4, 8]]


def test_what_other_rules_make_of_a_wrapped_value_is_not_wrapped_again():
    text = """g (float[1,1,2] x) => (float[1,1,2] y) <float[1,1,1] w = {3}, float one = {1}> {
        c = Conv(x, w) y = Add(c, one) }"""
    rules = "y => y * 2 where y = Conv(*_, **_)"
    for before in ([onnx_rules.parse(rules), "simplify"], ["simplify", onnx_rules.parse(rules)]):
        after = onnx_rules.rewrite(model(text), before)
        assert op_types(after) == ["Conv"]
        assert run(after, {"x": X.reshape(1, 1, 2)})[0].tolist() == [[[-5, 13]]]


def test_what_another_rule_builds_is_wrapped():
    text = "g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }"
    assert results(text, f"{DOUBLE}\nNeg(x) => Abs(x)")[1] == [[4, 8]]


def test_one_of_several_outputs_is_wrapped():
    text = "g (float[2] x) => (float[1] p, float[1] q) { p, q = Split<num_outputs = 2>(x) }"
    assert results(text, "b => -b where _, b = Split(_, **_)")[1] == [[-1], [-2]]
    assert results(text, "(a, b) => (a + b, a * b) where a, b = Split(_, **_)")[1] == [[1], [-2]]


@pytest.mark.parametrize(
    ("names", "wanted"),
    [('"x"', [-2, 12]), ('"w"', [-2, 12]), ('"a"', [-2, 12]), ('"xway"', [-16, 96])],
)
def test_a_bare_name_matches_results_inputs_and_weights(names, wanted):
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 3}> { a = Mul(x, w) y = Identity(a) }"
    after, got = results(text, f"v => v * 2 when name(v) in {names}")
    assert got == [wanted] and "w" in [tensor.name for tensor in after.graph.initializer]


def test_a_bare_name_wraps_nothing_twice():
    after, got = results(NET, "v => v + 1 when floating(v)\nv => Identity(v) when floating(v)")
    assert operators(after) == {"Abs": 2, "Add": 5, "Identity": 4}
    assert got == [[4, 10], [2, 5]]


def test_a_weight_keeps_its_quantize_pair():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {1, 3}> { y = Mul(x, w) }"
    rules = """v => DequantizeLinear(QuantizeLinear(v, 0.5, int8(0)), 0.5, int8(0))
        when name(v) == "w" """
    after, got = results(text, rules)
    assert "DequantizeLinear" in op_types(after) and got == [[-1, 6]]


def test_in_branches_and_functions():
    text = """g (float[2] x, bool c) => (float[2] y) {
        a = Abs(x) b = my.F(a) u = Unsqueeze(b, zero) d = my.F(u) e = Squeeze(d)
        y = If(c) <then_branch = t () => (float[2] p) { s = Add(a, e) p = Abs(s) },
            else_branch = f () => (float[2] q) { q = Neg(a) }> }
    <domain: "my", opset_import: ["" : 18]> F (x) => (y) { t = Abs(x) y = Relu(t) }"""
    text = text.replace("(float[2] y) {", "(float[2] y) <int64[1] zero = {0}> {", 1)
    rules = f"{DOUBLE}\nRelu(x) => Identity(x) when rank(x) == 2"
    assert results(text, rules, feed={"c": np.array(True)}, domains=["my"])[1] == [[20, 40]]


def test_verify_holds_a_wrapping_rule_to_its_claim():
    assert results(NET, "y => Identity(y) where y = Abs(_)", verify=True)[1] == [[2, 4], [1, 2]]
    assert results(NET, 'v => v * 1 when name(v) in "xb"', verify=True)[1] == [[2, 4], [1, 2]]
    with pytest.raises(onnx_rules.VerificationError):
        results(NET, DOUBLE, verify=True)


def test_a_cycle_is_still_refused():
    rules = "y => y + downstream(y, [])[0] where y = Abs(x) when is_input(x)"
    assert op_types(results(NET, rules)[0]) == ["Abs", "Abs", "Add"]
