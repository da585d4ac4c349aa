"""With its branch decided, a tensor inside an If can be named."""

import numpy as np
import onnx
import pytest
from support import model, operators, run

import onnx_rules
from onnx_rules import GoalError, VerificationError
from onnx_rules.goals.interface import branches

# As in a merged decoder, both branches and the If itself use the same names.
MERGED = """g (float[2] x, float[2] past, bool[1] cached, int64 rate) => (float[2] y)
    <int64 high = {16000}> {
    y = If(cached) <
      then_branch = t () => (float[2] y) { [n] h = Add(x, past)  only = Abs(h)  y = Exp(only) },
      else_branch = e () => (float[2] y) <float[2] w = {2, 3}> {
        [n] h = Mul(x, w)  is_high = Equal(rate, high)
        picked = If(is_high) <then_branch = a () => (float[2] p) { deep = Neg(h)  p = Sin(deep) },
                              else_branch = b () => (float[2] q) { q = Cos(h) }>
        y = Tanh(picked) }> }"""
X, PAST = np.float32([0.5, -1]), np.float32([1, -2])
H = X * np.float32([2, 3])
FIRST_STEP = {"cached": False, "rate": 16000}


def edited(text=MERGED, **options):
    after = onnx_rules.rewrite(model(text), **{"verify": True} | options)
    onnx.checker.check_model(after, full_check=True)
    return after


def gives(proto, feed, *expected):
    for got, want in zip(run(proto, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_a_name_means_the_tensor_of_the_branch_that_is_taken():
    gives(edited(freeze={"cached": True}, end_at="h"), {"x": X, "past": PAST}, X + PAST)
    gives(edited(freeze={"cached": False}, end_at="h"), {"x": X}, H)


def test_nested_branches_are_exposed_and_appended_to():
    after = edited(freeze=FIRST_STEP, expose=["deep", "p"], append="z = h + deep * 2")
    gives(after, {"x": X, "past": PAST}, np.tanh(np.sin(-H)), -H, np.sin(-H), -H)
    assert "If" not in operators(after)


@pytest.mark.parametrize(
    "inputs", [None, {"deep": H}, {"x": X, "past": PAST, "cached": [False], "rate": 16000}]
)
def test_a_model_starts_inside_a_branch(inputs):
    gives(
        edited(freeze=FIRST_STEP, start_at="deep", inputs=inputs), {"deep": H}, np.tanh(np.sin(H))
    )


def test_a_weight_of_a_branch_can_be_replaced():
    after = edited(freeze={"cached": False, "w": [1, -1]}, start_at="w", end_at="h")
    gives(after, {"x": X}, X * [1, -1])


def test_a_shape_decides_a_branch_too():
    text = """g (float[N] x) => (float[N] y) <int64 two = {2}> { n = Size(x)  c = Equal(n, two)
        y = If(c) <then_branch = t () => (float[N] p) { h = Neg(x)  p = Exp(h) },
                   else_branch = e () => (float[N] q) { q = Abs(x) }> }"""
    gives(edited(text, shapes={"x": [2]}, end_at="h"), {"x": X}, -X)
    with pytest.raises(GoalError, match="by --freeze or --shape for x"):
        edited(text, end_at="h")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expose": "only"}, "; --freeze cached=true takes its branch"),
        ({"expose": "h"}, "; --freeze cached=true or --freeze cached=false takes"),
        ({"append": "z = -deep"}, "; --freeze cached=false --freeze rate=16000 takes"),
        ({"end_at": "q", "freeze": {"cached": False}}, "; --freeze rate=0 takes"),
        ({"end_at": "only", "freeze": {"cached": False}}, "another value for cached"),
    ],
)
def test_the_error_says_what_to_freeze(options, message):
    with pytest.raises(GoalError, match=message):
        edited(**options)


def test_a_name_in_two_ifs_is_ambiguous():
    node = """If(c) <then_branch = t () => (float[2] h) { h = Neg(x) },
                     else_branch = e () => (float[2] q) { q = Abs(x) }>"""
    text = f"g (float[2] x, bool c) => (float[2] a, float[2] b) {{ a = {node}  b = {node} }}"
    with pytest.raises(GoalError, match="2 Ifs each have a tensor named 'h'"):
        edited(text, freeze={"c": True}, expose="h")


def test_verification_sees_the_wrong_branch(monkeypatch):
    def other_branch(node, inputs, facts):
        return node.attributes["then_branch"].value if node.op_type == "If" else None

    monkeypatch.setattr(branches, "taken_branch", other_branch)
    with pytest.raises(VerificationError, match="differs from the original"):
        edited(freeze=FIRST_STEP, end_at="h")
