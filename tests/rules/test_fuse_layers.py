"""Caches, normalizations by channel, and quantized parts."""

import numpy as np
import onnx_ir as ir
import pytest
import support
from fusing import BOTH, edited, either_call, example, fused

import onnx_rules
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

STEP = """g (float[B,S,16] query, float[B,S,8] key, float[B,S,8] value,
   float[B,2,P,4] past_k, float[B,2,P,4] past_v, float[B,1,1,T] mask)
=> (float[B,S,16] y, float[B,2,?,4] keys, float[B,2,?,4] values)
<float scale = {0.5}, int64[1] two = {2}, int64[4] by_4 = {0, 0, 4, 4}, int64[4] by_2 = {0, 0, 2, 4},
 int64[5] copies = {1, 1, 2, 1, 1}, int64[4] grouped = {0, 4, -1, 4}, int64[3] flat = {0, 0, 16}> {
    q4 = Reshape(query, by_4)  q = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(key, by_2)    k = Transpose<perm = [0, 2, 1, 3]>(k4)
    v4 = Reshape(value, by_2)  v = Transpose<perm = [0, 2, 1, 3]>(v4)
    keys = Concat<axis = -2>(past_k, k)
    values = Concat<axis = -2>(past_v, v)
    k5 = Unsqueeze(keys, two)    ks = Expand(k5, copies)  all_k = Reshape(ks, grouped)
    v5 = Unsqueeze(values, two)  vs = Expand(v5, copies)  all_v = Reshape(vs, grouped)
    kt = Transpose<perm = [0, 1, 3, 2]>(all_k)
    product = MatMul(q, kt)  scores = Mul(product, scale)  logits = Add(scores, mask)
    weights = Softmax(logits)  mixed = MatMul(weights, all_v)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)  y = Reshape(back, flat)
}"""
UNGROUPED = edited(
    STEP,
    "(all_k)",
    "(keys)",
    ", all_v)",
    ", values)",
    ",16]",
    ",8]",
    "y, by_4",
    "y, by_2",
    "16}",
    "8}",
)


def attention_of(proto):
    (node,) = (node for node in proto.graph.node if node.op_type == "Attention")
    return node


@pytest.mark.parametrize("text", [STEP, UNGROUPED], ids=["grouped", "ungrouped"])
@pytest.mark.parametrize(("cached", "new"), [(0, 3), (5, 1), (2, 3)])
def test_a_cache_goes_into_attention(text, cached, new):
    before = support.model(text, 23)
    after = ir.to_proto(onnx_rules.rewrite(support.with_equal_names(before), BOTH))
    node = attention_of(after)
    assert [*node.input[:3], *node.input[4:]] == ["query", "key", "value", "past_k", "past_v"]
    assert node.output == ["y", "keys", "values"]
    sizes = {"B": 2, "S": new, "P": cached, "T": cached + new}
    rng = np.random.default_rng(0)
    feed = {
        value.name: rng.standard_normal([sizes.get(str(n), n) for n in value.shape], np.float32)
        for value in ir.from_proto(before).graph.inputs
    }
    support.assert_equivalent(before, after, feed)


@pytest.mark.parametrize(
    "changes",
    [
        ("Attention(", "Attention<is_causal = 1>("),
        ("Attention(", "Attention<left_window_size = 1>(", ": 23", ": 25"),
        (", float[B,2,?,3] values", ""),
        ("axis = -2", "axis = 1", "axis = 2", "axis = 1", ",P,", ",S,", "2,?,3", "4,S,3"),
    ],
    ids=["causal", "a window", "values that nothing keeps", "more heads"],
)
def test_what_is_no_cache_stays_outside(changes):
    text = example("attention_with_cache")
    assert "Concat" not in fused(support.model(text))
    assert fused(support.model(edited(text, *changes)))["Concat"] == 2


