"""A move keeps what a node means, also where the schemas of two versions look alike."""

import importlib.util

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_equivalent, model, op_types, run

import onnx_rules
from onnx_rules.goals import kernels
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline


def moved(text, source, target):
    after = onnx_rules.rewrite(model(text, opset=source), opset=target)
    onnx.checker.check_model(after, full_check=True)
    assert after.opset_import[0].version == target
    return after


def computed(proto, **feed):
    """By onnxruntime, at the opsets that it loads."""
    if proto.opset_import[0].version < 29:
        return run(proto, feed)[0]
    return ReferenceEvaluator(proto).run(None, feed)[0]


@pytest.mark.parametrize("target", [11, 16, 28])
@pytest.mark.parametrize(("operator", "shape"), [("ScatterElements", "3"), ("ScatterND", "3,1")])
def test_the_mean_of_a_scatter(operator, shape, target):
    text = f"""g (float[3] x, int32[{shape}] i, float[3] u) => (float[3] y) {{
        y = {operator}<reduction = "mean">(x, i, u) }}"""
    i = np.int32([0, -3, 2]).reshape([int(size) for size in shape.split(",")])
    y = computed(moved(text, 29, target), x=np.float32([1, 7, 4]), i=i, u=np.float32([2, 6, 1]))
    np.testing.assert_allclose(y, [3, 7, 2.5], rtol=1e-6)


def test_the_mean_of_a_scatter_with_constant_indices():
    text = """g (float[2] x, float[2] u) => (float[2] y) <int64[2] i = {0, 0}> {
        y = ScatterElements<reduction = "mean">(x, i, u) }"""
    y = computed(moved(text, 29, 13), x=np.float32([3, 7]), u=np.float32([6, 9]))
    assert y.tolist() == [6, 7]


@pytest.mark.parametrize(
    ("source", "target", "attributes", "alpha", "beta", "period"),
    [
        (17, 29, "", 25 / 46, 21 / 46, 6),
        (29, 17, "", 0.54, 0.46, 6),
        (29, 9, "<alpha = 0.75, beta = 0.25, periodic = 0>", 0.75, 0.25, 5),
    ],
)
def test_hamming_coefficients(source, target, attributes, alpha, beta, period):
    text = f"g (int64 n) => (float[N] y) {{ y = HammingWindow{attributes}(n) }}"
    expected = alpha - beta * np.cos(2 * np.pi * np.arange(6) / period)
    np.testing.assert_allclose(
        computed(moved(text, source, target), n=np.array(6)), expected, atol=1e-6
    )


def test_a_hamming_window_comes_back_as_it_was():
    before = model("g (int64 n) => (float[N] y) { y = HammingWindow(n) }", opset=17)
    after = onnx_rules.rewrite(onnx_rules.rewrite(before, opset=29), opset=17)
    assert op_types(after) == ["HammingWindow"] and not after.graph.node[0].attribute


@pytest.mark.parametrize("scale", ["float16 s = {11878}", "float16[2] s = {11878, 11878}"])
@pytest.mark.parametrize(
    ("source", "target", "attribute", "expected"),
    [
        (21, 23, "", [11, 201]),
        (21, 13, "", [11, 201]),
        (23, 21, "<precision = 1>", [11, 201]),
        (23, 21, "", [10, 200]),
        (23, 19, "<precision = 10>", [10, 200]),
    ],
)
def test_the_precision_of_quantizing(scale, source, target, attribute, expected):
    text = (
        f"g (float16[1,2] x) => (uint8[1,2] y) <{scale}> {{ y = QuantizeLinear{attribute}(x, s) }}"
    )
    x = np.float16([[1.05, 20.05]])
    for proto in (model(text, opset=source), moved(text, source, target)):
        assert computed(proto, x=x).tolist() == [expected]


@pytest.mark.parametrize(
    ("dtype", "source", "target"),
    [("float16", 20, 18), ("float16", 29, 13), ("double", 29, 21), ("float", 29, 28)],
)
def test_mean_variance_normalization(dtype, source, target):
    text = (
        f"g ({dtype}[1,2] x) => ({dtype}[1,2] y) {{ y = MeanVarianceNormalization<axes = [1]>(x) }}"
    )
    after = moved(text, source, target)
    x = np.array([[10000, 10016]], {"float": "float32"}.get(dtype, dtype))
    for y in (computed(after, x=x), ReferenceEvaluator(after).run(None, {"x": x})[0]):
        np.testing.assert_allclose(y, [[-1, 1]], rtol=1e-6)


@pytest.mark.parametrize("target", [10, 13])
@pytest.mark.parametrize(
    "call",
    [
        "ImageScaler<bias = [0.5, -1.0], scale = 3.0>(x)",
        "Affine<alpha = 2.0, beta = -1.0>(x)",
        "Affine(x)",
        "Scale<scale = 2.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.25>(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.25>(x)",
        "Crop<border = [1, 2, 1, 0]>(x)",
        "Crop<border = [1, 0, 0, 0], scale = [3, 2]>(x)",
        "DynamicSlice(x, one, two)",
        "ThresholdedRelu<alpha = 0.5>(x)",
    ],
)
def test_an_experimental_operator(call, target):
    text = f"g (float[2,2,4,5] x) => (float[?,?,?,?] y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{ y = {call} }}"
    assert_equivalent(model(text, opset=9), moved(text, 9, target))


