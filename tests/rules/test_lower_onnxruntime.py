"""Quantized and fused operators towards a goal: chains of rules, stored types, and refusals."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import support

import onnx_rules

RNG = np.random.default_rng(0)
QUANTIZING = ["QuantizeLinear", "DequantizeLinear"]


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RNG.bit_generator.state = np.random.PCG64(0).state


def model(signature, nodes, opset=18, **weights):
    text = f"g {signature} {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    made = support.model(text, opset, domains=["com.microsoft"])
    arrays = {name: np.asarray(array) for name, array in weights.items()}
    made.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays.values(), arrays))
    return made


def floats(*shape):
    return RNG.uniform(0.1, 1, shape).astype(np.float32)


def integers(dtype, *shape):
    span = ml_dtypes.iinfo(dtype)
    return RNG.integers(span.min, span.max + 1, shape).astype(dtype)


def lowered(before, feed=None, tolerance=1e-5, **goal):
    after = onnx_rules.rewrite(before, **goal)
    assert support.operators(after).keys().isdisjoint(goal.get("without", ()))
    support.assert_equivalent(before, after, feed, 10 * tolerance, tolerance)
    return after


def weight_type(proto):
    largest = max(proto.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    return onnx.TensorProto.DataType.Name(largest.data_type)


@pytest.mark.parametrize(
    ("goal", "stored"),
    [
        ({"without": ["QLinearConv"]}, "INT8"),
        ({"without": ["QLinearConv"], "opset": 10}, "INT8"),
        ({"without": ["QLinearConv", *QUANTIZING]}, "FLOAT"),
        ({"opset": 9}, "FLOAT"),
    ],
)
def test_a_convolution_by_channel_stays_quantized_as_far_as_the_goal_allows(goal, stored):
    before = model(
        "(uint8[N,4,5,5] x) => (uint8[N,3,4,4] y)",
        "y = QLinearConv(x, s, z, w, ws, wz, ys, z, b)",
        s=np.float32(0.125),
        ys=np.float32(4),
        z=np.uint8(121),
        w=integers(np.int8, 3, 4, 2, 2) // 2,
        ws=np.float32([0.5, 0.25, 0.125]),
        wz=np.zeros(3, np.int8),
        b=np.int32([300, -70, 0]),
    )
    assert weight_type(lowered(before, {"x": integers(np.uint8, 2, 4, 5, 5)}, **goal)) == stored


@pytest.mark.parametrize(
    ("goal", "stored"),
    [({}, "INT8"), ({"opset": 10}, "INT8"), ({"opset": 21}, "INT4"), ({"opset": 9}, "FLOAT")],
)
@pytest.mark.parametrize("length", [64, 40])
def test_four_bits_are_widened_no_more_than_the_opset_needs(goal, stored, length):
    blocks = -(-length // 32)
    before = model(
        f"(float[N,{length}] x) => (float[N,6] y)",
        f"y = ms.MatMulNBits<K={length}, N=6, block_size=32>(x, w, s)",
        w=integers(np.uint8, 6, blocks, 16),
        s=floats(6 * blocks),
    )
    assert weight_type(lowered(before, without=["MatMulNBits"], **goal)) == stored


@pytest.mark.parametrize("zeros", [np.uint8([[0x31, 0x0F]] * 6), np.full((6, 3), 6.5, np.float32)])
@pytest.mark.parametrize("opset", [17, 21])
def test_four_bits_with_zero_points_and_a_bias(zeros, opset):
    """`check` cannot run the kernel with a bias."""
    before = model(
        "(float[N,40] x) => (float[N,6] y)",
        'y = ms.MatMulNBits<K=40, N=6, block_size=16>(x, w, s, z, "", b)',
        opset,
        w=integers(np.uint8, 6, 3, 8),
        s=floats(6, 3),
        z=zeros,
        b=floats(6),
    )
    lowered(before, without=["MatMulNBits"])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("opset", [19, 11])
def test_blocks_move_below_21_and_stay_bytes(dtype, opset):
    before = model(
        "(float[N,12] x) => (float[N,5] y)",
        "d = DequantizeLinear<axis=0, block_size=4>(w, s, z)  y = MatMul(x, d)",
        21,
        w=integers(dtype, 12, 5),
        s=floats(3, 5),
        z=integers(dtype, 3, 5),
    )
    assert weight_type(lowered(before, tolerance=1e-4, opset=opset)) in ("INT8", "UINT8")


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint16, np.int8])
def test_a_round_trip_by_channel_moves_to_an_opset_without_its_type(dtype):
    before = model(
        "(float[N,3,4] x) => (float[N,3,4] y)",
        "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)",
        21,
        s=floats(3),
        z=integers(dtype, 3),
    )
    lowered(before, tolerance=0, opset=11)


def test_float8_weights_are_dequantized_by_a_cast():
    before = model(
        "(float[4] x) => (float[4] y)",
        "d = DequantizeLinear(w, s)  y = Mul(x, d)",
        19,
        w=floats(4).astype(ml_dtypes.float8_e4m3fn),
        s=floats(),
    )
    lowered(before, without=["DequantizeLinear"])


def test_a_table_of_four_bits_is_gathered():
    before = model(
        "(int64[N,2] ids) => (float[N,2,32] y)",
        "y = ms.GatherBlockQuantized<block_size=16>(w, ids, s, z)",
        21,
        w=integers(ml_dtypes.int4, 5, 32),
        s=floats(5, 2),
        z=integers(ml_dtypes.int4, 5, 2),
    )
    assert weight_type(lowered(before, without=["GatherBlockQuantized"])) == "INT8"


@pytest.mark.parametrize(
    ("weight", "casts"),
    [(np.int8([-8, 7] * 20), 0), (np.float32([-8, 7] * 20), 0), (np.int8([8, 7] * 20), 1)],
)
def test_a_cast_to_four_bits_folds_if_they_hold_the_weight(weight, casts):
    nodes = "q = Cast<to=22>(w)  y = DequantizeLinear(q, s)"
    before = model("(float s) => (float[40] y)", nodes, 21, w=weight)
    assert support.operators(lowered(before, rules="simplify"))["Cast"] == casts


def test_simplify_does_not_widen_a_weight_of_four_bits():
    nodes = "f = Cast<to=1>(w)  y = Mul(x, f)"
    before = model("(float[40] x) => (float[40] y)", nodes, 21, w=integers(ml_dtypes.int4, 40))
    assert weight_type(lowered(before, rules="simplify")) == "INT4"


def test_a_bare_name_means_both_domains_and_a_qualified_one_its_own():
    before = model(
        "(float[B,S,4] x) => (float[B,S,4] y)",
        """a = ms.Attention<num_heads=2>(x, w, b)
        y = Attention<q_num_heads=2, kv_num_heads=2>(a, a, a)""",
        23,
        w=floats(4, 12),
        b=floats(12),
    )
    lowered(before, without=["Attention"])
    after = lowered(before, without=["com.microsoft.Attention"])
    assert [node.domain for node in after.graph.node if node.op_type == "Attention"] == [""]


@pytest.mark.parametrize("opset", [14, 23])
def test_a_decoder_fills_its_cache_and_goes_on(opset):
    cache = "float[B,1,P,16] past_k, float[B,1,P,16] past_v"
    before = model(
        f"""(float[B,S,64] x, {cache}, int32[B,1] ends, int32 total)
        => (float[B,S,32] y, float[B,1,T,16] k, float[B,1,T,16] v)""",
        """y, k, v = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            x, "", "", past_k, past_v, ends, total, cos, sin)""",
        opset,
        cos=floats(9, 8),
        sin=floats(9, 8),
    )
    after = onnx_rules.rewrite(before, without=["GroupQueryAttention"])
    for capacity in (0, 8):  # a cache that grows, and a buffer
        k = v = np.zeros((2, 1, capacity, 16), np.float32)
        for count, total in ((3, 3), (1, 4), (1, 5)):
            ends = np.int32([[total - 1], [total - 2]])
            feed = {"x": floats(2, count, 64), "past_k": k, "past_v": v, "ends": ends}
            feed["total"] = np.array(total, np.int32)
            support.assert_equivalent(before, after, feed)
            _, k, v = support.run(after, feed)


@pytest.mark.parametrize("stacked", [3, 2])
def test_stacked_inputs_give_what_separate_ones_do(stacked):
    """onnxruntime has a kernel for them only on a GPU."""
    call, result = "y = ms.MultiHeadAttention<num_heads=2>", "=> (float[B,S,8] y)"
    apart = model(f"(float[B,S,8] q, float[B,S,8] k, float[B,S,8] v) {result}", f"{call}(q, k, v)")
    feed = {name: floats(2, 3, 8) for name in "qkv"}
    stack = np.stack([x.reshape(2, 3, 2, 4) for x in feed.values()][-stacked:], axis=3)
    given = {"stack": stack} if stacked == 3 else {"q": feed["q"], "stack": stack}
    inputs = "float[B,S,8] q, " * ("q" in given) + f"float[B,S,2,{stacked},4] stack"
    before = model(f"({inputs}) {result}", f"{call}({', '.join(given)})")
    after = onnx_rules.rewrite(before, without=["MultiHeadAttention"])
    np.testing.assert_allclose(support.run(after, given), support.run(apart, feed), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, w)", "not do_rotary"),
        ("Attention<num_heads=2, past_present_share_buffer=1>(x, w)", "not shares_buffer"),
        ("MatMulNBits<K=16, N=4, block_size=16, bits=3>(x, packed, s)", "is_packed"),
        ('FusedConv<activation="Unheard">(x, kernel)', "name in"),
        (
            "GroupQueryAttention<num_heads=1, kv_num_heads=1, sliding_window_cache=1>"
            '(x, x, x, "", "", n, n)',
            "not sliding_window_cache",
        ),
        ("FusedMatMul<transA=1>(x, vector)", "not transA"),
        ("Inverse(x)", "no rule lowers it"),
    ],
)
def test_what_no_rule_covers_is_refused_with_the_reason(call, reason):
    before = model(
        "(float[1,16,16] x, int32[1] n) => (float[?,?,?] y)",
        f"y = ms.{call}",
        w=floats(16, 12),
        kernel=floats(2, 16, 1),
        vector=floats(16),
        packed=integers(np.uint8, 4, 1, 6),
        s=floats(4),
    )
    with pytest.raises(onnx_rules.GoalError, match=reason):
        onnx_rules.rewrite(before, without=[call.replace("(", "<").partition("<")[0]])


@pytest.mark.parametrize("counts_pads", [0, 1])
@pytest.mark.parametrize("padding", ["pads=[0,0,0,0]", "pads=[1,0,1,1]", 'auto_pad="VALID"'])
def test_a_pool_that_rounds_its_size_up_divides_as_the_kernel_does(counts_pads, padding):
    before = model(
        "(uint8[1,2,H,W] x) => (uint8[1,2,?,?] y)",
        f"""y = ms.QLinearAveragePool<kernel_shape=[2,2], strides=[2,3], {padding}, ceil_mode=1,
            count_include_pad={counts_pads}>(x, s, z, s, z)""",
        s=np.float32(0.5),
        z=np.uint8(3),
    )
    for sizes in ((3, 4), (4, 5), (5, 6)):
        feed = {"x": integers(np.uint8, 1, 2, *sizes)}
        lowered(before, feed, tolerance=0, without=["QLinearAveragePool"])


@pytest.mark.parametrize(("length", "products"), [(200, 1), (3000, 2), (9000, 1)])
def test_an_integer_product_is_exact_at_any_length(length, products):
    """The longest one is a MatMul of integers."""
    before = model(
        f"(uint8[8,{length}] x) => (int32[8,4] y)",
        "y = MatMulInteger(x, w)",
        w=integers(np.uint8, length, 4) | 128,
    )
    feed = {"x": integers(np.uint8, 8, length) | 128}
    after = lowered(before, feed, tolerance=0, without=["MatMulInteger"])
    assert support.operators(after)["MatMul"] == products


def test_an_integer_convolution_is_exact_where_its_sums_pass_what_float_holds():
    before = model(
        "(uint8[1,200,4,4] x) => (int32[1,3,4,4] y)",
        "y = ConvInteger<pads=[1,1,1,1]>(x, w, z)",
        w=integers(np.uint8, 3, 200, 3, 3) | 128,
        z=np.uint8(251),
    )
    lowered(before, {"x": integers(np.uint8, 1, 200, 4, 4)}, tolerance=0, without=["ConvInteger"])


@pytest.mark.parametrize("cap", [0.0, 30.0, -2.0])
def test_a_query_that_is_padding_sees_the_window_that_the_kernel_gives_it(cap):
    before = model(
        "(float[2,5,48] x, int32[2] ends, int32 total) => (float[2,5,16] y, float[2,1,5,16] k, float[2,1,5,16] v)",
        f"""y, k, v = ms.GroupQueryAttention<num_heads=1, kv_num_heads=1, local_window_size=2,
            softcap={cap}>(x, "", "", "", "", ends, total)""",
    )
    feed = {"x": floats(2, 5, 48) * 2, "ends": np.int32([1, 4]), "total": np.array(5, np.int32)}
    lowered(before, feed, without=["GroupQueryAttention"])


def test_a_row_that_a_table_lacks_is_zeros():
    before = model(
        "(int64[4] ids) => (float[4,16] y)",
        "y = ms.GatherBlockQuantized<block_size=16>(w, ids, s)",
        w=integers(np.uint8, 3, 8),
        s=floats(3, 1),
    )
    lowered(before, {"ids": np.int64([-4, -3, 2, 3])}, without=["GatherBlockQuantized"])


def tied_sum():
    """Every odd `b` gives a tie, which the kernel and QuantizeLinear round apart."""
    return model(
        "(uint8[64] a, uint8[64] b) => (uint8[64] y)",
        "y = ms.QLinearAdd(a, one, z, b, half, z, one, z)",
        one=np.float32(1),
        half=np.float32(0.5),
        z=np.uint8(101),
    )


def test_a_tie_is_rounded_as_the_kernel_rounds_it():
    feed = {name: integers(np.uint8, 64) // 2 + 50 for name in "ab"}
    lowered(tied_sum(), feed, tolerance=0, without=["QLinearAdd"])


def test_verify_lets_a_tie_go_either_way():
    before, feed = tied_sum(), {name: integers(np.uint8, 64) // 2 + 50 for name in "ab"}
    rule = """com.microsoft.QLinearAdd(a, s, z, b, t, z, s, z)
        => QuantizeLinear(DequantizeLinear(a, s, z) + DequantizeLinear(b, t, z), s, z)"""
    after = onnx_rules.rewrite(before, onnx_rules.parse(rule), verify=True, inputs=feed)
    (got,), (wanted,) = support.run(after, feed), support.run(before, feed)
    assert abs(got.astype(int) - wanted).max() == 1


def test_verify_allows_no_step_away_from_a_tie():
    rule = """com.microsoft.QLinearAdd(a, s, z, b, t, z, s, z)
        => QuantizeLinear(DequantizeLinear(a, s, z) + DequantizeLinear(b, t, z) + 0.6, s, z)"""
    with pytest.raises(onnx_rules.VerificationError, match="changes the result"):
        onnx_rules.rewrite(tied_sum(), onnx_rules.parse(rule), verify=True)