def test_a_cache_that_nothing_reads_keeps_its_outputs():
    text = """g (float[1,3,2,4] x, float[1,2,5,4] past) => (float[1,3,2,4] y) {
        q = Transpose<perm = [0, 2, 1, 3]>(x)
        mixed, keys, values = Attention(q, q, q, "", past, past)
        y = Transpose<perm = [0, 2, 1, 3]>(mixed) }"""
    assert fused(support.model(text, 23))["Attention"] == 1


@either_call
@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("dims", ["N,2,T", "N,2,5", "2,2,3,4", "N,2,H,W,3"])
def test_a_lowered_instance_normalization_comes_back(dims, opset, packs):
    text = f"""g (float[{dims}] x, float[2] s, float[2] b) => (float[{dims}] y) {{
        y = InstanceNormalization<epsilon = 0.01>(x, s, b) }}"""
    lowered = onnx_rules.rewrite(support.model(text, opset), without=["InstanceNormalization"])
    assert fused(lowered, packs) == {"InstanceNormalization": 1}
    if "T" in dims:
        feed = support.random_feed(lowered) | {"x": np.zeros((1, 2, 0), np.float32)}
        support.assert_equivalent(lowered, onnx_rules.rewrite(lowered, packs), feed)


def test_a_layer_normalization_over_two_axes_stays_one():
    text = """g (float[N,2,3,4] x, float[3,4] s, float[3,4] b) => (float[N,2,3,4] y) {
        y = LayerNormalization<axis = 2>(x, s, b) }"""
    lowered = onnx_rules.rewrite(support.model(text, 18), without=["LayerNormalization"])
    assert fused(lowered) == {"LayerNormalization": 1}


GROUPS = example("groups_of_torch")
ON_REQUEST = ["fuse_group_normalization", "fuse_channel_scale", "fuse_channel_bias"]


@pytest.mark.parametrize("width", ["W", "3"])
def test_groups_are_left_as_instances_unless_their_rule_is_named(width):
    torch_like = support.model(GROUPS.replace(",W]", f",{width}]"))
    spelled = onnx_rules.rewrite(torch_like, without=["InstanceNormalization"])
    for before in (torch_like, spelled):
        found = fused(before)
        assert (found["InstanceNormalization"], found["GroupNormalization"]) == (1, 0)
        assert fused(onnx_rules.rewrite(before, BOTH), only=ON_REQUEST) == {"GroupNormalization": 1}


@pytest.mark.parametrize(
    "changes",
    [
        (": 21", ": 18"),
        ("{0, 2, -1}", "{2, 2, -1}", "[N,", "[4,"),
        ("ones = {1, 1}", "ones = {1, 2}"),
    ],
    ids=["before opset 21", "groups across the batch", "a scale by group"],
)
def test_other_groups_are_left_alone(changes):
    before = support.model(edited(GROUPS, *changes))
    after = onnx_rules.rewrite(before, "fuse", only=ON_REQUEST)
    assert "GroupNormalization" not in support.operators(after)


def test_groups_of_one_channel_are_an_instance_normalization():
    changes = "{0, 2, -1}", "{0, 4, -1}", "float[2]", "float[4]", "{1, 1}", "{1, 1, 1, 1}"
    text = edited(GROUPS, *changes, "{0, 0}", "{0, 0, 0, 0}")
    assert fused(support.model(text)) == {"InstanceNormalization": 1}


QUANTIZED = """g (float[4] x) => (float[4] y) <float step = {0.01}, uint8[4] w = {1, 2, 3, 4}> {
    gate = Sigmoid(x)
    stored = QuantizeLinear(gate, step)
    rounded = DequantizeLinear(stored, step)
    y = Mul(x, rounded)
}"""


def test_a_run_says_that_quantization_is_in_the_way():
    def report(text, *packs):
        return Pipeline(Options(packs)).run(ir.from_proto(support.model(text, 24)))

    blocked = report(QUANTIZED, *BOTH)
    (notice,) = blocked.notices
    assert "Swish" not in blocked.operators_after
    assert "after gate" in notice and "fuse first, then quantize" in notice
    assert not report(QUANTIZED, "simplify").notices
    assert not report(edited(QUANTIZED, "(stored, step)", "(w, step)"), "fuse").notices
