"""Rows whose keys are all masked, as left padding makes them, through fusing and lowering."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from fusing import BOTH, either_call

import onnx_rules

# Two tokens of left padding in the first row of the batch, and nothing but padding in the last.
PADDING = np.array([[0, 0, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]], bool).reshape(3, 1, 1, 4)
CAUSAL = np.tri(4, dtype=bool)
DTYPES = {"float": np.float32, "float16": np.float16}
FILLS = [
    (dtype, fill)
    for dtype, numpy_type in DTYPES.items()
    for fill in (float(np.finfo(numpy_type).min), -np.inf, -1e4, -1e9)
    if dtype == "float" or fill != -1e9
]
MASKINGS = {
    "an input": "logits = Add(scores, given)",
    "a choice": "mask = Where(keep, zero, fill) logits = Add(scores, mask)",
    "an inverted choice": "drop = Not(keep) mask = Where(drop, fill, zero) logits = Add(scores, mask)",
    "two masks": """a = Where(causal, zero, fill) b = Where(padding, zero, fill)
        first = Add(scores, a) logits = Add(first, b)""",
    "filled scores": "logits = Where(keep, scores, fill)",
    "filled and added": """filled = Where(causal, scores, fill) b = Where(padding, zero, fill)
        logits = Add(filled, b)""",
}
GUARD = "lost = IsNaN(raw) weights = Where(lost, zero, raw)"


def network(body, dtype, fill):
    inputs = """T[B,2,4,4] q, T[B,2,4,4] k, T[B,2,4,4] v, T[B,1,4,4] given, bool[B,1,4,4] keep,
        bool[B,1,1,4] padding, bool[4,4] causal"""
    text = f"g ({inputs}) => (T[B,2,4,4] y) {{ {body} }}".replace("T[", f"{dtype}[")
    proto = support.model(text, 23)
    for name, value in {"zero": 0, "half": 0.5, "fill": fill}.items():
        array = np.array(value, DTYPES[dtype])
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    keep = PADDING & CAUSAL
    given = np.where(keep, 0, fill).astype(DTYPES[dtype])
    masks = {"given": given, "keep": keep, "padding": PADDING, "causal": CAUSAL}
    return proto, support.random_feed(proto) | masks


def assert_agrees(before, after, feed, dtype):
    tolerance = 4e-3 if dtype == "float" else 1e-2  # a sum with -10000 keeps three decimals
    support.assert_equivalent(before, after, feed, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("is_guarded", [False, True], ids=["plain", "guarded"])
@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize(("dtype", "fill"), FILLS)
def test_fused_attention_gives_what_its_parts_gave(dtype, fill, masking, is_guarded):
    body = f"""kt = Transpose<perm = [0, 1, 3, 2]>(k) product = MatMul(q, kt)
        scores = Mul(product, half) {MASKINGS[masking]} raw = Softmax(logits)
        {GUARD if is_guarded else "weights = Identity(raw)"} y = MatMul(weights, v)"""
    before, feed = network(body, dtype, fill)
    after = onnx_rules.rewrite(before, BOTH)
    assert_agrees(before, after, feed, dtype)
    absorbs_scores = fill == -np.inf or fill < -1e38
    assert ("Attention" in support.operators(after)) == ("filled" not in masking or absorbs_scores)


@either_call
def test_a_choice_between_constants_costs_no_node(packs):
    body = f"""kt = Transpose<perm = [0, 1, 3, 2]>(k) scores = MatMul(q, kt) {MASKINGS["a choice"]}
        weights = Softmax(logits) y = MatMul(weights, v)"""
    before, _ = network(body, *FILLS[0])
    after = ir.to_proto(onnx_rules.rewrite(support.with_equal_names(before), packs))
    assert support.operators(after) == {"Where": 1, "Attention": 1}


@pytest.mark.parametrize(("mask", "causal"), [*itertools.product(("given", "keep"), (0, 1))])
@pytest.mark.parametrize(("dtype", "fill"), [f for f in FILLS if f != ("float16", -1e4)])
def test_lowered_attention_gives_what_the_operator_gave(dtype, fill, mask, causal):
    before, feed = network(f"y = Attention<is_causal = {causal}>(q, k, v, {mask})", dtype, fill)
    after = onnx_rules.rewrite(before, without=["Attention"])
    assert_agrees(before, after, feed, dtype)
    assert_agrees(before, onnx_rules.rewrite(after, BOTH), feed, dtype)
