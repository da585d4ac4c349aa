"""Sizes that share a name may differ at run time. Only the graph and `--shape` make them equal."""

import numpy as np
import onnx
import pytest
import support
from fusing import BOTH, edited, example

import onnx_rules

SIDES = """g (float[1,1,dyn,dyn] x, float[2] point) => (float[2] y)
    <int64[1] two = {2}, int64[1] three = {3}> {
    s = Shape(x)  h = Gather(s, two)  w = Gather(s, three)  wh = Concat<axis = 0>(w, h)
    f = Cast<to = 1>(wh)  y = Mul(point, f) }"""
SPREAD = """g (float[N,2] a, float[N,2] b) => (float[N,2] y) {
    s = Shape(b)  e = Expand(a, s)  y = Neg(e) }"""
HEADS = """g (float[B,S,8] x, float[B,S] mask, float[8,8] w) => (float[B,S,8] y)
    <int64[2] tail = {-1, 4}, int64[3] flat = {0, 0, -1}> {
    lead = Shape(mask)  target = Concat<axis = 0>(lead, tail)  split = Reshape(x, target)
    p = Softmax(split)  merged = Reshape(p, flat)  y = MatMul(merged, w) }"""
ATTENTION = """g (float[B,2,S,4] q, float[B,2,4,T] k, float[B,2,T,4] v, float[B,1,1,T] mask)
    => (float[B,2,S,4] y) <float scale = {0.5}> {
    p = MatMul(q, k)  s = Mul(p, scale)  m = Add(s, mask)  w = Softmax(m)  y = MatMul(w, v) }"""


def feed(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def unnamed(proto):
    """onnxruntime may reuse a buffer for a value whose sizes have the same names, and then fail."""
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    for value in (*copy.graph.input, *copy.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    return copy


def simplified(text, given, opset=18, rules="simplify", **options):
    before = support.model(text, opset)
    after = onnx_rules.rewrite(before, rules, **options)
    support.assert_equivalent(unnamed(before), after, given)
    return after


def test_two_axes_of_one_name_stay_apart():
    simplified(SIDES, feed(x=(1, 1, 2, 3), point=(2,)))


def test_two_inputs_of_one_name_stay_apart():
    simplified(SPREAD, feed(a=(1, 2), b=(3, 2)))


def test_shape_makes_equal_what_it_names_alike_and_nothing_else():
    both = simplified(SPREAD, feed(a=(3, 2), b=(3, 2)), shapes={"a": ["n", 2], "b": ["n", 2]})
    assert support.operators(both) == {"Neg": 1}
    simplified(SPREAD, feed(a=(1, 2), b=(3, 2)), shapes={"a": ["n", 2]})


def test_a_later_run_relies_on_no_name():
    shapes = {"a": ["n", 2], "b": ["n", 2]}
    named = onnx_rules.rewrite(support.model(SPREAD), shapes=shapes, only="remove_dead_code")
    support.assert_equivalent(named, onnx_rules.rewrite(named), feed(a=(1, 2), b=(3, 2)))


def test_namesakes_can_be_given_different_sizes():
    simplified(SPREAD, feed(a=(1, 2), b=(3, 2)), shapes={"a": [1, 2], "b": [3, 2]})


def test_an_output_gets_no_number_from_a_name():
    text = "g (float[N] x) => (int64[1,N] y) { y = NonZero(x) }"
    after = simplified(text, {"x": np.float32([0, 1, 0, 2])}, shapes={"x": [4]})
    assert not after.graph.output[0].type.tensor_type.shape.dim[1].HasField("dim_value")


def test_freeing_keeps_the_namesakes_of_other_inputs_apart():
    text = """g (float[2,3] x, float[dyn] a, float[dyn] b) => (float[?,?] y, float[?] z)
        <int64[2] fixed = {2, 3}> {
        r = Reshape(x, fixed)  y = Neg(r)  s = Shape(b)  z = Expand(a, s) }"""
    simplified(text, feed(x=(2, 3), a=(1,), b=(4,)), shapes={"x": ["n", 3]})


def test_a_product_ties_its_inner_sizes():
    text = """g (float[2,N] a, float[N,3] b) => (float[2,3] y, int64[1] gap) {
        y = MatMul(a, b)  m = Shape<start = 1>(a)  n = Shape<end = 1>(b)  gap = Sub(m, n) }"""
    assert support.operators(simplified(text, feed(a=(2, 4), b=(4, 3)))) == {"MatMul": 1}


def test_a_weight_settles_the_heads_but_not_each_size():
    """The products of batch and length must agree, and either may still differ."""
    simplified(HEADS, feed(x=(2, 3, 8), mask=(3, 2), w=(8, 8)))


def test_a_weight_ties_the_one_size_that_the_heads_depend_on():
    after = simplified(HEADS.replace("B,", "1,"), feed(x=(1, 3, 8), mask=(1, 3), w=(8, 8)))
    assert "Shape" not in support.operators(after)


@pytest.mark.parametrize("batches", [(2, 2, 2, 2), (1, 1, 1, 2), (2, 1, 1, 2), (1, 2, 2, 1)])
def test_fused_attention_still_broadcasts_its_batches(batches):
    q, k, v, mask = batches
    given = feed(q=(q, 2, 3, 4), k=(k, 2, 4, 5), v=(v, 2, 5, 4), mask=(mask, 1, 1, 5))
    assert support.operators(simplified(ATTENTION, given, 23, BOTH))["Attention"] == 1


@pytest.mark.parametrize(("x", "angles"), [((2, 5), (2, 5)), ((2, 5), (1, 1)), ((1, 1), (2, 5))])
def test_a_fused_rotary_embedding_still_broadcasts(x, angles):
    text = edited(example("rotary_of_angles"), "float[1,S,2]", "float[B,S,2]")
    given = feed(x=(x[0], 3, x[1], 4), angles=(*angles, 2))
    assert support.operators(simplified(text, given, 23, BOTH))["RotaryEmbedding"] == 1


def test_an_inlined_branch_corrects_the_ranks_declared_behind_it():
    text = """g (float[2,3,1] x, float[2,3] z) => (float y, float later) <bool yes = {1}> {
        y = If(yes) <then_branch = a () => (float[2,3,1] t) { t = Neg(x) },
                     else_branch = b () => (float[2,3] e) { e = Neg(z) }>
        later = Relu(y) }"""
    onnx.checker.check_model(support.model(text), full_check=True)
    onnx.checker.check_model(simplified(text, feed(x=(2, 3, 1), z=(2, 3))), full_check=True)
