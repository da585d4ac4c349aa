import numpy as np
import pytest
from support import model, op_types, run

import onnx_rules
from onnx_rules import GoalError, UsageError

BRANCHES = """g (float[2] x, int64 rate) => (float[2] y) <int64 usual = {16000}> {
    c = Equal(rate, usual)
    y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) },
               else_branch = e () => (float[2] b) { b = Abs(x) }> }"""
SCALED = "g (float[N] x, float[2] k) => (float[2] y) { y = Mul(x, k) }"
X = np.array([1, -2], np.float32)


@pytest.mark.parametrize(("rate", "left"), [(16000, "Neg"), (8000, "Abs")])
def test_a_frozen_input_is_gone_and_decides_its_branch(rate, left):
    after = onnx_rules.rewrite(model(BRANCHES), freeze={"rate": rate}, verify=True)
    assert [value.name for value in after.graph.input] == ["x"] and op_types(after) == [left]


@pytest.mark.parametrize("ir_version", [3, 10])
@pytest.mark.parametrize(("value", "factors"), [(3, [3, 3]), ([2, 0.5], [2, 0.5]), (X, X)])
def test_a_number_fills_a_fixed_shape(value, factors, ir_version):
    after = onnx_rules.rewrite(model(SCALED, 9, ir_version), freeze={"k": value})
    assert [value.name for value in after.graph.input] == ["x"]
    np.testing.assert_array_equal(run(after, {"x": X})[0], X * factors)


@pytest.mark.parametrize(
    ("text", "freeze", "message"),
    [
        (BRANCHES, {"rat": 1}, "no input 'rat'; did you mean rate"),
        (BRANCHES, {"rate": 0.5}, "int64 cannot hold 0.5"),
        (BRANCHES, {"rate": [1]}, "has the shape"),
        (SCALED, {"k": [1, 2, 3]}, "has the shape"),
        (SCALED, {"x": 1}, "has the shape"),
        (SCALED, {"k": [1, [2]]}, "of type float"),
    ],
)
def test_what_does_not_fit_is_refused(text, freeze, message):
    with pytest.raises(GoalError, match=message):
        onnx_rules.rewrite(model(text), freeze=freeze)


def test_inputs_to_verify_on_may_still_hold_it():
    options = {"freeze": {"rate": 8000}, "verify": True}
    after = onnx_rules.rewrite(model(BRANCHES), inputs={"x": X, "rate": 8000}, **options)
    assert op_types(after) == ["Abs"]
    with pytest.raises(UsageError, match="another value"):
        onnx_rules.rewrite(model(BRANCHES), inputs={"x": X, "rate": 16000}, **options)
