"""ArgMax, TopK and the gathers in float arithmetic, on inputs that are full of ties."""

import numpy as np
import pytest
import support

import onnx_rules


def tied(*shape):
    return {"x": np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32) / 4}


def assert_same_after(rule, text, feed):
    before = support.model(text, 18)
    after = onnx_rules.rewrite(before, "respell", only=[rule])
    assert not {"ArgMax", "ArgMin", "TopK", "IsNaN"} & {node.op_type for node in after.graph.node}
    for got, expected in zip(support.run(after, feed), support.run(before, feed), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_an_arg_extreme_breaks_ties_as_asked(operator, last):
    node = f"{operator}<axis=1, select_last_index={last}>(x)"
    text = f"g (float[3,9,4] x) => (int64[3,1,4] y) {{ y = {node} }}"
    assert_same_after("arg_extreme_in_float", text, tied(3, 9, 4))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("length", [9, 800], ids=["by pairs", "in rounds"])
def test_top_k_prefers_the_lower_index(largest, length):
    text = f"""g (float[2,{length},2] x) => (float[2,3,2] y, int64[2,3,2] i) <int64[1] k = {{3}}> {{
        y, i = TopK<axis=1, largest={largest}>(x, k)
    }}"""
    assert_same_after("top_k_in_float", text, tied(2, length, 2))


def test_values_that_may_be_nan_are_not_searched_in_float():
    text = "g (float[5] x) => (int64[1] y) { root = Sqrt(x) y = ArgMax(root) }"
    after = onnx_rules.rewrite(support.model(text, 18), "respell", only=["arg_extreme_in_float"])
    assert [node.op_type for node in after.graph.node] == ["Sqrt", "ArgMax"]


def test_a_fully_masked_row_gives_zeros_without_nan():
    text = """g (float[2,2] x, bool[2,2] open) => (float[2,2] y)
    <float zero = {0}, float barred = {-inf}> {
        scores = Where(open, x, barred)
        weights = Softmax(scores)
        lost = IsNaN(weights)
        y = Where(lost, zero, weights)
    }"""
    feed = tied(2, 2) | {"open": np.array([[False, False], [True, False]])}
    assert_same_after("guarded_softmax_in_float", text, feed)
