"""What checking each rule alone cannot show: round trips, whole layers and near misses."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from fusing import BOTH, edited, either_call, example, fused

import onnx_rules
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

ROWS = "T[N,3,4] x"
HEADS = "T[N,2,3,4] x, T[N,2,5,4] k, T[N,2,5,4] v"
FLAT = "T[N,3,16] x, T[N,5,8] k, T[N,5,8] v"
TABLES = "T[N,3,2] c, T[N,3,2] s"
ROUND_TRIPS = [
    (f"{ROWS}, T[4] g, T[4] b", "LayerNormalization(x, g, b)"),
    (f"{ROWS}, T[3,4] g", "LayerNormalization<axis = 1, epsilon = 0.5>(x, g)"),
    (f"{ROWS}, T[4] g", "RMSNormalization(x, g)"),
    (ROWS, "Gelu(x)"),
    (ROWS, 'Gelu<approximate = "tanh">(x)'),
    (ROWS, "HardSwish(x)"),
    (ROWS, "HardSigmoid(x)"),
    (ROWS, "Mish(x)"),
    (ROWS, "Swish(x)"),
    (ROWS, "Swish<alpha = 1.7>(x)"),
    (ROWS, "Softmax<axis = 1>(x)"),
    (ROWS, "LogSoftmax(x)"),
    (f"T[N,2,3,4] x, {TABLES}", "RotaryEmbedding(x, c, s)"),
    (f"T[N,2,3,4] x, {TABLES}", "RotaryEmbedding<interleaved = 1>(x, c, s)"),
    (f"T[N,2,3,6] x, {TABLES}", "RotaryEmbedding<rotary_embedding_dim = 4>(x, c, s)"),
    (f"T[N,3,8] x, {TABLES}", "RotaryEmbedding<num_heads = 2>(x, c, s)"),
    (f"T[N,3,8] x, {TABLES}", "RotaryEmbedding<num_heads = 2, interleaved = 1>(x, c, s)"),
    (HEADS, "Attention(x, k, v)"),
    (HEADS, "Attention<softcap = 2.0, scale = 0.3>(x, k, v)"),
    (f"{HEADS}, T[N,1,3,5] m", "Attention(x, k, v, m)"),
    (FLAT, "Attention<q_num_heads = 4, kv_num_heads = 2>(x, k, v)"),
]


def round_trip(inputs, call, dtype, packs, opset=24):
    op = call.split("<")[0].split("(")[0]
    result = inputs.split()[0]
    text = f"g ({inputs}) => ({result} y) {{ y = {call} }}".replace("T[", f"{dtype}[")
    lowered = onnx_rules.rewrite(support.model(text, opset), without=[op])
    assert op not in support.operators(lowered)
    if op == "Swish":  # it is slower on onnxruntime, and so is fused only on request
        assert op not in fused(lowered, packs)
        return op, fused(lowered, packs, only=["fuse_swish"])
    return op, fused(lowered, packs)


@either_call
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(("inputs", "call"), ROUND_TRIPS, ids=[call for _, call in ROUND_TRIPS])
def test_a_lowered_operator_comes_back_alone(inputs, call, dtype, packs):
    op, found = round_trip(inputs, call, dtype, packs)
    splits_heads = dtype == "float16" and inputs == FLAT  # the flat form is slower there
    assert found == {op: 1} | ({"Reshape": 4, "Transpose": 4} if splits_heads else {})


@either_call
def test_causal_attention_comes_back_with_a_mask(packs):
    _, found = round_trip(HEADS, "Attention<is_causal = 1>(x, k, v)", "float", packs)
    assert found == {"Attention": 1}


@pytest.mark.parametrize("call", ["Softmax(x)", "LogSoftmax<axis = 2>(x)"])
def test_softmax_comes_back_before_opset_13(call):
    op, found = round_trip(ROWS, call, "float", ["fuse"], opset=11)
    assert found == {op: 1}


LAYER_NORM = """g (float[N,4,4] x) => (float[N,4,4] y)
<float two = {2}, float eps = {1e-5}, float[4] gain = {1, 2, -1, 3}, float[4] bias = {1, 2, 3, 4}> {
    mean = ReduceMean<axes = [-1]>(x)
    centered = Sub(x, mean)
    squared = Pow(centered, two)
    variance = ReduceMean<axes = [2]>(squared)
    safe = Add(variance, eps)
    spread = Sqrt(safe)
    unit = Div(centered, spread)
    scaled = Mul(unit, gain)
    y = Add(scaled, bias)
}"""
FLAX_NORM = """g (float[N,4] x) => (float[N,4] y)
<float zero = {0}, float share = {0.25}, float eps = {1e-2}, float[1,4] gain = {1, 2, -1, 3},
 int64[1] axes = {1}, int64[2] column = {-1, 1}> {
    sum = ReduceSum<keepdims = 0>(x, axes)
    mean = Mul(sum, share)
    squares = Mul(x, x)
    sum_of_squares = ReduceSum<keepdims = 0>(squares, axes)
    mean_square = Mul(sum_of_squares, share)
    squared_mean = Mul(mean, mean)
    gap = Sub(mean_square, squared_mean)
    variance = Max(zero, gap)
    variances = Reshape(variance, column)
    means = Reshape(mean, column)
    safe = Add(variances, eps)
    spread = Sqrt(safe)
    inverse = Reciprocal(spread)
    factor = Mul(inverse, gain)
    centered = Sub(x, means)
    y = Mul(centered, factor)
}"""
GELU = """g (float[N,4] x) => (float[N,4] y)
<float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    a = Div(x, root)
    b = Erf(a)
    c = Add(b, one)
    d = Mul(x, c)
    y = Mul(d, half)
}"""
PADDLE = """g (float[N,1,2,2] image) => (float[N,2,2,2] y)
<float[2,1,1,1] w = {3, -2}, float[2] b = {1, 2},
 float[1] three = {3}, float zero = {0}, float six = {6}> {
    x = Conv(image, w, b)
    raised = Add(x, three)
    clipped = Clip(raised, zero, six)
    product = Mul(x, clipped)
    y = Div(product, six)
}"""
SOFTMAX = """g (float[4,4] x) => (float[4,4] y) <int64[1] axes = {1}, int64[2] kept = {4, 1}> {
    top = ReduceMax<axes = [1], keepdims = 0>(x)
    peak = Reshape(top, kept)
    shifted = Sub(x, peak)
    e = Exp(shifted)
    sum = ReduceSum<keepdims = 0>(e, axes)
    total = Reshape(sum, kept)
    y = Div(e, total)
}"""
# The TorchScript exporter's grouped attention: computed Reshape targets, which may hold a 0.
LAYER = """g (float[B,S,16] query, float[B,S,8] key, float[B,S,8] value, float[B,1,1,S] mask)
=> (float[B,S,16] y)
<float scale = {0.5}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
 int64[1] four = {4}, int64[1] rest = {-1}, int64[5] copies = {1, 1, 2, 1, 1}> {
    sizes = Shape(query)
    batch = Gather(sizes, zero)
    length = Gather(sizes, one)
    split = Concat<axis = 0>(batch, length, rest, four)
    grouped = Concat<axis = 0>(batch, four, length, four)
    flat = Concat<axis = 0>(batch, length, rest)
    q4 = Reshape(query, split)
    k4 = Reshape(key, split)
    v4 = Reshape(value, split)
    q = Transpose<perm = [0, 2, 1, 3]>(q4)
    k = Transpose<perm = [0, 2, 1, 3]>(k4)
    v = Transpose<perm = [0, 2, 1, 3]>(v4)
    k5 = Unsqueeze(k, two)
    v5 = Unsqueeze(v, two)
    k_copies = Expand(k5, copies)
    v_copies = Expand(v5, copies)
    keys = Reshape(k_copies, grouped)
    values = Reshape(v_copies, grouped)
    kt = Transpose<perm = [0, 1, 3, 2]>(keys)
    product = MatMul(q, kt)
    scores = Mul(product, scale)
    logits = Add(scores, mask)
    weights = Softmax<axis = 3>(logits)
    heads = MatMul(weights, values)
    swapped = Transpose<perm = [0, 2, 1, 3]>(heads)
    y = Reshape(swapped, flat)
}"""
BERT = example("attention_of_bert")
ANGLES = example("rotary_of_angles")
STORED = example("rotary_of_stored_tables")


@either_call
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LAYER_NORM, {"LayerNormalization": 1}),
        (FLAX_NORM, {"LayerNormalization": 1}),
        (GELU, {"Gelu": 1}),
        (PADDLE, {"Conv": 1, "HardSwish": 1}),
        (
            edited(PADDLE, "product = Mul(x, clipped)", "", "(product", "(clipped"),
            {"Conv": 1, "HardSigmoid": 1},
        ),
        (SOFTMAX, {"Softmax": 1}),
    ],
    ids=["torch norm", "flax norm", "gelu", "hard swish", "hard sigmoid", "tf2onnx softmax"],
)
def test_an_exporters_spelling_is_fused_after_the_move(text, expected, packs):
    assert fused(support.model(text, 14), packs, opset=23) == expected


@either_call
@pytest.mark.parametrize("wide", ["float", "double"])
def test_a_variance_in_a_wider_type_is_fused_with_its_casts(wide, packs):
    to = getattr(onnx.TensorProto, wide.upper())
    text = f"""g (float16[N,4] x) => (float16[N,4] y) <{wide} eps = {{1e-2}}> {{
        mean = ReduceMean<axes = [-1]>(x)
        centered = Sub(x, mean)
        wide = Cast<to = {to}>(centered)
        squared = Mul(wide, wide)
        variance = ReduceMean<axes = [-1]>(squared)
        safe = Add(variance, eps)
        spread = Sqrt(safe)
        unit = Div(wide, spread)
        y = Cast<to = 10>(unit)
    }}"""
    assert fused(support.model(text, 14), packs, opset=23) == {"LayerNormalization": 1}


@either_call
def test_an_attention_layer_keeps_no_reshape_or_transpose(packs):
    found = fused(support.model(LAYER, 14), packs, opset=23)
    assert found["Attention"] == 1
    assert not found.keys() & {"Reshape", "Transpose", "MatMul", "Softmax", "Unsqueeze"}


@either_call
@pytest.mark.parametrize(
    "changes", [(), ("Softmax(logits)", "Softmax(product)")], ids=["mask", "none"]
)
def test_stacked_heads_are_fused_without_their_reshapes(changes, packs):
    before = support.model(edited(example("attention_of_masked_stacks"), *changes))
    if changes:
        del before.graph.node[5:8]
    assert fused(before, packs) == {"Attention": 1}


CAPPED = """g (float[B,2,S,4] q, float[B,S,2,4] k, float[B,2,S,3] v, float[1,2,S,S] bias, float[B,1,1,S] mask)
    => (float[B,2,S,3] y) <float half = {0.5}, float cap = {3}> {
    kt = Transpose<perm = [0, 2, 3, 1]>(k)  small = Mul(q, half)  product = MatMul(small, kt)
    raw = Mul(product, half)  inner = Div(raw, cap)  bent = Tanh(inner)  scores = Mul(bent, cap)
    biased = Add(scores, bias)  logits = Add(biased, mask)  w = Softmax(logits)  y = MatMul(w, v) }"""


@either_call
def test_scales_a_cap_and_two_masks_all_go_into_one_attention(packs):
    found = fused(support.model(CAPPED, 23), packs)
    assert (found["Attention"], found["Add"], found["Transpose"]) == (1, 1, 1)
    assert not found.keys() & {"MatMul", "Softmax", "Mul", "Div", "Tanh"}


@pytest.mark.parametrize(
    "before",
    [
        support.model(CAPPED, 23),
        *(support.model(example(name)) for name in ("attention_of_sdpa", "attention_with_where")),
    ],
    ids=["capped", "guarded", "filled"],
)
def test_one_name_selects_all_the_steps_of_attention(before):
    def report(**selection):
        return Pipeline(Options(("fuse",), **selection)).run(ir.from_proto(before))

    assert report(only=("fuse_attention",)).operators_after["Attention"] == 1
    assert not report(skip=("fuse_attention",)).firings


NEAR_MISSES = {
    "another exponent": ("LayerNormalization", LAYER_NORM, "two = {2}", "two = {4}"),
    "two axes": ("LayerNormalization", LAYER_NORM, "axes = [-1]", "axes = [1]"),
    "a middle axis": ("LayerNormalization", LAYER_NORM, "[-1]", "[1]", "axes = [2]", "axes = [1]"),
    "epsilon by column": (
        "LayerNormalization",
        LAYER_NORM,
        "eps = {1e-5}",
        "eps = {1e-5}, float[4] e = {1, 2, 3, 4}",
        ", eps)",
        ", e)",
    ),
    "a mean that is an output": ("LayerNormalization", LAYER_NORM, " y)", " y, float[N,4,1] mean)"),
    "doubles": ("LayerNormalization", LAYER_NORM, "float", "double"),
    "another count": ("LayerNormalization", FLAX_NORM, "{0.25}", "{0.2}"),
    "statistics in a row": (
        "LayerNormalization",
        FLAX_NORM,
        "[N,4]",
        "[4,4]",
        "{-1, 1}",
        "{1, -1}",
    ),
    "another root": ("Gelu", GELU, "1.4142135", "1.414"),
    "another half": ("Gelu", GELU, "{0.5}", "{0.501}"),
    "a constant that broadcasts": (
        "Gelu",
        GELU,
        "float one = {1}",
        "float[2,1,1] one = {1, 1}",
        "[N,4] y",
        "[2,N,4] y",
    ),
    "another offset": ("HardSigmoid", PADDLE, "{3}", "{2.9}"),
    "totals in a row": ("Softmax", SOFTMAX, "{4, 1}", "{1, 4}"),
    "no shift": ("Softmax", SOFTMAX, "Exp(shifted)", "Exp(x)"),
    "softmax over the queries": ("Attention", BERT, "axis = 3", "axis = 2"),
    "a negative scale": ("Attention", BERT, "{2}", "{-2}"),
    "a scale for each head": ("Attention", BERT, "float root = {2}", "float[2,1,1] root = {2, 3}"),
    "keys without a batch": ("Attention", BERT, "[B,S,2,4] k", "[1,S,2,4] k"),
    "a mask that adds a batch": (
        "Attention",
        BERT,
        "[B,2",
        "[1,2",
        "[B,S",
        "[1,S",
        "[1,2,S,3] y",
        "[B,2,S,3] y",
    ),
    "weights that are an output": ("Attention", BERT, " y)", " y, float[B,2,S,S] weights)"),
    "a mild fill": ("Attention", example("attention_with_where"), "-3.4028235e38", "-3"),
    "halves that differ": ("RotaryEmbedding", STORED, "{1, 0.9, 1,", "{1, 0.9, 0.3,"),
    "the other half negated": (
        "RotaryEmbedding",
        ANGLES,
        "Neg(high)",
        "Neg(low)",
        "minus, low",
        "high, minus",
    ),
    "angles by head": (
        "RotaryEmbedding",
        ANGLES,
        "[B,3,S,4]",
        "[B,3,3,4]",
        "[1,S,2]",
        "[1,3,2]",
        "heads = {1}",
        "heads = {2}",
    ),
}


@either_call
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name, packs):
    op, text, *changes = NEAR_MISSES[name]
    assert fused(support.model(text, 14), packs, opset=23).keys() & {op, "HardSwish"}
    found = fused(support.model(edited(text, *changes), 14), packs, opset=23)
    assert not found.keys() & {op, "HardSwish"}


def test_heads_that_are_tiled_are_not_taken_for_groups():
    tiled = edited(LAYER, "k, two)", "k, one)", "v, two)", "v, one)", "{1, 1, 2,", "{1, 2, 1,")
    found = fused(support.model(tiled, 23))
    assert (found["Attention"], found["Expand"]) == (1, 3)


def test_attention_is_not_fused_where_that_would_add_nodes():
    bare = edited(BERT, "[B,S,2,4] k", "[B,2,4,S] kt", "Add(scores", "Add(product")
    lines = [line for line in bare.splitlines() if not line.startswith(("  kt =", "  scores ="))]
    assert "Attention" not in fused(support.model("\n".join(lines)), ["fuse"])


def test_made_up_sizes_lose_their_names_only_around_attention():
    def inner_names(packs):
        text = edited(LAYER, "float[B,S,16] query", "float[unk__0,S,16] query", "[B,", "[unk__0,")
        before = support.model(edited(text, "(query, split)", "(active, split)"), 23)
        before.graph.node.insert(0, onnx.helper.make_node("Relu", ["query"], ["active"]))
        before.graph.value_info.append(
            onnx.helper.make_tensor_value_info("active", 1, ["unk__0", "unk__1", 16])
        )
        declared = onnx_rules.rewrite(before, packs).graph.value_info
        (active,) = (value for value in declared if value.name == "active")
        return [dim.dim_param for dim in active.type.tensor_type.shape.dim[:2]]

    assert inner_names(["fuse/passes"]) == ["unk__0", "unk__1"]
    assert inner_names(["fuse"]) == ["unk__0", ""]


def test_a_row_that_is_known_to_be_masked_keeps_its_mean():
    text = edited(BERT, ", float[B,1,1,S] mask", "", "{2}", "{2}, float[1] mask = {-3.4028235e38}")
    assert fused(support.model(text))["Attention"] == 1


def test_a_masked_key_has_no_weight():
    before = support.model(LAYER, 23)
    feed = support.random_feed(before)
    feed["mask"][:] = [0, 0, np.finfo(np.float32).min]
    feed["value"][:, 2] = 1e6
    support.assert_equivalent(before, onnx_rules.rewrite(before, BOTH), feed)


def test_an_old_opset_gets_what_it_has():
    assert fused(support.model(PADDLE, 11)) == {"Conv": 1, "HardSigmoid": 1, "Mul": 1}


def test_only_attention_and_groups_assume_anything():
    assuming = [rule.name for rule in onnx_rules.load("fuse").describe() if rule.assumption]
    others = {name for name in assuming if not name.startswith("fuse_attention")}
    assert others == {"fuse_groups_of_one", "fuse_group_normalization"}
