"""Models whose inputs were edited by hand, and the run that tries a result at a new size."""

import numpy as np
import pytest
import support
from exporting import freed, weights

import onnx_rules
from onnx_rules.backends.runtime import Provider
from onnx_rules.errors import GoalError, UsageError
from onnx_rules.pipeline import shape_trial

X = weights(3, 4, 2).astype(np.float32)


def reshaping(target, batch="N", declared="N", call="Reshape(x, s)", more=""):
    text = f"""g (float[{batch}, 4, 2] x) => (float[{declared}, 8] y) <int64[2] s = {{{target}}}>
        {{ r = {call}  y = Neg(r) }} {more}"""
    return support.model(text, domains=["my"])


FUNCTION = '<domain: "my", opset_import: ["" : 18]> f (a, t) => (b) { b = Reshape(a, t) }'
STALE = {
    "fixed target": reshaping("1, 8"),
    "nameless": reshaping("1, 8", "?", "?"),
    "minus one": reshaping("1, 8", "-1", "-1"),
    "the output was edited too": reshaping("1, -1"),
    "the output was left": reshaping("1, -1", declared="1"),
    "in a function": reshaping("1, 8", call="my.f(x, s)", more=FUNCTION),
}


@pytest.mark.parametrize("case", STALE)
@pytest.mark.parametrize("asked", ["N", "batch", 3])
def test_a_stale_reshape_under_a_symbolic_input_is_freed(case, asked):
    result, report = freed(STALE[case], {"x": [asked, 4, 2]})
    np.testing.assert_array_equal(support.run(result, {"x": X})[0], -X.reshape(3, 8))
    assert "was declared symbolic, but the graph was made for 1" in report.notices[0]


def test_a_stale_reshape_under_another_number_is_refused():
    with pytest.raises(GoalError, match=r"the sizes that it declares: at node r \(Reshape\)"):
        freed(reshaping("1, 8", batch="3"), {"x": ["N", 4, 2]})


def test_an_input_goes_back_to_the_number_that_the_graph_was_made_for():
    result, _ = freed(reshaping("1, 8", batch="3"), {"x": [1, 4, 2]})
    np.testing.assert_array_equal(support.run(result, {"x": X[:1]})[0], -X[:1].reshape(1, 8))


def test_a_later_target_confirms_what_one_with_a_minus_one_suggests():
    text = """g (float[N, 4, 2] x) => (float[?, 8] y) <int64[3] a = {4, 4, -1}, int64[2] b = {4, 8}>
        { r = Reshape(x, a)  y = Reshape(r, b) }"""
    result, _ = freed(support.model(text), {"x": ["N", 4, 2]})
    np.testing.assert_array_equal(support.run(result, {"x": X})[0], X.reshape(3, 8))


def test_rows_that_are_joined_on_purpose_stay_joined():
    text = "g (float[N, 4, 2] x) => (float[1, ?] y) <int64[2] s = {1, -1}> { y = Reshape(x, s) }"
    result, report = freed(support.model(text), {"x": [3, 4, 2]})
    assert support.run(result, {"x": X})[0].shape == (1, 24) and not report.notices


def test_a_width_that_a_weight_fixes_may_keep_its_name():
    text = "g (float[N, F] x) => (float[N] y) <float[2] w = {1, 2}> { y = MatMul(x, w) }"
    assert not freed(support.model(text), {"x": [3, "F"]})[1].notices


def test_a_fixed_target_that_hides_two_sizes_is_refused():
    text = "g (float[N, S] x) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }"
    with pytest.raises(GoalError, match=r"at node y \(Reshape\), .* what N and S was"):
        freed(support.model(text), {"x": ["batch", "seq"]})


def test_axes_that_share_a_name_may_get_two_sizes():
    model = support.model("g (float[d, 4, d] x) => (float[d, 4, d] y) { y = Neg(x) }")
    result, _ = freed(model, {"x": [3, 4, 2]})
    assert [d.dim_value for d in result.graph.output[0].type.tensor_type.shape.dim] == [3, 4, 2]


