"""Each result is judged by onnx's reference implementation, which computes in NumPy's float16."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import model, operators, run

import onnx_rules
from onnx_rules.cli import cli

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT


def noise(*shape, scale=1.0, seed=0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def weighted(text, opset=18, domains=(), **weights):
    """With these weights, and with `w` and `v` where the text reads them."""
    proto = model(text, opset, domains=domains)
    for seed, name in enumerate("wv"):
        if f", {name})" in text:
            weights.setdefault(name, noise(40, 40, scale=0.2, seed=seed + 1))
    proto.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in weights.items())
    return proto


def halved(proto, feed=None, **options):
    after = onnx_rules.rewrite(proto, onnx_rules.parse(""), float16=True, inputs=feed, **options)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (proto.graph.input, proto.graph.output)
    return after


def halves(proto):
    """The operators of the main graph that give float16, Casts aside."""
    values = onnx.shape_inference.infer_shapes(proto).graph.value_info
    names = {value.name for value in values if value.type.tensor_type.elem_type == HALF}
    return [n.op_type for n in proto.graph.node if n.output[0] in names and n.op_type != "Cast"]


def assert_close(before, after, feed, tolerance=1e-2):
    with np.errstate(all="ignore"):
        rounded = ReferenceEvaluator(after).run(None, feed)
    for want, *others in zip(run(before, feed), rounded, run(after, feed), strict=True):
        for got in others:
            assert np.abs(got - want).max() <= tolerance * np.abs(want).max()


X = {"x": noise(3, 40)}
CHAIN = "g(float[N,40] x) => (float[N,40] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"


def test_a_plain_model_is_converted_whole():
    before = weighted(CHAIN)
    after = halved(before)
    assert halves(after) == ["MatMul", "Relu", "MatMul"] and operators(after)["Cast"] == 2
    assert {tensor.data_type for tensor in after.graph.initializer} == {HALF}
    assert_close(before, after, X)
    assert halved(before) == after


# Each sample is harmless, and the second feed breaks a conversion that goes by the sample alone.
UNSEEN = {
    "a mask": (
        """g(float[N,40] x, float[N,40] open) => (float[N,40] y) <float one = {1}, float low = {-3.4e38}> {
            a = MatMul(x, w) shut = Sub(one, open) mask = Mul(shut, low)
            s = Add(a, mask) p = Softmax(s) y = MatMul(p, v) }""",
        X | {"open": np.ones((3, 40), "f")},
        X | {"open": np.tri(3, 40, -1, "f")},
    ),
    "a mask whose constant is computed": (
        """g(float[N,40] x, float[N,40] shut) => (float[N,40] y) <double high = {1e30}> {
            a = MatMul(x, w) single = Cast<to = 1>(high) mask = Mul(shut, single)
            s = Sub(a, mask) p = Softmax(s) y = MatMul(p, v) }""",
        X | {"shut": np.zeros((3, 40), "f")},
        X | {"shut": 1 - np.tri(3, 40, -1, "f")},
    ),
    "an epsilon": (
        """g(float[N,40] x) => (float[N,40] y) <float tiny = {1e-12}> {
            a = MatMul(x, w) m = Abs(a) d = Add(m, tiny) n = Div(a, d) y = MatMul(n, v) }""",
        X,
        {"x": X["x"] * np.float32([[1], [0], [1]])},
    ),
    "squares": (
        """g(float[N,40] x) => (float[N,40] y) <int64[1] last = {-1}> {
            a = MatMul(x, w) s = Mul(a, a) m = ReduceMean(s, last) r = Sqrt(m) n = Div(a, r) y = MatMul(n, v) }""",
        X,
        {"x": 500 * X["x"]},
    ),
    "an exponential": (
        """g(float[N,40] x) => (float[N,40] y) <int64[1] last = {-1}> {
            a = MatMul(x, w) e = Exp(a) s = ReduceSum(e, last) p = Div(e, s) y = MatMul(p, v) }""",
        X,
        {"x": 5 * X["x"]},
    ),
    "positions": (
        """g(float[N,40] x, int64[N,1] at) => (float[N,40] y) <float[1,1] rate = {0.7}> {
            p = Cast<to = 1>(at) angle = MatMul(p, rate) c = Cos(angle)
            a = MatMul(x, w) b = Mul(a, c) y = MatMul(b, v) }""",
        X | {"at": np.array([[0], [1], [2]])},
        X | {"at": np.array([[4001], [9003], [70001]])},
    ),
    "a long sum": (
        """g(float[N,40] x) => (float[1,40] y) <int64[1] rows = {0}> {
            a = MatMul(x, w) s = ReduceSum(a, rows) size = Shape<end = 1>(x) n = Cast<to = 1>(size)
            m = Div(s, n) y = MatMul(m, v) }""",
        X,
        {"x": np.tile(100 * X["x"][:1], (2000, 1))},
    ),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_what_the_sample_does_not_show_is_guarded_against(name):
    text, sample, other = UNSEEN[name]
    before = weighted(text)
    after = halved(before, sample)
    assert halves(after).count("MatMul") == 2
    assert_close(before, after, other)


def test_an_overflow_that_onnxruntime_hides_is_found():
    before = weighted(
        """g(float[N,40] x) => (float[N,40] y) <float k = {9000}> {
        a = MatMul(x, w) b = Mul(a, k) c = Mul(b, k) d = Div(c, k) e = Div(d, k) y = MatMul(e, v) }"""
    )
    after = halved(before, X)
    assert halves(after) == ["MatMul", "MatMul"]
    assert_close(before, after, X)


CANCELS = """g(float[N,40] x) => (float[N,40] y) <float k = {3000}> {
    a = MatMul(x, w) b = Add(a, k) c = Sub(b, k) y = MatMul(c, v) }"""


def test_what_misses_the_tolerance_stays_in_float():
    before = weighted(CANCELS)
    after = halved(before, X)
    assert halves(after) == ["MatMul", "MatMul"]
    assert_close(before, after, X)
    assert halves(halved(before, X, tolerance=2)) == ["MatMul", "Add", "Sub", "MatMul"]


def test_it_fails_if_nothing_helps_and_leaves_the_model():
    graph = ir.from_proto(weighted(CHAIN))
    with pytest.raises(onnx_rules.GoalError, match=r"within 1e-07 .* nearest attempt was off by"):
        onnx_rules.rewrite(graph, float16=True, tolerance=1e-7)
    assert ir.to_proto(graph) == ir.to_proto(ir.from_proto(weighted(CHAIN)))


def test_a_layer_that_overflows_keeps_its_weights_small():
    text = "g(float[N,128] x) => (float[N,128] y) { y = MatMul(x, u) }"
    before, feed = weighted(text, u=noise(128, 128, scale=100)), {"x": noise(2, 128, scale=100)}
    after = halved(before, feed)
    assert halves(after) == [] and after.graph.initializer[0].data_type == HALF
    assert_close(before, after, feed)


def test_what_decides_a_size_stays_exact():
    before = weighted("""g(float[1,40] x) => (int64[M] y, float[1,40] z) <int64 zero = {0}, int64 one = {1}> {
        a = MatMul(x, w) b = Abs(a) c = Ceil(b) s = ReduceSum<keepdims = 0>(c) n = Cast<to = 7>(s)
        y = Range(zero, n, one) z = MatMul(x, v) }""")
    types = {tensor.name: tensor.data_type for tensor in halved(before).graph.initializer}
    assert (types["w"], types["v"]) == (FLOAT, HALF)


def test_attention_with_a_huge_mask_stays_in_float():
    before = weighted(
        """g(float[1,3,40] x, bool[3,3] open) => (float[1,3,40] y) <float zero = {0}, float low = {-3.4e38}> {
        a = MatMul(x, w) mask = Where(open, zero, low)
        y = Attention<q_num_heads = 2, kv_num_heads = 2>(a, a, a, mask) }""",
        opset=23,
    )
    feed = {"x": noise(1, 3, 40), "open": np.tri(3, dtype=bool)}
    after = halved(before, feed)
    assert halves(after) == ["MatMul"]
    assert_close(before, after, feed)
    feed["open"][0] = False  # a row of padding
    np.testing.assert_allclose(run(after, feed), run(before, feed), atol=0.03)


RAW = {
    "a count of pixels": (
        "float[N,M] n",
        "s = Size(n) c = Cast<to=1>(s) k = Sqrt(c)",
        np.zeros((300, 300), "f"),
    ),
    "a length": ("int64[1] n", "c = Cast<to=1>(n) k = Div(c, rate)", np.int64([80_000])),
    "a raw feature": ("float[1] n", "k = Div(n, rate)", np.float32([2e5])),
    "a product of inputs": (
        "float[1,2] n",
        "t = Transpose(n) p = MatMul(n, t) k = Sqrt(p)",
        np.float32([[300, 1]]),
    ),
}


@pytest.mark.parametrize("name", RAW)
def test_what_has_no_bound_before_the_first_layer_stays_in_float(name):
    given, nodes, large = RAW[name]
    before = weighted(f"""g(float[3,40] x, {given}) => (float[3,40] y) <float rate = {{16000}}> {{
        a = MatMul(x, w) {nodes} b = Div(a, k) y = MatMul(b, v) }}""")
    after = halved(before)
    assert set(halves(after)) == {"MatMul"}
    assert_close(before, after, X | {"n": large})


def test_a_declared_range_lets_an_input_be_converted():
    text = "g(float[N,40] x) => (float[N,40] y) { a = Abs(x) b = MatMul(a, w) y = Tanh(b) }"
    assert halves(halved(weighted(text))) == ["MatMul", "Tanh"]
    assert halves(halved(weighted(text), ranges={"x": (-1, 1)})) == ["Abs", "MatMul", "Tanh"]
    assert "MatMul" not in halves(halved(weighted(text), ranges={"x": (0, 1e6)}))


@pytest.mark.parametrize("rules", ["", "simplify"])
def test_inputs_are_generated_around_the_models_own_mean(rules):
    mean, deviation = np.linspace(30, 120, 40, dtype="f"), np.full(40, 0.02, "f")
    text = "g(float[N,40] x) => (float[N,40] y) { c = Sub(x, mean) z = Div(c, deviation) a = MatMul(z, w) b = Relu(a) y = MatMul(b, v) }"
    before = weighted(text, mean=mean, deviation=deviation)
    after = onnx_rules.rewrite(before, rules or onnx_rules.parse(""), float16=True)
    assert "MatMul" in halves(after)
    assert_close(before, after, {"x": mean + deviation * X["x"]})


def test_a_feature_whose_scaling_is_folded_into_the_weights():
    w = noise(40, 40, scale=0.2)
    w[0] /= 1e5
    before, feed = weighted(CHAIN, w=w), {"x": X["x"].copy()}
    feed["x"][:, 0] = 1e5
    assert_close(before, halved(before), feed)


def test_class_numbers_are_not_rounded():
    before = weighted(
        """g(float[2,40] x) => (float[2,2] y) { a = MatMul(x, wide) s = ReduceMax<axes=[1]>(a)
        i = ArgMax<axis=1>(a) c = Cast<to=1>(i) y = Concat<axis=1>(s, c) }""",
        opset=17,
        wide=np.float32(np.eye(40, 5000, 4001)),
    )
    feed = {"x": np.float32(np.eye(2, 40))}
    after = halved(before, feed={"x": -np.ones((2, 40), "f")})  # whose best class is 0
    assert "MatMul" in halves(after)
    assert ReferenceEvaluator(after).run(None, feed)[0][:, 1].tolist() == [4001, 4002]


def test_a_branch_that_the_given_inputs_miss_is_measured_too():
    before = weighted("""g(float[N,40] x, bool c) => (float[N,40] y) {
        y = If(c) <then_branch = t() => (float[N,40] p) { p = MatMul(x, w) },
                   else_branch = e() => (float[N,40] q) <float k = {9000}> {
                       a = MatMul(x, v) b = Mul(a, k) d = Mul(b, k) f = Div(d, k) q = Div(f, k) }> }""")
    after = halved(before, X | {"c": np.array(True)})
    assert {tensor.data_type for tensor in after.graph.initializer} == {HALF}
    assert_close(before, after, X | {"c": np.array(False)})


def test_a_loop_is_converted_and_its_running_sum_is_not():
    before = weighted("""g(float[1,40] x, int64 n, bool go) => (float[1,40] y) {
        y = Loop(n, go, x) <body = b(int64 i, bool c, float[1,40] s) => (bool d, float[1,40] t) {
            d = Identity(c) a = MatMul(x, w) t = Add(s, a) }> }""")
    feed = {"x": noise(1, 40), "n": np.array(2), "go": np.array(True)}
    after = halved(before, feed)
    assert after.graph.initializer[0].data_type == HALF
    assert_close(before, after, feed | {"n": np.array(1500)})


def test_a_function_stays_one_and_guards_all_its_calls():
    before = weighted(
        """g(float[N,40] x) => (float[N,40] y) { a = local.layer(x, w) y = local.layer(a, v) }
        <domain: "local", opset_import: ["" : 18]>
        layer(p, q) => (r) { m = MatMul(p, q) tiny = Constant<value_float = 1e-12>()
                             n = Abs(m) e = Add(n, tiny) d = Sqrt(e) r = Div(m, d) }""",
        domains=["local"],
    )
    after = halved(before, X, tolerance=0.05)
    assert len(after.functions) == 1
    assert {tensor.data_type for tensor in after.graph.initializer} == {HALF}
    assert_close(before, after, {"x": X["x"] * np.float32([[1], [0], [1]])}, 0.05)


def test_a_random_model_is_measured_on_equal_draws():
    text = CHAIN.replace("b = Relu(a)", "r = RandomNormalLike(a) b = Add(a, r)")
    assert halves(halved(weighted(text))).count("MatMul") == 2


def test_a_kernel_that_refuses_float16_when_it_runs_stays_in_float():
    before = weighted(
        """g(float[1,40] x) => (float[1,40] y) <int64[1,1] i = {0}> {
        a = MatMul(x, w) s = ScatterND<reduction = "add">(a, i, a) y = MatMul(s, v) }"""
    )
    after = halved(before)
    assert halves(after).count("MatMul") == 2
    assert_close(before, after, {"x": noise(1, 40)})


def test_a_quantized_layer_stays_whole():
    text = """g(float[N,40] x) => (float[N,40] y) <float scale = {0.1}> {
        d = DequantizeLinear(q, scale) a = MatMul(x, d) y = MatMul(a, v) }"""
    after = halved(weighted(text, q=noise(40, 40, scale=9).astype(np.int8)))
    assert [node.op_type for node in after.graph.node][:3] == ["DequantizeLinear", "MatMul", "Cast"]
    assert halves(after) == ["MatMul"]


def test_a_model_that_does_not_run_is_not_converted_unmeasured():
    text = "g(float[2] x) => (float[2] y) { a = Neg(x) y = my.Op(a) }"
    with pytest.raises(onnx_rules.GoalError, match="float16 cannot be measured"):
        onnx_rules.rewrite(model(text, domains=["my"]), float16=True)


def test_goals_still_hold(tmp_path):
    before = weighted(CHAIN.replace("Relu", "Softsign"))
    after = halved(before, without="Softsign", opset=13, verify=True)
    assert halves(after) == ["MatMul", "Abs", "Add", "Div", "MatMul"]
    with pytest.raises(onnx_rules.GoalError, match="needs Casts"):
        halved(before, without="Cast")
    (tmp_path / "chip.rule").write_text("reject Softsign(x) when dtype(x) == float16")
    assert halves(halved(before, target=tmp_path / "chip.rule")) == ["MatMul", "MatMul"]
    (tmp_path / "plain.rule").write_text("accept MatMul, Softsign")
    with pytest.raises(onnx_rules.GoalError, match="needs Casts"):
        halved(before, target=tmp_path / "plain.rule")


def test_with_a_tolerance_the_written_model_is_verified_against_the_original():
    """The rule alone is within the tolerance, and so is the conversion alone."""
    before = weighted("g(float[2] x) => (float[2] y) { y = Softsign(x) }")
    rule = onnx_rules.parse("Softsign(x) => x / (1 + Abs(x)) * 1.0008")
    options = {"verify": True, "tolerance": 1e-3, "inputs": {"x": np.float32([1, 1])}}
    options["ranges"] = {"x": (-9, 9)}
    onnx_rules.rewrite(before, rule, **options)
    after = onnx_rules.rewrite(before, rule, float16=True, **options)
    assert_close(before, after, options["inputs"], 1e-3)
    with pytest.raises(onnx_rules.VerificationError):
        onnx_rules.rewrite(before, rule, float16=True, **options | {"tolerance": 9e-4})


def test_a_back_end_runs_the_float16_model_itself(tmp_path):
    (tmp_path / "chip.py").write_text("""import onnxruntime