@pytest.mark.parametrize(
    ("source", "target", "text", "feed"),
    [
        (13, 10, "(float[1,3,1] x) => (float[3] y) <int64[2] a = {2, 0}> { y = Squeeze(x, a) }", None),
        (13, 11, "(float[3] x) => (float[1,3] y) <int64 a = {0}> { y = Unsqueeze(x, a) }", None),
        (11, 9, "(float x) => (float[?] y) <float k = {0.1}> { y = Range(k, x, k) }", 0.6),
        (12, 13, "(float[2,2,2,2] x) => (float[2,2,2,2] y) { y = MeanVarianceNormalization(x) }", None),
        (25, 24, "(float[1,1,3,2] x, float[3,2] m) => (float[1,1,3,2] y) { y = Attention(x, x, x, m) }", None),
        (18, 28, "(float[2] x) => (float[1] y) { y = ReduceLogSumExp(x) }", [1000, 1]),
        (22, 18, "(float[1,1,5] x) => (float[1,1,2] y) { y = LpPool<kernel_shape = [1], strides = [3], ceil_mode = 1>(x) }", None),
        (23, 21, "(float s) => (float[1] y) <int8[1] q = {3}> { y = DequantizeLinear<output_dtype = 1>(q, s) }", None),
    ],
)  # fmt: skip
def test_the_same_values(source, target, text, feed):
    feed = feed and {"x": np.array(feed, np.float32)}
    assert_equivalent(model("g " + text, opset=source), moved("g " + text, source, target), feed)


def test_an_operator_that_loses_a_type_on_the_way_up_is_lowered():
    text = "g (int32[3] x) => (int32[1] y) { y = ReduceLogSum(x) }"
    assert computed(moved(text, 18, 28), x=np.int32([7, 7, 7])).tolist() == [3]


@pytest.mark.parametrize(
    ("source", "target", "text", "reason"),
    [
        (9, 13, "(float[2] x) => (float[2] y) { y = GivenTensorFill(x) }", "removed the experimental"),
        (8, 9, "(float[1,2,1,2] x) => (float[1,2,1,2] y) { y = MeanVarianceNormalization<across_channels = 1>(x) }", "has no across_channels"),
        (6, 9, "(float[1,2,2,2] x, float[2,2] s) => (float[1,2,2,2] y) { y = PRelu(x, s) }", "for each channel"),
        (18, 28, "(int32[2] x) => (int32[1] y) { y = ReduceLogSumExp(x) }", "ReduceLogSumExp at y"),
        (16, 15, "(optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }", "cannot give an optional"),
        (23, 13, "(float16[2] x, float16 s) => (uint8[2] y) { y = QuantizeLinear(x, s) }", "divides only in float"),
        (29, 18, '(int32[2] x) => (int32[2] y) { y = ScatterElements<reduction = "mean">(x, x, x) }', "has no reduction 'mean'"),
    ],
)  # fmt: skip
def test_what_cannot_be_said_is_refused_with_the_reason(source, target, text, reason):
    with pytest.raises(onnx_rules.GoalError, match=reason):
        onnx_rules.rewrite(model("g " + text, opset=source), opset=target)


def notices(text, source, target):
    return Pipeline(Options(opset=target)).run(ir.from_proto(model(text, opset=source))).notices


CLIPS = """g (double[2] x) => (double[2] y) <double low = {0}, double high = {1}> {
    c = Clip(x, low, high) y = Clip(c, low, high) }"""


def test_a_missing_kernel_gets_one_notice():
    (notice,) = notices(CLIPS, 13, 11)
    assert "no CPU kernel for Clip on double at opset 11" in notice
    assert notices(CLIPS, 13, 12) == []
    (notice,) = notices("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }", 18, 22)
    assert "RandomNormalLike on float at opset 22" in notice
    assert notices(CLIPS, 13, 29) == ["the installed onnxruntime does not load opset 29"]


def test_the_runtime_is_not_asked_if_nothing_moves_or_there_is_none(monkeypatch):
    monkeypatch.setattr(kernels, "ProviderCheck", None)
    assert notices(CLIPS, 11, 11) == []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert notices(CLIPS, 13, 11) == []


def test_a_moved_node_keeps_its_devices_and_the_notes_on_its_attributes():
    text = """g (float[1,1,2,2] x, float[4] s) => (float[?,?,?,?] y) {
        y = Resize<mode = "linear">(x, s) }"""
    before = model(text, opset=10, ir_version=11)
    before.configuration.add(name="pair", num_devices=2)
    node = before.graph.node[0]
    node.attribute[0].doc_string = "smooth"
    placed = node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    for name in "xsy":
        placed.sharding_spec.add(tensor_name=name, device=[0, 1])
    up = onnx_rules.rewrite(before, opset=13)
    for after in (up, onnx_rules.rewrite(up, opset=10)):
        assert op_types(after) == ["Resize"] and after.ir_version == 11
        assert after.configuration == before.configuration
        assert list(after.graph.node[0].device_configurations) == [placed]
        assert node.attribute[0] in after.graph.node[0].attribute


def test_the_ir_version_stays_high_enough_for_the_content():
    text = "g (float[2] x%s) => (float[2] y) %s { y = Abs(x) }"
    annotated = model(text % ("", "<float s = {1}>"))
    annotation = annotated.graph.quantization_annotation.add(tensor_name="x")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="s")
    optional = model(text % (", optional(float[2]) o", ""))
    narrow = model(text % ("", "<float8e4m3fn[1] w = {1}>"))
    needs = [onnx_rules.rewrite(m, opset=9).ir_version for m in (annotated, optional, narrow)]
    assert needs == [5, 8, 9]
