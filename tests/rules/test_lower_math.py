"""What `rewrite check` cannot show: accuracy against exact values, chains, and older opsets."""

import math

import numpy as np
import onnx
import pytest
import support
from onnx.reference import ReferenceEvaluator

import onnx_rules

INF, NAN = math.inf, math.nan
TOPICS = "activations elementwise logic reductions normalizations losses quantization onnxruntime"
PACKS = [f"lower/{topic}" for topic in TOPICS.split()]
ACTIVATIONS = """
Celu<alpha=0.5> Clip Elu Gelu Gelu<approximate="tanh"> HardSigmoid HardSwish LeakyRelu Mish Relu
Selu Sigmoid Softplus Softsign Swish<alpha=2.0>
""".split()
OTHERS = """
Cosh Hardmax Hardmax<axis=1> LpNormalization LRN<size=3> Mean MeanVarianceNormalization Neg
GlobalAveragePool GlobalMaxPool Reciprocal ReduceL1 ReduceL1<noop_with_empty_axes=1> ReduceL2
ReduceLogSumExp ReduceMean ReduceMin ReduceSumSquare Round Shrink Sign Sinh Sum Tan ThresholdedRelu
""".split()


def unary(call, shape="N", opset=24):
    return support.model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = {call}(x) }}", opset)


def side_by_side(calls, shape="N,4,2,3"):
    outputs = ", ".join(f"float[?,?,?,?] y{i}" for i in range(len(calls)))
    nodes = "\n".join(f"y{i} = {call}(x)" for i, call in enumerate(calls))
    return support.model(f"g (float[{shape}] x) => ({outputs}) {{ {nodes} }}", 24)


def names(calls):
    return {call.partition("<")[0] for call in calls}


def lowered(model, operator, x):
    """By onnxruntime, at an opset that it loads."""
    result = onnx_rules.rewrite(model, without=[operator], opset=18)
    return support.run(result, {"x": x})[0]


@pytest.mark.parametrize(
    ("operator", "exact", "points"),
    [
        ("Softplus", lambda x: np.logaddexp(0, x), [-80, -20, -10, 0, 100, 1e30, INF, -INF]),
        ("Mish", lambda x: x * np.tanh(np.logaddexp(0, x)), [-40, -20, 1e-8, 100]),
        ("Sinh", np.sinh, [1e-20, -1e-5, 0.3, 89.3, -89.3, INF, -INF]),
        ("Cosh", np.cosh, [0, 89.3, -89.3, INF, -INF]),
        ("Expm1", np.expm1, [1e-20, -1e-8, 1e-3, -30, 88, INF, -INF]),
        ("Log1p", np.log1p, [1e-20, -1e-8, 1e-3, -0.999, 0.999, 1e30, -1, -2, INF, -INF]),
        ("Round", np.round, [0.49999997, -0.49999997, 0.5, 1.5, -2.5, 2**23 + 1, 4194304.5, INF]),
    ],
)
def test_relative_accuracy_where_the_plain_formula_fails(operator, exact, points):
    x = np.float32([*points, NAN])
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
    got = lowered(unary(operator, opset=29), operator, x)
    np.testing.assert_allclose(got, wanted, rtol=0 if operator == "Round" else 2e-6)


def test_erf_keeps_its_bound_everywhere_and_reaches_one():
    x = np.float32([*np.linspace(-6, 6, 20001), -1e30, INF])
    got = lowered(unary("Erf"), "Erf", x)
    np.testing.assert_allclose(got, list(map(math.erf, x)), atol=4e-6, rtol=0)
    assert got[-2:].tolist() == [-1, 1]