def run(path, feeds):
    assert b"Cast" not in open(path, "rb").read(), "no casts here"
    return onnxruntime.InferenceSession(path).run(None, feeds)""")
    with pytest.raises(onnx_rules.GoalError, match=r"not in float16: .*no casts here"):
        halved(weighted(CHAIN), target=tmp_path / "chip.py")


def test_the_command_says_what_stayed_and_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(weighted(UNSEEN["a mask"][0]), "m.onnx")
    np.savez("x.npz", **UNSEEN["a mask"][1])
    call = ["m.onnx", "-o", "out.onnx", "-r", "fuse", "--float16", "--inputs", "x.npz"]
    said = CliRunner().invoke(cli, [*call, "--report", "r.html"]).output
    assert "1 Softmax, first at mask: it works with the constant 3.4e+38" in said
    assert "Kept in float" in (tmp_path / "r.html").read_text()
    found = json.loads(CliRunner().invoke(cli, [*call, "--json"]).output)["float16"]
    assert 0 < found["deviation"] < found["tolerance"] == 1e-2
    assert "Softmax" in [kept["operator"] for kept in found["kept"]]
    partial = CliRunner().invoke(cli, [*call, "--tolerance", "0", "--allow-partial"])
    assert partial.exit_code == 1 and halves(onnx.load("out.onnx")) == []


DECISIONS = {
    "int64[N] y": "y = ArgMax<axis=1, keepdims=0>(s)",
    "float[N,40] y": "y = Hardmax(s)",
    "float[N,1,40] y": "a = ArgMax<axis=1>(s) y = OneHot(a, classes, bits)",
    "int64[N,3] y": "top, y = TopK(s, three)",
    "bool[N,40] y": "y = Greater(s, half)",
    "uint8[N,40] y": "g = Greater(s, half) f = Cast<to=1>(g) m = Mul(f, full) y = Cast<to=2>(m)",
    "uint8[N,K] y": "p = Sigmoid(s) m = Mul(p, full) y = Cast<to=2>(m)",
    "float[N,K] y": "g = Greater(s, half) y = Where(g, s, full)",
}


@pytest.mark.parametrize(("output", "nodes"), DECISIONS.items())
def test_a_model_that_ends_in_a_decision_is_converted(output, nodes):
    constants = """float half = {0.5}, float full = {255}, int64[1] three = {3},
        int64 classes = {40}, float[2] bits = {0, 1}"""
    layers = "h = MatMul(x, w) r = Relu(h) s = MatMul(r, v)"
    before = weighted(f"g(float[N,40] x) => ({output}) <{constants}> {{ {layers} {nodes} }}")
    feed = {"x": noise(3000, 40)}
    after = halved(before, feed)
    assert halves(after).count("MatMul") == 2
    want, got = (run(proto, feed)[0].astype(float) for proto in (before, after))
    allowed = 1 if "Sigmoid" in nodes else 0.02 if "Where" in nodes else 0
    assert np.mean(np.abs(got - want) > allowed) < 0.01


def test_the_scores_before_a_label_must_be_right_too():
    """Float16 wipes out all but the first score, which wins on the sample in any case."""
    text = """g(float[N,40] x) => (int64[N] y) {
        a = MatMul(x, w) b = Add(a, high) c = Sub(b, high) s = Add(c, first)
        y = ArgMax<axis=1, keepdims=0>(s) }"""
    first = 20 * np.eye(1, 40, dtype="f")
    before = weighted(text, high=np.full(40, 8000, "f"), first=first)
    after = halved(before, X)
    feed = {"x": noise(300, 40, scale=20)}
    labels = ReferenceEvaluator(after).run(None, feed)[0]
    assert np.mean(labels != run(before, feed)[0]) < 0.01


def test_a_decoder_of_onnxruntimes_operators_is_converted():
    text = """g(float[1,3,32] x, float[1,1,0,16] past_k, float[1,1,0,16] past_v)
        => (float[1,3,32] y, float[1,1,3,16] k, float[1,1,3,16] v, float[1,3,1] mean)
        <int32[1] lengths = {2}, int32 total = {3}> {
        qkv = com.microsoft.MatMulNBits<K=32, N=64, block_size=32>(x, packed, scales)
        a, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            qkv, , , past_k, past_v, lengths, total)
        b = com.microsoft.BiasGelu(a, gain)
        y, mean = com.microsoft.SkipLayerNormalization(b, a, gain) }"""
    packed = np.random.default_rng(0).integers(0, 256, (64, 1, 16), np.uint8)
    weights = {"packed": packed, "scales": noise(64, scale=0.03), "gain": noise(32)}
    before = weighted(text, domains=["com.microsoft"], **weights)
    empty = np.zeros((1, 1, 0, 16), "f")
    feed = {"x": noise(1, 3, 32), "past_k": empty, "past_v": empty}
    after = halved(before, feed)
    assert {t.name for t in after.graph.initializer if t.data_type == HALF} == {"scales", "gain"}
    assert operators(after)["Cast"] == 6  # at each input and output but the mean
    for got, want in zip(run(after, feed)[:3], run(before, feed), strict=False):
        assert np.abs(got - want).max() <= 1e-2 * np.abs(want).max()