# onnxruntime has this operator, and no shipped declaration does.
OPAQUE = "com.microsoft.SampleOp"
BEHIND = {
    "graph": f"r = {OPAQUE}(x)  y = Shape(r)",
    "branch": f"""c = Constant <value = bool {{1}}> ()  y = If (c) <
        then_branch = a () => (int64[3] p) <float[1, 2, 2] q> {{ q = {OPAQUE}(x)  p = Shape(q) }},
        else_branch = b () => (int64[3] e) {{ e = Shape(x) }}>""",
    "function": "y = my.f(x)",
}


@pytest.mark.parametrize("case", BEHIND)
@pytest.mark.parametrize("batch", ["N", 3])
def test_no_size_is_taken_from_a_stale_declaration(case, batch):
    text = f"""g (float[{batch}, 2, 2] x) => (int64[3] y) <float[1, 2, 2] r> {{ {BEHIND[case]} }}
        <domain: "my", opset_import: ["" : 18, "com.microsoft" : 1]>
        f (a) => (b) <float[1, 2, 2] h> {{ h = {OPAQUE}(a)  b = Shape(h) }}"""
    result = onnx_rules.rewrite(support.model(text, domains=["my", "com.microsoft"]))
    assert support.run(result, {"x": X[:, :2].copy()})[0].tolist() == [3, 2, 2]


def test_pinning_drops_the_stale_sizes_that_it_cannot_replace():
    text = f"g (float[N, 2, 2] x) => (int64[3] y) <float[1, 2, 2] r> {{ {BEHIND['graph']} }}"
    result, _ = freed(support.model(text, domains=["com.microsoft"]), {"x": [3, 2, 2]})
    (declared,) = (value for value in result.graph.value_info if value.name == "r")
    assert [dim.HasField("dim_value") for dim in declared.type.tensor_type.shape.dim] == [False] * 3


@pytest.mark.parametrize(
    ("text", "dims"),
    [
        ("(float[1, 1, 4, 4] x) => (y) { y = SpaceToDepth <blocksize = 2> (x) }", [1, 1, 5, 4]),
        ("(float[2, 2] x) => (y) { y = Det(x) }", ["rows", 2]),
        ("(float[N] x) => (y) <int64[1] k = {5}> { y, i = TopK(x, k) }", [3]),
        (
            f"(float[N, 2, 2] x) => (y) <int64[1] s = {{4}}> {{r = {OPAQUE}(x) y = Reshape(r, s)}}",
            ["N", 2, 2],
        ),
    ],
)
def test_a_result_that_does_not_run_is_refused(text, dims):
    model = support.model(f"g {text}".replace("(y)", "(float[] y)"), domains=["com.microsoft"])
    with pytest.raises(GoalError, match=r"the result does not (run|load) in onnxruntime"):
        freed(model, {"x": dims})


RELU = "g (float[{}, 4] x) => (float[?, 4] y) {{ y = Relu(x) }}"


@pytest.fixture
def no_runtime(monkeypatch):
    def missing(name):
        raise UsageError("onnxruntime is not installed")

    monkeypatch.setattr(Provider, "open", missing)


def test_the_report_says_when_there_is_no_runtime(no_runtime):
    _, report = freed(support.model(RELU.format(1)), {"x": ["N", 4]})
    assert report.notices == [
        "the result was not tried at a new size, as onnxruntime is not installed"
    ]


def test_pinning_a_symbolic_size_needs_no_run(no_runtime):
    assert freed(support.model(RELU.format("N")), {"x": [2, 4]})[1].notices == []


def test_a_large_model_is_not_tried(monkeypatch):
    _, report = freed(support.model(RELU.format(1)), {"x": [2**30, 4]})
    assert "the input x is too large to try cheaply" in report.notices[0]
    monkeypatch.setattr(shape_trial, "_WEIGHT_BYTES", -1)
    _, report = freed(support.model(RELU.format(1)), {"x": [2, 4]})
    assert "its weights take more than" in report.notices[0]
