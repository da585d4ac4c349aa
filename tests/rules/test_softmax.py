"""The Softmax lowerings and variants, where generated cases do not reach."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_equivalent, model, op_types, operators, run

import onnx_rules


def forward(op, x, axes):
    shifted = x - x.max(axes, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return logs if "Log" in op else np.exp(logs)


def single(op, axis, opset, dtype="float", dims="?,?,?"):
    text = f"g ({dtype}[{dims}] x) => ({dtype}[{dims}] y) {{ y = {op}<axis = {axis}>(x) }}"
    return model(text, opset, ir_version=3 if opset < 9 else 10)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [7, 9, 11, 12, 13, 18, 24])
@pytest.mark.parametrize("dims", ["?,?,?", ""], ids=["ranked", "unknown rank"])
def test_every_opset_and_axis_on_large_infinite_and_empty_inputs(op, opset, dims):
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    x[0, 1, 2], x[1, 0, 0], x[1, 2, 3] = 1e4, -np.inf, -1e4
    for axis in range(-3 if opset >= 11 else 0, 3):
        after = onnx_rules.rewrite(single(op, axis, opset, dims=dims), "lower/softmax")
        assert op not in op_types(after)
        axes = (axis,) if opset >= 13 else tuple(range(axis % 3, 3))
        np.testing.assert_allclose(run(after, {"x": x})[0], forward(op, x, axes), 1e-5, 1e-6)
        for shape in [(0, 3, 4), (2, 0, 4), (2, 3, 0), (0, 3, 0)]:
            assert run(after, {"x": np.zeros(shape, np.float32)})[0].shape == shape


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_float16_sums_are_taken_in_float(op):
    """onnxruntime would hide an overflow, so this runs in true float16."""
    after = onnx_rules.rewrite(single(op, -1, 18, "float16", "?"), "lower/softmax")
    (y,) = ReferenceEvaluator(after).run(None, {"x": np.zeros(70_000, np.float16)})
    assert (y == forward(op, np.zeros(70_000), 0).astype(np.float16)).all()


def test_a_real_network_gives_the_same_outputs():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    before = onnx.load(path)
    after = onnx_rules.rewrite(before, "lower/softmax")
    assert "Softmax" not in operators(after)
    assert_equivalent(before, after)


@pytest.mark.parametrize(
    ("op", "default_axis"),
    [
        ("com.microsoft.SoftmaxGrad", 1),
        ("mlprodict.SoftmaxGrad", 1),
        ("com.microsoft.LogSoftmaxGrad", 1),
        ("com.microsoft.SoftmaxGrad_13", -1),
        ("com.microsoft.LogSoftmaxGrad_13", -1),
    ],
)
@pytest.mark.parametrize(("opset", "dims"), [(11, "2,3,4"), (18, "2,3,4"), (13, "")])
def test_gradients_agree_with_finite_differences(op, default_axis, opset, dims):
    x, dy = np.random.default_rng(1).normal(size=(2, 2, 3, 4))
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    for given in (None, 0, 1, -1, -2):
        axis = default_axis if given is None else given
        axes = (axis,) if op.endswith("_13") else tuple(range(axis % 3, 3))
        slopes = [(forward(op, x + h, axes) - forward(op, x - h, axes)) / 2e-6 for h in steps]
        wanted = np.reshape([(slope * dy).sum() for slope in slopes], x.shape)
        call, kind = op if given is None else f"{op}<axis = {given}>", f"double[{dims}]"
        text = f"g ({kind} dy, {kind} y) => ({kind} dx) {{ dx = {call}(dy, y) }}"
        before = model(text, opset, domains=[op.rpartition(".")[0]])
        after = onnx_rules.rewrite(before, "lower/softmax_grad")
        (dx,) = run(after, {"dy": dy, "y": forward(op, x, axes)})
        np.testing.assert_allclose(dx, wanted, atol=1e-7)


@pytest.mark.parametrize("opset", [11, 18])
def test_clipping_fires_once_and_keeps_results_out_of_the_denormals(opset):
    after = onnx_rules.rewrite(single("Softmax", 1, opset), "variants/softmax_clipped")
    assert op_types(after) == ["ReduceMax", "Sub", "Max", "Softmax"]
    (y,) = run(after, {"x": np.array([[[0], [-95], [-np.inf]]], np.float32)})
    np.testing.assert_allclose(y.ravel(), [1, np.exp(-64), np.exp(-64)], rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "axis", "fires"),
    [("float", 2, True), ("float16", -1, True), ("double", -1, False), ("float", 1, False)],
)
def test_the_unshifted_log_softmax_is_four_nodes_on_the_last_axis(dtype, axis, fires):
    after = onnx_rules.rewrite(
        single("LogSoftmax", axis, 18, dtype), "variants/log_softmax_unshifted"
    )
    assert op_types(after) == (["Exp", "ReduceSum", "Log", "Sub"] if fires else ["LogSoftmax"])