def test_log_by_pow_keeps_its_bound_over_the_whole_range():
    x = np.float32([*np.geomspace(1e-44, 3e38, 5000), *np.linspace(0.3, 3, 5000), 0, -1, INF, -INF])
    with np.errstate(all="ignore"):
        wanted = np.log(x.astype(np.float64))
    scale = np.clip(np.nan_to_num(np.abs(wanted)), 1, 1e3)
    got = lowered(unary("Log"), "Log", x)
    np.testing.assert_allclose(got / scale, wanted / scale, atol=2e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize(("fmod", "exact"), [(1, np.fmod), (0, np.mod)])
def test_mod_of_floats_is_exact_next_to_multiples(dtype, fmod, exact):
    rng = np.random.default_rng(0)
    kind = {"float": "float32"}.get(dtype, dtype)
    b = rng.uniform(-9, 9, 4000).astype(kind)
    a = (b * rng.integers(-4000, 4000, 4000)).astype(kind)
    a[:6], b[:6] = [1, -1, INF, 1, 0, NAN], [INF, INF, 1, 0, -2, 1]
    text = f"g ({dtype}[N] a, {dtype}[N] b) => ({dtype}[N] y) {{ y = Mod<fmod={fmod}>(a, b) }}"
    # The inputs leave these ranges, but keep to the quotient that they prove.
    model = support.with_ranges(support.model(text, 28), a=(-4000, 4000), b=(1, 9))
    result = onnx_rules.rewrite(model, without=["Mod"], opset=18)
    with np.errstate(all="ignore"):
        wanted = exact(a, b)
    np.testing.assert_array_equal(support.run(result, {"a": a, "b": b})[0], wanted)


@pytest.mark.parametrize(
    ("call", "wanted"),
    [("ReduceMean", 300), ("ReduceL2", 300 * 200), ("ReduceLogSum", math.log(300 * 40000))],
)
def test_half_precision_sums_do_not_overflow(call, wanted):
    """By the reference implementation, for onnxruntime would compute in float unasked."""
    model = support.model(f"g (float16[N] x) => (float16[1] y) {{ y = {call}(x) }}")
    result = onnx_rules.rewrite(model, without=[call])
    got = ReferenceEvaluator(result).run(None, {"x": np.full(40000, 300, np.float16)})[0]
    np.testing.assert_allclose(got, [wanted], rtol=1e-3)


def test_variance_survives_a_large_mean():
    text = "g (float[2] x) => (float[2] y) <float[2] s = {1, 1}> { y = LayerNormalization(x, s) }"
    got = lowered(support.model(text), "LayerNormalization", np.float32([1e6 - 1, 1e6 + 1]))
    np.testing.assert_allclose(got, [-1, 1], rtol=1e-5)


@pytest.mark.parametrize(("opset", "scales"), [(18, 2), (21, 4)])
@pytest.mark.parametrize("channels", ["4", "C"])
def test_group_normalization_stays_dynamic(opset, scales, channels):
    model = support.model(
        f"""g (float[N,{channels},W] x, float[{scales}] s, float[{scales}] b)
        => (float[N,{channels},W] y) {{ y = GroupNormalization<num_groups=2>(x, s, b) }}""",
        opset,
    )
    result = onnx_rules.rewrite(model, without=["GroupNormalization"])
    feed = support.random_feed(model, symbolic=4)
    support.assert_equivalent(model, result, feed)
    for empty in [(0, 4, 3), (2, 4, 0)]:
        assert support.run(result, feed | {"x": np.zeros(empty, np.float32)})[0].shape == empty


def test_even_lrn_window_reaches_further_up():
    model = unary("LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>", shape="1,3,1")
    got = lowered(model, "LRN", np.float32([[[1], [2], [3]]]))
    np.testing.assert_allclose(got.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)


def test_the_packs_end_in_basic_operators():
    model = side_by_side(ACTIVATIONS + OTHERS)
    result = onnx_rules.rewrite(model, PACKS)
    assert not names(ACTIVATIONS + OTHERS) & support.operators(result).keys()
    support.assert_equivalent(model, result)


@pytest.mark.parametrize("opset", [9, 11])
def test_everything_can_be_said_in_old_opsets(opset):
    model = side_by_side(ACTIVATIONS + OTHERS)
    result = onnx_rules.rewrite(model, without=sorted(names(ACTIVATIONS + OTHERS)), opset=opset)
    support.assert_equivalent(model, result)


@pytest.mark.parametrize("target", ["coreml", "nnapi"])
def test_phones_get_a_lowering_that_fits(target):
    calls = [*ACTIVATIONS, "LogSoftmax", "LpNormalization", "ReduceL1", "Sign", "Sinh"]
    model = side_by_side(calls, shape="2,4,2,3")
    support.assert_equivalent(model, onnx_rules.rewrite(model, target=target), atol=2e-4)


def test_activations_need_no_comparisons():
    model = side_by_side(ACTIVATIONS)
    result = onnx_rules.rewrite(model, without=[*sorted(names(ACTIVATIONS)), "Less", "Where"])
    support.assert_equivalent(model, result)


@pytest.mark.parametrize(
    "nodes",
    [
        'r = Relu(a)  y = Clip(r, "", top)',
        "m = Max(a, b)  y = Min(m, top)",
        "c = GreaterOrEqual(a, b)  y = Cast<to=6>(c)",
        "y = Mod(a, b)",
        "y = Pow(a, top)",
        "i = ArgMin<select_last_index=1>(a)  j = Cast<to=6>(i)  y = Add(j, b)",
        "c = Less(a, b)  m = ReduceMin(c)  j = Cast<to=6>(m)  y = Add(j, b)",
    ],
)
def test_integers_move_to_opset_9(nodes):
    text = f"g (int32[5] a, int32[5] b) => (int32[5] y) <int32 top = {{3}}> {{ {nodes} }}"
    model = support.model(text, 20)
    feed = {"a": np.int32([-7, 7, -7, 0, 5]), "b": np.int32([2, -2, -2, 3, 5])}
    support.assert_equivalent(model, onnx_rules.rewrite(model, opset=9), feed, rtol=0, atol=0)


@pytest.mark.parametrize("opset", [11, 17, 23])
def test_onnxruntime_operators_become_standard(opset):
    model = support.model(
        """g (float[2,N,4] x, float[4] v, float[4,4] w) => (float[2,N,4] y) {
            a, "", "", residual = com.microsoft.SkipLayerNormalization(x, x, v, v, v)
            b = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(a, w)
            c = com.microsoft.BiasGelu(b, v)
            d = com.microsoft.SkipSimplifiedLayerNormalization(c, residual, v)
            y = SimplifiedLayerNormalization(d, v)
        }""",
        opset,
        domains=["com.microsoft"],
    )
    result = onnx_rules.rewrite(model, "lower/onnxruntime")
    assert all(onnx.defs.has(node.op_type, node.domain) for node in result.graph.node)
    assert ("LayerNormalization" in support.operators(result)) == (opset >= 17)
    support.assert_equivalent(model, result)


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1), (3, 3), (0, 1)])
@pytest.mark.parametrize("second", ["M", "{m}"])
@pytest.mark.parametrize("equation", ["ijk,jkl->il", "ijk,jkl->ikl"])
def test_einsum_broadcasts_a_size_that_is_one_at_run_time(sizes, second, equation):
    n, m = sizes
    result = ", ".join("?" * len(equation.partition(">")[2]))
    before = support.model(f"""g (float[2, N, 2] a, float[{second.format(m=m)}, 2, 4] b)
        => (float[{result}] y) {{ y = Einsum<equation = "{equation}">(a, b) }}""")
    rng = np.random.default_rng(0)
    feed = {"a": rng.random((2, n, 2), np.float32), "b": rng.random((m, 2, 4), np.float32)}
    (got,) = support.run(onnx_rules.rewrite(before, without=["Einsum"]), feed)
    np.testing.assert_allclose(got, np.einsum(equation, *feed.values()), rtol=1e-5)


KERAS_GELU = """g (float[N,3] x) => (float[N,3] y) <float half = {0.5}, float k = {-0.70710677}> {
    scaled = Mul(x, k)
    tail = Erfc(scaled)
    halved = Mul(half, x)
    y = Mul(halved, tail)
}"""


@pytest.mark.parametrize("goal", [{"without": ["Erfc"]}, {"target": "cpu"}, {"target": "tensorrt"}])
def test_the_gelu_of_keras_loses_its_erfc_and_is_compared_with_the_original(goal):
    after = onnx_rules.rewrite(support.model(KERAS_GELU, opset=15), verify=True, **goal)
    gelu = support.model("g (float[N,3] x) => (float[N,3] y) { y = Gelu(x) }", opset=20)
    support.assert_equivalent(gelu, after)


def test_a_wrong_rule_for_erfc_is_caught():
    wrong = onnx_rules.parse("ai.onnx.Erfc(x) => 1 + Erf(x)")
    with pytest.raises(onnx_rules.VerificationError):
        onnx_rules.rewrite(support.model(KERAS_GELU, opset=15), wrong, verify=True)
