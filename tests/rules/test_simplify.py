"""What `rewrite check` cannot show of `simplify`: its rules working together, and holding back."""

import re

import numpy as np
import pytest
import support
from onnx import numpy_helper

import onnx_rules


def with_weights(text, opset):
    """Inputs whose names start with a capital become random, positive initializers."""
    model = support.model(text, opset)
    feed = support.random_feed(model, seed=1)
    for value in [value for value in model.graph.input if re.match("[A-Z]", value.name)]:
        data = np.asarray(np.abs(feed[value.name]) + 0.5, feed[value.name].dtype)
        model.graph.initializer.append(numpy_helper.from_array(data, value.name))
        model.graph.input.remove(value)
    return model


def simplified(text, opset=18):
    """The operators that remain, once the result is seen to be equal and no larger."""
    before = with_weights(text, opset)
    after = onnx_rules.rewrite(before, "simplify")
    support.assert_equivalent(before, after, atol=1e-4)
    assert after.ByteSize() <= before.ByteSize() + 200
    return " ".join(sorted(support.operators(after).elements()))


SHRINKING = {
    "conv_takes_all_around_it": (
        """g (float[N,4,5,5] x, float[4,1,1] K, float[6,4,3,3] W, float[6] S, float[6] V,
              float[6,1,1] C) => (float[N,6,5,5] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
            a = Mul(x, K)  b = Pad(a, pads)  c = Conv(b, W)  d = BatchNormalization(c, S, V, S, V)
            e = Div(d, C)  y = Sub(e, C) }""",
        "Conv",
    ),
    "grouped_conv_transpose_in_three_dimensions": (
        """g (float[1,4,2,2,2] x, float[4,3,2,2,2] W, float[6] S, float[6,1,1,1] C)
            => (float[1,6,3,3,3] y) {
            a = ConvTranspose<group = 2>(x, W)  b = BatchNormalization(a, S, S, S, S)
            c = Mul(C, b)  y = Add(C, c) }""",
        "ConvTranspose",
    ),
    "channels_last_layers": (
        """g (float[1,5,5,2] x, float[3,2,1,1] W, float[3] B, float[4,3,2,2] U)
            => (float[1,5,5,4] y) <float top = {6}, int64[8] pads = {0,1,1,0,0,0,0,0}> {
            a = Transpose<perm = [0,3,1,2]>(x)  b = Conv(a, W)  c = Transpose<perm = [0,2,3,1]>(b)
            d = Add(c, B)  e = Relu(d)  f = Min(e, top)  h = Pad(f, pads)
            i = Transpose<perm = [0,3,1,2]>(h)  j = Conv(i, U)
            y = Transpose<perm = [0,2,3,1]>(j) }""",
        "Clip Conv Conv Transpose Transpose",
    ),
    "dense_layer": (
        """g (float[3,N] x, float[3,4] W, float[4] B, float[4] S) => (float[N,4] y) {
            a = Transpose(x)  b = MatMul(a, W)  c = Add(B, b)
            d = BatchNormalization(c, S, B, S, S)  e = Mul(d, S)  y = Add(e, B) }""",
        "Gemm",
    ),
    "queries_keys_and_values": (
        """g (float[N,M,4] x, float[4,4] U, float[4,2] V, float[4,2] W, float[4] A, float[2] B,
              float[2] C) => (float[N,M,4] q, float[N,M,2] k, float[N,M,2] v) {
            a = MatMul(x, U)  q = Add(a, A)  b = MatMul(x, V)  k = Add(B, b)
            c = MatMul(x, W)  v = Add(c, C) }""",
        "Add MatMul Split",
    ),
    "members_of_a_sequence": (
        """g (float[N,6] x) => (float[N,2] y) <int64 two = {2}, int64 one = {1}, int64 zero = {0}> {
            s = SplitToSequence<axis = 1>(x, two)  a = SequenceAt(s, zero)  b = SequenceAt(s, one)
            c = SequenceAt(s, two)  y = Sum(a, b, c) }""",
        "Split Sum",
    ),
    "sibling_gathers": (
        """g (float[N,3] x) => (float[N,2] y) <int64 first = {0}, int64[2] others = {1, 2},
              int64[1] axes = {1}> {
            a = Gather<axis = 1>(x, first)  b = Unsqueeze(a, axes)  c = Gather<axis = 1>(x, others)
            y = Mul(b, c) }""",
        "Mul Split",
    ),
    "assignment_to_every_row": (
        """g (float[N,2] x, float[N,2] u) => (float[N,2] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}> {
            s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  rows = Unsqueeze(r, last)
            a = ScatterND(x, rows, u)  y = Neg(a) }""",
        "Neg",
    ),
    "filled_operand": (
        """g (float[N,2] x) => (float[N,2] y) {
            s = Shape(x)  c = ConstantOfShape<value = int64[1] {3}>(s)  f = Cast<to = 1>(c)
            y = Sub(f, x) }""",
        "Sub",
    ),
    "activation_between_views": (
        """g (float[N,2,1] x) => (float[N,2,1] y) <int64[1] axes = {2}> {
            a = Squeeze(x, axes)  b = Relu(a)  y = Unsqueeze(b, axes) }""",
        "Relu",
    ),
}

STAYING = {
    "shared_weight": """g (float[1,8,3] x, float[1,8,3] z, float[8,8,3] W, float[8,1] K)
        => (float[1,8,1] a, float[1,8,1] b) { c = Conv(x, W)  a = Mul(c, K)  b = Conv(z, W) }""",
    "conv_with_a_second_reader": """g (float[1,2,3] x, float[2,2,3] W, float[2,1] K)
        => (float[1,2,1] a, float[1,2,1] c) { c = Conv(x, W)  a = Add(c, K) }""",
    "quantized_weight": """g (float[1,1,3] x, float[2,1] K) => (float[1,2,3] y)
        <int8[2,1,1] stored = {3, -4}, float step = {0.5}> {
        w = DequantizeLinear(stored, step)  c = Conv(x, w)  d = Add(c, K)  y = Mul(d, K) }""",
    "float16_weight_that_would_lose_its_digits": """g (float16[N,2] x) => (float16[N,1] y)
        <float16[2,1] w = {8479, 8500}, float16 k = {1678}> { p = MatMul(x, w)  y = Mul(p, k) }""",
    "last_step_of_gelu": """g (float[1,2,3] x, float[2,2,1] W) => (float[1,2,3] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  e = Mul(d, half)
        y = Conv(e, W) }""",
    "random_draws_in_equal_branches": """g (float[2] x, bool c) => (float[2] a, float[2] b) {
        a = If<then_branch = t () => (float[2] r) { r = RandomUniformLike<seed = 1.0>(x) },
               else_branch = e () => (float[2] r) { r = Neg(x) }>(c)
        b = If<then_branch = t () => (float[2] r) { r = RandomUniformLike<seed = 1.0>(x) },
               else_branch = e () => (float[2] r) { r = Neg(x) }>(c) }""",
}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("name", SHRINKING)
def test_rules_work_together(name, opset):
    text, remaining = SHRINKING[name]
    assert simplified(text, opset) == remaining


@pytest.mark.parametrize("name", STAYING)
def test_what_would_cost_more_stays(name):
    operators = support.operators(support.model(STAYING[name]))
    assert simplified(STAYING[name]) == " ".join(sorted(operators.elements()))


def test_no_rule_assumes_anything():
    assert [rule.name for rule in onnx_rules.load("simplify").describe() if rule.assumption] == []
