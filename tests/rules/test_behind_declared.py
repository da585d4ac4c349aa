"""What the shipped `op` declarations let other rules do, and what they leave as it was."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, op_types, random_feed, report_of, rewritten, run

import onnx_rules

MS = {"domains": ["com.microsoft"]}
BNB4 = "com.microsoft.MatMulBnb4<K=16, N=4, block_size=16, quant_type=1>"


def with_packed_weights(text, **header):
    proto = model(text, **MS, **header)
    rng = np.random.default_rng(0)
    arrays = {"w": rng.integers(0, 256, 32, np.uint8), "absmax": rng.random(4, np.float32) + 1}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return proto


def test_a_fusion_fires_behind_matmul_bnb4():
    before = with_packed_weights(f"""g (float[B,S,16] x) => (float[B,S,4] y)
        <float[4] gain = {{1, 2, 3, 4}}, float two = {{2}}, float eps = {{1e-5}}, int64[1] last = {{2}}> {{
        a = {BNB4}(x, w, absmax)
        mean = ReduceMean(a, last) centred = Sub(a, mean) square = Pow(centred, two)
        variance = ReduceMean(square, last) floored = Add(variance, eps) deviation = Sqrt(floored)
        unit = Div(centred, deviation) y = Mul(unit, gain) }}""")
    after = onnx_rules.rewrite(before, "fuse")
    assert op_types(after) == ["MatMulBnb4", "LayerNormalization"]
    assert_equivalent(before, after)


def test_a_size_is_freed_behind_matmul_bnb4():
    before = with_packed_weights(f"""g (float[2,3,16] x) => (float[2,12] y) <int64[2] s = {{2, 12}}>
        {{ a = {BNB4}(x, w, absmax) y = Reshape(a, s) }}""")
    after = onnx_rules.rewrite(before, "simplify", shapes={"x": ["n", 3, 16]})
    assert_equivalent(before, after)
    assert run(after, random_feed(after, symbolic=5))[0].shape == (5, 12)


def test_a_size_that_a_declared_operator_ties_to_a_weight_is_not_freed():
    before = model(
        """g (float[1,2,2] x) => (float[1,2,2] y) <float[1,2,2] skip = {1, 2, 4, 3}, float[2] gamma = {1, 2}>
        { y = com.microsoft.SkipLayerNormalization(x, skip, gamma) }""",
        **MS,
    )
    assert_equivalent(before, onnx_rules.rewrite(before, "simplify", shapes={"x": ["n", 2, 2]}))
    with pytest.raises(onnx_rules.GoalError, match="SkipLayerNormalization"):
        onnx_rules.rewrite(before, "simplify", shapes={"x": [1, "n", 2]})


@pytest.mark.parametrize(("other", "count"), [("quant_type=1", 1), ("quant_type=0", 2)])
def test_equal_calls_are_computed_once(other, count):
    before = with_packed_weights(f"""g (float[B,16] x) => (float[B,4] y) {{ a = {BNB4}(x, w, absmax)
        b = {BNB4.replace("quant_type=1", other)}(x, w, absmax) y = Mul(a, b) }}""")
    after = onnx_rules.rewrite(before, "simplify")
    assert op_types(after).count("MatMulBnb4") == count
    assert_equivalent(before, after)


def test_shapes_fold_behind_ai_onnx_ml():
    before = model(
        """g (float[N,2] x) => (float[N,2] y) <int64[2] s = {-1, 2}>
        { a = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) y = Reshape(a, s) }""",
        domains=["ai.onnx.ml"],
    )
    after = onnx_rules.rewrite(before, "simplify")
    assert op_types(after) == ["Scaler"]
    assert_equivalent(before, after)


PRODUCT = "g (float{} a, float[3,4] b) => (float{} y) {{ p = MatMul(a, b) y = Relu(p) }}"
# A rule file may leave an operator undeclared, or declare as much of it as it needs.
OWN_WAYS = [
    "",
    "op com.microsoft.FusedGemm(left, right, activation: string, transB: int = 0) -> out\n",
    "op com.microsoft.FusedGemm(*operands, activation?: string, transB?: int) -> *results\n",
]
FUSION = 'Relu(MatMul(a, b)) => com.microsoft.FusedGemm(a, b, activation="Relu", transB={})'


@pytest.mark.parametrize("declaration", OWN_WAYS)
def test_a_fused_gemm_is_built_only_from_operands_that_fit(declaration):
    matrix, batch = PRODUCT.format("[N,3]", "[N,4]"), PRODUCT.format("[2,N,3]", "[2,N,4]")
    assert op_types(rewritten(matrix, declaration + FUSION.format(0))) == ["FusedGemm"]
    for graph, transposed in ((matrix, 1), (batch, 0)):
        report = report_of(graph, declaration + FUSION.format(transposed))
        assert not report.fired
        assert "FusedGemm do not fit" in report.skipped[0].reason


@pytest.mark.parametrize(
    ("declaration", "fires"),
    [("", False), ("op com.microsoft.QuickGelu(v, alpha: float = 1.702) -> w", True)],
)
def test_a_pattern_knows_only_the_defaults_that_its_file_declares(declaration, fires):
    graph = "g (float[2] x) => (float[2] y) { y = com.microsoft.QuickGelu<alpha=1.702>(x) }"
    rules = f"{declaration}\ncom.microsoft.QuickGelu(x) => x * Sigmoid(1.702 * x)"
    assert bool(report_of(graph, rules, **MS).fired) == fires


def holds(node, condition, annotation="", inputs="float[2,4] x", rules=""):
    graph = f"g ({inputs}) => (float[?,?] y) <{annotation}> {{ {node} y = Relu(a) }}"
    return bool(report_of(graph, f"{rules}\nRelu(a) => Abs(a) when {condition}", **MS).fired)


def test_a_declaration_of_the_user_comes_first():
    own = "op com.microsoft.Gelu(x) -> y gives y: float, [7]"
    assert holds("a = com.microsoft.Gelu(x)", "shape(a) == [7]", rules=own)


@pytest.mark.parametrize(
    ("node", "inputs", "shape"),
    [
        ("a = com.microsoft.Inverse(x)", "float[] x", None),
        ("a = com.microsoft.Inverse<newer=1>(x)", "float[3,3] x", None),
        ("a = com.microsoft.Inverse(x)", "float[1,2,8,8] x", [1, 2, 8, 8]),
        (
            "z, a = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, , , , , n, n)",
            "float[1,1,48] x, int32[1] n",
            None,
        ),
    ],
)
def test_an_annotation_counts_only_where_the_declaration_says_nothing(node, inputs, shape):
    """Even there it gives the rank alone, as its sizes may be stale."""
    known = f"shape(a) == {shape}" if shape else "rank(a) == 4"
    assert holds(node, known, "float[1,2,5,8] a", inputs)
    assert not holds(node, "shape(a) == [1, 2, 5, 8]", "float[1,2,5,8] a", inputs)


LOADS = """
import onnx, onnx_rules
from onnx_rules.rewriting.declared import _shipped
for call in ("Det", "com.microsoft.Inverse"):
    onnx_rules.rewrite(onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>'
        'g (float[2,2] x) => (int64[?] y) { a = %s(x) y = Shape(a) }' % call), "simplify")
    print(_shipped.cache_info().currsize)
"""


def test_the_declarations_load_only_for_a_model_that_needs_them():
    done = subprocess.run([sys.executable, "-c", LOADS], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", "1"]
