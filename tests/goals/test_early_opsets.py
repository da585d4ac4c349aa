"""Models from before opset 9 move up. onnxruntime loads few of them, so NumPy gives the answers."""

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, run

import onnx_rules

X = np.linspace(-2, 2, 36, dtype="f").reshape(2, 3, 3, 2)
V = np.float32([1, 2, 3])
CHANNELS = V.reshape(3, 1, 1)

CASES = [
    (6, "y = Add<broadcast = 1, axis = 1>(x, v)", X + CHANNELS),
    (6, "y = Sub<broadcast = 1, axis = 1>(x, k)", X - CHANNELS),
    (6, "y = Div<broadcast = 1, axis = 2>(x, k)", X / V.reshape(3, 1)),
    (6, "y = Mul<broadcast = 1>(x, pair)", X * [4, 5]),
    (6, "t = Greater<broadcast = 1, axis = 1>(x, v) y = Cast<to = 1>(t)", X > CHANNELS),
    (1, "t = Mul<broadcast = 1, axis = 1, consumed_inputs = [0]>(x, v) y = Relu(t)", (X * CHANNELS).clip(0)),
    (6, "y = PRelu(x, k)", np.where(X < 0, X * CHANNELS, X)),
    (6, "y = PRelu(x, v)", np.where(X < 0, X * CHANNELS, X)),
    (
        1,
        "y = BatchNormalization<is_test = 1, epsilon = 0.0, consumed_inputs = [0, 0, 0, 1, 1]>(x, k, k, k, k)",
        (X - CHANNELS) * np.sqrt(CHANNELS) + CHANNELS,
    ),
    (6, "y = Dropout<is_test = 1, ratio = 0.3>(x)", X),
    (6, "y = AveragePool<kernel_shape = [3, 2]>(x)", X.mean((2, 3), keepdims=True)),
    (1, "y = GlobalLpPool(x)", np.sqrt((X * X).sum((2, 3), keepdims=True))),
    (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
    (1, "a, y = Split<axis = 1, split = [1, 2]>(x)", X[:, 1:]),
    (1, 't = Cast<to = "INT32">(x) y = Cast<to = "FLOAT">(t)', np.trunc(X)),
    (1, "t = Reshape<shape = [-1, 2]>(x) y = Gemm<broadcast = 1, transA = 1>(t, t, pair)", X.reshape(-1, 2).T @ X.reshape(-1, 2) + [4, 5]),
    (1, "t = Tile(x, two, two) y = Add<broadcast = 1, axis = 1>(t, v)", np.tile(X, (2, 1)) + CHANNELS),
    (1, "t = Upsample<height_scale = 2.0, width_scale = 3.0>(x) y = Add<broadcast = 1, axis = 1>(t, v)", X.repeat(2, 2).repeat(3, 3) + CHANNELS),
]  # fmt: skip


def old(opset, nodes, rank=4):
    stored = "float[3] k = {1, 2, 3}, float[2] pair = {4, 5}, float two = {2}"
    sizes = ", ".join("?" * rank)
    return model(
        f"g (float[N,3,3,2] x, float[3] v) => (float[{sizes}] y) <{stored}> {{ {nodes} }}", opset, 4
    )


@pytest.mark.parametrize(("opset", "nodes", "expected"), CASES, ids=[case[1] for case in CASES])
def test_an_early_form_keeps_its_meaning(opset, nodes, expected):
    after = onnx_rules.rewrite(old(opset, nodes, expected.ndim), opset=13, verify=opset == 6)
    onnx.checker.check_model(after, full_check=True)
    (y,) = run(after, {"x": X, "v": V})
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("opset", "nodes", "reason"),
    [
        (6, "y = Dropout<is_test = 0>(x)", "is set to train"),
        (1, "y = Pad<paddings = [0, 0, 1, 1, 0, 0, 1, 1]>(x)", "another meaning before opset 2"),
        (1, "y = GlobalLpPool<p = 1.5>(x)", "a whole p"),
    ],
)
def test_what_no_later_opset_says_is_refused(opset, nodes, reason):
    with pytest.raises(onnx_rules.GoalError, match=reason):
        onnx_rules.rewrite(old(opset, nodes), opset=13)


def test_simplify_does_not_take_an_early_operand_for_one_that_lines_up_with_the_end():
    nodes = "t = Mul<broadcast = 1, axis = 1>(x, k) y = Mul<broadcast = 1, axis = 2>(t, k)"
    after = onnx_rules.rewrite(onnx_rules.rewrite(old(6, nodes)), opset=13)
    np.testing.assert_allclose(
        run(after, {"x": X, "v": V})[0], X * CHANNELS * V.reshape(3, 1), 1e-6
    )


@pytest.mark.parametrize("lengths", ['""', "lengths"])
@pytest.mark.parametrize("goal", [{"opset": 9}, {"opset": 17}])
def test_a_scan_with_a_batch_axis(lengths, goal):
    before = model(
        f"""g (float[2,2] s, float[2,3,2] x) => (float[2,2] total, float[2,3,2] sums) <int64[2] lengths = {{2, 3}}> {{
            total, sums = Scan({lengths}, s, x) <num_scan_inputs = 1, directions = [1],
                body = b (float[2] a, float[2] t) => (float[2] n, float[2] o) {{ n = Sub(t, a) o = Neg(n) }}>
        }}""",
        8,
        4,
    )
    assert_equivalent(before, onnx_rules.rewrite(before, **goal))
